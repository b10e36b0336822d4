"""Scoring boxes by average precision."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from dpm.data.dataset import Dataset, Floats
from dpm.evaluation.coco import coco_precision
from dpm.evaluation.precision import Guesses, match, truth_of
from dpm.evaluation.settings import METRICS


@dataclass(frozen=True, eq=False)
class Evaluation:
    metric: str
    map: float
    ap: dict[str, float]
    objects: dict[str, int] = field(repr=False)
    curves: dict[str, tuple[Floats, Floats]] = field(repr=False)
    """Recall and precision."""
    summary: dict[str, float | None] = field(repr=False)
    """pycocotools' twelve figures, for `coco`."""
    detections: dict[str, Guesses] = field(repr=False)
    dataset: Dataset = field(repr=False)

    @property
    def title(self) -> str:
        return f"{self.metric} ({METRICS[self.metric]})"

    def to_dict(self) -> dict[str, Any]:
        counts = {"split": self.dataset.split, "images": len(self.dataset), "objects": self.objects}
        return {"metric": self.metric, "map": self.map, "ap": self.ap, **self.summary, **counts}

    def table(self) -> list[Sequence[object]]:
        rows = [(name, self.objects[name], f"{100 * ap:.1f}") for name, ap in self.ap.items()]
        return [
            ("class", "objects", f"{self.title}, %"),
            *rows,
            ("mean", sum(self.objects.values()), f"{100 * self.map:.1f}"),
        ]


def score_boxes(tables: Mapping[str, Floats], dataset: Dataset, metric: str) -> Evaluation:
    guesses, counts = {name: Guesses.of(table) for name, table in tables.items()}, dataset.counts()
    summary: dict[str, float | None] = {}
    if metric == "coco":
        precision, summary = coco_precision(guesses, dataset.samples)
        ap = {name: float(values.mean()) for name, values in precision.items()}
        curves = {name: (np.linspace(0, 1, len(values)), values) for name, values in precision.items()}
    else:
        matched = {
            name: match(guesses[name], truth) for name, truth in truth_of(dataset.samples, list(guesses)).items()
        }
        ap = {name: curve.eleven_point() if metric == "voc07" else curve.area() for name, curve in matched.items()}
        curves = {name: curve.corners() for name, curve in matched.items()}
    return Evaluation(
        metric, fmean(ap.values()), ap, {name: counts[name] for name in ap}, curves, summary, guesses, dataset
    )

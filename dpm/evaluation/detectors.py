"""Scoring a detector, or its saved detections, on a data set."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import numpy as np
import torch

from dpm.data.dataset import Dataset, Floats, Sample
from dpm.data.formats import FOR_EVALUATION, FOR_TRAINING, Reading, read_for
from dpm.data.labels import class_key
from dpm.detection.detector import Detector
from dpm.errors import choose, listing, log, report_problems, require
from dpm.evaluation.coco import coco_precision
from dpm.evaluation.precision import Guesses, match, truth_of
from dpm.evaluation.saved import read_saved
from dpm.files import StrPath
from dpm.runtime import Progress, quietly
from dpm_kernels.tables import take

METRICS = {"voc07": "11-point AP at IoU 0.5", "voc12": "area AP at IoU 0.5", "coco": "AP over IoU 0.5 to 0.95"}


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


def evaluate(
    model: Detector | StrPath,
    data: StrPath | Dataset,
    *,
    classes: Iterable[str] | None = None,
    metric: str = "voc07",
    progress: Progress = quietly,
    **reading: Any,
) -> Evaluation:
    """Average precision, as fractions, of a detector or of the detections saved at a path.

    `reading` takes `split`, `format` and `orientation`, as `read_dataset` does.
    """
    require(metric in METRICS, f"metric must be one of {listing(list(METRICS))}, not {metric!r}")
    dataset = data if isinstance(data, Dataset) else read_for(data, Reading(**reading), FOR_EVALUATION)
    if dataset is not data and dataset.split in (None, *FOR_TRAINING):
        log.info("These images are not a test split: the figures are too high if the model was trained on them")
    report_problems(dataset.problems, dataset.notices)
    if isinstance(model, Detector):
        names = scorable(model.classes, classes, dataset)
        dataset, by_own_name = detect_all(model.select(names), dataset, progress)
    else:
        by_own_name = read_saved(model, dataset.samples)
        names = scorable(list(by_own_name), classes, dataset)
    counts = dataset.counts()
    guesses = {theirs: by_own_name[own] for own, theirs in names.items() if counts[theirs]}
    require(guesses, "none of the images that show these classes could be read")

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


def scorable(known: Sequence[str], wanted: Iterable[str] | None, dataset: Dataset) -> dict[str, str]:
    """The data set's name for each of the wanted classes that it has boxes of."""
    counts, names = dataset.counts(), choose(wanted, known, "the model")
    spelled = {class_key(name): name for name in counts if name not in known}
    found = {name: name if name in counts else spelled.get(class_key(name)) for name in names}
    require(any(found.values()), f"the data set has no boxes of {listing(names)}; it has {listing(sorted(counts), 30)}")
    if absent := [name for name in names if not found[name]]:
        log.info("Left out, because the data set has no boxes of them: %s", listing(absent, 30))
    if wanted is None and (unscored := sorted(set(counts) - set(found.values()))):
        log.info("Not scored, because the model or its detections lack them: %s", listing(unscored, 30))
    return {own: theirs for own, theirs in found.items() if theirs}


def detect_all(detector: Detector, dataset: Dataset, progress: Progress) -> tuple[Dataset, dict[str, Guesses]]:
    """The readable part of the data set, and each class's detections in it down to its floor."""
    readable: list[Sample] = []
    rows = []
    found = detector.stream_files(dataset.samples, lambda sample: sample.path, detector.floors)
    for image, (sample, _, own) in enumerate(found):
        readable.append(sample)
        rows.append(
            torch.column_stack([torch.full_like(own.scores, image), own.labels, own.scores, own.boxes]).cpu().numpy()
        )
        progress("Detecting", image + 1, len(dataset))
    require(readable, "no image of the data set could be read")
    table = np.concatenate(rows).astype(np.float64)
    every = Guesses(table[:, 0].astype(np.int64), table[:, 3:], table[:, 2])
    guesses = {name: take(every, table[:, 1] == label) for label, name in enumerate(detector.classes)}
    return replace(dataset, samples=readable), guesses

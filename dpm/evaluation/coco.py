"""COCO's average precision, computed by pycocotools."""

import io
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from typing import Any

from dpm.data.dataset import Floats, Sample
from dpm.evaluation.precision import Guesses

_SUMMARY = (
    "map",
    "ap50",
    "ap75",
    "ap_small",
    "ap_medium",
    "ap_large",
    "ar1",
    "ar10",
    "ar100",
    "ar_small",
    "ar_medium",
    "ar_large",
)


def coco_precision(
    guesses: Mapping[str, Guesses], samples: Sequence[Sample]
) -> tuple[dict[str, Floats], dict[str, float | None]]:
    """Each class's precision at 101 recalls, averaged over IoUs from 0.5 to 0.95; and the standard summary.

    pycocotools can ignore only crowds, so a difficult box is given to it as one.
    """
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    category = {name: index for index, name in enumerate(guesses)}

    def index(annotations: list[dict[str, Any]]) -> Any:
        coco = COCO()
        coco.dataset = {
            "images": [{"id": image} for image in range(len(samples))],
            "categories": [{"id": label} for label in category.values()],
            "annotations": [{"id": number, **entry} for number, entry in enumerate(annotations, 1)],
        }
        coco.createIndex()
        return coco

    truth = [
        _entry(image, category[label], *(sample.boxes if sample.as_stated is None else sample.as_stated)[row].tolist())
        | {"iscrowd": int(ignored)}
        for image, sample in enumerate(samples)
        for row, (label, ignored) in enumerate(zip(sample.labels, sample.ignored))
        if label in category
    ]
    found = [
        _entry(image, category[name], *box) | {"score": score}
        for name, own in guesses.items()
        for image, box, score in zip(*(column.tolist() for column in own))
    ]
    with redirect_stdout(io.StringIO()):  # it has no quiet mode
        evaluation = COCOeval(index(truth), index(found), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    precision = evaluation.eval["precision"][..., 0, -1].mean(0)  # all areas, 100 detections an image
    summary = {name: float(value) if value >= 0 else None for name, value in zip(_SUMMARY, evaluation.stats)}
    return dict(zip(guesses, precision.T)), summary


def _entry(image: int, label: int, x1: float, y1: float, x2: float, y2: float, area: float = 0) -> dict[str, Any]:
    width, height = x2 - x1, y2 - y1
    return {"image_id": image, "category_id": label, "bbox": [x1, y1, width, height], "area": area or width * height}

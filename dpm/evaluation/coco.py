"""COCO's average precision, computed by pycocotools."""

import io
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from dpm.data.dataset import Floats, Sample
from dpm.evaluation.precision import Guesses

_SUMMARY = "map ap50 ap75 ap_small ap_medium ap_large ar1 ar10 ar100 ar_small ar_medium ar_large".split()
_SIGMA = 0.07  # about the mean of COCO's


def coco_precision(
    guesses: Mapping[str, Guesses], samples: Sequence[Sample]
) -> tuple[dict[str, Floats], dict[str, float | None]]:
    """Each class's precision at 101 recalls, averaged over IoUs from 0.5 to 0.95; and the standard summary.

    pycocotools can ignore only crowds, so a difficult box is given to it as one.
    """
    category = {name: index for index, name in enumerate(guesses)}
    truth = _truth(samples, category)
    found = [
        _entry(image, category[name], *box) | {"score": score}
        for name, own in guesses.items()
        for image, box, score in zip(*(column.tolist() for column in own))
    ]
    evaluation = _evaluated(truth, found, len(samples), len(category))
    precision = evaluation.eval["precision"][..., 0, -1].mean(0)  # all areas, 100 detections an image
    summary = {name: float(value) if value >= 0 else None for name, value in zip(_SUMMARY, evaluation.stats)}
    return dict(zip(guesses, precision.T)), summary


def coco_keypoint_precision(
    table: Floats,
    samples: Sequence[Sample],
    name: str,
    labelled: Floats,
    joints: Sequence[str],
    sigmas: Sequence[float] | None,
) -> float:
    """AP over object keypoint similarities from 0.5 to 0.95, of one class's rows of image, score, box and joints."""
    truth = [
        entry | {"keypoints": points.ravel().tolist(), "num_keypoints": int((points[:, 2] > 0).sum())}
        for entry, points in zip(_truth(samples, {name: 0}), labelled)
    ]
    points = np.insert(table[:, 6:].reshape(len(table), len(joints), 2), 2, 1, 2).reshape(len(table), 3 * len(joints))
    found = [
        _entry(int(image), 0, *box) | {"score": score, "keypoints": own}
        for (image, score, *box), own in zip(table[:, :6].tolist(), points.tolist())
    ]
    is_cocos = len(joints) == 17 and joints[0].lower() == "nose" and "ankle" in joints[-1].lower()
    spread = {} if is_cocos and not sigmas else {"kpt_oks_sigmas": np.broadcast_to(sigmas or _SIGMA, len(joints))}
    return max(float(_evaluated(truth, found, len(samples), 1, "keypoints", **spread).stats[0]), 0)


def _evaluated(
    truth: list[dict[str, Any]],
    found: list[dict[str, Any]],
    images: int,
    classes: int,
    kind: str = "bbox",
    **parameters: Any,
) -> Any:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def index(annotations: list[dict[str, Any]]) -> Any:
        coco = COCO()
        coco.dataset = {
            "images": [{"id": image} for image in range(images)],
            "categories": [{"id": label} for label in range(classes)],
            "annotations": [{"id": number, **entry} for number, entry in enumerate(annotations, 1)],
        }
        coco.createIndex()
        return coco

    with redirect_stdout(io.StringIO()):  # it has no quiet mode
        evaluation = COCOeval(index(truth), index(found), kind)
        vars(evaluation.params).update(parameters)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation


def _truth(samples: Sequence[Sample], category: Mapping[str, int]) -> list[dict[str, Any]]:
    return [
        _entry(image, category[label], *(sample.boxes if sample.as_stated is None else sample.as_stated)[row].tolist())
        | {"iscrowd": int(ignored)}
        for image, sample in enumerate(samples)
        for row, (label, ignored) in enumerate(zip(sample.labels, sample.ignored))
        if label in category
    ]


def _entry(image: int, label: int, x1: float, y1: float, x2: float, y2: float, area: float = 0) -> dict[str, Any]:
    width, height = x2 - x1, y2 - y1
    return {"image_id": image, "category_id": label, "bbox": [x1, y1, width, height], "area": area or width * height}

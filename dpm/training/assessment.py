"""Trying the models on held-out images: what that decides, and what the report says of it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dpm.data.dataset import Floats
from dpm.errors import listing, log
from dpm.evaluation.precision import Guesses, match
from dpm.evaluation.saved import ImageResult, write_coco, xywh
from dpm.models.files import ClassModel
from dpm.training.course import Course
from dpm.training.finishing import calibrate
from dpm.training.images import TrainingImages
from dpm_kernels.tables import Ints, take

_MISTAKES_SHOWN = 8
_CURVE_POINTS = 200


def assess(courses: Sequence[Course[Any]], found: Sequence[Guesses], held_out: Ints, images: TrainingImages) -> None:
    """Fit each class's confidence, and collect its mistakes."""
    for course, guesses in zip(courses, found):
        truth, report = take(course.truth, np.isin(course.truth.image, held_out)), course.report
        curve = match(guesses, truth)
        course.fitted = {"calibration": calibrate(curve), "norm": course.learners[0].norm()}
        if not course.fitted["calibration"]:
            report.note("The held-out detections were too poor to calibrate on, so the confidence is a fixed sigmoid.")
        log.info("%s: AP %.3f on %d held-out boxes", course.name, curve.area(), curve.objects)

        report.detections = np.column_stack([guesses.image, guesses.score, guesses.box]).round(4).tolist()
        points = np.flatnonzero(curve.hit)[:: max(int(curve.hit.sum()) // _CURVE_POINTS, 1)]
        report.ap, report.recall, report.precision = (
            curve.area(),
            curve.recall[points].tolist(),
            curve.precision[points].tolist(),
        )
        false = take(guesses, curve.row[~curve.hit][:_MISTAKES_SHOWN])
        report.false_alarms = [_mistake(images, *each) for each in zip(*false)]
        missed = take(truth, curve.missed)
        largest = np.argsort(-(missed.box[:, 2:] - missed.box[:, :2]).prod(1))[:_MISTAKES_SHOWN]
        report.misses = [_mistake(images, missed.image[box], missed.box[box]) for box in largest]


def calibrated(course: Course[Any], mixture: ClassModel) -> ClassModel:
    """Carry the confidence, and the held-out scores, over to the model that has since seen all the images.

    More examples make the weights grow, which stretches every score away from the negatives' margin of -1.
    """
    if not course.fitted:
        return mixture
    growth = course.learners[0].norm() / max(course.fitted["norm"], 1e-12)
    for detection in course.report.detections:
        detection[1] = round(growth * (detection[1] + 1) - 1, 4)
    if not course.fitted["calibration"]:
        return mixture
    slope, intercept = course.fitted["calibration"]
    slope, intercept = slope / growth, intercept - slope + slope / growth
    log.debug("%s: the weights grew by a factor of %.3f", course.name, growth)
    # Shown by default: what is more likely right than wrong.
    return replace(mixture, calibration=(slope, intercept), threshold=max(-intercept / slope, mixture.floor))


def _mistake(images: TrainingImages, image: int, box: Floats, score: float | None = None) -> dict[str, Any]:
    return {"path": str(images.samples[image].path), "box": (box * images.factors[image]).tolist(), "score": score}


def write_held_out(path: Path, courses: Sequence[Course[Any]], held_out: Ints, images: TrainingImages) -> None:
    """What the models found in images that they had not yet seen: the honest input for fitting context."""
    annotations: dict[int, list[dict[str, Any]]] = {image: [] for image in held_out.tolist()}
    for category, course in enumerate(courses, 1):
        for image, score, *corners in course.report.detections:
            x1, y1, x2, y2 = np.multiply(corners, images.factors[int(image)]).tolist()
            annotations[int(image)].append({"category_id": category, "bbox": xywh([x1, y1, x2, y2]), "score": score})
    results = (
        ImageResult(
            images.samples[image].path.as_posix(), *(images.sizes[image, ::-1] * images.factors[image]).tolist(), own
        )  # type: ignore[call-arg]
        for image, own in annotations.items()
    )
    write_coco(path, results, [course.name for course in courses])


def name_unreached(course: Course[Any], images: TrainingImages) -> None:
    """Note the labelled boxes that ended up without a positive example."""
    truth, [learner] = course.truth, course.learners
    unreached = np.setdiff1d(np.flatnonzero(~truth.ignored), learner.cache.examples.box // learner.layout.views)
    course.report.unreached = [
        f"{images.samples[image].path.name} {np.round(box * images.factors[image]).astype(int).tolist()}"
        for image, box in zip(truth.image[unreached], truth.box[unreached])
    ]
    if len(unreached):
        examples = listing(course.report.unreached, 3)
        course.report.note(f"No template fits {len(unreached)} of the {course.report.boxes} boxes: {examples}.")

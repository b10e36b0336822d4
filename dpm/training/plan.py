"""Everything that is checked and decided before the long work begins."""

import hashlib
from collections.abc import Hashable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from dpm.data.dataset import Dataset, Sample
from dpm.data.folders import find_images
from dpm.data.formats import CROPS
from dpm.errors import choose, listing, log, require
from dpm.evaluation.precision import truth_of
from dpm.runtime import GB, Progress
from dpm.training.course import Course, Teacher, minable
from dpm.training.images import TrainingImages
from dpm.training.schedule import ImageOrder
from dpm.training.settings import DetectorSettings, TrainSettings
from dpm.training.star.course import StarCourse
from dpm.training.star.teacher import StarTeacher
from dpm.training.tree.course import TreeCourse
from dpm.training.tree.teacher import TreeTeacher

_FEWEST_HELD_OUT = 10  # boxes; with fewer, a fitted sigmoid is worse than the fixed one
_CACHES_SHARE = 0.7  # of the memory; the rest is for batches and pyramids
_FEWEST_NEGATIVES = 100
_NO_EFFECT = ("classes", "out", "overwrite", "memory", "negatives", "split")


@dataclass(frozen=True)
class Plan:
    images: TrainingImages
    order: ImageOrder
    courses: list[Course[Any]]
    teacher: Teacher[Any]
    crops: bool
    budget: int
    fingerprint: str
    """Of all that decides a class's model: the images, their labels and the settings."""

    def groups(self, courses: list[Course[Any]]) -> Iterator[list[Course[Any]]]:
        """Classes that share their pyramids, and whose caches fit in memory together."""
        alike: dict[Hashable, list[list[Course[Any]]]] = {}
        for course in courses:
            groups = alike.setdefault(course.group, [[]])
            if sum(each.cache_bytes for each in [*groups[-1], course]) > _CACHES_SHARE * self.budget:
                groups.append([])
            groups[-1].append(course)
        return (group for groups in alike.values() for group in groups if group)


def make_plan(dataset: Dataset, settings: DetectorSettings, progress: Progress) -> Plan:
    ops, crops = settings.ops(), dataset.format == CROPS
    dtype = ops.dtype("half" if settings.precision == "auto" else settings.precision)
    names = choose(settings.classes, dataset.classes, "the data set")
    if isinstance(settings, TrainSettings):
        require(not crops or settings.model.parts == 0, "a folder of crops, without labels, trains only model=rigid")
        require(not crops or settings.negatives, "a folder of crops needs negatives=FOLDER")
        require(
            crops or settings.margin is None, "margin= is for a folder of crops; for labelled boxes use model.context"
        )
    else:
        with_joints = [name for name in names if name in dataset.skeletons]
        require(with_joints, f"the data set has no keypoints for {listing(names)}; a tree needs them in COCO's format")
        names = choose(settings.classes, with_joints, "the set of classes with keypoints")
    background = [Sample(path) for path in find_images(settings.negatives)] if settings.negatives else []
    if background:  # an image that has labels is no background, wherever it lies
        labelled = {sample.path.resolve() for sample in dataset.samples}
        background = [sample for sample in background if sample.path.resolve() not in labelled]
    images = TrainingImages([*dataset.samples, *background], ops, dtype, progress)
    require(len(images), f"no image could be read: {listing(images.problems, 1)}")
    crop_count = sum(bool(sample.labels) for sample in images.samples) if crops else 0
    order, budget = ImageOrder.shuffled(len(images), crop_count, settings), settings.budget(6 * GB)

    courses: list[Course[Any]] = []
    for name, truth in truth_of(images.samples, names).items():
        if truth.ignored.all():
            log.info("%s has no boxes to learn from, and is left out", name)
            continue
        courses.append(
            StarCourse.planned(name, truth, order.mined, settings, crops)
            if isinstance(settings, TrainSettings)
            else TreeCourse.planned(name, truth, dataset.skeletons[name], images.samples, settings)
        )
        _provide_for(courses[-1], images, order, settings, budget)
    require(courses, f"there are no boxes of {listing(names)} to learn from")
    relevant = {name: value for name, value in asdict(settings).items() if name not in _NO_EFFECT}
    fingerprint = hashlib.sha256(repr((images.fingerprint, relevant, *dataset.skeletons.items())).encode()).hexdigest()
    teacher = (
        StarTeacher(images, settings, crops) if isinstance(settings, TrainSettings) else TreeTeacher(images, settings)
    )
    return Plan(images, order, courses, teacher, crops, budget, fingerprint)


def _provide_for(
    course: Course[Any], images: TrainingImages, order: ImageOrder, settings: DetectorSettings, budget: int
) -> None:
    """Decide whether the course holds images out, and how large its cache is."""
    name, truth, boxes = course.name, course.truth, course.boxes
    log.info("%s: %d boxes; %s", name, course.report.boxes, course.report.design)
    has_negatives = minable(truth, order.mined, course.max_overlap).any()
    require(has_negatives, f"no image can give negatives for {name}; add negatives=FOLDER")
    course.holds_out = bool(_FEWEST_HELD_OUT <= np.isin(truth.image[boxes], order.held_out).sum() <= len(boxes) / 2)
    if not course.holds_out and settings.recipe.held_out:
        course.report.note("Too few boxes to calibrate on held-out images, so the confidence is a fixed sigmoid.")

    wanted = course.full_cache_bytes(settings.mining, images.dtype)
    course.cache_bytes = min(wanted, int(_CACHES_SHARE * budget))
    row, positives = course.vector_length * images.dtype.itemsize, len(boxes) * course.positive_counts[0]
    least = (positives + _FEWEST_NEGATIVES) * row
    share_for_positives = positives / (positives + _FEWEST_NEGATIVES / 2)
    enough = course.cache_bytes >= min(least, wanted) and wanted > least * share_for_positives
    require(enough, f"{name} needs a cache of {least / 2**20:.0f} MB at least; raise memory or mining.cache_memory")
    if course.cache_bytes < wanted:
        course.report.note(f"memory= holds the example cache to {course.cache_bytes / wanted:.0%} of its size.")

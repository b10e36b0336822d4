"""Everything that is checked and decided before the long work begins."""

import hashlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

import numpy as np

from dpm.data.dataset import Dataset, Sample
from dpm.data.folders import find_images
from dpm.data.formats import CROPS
from dpm.errors import choose, listing, log, require
from dpm.evaluation.precision import Truth, truth_of
from dpm.runtime import GB, Progress
from dpm.training.course import Course
from dpm.training.design import choose_design
from dpm.training.images import TrainingImages
from dpm.training.negatives import minable
from dpm.training.schedule import ImageOrder
from dpm.training.settings import TrainSettings
from dpm.viz.report import ClassReport

_FEWEST_HELD_OUT = 10  # boxes; with fewer, a fitted sigmoid is worse than the fixed one
_CACHES_SHARE = 0.7  # of the memory; the rest is for batches and pyramids
_FEWEST_NEGATIVES = 100
_AMPLE_BACKGROUND = 500  # images that do not show the class
_NO_EFFECT = ("classes", "out", "overwrite", "memory", "negatives", "split")


@dataclass(frozen=True)
class Plan:
    images: TrainingImages
    order: ImageOrder
    courses: list[Course]
    crops: bool
    budget: int
    fingerprint: str
    """Of all that decides a class's model: the images, their labels and the settings."""

    def groups(self, courses: list[Course]) -> Iterator[list[Course]]:
        """Classes that share their pyramids, and whose caches fit in memory together."""
        alike: dict[tuple[int, bool, bool], list[list[Course]]] = {}
        for course in courses:
            design = course.design
            groups = alike.setdefault((design.cell_size, design.extra_octave, design.parts > 0), [[]])
            if sum(each.cache_bytes for each in [*groups[-1], course]) > _CACHES_SHARE * self.budget:
                groups.append([])
            groups[-1].append(course)
        return (group for groups in alike.values() for group in groups if group)


def make_plan(dataset: Dataset, settings: TrainSettings, progress: Progress) -> Plan:
    ops, crops = settings.ops(), dataset.format == CROPS
    dtype = ops.dtype("half" if settings.precision == "auto" else settings.precision)
    names = choose(settings.classes, dataset.classes, "the data set")
    require(not crops or settings.model.parts == 0, "a folder of crops, without labels, trains only model=rigid")
    require(not crops or settings.negatives, "a folder of crops needs negatives=FOLDER")
    require(crops or settings.margin is None, "margin= is for a folder of crops; for labelled boxes use model.context")
    background = [Sample(path) for path in find_images(settings.negatives)] if settings.negatives else []
    if background:  # an image that has labels is no background, wherever it lies
        labelled = {sample.path.resolve() for sample in dataset.samples}
        background = [sample for sample in background if sample.path.resolve() not in labelled]
    images = TrainingImages([*dataset.samples, *background], ops, dtype, progress)
    require(len(images), f"no image could be read: {listing(images.problems, 1)}")
    crop_count = sum(bool(sample.labels) for sample in images.samples) if crops else 0
    order, budget = ImageOrder.shuffled(len(images), crop_count, settings), settings.budget(6 * GB)

    courses = []
    for name, truth in truth_of(images.samples, names).items():
        if (~(truth.difficult | truth.crowd)).any():
            courses.append(_course(name, truth, images, order, settings, crops, budget))
        else:
            log.info("%s has no boxes to learn from, and is left out", name)
    require(courses, f"there are no boxes of {listing(names)} to learn from")
    relevant = {name: value for name, value in asdict(settings).items() if name not in _NO_EFFECT}
    fingerprint = hashlib.sha256(repr((images.fingerprint, relevant)).encode()).hexdigest()
    return Plan(images, order, courses, crops, budget, fingerprint)


def _course(
    name: str,
    truth: Truth,
    images: TrainingImages,
    order: ImageOrder,
    settings: TrainSettings,
    crops: bool,
    budget: int,
) -> Course:
    labelled = np.flatnonzero(~(truth.difficult | truth.crowd))
    design = choose_design(truth.box[labelled], settings, crops)
    # Pieces of objects look just like truncated ones, so they serve as negatives only where background is scarce.
    if settings.recipe.adapt and minable(truth, order.mined, None).sum() >= _AMPLE_BACKGROUND:
        design = replace(design, max_overlap=None)
    boxes = labelled[(truth.box[labelled, 2:] - truth.box[labelled, :2]).prod(1) >= design.smallest_area()]
    boxes = boxes if len(boxes) >= len(design.sizes) else labelled
    held_out = int(np.isin(truth.image[boxes], order.held_out).sum())
    holds_out = _FEWEST_HELD_OUT <= held_out <= len(boxes) / 2
    require(
        minable(truth, order.mined, design.max_overlap).any(),
        f"no image can give negatives for {name}; add negatives=FOLDER",
    )
    course = Course(name, truth, boxes, design, holds_out, 0, ClassReport(name, str(design), len(labelled)))
    log.info("%s: %d boxes; %s", name, len(labelled), design)
    if not holds_out and settings.recipe.held_out:
        course.report.note("Too few boxes to calibrate on held-out images, so the confidence is a fixed sigmoid.")

    wanted = course.full_cache_bytes(settings.mining, images.dtype)
    course.cache_bytes = min(wanted, int(_CACHES_SHARE * budget))
    least = (len(boxes) + _FEWEST_NEGATIVES) * course.layout(parts=design.parts).length * images.dtype.itemsize
    enough = course.cache_bytes >= min(least, wanted) and wanted > least * len(boxes) / (
        len(boxes) + _FEWEST_NEGATIVES / 2
    )
    require(enough, f"{name} needs a cache of {least / 2**20:.0f} MB at least; raise memory or mining.cache_memory")
    if course.cache_bytes < wanted:
        course.report.note(f"memory= holds the example cache to {course.cache_bytes / wanted:.0%} of its size.")
    return course

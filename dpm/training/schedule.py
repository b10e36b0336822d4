"""The stages of a recipe as a flat list of phases, and the images that each one mines."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dpm.training.course import Course, minable
from dpm.training.settings import DetectorSettings, Stage
from dpm_kernels.tables import Ints

IMAGES_A_STEP = 16
"""Models change only between steps, so the result does not depend on how many images fit in a batch."""
_MOST_HELD_OUT = 1000
_BOXES_A_SHARE = 1500


class Phase(NamedTuple):
    """One choice of positives, and the mining that follows it."""

    number: int
    name: str
    stage: Stage
    relabeling: int
    skip: int
    """Images that earlier phases have mined."""
    closing: bool = False
    """The round that brings in the held-out images."""

    def __str__(self) -> str:
        return (
            f"{self.name} {self.relabeling + 1}/{self.stage.relabelings}" if self.stage.relabelings > 1 else self.name
        )


def phases(settings: DetectorSettings, crops: bool) -> list[Phase]:
    result: list[Phase] = []
    skip = 0
    for name, stage in settings.recipe.stages.items():
        stage = replace(stage, model="roots", positives="warped") if crops else stage
        for relabeling in range(max(stage.relabelings, 1)):
            result.append(Phase(len(result), name, stage, relabeling, skip))
            skip += (stage.images or 0) * settings.mining.fresh_images
    last = Stage(model=result[-1].stage.model, positives=result[-1].stage.positives, verify=True)
    return [*result, Phase(len(result), "held-out", last, 0, 0, closing=True)]


@dataclass(frozen=True)
class ImageOrder:
    """One shuffle for all classes, so that they mine the same images at the same time."""

    order: Ints
    held_out_count: int
    """The first images of the order."""
    mined: Ints
    """Crops hold no background, and are left out of this."""

    @classmethod
    def shuffled(cls, count: int, crops: int, settings: DetectorSettings) -> "ImageOrder":
        order = np.random.default_rng(settings.seed).permutation(count)
        return cls(order, min(int(count * settings.recipe.held_out), _MOST_HELD_OUT), np.arange(crops, count))

    @property
    def held_out(self) -> Ints:
        return np.sort(self.order[: self.held_out_count])

    def steps(self, phase: Phase, course: Course[Any], fresh: bool) -> list[tuple[int, ...]]:
        """The images of each step of one pass."""
        held_out, others = self.order[: self.held_out_count], self.order[self.held_out_count * course.holds_out :]
        pool = held_out if phase.closing else others
        # Many positives outweigh a few images' negatives, and would be relabelled by a model full of loopholes.
        scale = math.ceil(len(course.boxes) / _BOXES_A_SHARE) if fresh else 1
        pool = np.roll(pool[np.isin(pool, self.mined)], -phase.skip * scale)
        if phase.stage.images:
            usable = minable(course.truth, pool, course.max_overlap)
            pool = pool[: np.searchsorted(usable.cumsum(), phase.stage.images * scale) + 1]
        return [
            tuple(sorted(pool[first : first + IMAGES_A_STEP].tolist())) for first in range(0, len(pool), IMAGES_A_STEP)
        ]

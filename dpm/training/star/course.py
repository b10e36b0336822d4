"""A star model's way through the recipe: separate roots, their mixture, then parts."""

import zlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dpm.evaluation.precision import Truth
from dpm.training.cache import Cache
from dpm.training.course import Course, minable
from dpm.training.images import TrainingImages
from dpm.training.settings import Mining, TrainSettings
from dpm.training.star.design import Design, aspect_groups, choose_design
from dpm.training.star.initialise import add_parts
from dpm.training.star.layout import Layout
from dpm.training.star.learner import StarLearner
from dpm.viz.report import ClassReport
from dpm_kernels.tables import Ints

_AMPLE_BACKGROUND = 500  # images that do not show the class


@dataclass(eq=False, kw_only=True)
class StarCourse(Course[StarLearner]):
    design: Design

    @classmethod
    def planned(cls, name: str, truth: Truth, mined: Ints, settings: TrainSettings, crops: bool) -> "StarCourse":
        labelled = np.flatnonzero(~truth.ignored)
        design = choose_design(truth.box[labelled], settings, crops)
        # Pieces of objects look just like truncated ones, so they serve as negatives only where background is scarce.
        if settings.recipe.adapt and minable(truth, mined, None).sum() >= _AMPLE_BACKGROUND:
            design = replace(design, max_overlap=None)
        boxes = labelled[(truth.box[labelled, 2:] - truth.box[labelled, :2]).prod(1) >= design.smallest_area()]
        boxes = boxes if len(boxes) >= len(design.sizes) else labelled
        return cls(name, truth, boxes, design.max_overlap, ClassReport(name, str(design), len(labelled)), design=design)

    @property
    def group(self) -> Hashable:
        return self.design.cell_size, self.design.extra_octave, self.design.parts > 0

    @property
    def vector_length(self) -> int:
        sizes = self.design.sizes
        return Layout(self.design, sizes, torch.zeros(len(sizes), self.design.parts, 2)).length

    @property
    def positive_counts(self) -> tuple[int, int]:
        return 1, 1 + self.design.mirror

    def grow(self, model: str, images: TrainingImages, mining: Mining, seed: int) -> None:
        model = "roots" if model == "parts" and not self.design.parts else model
        if model == self.model:
            return
        templates = [template for learner in self.learners for template in learner.mixture().templates]
        if model == "parts":
            images.forget()  # pyramids without the parts' octave
            random = np.random.default_rng([seed, zlib.crc32(self.name.encode())])
            templates = [add_parts(template, self.design, random) for template in templates]
        states = []
        for sizes in self._sizes(model):
            anchors = torch.stack([each.anchors for each in templates]) if templates else torch.zeros(len(sizes), 0, 2)
            layout = Layout(self.design, sizes, anchors.long())
            weights = layout.weights(templates) if templates else torch.zeros(len(sizes), layout.length)
            states.append({"weights": weights, "anchors": layout.anchors})
        self.enrol(model, states, images, mining)

    def _sizes(self, model: str) -> list[tuple[tuple[int, int], ...]]:
        """The roots of each learner."""
        return [(size,) for size in self.design.sizes] if model == "separate" else [self.design.sizes]

    def enrol(self, model: str, states: Sequence[Mapping[str, Tensor]], images: TrainingImages, mining: Mining) -> None:
        self.model, self.learners = model, []
        for sizes, state, group in zip(
            self._sizes(model), states, aspect_groups(self.truth.box[self.boxes], len(states))
        ):
            layout, weights = Layout(self.design, sizes, state["anchors"]), state["weights"].to(images.ops.device)
            fitting = self.cache_bytes * len(group) // len(self.boxes) // (layout.length * images.dtype.itemsize)
            cache = Cache(layout, min(self.cache_rows(len(group), mining), fitting), images.dtype, images.ops)
            self.learners.append(StarLearner(self.name, self.truth, np.sort(self.boxes[group]), weights, cache))

    def state(self, learner: StarLearner) -> dict[str, Tensor]:
        return super().state(learner) | {"anchors": learner.layout.anchors}

"""A tree's way through the recipe. It keeps one form throughout."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from dpm.data.dataset import Sample, Skeleton
from dpm.errors import require
from dpm.evaluation.poses import keypoints_of
from dpm.evaluation.precision import Truth
from dpm.training.cache import Cache
from dpm.training.course import Course
from dpm.training.images import TrainingImages
from dpm.training.settings import Mining, TreeSettings
from dpm.training.tree.design import choose_design
from dpm.training.tree.learner import TreeLayout, TreeLearner
from dpm.viz.report import ClassReport


@dataclass(eq=False, kw_only=True)
class TreeCourse(Course[TreeLearner]):
    layout: TreeLayout

    @classmethod
    def planned(
        cls, name: str, truth: Truth, skeleton: Skeleton, samples: Sequence[Sample], settings: TreeSettings
    ) -> "TreeCourse":
        """Objects with fewer than two labelled joints are ignored, like difficult ones."""
        keypoints = keypoints_of(samples, name, len(skeleton.joints))
        truth = truth._replace(difficult=truth.difficult | ((keypoints[..., 2] > 0).sum(1) < 2))
        boxes = np.flatnonzero(~truth.ignored)
        require(len(boxes), f"no {name} has two labelled joints or more")
        design = choose_design(name, skeleton, truth.box[boxes], keypoints[boxes], settings)
        report = ClassReport(name, str(design), len(boxes))
        max_right = None if settings.negatives else settings.max_right
        return cls(name, truth, boxes, max_right, report, layout=TreeLayout(design))

    @property
    def group(self) -> Hashable:
        return self.name

    @property
    def vector_length(self) -> int:
        return self.layout.length

    @property
    def positive_counts(self) -> tuple[int, int]:
        return self.layout.views, self.layout.views

    def grow(self, model: str, images: TrainingImages, mining: Mining, seed: int) -> None:
        if not self.learners:
            self.enrol(model, [{"weights": self.layout.first_weights()}], images, mining)

    def enrol(self, model: str, states: Sequence[Mapping[str, Tensor]], images: TrainingImages, mining: Mining) -> None:
        rows = self.cache_bytes // (self.layout.length * images.dtype.itemsize)
        cache, weights = Cache(self.layout, rows, images.dtype, images.ops), states[0]["weights"].to(images.ops.device)
        self.model, self.learners = model, [TreeLearner(self.name, self.truth, self.boxes, weights, cache)]

"""A star model in training."""

import numpy as np
from torch import Tensor

from dpm.detection.model import Mixture
from dpm.detection.scorer import Scorer, Windows
from dpm.features.pyramid import ImagePyramids
from dpm.training.cache import Examples
from dpm.training.learner import Learner
from dpm.training.star.layout import Layout, Placements
from dpm_kernels.tables import Ints, upload


class StarLearner(Learner[Layout]):
    def mixture(self) -> Mixture:
        return self.layout.mixture(self.name, self.weights)

    def place(self, scorer: Scorer, images: Ints, pyramids: ImagePyramids, windows: Windows) -> Examples:
        """The windows with their parts' best shifts, as negatives."""
        shift = scorer.part_shifts(pyramids, windows)[:, : self.layout.part_count]
        columns = (windows.image, windows.step, windows.cell, scorer.own_component[windows.component], shift)
        image, *rest = (column.cpu().numpy() for column in columns)
        return Examples(np.full_like(image, -1), images[image], *rest, supported=np.zeros_like(image))  # type: ignore[misc]

    def vectors(self, images: Ints, pyramids: ImagePyramids, examples: Examples) -> Tensor:
        order, per_octave, design = np.argsort(images), pyramids.scales.levels_per_octave, self.layout.design
        image = order[np.searchsorted(images, examples.image, sorter=order)]
        steps = (examples.step, examples.step - per_octave * bool(self.layout.part_count))
        level = np.column_stack([pyramids.level(image, step) for step in steps])
        octave = (examples.step >= per_octave * (not design.extra_octave)).astype(np.int64)
        columns = (level, examples.cell, examples.component, octave, examples.shift)
        placements = Placements(*(upload(column, self.cache.ops.device) for column in columns))
        return self.layout.features(pyramids, placements, self.cache.ops)

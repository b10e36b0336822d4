"""One latent SVM in training: its weights, its cache, and how far it has got."""

from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from dpm.detection.model import Mixture
from dpm.detection.scorer import Scorer, Windows
from dpm.evaluation.precision import Truth
from dpm.features.pyramid import ImagePyramids
from dpm.training.cache import Cache, Examples
from dpm.training.layout import Layout, Placements
from dpm_kernels.tables import Ints, take, upload


@dataclass
class Position:
    """Where a learner is in the schedule."""

    phase: int = -1
    """The last phase for which it has its positives."""
    mined: int = 0
    """Steps of mining done in that phase."""
    mined_since_solve: int = 0
    rounds: int = 0
    checks: int = 0
    """Solves since the last pass ended."""
    finished: bool = False
    objective: float = 0.0
    settled_in: str = ""
    """The stage in which relabelling has stopped helping."""


@dataclass(eq=False)
class Learner:
    name: str
    truth: Truth
    """Every labelled box of the class."""
    boxes: Ints
    """Those that this learner takes as positives."""
    weights: Tensor
    cache: Cache
    position: Position = field(default_factory=Position)

    @property
    def layout(self) -> Layout:
        return self.cache.layout

    def mixture(self) -> Mixture:
        return self.layout.mixture(self.name, self.weights)

    def place(self, scorer: Scorer, images: Ints, pyramids: ImagePyramids, windows: Windows) -> Examples:
        """The windows with their parts' best shifts, as negatives."""
        shift = scorer.part_shifts(pyramids, windows)[:, : self.layout.part_count]
        columns = (windows.image, windows.step, windows.cell, scorer.own_component[windows.component], shift)
        image, *rest = (column.cpu().numpy() for column in columns)
        return Examples(np.full_like(image, -1), images[image], *rest, supported=np.zeros_like(image))  # type: ignore[misc]

    def vectors(self, images: Ints, pyramids: ImagePyramids, examples: Examples) -> Tensor:
        """The feature vectors of examples that lie in a batch of `images`."""
        order, per_octave, design = np.argsort(images), pyramids.scales.levels_per_octave, self.layout.design
        image = order[np.searchsorted(images, examples.image, sorter=order)]
        steps = (examples.step, examples.step - per_octave * bool(self.layout.part_count))
        level = np.column_stack([pyramids.level(image, step) for step in steps])
        octave = (examples.step >= per_octave * (not design.extra_octave)).astype(np.int64)
        columns = (level, examples.cell, examples.component, octave, examples.shift)
        placements = Placements(*(upload(column, self.cache.ops.device) for column in columns))
        return self.layout.features(pyramids, placements, self.cache.ops)

    def add(self, examples: Examples, vectors: Tensor) -> None:
        self.cache.write(self.cache.reserve(examples), vectors)

    def norm(self) -> float:
        """Of the largest template, as the regulariser measures it."""
        return float((self.layout.penalties() * self.weights.cpu() ** 2).sum(1).max().sqrt())

    def positive_scores(self) -> Tensor:
        problem = self.cache.problem()
        return problem.scores(self.weights, take(problem.terms, problem.terms.sign > 0))

    def positive_loss(self) -> float:
        return float((1 - self.positive_scores()).clamp(min=0).sum())

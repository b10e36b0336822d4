"""One latent SVM in training: its weights, its cache, and how far it has got."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic

import numpy as np
from torch import Tensor

from dpm.data.dataset import Flags
from dpm.evaluation.precision import Truth
from dpm.features.pyramid import ImagePyramids
from dpm.training.cache import Cache, Examples, Layout
from dpm.training.images import Searcher, TrainingImages
from dpm_kernels.tables import Ints, take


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
class Learner(ABC, Generic[Layout]):
    name: str
    truth: Truth
    """Every labelled box of the class."""
    boxes: Ints
    """Those that this learner takes as positives."""
    weights: Tensor
    cache: Cache[Layout]
    position: Position = field(default_factory=Position)

    @property
    def layout(self) -> Layout:
        return self.cache.layout

    @abstractmethod
    def vectors(self, images: Ints, pyramids: ImagePyramids, examples: Examples) -> Tensor:
        """The feature vectors of examples that lie in a batch of `images`."""

    def add(self, examples: Examples, vectors: Tensor) -> None:
        self.cache.write(self.cache.reserve(examples), vectors)

    def norm(self) -> float:
        """As the regulariser measures it."""
        return float(self.cache.problem().norms(self.weights, self.weights).max().sqrt())

    def positive_scores(self) -> Tensor:
        problem = self.cache.problem()
        return problem.scores(self.weights, take(problem.terms, problem.terms.sign > 0))

    def floor(self, highest: float) -> float:
        """A score that nearly all positives exceed."""
        scores = self.positive_scores()
        return min(float(scores.quantile(0.05)), highest) if len(scores) else highest

    def positive_loss(self) -> float:
        return float((1 - self.positive_scores()).clamp(min=0).sum())


def restore_vectors(wanted: Sequence[tuple[Learner[Any], Flags]], images: TrainingImages, scorer: Searcher) -> None:
    """Compute again the chosen examples of each learner, in one pass over their images."""

    def write(batch: Ints, pyramids: ImagePyramids) -> None:
        for learner, which in wanted:
            cache = learner.cache
            here = np.flatnonzero(which & np.isin(cache.examples.image, batch))
            if len(here):
                cache.write(cache.rows[here], learner.vectors(batch, pyramids, take(cache.examples, here)))

    every = np.unique(np.concatenate([learner.cache.examples.image[which] for learner, which in wanted]))
    list(images.scan(every, scorer, write))

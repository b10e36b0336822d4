"""What every way of classifying has to provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from dpm.data.dataset import Flags
from dpm.errors import require
from dpm.recognition.regions import Scene
from dpm.recognition.settings import ClassifierSettings
from dpm.recognition.svm import KernelSvm
from dpm.runtime import GB, in_batches
from dpm_kernels.tables import Ints, take

Settings = TypeVar("Settings", bound=ClassifierSettings)
Description = TypeVar("Description")
Result = TypeVar("Result")
State = dict[str, Tensor]


class Examples(NamedTuple):
    """What is known of the regions to learn from."""

    label: Ints
    image: Ints
    copy: Ints
    """0 for a region itself. Its rescaled and mirrored copies follow it, counting up."""


def _in_parallel(
    settings: ClassifierSettings, scenes: Iterable[Scene], work: Callable[[Sequence[Scene]], list[Result]]
) -> Iterator[Result]:
    ops = settings.ops()
    budget = min(settings.budget(6 * GB), ops.best_batch_bytes) // 4
    batches = in_batches(
        partial(ops.in_parallel, ops.unmixed(work)), scenes, lambda scene: scene.nbytes + (1 << 18), budget
    )
    return chain.from_iterable(batches)


def gather(
    settings: ClassifierSettings, scenes: Iterable[Scene], sample: Callable[[Scene], list[Tensor]]
) -> list[Tensor]:
    """What `sample` takes from all the scenes."""
    return list(chain.from_iterable(_in_parallel(settings, scenes, lambda some: list(map(sample, some)))))


class Method(ABC, Generic[Settings, Description]):
    """A vocabulary, learned without labels, that describes regions; and a kernel between its descriptions.

    Labels reach only `learn`, whose result is a plain dict of tensors for `scores`.
    """

    KIND: ClassVar[str]
    SETTINGS: ClassVar[type[ClassifierSettings]]

    def __init__(self, settings: Settings, vocabulary: Mapping[str, Tensor]) -> None:
        self.settings, self.vocabulary, self.ops = settings, vocabulary, settings.ops()
        self.budget = settings.budget(6 * GB)

    @classmethod
    @abstractmethod
    def fit(cls, settings: Settings, scenes: Iterable[Scene]) -> Self:
        """Learn the vocabulary. `scenes` can be gone through more than once."""

    @abstractmethod
    def describe_batch(self, scenes: Sequence[Scene]) -> list[list[Description]]:
        """The description of each region of each scene."""

    @abstractmethod
    def pack(self, descriptions: Sequence[Description]) -> State:
        """Descriptions as tensors, for `kernel`."""

    @abstractmethod
    def kernel(self, first: State, second: State) -> Tensor:
        """(N, M) between packed descriptions."""

    def shared_kernel(self, descriptions: Sequence[Description]) -> Tensor | None:
        """The matrix that serves every fold; None if more than an SVM learns from the labels."""
        packed = self.pack(descriptions)
        return self.kernel(packed, packed)

    def prepared(self, scene: Scene) -> Scene:
        """As it is before any copies are made."""
        return scene

    def describe(self, scenes: Iterable[Scene]) -> Iterator[list[Description]]:
        return _in_parallel(self.settings, map(self.prepared, scenes), self.describe_batch)

    def describe_copies(self, scenes: Iterable[Scene]) -> Iterator[tuple[Description, ...]]:
        """For each region: its own description, then those of the copies that the settings ask for."""

        def work(some: Sequence[Scene]) -> list[list[tuple[Description, ...]]]:
            copies = (scene.copies(self.settings.scales, self.settings.mirror) for scene in some)
            return [list(zip(*own)) for own in zip(*map(self.describe_batch, zip(*copies)))]

        return chain.from_iterable(_in_parallel(self.settings, map(self.prepared, scenes), work))

    def averaged(self, scores: Tensor) -> Tensor:
        """Over the copies of each region."""
        return scores.view(-1, self.settings.copies, scores.shape[1]).mean(1)

    def learn(
        self, descriptions: Sequence[Description], examples: Examples, classes: int, kernel: Tensor | None = None
    ) -> State:
        return self.fit_svm(self.pack(descriptions), examples, classes, kernel)

    def fit_svm(self, packed: State, examples: Examples, classes: int, kernel: Tensor | None) -> State:
        kernel = self.kernel(packed, packed) if kernel is None else kernel
        return packed | vars(KernelSvm.fit(kernel, examples.label, examples.image, classes, self.settings.C))

    def check(self, learned: State, classes: int) -> None:
        """Raise an error if tensors from a file cannot be used."""
        [described] = self.describe([Scene.of(torch.zeros(1, 1, 3))])
        scores = self.scores(learned, described)
        require(scores.shape == (1, classes) and scores.isfinite().all(), "its scores are not one number a class")

    def scores(self, learned: State, descriptions: Sequence[Description]) -> Tensor:
        """(N, classes)"""
        svm = KernelSvm(learned["coefficients"], learned["intercepts"])
        return svm.scores(self.kernel(self.pack(descriptions), learned))

    def held_out_scores(
        self, descriptions: Sequence[Description], examples: Examples, classes: int, held: Flags, matrix: Tensor | None
    ) -> Tensor:
        """The scores of the held regions, after learning from all the others."""
        known, asked = np.flatnonzero(~held).tolist(), np.flatnonzero(held).tolist()
        own = take(examples, ~held)
        if matrix is None:
            learned = self.learn([descriptions[row] for row in known], own, classes)
            return self.averaged(self.scores(learned, [descriptions[row] for row in asked]))
        svm = KernelSvm.fit(matrix[known][:, known], own.label, own.image, classes, self.settings.C)
        return self.averaged(svm.scores(matrix[asked][:, known]))

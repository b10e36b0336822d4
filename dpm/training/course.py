"""One class on its way through the recipe, and the checkpoint that holds it."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from dpm import storage
from dpm.data.dataset import Flags
from dpm.evaluation.precision import Guesses, Truth
from dpm.models import files
from dpm.models.files import ClassModel
from dpm.runtime import parse_bytes
from dpm.training.cache import Examples
from dpm.training.images import TrainingImages
from dpm.training.learner import Learner, Position
from dpm.training.settings import Mining, Stage
from dpm.viz.report import ClassReport
from dpm_kernels.tables import Ints

Pupil = TypeVar("Pupil", bound=Learner[Any])
_KIND = "checkpoint"


def minable(truth: Truth, images: Ints, max_overlap: float | None) -> Flags:
    return np.isin(images, truth.image, invert=True) | (max_overlap is not None)


class Teacher(ABC, Generic[Pupil]):
    """Finds the examples that a kind of model learns from, for several classes at once."""

    @abstractmethod
    def positives(
        self, stage: Stage, learners: Sequence[Pupil], boxes: Sequence[Ints]
    ) -> Iterator[tuple[Pupil, Examples, Tensor]]:
        """Examples and their vectors, for each learner's own labelled boxes."""

    @abstractmethod
    def negatives(
        self, stage: Stage, learners: Sequence[Pupil], images: Ints
    ) -> Iterator[list[tuple[Examples, Tensor]]]:
        """For one batch of the images after another, each learner's new examples and their vectors."""

    @abstractmethod
    def restore(self, stages: Mapping[Pupil, Stage]) -> None:
        """Compute again the vectors of the examples that the checkpoints listed."""

    @abstractmethod
    def finished(self, course: Any, boxes: Ints) -> ClassModel:
        """The course's model as it stands, with whatever else is fitted to these boxes."""

    @abstractmethod
    def detect(self, models: Sequence[Any], images: Ints) -> list[Guesses]:
        """Each class's detections, down to its floor."""


@dataclass(eq=False)
class Course(ABC, Generic[Pupil]):
    name: str
    truth: Truth
    boxes: Ints
    """The labelled boxes to learn from."""
    max_overlap: float | None
    """What a negative may share with an object of the class; None mines only images without one."""
    report: ClassReport
    holds_out: bool = False
    cache_bytes: int = 0
    model: str = ""
    """The learners' form, as `Stage.model` names it."""
    learners: list[Pupil] = field(default_factory=list)
    fitted: dict[str, Any] | None = None
    """What the held-out images decided, and the norm that the weights had then."""
    result: ClassModel | None = None

    @property
    @abstractmethod
    def group(self) -> Hashable:
        """Equal for courses that can share their passes over the images."""

    @property
    @abstractmethod
    def vector_length(self) -> int:
        """In the model's final form."""

    @property
    @abstractmethod
    def positive_counts(self) -> tuple[int, int]:
        """For each box: its rows in the cache, and the positives that those stand for."""

    @abstractmethod
    def grow(self, model: str, images: TrainingImages, mining: Mining, seed: int) -> None:
        """Give the learners the form that a stage asks for, keeping what they have learned."""

    @abstractmethod
    def enrol(self, model: str, states: Sequence[Mapping[str, Tensor]], images: TrainingImages, mining: Mining) -> None:
        """Make learners with empty caches, from what `state` gave."""

    def state(self, learner: Pupil) -> dict[str, Tensor]:
        return {"weights": learner.weights}

    def cache_rows(self, boxes: int, mining: Mining) -> int:
        rows, positives = self.positive_counts
        return rows * boxes + max(mining.cache_examples, mining.cache_per_positive * positives * boxes)

    def full_cache_bytes(self, mining: Mining, dtype: torch.dtype) -> int:
        wanted = self.cache_rows(len(self.boxes), mining) * self.vector_length * dtype.itemsize
        return min(wanted, parse_bytes(mining.cache_memory))

    def save(self, path: Path) -> None:
        kind, classes, tensors = files.pack([self.result] if self.result else [])
        for index, learner in enumerate(self.learners):
            own = self.state(learner)
            own |= {name: torch.from_numpy(column).int() for name, column in learner.cache.examples._asdict().items()}
            tensors |= {f"learner{index}.{name}": tensor for name, tensor in own.items()}
        positions = [asdict(learner.position) for learner in self.learners]
        description = {
            "model": self.model,
            "positions": positions,
            "fitted": self.fitted,
            "report": asdict(self.report),
        }
        storage.write(path, _KIND, description | {"result": kind, "classes": classes}, tensors)

    def load(self, path: Path, images: TrainingImages, mining: Mining) -> None:
        """Restore all but the cached vectors, which have rows reserved and must be computed again."""
        description, tensors = storage.read(path, _KIND)
        self.report, self.fitted = ClassReport(**description["report"]), description["fitted"]
        if description["classes"]:
            [self.result] = files.unpack(description["result"], description["classes"], tensors)
            return
        states = [
            {name.partition(".")[2]: tensor for name, tensor in tensors.items() if name.startswith(f"learner{index}.")}
            for index in range(len(description["positions"]))
        ]
        self.enrol(description["model"], states, images, mining)
        for learner, state, position in zip(self.learners, states, description["positions"]):
            learner.position = Position(**position)
            learner.cache.reserve(Examples(*(state[name].long().numpy() for name in Examples._fields)))

"""Scoring a classifier."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
import torch

from dpm.data.dataset import Dataset, Sample
from dpm.data.images import readable
from dpm.errors import require
from dpm.recognition.classifier import Classifier
from dpm.recognition.regions import Scene
from dpm.runtime import Progress
from dpm_kernels.tables import Ints


@dataclass(frozen=True, eq=False)
class Accuracy:
    classes: Sequence[str] = field(repr=False)
    truth: Ints = field(repr=False)
    predicted: Ints = field(repr=False)
    files: Sequence[str] = field(repr=False)
    """The image of each region."""
    notes: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def confusion(self) -> Ints:
        """A row for each true class, and a column for each predicted one."""
        count = len(self.classes)
        return np.bincount(self.truth * count + self.predicted, minlength=count**2).reshape(count, count)

    @property
    def accuracy(self) -> float:
        return float((self.truth == self.predicted).mean())

    @property
    def by_class(self) -> dict[str, float]:
        rows = enumerate(zip(self.classes, self.confusion.tolist()))
        return {name: row[index] / sum(row) for index, (name, row) in rows if sum(row)}

    @property
    def mean_class_accuracy(self) -> float:
        return fmean(self.by_class.values())

    def __repr__(self) -> str:
        return f"Accuracy(accuracy={self.accuracy:.4f}, mean_class_accuracy={self.mean_class_accuracy:.4f})"

    def mistakes(self) -> list[dict[str, str]]:
        rows, names = zip(self.files, self.truth.tolist(), self.predicted.tolist()), self.classes
        return [
            {"file": file, "label": names[own], "predicted": names[said]} for file, own, said in rows if own != said
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "accuracy": self.accuracy, "mean_class_accuracy": self.mean_class_accuracy, "by_class": self.by_class,
            "examples": len(self.truth), **self.notes, "classes": list(self.classes),
            "confusion": self.confusion.tolist(), "mistakes": self.mistakes(),
        }  # fmt: skip

    def table(self) -> list[Sequence[object]]:
        counts = dict(zip(self.classes, self.confusion.sum(1).tolist()))
        rows = [(name, counts[name], value) for name, value in self.by_class.items()]
        rows += [("mean of classes", "", self.mean_class_accuracy), ("all", len(self.truth), self.accuracy)]
        return [("class", "examples", "accuracy, %"), *((*row, f"{100 * value:.1f}") for *row, value in rows)]


def only(dataset: Dataset, classes: Collection[str]) -> list[Sample]:
    """The samples with just their objects of these classes that are not ignored; none is left without any."""
    kept = (
        sample.subset([label in classes for label in sample.labels] & ~sample.ignored)
        for sample in dataset.samples
        if sample.labels
    )
    return [sample for sample in kept if sample.labels]


def scenes_of(samples: Sequence[Sample], seen: list[Sample], progress: Progress) -> Iterator[Scene]:
    """Those that can be read, each of which is added to `seen`. The others are reported."""
    for sample, scene in readable(samples, Scene.read):
        seen.append(sample)
        progress("Describing", len(seen), len(samples))
        yield scene


def classify_all(
    classifier: Classifier, samples: Sequence[Sample], progress: Progress
) -> tuple[list[Sample], torch.Tensor]:
    """The readable samples, and the scores of their regions."""
    seen: list[Sample] = []
    scores = [each.cpu() for each in classifier.stream_scores(scenes_of(samples, seen, progress))]
    require(seen, "no image could be read")
    return seen, torch.cat(scores)


def score_classifier(
    classifier: Classifier, dataset: Dataset, names: Mapping[str, str], progress: Progress
) -> Accuracy:
    """`names` gives the data set's name for each of the classifier's classes that is scored."""
    number = {theirs: classifier.classes.index(own) for own, theirs in names.items()}
    seen, scores = classify_all(classifier, only(dataset, number), progress)
    files, truth = zip(*((str(sample.path), number[label]) for sample in seen for label in sample.labels))
    return Accuracy(
        classifier.classes,
        np.array(truth),
        scores.argmax(1).numpy(),
        files,
        {"split": dataset.split, "images": len(seen)},
    )

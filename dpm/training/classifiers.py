"""Training a classifier on a data set, and cross-validating one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dpm.data.dataset import Dataset, Flags, Sample
from dpm.data.formats import FOR_TRAINING, read_for
from dpm.data.images import readable
from dpm.errors import choose, listing, log, report_problems, require
from dpm.evaluation.accuracy import Accuracy, only, scenes_of
from dpm.files import StrPath
from dpm.recognition.classifier import Classifier, describe_with_copies, method_for
from dpm.recognition.regions import Scene
from dpm.recognition.settings import ClassifierSettings, PyramidMatchSettings
from dpm.recognition.svm import assign_folds
from dpm.runtime import GB, Progress, quietly

_VOCABULARY_IMAGES = 400
_BYTES_A_PAIR = 24  # the kernel matrix, and the solver's copies in double precision


@dataclass(frozen=True)
class _FromDisk:
    """Scenes that are read again each time. Problems are left for the pass over all images to report."""

    samples: Sequence[Sample]
    progress: Progress

    def __iter__(self) -> Iterator[Scene]:
        done = 0
        for done, (_, scene) in enumerate(readable(self.samples, Scene.read, lambda _: None), 1):
            self.progress("Learning the vocabulary", done, len(self.samples))
            yield scene
        require(done, "no image could be read")


class Described:
    """A data set's regions in terms of a vocabulary, which saw a random few hundred of its images and no label."""

    def __init__(self, dataset: Dataset, settings: ClassifierSettings, progress: Progress) -> None:
        counts, self.settings, self.progress = dataset.counts(), settings, progress
        self.classes = [name for name in choose(settings.classes, dataset.classes, "the data set") if counts[name]]
        require(len(self.classes) > 1, f"a classifier needs two classes or more, not {listing(self.classes)}")
        samples, regions = only(dataset, self.classes), sum(counts[name] for name in self.classes)
        needed = _BYTES_A_PAIR * (regions * settings.copies) ** 2
        require(
            needed <= settings.budget(6 * GB),
            f"the kernel of {regions} examples and their copies needs {needed / 2**20:.0f} MB; "
            "raise memory, or make fewer with mirror=false and scales=[]",
        )
        log.info("%d examples of %d classes, in %d images", regions, len(self.classes), len(samples))
        if single := [name for name in self.classes if counts[name] == 1]:
            log.info("Classes with only one example: %s", listing(single))

        chosen = np.random.default_rng(settings.seed).permutation(len(samples))[:_VOCABULARY_IMAGES]
        self.method = method_for(settings).fit(settings, _FromDisk([samples[index] for index in chosen], progress))
        self.samples: list[Sample] = []
        number = {name: index for index, name in enumerate(self.classes)}
        scenes = scenes_of(samples, self.samples, progress)
        labelled = ((scene, [number[label] for label in self.samples[-1].labels]) for scene in scenes)
        self.descriptions, self.examples = describe_with_copies(self.method, labelled)

    @cached_property
    def _kernel(self) -> Tensor | None:
        self.progress("Comparing all pairs", 0, 1)
        return self.method.shared_kernel(self.descriptions)

    def classifier(self) -> Classifier:
        learned = self.method.learn(self.descriptions, self.examples, len(self.classes), self._kernel)
        return Classifier(self.classes, self.method, learned)

    def folds(self, count: int) -> list[Flags]:
        fold = assign_folds(self.examples.label, self.examples.image, count, self.settings.seed)
        return [fold == index for index in range(min(count, len(self.samples)))]

    def accuracy(self, folds: Sequence[Flags]) -> Accuracy:
        """Of each fold's regions, by what is learned from all the other images."""
        examples, scores = self.examples, []
        for held in folds:
            scores.append(
                self.method.held_out_scores(self.descriptions, examples, len(self.classes), held, self._kernel)
            )
            self.progress("Cross-validating", len(scores), len(folds))
        rows = np.concatenate([np.flatnonzero(fold & (examples.copy == 0)) for fold in folds])
        rows, predicted = np.sort(rows), torch.cat(scores).argmax(1).cpu().numpy()[np.argsort(rows)]
        notes: dict[str, Any] = {"folds": len(folds)}
        if isinstance(self.settings, PyramidMatchSettings):
            notes["regions_an_image"] = round(fmean(self.descriptions[row].regions for row in rows), 1)
        files = [str(self.samples[image].path) for image in examples.image[rows]]
        return Accuracy(self.classes, examples.label[rows], predicted, files, notes)


def read_regions(data: StrPath | Dataset, settings: ClassifierSettings) -> Dataset:
    dataset = read_for(data, settings, FOR_TRAINING, "regions")
    report_problems(dataset.problems, dataset.notices)
    return dataset


def crossval(
    data: StrPath | Dataset,
    settings: ClassifierSettings | None = None,
    folds: int | str = 5,
    *,
    progress: Progress = quietly,
) -> Accuracy:
    """Accuracy over `folds` parts of the images, or with "loo" over each image in turn, on one kernel matrix."""
    return compare(data, {"": settings or PyramidMatchSettings()}, folds, progress=progress)[""]


def compare(
    data: StrPath | Dataset,
    variants: Mapping[str, ClassifierSettings],
    folds: int | str = 5,
    *,
    progress: Progress = quietly,
) -> dict[str, Accuracy]:
    """Cross-validate each of the named settings. The first says how to read the data."""
    require(
        folds == "loo" or (str(folds).isdecimal() and int(folds) > 1), f"folds must be loo, or 2 or more, not {folds}"
    )
    dataset, results = read_regions(data, next(iter(variants.values()))), {}
    for name, settings in variants.items():
        described = Described(dataset, settings, progress)
        require(len(described.samples) > 1, "cross-validation needs two images or more")
        results[name] = described.accuracy(described.folds(len(described.samples) if folds == "loo" else int(folds)))
    return results

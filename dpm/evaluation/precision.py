"""Average precision by the rules of the PASCAL VOC devkit (Everingham et al., IJCV 2010)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from dpm.data.dataset import Flags, Floats, Sample
from dpm_kernels import area, intersection, iou
from dpm_kernels.tables import Ints, offsets

MIN_OVERLAP = 0.5


class Truth(NamedTuple):
    """The labelled boxes of one class, ordered by image."""

    image: Ints
    box: Floats
    difficult: Flags
    crowd: Flags

    @property
    def ignored(self) -> Flags:
        return self.difficult | self.crowd


class Guesses(NamedTuple):
    """The detections of one class."""

    image: Ints
    box: Floats
    score: Floats

    @classmethod
    def of(cls, table: Floats) -> "Guesses":
        """From rows that start with image, score and box."""
        return cls(table[:, 0].astype(np.int64), np.ascontiguousarray(table[:, 2:6]), table[:, 1].copy())


def truth_of(samples: Sequence[Sample], names: Sequence[str]) -> dict[str, Truth]:
    labels = np.array([label for sample in samples for label in sample.labels], object)
    image = np.repeat(np.arange(len(samples)), [len(sample.labels) for sample in samples])
    columns = [
        np.concatenate([getattr(sample, name) for sample in samples]) for name in ("boxes", "difficult", "crowd")
    ]
    return {name: Truth(*(column[labels == name] for column in (image, *columns))) for name in names}


def pairs(images: Ints, truth: Truth) -> tuple[Ints, Ints]:
    """Each entry of `images` against each labelled box of that image, as two columns of indices."""
    first = np.searchsorted(truth.image, images)
    counts = np.searchsorted(truth.image, images, "right") - first
    entry = np.repeat(np.arange(len(images)), counts)
    return entry, np.arange(len(entry)) + (first - offsets(counts)[:-1])[entry]


@dataclass(frozen=True)
class Curve:
    """The detections that count, best first."""

    row: Ints
    """Their index among the guesses."""
    score: Floats
    hit: Flags
    missed: Flags
    """For each labelled box, whether it counts and was not found."""

    @property
    def objects(self) -> int:
        return int(self.hit.sum() + self.missed.sum())

    @property
    def recall(self) -> Floats:
        return np.asarray(self.hit.cumsum() / max(self.objects, 1))

    @property
    def precision(self) -> Floats:
        return np.asarray(self.hit.cumsum() / np.arange(1, len(self.hit) + 1))

    def corners(self) -> tuple[Floats, Floats]:
        """Recall and precision where the curve turns: at each hit, just before it, and at the end."""
        turns = self.hit | np.append(self.hit[1:], True)[: len(self.hit)]
        return self.recall[turns], self.precision[turns]

    def _envelope(self) -> Floats:
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    def area(self) -> float:
        """VOC2010 onwards: the area under the best precision at or beyond each recall."""
        return float(self._envelope()[self.hit].sum() / max(self.objects, 1))

    def eleven_point(self) -> float:
        """VOC2007: that precision's mean at recalls of exactly 0, 1/10 ... 1."""
        reached = np.searchsorted(10 * self.hit.cumsum(), np.arange(11) * self.objects)
        return float(np.append(self._envelope(), 0)[reached].mean())


def match(guesses: Guesses, truth: Truth) -> Curve:
    """A detection claims the box that it overlaps most, if by half or more. Only the first claim is a hit.

    Claims on a difficult box do not count, nor do other detections that lie mostly within a crowd.
    """
    order = np.argsort(-guesses.score, kind="stable")
    rank, box = pairs(guesses.image[order], truth)
    found, labelled = torch.from_numpy(guesses.box[order][rank]), torch.from_numpy(truth.box[box])
    overlap = np.where(truth.crowd[box], 0, iou(found, labelled).numpy())
    in_crowd = truth.crowd[box] & (intersection(found, labelled) >= MIN_OVERLAP * area(found)).numpy()
    close = np.flatnonzero(overlap >= MIN_OVERLAP)
    close = close[np.lexsort((-overlap[close], rank[close]))]
    claims = close[np.unique(rank[close], return_index=True)[1]]
    firsts = claims[np.unique(box[claims], return_index=True)[1]]

    hit, counts, missed = np.zeros(len(order), bool), np.ones(len(order), bool), ~truth.ignored
    hit[rank[firsts]], missed[box[firsts]] = True, False
    counts[rank[in_crowd]] = False
    counts[rank[claims]] = ~truth.difficult[box[claims]]
    return Curve(order[counts], guesses.score[order][counts], hit[counts], missed)

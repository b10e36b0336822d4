"""Gaussian class models, and the greedy merging of words that they guide (Winn, Criminisi and Minka, ICCV 2005).

Each class is a diagonal Gaussian over the square roots of normalised histograms. Its mean and precision have a
normal-gamma prior, and are integrated out. The prior's values are this project's choice.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from dpm.errors import require

_PRIOR_MEAN_WEIGHT, _PRIOR_SHAPE = 0.01, 1.0
_CLASS_RATE, _MERGING_RATE = 1e-3, 0.05  # with the lower rate, merging keeps rare words that fit only a few examples


def _posterior(count: Tensor, sums: Tensor, squares: Tensor, rate: float) -> tuple[Tensor, Tensor, Tensor]:
    """The weight of the mean, and the precision's shape and rate. The prior's mean is 0."""
    weight = count + _PRIOR_MEAN_WEIGHT
    return weight, _PRIOR_SHAPE + count / 2, rate + (squares - sums**2 / weight).clamp(min=0) / 2


def shares(histograms: Tensor) -> Tensor:
    return histograms.float() / histograms.sum(1, keepdim=True).clamp(min=1e-12)


@dataclass(frozen=True, eq=False)
class GaussianClasses:
    counts: Tensor
    """(classes, 1) examples."""
    sums: Tensor
    """(classes, bins)"""
    squares: Tensor

    @classmethod
    def fit(cls, roots: Tensor, labels: Tensor, classes: int) -> "GaussianClasses":
        members = F.one_hot(labels, classes).T.float()
        return cls(members.sum(1, keepdim=True), members @ roots, members @ roots**2)

    def scores(self, roots: Tensor) -> Tensor:
        """(N, classes) mean log-density of a bin under each class's predictive distribution, a Student's t."""
        weight, shape, rate = _posterior(self.counts, self.sums, self.squares, _CLASS_RATE)
        width = 2 * rate * (weight + 1) / weight
        constant = (shape + 0.5).lgamma() - shape.lgamma() - (torch.pi * width).log().mean(1, keepdim=True) / 2
        tails = torch.stack(
            [((roots - mean) ** 2 / own).log1p().mean(1) for mean, own in zip(self.sums / weight, width)]
        )
        densities: Tensor = (constant - (shape + 0.5) * tails).T
        return densities.masked_fill(self.counts.T == 0, -1e6)


@dataclass(frozen=True, eq=False)
class Merging:
    """A smaller vocabulary, whose words are sets of a larger one's."""

    merged: Tensor
    """(words,) the new word of each."""

    @classmethod
    def fit(cls, histograms: Tensor | ArrayLike, labels: Tensor | ArrayLike, size: int | None = None) -> "Merging":
        """Merge the pair that keeps the classes most distinct, down to `size` or else to the best size on the way.

        The measure is the ratio of the histograms' marginal likelihood with their classes to that with one class.
        It is a product over bins, so a merge changes one row of the table of pairs.
        """
        bins = shares(torch.as_tensor(histograms)).T.contiguous()
        members = F.one_hot(torch.as_tensor(labels, device=bins.device).unique(return_inverse=True)[1]).float()
        require(len(members) == bins.shape[1], "merging needs one label for each histogram")
        require(0 < (size or 1) <= len(bins), f"{len(bins)} words cannot be merged into {size}")
        members = F.pad(members, (0, 1), value=1)
        count, sign = members.sum(0), F.pad(torch.ones_like(members[0, 1:]), (0, 1), value=-1)

        def evidence(values: Tensor) -> Tensor:
            weight, shape, rate = _posterior(count, values.sqrt() @ members, values @ members, _MERGING_RATE)
            prior = _PRIOR_SHAPE * math.log(_MERGING_RATE) + (_PRIOR_MEAN_WEIGHT / weight).log() / 2
            return (shape.lgamma() - shape * rate.log() + prior) @ sign

        own, alive = evidence(bins), torch.ones(len(bins), dtype=torch.bool, device=bins.device)
        gains = bins.new_full((len(bins), len(bins)), -torch.inf)

        def price(word: int, others: Tensor) -> None:
            gains[word, others] = gains[others, word] = evidence(bins[others] + bins[word]) - own[others] - own[word]

        merged = best = torch.arange(len(bins), device=bins.device)
        for word in range(len(bins)):
            price(word, merged[:word])
        highest = own.sum()
        for _ in range(len(bins) - (size or 1)):
            kept, gone = divmod(int(gains.argmax()), len(bins))
            bins[kept] += bins[gone]
            own[kept], merged = evidence(bins[kept]), merged.masked_fill(merged == gone, kept)
            gains[gone], gains[:, gone], alive[gone], own[gone] = -torch.inf, -torch.inf, False, 0
            others = alive.nonzero()[:, 0]
            price(kept, others[others != kept])
            if size or own.sum() > highest:
                highest, best = own.sum(), merged
        return cls(best.unique(return_inverse=True)[1])

    def __len__(self) -> int:
        return int(self.merged.max()) + 1

    def predict(self, words: Tensor) -> Tensor:
        """The new word for each old one, in a map of any shape."""
        return self.merged[words.long()]

    def transform(self, histograms: Tensor) -> Tensor:
        """(N, new words)"""
        return histograms.new_zeros(len(histograms), len(self)).index_add_(1, self.merged, histograms)

"""Star models in the form that the ops score: filters of one size, each tied to a component.

A root of any size is cut into 6x6 blocks that cannot move, so roots and parts share every kernel.
Positions are (y, x) in a level's own cells, and may be negative.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from dpm_kernels.tables import Ints, offsets

BLOCK = 6
"""Side of every filter, in cells. Smaller ones are padded with zeros."""
RADIUS = 4
"""How far a part may move from its anchor along each axis, in cells."""


@dataclass(frozen=True, eq=False)
class Layer:
    """The filters that read one level: the root blocks, or the parts an octave below.

    For a window at r, filter f adds the best of `response[stride * r + anchor + shift] - cost[shift]`.
    Responses are taken relative to the outside feature, so they are 0 far from the image.
    """

    filters: Tensor
    """(F, 6, 6, 32), ordered by component."""
    component: Tensor
    """(F,)"""
    anchor: Tensor
    """(F, 2), not negative."""
    cost: Tensor
    """(F, 2, 2 radius + 1) along each axis, for shifts from -radius to radius."""
    first: Tensor
    """(F, 2) lowest position that a filter may take."""
    last: Tensor
    """(F, 2) highest position that a filter may take, counted from the level's size."""
    stride: int
    reach: tuple[int, int]
    """The largest `anchor // stride`."""

    @property
    def radius(self) -> int:
        return self.cost.shape[-1] // 2

    @cached_property
    def offset(self) -> Tensor:
        """(F, 2): the window at r reads the transformed response at r + offset."""
        return self.anchor // self.stride

    @cached_property
    def taps(self) -> Tensor:
        """(F, 2, T) costs such that transformed[m] = max over t of response[stride m - radius + t] - taps[t].

        This absorbs the remainder of the anchor, so that all filters are transformed on one grid.
        """
        width = self.cost.shape[-1]
        tap = torch.arange(width + self.stride - 1, device=self.cost.device)
        shift = tap - (self.anchor % self.stride)[..., None]
        return self.cost.gather(2, shift.clamp(0, width - 1)).masked_fill((shift < 0) | (shift >= width), torch.inf)


@dataclass(frozen=True, eq=False)
class Bank:
    """The components of any number of classes."""

    roots: Layer
    parts: Layer | None
    bias: Tensor
    """(C, 2) on the finest octave of roots and on the others."""
    bounds: Tensor
    """(C, 3, 2): a window at r exists if b[0] <= r <= root level's size + b[1] and 2 r <= part level's + b[2]."""
    members: Tensor
    """(classes, M) the components of each class, ascending; shorter rows repeat their last."""


class Regions(NamedTuple):
    """Rectangles of windows to score. Their scores lie end to end, each in row-major order."""

    root_level: Ints
    part_level: Ints
    """Any level, if the bank has no parts."""
    octave: Ints
    """Which of the two biases applies."""
    corner: Ints
    """(N, 2) position of the first window."""
    size: Ints
    """(N, 2) rows and columns of windows."""

    def starts(self) -> Ints:
        return offsets(self.size.prod(1))


def layers(bank: Bank, regions: Regions) -> list[tuple[Layer, Ints]]:
    """Each layer of a bank, with the level that it reads in each region."""
    parts = [(bank.parts, regions.part_level)] if bank.parts else []
    return [(bank.roots, regions.root_level), *parts]

"""Sets of descriptors as sparse pyramids of weighted counts, and the pyramid match kernel between them.

    K(X, Y) = sum over bins v of (w_v - w_parent) min(n_v(X), n_v(Y))

The weights are not negative, so they can be multiplied into the counts, which leaves one histogram intersection.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dpm.recognition.bins import UniformBins, VocabularyTree, as_points
from dpm.runtime import GB, Runtime
from dpm_kernels import Ops
from dpm_kernels.tables import offsets, upload

Bins = VocabularyTree | UniformBins
_MOST_NUMBERED = 1 << 26
_COLUMNS = 64


class Pyramid(NamedTuple):
    bins: Tensor
    values: Tensor
    regions: int


class Pyramids(NamedTuple):
    """Several, end to end."""

    starts: Tensor
    bins: Tensor
    values: Tensor

    @classmethod
    def joined(cls, each: Sequence[Pyramid]) -> "Pyramids":
        bins, values, _ = zip(*each)
        return cls(upload(offsets(np.array(list(map(len, bins)))), bins[0].device), torch.cat(bins), torch.cat(values))

    def totals(self) -> Tensor:
        """K(X, X)"""
        return torch.segment_reduce(self.values, "sum", offsets=self.starts)


def build(
    owner: Tensor, points: Tensor, places: Tensor | None, sets: int, bins: Bins, grids: int = 1, power: float = 1
) -> list[Pyramid]:
    """The pyramid of each set, from all their (N, D) points and the `owner` of each.

    With (N, 2) `places` from 0 to 1 it is also a spatial pyramid (Lazebnik, Schmid and Ponce, CVPR 2006).
    Counts are raised to the `power`.
    """
    ops, device = bins.runtime.ops(), points.device
    cell, shares = torch.zeros_like(owner)[:, None], [2.0 ** (1 - grids)]
    for grid in range(1, grids if places is not None else 1):
        x, y = (places * 2**grid).long().clamp(0, 2**grid - 1).unbind(1)
        cell = torch.column_stack([cell, len(shares) + y * 2**grid + x])
        shares += [2.0 ** (grid - grids)] * 4**grid
    span = bins.size * len(shares)
    keys = ((owner[:, None] * len(shares) + cell) * bins.size)[:, None] + bins.predict(points)[:, :, None]
    keys, counts = ops.count_keys(keys.flatten().to(torch.int32 if sets * span < 1 << 31 else torch.int64))
    starts = torch.searchsorted(keys.long(), torch.arange(sets + 1, device=device) * span).tolist()
    keys = keys % span if sets > 1 else keys
    values = counts**power * bins.increments(keys % bins.size) * torch.tensor(shares, device=device)[keys // bins.size]
    keys, regions = keys.to(torch.int32 if span < 1 << 31 else torch.int64), owner.bincount(minlength=sets).tolist()
    return [
        Pyramid(keys[start:stop], values[start:stop], count) for (start, stop), count in zip(pairwise(starts), regions)
    ]


def kernel(first: Pyramids, second: Pyramids, ops: Ops, budget: int) -> Tensor:
    """(N, M) K(X, Y) / sqrt(K(X, X) K(Y, Y)). An empty set matches only another.

    A block of the second at a time is written out densely, over just the bins that it uses.
    """
    symmetric, device = first.values is second.values, first.values.device
    size = 1 + max(int(each.bins.max()) if len(each.bins) else 0 for each in (first, second))
    if size > _MOST_NUMBERED:
        distinct, numbers = torch.cat([first.bins, second.bins]).unique(return_inverse=True)
        own, theirs = numbers.int().split([len(first.bins), len(second.bins)])
        first, second, size = first._replace(bins=own), second._replace(bins=theirs), len(distinct)
    starts = second.starts.tolist()
    result = torch.zeros(len(first.starts) - 1, len(starts) - 1, device=device)
    longest, columns = max(np.diff(starts).max(), 1), _COLUMNS * (16 if ops.on_gpu else 1)
    while columns > 1 and 4 * columns * min(size, columns * longest) > budget // 2:
        columns //= 2
    for left in range(0, result.shape[1], columns):
        right, top = min(left + columns, result.shape[1]), left * symmetric
        entries = slice(starts[left], starts[right])
        used = torch.zeros(size, dtype=torch.bool, device=device).index_fill_(0, second.bins[entries].long(), True)
        slots = (used.cumsum(0) * used - 1).int()
        dense = result.new_zeros(max(int(used.sum()), 1), right - left)
        column = torch.arange(right - left, device=device).repeat_interleave(second.starts[left : right + 1].diff())
        dense[slots[second.bins[entries]], column] = second.values[entries]
        result[top:, left:right] = ops.intersect(first.starts[top:], first.bins, first.values, slots, dense)
    result = result.tril() + result.tril(-1).T if symmetric else result
    own, theirs = (result.diagonal(), result.diagonal()) if symmetric else (first.totals(), second.totals())
    norms = (own[:, None] * theirs).sqrt()
    return torch.where(norms > 0, result / norms, (own[:, None] == theirs).float())


def pyramid_match(
    first: Iterable[Tensor | ArrayLike],
    second: Iterable[Tensor | ArrayLike] | None,
    bins: Bins,
    normalised: bool = True,
    **options: Any,
) -> Tensor:
    """The kernel between sets of (N, D) points, of any sizes. With `second` None, among the first.

    `options` takes `memory`; the device is that of the bins.
    """
    ops = bins.runtime.ops()

    def pyramids(sets: Iterable[Tensor | ArrayLike]) -> Pyramids:
        every = (as_points(points, ops.device) for points in sets)
        return Pyramids.joined([build(own.new_zeros(len(own)).long(), own, None, 1, bins)[0] for own in every])

    rows = pyramids(first)
    columns = rows if second is None else pyramids(second)
    budget = Runtime(device=str(ops.device), **options).budget(6 * GB)
    matrix = kernel(rows, columns, ops, budget)
    return matrix if normalised else matrix * (rows.totals()[:, None] * columns.totals()).sqrt()

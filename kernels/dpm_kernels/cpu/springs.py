"""The generalised distance transform on the CPU, in time linear in the number of locations.

Along a line it is the upper envelope of one parabola for each location. That branches at every step, so short lines
are faster by trying every source for a vector of targets at once.
"""

import numpy as np
import torch
from torch import Tensor

from dpm_kernels.cpu import workers
from dpm_kernels.cpu.simd import LANES, Memory, Value, fold, kernel, traced
from dpm_kernels.cpu.workers import Array, array, scratch, spans
from dpm_kernels.memory import allocate
from dpm_kernels.tables import Ints

_VECTORS = 2
_RUN = _VECTORS * LANES
_SHORT = 4 * LANES
_LOCATIONS_A_TASK = 1 << 14


def transform_maps(maps: Tensor, sizes: Ints, springs: Tensor) -> tuple[Tensor, Tensor]:
    values, sources = (allocate(maps.shape, dtype, maps.device) for dtype in (torch.float32, torch.int32))
    scores, costs, best, source = map(array, (maps, springs, values, sources))
    longest, largest = int(sizes.max(initial=0)) + _RUN, int(sizes.prod(1).max(initial=0))

    def transform(some: slice) -> None:
        buffers = scratch("across", 2, largest), scratch("line", 2, longest), scratch("costs", 2, 4 * _SHORT)
        envelope = scratch("envelope", 2, 2 * longest).view(np.float64)
        _transform(sizes, scores[some], costs[some], best[some], source[some], *buffers, envelope)

    workers.run(transform, spans(len(maps), max(_LOCATIONS_A_TASK // max(maps.shape[1], 1), 1)))
    return values, sources


@kernel
def _transform(
    sizes: Array, maps: Array, springs: Array, values: Array, sources: Array,
    across: Array, line: Array, costs: Array, envelope: Array,
) -> None:  # fmt: skip
    """The first pass writes its result transposed, so that both read along rows."""
    best, source = line[0], line[1]
    for index in range(len(maps)):
        for axis in range(2):
            for tap in range(costs.shape[1]):
                shift = np.float32(_SHORT - tap)
                costs[axis, tap] = (springs[index, axis, 0] * shift + springs[index, axis, 1]) * shift
        start = 0
        for level in range(len(sizes)):
            rows, columns = sizes[level]
            for y in range(rows):
                _along(maps[index, start + y * columns :], columns, springs[index, 1], costs[1], best, source, envelope)
                for x in range(columns):
                    across[0, x * rows + y], across[1, x * rows + y] = best[x], source[x]
            for x in range(columns):
                _along(across[0, x * rows :], rows, springs[index, 0], costs[0], best, source, envelope)
                for y in range(rows):
                    target, row = start + y * columns + x, np.int64(source[y])
                    values[index, target] = best[y]
                    sources[index, target] = start + row * columns + np.int64(across[1, x * rows + row])
            start += rows * columns


@kernel
def _along(scores: Array, count: int, spring: Array, costs: Array, best: Array, source: Array, envelope: Array) -> None:
    if count <= _SHORT:
        for first in range(0, count, _RUN):
            _try_all(scores, count, costs[_SHORT + first :], best[first:], source[first:])
        return
    # Less a term that all sources share, source q offers target p the line height[q] + 2 a q p.
    a, b = np.float64(spring[0]), np.float64(spring[1])
    places, heights, top = envelope[0], envelope[1], -1
    for q in range(count):
        if scores[q] > -np.inf:
            height = scores[q] - (a * q + b) * q
            while top > 0 and (heights[top] - height) * (places[top] - places[top - 1]) <= (
                heights[top - 1] - heights[top]
            ) * (q - places[top]):
                top -= 1
            top += 1
            places[top], heights[top] = q, height
    leader = 0
    for p in range(count):
        while (
            leader < top and 2 * a * p * (places[leader + 1] - places[leader]) > heights[leader] - heights[leader + 1]
        ):
            leader += 1
        q = int(places[leader]) if top >= 0 else 0
        shift = np.float32(q - p)
        best[p], source[p] = scores[q] - (spring[0] * shift + spring[1]) * shift, q


@traced
def _try_all(scores: Memory, count: Value, costs: Memory, best: Memory, source: Memory) -> None:
    """`costs[p - q]` is the cost of source q for target p."""

    def offer(q: Value, state: list[Value]) -> list[Value]:
        place, *leaders = state
        updated = [place + 1]
        for vector, (leader, winner) in enumerate(zip(leaders[::2], leaders[1::2])):
            value = scores[q].splat() - costs.load(q * -1 + vector * LANES)
            updated += [leader.maximum(value), winner.replace(value > leader, place)]
        return updated

    zero = costs.load().full(0)
    _, *leaders = fold(count, [zero, *[zero.full(-np.inf), zero] * _VECTORS], offer)
    for vector, (leader, winner) in enumerate(zip(leaders[::2], leaders[1::2])):
        best.store(vector * LANES, leader)
        source.store(vector * LANES, winner)

"""The nearest word on the CPU. Centres lie along the lanes, and no distance leaves the registers."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from dpm_kernels.cpu import workers
from dpm_kernels.cpu.simd import LANES, Memory, Value, fold, kernel, traced
from dpm_kernels.cpu.workers import Array, array, scratch, spans

_POINTS = 8
_PRODUCTS_A_TASK = 1 << 24

_prepared = WeakIdKeyDictionary()


def _prepare(centres: Tensor) -> Array:
    """(groups, vectors, D + 1, LANES): minus half of each squared length, then the coordinates. Kept for reuse."""
    if centres not in _prepared:
        spare = -centres.shape[1] % LANES
        halves = F.pad(centres.square().sum(2, keepdim=True) / -2, (0, 0, 0, spare), value=-torch.inf)
        joined = torch.cat([halves, F.pad(centres, (0, 0, 0, spare))], 2)
        _prepared[centres] = array(joined.unflatten(1, (-1, LANES)).transpose(2, 3))
    return np.asarray(_prepared[centres])


def nearest(points: Tensor, centres: Tensor, group: Tensor) -> Tensor:
    table, result = _prepare(centres), np.empty(len(points), np.int64)
    rows, groups = array(points), array(group)
    # With each group's points together, its centres stay in cache and are loaded once for several points.
    order = np.argsort(groups.astype(np.min_scalar_type(len(table))), kind="stable")

    def search(some: slice) -> None:
        starts = scratch("starts", 2 * _POINTS).view(np.int64)
        _nearest(rows, table, groups, order[some], result, starts, scratch("winners", _POINTS, LANES))

    workers.run(search, spans(len(points), max(_PRODUCTS_A_TASK // table[0].size, _POINTS)))
    return torch.from_numpy(result)


@kernel
def _nearest(
    points: Array, table: Array, group: Array, order: Array, result: Array, starts: Array, found: Array
) -> None:
    first, length = 0, points.shape[1]
    while first < len(order):
        own, count = group[order[first]], 1
        while count < _POINTS and first + count < len(order) and group[order[first + count]] == own:
            count += 1
        for slot in range(_POINTS):
            starts[slot] = order[first + min(slot, count - 1)] * length
        _search(points, starts, length, table[own], table.shape[1], found)
        for slot in range(count):
            result[order[first + slot]] = found[slot, 0]
        first += count


@traced
def _search(points: Memory, starts: Memory, length: Value, table: Memory, vectors: Value, found: Memory) -> None:
    rows, blank = [starts[slot] for slot in range(_POINTS)], table.load()

    def compare(vector: Value, state: list[Value]) -> list[Value]:
        def add(axis: Value, sums: list[Value]) -> list[Value]:
            coordinates = table.load(first + (axis + 1) * LANES)
            return [each + coordinates * points[row + axis] for each, row in zip(sums, rows)]

        first, (word, *leaders) = vector * (length + 1) * LANES, state
        updated = [word + LANES]
        for score, best, winner in zip(fold(length, [table.load(first)] * _POINTS, add), leaders[::2], leaders[1::2]):
            updated += [best.maximum(score), winner.replace(score > best, word)]
        return updated

    _, *leaders = fold(vectors, [blank.lanes(range(LANES)), *[blank.full(-np.inf), blank.full(0)] * _POINTS], compare)
    for slot, (best, winner) in enumerate(zip(leaders[::2], leaders[1::2])):
        found.store(slot * LANES, winner.replace(best.across(Value.maximum) > best, np.inf).across(Value.minimum))

"""Counts of pairs, a vector of words at a time, and intersections of histograms, on the CPU."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dpm_kernels.cpu import workers
from dpm_kernels.cpu.simd import LANES, Memory, Value, fold, kernel, traced, zeros
from dpm_kernels.cpu.workers import Array, array, scratch, spans
from dpm_kernels.tables import Ints, ceil_div

_VECTORS = 4
_COLUMNS = _VECTORS * LANES
_SUMMED_AT_ONCE = 256  # entries in one float32 sum; these sums are added in float64


def count_pairs(centres: Tensor, others: Tensor, words: int, boxes: Ints) -> Tensor:
    (count, height, width), vectors = centres.shape, ceil_div(words, LANES)
    totals = np.zeros((count, vectors, int(boxes[:, 0].max()) + 1, words, LANES), np.int64)
    around, counted = array(centres), array(others)

    def add(task: tuple[int, ...]) -> None:
        image, vector = task
        integral = scratch("integral", height + 1, width + 1, LANES).view(np.int32)
        if _integrate(counted[image], vector * LANES, np.eye(LANES + 1, LANES, dtype=np.int32), integral):
            _count(around[image], integral, boxes, totals[image, vector])

    workers.run(add, np.ndindex(count, vectors))
    return torch.from_numpy(totals).permute(0, 3, 1, 4, 2).flatten(2, 3)[:, :, :words]


@kernel
def _integrate(labels: Array, first: int, hot: Array, integral: Array) -> bool:
    """The integral histogram of a vector of words; returns whether any of them occurs."""
    integral[0] = 0
    for y in range(len(labels)):
        _integrate_row(labels[y], len(labels[y]), first, hot, integral[y], integral[y + 1])
    return bool(integral[-1, -1].any())


@traced
def _integrate_row(labels: Memory, width: Value, first: Value, hot: Memory, above: Memory, row: Memory) -> None:
    def add(x: Value, sums: list[Value]) -> list[Value]:
        lane = labels[x] - first
        running = sums[0] + hot.load(lane.replace(first > labels[x], LANES).minimum(LANES) * LANES)
        row.store((x + 1) * LANES, above.load((x + 1) * LANES) + running)
        return [running]

    row.store(0, above.load())
    fold(width, [above.load()], add)


@kernel
def _count(centres: Array, integral: Array, boxes: Array, totals: Array) -> None:
    height, width = centres.shape
    for y in range(height):
        for box in range(len(boxes)):
            shape, down, across, sign = boxes[box]
            top, bottom = integral[max(y - down, 0)], integral[min(y + down + 1, height)]
            if sign < 0:
                top, bottom = bottom, top
            _count_row(centres[y], width, across, top, bottom, totals[shape])


@traced
def _count_row(centres: Memory, width: Value, reach: Value, top: Memory, bottom: Memory, totals: Memory) -> None:
    def add(x: Value, _: list[Value]) -> list[Value]:
        left, right, word = (x - reach).maximum(x.full(0)) * LANES, (x + reach + 1).minimum(width) * LANES, centres[x]
        with (word > -1).then():
            inside = bottom.load(right) - top.load(right) - bottom.load(left) + top.load(left)
            totals.store(word * LANES, totals.load(word * LANES) + inside.widened())
        return []

    fold(width, [], add)


def count_keys(keys: Tensor) -> tuple[Tensor, Tensor]:
    """NumPy sorts with vector instructions."""
    distinct, counts = np.unique(array(keys), return_counts=True)
    return torch.from_numpy(distinct), torch.from_numpy(counts)


def intersect(starts: Tensor, bins: Tensor, values: Tensor, slots: Tensor, dense: Tensor) -> Tensor:
    columns = dense.shape[1]
    padded = array(F.pad(dense, (0, -columns % _COLUMNS)) if columns % _COLUMNS else dense)
    result = np.zeros((len(starts) - 1, padded.shape[1]))
    edges, entries = array(starts), (array(bins), array(values), array(slots))

    def add(some: slice) -> None:
        rows, buffers = scratch("rows", 2 * _SUMMED_AT_ONCE).view(np.int64), scratch("kept", 2, _SUMMED_AT_ONCE)
        _intersect(edges[some.start :], *entries, padded, result[some], rows, buffers[0], buffers[1])

    workers.run(add, spans(len(result), 32))
    return torch.from_numpy(result[:, :columns]).float()


@kernel
def _intersect(
    starts: Array, bins: Array, values: Array, slots: Array, dense: Array, result: Array,
    rows: Array, kept: Array, sums: Array,
) -> None:  # fmt: skip
    for index in range(len(result)):
        for first in range(starts[index], starts[index + 1], _SUMMED_AT_ONCE):
            count = 0
            for entry in range(first, min(first + _SUMMED_AT_ONCE, starts[index + 1])):
                slot = slots[bins[entry]]
                rows[count], kept[count] = slot * dense.shape[1], values[entry]
                count += slot >= 0
            for column in range(0, dense.shape[1], _COLUMNS):
                _sum_minima(dense[0, column:], rows, kept, count, sums)
                for lane in range(_COLUMNS):
                    result[index, column + lane] += sums[lane]


@traced
def _sum_minima(dense: Memory, rows: Memory, values: Memory, count: Value, result: Memory) -> None:
    def add(entry: Value, sums: list[Value]) -> list[Value]:
        value = values[entry].splat()
        return [each + dense.load(rows[entry] + vector * LANES).minimum(value) for vector, each in enumerate(sums)]

    for vector, total in enumerate(fold(count, zeros(count, _VECTORS), add)):
        result.store(vector * LANES, total)

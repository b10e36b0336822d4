"""From score maps to a few windows on the CPU: thresholding, and placement of parts."""

import numpy as np
import torch
from torch import Tensor

from dpm_kernels.bank import BLOCK, RADIUS, Layer
from dpm_kernels.cpu import workers
from dpm_kernels.cpu.patches import load_relative
from dpm_kernels.cpu.simd import LANES, Memory, kernel, traced
from dpm_kernels.cpu.workers import Array, array, scratch, spans
from dpm_kernels.pyramid import CHANNELS, Pyramid

_SHIFTS = 2 * RADIUS + 1
_SIDE = _SHIFTS + BLOCK - 1
_WINDOWS_A_TASK = 1 << 16
_RUN = 64  # windows checked at once for any score above the threshold


def best_windows(scores: Tensor, members: Tensor, thresholds: Tensor) -> tuple[Tensor, Tensor]:
    maps, classes, limits = array(scores), array(members), array(thresholds)

    def search(task: tuple[int, slice]) -> Array:
        label, some = task
        found = scratch("found", 2, 2 * _WINDOWS_A_TASK).view(np.int64)
        return found[:, : _best_windows(maps, classes[label], limits[label], some.start, some.stop, found)].copy()

    tasks = [(label, some) for label in range(len(classes)) for some in spans(maps.shape[1], _WINDOWS_A_TASK)]
    component, window = torch.from_numpy(np.hstack([np.empty((2, 0), np.int64), *workers.run(search, tasks)]))
    return component, window


@kernel
def _best_windows(scores: Array, members: Array, threshold: float, start: int, stop: int, found: Array) -> int:
    count = 0
    for first in range(start, stop, _RUN):
        last, above = min(first + _RUN, stop), 0
        for member in members:
            run = scores[member, first:last]
            for index in range(len(run)):
                above |= run[index] > threshold
        for window in range(first, last if above else first):
            best, winner = threshold, -1
            for member in members:
                if scores[member, window] > best:
                    best, winner = scores[member, window], member
            if winner >= 0:
                found[0, count], found[1, count] = winner, window
                count += 1
    return count


def best_shifts(pyramid: Pyramid, layer: Layer, part: Tensor, level: Tensor, anchor: Tensor) -> Tensor:
    shifts = np.empty((len(part), 2), np.int64)
    fixed = array(pyramid.cells), array(layer.filters), array(layer.cost), array(layer.first), array(layer.last)
    parts, extents, anchors = array(part), array(pyramid.extents)[array(level)], array(anchor)

    def place(some: slice) -> None:
        patch, responses = scratch("patch", _SIDE, _SIDE, CHANNELS), scratch("shifted", _SHIFTS, _SHIFTS, LANES)
        _best_shifts(*fixed, parts[some], extents[some], anchors[some], shifts[some], patch, responses)

    workers.run(place, spans(len(part), 256))
    return torch.from_numpy(shifts)


@kernel
def _best_shifts(
    cells: Array, filters: Array, cost: Array, first: Array, last: Array,
    parts: Array, extents: Array, anchors: Array, shifts: Array, patch: Array, responses: Array,
) -> None:  # fmt: skip
    for index, part in enumerate(parts):
        start, rows, columns = extents[index]
        top, left = anchors[index, 0] - RADIUS, anchors[index, 1] - RADIUS
        load_relative(cells, start, rows, columns, top, left, patch)
        responses[:] = 0
        for v in range(_SHIFTS):
            for y in range(BLOCK):
                _correlate_row(patch[v + y], filters[part, y], responses[v])
            _sum_lanes(responses[v])
        best, shifts[index, 0], shifts[index, 1] = -np.inf, -RADIUS, -RADIUS
        for u in range(max(first[part, 1] - left, 0), min(columns + last[part, 1] - left + 1, _SHIFTS)):
            for v in range(max(first[part, 0] - top, 0), min(rows + last[part, 0] - top + 1, _SHIFTS)):
                score = responses[v, u, 0] - cost[part, 0, v] - cost[part, 1, u]
                if score > best:
                    best, shifts[index, 0], shifts[index, 1] = score, v - RADIUS, u - RADIUS


@traced
def _correlate_row(row: Memory, weights: Memory, responses: Memory) -> None:
    sums = [responses.load(u * LANES) for u in range(_SHIFTS)]
    for index in range(0, BLOCK * CHANNELS, LANES):
        sums = [value + weights.load(index) * row.load(u * CHANNELS + index) for u, value in enumerate(sums)]
    for u, value in enumerate(sums):
        responses.store(u * LANES, value)


@traced
def _sum_lanes(responses: Memory) -> None:
    for u in range(_SHIFTS):
        responses.store(u * LANES, responses.load(u * LANES).total())

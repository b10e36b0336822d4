"""Separable filters and affine patches on the CPU."""

import numpy as np
import torch
from torch import Tensor

from dpm_kernels.cpu import workers
from dpm_kernels.cpu.simd import LANES, Memory, Value, fold, kernel, traced, zeros
from dpm_kernels.cpu.workers import Array, array, scratch, spans
from dpm_kernels.memory import allocate

_VECTORS = 4
_RUN = _VECTORS * LANES
_PIXELS_A_TASK = 1 << 17


def convolve(planes: Tensor, down: Tensor, across: Tensor) -> Tensor:
    result = allocate(planes.shape, torch.float32, planes.device)
    arrays, (count, height, width) = (array(planes), array(down), array(across), array(result)), planes.shape
    pitch = -(-width // _RUN) * _RUN

    def smooth(some: slice) -> None:
        # Twice over, so that any run of rows is contiguous.
        ring, line = scratch("ring", 2 * down.shape[1], pitch), scratch("line", pitch + across.shape[1])
        _convolve(*arrays, some.start, some.stop, ring, line)

    workers.run(smooth, spans(count * height, max(_PIXELS_A_TASK // width, 8 * down.shape[1])))
    return result


@kernel
def _convolve(
    planes: Array, down: Array, across: Array, result: Array, start: int, stop: int, ring: Array, line: Array
) -> None:
    """Rows are counted through all the planes."""
    (height, width), pitch, taps, reach = planes.shape[1:], ring.shape[1], down.shape[1], across.shape[1] // 2
    for plane in range(start // height, (stop - 1) // height + 1):
        top, bottom = max(start - plane * height, 0), min(stop - plane * height, height)
        for step in range(bottom - top + taps - 1):
            row, slot = planes[plane, min(max(top + step - taps // 2, 0), height - 1)], step % taps
            line[:reach] = row[0]
            line[reach + width :] = row[-1]
            _copy(row, line[reach:], width)
            for x in range(0, width, _RUN):
                _weigh(line[x:], 1, across[plane], len(across[plane]), ring[slot, x:], ring[slot + taps, x:])
            if step >= taps - 1:
                for x in range(0, width, _RUN):
                    _weigh(ring[slot + 1, x:], pitch, down[plane], taps, line[x:])
                _copy(line, result[plane, top + step - taps + 1], width)


@kernel
def _copy(source: Array, target: Array, count: int) -> None:
    for index in range(count):
        target[index] = source[index]


@traced
def _weigh(values: Memory, step: Value, taps: Memory, count: Value, *results: Memory) -> None:
    def add(tap: Value, sums: list[Value]) -> list[Value]:
        return [each + values.load(tap * step + vector * LANES) * taps[tap] for vector, each in enumerate(sums)]

    for vector, total in enumerate(fold(count, zeros(count, _VECTORS), add)):
        for result in results:
            result.store(vector * LANES, total)


def sample_patches(pixels: Tensor, extents: Tensor, frames: Tensor, side: int) -> Tensor:
    patches = allocate((len(frames), side, side), torch.float32, pixels.device)
    flat, bounds, matrices, rows = map(array, (pixels, extents, frames, patches.flatten(1)))
    steps = np.linspace(-1, 1, side, dtype=np.float32)

    def sample(some: slice) -> None:
        at, right, down = scratch("places", 3, side * side)
        _sample(flat, steps, bounds[some], matrices[some], rows[some], at.view(np.uint32), right, down)

    workers.run(sample, spans(len(frames), 256))
    return patches


@kernel
def _sample(
    pixels: Array, steps: Array, extents: Array, frames: Array, patches: Array, at: Array, right: Array, down: Array
) -> None:
    """The arithmetic comes first, in a loop that vectorises; then the reads."""
    side, zero = len(steps), np.float32(0)
    for index in range(len(frames)):
        (start, rows, columns), (a, b, c), (d, e, f) = extents[index], frames[index, 0], frames[index, 1]
        last_x, last_y = np.float32(columns - 1), np.float32(rows - 1)
        last_left, last_top, pitch = np.int32(max(columns - 2, 0)), np.int32(max(rows - 2, 0)), np.int32(columns)
        for v in range(side):
            row_x, row_y = b * steps[v] + c, e * steps[v] + f
            places, rights, downs = at[v * side :], right[v * side :], down[v * side :]
            for u in range(side):
                x, y = min(max(a * steps[u] + row_x, zero), last_x), min(max(d * steps[u] + row_y, zero), last_y)
                left, top = min(np.int32(x), last_left), min(np.int32(y), last_top)
                places[u], rights[u], downs[u] = top * pitch + left, x - np.float32(left), y - np.float32(top)
        image, patch = pixels[start:], patches[index]
        beside, below = np.uint32(columns > 1), np.uint32(columns if rows > 1 else 0)
        for point in range(side * side):
            first, second = at[point], at[point] + below
            upper = image[first] + right[point] * (image[first + beside] - image[first])
            lower = image[second] + right[point] * (image[second + beside] - image[second])
            patch[point] = upper + down[point] * (lower - upper)

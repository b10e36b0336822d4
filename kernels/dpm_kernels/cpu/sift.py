"""Dense SIFT on the CPU, a row at a time, with the eight orientations of a pixel side by side."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor

from dpm_kernels.cpu import workers
from dpm_kernels.cpu.simd import LANES, Memory, Value, fold, kernel, total, traced, zeros
from dpm_kernels.cpu.workers import Array, array, scratch, spans
from dpm_kernels.definitions.sift import BINS, CLIP, FAINTEST, ORIENTATIONS, WINDOW, support, triangle
from dpm_kernels.memory import allocate

_WEIGHTS = (WINDOW[:, None] * WINDOW).flatten().tolist()
_PIXELS_A_TASK = 1 << 16
# atan(t) on 0..1 in eighths of a turn, as t times a polynomial in t^2, to 1e-6.
_nodes = np.cos(np.linspace(0, np.pi / 2, 50, endpoint=False))
_ARCTANGENT = np.polyfit(_nodes**2, np.arctan(_nodes) / _nodes * 4 / np.pi, 6).tolist()


@cache
def _triangle(bin_size: int) -> Array:
    return triangle(bin_size).numpy()


def dense_sift(images: Tensor, bin_size: int, stride: int, root: bool) -> Tensor:
    (count, height, width), step = images.shape, math.gcd(bin_size, stride)
    grid = [(side - support(bin_size)) // stride + 1 for side in (height, width)]
    result = allocate((count, *grid, BINS**2 * ORIENTATIONS), torch.float32, images.device)
    pixels, descriptors = array(images), result.numpy()
    rows, columns = (((cells - 1) * stride + (BINS - 1) * bin_size) // step + 1 for cells in grid)
    pitch = -(-width // LANES) * LANES

    def describe(some: slice) -> None:
        buffers = (
            scratch("pixel rows", 3, pitch + 2),
            scratch("oriented", pitch * ORIENTATIONS),
            scratch("open rows", 2 * bin_size // step + 1, pitch * ORIENTATIONS),
            scratch("bins", rows, columns, ORIENTATIONS),
        )
        _describe(pixels[some], _triangle(bin_size), step, stride // step, int(root), descriptors[some], *buffers)

    workers.run(describe, spans(count, max(_PIXELS_A_TASK // (height * width), 1)))
    return result


@kernel
def _describe(
    images: Array, taps: Array, step: int, stride: int, root: int, result: Array,
    lines: Array, oriented: Array, open_rows: Array, bins: Array,
) -> None:  # fmt: skip
    """Bins are `step` pixels apart, and descriptors `stride` bins."""
    width, apart = images.shape[2], (len(taps) + 1) // 2 // step
    lines[:] = 0
    for index in range(len(images)):
        for y in range(-2, (len(bins) - 1) * step + len(taps)):
            source, line = images[index, y + 2], lines[(y + 2) % 3]
            for x in range(width):
                line[x] = source[x]
            if y < 0:
                continue
            for x in range(0, width - 2, LANES):
                _orient(lines[y % 3, x:], lines[(y + 1) % 3, x:], line[x:], oriented[x * ORIENTATIONS :])
            for row in range(max((y - len(taps)) // step + 1, 0), min(y // step + 1, len(bins))):
                sums, tap = open_rows[row % len(open_rows)], y - row * step
                if tap == 0:
                    sums[:] = 0
                _add_scaled(oriented, taps[tap], (width - 2 + LANES - 1) // LANES * ORIENTATIONS, sums)
                if tap == len(taps) - 1:
                    for column in range(bins.shape[1]):
                        _pool(sums[column * step * ORIENTATIONS :], taps, len(taps) // 2, bins[row, column])
        for row in range(result.shape[1]):
            for column in range(result.shape[2]):
                corner = bins[row * stride, column * stride]
                _normalise(corner, apart * bins[0].size, apart * ORIENTATIONS, root, result[index, row, column])


@traced
def _orient(above: Memory, middle: Memory, below: Memory, result: Memory) -> None:
    dx, dy = (middle.load(2) - middle.load(0)) * 0.5, (below.load(1) - above.load(1)) * 0.5
    zero, wide, tall = dx.full(0), abs(dx), abs(dy)
    ratio = wide.minimum(tall) / wide.maximum(tall).maximum(dx.full(1e-30))
    angle = ratio.full(_ARCTANGENT[0])
    for coefficient in _ARCTANGENT[1:]:
        angle = angle * (ratio * ratio) + coefficient
    angle = angle * ratio
    angle = angle.replace(tall > wide, zero.full(2) - angle)
    angle = angle.replace(zero > dx, zero.full(4) - angle)
    angle = angle.replace(zero > dy, zero.full(8) - angle)
    strength, own = (dx * dx + dy * dy).sqrt(), zero.lanes([lane % ORIENTATIONS for lane in range(LANES)])
    for vector in range(ORIENTATIONS):
        pixels = [(vector * LANES + lane) // ORIENTATIONS for lane in range(LANES)]
        # A bin's share falls with its distance, and so rises with the distance of the opposite bin.
        share = abs(abs(angle.shuffle(pixels) - own) - ORIENTATIONS / 2) - (ORIENTATIONS / 2 - 1)
        result.store(vector * LANES, share.maximum(zero) * strength.shuffle(pixels))


@traced
def _add_scaled(values: Memory, factor: Value, vectors: Value, sums: Memory) -> None:
    def add(vector: Value, _: list[Value]) -> list[Value]:
        sums.store(vector * LANES, sums.load(vector * LANES) + values.load(vector * LANES) * factor)
        return []

    fold(vectors, [], add)


@traced
def _pool(row: Memory, taps: Memory, reach: Value, result: Memory) -> None:
    def pixel(index: Value) -> Value:
        return row.load(index * ORIENTATIONS, ORIENTATIONS)

    def add(tap: Value, sums: list[Value]) -> list[Value]:
        return [sums[0] + (pixel(tap) + pixel(reach * 2 - tap)) * taps[tap]]

    result.store(0, fold(reach, zeros(reach, 1, ORIENTATIONS), add)[0] + pixel(reach) * taps[reach])


@traced
def _normalise(corner: Memory, down: Value, across: Value, root: Value, result: Memory) -> None:
    def length(bins: list[Value]) -> Value:
        return total([each * each for each in bins]).total().sqrt()

    places = [down * y + across * x for y in range(BINS) for x in range(BINS)]
    bins = [corner.load(place, ORIENTATIONS) * weight for place, weight in zip(places, _WEIGHTS)]
    raw = length(bins)
    bins = [each.minimum(raw * CLIP) for each in bins]
    bins = fold(root, bins, lambda _, clipped: [each.sqrt() for each in clipped])  # once or never
    factor = raw.full(0).replace(raw > FAINTEST, raw.full(1) / length(bins))
    for index, each in enumerate(bins):
        result.store(index * ORIENTATIONS, each * factor)

"""Area resizing of planar images. Both passes shrink rows and transpose, so neither needs a gather."""

import numpy as np

from dpm_kernels.cpu.simd import LANES, Memory, Value, kernel, total, traced, transpose
from dpm_kernels.cpu.workers import Array, scratch
from dpm_kernels.definitions.hog import COVERAGE_FLOOR

_TAPS = 4  # rounding can take a halving slightly past a ratio of 2


def planes(name: str, height: int, width: int) -> Array:
    """(3, rows, columns) scratch for an image, with room for whole vectors past each edge."""
    # An odd number of vectors in a row keeps a column from falling into one cache set.
    return scratch(name, 3, (height // LANES + 1) * LANES, (width // LANES + 2 | 1) * LANES)


@kernel
def split_channels(image: Array, result: Array) -> None:
    for y in range(image.shape[0]):
        pixels, red, green, blue = image[y], result[0, y], result[1, y], result[2, y]
        for x in range(image.shape[1] // 3):
            red[x], green[x], blue[x] = pixels[3 * x], pixels[3 * x + 1], pixels[3 * x + 2]


def resize(source: Array, before: Array, result: Array, after: Array) -> None:
    length = int(after.max()) + LANES
    sources, weights = scratch("sources", 2, length, 2 * _TAPS).view(np.int64), scratch("weights", 2, length, _TAPS)
    _resize(source, before, result, after, sources, weights, scratch("band", source.shape[2], LANES))


@kernel
def _resize(
    source: Array, before: Array, result: Array, after: Array, sources: Array, weights: Array, band: Array
) -> None:
    _find_taps(before[0], after[0], source.shape[2], sources[0], weights[0])
    _find_taps(before[1], after[1], LANES, sources[1], weights[1])
    for channel in range(3):
        for y in range(0, after[0], LANES):
            for x in range(0, before[1], LANES):
                _shrink_block(source[channel, 0, x:], sources[0, y], weights[0, y], band[x], LANES)
            for x in range(0, after[1], LANES):
                _shrink_block(band, sources[1, x], weights[1, x], result[channel, y, x:], result.shape[2])


@kernel
def _find_taps(before: int, after: int, pitch: int, sources: Array, weights: Array) -> None:
    ratio = before / after
    for output in range(after + LANES):
        low = output * ratio
        for tap in range(_TAPS):
            sample = int(low) + tap
            coverage = min(sample + 1, low + ratio) - max(sample, low)
            sources[output, tap] = min(sample, before - 1) * pitch
            weights[output, tap] = coverage / ratio if coverage > COVERAGE_FLOOR else 0


@traced
def _shrink_block(image: Memory, sources: Memory, weights: Memory, result: Memory, pitch: Value) -> None:
    taps = [range(row * _TAPS, (row + 1) * _TAPS) for row in range(LANES)]
    rows = [total([image.load(sources[tap]) * weights[tap] for tap in row]) for row in taps]
    for index, column in enumerate(transpose(rows)):
        result.store(pitch * index, column)

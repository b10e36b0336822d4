"""Area resizing of planar images. Both passes shrink rows and transpose, so neither needs a gather."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dpm_kernels.cpu.simd import LANES, Memory, Value, kernel, total, traced, transpose
from dpm_kernels.cpu.workers import Array, scratch
from dpm_kernels.definitions.hog import COVERAGE_FLOOR
from dpm_kernels.memory import allocate
from dpm_kernels.pyramid import Crop

_TAPS = 4  # rounding can take a halving slightly past a ratio of 2


def planes(name: str, height: int, width: int) -> Array:
    """(3, rows, columns) scratch for an image, with room for whole vectors past each edge."""
    return scratch(name, *_planes_shape(height, width))


def _planes_shape(height: int, width: int) -> tuple[int, int, int]:
    # An odd number of vectors in a row keeps a column from falling into one cache set.
    return 3, (height // LANES + 1) * LANES, (width // LANES + 2 | 1) * LANES


def as_planes(name: str, image: Tensor) -> Array:
    """A (height, width, 3) image in the scratch planes of that name."""
    (height, width), pixels = image.shape[:2], image.cpu().numpy()
    result = planes(name, height, width)
    if pixels.strides[2] == pixels.itemsize:
        _split_channels(np.ascontiguousarray(pixels).reshape(height, -1), result)
    else:
        result[:, :height, :width] = pixels.transpose(2, 0, 1)
    return result


@kernel
def _split_channels(image: Array, result: Array) -> None:
    for y in range(image.shape[0]):
        pixels, red, green, blue = image[y], result[0, y], result[1, y], result[2, y]
        for x in range(image.shape[1] // 3):
            red[x], green[x], blue[x] = pixels[3 * x], pixels[3 * x + 1], pixels[3 * x + 2]


def resize_crop(images: Tensor, crop: Crop) -> Tensor:
    result = allocate(_planes_shape(*crop.size), torch.float32, images.device)
    resize(as_planes("crop", images), images.shape[:2], result.numpy(), crop)
    return result[:, : crop.size[0], : crop.size[1]].permute(1, 2, 0)


def resize(source: Array, source_size: Sequence[int], result: Array, crop: Crop) -> None:
    length = max(crop.size) + LANES
    sources, weights = scratch("sources", 2, length, 2 * _TAPS).view(np.int64), scratch("weights", 2, length, _TAPS)
    axes = np.array([*crop, source_size]).T.copy()
    _resize(source, result, axes, sources, weights, scratch("band", source.shape[2], LANES))


@kernel
def _resize(source: Array, result: Array, axes: Array, sources: Array, weights: Array, band: Array) -> None:
    _find_taps(axes[0], source.shape[2], sources[0], weights[0])
    _find_taps(axes[1], LANES, sources[1], weights[1])
    height, width, source_width = axes[0, 4], axes[1, 4], axes[1, 5]
    for channel in range(3):
        for y in range(0, height, LANES):
            for x in range(0, source_width, LANES):
                _shrink_block(source[channel, 0, x:], sources[0, y], weights[0, y], band[x], LANES)
            for x in range(0, width, LANES):
                _shrink_block(band, sources[1, x], weights[1, x], result[channel, y, x:], result.shape[2])


@kernel
def _find_taps(axis: Array, pitch: int, sources: Array, weights: Array) -> None:
    before, after, source_corner, corner, size, source_size = axis
    ratio = before / after
    for output in range(size + LANES):
        low = (corner + output) * ratio
        for tap in range(_TAPS):
            sample = int(low) + tap
            coverage = min(sample + 1, low + ratio) - max(sample, low)
            sources[output, tap] = min(max(sample - source_corner, 0), source_size - 1) * pitch
            weights[output, tap] = coverage / ratio if coverage > COVERAGE_FLOOR else 0


@traced
def _shrink_block(image: Memory, sources: Memory, weights: Memory, result: Memory, pitch: Value) -> None:
    taps = [range(row * _TAPS, (row + 1) * _TAPS) for row in range(LANES)]
    rows = [total([image.load(sources[tap]) * weights[tap] for tap in row]) for row in taps]
    for index, column in enumerate(transpose(rows)):
        result.store(pitch * index, column)

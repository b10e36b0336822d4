"""Area resizing and the HOG of Felzenszwalb, Girshick, McAllester and Ramanan (PAMI 2010, section 6)."""

from collections.abc import Sequence
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from dpm_kernels.pyramid import Crop, Levels, Pyramid, Rasters, blank_pyramid

# 10^4 (cos, sin) of 0, 20 ... 160 degrees. Whole numbers keep products with 8-bit gradients exact in float32.
COSINES = (10000, 9397, 7660, 5000, 1736, -1736, -5000, -7660, -9397)
SINES = (0, 3420, 6428, 8660, 9848, 9848, 8660, 6428, 3420)
GRADIENT_FLOOR = 1e-3
"""Smaller gradient components are rounding noise, which would break ties between bins at random."""
COVERAGE_FLOOR = 1e-3
ENERGY_FLOOR = 1e-4
CLIP = 0.2
ENERGY_GAIN = 0.2357

MIRRORED = (*range(9, -1, -1), *range(17, 9, -1), 18, *range(26, 18, -1), 29, 30, 27, 28, 31)


def mirror(features: Tensor) -> Tensor:
    """Reflect (..., rows, columns, 32) features or filters from left to right."""
    return features.flip(-2)[..., MIRRORED]


def resize(images: Tensor, size: Sequence[int]) -> Tensor:
    """Shrink (..., height, width, 3) images: each output pixel is the mean over the area that it covers.

    >>> resize(torch.tensor([0.0, 3.0, 6.0]).view(1, 3, 1), (1, 2)).flatten().tolist()
    [1.0, 5.0]
    """
    return resize_crop(images, Crop(images.shape[-3:-1], size, (0, 0), (0, 0), size))


def resize_crop(images: Tensor, crop: Crop) -> Tensor:
    """One rectangle of a resized image, from a rectangle of the original that covers it."""
    images = images if images.is_floating_point() else images.float()
    for axis, before, after, source_corner, corner, size in zip((-3, -2), *crop):
        ratio = before / after
        low = torch.arange(corner, corner + size, dtype=torch.float64, device=images.device)[:, None] * ratio
        source = low.floor() + torch.arange(int(ratio) + 2, device=images.device)
        coverage = torch.minimum(source + 1, low + ratio) - torch.maximum(source, low)
        weights = torch.where(coverage > COVERAGE_FLOOR, coverage / ratio, 0).to(images.dtype)
        index = (source.long() - source_corner).clamp(0, images.shape[axis] - 1)
        terms = (
            images.index_select(axis, tap) * weight.view(-1, *[1] * (-axis - 1))
            for tap, weight in zip(index.T, weights.T)
        )
        images = reduce(torch.add, terms)
    return images


def hog(images: Tensor, cell_size: int) -> Tensor:
    """(B, rows, columns, 32) features of (B, height, width, 3) float images on a scale of 0 to 255."""
    return _normalise(_histograms(*_gradients(images), cell_size))


def _gradients(images: Tensor) -> tuple[Tensor, Tensor]:
    """Magnitude and nearest of 18 directions at each inner pixel, in its strongest channel (first on ties)."""
    dx = F.hardshrink(images[:, 1:-1, 2:] - images[:, 1:-1, :-2], GRADIENT_FLOOR)
    dy = F.hardshrink(images[:, 2:, 1:-1] - images[:, :-2, 1:-1], GRADIENT_FLOOR)
    energy, channel = (dx * dx + dy * dy).max(-1, keepdim=True)
    along = dx.gather(-1, channel) * dx.new_tensor(COSINES) + dy.gather(-1, channel) * dy.new_tensor(SINES)
    direction = along.abs().argmax(-1, keepdim=True)
    return energy.sqrt()[..., 0], (direction + 9 * (along.gather(-1, direction) < 0))[..., 0]


def _histograms(magnitude: Tensor, direction: Tensor, cell_size: int) -> Tensor:
    """(B, grid rows, grid columns, 18) sums of magnitude, shared bilinearly between the nearest cells."""
    grid, reads, shares = [], [], []
    for inner in magnitude.shape[1:]:
        cells = (2 * (inner + 2) + cell_size) // (2 * cell_size)
        pixel = torch.arange(1, cells * cell_size - 1, device=magnitude.device)
        # Counted from a ring of cells outside the grid, which takes the shares that are lost.
        position = (pixel.double() + 0.5) / cell_size + 0.5
        fraction = position.frac().to(magnitude.dtype)
        grid.append(cells + 2)
        reads.append(pixel.clamp(max=inner) - 1)  # the last gradient repeats where the grid overhangs
        shares.append([(position.long(), 1 - fraction), (position.long() + 1, fraction)])
    magnitude, direction = (values[:, reads[0][:, None], reads[1]] for values in (magnitude, direction))
    sums = magnitude.new_zeros(len(magnitude), grid[0] * grid[1] * 18)
    for row, row_share in shares[0]:
        for column, column_share in shares[1]:
            slot = (row[:, None] * grid[1] + column) * 18 + direction
            sums.scatter_add_(1, slot.flatten(1), (magnitude * row_share[:, None] * column_share).flatten(1))
    return sums.view(-1, *grid, 18)[:, 1:-1, 1:-1]


def _normalise(signed: Tensor) -> Tensor:
    """Divide each inner cell by the energy of its four 2x2 blocks, clip, and sum over blocks or over bins."""
    unsigned = signed[..., :9] + signed[..., 9:]
    energy = unsigned.square().sum(-1)
    block = energy[:, :-1, :-1] + energy[:, :-1, 1:] + energy[:, 1:, :-1] + energy[:, 1:, 1:]
    factor = (block + ENERGY_FLOOR).rsqrt()
    factors = torch.stack([factor[:, 1:, 1:], factor[:, :-1, 1:], factor[:, 1:, :-1], factor[:, :-1, :-1]], -1)
    clipped = (torch.cat([signed, unsigned], -1)[:, 1:-1, 1:-1, None] * factors[..., None]).clamp(max=CLIP)
    return F.pad(torch.cat([0.5 * clipped.sum(-2), ENERGY_GAIN * clipped[..., :18].sum(-1)], -1), (0, 1))


def build_pyramid(
    images: Sequence[Tensor], rasters: Rasters, levels: Levels, dtype: torch.dtype, device: torch.device
) -> Pyramid:
    """The planned feature maps of (height, width, 3) images, which are uint8 or float32 from 0 to 255."""
    pixels = [image.to(device).float() for image in images]
    for source, size in zip(rasters.source[len(images) :], rasters.size[len(images) :].tolist()):
        pixels.append(resize(pixels[source], size))
    pyramid = blank_pyramid(levels, dtype, device)
    for index, (raster, cell_size) in enumerate(zip(levels.raster, levels.cell_size.tolist())):
        pyramid.level(index).copy_(hog(pixels[raster][None], cell_size)[0])
    return pyramid

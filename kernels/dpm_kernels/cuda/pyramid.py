"""The HOG pyramids of a batch in Triton: one launch for each octave of resizing, then one for each stage."""

from collections.abc import Sequence

import numpy as np
import torch
import triton.language as tl
from torch import Tensor

from dpm_kernels.cuda.launch import block_size, find_job, jit, launch_jobs, pair
from dpm_kernels.definitions import hog
from dpm_kernels.pyramid import Levels, Pyramid, Rasters, blank_pyramid
from dpm_kernels.tables import ceil_div, offsets, upload

_COSINES, _SINES = tl.constexpr(hog.COSINES), tl.constexpr(hog.SINES)
_GRADIENT_FLOOR, _COVERAGE_FLOOR = tl.constexpr(hog.GRADIENT_FLOOR), tl.constexpr(hog.COVERAGE_FLOOR)
_ENERGY_FLOOR, _CLIP, _ENERGY_GAIN = map(tl.constexpr, (hog.ENERGY_FLOOR, hog.CLIP, hog.ENERGY_GAIN))
_PIXELS, _CELLS = block_size(256, 128), block_size(32, 256)


def build_pyramid(
    images: Sequence[Tensor], rasters: Rasters, levels: Levels, dtype: torch.dtype, device: torch.device
) -> Pyramid:
    areas = rasters.size.prod(1)
    starts = offsets(areas)
    pixels = torch.empty(3 * int(starts[-1]), device=device)
    pixels[: 3 * starts[len(images)]] = _join(images, device)
    done = rasters.source < 0
    while not done.all():
        ready = np.flatnonzero(~done & done[rasters.source])
        source = rasters.source[ready]
        columns = [starts[source], rasters.size[source], starts[ready], rasters.size[ready]]
        launch_jobs(_resize, columns, ceil_div(areas[ready], _PIXELS), pixels, BLOCK=_PIXELS)
        done[ready] = True

    magnitude = torch.empty(int(starts[-1]), device=device)
    direction = torch.empty(int(starts[-1]), dtype=torch.int8, device=device)
    columns = [starts[:-1], rasters.size]
    launch_jobs(_gradients, columns, ceil_div(areas, _PIXELS), pixels, magnitude, direction, BLOCK=_PIXELS)

    grid = levels.size + 2
    grid_starts = offsets(grid.prod(1))[:-1]
    sums = torch.empty(int(grid.prod(1).sum()), 32, device=device)
    columns = [starts[levels.raster], rasters.size[levels.raster], grid_starts, grid, levels.cell_size]
    launch_jobs(_histograms, columns, ceil_div(grid.prod(1), _CELLS), magnitude, direction, sums, BLOCK=_CELLS)

    pyramid = blank_pyramid(levels, dtype, device)
    columns = [grid_starts, pyramid.starts[:-1], levels.size]
    launch_jobs(_normalise, columns, ceil_div(levels.size.prod(1), _CELLS), sums, pyramid.cells, BLOCK=_CELLS)
    return pyramid


def _join(images: Sequence[Tensor], device: torch.device) -> Tensor:
    """All pixels end to end, in a single transfer if they come from the host."""
    flat = [image.reshape(-1) for image in images]
    if any(image.is_cuda for image in flat):
        flat = [image.to(device) for image in flat]
    return upload(torch.cat(flat), device)


@jit
def _tap(output: tl.tensor, before: tl.tensor, after: tl.tensor, tap: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """A source sample and its weight. Edges are counted in 1/after of a sample, which makes them whole."""
    low = output * before
    sample = low // after + tap
    covered = tl.minimum((sample + 1) * after, low + before) - tl.maximum(sample * after, low)
    weight = tl.where(covered > after * _COVERAGE_FLOOR, covered.to(tl.float32) / before, 0.0)
    return tl.minimum(sample, before - 1), weight


@jit
def _resize(table: tl.tensor, pixels: tl.tensor, BLOCK: tl.constexpr) -> None:
    job, block = find_job(table)
    source_height, source_width = pair(job + 1)
    height, width = pair(job + 4)
    pixel = block * BLOCK + tl.arange(0, BLOCK)[:, None]
    channel = tl.arange(0, 4)[None, :]
    valid = (pixel < height * width) & (channel < 3)
    source = pixels + 3 * tl.load(job) + channel
    mean = tl.zeros((BLOCK, 4), tl.float32)
    for across in tl.static_range(4):
        x, x_weight = _tap((pixel % width).to(tl.int64), source_width, width, across)
        column = tl.zeros((BLOCK, 4), tl.float32)
        for down in tl.static_range(4):
            y, y_weight = _tap((pixel // width).to(tl.int64), source_height, height, down)
            needed = valid & (x_weight * y_weight > 0)
            column += y_weight * tl.load(source + 3 * (y * source_width + x), needed, 0.0)
        mean += x_weight * column
    tl.store(pixels + 3 * (tl.load(job + 3) + pixel) + channel, mean, valid)


@jit
def _difference(centre: tl.tensor, step: tl.tensor, inner: tl.tensor) -> tl.tensor:
    value = tl.load(centre + step, inner, 0.0) - tl.load(centre - step, inner, 0.0)
    return tl.where(tl.abs(value) > _GRADIENT_FLOOR, value, 0.0)


@jit
def _gradients(
    table: tl.tensor, pixels: tl.tensor, magnitude: tl.tensor, direction: tl.tensor, BLOCK: tl.constexpr
) -> None:
    job, block = find_job(table)
    height, width = pair(job + 1)
    pixel = block * BLOCK + tl.arange(0, BLOCK)
    y, x = pixel // width, pixel % width
    inner = (y > 0) & (y < height - 1) & (x > 0) & (x < width - 1)
    at = tl.load(job) + pixel
    dx = tl.zeros((BLOCK,), tl.float32)
    dy, energy, best, nearest = dx, dx, dx, tl.zeros((BLOCK,), tl.int32)
    for channel in tl.static_range(3):
        other_dx = _difference(pixels + 3 * at + channel, 3, inner)
        other_dy = _difference(pixels + 3 * at + channel, 3 * width, inner)
        other = other_dx * other_dx + other_dy * other_dy
        dx, dy = tl.where(other > energy, other_dx, dx), tl.where(other > energy, other_dy, dy)
        energy = tl.maximum(energy, other)
    for k in tl.static_range(9):
        along = dx * _COSINES[k] + dy * _SINES[k]
        nearest = tl.where(tl.abs(along) > best, tl.where(along < 0, k + 9, k), nearest)
        best = tl.maximum(best, tl.abs(along))
    tl.store(magnitude + at, tl.sqrt_rn(energy), inner)
    tl.store(direction + at, nearest.to(tl.int8), inner)


@jit
def _histograms(
    table: tl.tensor, magnitude: tl.tensor, direction: tl.tensor, sums: tl.tensor, BLOCK: tl.constexpr
) -> None:
    """Each cell gathers its pixels' votes, so there are no atomics: 18 signed bins, 9 unsigned, then the energy."""
    job, block = find_job(table)
    height, width = pair(job + 1)
    rows, columns = pair(job + 4)
    start, size = tl.load(job), tl.load(job + 6).to(tl.int32)
    cell = block * BLOCK + tl.arange(0, BLOCK)
    row, column = cell // columns, cell % columns
    slot = tl.arange(0, 32)[None, :]
    opposite = tl.where((slot >= 18) & (slot < 27), slot - 9, slot)
    same = tl.where((slot >= 18) & (slot < 27), slot - 18, slot)
    bins = tl.zeros((BLOCK, 32), tl.float32)
    step = tl.zeros((), tl.int32)
    while step < 4 * size * size:
        down, right = step // (2 * size) - size // 2, step % (2 * size) - size // 2
        y, x = row * size + down, column * size + right
        votes = (y >= 1) & (y <= rows * size - 2) & (x >= 1) & (x <= columns * size - 2)
        at = start + tl.minimum(y, height - 2) * width + tl.minimum(x, width - 2)
        share = (1 - tl.abs((down + 0.5) / size - 0.5)) * (1 - tl.abs((right + 0.5) / size - 0.5))
        vote, chosen = share * tl.load(magnitude + at, votes, 0.0), tl.load(direction + at, votes, 0)[:, None]
        bins += tl.where((chosen == same) | (chosen == opposite), vote[:, None], 0.0)
        step += 1
    bins = tl.where(slot == 27, tl.sum(tl.where(slot >= 18, bins * bins, 0.0), 1)[:, None], bins)
    tl.store(sums + 32 * (tl.load(job + 3) + cell[:, None]) + slot, bins, cell[:, None] < rows * columns)


@jit
def _normalise(table: tl.tensor, sums: tl.tensor, cells: tl.tensor, BLOCK: tl.constexpr) -> None:
    job, block = find_job(table)
    rows, columns = pair(job + 2)
    cell = block * BLOCK + tl.arange(0, BLOCK)[:, None]
    channel = tl.arange(0, 32)[None, :]
    valid, pitch = cell < rows * columns, 32 * (columns + 2)
    centre = sums + 32 * (tl.load(job) + (cell // columns + 1) * (columns + 2) + cell % columns + 1)
    bins = tl.load(centre + channel, valid & (channel < 27), 0.0)
    features = tl.zeros((BLOCK, 32), tl.float32)
    for corner in tl.static_range(4):
        first = centre + 27 - corner % 2 * pitch - corner // 2 * 32
        energy = tl.load(first, valid, 0.0) + tl.load(first + 32, valid, 0.0)
        energy += tl.load(first + pitch, valid, 0.0) + tl.load(first + pitch + 32, valid, 0.0)
        clipped = tl.minimum(bins / tl.sqrt_rn(energy + _ENERGY_FLOOR), _CLIP)
        texture = _ENERGY_GAIN * tl.sum(tl.where(channel < 18, clipped, 0.0), 1)[:, None]
        features += tl.where(channel == 27 + corner, texture, 0.5 * clipped)
    tl.store(cells + 32 * (tl.load(job + 1) + cell) + channel, features.to(cells.dtype.element_ty), valid)

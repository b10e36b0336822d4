"""Scoring an image whose pyramid does not fit in memory, a few tiles at a time.

Tiles are cut from each level, not from the image, so cells lie where they would in the whole pyramid. A halo
keeps the false edges of a tile out of reach of its windows.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dpm.detection.scorer import Scorer, Windows
from dpm.features.pyramid import ImagePyramids, hog_of, plan
from dpm.features.rasters import Raster
from dpm.runtime import in_batches
from dpm_kernels.tables import Ints, concatenate, upload

_HALO_BEFORE = 3  # root cells: a part moves by two of them, and HOG's normalisation reads one more
_HALO_AFTER = 7  # beyond the largest root
_SMALLEST_SIDE, _LARGEST_SIDE = 24, 160


class _Level(NamedTuple):
    raster: Raster
    cell_size: int


class _Tile(NamedTuple):
    step: int
    levels: list[_Level]
    """The root's, then the parts' if there are any."""
    first: Ints
    last: Ints
    """The cells of the first and last window. At the image's edges they lie beyond any padding."""


def windows_by_tiles(
    scorer: Scorer, image: Tensor, thresholds: Tensor, dtype: torch.dtype, budget: float
) -> tuple[Windows, Tensor]:
    """What `Scorer.above` gives for the whole image, and the shifts of those windows' parts."""
    halo = _HALO_AFTER + max(max(template.size) for mixture in scorer.mixtures for template in mixture.templates)
    # One step of a pyramid is this share of the whole, and its pixels come on top.
    share = 1 - 4 ** (-1 / scorer.scales.levels_per_octave)
    finest = scorer.scales.cell_size * 2 ** (scorer.steps[0] / scorer.scales.levels_per_octave)
    cell_bytes = share * scorer.working_bytes(10**7) / 10**7 * finest**2 + 120 * scorer.scales.cell_size**2
    side = int(np.clip(math.sqrt(budget / 4 / cell_bytes) - halo, _SMALLEST_SIDE, _LARGEST_SIDE))

    def cost(tile: _Tile) -> float:
        cells = tile.levels[0].raster.size / tile.levels[0].cell_size
        return float(cell_bytes * np.minimum(cells + halo, side + halo).prod())

    tiles = _tiles(scorer, image, side, budget / 4)
    pieces = list(in_batches(lambda some: _score(scorer, some, halo, thresholds, dtype), tiles, cost, budget * 0.55))
    return concatenate([windows for windows, _ in pieces]), torch.cat([shifts for _, shifts in pieces])


def _tiles(scorer: Scorer, image: Tensor, side: int, raster_budget: float) -> Iterator[_Tile]:
    scales, per_octave = scorer.scales, scorer.scales.levels_per_octave
    rasters, levels, [lookup] = plan(np.array([image.shape[:2]]), scales)
    level_of = {step: level for step, level in enumerate(lookup.tolist(), scales.first_step) if level >= 0}
    original = Raster(image, rasters.size[0], scorer.ops)

    def chain(index: int, known: dict[int, Raster]) -> Raster:
        if index not in known:
            known[index] = Raster(chain(rasters.source[index], known), rasters.size[index], scorer.ops)
            known[index].keep_if_within(raster_budget)
        return known[index]

    for phase in range(per_octave):  # the steps of one phase descend from one resized copy
        known = {0: original}
        for step in (step for step in level_of if step % per_octave == phase and step >= scorer.steps[0]):
            own = [level_of[each] for each in (step, step - per_octave)[: 1 + bool(scorer.bank.parts)]]
            read = [_Level(chain(levels.raster[level], known), int(levels.cell_size[level])) for level in own]
            for (top, bottom), (left, right) in product(*(_spans(cells, side) for cells in levels.size[own[0]])):
                yield _Tile(step, read, np.array([top, left]), np.array([bottom, right]))


def _spans(cells: int, side: int) -> list[tuple[int, int]]:
    count = math.ceil(cells / side)
    edges = [-1000, *(cells * index // count for index in range(1, count)), cells + 1000]
    return [(start, stop - 1) for start, stop in zip(edges, edges[1:])]  # noqa: RUF007


def _score(
    scorer: Scorer, tiles: list[_Tile], halo: int, thresholds: Tensor, dtype: torch.dtype
) -> tuple[Windows, Tensor]:
    """Each tile poses as an image with only its own levels."""
    scales, ops = scorer.scales, scorer.ops
    step, first, last = (np.array([tile[field] for tile in tiles]) for field in (0, 2, 3))
    origin = np.maximum(first - _HALO_BEFORE, 0)
    lookup = np.full((len(tiles), step.max() + 1 - scales.first_step), -1)
    crops: list[Tensor] = []
    cell_sizes = []
    for index, tile in enumerate(tiles):
        for depth, (raster, cell_size) in enumerate(tile.levels):
            lookup[index, tile.step - depth * scales.levels_per_octave - scales.first_step] = len(crops)
            pixels = cell_size << depth  # of this raster, for each root cell
            start, stop = origin[index] * pixels, np.minimum((tile.last + halo) * pixels, raster.size)
            crops.append(crops[-1] if depth and raster is tile.levels[0].raster else raster.crop(start, stop))
            cell_sizes.append(cell_size)
    pyramids = ImagePyramids(scales, np.zeros_like(origin), lookup, hog_of(crops, np.array(cell_sizes), ops, dtype))
    windows = scorer.above(
        scorer.within(pyramids, np.arange(len(tiles)), step, first - origin, last - origin)[0], thresholds
    )
    shifts = scorer.part_shifts(pyramids, windows)
    cell = windows.cell + upload(origin, ops.device)[windows.image]
    return windows._replace(image=torch.zeros_like(windows.image), cell=cell), shifts

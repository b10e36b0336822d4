"""Scores of regions on the CPU: Fourier tiles, then the distance transform, a cacheful at a time."""

from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from dpm_kernels.bank import BLOCK, Bank, Layer, Regions, layers
from dpm_kernels.cpu import fourier, transform, workers
from dpm_kernels.cpu.fourier import CHUNK, STEP, VECTORS
from dpm_kernels.cpu.simd import LANES, kernel
from dpm_kernels.cpu.workers import Array, scratch
from dpm_kernels.memory import allocate
from dpm_kernels.pyramid import Pyramid
from dpm_kernels.tables import ceil_div

_TILES_A_TASK = 128
"""Enough to repay reading every filter's spectrum from memory; more would push the tiles out of cache."""


class _Filters(NamedTuple):
    """A layer, arranged by vectors of filters."""

    spectra: Array
    lanes: Array
    """(vectors, LANES, 3) component and offset; unused lanes have an offset that no window reads."""
    springs: Array
    """(vectors, 2, taps + 2, LANES), as `add_transformed` takes them."""


_prepared: WeakKeyDictionary[Layer, _Filters] = WeakKeyDictionary()


def _prepare(layer: Layer) -> _Filters:
    if layer not in _prepared:
        spare = -len(layer.filters) % LANES
        lanes = np.pad(torch.column_stack([layer.component, layer.offset]).numpy(), ((0, spare), (0, 0)))
        lanes[len(layer.filters) :, 1] = 1 << 30
        springs = torch.cat([layer.taps, layer.first[..., None], layer.last[..., None]], 2).numpy()
        springs = np.pad(springs, ((0, spare), (0, 0), (0, 0)), mode="edge").reshape(-1, LANES, *springs.shape[1:])
        springs = springs.transpose(0, 2, 3, 1)
        aligned = allocate(springs.shape, torch.float32, layer.filters.device).numpy()
        aligned[:] = springs
        _prepared[layer] = _Filters(fourier.filter_spectra(layer.filters), lanes.reshape(-1, LANES, 3), aligned)
    return _prepared[layer]


class _Work(NamedTuple):
    """What one layer has to do in each region."""

    layer: Layer
    filters: _Filters
    levels: Array
    """(N, 3) start, rows and columns."""
    wanted: Array
    """(N, 4) top, left, rows and columns of the transform."""
    patches: Array
    """(N, 4) the same of the responses that it reads and that are not 0."""
    tiles: Array


def _plan(pyramid: Pyramid, layer: Layer, levels: Array, regions: Regions) -> _Work:
    size, stride = pyramid.levels.size[levels], layer.stride
    # No window has an anchor before a filter's first position, or a whole filter past its last.
    first = np.maximum(regions.corner, layer.first.numpy().min(0) // stride)
    last = np.minimum(
        regions.corner + regions.size - 1 + layer.reach, (size + layer.last.numpy().max(0) + BLOCK - 1) // stride
    )
    low = np.maximum(stride * first - layer.radius, 1 - BLOCK)
    extent = np.maximum(np.minimum(stride * (last + 1) + layer.radius, size) - low, 0)
    return _Work(
        layer,
        _prepare(layer),
        levels=np.column_stack([pyramid.starts[levels], size]),
        wanted=np.column_stack([first, np.maximum(last + 1 - first, 0)]),
        patches=np.column_stack([low, extent]),
        # Paired tiles share rounding errors, so a pair never spans regions: no bit depends on the batch.
        tiles=2 * ceil_div(ceil_div(extent, STEP).prod(1), 2),
    )


def score_regions(pyramid: Pyramid, bank: Bank, regions: Regions) -> Tensor:
    starts, sizes = regions.starts(), pyramid.levels.size
    result = allocate((len(bank.bias), int(starts[-1])), torch.float32, bank.bias.device)
    scores, cells = result.numpy(), workers.array(pyramid.cells)
    table = np.column_stack([starts[:-1], regions.corner, regions.size])
    limits = np.column_stack([regions.octave, sizes[regions.root_level], sizes[regions.part_level]])
    work = [_plan(pyramid, layer, levels, regions) for layer, levels in layers(bank, regions)]
    bias, bounds = workers.array(bank.bias), workers.array(bank.bounds)

    def score(some: slice) -> None:
        _start_scores(scores, table[some], limits[some], bias, bounds)
        for layer_work in work:
            _add_layer(cells, layer_work, some, scores, table[some])

    workers.run(score, _tasks(work[-1].tiles))
    return result


def _tasks(tiles: Array) -> list[slice]:
    """Runs of regions with enough tiles between them, largest first."""
    tasks, start, total = [], 0, 0
    for index, count in enumerate(tiles.tolist(), 1):
        total += count
        if total >= _TILES_A_TASK or index == len(tiles):
            tasks.append((total, slice(start, index)))
            start, total = index, 0
    return [some for _, some in sorted(tasks, key=lambda task: -task[0])]


def _add_layer(cells: Array, work: _Work, some: slice, scores: Array, regions: Array) -> None:
    count = int(work.tiles[some].sum())
    tiles = np.zeros((ceil_div(count, CHUNK) * CHUNK, 5), np.int64)
    targets = np.zeros((len(tiles), 2), np.int64)
    patches = np.empty((len(regions), 6), np.int64)
    _lay_out(work.levels[some], work.patches[some], tiles, targets, patches)
    spectra = fourier.tile_spectra(cells, tiles)
    responses = scratch("responses", VECTORS, STEP + count * STEP**2 + LANES, LANES)
    wanted = work.wanted[some]
    width = int(wanted[:, 3].max()) + LANES | 1
    lines, ring = scratch("lines", 4, 2 * width, LANES), scratch("ring", transform.RING, width, LANES)
    add = partial(_add_group, patches, scores, regions, wanted, work.levels[some], lines, ring, work.layer.radius > 0)
    for group, filters in enumerate(work.filters.spectra):
        fourier.correlate(spectra, filters, targets, responses)
        vectors = slice(group * VECTORS, (group + 1) * VECTORS)
        add(responses, work.filters.lanes[vectors], work.filters.springs[vectors])


@kernel
def _lay_out(levels: Array, rectangles: Array, tiles: Array, targets: Array, patches: Array) -> None:
    """Cut rectangles of responses into tiles. The blank tiles that fill up pairs and chunks land on a spare row."""
    tile, start = 0, STEP
    for index in range(len(levels)):
        top, left, rows, columns = rectangles[index]
        pitch = (columns + STEP - 1) // STEP * STEP
        patches[index, 0], patches[index, 5] = start, pitch
        for column in range(4):
            patches[index, 1 + column] = rectangles[index, column]
        for y in range(0, rows, STEP):
            for x in range(0, columns, STEP):
                tiles[tile, 0], tiles[tile, 1], tiles[tile, 2] = levels[index]
                tiles[tile, 3], tiles[tile, 4] = top + y, left + x
                targets[tile, 0], targets[tile, 1] = start + x, pitch
                tile += 1
            start += STEP * pitch
        tile += tile % 2


@kernel
def _add_group(
    patches: Array, scores: Array, regions: Array, wanted: Array, levels: Array, lines: Array, ring: Array,
    movable: bool, responses: Array, lanes: Array, springs: Array,
) -> None:  # fmt: skip
    for vector in range(len(lanes)):
        for index in range(len(regions)):
            shared = responses[vector], patches[index], lanes[vector], scores, regions[index]
            if movable:
                transform.add_transformed(*shared, wanted[index], levels[index, 1:], springs[vector], lines, ring)
            else:
                transform.add_fixed(*shared)


@kernel
def _start_scores(scores: Array, regions: Array, limits: Array, bias: Array, bounds: Array) -> None:
    for component in range(len(scores)):
        first, last_root, last_part = bounds[component, 0], bounds[component, 1], bounds[component, 2]
        for index in range(len(regions)):
            start, top, left, rows, columns = regions[index]
            octave, root_rows, root_columns, part_rows, part_columns = limits[index]
            bottom = min(root_rows + last_root[0], (part_rows + last_part[0]) // 2)
            right = min(root_columns + last_root[1], (part_columns + last_part[1]) // 2)
            for y in range(rows):
                row = scores[component, start + y * columns : start + (y + 1) * columns]
                value = bias[component, octave] if first[0] <= top + y <= bottom else np.float32(-np.inf)
                for x in range(columns):
                    row[x] = value if first[1] <= left + x <= right else np.float32(-np.inf)

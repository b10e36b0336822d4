"""Scores of regions on a GPU: for each layer one cuDNN convolution, one distance transform and one sum."""

import torch
import triton.language as tl
from torch import Tensor

from dpm_kernels.bank import Bank, Regions, layers
from dpm_kernels.cuda.launch import block_size, find_job, jit, launch_jobs, pair
from dpm_kernels.definitions import atlas
from dpm_kernels.pyramid import Pyramid
from dpm_kernels.tables import ceil_div, offsets

_GUTTER = tl.constexpr(atlas.GUTTER)
_ROWS = 32  # a strip rereads four pairs of rows, so it should be long
_COLUMNS, _FILTERS, _WINDOWS = block_size(16, 4), block_size(32, 2), block_size(512, 16)


def score_regions(pyramid: Pyramid, bank: Bank, regions: Regions) -> Tensor:
    starts, sizes = regions.starts(), pyramid.levels.size
    scores = bank.bias.new_empty(len(bank.bias), int(starts[-1]))
    for layer, levels in layers(bank, regions):
        canvas, origins = atlas.correlate(pyramid, layer, levels)
        filters, wanted = len(layer.filters), regions.size + layer.reach
        map_starts = offsets(wanted.prod(1))
        transformed = canvas.new_empty(filters, int(map_starts[-1]))
        launch_jobs(
            _transform,
            [origins[:, 0] * canvas.shape[1] + origins[:, 1], sizes[levels], regions.corner, wanted, map_starts[:-1]],
            ceil_div(wanted[:, 0], _ROWS) * ceil_div(wanted[:, 1], _COLUMNS),
            canvas, transformed, layer.taps, layer.first, layer.last,
            filters, canvas.shape[1], canvas.shape[2], transformed.shape[1],
            across=ceil_div(filters, _FILTERS), MOVABLE=layer.radius > 0,
            ROWS=_ROWS, COLUMNS=_COLUMNS, FILTERS=_FILTERS,
        )  # fmt: skip
        del canvas
        first_filter = torch.searchsorted(layer.component, torch.arange(len(scores) + 1, device=scores.device))
        launch_jobs(
            _sum_filters,
            [starts[:-1], regions.size, map_starts[:-1], wanted[:, 1], regions.octave,
             regions.corner, sizes[regions.root_level], sizes[regions.part_level]],
            ceil_div(regions.size.prod(1), _WINDOWS),
            transformed, scores, first_filter, layer.offset, bank.bias, bank.bounds,
            transformed.shape[1], scores.shape[1],
            across=len(scores), FIRST=layer is bank.roots, BLOCK=_WINDOWS,
        )  # fmt: skip
    return scores


@jit
def _responses(row: tl.tensor, x: tl.tensor, columns: tl.tensor, depth: tl.tensor, present: tl.tensor) -> tl.tensor:
    return tl.load(row + x * depth, present & (x >= -_GUTTER) & (x < columns), 0.0).to(tl.float32)


@jit
def _across(
    origin: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    size: tl.tensor,
    pitch: tl.tensor,
    depth: tl.tensor,
    taps: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    present: tl.tensor,
) -> tl.tensor:
    """The horizontal pass over row y. Only the loads depend on y, so the compiler keeps the costs in registers."""
    row, readable = origin + y.to(tl.int64) * pitch * depth, present & (y >= -_GUTTER) & (y < size[0])
    best = tl.full((x.shape[0], taps.shape[1]), -float("inf"), tl.float32)
    for tap in tl.static_range(10):
        allowed = (x + tap >= first[1]) & (x + tap <= last[1] + size[1])
        cost = tl.where(allowed, tl.load(taps + 10 + tap), float("inf"))
        best = tl.maximum(best, _responses(row, x + tap, size[1], depth, readable) - cost)
    return tl.where((y >= first[0]) & (y <= last[0] + size[0]), best, -float("inf"))


@jit
def _down(upper: tl.tensor, lower: tl.tensor, taps: tl.tensor) -> tl.tensor:
    return tl.maximum(upper - tl.load(taps), lower - tl.load(taps + 1))


@jit
def _transform(
    table: tl.tensor,
    canvas: tl.tensor,
    transformed: tl.tensor,
    all_taps: tl.tensor,
    all_first: tl.tensor,
    all_last: tl.tensor,
    filters: tl.tensor,
    pitch: tl.tensor,
    depth: tl.tensor,
    positions: tl.tensor,
    MOVABLE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    FILTERS: tl.constexpr,
) -> None:
    """Walk down a strip once, with the open output rows in registers. Each filter's map comes out contiguous."""
    job, block = find_job(table)
    size = pair(job + 1)
    top, left = pair(job + 3)
    rows, columns = pair(job + 5)
    strips = tl.cdiv(columns, COLUMNS)
    row, column = block // strips * ROWS, block % strips * COLUMNS + tl.arange(0, COLUMNS)[:, None]
    first_row, stop = row, tl.minimum(row + ROWS, rows)
    lane = tl.program_id(1) * FILTERS + tl.arange(0, FILTERS)[None, :]
    present = (lane < filters) & (column < columns)
    origin = canvas + tl.load(job) * depth + lane
    result = transformed + lane.to(tl.int64) * positions + tl.load(job + 7) + column
    if MOVABLE:
        lane = tl.minimum(lane, filters - 1)
        taps, first, last = all_taps + 20 * lane, pair(all_first + 2 * lane), pair(all_last + 2 * lane)
        x = 2 * (left + column) - 4
        open0 = tl.zeros((COLUMNS, FILTERS), tl.float32)
        open1, open2, open3 = open0, open0, open0
        while row < stop + 4:
            y = 2 * (top + row) - 4
            upper = _across(origin, y, x, size, pitch, depth, taps, first, last, present)
            lower = _across(origin, y + 1, x, size, pitch, depth, taps, first, last, present)
            finished = tl.maximum(open3, _down(upper, lower, taps + 8)).to(transformed.dtype.element_ty)
            tl.store(result + (row - 4) * columns, finished, present & (row - 4 >= first_row))
            open3 = tl.maximum(open2, _down(upper, lower, taps + 6))
            open2 = tl.maximum(open1, _down(upper, lower, taps + 4))
            open1 = tl.maximum(open0, _down(upper, lower, taps + 2))
            open0 = _down(upper, lower, taps)
            row += 1
    else:
        while row < stop:
            y = top + row
            readable = present & (y >= -_GUTTER) & (y < size[0])
            value = _responses(origin + y.to(tl.int64) * pitch * depth, left + column, size[1], depth, readable)
            tl.store(result + row * columns, value.to(transformed.dtype.element_ty), present)
            row += 1


@jit
def _exists(position: tl.tensor, bounds: tl.tensor, root_size: tl.tensor, part_size: tl.tensor) -> tl.tensor:
    fits = (position <= tl.load(root_size) + tl.load(bounds + 2)) & (position >= tl.load(bounds))
    return fits & (2 * position <= tl.load(part_size) + tl.load(bounds + 4))


@jit
def _sum_filters(
    table: tl.tensor,
    transformed: tl.tensor,
    scores: tl.tensor,
    first_filter: tl.tensor,
    offset: tl.tensor,
    bias: tl.tensor,
    bounds: tl.tensor,
    positions: tl.tensor,
    windows: tl.tensor,
    FIRST: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    job, block = find_job(table)
    rows, columns = pair(job + 1)
    component, pitch = tl.program_id(1).to(tl.int64), tl.load(job + 4)
    window = block * BLOCK + tl.arange(0, BLOCK)
    y, x, valid = window // columns, window % columns, window < rows * columns
    result = scores + component * windows + tl.load(job) + window
    if FIRST:
        exists = _exists(y + tl.load(job + 6), bounds + 6 * component, job + 8, job + 10)
        exists &= _exists(x + tl.load(job + 7), bounds + 6 * component + 1, job + 9, job + 11)
        score = tl.where(exists, tl.load(bias + 2 * component + tl.load(job + 5)), -float("inf"))
    else:
        score = tl.load(result, valid, 0.0)
    source = transformed + tl.load(job + 3) + y * pitch + x
    lane, stop = tl.load(first_filter + component), tl.load(first_filter + component + 1)
    while lane < stop:
        at = lane * positions + tl.load(offset + 2 * lane) * pitch + tl.load(offset + 2 * lane + 1)
        score += tl.load(source + at, valid, 0.0).to(tl.float32)
        lane += 1
    tl.store(result, score, valid)

"""Counts of pairs and intersections of histograms in Triton. Neither writes anything but its sums."""

import torch
import triton.language as tl
from torch import Tensor

from dpm_kernels.cuda.launch import INTERPRETED, block_size, jit, launch
from dpm_kernels.definitions.histograms import integral_histogram
from dpm_kernels.tables import Ints, ceil_div, upload

_PIXELS, _WORDS = block_size(16, 16), 128
_SHARES = 1 if INTERPRETED else 8  # of one word's pixels, since a word may fill most of a map
_ENTRIES, _COLUMNS = block_size(32, 4), 128


def count_pairs(centres: Tensor, others: Tensor, words: int, boxes: Ints) -> Tensor:
    (count, height, width), device = centres.shape, centres.device
    labels, pixels = centres.flatten(1).sort()
    every = torch.arange(words + 1, dtype=labels.dtype, device=device).repeat(count, 1)
    totals = pixels.new_zeros(count, words, int(boxes[:, 0].max()) + 1, words)
    launch(
        _count_pairs, (count * words * len(boxes), ceil_div(words, _WORDS), _SHARES), integral_histogram(others, words),
        pixels, torch.searchsorted(labels, every), upload(boxes, device).contiguous(), totals, height, width, words,
        len(boxes), totals.shape[2], PIXELS=_PIXELS, WORDS=_WORDS,
    )  # fmt: skip
    return totals.transpose(2, 3)


@jit
def _count_pairs(
    integral: tl.tensor,
    pixels: tl.tensor,
    starts: tl.tensor,
    boxes: tl.tensor,
    totals: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    words: tl.tensor,
    box_count: tl.tensor,
    shapes: tl.tensor,
    PIXELS: tl.constexpr,
    WORDS: tl.constexpr,
) -> None:
    """One box around a share of the `pixels` of one word. Integers add up alike in any order, so atomics are safe."""
    centre, box = tl.program_id(0).to(tl.int64) // box_count, boxes + 4 * (tl.program_id(0) % box_count)
    image, word = centre // words, tl.program_id(1) * WORDS + tl.arange(0, WORDS)
    down, across = tl.load(box + 1), tl.load(box + 2)
    first, stop = tl.load(starts + centre + image) + tl.program_id(2) * PIXELS, tl.load(starts + centre + image + 1)
    plane, sums = integral + image * (height + 1) * (width + 1) * words + word, tl.zeros((PIXELS, WORDS), tl.int64)
    while first < stop:
        index = first + tl.arange(0, PIXELS)[:, None]
        pixel = tl.load(pixels + image * height * width + index, index < stop, 0).to(tl.int32)
        valid = (index < stop) & (word < words)
        y, x = pixel // width, pixel % width
        top = plane + tl.maximum(y - down, 0) * (width + 1) * words
        bottom = plane + tl.minimum(y + down + 1, height) * (width + 1) * words
        left, right = tl.maximum(x - across, 0) * words, tl.minimum(x + across + 1, width) * words
        sums += tl.load(bottom + right, valid, 0) - tl.load(top + right, valid, 0)
        sums -= tl.load(bottom + left, valid, 0) - tl.load(top + left, valid, 0)
        first += tl.num_programs(2) * PIXELS
    tl.atomic_add(
        totals + (centre * shapes + tl.load(box)) * words + word, tl.sum(sums, 0) * tl.load(box + 3), word < words
    )


def intersect(starts: Tensor, bins: Tensor, values: Tensor, slots: Tensor, dense: Tensor) -> Tensor:
    result = dense.new_empty(len(starts) - 1, dense.shape[1])
    if not len(bins):
        return result.zero_()
    launch(
        _intersect, (len(result), ceil_div(dense.shape[1], _COLUMNS)), starts, bins, values, slots, dense.contiguous(),
        result, dense.shape[1], ENTRIES=_ENTRIES, COLUMNS=_COLUMNS,
    )  # fmt: skip
    return result


@jit
def _intersect(
    starts: tl.tensor,
    bins: tl.tensor,
    values: tl.tensor,
    slots: tl.tensor,
    dense: tl.tensor,
    result: tl.tensor,
    columns: tl.tensor,
    ENTRIES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row, column = tl.program_id(0).to(tl.int64), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    first, stop, sums = tl.load(starts + row), tl.load(starts + row + 1), tl.zeros((ENTRIES, COLUMNS), tl.float32)
    while first < stop:
        entry = first + tl.arange(0, ENTRIES)[:, None]
        slot = tl.load(slots + tl.load(bins + entry, entry < stop, 0), entry < stop, -1).to(tl.int64)
        theirs = tl.load(dense + slot * columns + column, (slot >= 0) & (column < columns), 0.0)
        sums += tl.minimum(theirs, tl.load(values + entry, entry < stop, 0.0))
        first += ENTRIES
    tl.store(result + row * columns + column, tl.sum(sums, 0), column < columns)

"""The bounded distance transform of a vector of filters, added straight into their components' scores."""

from functools import reduce

import numpy as np

from dpm_kernels.bank import RADIUS
from dpm_kernels.cpu.simd import LANES, Memory, Value, kernel, traced, transpose
from dpm_kernels.cpu.workers import Array

TAPS = 2 * RADIUS + 2
RING = 16
"""Rows of the horizontal pass that are kept for the vertical one."""


@kernel
def add_fixed(responses: Array, patch: Array, lanes: Array, scores: Array, region: Array) -> None:
    """Add responses that cannot move. `patch` and `region` are rows of (start, top, left, rows, columns, ...).

    `lanes` holds each filter's component and offset.
    """
    start, top, left, rows, columns, pitch = patch
    for y in range(rows):
        _scatter(responses[start + y * pitch :], columns, top + y, left, lanes, scores, region)


@kernel
def add_transformed(
    responses: Array, patch: Array, lanes: Array, scores: Array, region: Array,
    wanted: Array, level_size: Array, springs: Array, lines: Array, ring: Array,
) -> None:  # fmt: skip
    """Add the transform over the rectangle `wanted`, (top, left, rows, columns), at stride 2.

    `springs` is (2, TAPS + 2, LANES): for each axis the costs, then the first and last allowed position.
    """
    start, top, left, rows, columns, pitch = patch
    first_y, first_x, count = 2 * wanted[0] - RADIUS, 2 * wanted[1] - RADIUS, wanted[3]
    width = 2 * count + TAPS - 2
    barrier, line, far, result = lines[0], lines[1], lines[2], lines[3]
    for x in range(width):
        _bar(springs[1], np.float32(first_x + x), np.float32(level_size[1]), barrier[x])
        _copy(barrier[x], line[x])
    for x in range(count):
        _across(line[2 * x], springs[1], far[x])
    begin, end = max(left - first_x, 0), min(left + columns - first_x, width)
    for step in range(2 * wanted[2] + TAPS - 2):
        y, open_row = first_y + step, ring[step % RING]
        _bar(springs[0], np.float32(y), np.float32(level_size[0]), result[0])
        if top <= y < top + rows:
            row = start + (y - top) * pitch + first_x - left
            for x in range(begin, end):
                _sum(responses[row + x], barrier[x], line[x])
            for x in range(count):
                _across(line[2 * x], springs[1], open_row[x], result[0])
        else:
            for x in range(count):
                _sum(far[x], result[0], open_row[x])
        if step >= TAPS - 1 and step % 2:
            oldest = step - TAPS + 1
            for x in range(count):
                _down(ring[0, x], oldest, ring[0].size, springs[0], result[x])
            _scatter(result, count, wanted[0] + oldest // 2, wanted[1], lanes, scores, region)


@kernel
def _scatter(values: Array, count: int, y: int, left: int, lanes: Array, scores: Array, region: Array) -> None:
    """Add a row of (count, LANES) values, from position (y, left), to the windows that read them."""
    start, region_top, region_left, rows, columns = region
    for x in range(0, count, LANES):
        _add_block(
            values[x], min(count - x, LANES), y - region_top, left + x - region_left,
            lanes, scores[0, start:], scores.shape[1], rows, columns,
        )  # fmt: skip


@traced
def _add_block(
    values: Memory, count: Value, y: Value, x: Value,
    lanes: Memory, scores: Memory, pitch: Value, rows: Value, columns: Value,
) -> None:  # fmt: skip
    for lane, run in enumerate(transpose([values.load(index * LANES) for index in range(LANES)])):
        component, row, column = lanes[3 * lane], y - lanes[3 * lane + 1], x - lanes[3 * lane + 2]
        with (row > -1).then(), (rows > row).then():
            scores.add(component * pitch + row * columns + column, run, column * -1, count.minimum(columns - column))


@traced
def _bar(springs: Memory, position: Value, size: Value, result: Memory) -> None:
    """0 for the filters that may take this position, minus infinity for the others."""
    first, last, at = springs.load(TAPS * LANES), springs.load((TAPS + 1) * LANES) + size, position.splat()
    result.store(0, at.full(0).replace(first > at, -np.inf).replace(at > last, -np.inf))


def _best(candidates: list[Value], springs: Memory) -> Value:
    moved = [value - springs.load(tap * LANES) for tap, value in enumerate(candidates)]
    return reduce(Value.maximum, moved[::2]).maximum(reduce(Value.maximum, moved[1::2]))


@traced
def _across(line: Memory, springs: Memory, result: Memory, barrier: Memory | None = None) -> None:
    best = _best([line.load(tap * LANES) for tap in range(TAPS)], springs)
    result.store(0, best + barrier.load() if barrier else best)


@traced
def _down(ring: Memory, oldest: Value, pitch: Value, springs: Memory, result: Memory) -> None:
    result.store(0, _best([ring.load((oldest + tap) % RING * pitch) for tap in range(TAPS)], springs))


@traced
def _sum(first: Memory, second: Memory, result: Memory) -> None:
    result.store(0, first.load() + second.load())


@traced
def _copy(source: Memory, result: Memory) -> None:
    result.store(0, source.load())

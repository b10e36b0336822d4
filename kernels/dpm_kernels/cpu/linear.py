"""Products with the example cache on the CPU, reading half precision directly. Memory bandwidth is the limit."""

import numpy as np
import torch
from torch import Tensor

from dpm_kernels.cpu import workers
from dpm_kernels.cpu.simd import LANES, Memory, Value, kernel, traced
from dpm_kernels.cpu.workers import Array, array, scratch, spans
from dpm_kernels.pyramid import CHANNELS

_VALUES_A_TASK = 6 << 20
_AHEAD = 1024  # elements to prefetch; rows are scattered, so the hardware alone starts late


def _rows_a_task(examples: Tensor) -> int:
    return max(_VALUES_A_TASK // examples.shape[1], 64)


def dot_rows(examples: Tensor, rows: Tensor, template: Tensor, weights: Tensor) -> Tensor:
    result = np.empty(len(rows), np.float32)
    matrix, vectors, row, own = map(array, (examples, weights, rows, template))

    def multiply(some: slice) -> None:
        _dot_rows(matrix, vectors, row[some], own[some], result[some], scratch("sums", CHANNELS))

    workers.run(multiply, spans(len(rows), _rows_a_task(examples)))
    return torch.from_numpy(result)


@kernel
def _dot_rows(examples: Array, weights: Array, rows: Array, template: Array, result: Array, sums: Array) -> None:
    for index in range(len(rows)):
        example, vector = examples[rows[index]], weights[template[index]]
        sums[:] = 0
        for column in range(0, len(example), CHANNELS):
            _multiply_add(example[column:], vector[column:], sums)
        result[index] = sums.sum()


def sum_rows(examples: Tensor, rows: Tensor, template: Tensor, factors: Tensor, templates: int) -> Tensor:
    used = np.flatnonzero(array(factors))
    matrix = array(examples)
    row, own, factor = (array(column)[used] for column in (rows, template, factors))

    def add(some: slice) -> Array:
        total = np.zeros((templates, matrix.shape[1]), np.float32)
        _sum_rows(matrix, row[some], own[some], factor[some], total)
        return total

    # Fixed spans, added in order, give one result on any number of threads.
    totals = workers.run(add, spans(len(used), _rows_a_task(examples)) or [slice(0)])
    return torch.from_numpy(sum(totals[1:], totals[0]))


@kernel
def _sum_rows(examples: Array, rows: Array, template: Array, factors: Array, total: Array) -> None:
    for index in range(len(rows)):
        example, vector = examples[rows[index]], total[template[index]]
        for column in range(0, len(example), CHANNELS):
            _scale_add(example[column:], factors[index], vector[column:])


@traced
def _multiply_add(example: Memory, weights: Memory, sums: Memory) -> None:
    example.prefetch(_AHEAD)
    for lane in range(0, CHANNELS, LANES):
        sums.store(lane, sums.load(lane) + example.load(lane) * weights.load(lane))


@traced
def _scale_add(example: Memory, factor: Value, total: Memory) -> None:
    example.prefetch(_AHEAD)
    for lane in range(0, CHANNELS, LANES):
        total.store(lane, total.load(lane) + example.load(lane) * factor)

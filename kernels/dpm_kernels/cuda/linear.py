"""Products with the example cache in Triton: half-precision examples against float32 weights, read once."""

import torch
import triton.language as tl
from torch import Tensor

from dpm_kernels.cuda.launch import block_size, jit, launch
from dpm_kernels.tables import ceil_div

_ROWS, _COLUMNS = block_size(8, 16), block_size(256, 4)
_ROWS_A_PROGRAM = 256


def dot_rows(examples: Tensor, rows: Tensor, template: Tensor, weights: Tensor) -> Tensor:
    result = weights.new_empty(len(rows))
    launch(
        _dot_rows, (ceil_div(len(rows), _ROWS),), examples, rows.contiguous(), template.contiguous(),
        weights.contiguous(), result, len(rows), examples.shape[1], ROWS=_ROWS, COLUMNS=_COLUMNS,
    )  # fmt: skip
    return result


def sum_rows(examples: Tensor, rows: Tensor, template: Tensor, factors: Tensor, templates: int) -> Tensor:
    ordered, order = template.masked_fill(factors == 0, templates).sort(stable=True)
    starts = torch.searchsorted(ordered, torch.arange(templates + 1, device=rows.device))
    # Partial sums are added afterwards: atomics would make the result depend on the schedule.
    partial = factors.new_empty(ceil_div(len(rows), _ROWS_A_PROGRAM * templates), templates, examples.shape[1])
    launch(
        _sum_rows, (len(partial), templates, ceil_div(examples.shape[1], _COLUMNS)), examples, rows[order], starts,
        factors[order], partial, examples.shape[1], ROWS=_ROWS, COLUMNS=_COLUMNS,
    )  # fmt: skip
    return partial.sum(0)


@jit
def _dot_rows(
    examples: tl.tensor,
    rows: tl.tensor,
    template: tl.tensor,
    weights: tl.tensor,
    result: tl.tensor,
    count: tl.tensor,
    length: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    index = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    example = examples + tl.load(rows + index, index < count, 0)[:, None] * length
    vector = weights + tl.load(template + index, index < count, 0)[:, None] * length
    sums, block = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((), tl.int32)
    while block * COLUMNS < length:
        column = block * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        values = tl.load(example + column, column < length, 0.0).to(tl.float32)
        sums += values * tl.load(vector + column, column < length, 0.0)
        block += 1
    tl.store(result + index, tl.sum(sums, 1), index < count)


@jit
def _sum_rows(
    examples: tl.tensor,
    rows: tl.tensor,
    starts: tl.tensor,
    factors: tl.tensor,
    partial: tl.tensor,
    length: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A share of one template's rows, which lie together."""
    share, template, column = tl.program_id(0), tl.program_id(1), tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)
    first, stop = tl.load(starts + template) + share * ROWS, tl.load(starts + template + 1)
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    while first < stop:
        index = first + tl.arange(0, ROWS)[:, None]
        example = examples + tl.load(rows + index, index < stop, 0) * length + column[None, :]
        values = tl.load(example, (index < stop) & (column[None, :] < length), 0.0).to(tl.float32)
        sums += values * tl.load(factors + index, index < stop, 0.0)
        first += tl.num_programs(0) * ROWS
    slot = share.to(tl.int64) * tl.num_programs(1) + template
    tl.store(partial + slot * length + column, tl.sum(sums, 0), column < length)

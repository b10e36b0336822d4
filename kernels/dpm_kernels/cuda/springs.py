"""The generalised distance transform in Triton: every target tries every source of its line.

The lower envelope does less arithmetic, but it is serial along a line and branches at every step.
"""

import numpy as np
import torch
import triton.language as tl
from torch import Tensor

from dpm_kernels.cuda.launch import block_size, find_job, jit, launch_jobs, pair
from dpm_kernels.tables import Ints, ceil_div, offsets

_TARGETS = block_size(128)
_MOST_MAPS = 65535  # the second axis of a grid


def transform_maps(maps: Tensor, sizes: Ints, springs: Tensor) -> tuple[Tensor, Tensor]:
    values, sources = maps.new_empty(2, *maps.shape), maps.new_empty(2, *maps.shape, dtype=torch.int32)
    levels, programs = [offsets(sizes.prod(1))[:-1], sizes], np.asarray(ceil_div(sizes.prod(1), _TARGETS))
    for first in range(0, len(maps), _MOST_MAPS):
        some = slice(first, first + _MOST_MAPS)
        for step, scores in enumerate((maps[some].contiguous(), values[0, some])):
            launch_jobs(
                _try_all, levels, programs, scores, springs[some].contiguous(), sources[0, some], values[step, some],
                sources[step, some], maps.shape[1], across=len(scores), DOWN=step, TARGETS=_TARGETS,
            )  # fmt: skip
    return values[1], sources[1]


@jit
def _try_all(
    table: tl.tensor,
    scores: tl.tensor,
    springs: tl.tensor,
    earlier: tl.tensor,
    values: tl.tensor,
    sources: tl.tensor,
    locations: tl.tensor,
    DOWN: tl.constexpr,
    TARGETS: tl.constexpr,
) -> None:
    """Along the rows; or down the columns, following the `earlier` sources."""
    job, block = find_job(table)
    start, (rows, columns) = tl.load(job), pair(job + 1)
    first, target = tl.program_id(1).to(tl.int64) * locations + start, block * TARGETS + tl.arange(0, TARGETS)
    valid, spring = target < rows * columns, springs + 4 * tl.program_id(1) + 2 * (1 - DOWN)
    if DOWN:
        own, step, count = target // columns, columns, rows
    else:
        own, step, count = target % columns, 1, columns
    quadratic, linear, line = tl.load(spring), tl.load(spring + 1), target - own * step
    best, winner, source = tl.full((TARGETS,), -float("inf"), tl.float32), line, tl.zeros((), tl.int32)
    while source < count:
        shift = (source - own).to(tl.float32)
        value = tl.load(scores + first + line + source * step, valid, 0.0) - (quadratic * shift + linear) * shift
        winner = tl.where(value > best, line + source * step, winner)
        best = tl.maximum(best, value)
        source += 1
    tl.store(values + first + target, best, valid)
    if DOWN:
        tl.store(sources + first + target, tl.load(earlier + first + winner, valid, 0), valid)
    else:
        tl.store(sources + first + target, start + winner, valid)

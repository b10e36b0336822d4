"""One launch for a whole table of jobs of different sizes, so that launches do not grow with the batch."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, TypeVar, cast

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from dpm_kernels.tables import Ints, offsets, upload

Function = TypeVar("Function", bound=Callable[..., Any])

INTERPRETED = triton.knobs.runtime.interpret


def jit(function: Function) -> Function:
    return cast(Function, triton.jit(function))


def block_size(size: int, growth: int = 32) -> int:
    """The interpreter pays for each program, not for each element, so it gets larger blocks."""
    return size * growth if INTERPRETED else size


def launch(kernel: Any, grid: tuple[int, ...], first: Tensor, *arguments: Any, **constants: Any) -> None:
    if min(grid) > 0:
        with torch.cuda.device(first.device) if first.is_cuda else nullcontext():
            kernel[grid](first, *arguments, **constants)


def launch_jobs(
    kernel: Any, columns: Sequence[Ints], programs: Ints, *arguments: Any, across: int = 1, **constants: Any
) -> None:
    """Run `programs[j]` by `across` programs for row j of `columns`. Each finds its row with `find_job`."""
    jobs = np.column_stack([offsets(programs)[:-1], *columns])
    count = int(programs.sum())
    rows = np.repeat(count + jobs.shape[1] * np.arange(len(jobs)), programs)
    table = upload(np.concatenate([rows, jobs.ravel()]), arguments[0].device)
    launch(kernel, (count, across), table, *arguments, **constants)


@jit
def find_job(table: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """A pointer to this program's row, and its number among the programs of that row."""
    job = table + tl.load(table + tl.program_id(0))
    return job + 1, (tl.program_id(0) - tl.load(job)).to(tl.int32)


@jit
def pair(pointer: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Two sizes or positions. Division is several times faster in 32 bits; only offsets need 64."""
    return tl.load(pointer).to(tl.int32), tl.load(pointer + 1).to(tl.int32)

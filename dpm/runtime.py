"""Where and how the work runs. None of it changes what is computed."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, TypeVar

from dpm.errors import InputError, log, require

if TYPE_CHECKING:
    import torch

    import dpm_kernels

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[str, float, float], None]
"""Called with a description, the amount done, and the total."""

GB = 1 << 30


def quietly(description: str, done: float, total: float) -> None:
    """The progress callback that shows nothing."""


@dataclass(frozen=True, kw_only=True)
class Runtime:
    device: str = "auto"
    """auto, cpu, cuda or cuda:N."""
    backend: str = "auto"
    """auto picks the tuned kernels (numba or triton); torch runs their plain definitions."""
    precision: str = "auto"
    """How features are stored: float32 or half. auto is half on a GPU and for training."""
    memory: str | None = None
    """Working memory, such as 512MB or 4GB. By default 1GB to detect, 6GB to train, or half of a GPU."""

    def __post_init__(self) -> None:
        if self.memory is not None:
            parse_bytes(self.memory)

    def ops(self) -> "dpm_kernels.Ops":
        import dpm_kernels

        try:
            ops = dpm_kernels.select(self.device, self.backend)
            ops.dtype(self.precision)
        except ValueError as error:
            raise InputError(str(error)) from error
        return ops

    def dtype(self) -> "torch.dtype":
        return self.ops().dtype(self.precision)

    def budget(self, default: int) -> int:
        return self.ops().default_memory(default) if self.memory is None else parse_bytes(self.memory)


def parse_bytes(amount: str | int) -> int:
    """
    >>> parse_bytes("1.5 GB"), parse_bytes("512m"), parse_bytes(2**30)
    (1610612736, 536870912, 1073741824)
    """
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([kmgt]?)i?b?\s*", str(amount), re.IGNORECASE)
    size = int(float(match[1]) * 1024 ** " kmgt".index(match[2].lower() or " ")) if match else 0
    require(size >= 1 << 20, f"memory must be 1MB or more and have a unit, such as 512MB or 4GB, not {amount!r}")
    return size


def in_batches(
    work: Callable[[list[Item]], Result], items: Iterable[Item], cost: Callable[[Item], float], budget: float
) -> Iterator[Result]:
    """Do the work on runs of items that fit the budget, which halves whenever the GPU runs out of memory."""
    import torch

    waiting: deque[Item] = deque()
    remaining = iter(items)
    while True:
        batch: list[Item] = []
        total = 0.0
        for item in chain((waiting.popleft() for _ in range(len(waiting))), remaining):
            if batch and total + cost(item) > budget:
                waiting.appendleft(item)
                break
            batch.append(item)
            total += cost(item)
        if not batch:
            return
        try:
            result = work(batch)
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise
            log.info("Out of GPU memory on %d images; going on with smaller batches", len(batch))
            waiting.extendleft(reversed(batch))
            budget = total / 2
        else:
            yield result

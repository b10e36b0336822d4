"""Tables: named tuples of equal-length columns, which let one call describe a whole batch."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Ints = NDArray[np.int64]
Table = TypeVar("Table", bound=tuple[Any, ...])


def map_columns(function: Callable[[Any], Any], table: Table) -> Table:
    return type(table)(*map(function, table))


def take(table: Table, rows: Any) -> Table:
    """The rows that an index, slice or mask picks."""
    return map_columns(lambda column: column[rows], table)


def concatenate(tables: Sequence[Table]) -> Table:
    join: Any = torch.cat if isinstance(tables[0][0], Tensor) else np.concatenate
    return type(tables[0])(*map(join, zip(*tables)))


def offsets(sizes: Ints) -> Ints:
    """Where each item starts when they lie end to end, followed by the total.

    >>> offsets(np.array([2, 0, 3])).tolist()
    [0, 2, 2, 5]
    """
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def upload(array: NDArray[Any] | Tensor, device: torch.device) -> Tensor:
    """Copy host data to a device without waiting for the work queued there."""
    tensor = torch.as_tensor(array)
    if device.type == "cuda" and tensor.device.type == "cpu":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=device.type == "cuda")


def ceil_div(numerator: Any, denominator: Any) -> Any:
    return (numerator + denominator - 1) // denominator

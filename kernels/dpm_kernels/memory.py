"""Large buffers that are reused between batches.

The C library hands such blocks straight back to the system, and on a virtual machine touching fresh pages can
cost more than the work done in them. torch already caches GPU memory.
"""

import math
import threading
import weakref
from collections import deque

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_ALIGNMENT = 64
_SMALLEST_KEPT, _MOST_KEPT = 1 << 20, 256 << 20  # bytes

_spare: list[NDArray[np.uint8]] = []
_returned: deque[NDArray[np.uint8]] = deque()  # a finaliser can run anywhere, so it takes no lock
_lock = threading.Lock()


def allocate(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """An uninitialised tensor that starts on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or size < _SMALLEST_KEPT:
        return torch.empty(shape, dtype=dtype, device=device)
    block = _take(size + _ALIGNMENT)
    view = block[-block.ctypes.data % _ALIGNMENT :][:size]
    if len(block) <= _MOST_KEPT:
        weakref.finalize(view, _returned.append, block)
    return torch.from_numpy(view).view(dtype).view(shape)


def _take(size: int) -> NDArray[np.uint8]:
    with _lock:
        _spare.extend(_returned.popleft() for _ in range(len(_returned)))
        fitting = [(len(block), index) for index, block in enumerate(_spare) if size <= len(block) <= 4 * size]
        found = _spare.pop(min(fitting)[1]) if fitting else None
        while sum(map(len, _spare)) > _MOST_KEPT:
            del _spare[0]
    if found is not None:
        return found
    return np.empty(size + size // 4, np.uint8)  # room for a slightly larger batch; untouched pages are free

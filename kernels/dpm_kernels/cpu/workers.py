"""One pool of threads for all CPU kernels, and the working memory of each thread.

The kernels release the GIL. numba's own parallel loops are not used: their pool spins against torch's.
"""

import math
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dpm_kernels.memory import allocate
from dpm_kernels.threads import thread_count, use_one_torch_thread

Array = NDArray[Any]
Task = TypeVar("Task")
Result = TypeVar("Result")

_buffers, _state = threading.local(), threading.local()
_LARGEST_KEPT = 32 << 20  # bytes; a rare huge buffer should not outlive its image


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits a pool but not its threads."""
    return ThreadPoolExecutor(threads, "dpm", _enlist, (threads + 1,))


def _enlist(default: int) -> None:
    use_one_torch_thread(default)
    _state.busy = True


def run(work: Callable[[Task], Result], tasks: Iterable[Task]) -> list[Result]:
    """Do all tasks, on as many threads as torch is set to use, the caller's among them. Nested calls use one."""
    queue = list(enumerate(tasks))[::-1]
    others = 0 if getattr(_state, "busy", False) else thread_count() - 1
    if min(others, len(queue) - 1) < 1:
        return [work(task) for _, task in reversed(queue)]
    results: list[Any] = [None] * len(queue)

    def drain() -> None:
        while True:
            try:
                index, task = queue.pop()
            except IndexError:
                return
            results[index] = work(task)

    helpers = [_pool(others, os.getpid()).submit(drain) for _ in range(min(others, len(queue) - 1))]
    _state.busy = True
    try:
        drain()
    finally:
        _state.busy = False
        queue.clear()
        for helper in helpers:
            helper.result()
    return results


def spans(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def scratch(name: str, *shape: int) -> Array:
    """This thread's float32 buffer of that name, aligned to a cache line. It holds whatever was left in it."""
    size, buffers = math.prod(shape), vars(_buffers)
    buffer = buffers.get(name)
    if buffer is None or len(buffer) < size:
        buffer = allocate((size,), torch.float32, torch.device("cpu")).numpy()
        if buffer.nbytes <= _LARGEST_KEPT:
            buffers[name] = buffer
    return buffer[:size].reshape(shape)


def array(tensor: Tensor) -> Array:
    """A contiguous NumPy view. numba has no float16, so half precision travels as its bits."""
    view = tensor.contiguous().numpy()
    return view.view(np.uint16) if tensor.dtype == torch.float16 else view

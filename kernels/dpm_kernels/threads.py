"""Keeping torch's threads and the CPU kernels' threads off each other's cores.

After each parallel op torch's threads spin for milliseconds. Where small torch ops alternate with the kernels,
as in training, that halves the kernels' speed.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_local = threading.local()


def thread_count() -> int:
    """How many threads the caller allows, through `torch.set_num_threads`."""
    return getattr(_local, "count", 0) or torch.get_num_threads()


def use_one_torch_thread(default: int) -> None:
    """For this thread alone. Threads that start later get `default`."""
    torch.get_num_threads()  # or the thread's first op would take up the default again
    torch.set_num_threads(1)
    # That call also set the default for new threads, which only a call from another thread can put back.
    restorer = threading.Thread(target=torch.set_num_threads, args=(default,))
    restorer.start()
    restorer.join()


@contextmanager
def serial_torch() -> Iterator[None]:
    """Run this thread's torch ops on one core, and leave the rest to the kernels. Other threads are unaffected."""
    before = torch.get_num_threads()
    if before == 1:
        yield
        return
    _local.count = before
    use_one_torch_thread(before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
        _local.count = 0

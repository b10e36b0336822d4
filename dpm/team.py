"""Sharing work between the processes that torchrun starts.

Each takes its own share, and leaves its results in the output folder, which they must all see. So the processes only
ever wait for each other, and a run can resume with any number of them.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import TypeVar

Item = TypeVar("Item")

_place = ContextVar("place", default=(0, 1))
_PATIENCE = timedelta(days=30)  # shares can differ by hours; a dead worker closes its connections at once


class WorkerLostError(ConnectionError):
    def __str__(self) -> str:
        return "another worker stopped; the same command resumes"


@contextmanager
def distributed() -> Iterator[None]:
    """Under torchrun, `detect_folder`, `evaluate` and `train` share out their work within this block."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    import torch.distributed as group

    from dpm_kernels.backend import own_gpu

    with own_gpu(int(os.environ.get("LOCAL_RANK", 0))):
        if ours := not group.is_initialized():
            group.init_process_group("gloo", timeout=_PATIENCE)
        token = _place.set((group.get_rank(), group.get_world_size()))
        try:
            yield
            wait()  # torchrun would take a worker that ends early, with status 1, for a failure
        finally:
            _place.reset(token)
            if ours:
                group.destroy_process_group()


def rank() -> int:
    return _place.get()[0]


def size() -> int:
    return _place.get()[1]


def leads() -> bool:
    """The leader writes the results."""
    return rank() == 0


def share(items: Sequence[Item]) -> Sequence[Item]:
    return items[rank() :: size()]


def wait() -> None:
    """Until every worker has come here."""
    if size() > 1:
        import torch.distributed as group

        try:
            group.barrier()
        except RuntimeError as error:
            raise WorkerLostError from error

"""What every benchmark measures with, and prints with."""

import os
import platform
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import torch


def milliseconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The median of several runs, after one to warm up."""
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return 1e3 * statistics.median(times[1:])


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 2**30


def machine() -> str:
    described = Path("/proc/cpuinfo").read_text().splitlines() if Path("/proc/cpuinfo").exists() else []
    cpu = next((line.partition(": ")[2] for line in described if line.startswith("model name")), platform.processor())
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "numba"))
    cores = f"{os.cpu_count()} cores of {cpu} ({torch.backends.cpu.get_cpu_capability()})"
    return f"{cores}{gpu}; Python {platform.python_version()}, {libraries}"


def print_table(rows: Iterable[Mapping[str, object]]) -> None:
    """As Markdown, a row at a time. The first row's keys are the headings."""
    for index, row in enumerate(rows):
        if not index:
            print(f"\n| {' | '.join(row)} |\n{'|---' * len(row)}|")
        cells = (
            f"{cell:.{int(cell < 100) + int(cell < 1)}f}" if isinstance(cell, float) else cell for cell in row.values()
        )
        print(f"| {' | '.join(map(str, cells))} |", flush=True)

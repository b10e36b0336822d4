"""The one place that chooses a device, and between each op's definition and its tuned twins."""

import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

import torch

from dpm_kernels.definitions import boxes, filters, histograms, hog, linear, scoring, sift, springs, words
from dpm_kernels.samples import Samples, compare
from dpm_kernels.threads import serial_torch, thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")

BACKENDS = ("auto", "torch", "numba", "triton")
PRECISIONS = {"float32": torch.float32, "half": torch.float16}
_TWINS = {"numba": "dpm_kernels.cpu", "triton": "dpm_kernels.cuda"}


class Ops:
    """The ops for one device. The class holds the definitions, and an instance overrides them with twins."""

    resize_crop = staticmethod(hog.resize_crop)
    build_pyramid = staticmethod(hog.build_pyramid)
    score_regions = staticmethod(scoring.score_regions)
    best_windows = staticmethod(scoring.best_windows)
    best_shifts = staticmethod(scoring.best_shifts)
    read_patches = staticmethod(scoring.read_patches)
    suppress = staticmethod(boxes.suppress)
    dot_rows = staticmethod(linear.dot_rows)
    sum_rows = staticmethod(linear.sum_rows)
    transform_maps = staticmethod(springs.transform_maps)
    convolve = staticmethod(filters.convolve)
    sample_patches = staticmethod(filters.sample_patches)
    dense_sift = staticmethod(sift.dense_sift)
    nearest = staticmethod(words.nearest)
    count_pairs = staticmethod(histograms.count_pairs)
    count_keys = staticmethod(histograms.count_keys)
    intersect = staticmethod(histograms.intersect)

    def __init__(self, device: torch.device, backend: str) -> None:
        self.device, self.backend = device, backend
        for name, twin in load_twins(backend).items():
            checked = _checked_on_first_use(twin, getattr(Ops, name), device) if self.on_gpu else twin
            setattr(self, name, checked)

    def __reduce__(self) -> tuple[Any, ...]:
        return select, (self.device, self.backend)

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def streams(self) -> bool:
        """Whether filter responses pass through small buffers, instead of being held for the whole batch."""
        return self.backend == "numba"

    @property
    def best_batch_bytes(self) -> int:
        """Larger batches are no faster. On a GPU this also keeps tensors within cuDNN's 32-bit indices."""
        return 4 << 30 if self.on_gpu else thread_count() * (48 << 20)

    def bytes_to_count_pairs(self, words: int) -> int:
        """For each pixel."""
        return {"numba": 64 * thread_count(), "triton": 6 * words + 32}.get(self.backend, 40 * words + 100)

    def sharing_cores(self) -> AbstractContextManager[None]:
        """For long work that mixes these ops with plain torch."""
        return serial_torch() if self.backend == "numba" else nullcontext()

    def unmixed(self, work: Callable[[Item], Result]) -> Callable[[Item], Result]:
        """The work, out of reach of a caller's autocast, which would round its sums to 16 bits."""

        def run(item: Item) -> Result:
            with torch.autocast(self.device.type, enabled=False):
                return work(item)

        return run

    def in_parallel(self, work: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item]) -> list[Result]:
        """`work` gives a result for each item. A GPU wants them all at once; each CPU core, one that fits its cache."""
        if self.on_gpu or self.backend == "triton":  # its interpreter cannot run on several threads
            return work(items)
        from dpm_kernels.cpu import workers

        with serial_torch():
            return workers.run(lambda item: work([item])[0], items)

    def dtype(self, precision: str) -> torch.dtype:
        """How features are stored. Sums are always float32."""
        if precision == "auto":
            return torch.float16 if self.on_gpu else torch.float32
        if precision not in PRECISIONS:
            raise ValueError(f"precision must be auto, {' or '.join(PRECISIONS)}, not {precision!r}")
        return PRECISIONS[precision]

    def default_memory(self, on_cpu: int) -> int:
        """Half of what is free, and on the CPU no more than `on_cpu` bytes."""
        if self.on_gpu:
            return int(torch.cuda.mem_get_info(self.device)[0]) // 2
        import psutil

        return min(on_cpu, int(psutil.virtual_memory().available) // 2)


def select(device: str | torch.device = "auto", backend: str = "auto") -> Ops:
    """The ops for a device ("auto" prefers a GPU). Raises ValueError for a choice that cannot run."""
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(BACKENDS)}, not {backend!r}")
    if device == "auto":
        device = "cuda" if backend != "numba" and torch.cuda.is_available() else "cpu"
    kind, _, index = str(device).partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise ValueError(f"device must be auto, cpu, cuda or cuda:N, not {str(device)!r}")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device {device} was asked for, but PyTorch sees {torch.cuda.device_count()} CUDA GPUs")
    native = "triton" if kind == "cuda" else "numba"
    interpreted = backend == "triton" and os.environ.get("TRITON_INTERPRET") == "1"
    if backend not in ("auto", "torch", native) and not interpreted:
        raise ValueError(f"backend {backend} does not run on device {kind}")
    where = torch.device(kind, int(index or torch.cuda.current_device())) if kind == "cuda" else torch.device(kind)
    return _ops(where, native if backend == "auto" else backend)


_ops = cache(Ops)


def own_gpu(worker: int) -> AbstractContextManager[Any]:
    """Within this, "auto" and "cuda" mean the GPU of this one of a machine's workers."""
    return torch.cuda.device(worker % torch.cuda.device_count()) if torch.cuda.is_available() else nullcontext()


def load_twins(backend: str) -> dict[str, Callable[..., Any]]:
    if backend not in _TWINS:
        return {}
    try:
        module = import_module(_TWINS[backend])
    except ImportError as error:
        warnings.warn(f"{backend} cannot be imported, so the slower torch ops run: {error}", stacklevel=2)
        return {}
    return {name: getattr(module, name) for name in module.__all__}


def _checked_on_first_use(
    twin: Callable[..., Any], definition: Callable[..., Any], device: torch.device
) -> Callable[..., Any]:
    """GPUs, drivers and compilers vary too much to take a kernel on trust."""

    @cache
    def trusted() -> Callable[..., Any]:
        try:
            for dtype in PRECISIONS.values():
                compare(twin, definition, Samples(device, dtype))
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            reason = " ".join(str(error).split())[:200]
            warnings.warn(
                f"the tuned {twin.__name__} failed its check, so its torch definition runs: {reason}", stacklevel=2
            )
            return definition
        return twin

    return lambda *arguments: trusted()(*arguments)

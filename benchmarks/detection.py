"""Detection by stage, beside any peer. Decoded photos go in and boxes come out, at a threshold of -1.1."""

import shlex
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch

import dpm
from benchmarks.timing import milliseconds, peak_gigabytes
from dpm.data.images import read_image

THRESHOLD = -1.1
STAGES = {
    "build_pyramid": "pyramid",
    "score_regions": "scores",
    "best_windows": "threshold",
    "best_shifts": "parts",
    "suppress": "suppression",
}


def measure(weights: list[str], count: int, paths: list[Path], device: str, backend: str) -> dict[str, float]:
    names = [name for name in dpm.load(weights, device="cpu", backend="torch").classes if name != "inriaperson"]
    names.sort(key=lambda name: name != "bicycle")
    detector = dpm.load(weights, classes=names[:count], device=device, backend=backend)
    slow = backend == "torch" and device == "cpu"
    images = [read_image(path).numpy() for path in paths[: 2 if slow else None]] * (16 if device != "cpu" else 1)
    batched = milliseconds(lambda: detector(images, THRESHOLD), 1 if slow else 3) / len(images)
    single = batched if slow else milliseconds(lambda: detector(images[0], THRESHOLD), 7)

    spent: dict[str, float] = defaultdict(float)
    ops = detector.options.ops()
    for name, stage in STAGES.items():
        setattr(ops, name, _timed(getattr(ops, name), stage, spent))
    detector(images, THRESHOLD)
    peak = peak_gigabytes() if device == "cpu" else torch.cuda.max_memory_allocated() / 2**30
    stages = {stage: 1e3 * spent[stage] / len(images) for stage in STAGES.values()}
    return stages | {"whole": batched, "one image alone": single, "peak GB": peak}


def _timed(op: Callable[..., Any], stage: str, spent: dict[str, float]) -> Callable[..., Any]:
    wait: Callable[[], object] = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None

    def timed(*arguments: Any) -> Any:
        wait()
        started = time.perf_counter()
        result = op(*arguments)
        wait()
        spent[stage] += time.perf_counter() - started
        return result

    return timed


def peer_milliseconds(command: str, count: int, paths: list[Path]) -> float:
    words = [
        each
        for word in shlex.split(command)
        for each in (map(str, paths) if word == "{images}" else [word.replace("{classes}", str(count))])
    ]
    return float(subprocess.run(words, check=True, capture_output=True, text=True).stdout.split()[-1])


def rows(
    weights: list[str], paths: list[Path], device: str, backends: list[str], peers: Mapping[str, str]
) -> Iterator[dict[str, object]]:
    """Each is measured in a process of its own."""
    for count in (1, 20):
        theirs = {name: peer_milliseconds(command, count, paths) for name, command in peers.items()}
        for backend in backends:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                own = pool.submit(measure, weights, count, paths, device, backend).result()
            ratios = {f"times {name}": each / own["whole"] for name, each in theirs.items()}
            yield {"classes": count, "backend": backend, **own, **theirs, **ratios}

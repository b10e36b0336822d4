"""Detection speed: milliseconds by stage, images a second and peak memory, beside any peer.

    python -m benchmarks --images VOC2007/JPEGImages --peer 'ffld2=./time-ffld2 {classes} {images}'

Decoded photos of about 500x375 go in and boxes come out, at 10 levels an octave and a threshold of -1.1.
Each row runs in a process of its own. A peer's command gets the number of classes and the images' paths, and
must print its own milliseconds an image last.
"""

import argparse
import os
import platform
import resource
import shlex
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from itertools import islice, product
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch

import dpm
from dpm.data.folders import find_images
from dpm.data.images import read_header, read_image

THRESHOLD = -1.1
STAGES = {
    "build_pyramid": "pyramid",
    "score_regions": "scores",
    "best_windows": "threshold",
    "best_shifts": "parts",
    "suppress": "suppression",
}


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The median of several runs, after one to warm up."""
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


def measure(weights: list[str], count: int, paths: list[Path], device: str, backend: str) -> dict[str, float]:
    names = [name for name in dpm.load(weights, device="cpu", backend="torch").classes if name != "inriaperson"]
    names.sort(key=lambda name: name != "bicycle")
    detector = dpm.load(weights, classes=names[:count], device=device, backend=backend)
    slow = backend == "torch" and device == "cpu"
    images = [read_image(path).numpy() for path in paths[: 2 if slow else None]] * (16 if device != "cpu" else 1)
    batched = seconds(lambda: detector(images, THRESHOLD), 1 if slow else 3) / len(images)
    single = batched if slow else seconds(lambda: detector(images[0], THRESHOLD), 7)

    spent: dict[str, float] = defaultdict(float)
    ops = detector.options.ops()
    for name, stage in STAGES.items():
        setattr(ops, name, _timed(getattr(ops, name), stage, spent))
    detector(images, THRESHOLD)
    usage = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peak = usage if device == "cpu" else torch.cuda.max_memory_allocated()
    stages = {stage: 1e3 * spent[stage] / len(images) for stage in STAGES.values()}
    return stages | {
        "ms/image": 1e3 * batched,
        "images/s": 1 / batched,
        "ms alone": 1e3 * single,
        "peak GB": peak / 2**30,
    }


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


def machine() -> str:
    described = Path("/proc/cpuinfo").read_text().splitlines() if Path("/proc/cpuinfo").exists() else []
    cpu = next((line.partition(": ")[2] for line in described if line.startswith("model name")), platform.processor())
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "numba"))
    return f"{os.cpu_count()} cores of {cpu} ({torch.backends.cpu.get_cpu_capability()}){gpu}; {libraries}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", help="a folder of photos; by default copies of a sample photo")
    parser.add_argument("--count", type=int, default=16, help="how many photos to take")
    parser.add_argument("--weights", nargs="+", default=["voc2007"])
    parser.add_argument("--classes", nargs="+", type=int, default=[1, 20])
    parser.add_argument("--backends", nargs="+", default=["auto", "torch"])
    parser.add_argument("--devices", nargs="+", default=["cpu", "cuda"][: 1 + torch.cuda.is_available()])
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=COMMAND")
    options = parser.parse_args()
    paths = _photos(options.images, options.count)

    print(f"{machine()}; {len(paths)} photos\n")
    for row, count in enumerate(options.classes):
        peers = {
            name: peer_milliseconds(command, count, paths)
            for name, _, command in (each.partition("=") for each in options.peer)
        }
        for column, (device, backend) in enumerate(product(options.devices, options.backends)):
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                result = pool.submit(measure, options.weights, count, paths, device, backend).result()
            cells = {"classes": str(count), "device": device, "backend": backend} | {
                name: f"{value:.2f}" for name, value in result.items()
            }
            for name, milliseconds in peers.items():
                cells |= {
                    f"{name} ms": f"{milliseconds:.0f}",
                    f"times {name}": f"{milliseconds / result['ms/image']:.1f}",
                }
            if not row + column:
                print(f"| {' | '.join(cells)} |\n{'|---' * len(cells)}|")
            print(f"| {' | '.join(cells.values())} |", flush=True)


def _photos(folder: str | None, count: int) -> list[Path]:
    if folder:
        every = find_images(folder)
        return (
            list(islice((path for path in every if read_header(path).upright_size == (500, 375)), count))
            or every[:count]
        )
    from matplotlib.cbook import get_sample_data
    from PIL import Image

    path = Path("runs/benchmark.jpg")
    path.parent.mkdir(exist_ok=True)
    Image.open(str(get_sample_data("grace_hopper.jpg", asfileobj=False))).resize((500, 375)).save(path)
    return [path] * count

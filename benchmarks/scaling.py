"""Time for each pixel, class and image, on input that nothing was tuned on."""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

import dpm
from benchmarks.timing import milliseconds

Rows = Iterator[dict[str, object]]


def detection(device: str, paths: Sequence[Path]) -> Rows:
    """The bundled model, at its default thresholds, on mosaics of the photos. The first row is the tuned case."""
    tiles = cycle([np.asarray(Image.open(path).convert("RGB").resize((500, 375))) for path in paths])
    mosaic = np.vstack([np.hstack(list(islice(tiles, 12))) for _ in range(6)])
    every = dpm.load("voc2007", device=device)
    copies = [replace(each, name=f"{each.name} {copy}") for copy in range(10) for each in every.mixtures]
    one, many = every.select(["bicycle"]), dpm.Detector(copies, device=device)
    varied = np.random.default_rng(0).integers(200, 700, (8, 2)).tolist()
    cases = [
        ("500x375", [(500, 375)] * 6, [one, every, many]),
        ("128x96", [(128, 96)] * 60, [one, every]),
        ("all sizes differ", varied, [one, every]),
        ("6000x200", [(6000, 200)], [one, every]),
        ("1600x1200", [(1600, 1200)], [one, every]),
        ("3840x2160", [(3840, 2160)], [one, every]),
    ]
    tuned: dict[int, float] = {}
    for name, sizes, detectors in cases:
        images = [mosaic[:height, :width].copy() for width, height in sizes]
        for detector in detectors:
            classes, some = len(detector.classes), images[: 1 if detector is many else None]
            total = milliseconds(partial(detector, some), 1)
            rate = total / sum(image.size / 3e6 for image in some) / classes
            yield {
                "images": name, "classes": classes, "ms an image": total / len(some),
                "ms a megapixel and class": rate, "against 500x375": rate / tuned.setdefault(min(classes, 20), rate),
            }  # fmt: skip


def commands(device: str, paths: Sequence[Path]) -> Rows:
    """From a shell, with start-up, decoding, drawing and writing."""
    with TemporaryDirectory() as folder:
        for count in (1, 40, 400):
            Path(folder, str(count)).mkdir()
            for index, path in zip(range(count), cycle(paths)):
                shutil.copy(path, Path(folder, str(count), f"{index}.jpg"))
        detect = [f"detect source={count} classes=[bicycle] device={device}" for count in (1, 40, 400)]
        for command in ("train --help", *detect, f"{detect[-1]} draw=false", f"detect source=40 device={device}"):
            started = time.perf_counter()
            subprocess.run([sys.executable, "-m", "dpm", *command.split()], cwd=folder, check=True, capture_output=True)
            yield {"command, on a folder of that many photos": f"`dpm {command}`", "s": time.perf_counter() - started}

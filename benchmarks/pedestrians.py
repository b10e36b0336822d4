"""Pedestrian detectors beside OpenCV's and dlib's, on Penn-Fudan in the VOC layout (see benchmarks.convert).

    python -m benchmarks.pedestrians pennfudan-voc bundled     # accuracy on all images
    python -m benchmarks.pedestrians pennfudan-voc trained     # both trained on the train split

Needs `opencv-python-headless<5` and `dlib-bin`. Each peer's settings are chosen on the test images, in its favour.
"""

import argparse
import os
import time
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

import dpm
from benchmarks.timing import machine, milliseconds
from dpm.data.images import read_image
from dpm.data.scenes import write_scenes
from dpm.evaluation.precision import Guesses, match, truth_of

Rows = Sequence[Sequence[float]]
"""x1, y1, x2, y2, score"""


def average_precision(found: Sequence[Rows], dataset: dpm.Dataset, shrink: Sequence[float] = (1, 1)) -> float:
    table = np.array([[image, *row] for image, rows in enumerate(found) for row in rows]).reshape(-1, 6)
    centre, half = (table[:, 1:3] + table[:, 3:5]) / 2, (table[:, 3:5] - table[:, 1:3]) / 2 * shrink
    guesses = Guesses(table[:, 0].astype(np.int64), np.hstack([centre - half, centre + half]), table[:, 5])
    return match(guesses, truth_of(dataset.samples, ["person"])["person"]).area()


def pixels(dataset: dpm.Dataset) -> list[Any]:
    return [read_image(sample.path).numpy() for sample in dataset.samples]


def opencv_detector(threshold: float, octave_levels: int) -> Callable[[Any], Rows]:
    import cv2

    descriptor = cv2.HOGDescriptor()
    descriptor.setSVMDetector(cv2.HOGDescriptor_getDefaultPeopleDetector())

    def detect(image: Any) -> Rows:
        boxes, scores = descriptor.detectMultiScale(image, threshold, (8, 8), (16, 16), 2 ** (1 / octave_levels))
        return [(x, y, x + width, y + height, score) for (x, y, width, height), score in zip(boxes, np.ravel(scores))]

    return detect


def dlib_detector(dataset: dpm.Dataset, strength: float) -> Callable[[Any], Rows]:
    """dlib refuses to train if any box is out of its one template's reach, so those of odd shape are left out."""
    import dlib

    options = dlib.simple_object_detector_training_options()
    options.C, options.add_left_right_image_flips, options.num_threads = strength, True, os.cpu_count()
    boxes = [
        [
            box
            for box in sample.boxes.astype(int).tolist()
            if 1.6 < (box[3] - box[1]) / (box[2] - box[0]) < 4.2 and box[3] - box[1] > 110
        ]
        for sample in dataset.samples
    ]
    rectangles = [[dlib.rectangle(x1, y1, x2 - 1, y2 - 1) for x1, y1, x2, y2 in own] for own in boxes]
    detector = dlib.train_simple_object_detector(pixels(dataset), rectangles, options)

    def detect(image: Any) -> Rows:
        found, scores, _ = dlib.simple_object_detector.run_multiple([detector], image, 0, -1.0)
        return [(box.left(), box.top(), box.right() + 1, box.bottom() + 1, score) for box, score in zip(found, scores)]

    return detect


def bundled(data: str, weights: str) -> None:
    dataset, ours = dpm.read_dataset(data), dpm.load(weights, device="cpu")
    print(f"torchdpm: AP {dpm.evaluate(ours, dataset, metric='voc12').map:.3f}")
    images, results = pixels(dataset), {}
    for threshold in (0, -0.5):
        found = list(map(opencv_detector(threshold, 14), images))
        for shrink in product((0.5, 0.6, 0.7, 0.8, 1), (0.7, 0.8, 0.9, 1)):
            results[threshold, shrink] = average_precision(found, dataset, shrink)
    best = max(results, key=results.__getitem__)
    print(f"OpenCV: AP {results[best]:.3f}, with threshold {best[0]} and windows shrunk by {best[1]}")


def speeds(paths: Sequence[Path]) -> Iterator[dict[str, object]]:
    """dlib's scales go by 6/5, which is 3.8 an octave. Its speed does not depend on what its template has learned."""
    frames, peers = [np.array(Image.open(path).convert("RGB").resize((640, 480))) for path in paths], {}
    if find_spec("cv2") and hasattr(import_module("cv2"), "HOGDescriptor"):  # version 5 dropped it
        peers["OpenCV", 10] = opencv_detector(0, 10)
    if find_spec("dlib"):
        with TemporaryDirectory() as folder:
            peers["dlib", 4] = dlib_detector(dpm.read_dataset(write_scenes(folder, 8, 0)), 1)
    for (name, levels), peer in peers.items():
        ours = dpm.load("pedestrian", device="cpu", levels_per_octave=levels)
        theirs, own = (_milliseconds(detect, frames) for detect in (peer, ours))
        yield {"levels an octave, 640x480": levels, "ms": own, "peer": name, "its ms": theirs, "ratio": theirs / own}


def _milliseconds(detect: Callable[[Any], object], frames: Sequence[Any]) -> float:
    return milliseconds(lambda: list(map(detect, frames))) / len(frames)


def trained(data: str) -> None:
    train, test = dpm.read_dataset(data, "train"), dpm.read_dataset(data, "test")
    started = time.perf_counter()
    ours = dpm.train(train, device="cpu")
    took = time.perf_counter() - started
    print(f"torchdpm: AP {dpm.evaluate(ours, test, metric='voc12').map:.3f}, trained in {took:.0f} s")
    for strength in (1, 5, 25, 100):
        started = time.perf_counter()
        peer = dlib_detector(train, strength)
        took = time.perf_counter() - started
        precision = average_precision(list(map(peer, pixels(test))), test)
        print(f"dlib, C = {strength}: AP {precision:.3f}, trained in {took:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("comparison", choices=["bundled", "trained"])
    parser.add_argument("--weights", default="pedestrian")
    options = parser.parse_args()
    print(machine())
    bundled(options.data, options.weights) if options.comparison == "bundled" else trained(options.data)

"""Correlograms, the distance transform, trees and local features, beside direct methods and peers."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import dpm
from benchmarks import vlfeat
from benchmarks.timing import milliseconds, threads
from dpm.pose.matching import Structure
from dpm.pose.model import Tree
from dpm_kernels.cpu.simd import kernel

Rows = Iterator[dict[str, object]]
_GPU_BATCH = 32


@kernel
def _count_directly(labels: np.ndarray, ring_at: np.ndarray, counts: np.ndarray) -> None:
    reach = len(ring_at) - 1
    for y, x in np.ndindex(labels.shape):
        own = counts[labels[y, x]]
        for row in range(max(y - reach, 0), min(y + reach + 1, labels.shape[0])):
            for column in range(max(x - reach, 0), min(x + reach + 1, labels.shape[1])):
                own[labels[row, column], ring_at[max(abs(row - y), abs(column - x))]] += 1


def correlograms(device: str) -> Rows:
    """A 320x213 map of 100 words, with 8 rings. The direct count is compiled, and has one thread."""
    labels, batch = np.random.default_rng(0).integers(100, size=(213, 320)), 1 if device == "cpu" else _GPU_BATCH
    maps = torch.from_numpy(labels).to(device).expand(batch, -1, -1)
    for reach in (8, 24, 54, 104):
        radii = np.linspace(reach / 8, reach, 8).astype(int).tolist()
        times = {
            f"{rings} rings, ms": milliseconds(partial(dpm.correlogram, maps, radii, rings=rings), 5) / batch
            for rings in ("square", "circular")
        }
        ring_at, counts = np.searchsorted(radii, np.arange(reach + 1)), np.zeros((100, 100, 8), np.int64)
        yield {
            "largest radius": reach,
            **times,
            "direct": milliseconds(partial(_count_directly, labels, ring_at, counts), 1),
        }


def _transform_directly(maps: torch.Tensor) -> None:
    places = torch.cartesian_prod(*(torch.arange(side, device=maps.device) for side in maps.shape[1:])).float()
    for some in places.split(64):
        (maps.flatten(1)[:, None] - 0.05 * torch.cdist(some, places) ** 2).max(2)


def transforms(device: str) -> Rows:
    """26 parts on square maps of k locations, beside trying all k^2 pairs."""
    for side in (32, 64, 128, 256, 512):
        maps = torch.randn(26, side, side, generator=torch.Generator().manual_seed(0)).to(device)
        own = milliseconds(partial(dpm.match_tree, maps, range(-1, 25), 0.05), 5)
        direct = milliseconds(partial(_transform_directly, maps[1:]), 1) if side <= 64 else ""
        yield {
            "locations": side**2,
            "matching, ms": own,
            "ns a location and part": 1e6 * own / maps.numel(),
            "direct, ms": direct,
        }


def trees(device: str, paths: Sequence[Path]) -> Rows:
    """26 parts of 6 types, from pixels to the best poses, on images of LSP's size. The weights are random."""
    noise = torch.randn(26, 6, 5, 5, 32, generator=torch.Generator().manual_seed(0)) / 100
    springs = torch.tensor([0.07, 0]).expand(26, 6, 2, 2)
    structure = Structure([(part - 1) // 2 for part in range(26)], torch.ones(26, 6, 2), springs, torch.zeros(26, 6, 6))
    detector = dpm.Detector([Tree("", dpm.Skeleton("abcdefghijklmn"), noise, structure, 4, 30)], device=device)
    images = [np.asarray(Image.open(path).resize((150, 200))) for path in paths] * (1 if device == "cpu" else 8)
    batched, alone = (
        milliseconds(lambda: detector(images, -9)) / len(images),
        milliseconds(lambda: detector(images[0], -9)),
    )
    yield {"tree": "26 parts of 6 types, 150x200 pixels", "ms an image": batched, "alone": alone}


def _mean_time(work: Callable[[np.ndarray], object], images: list[np.ndarray]) -> float:
    return milliseconds(lambda: deque(map(work, images), 0)) / len(images)


def local_features(paths: Sequence[Path]) -> Rows:
    """Everything has one thread, since VLFeat has no more. Each peer describes the same grid."""
    images = [np.array(Image.open(path).convert("L").resize((500, 375))) for path in paths]
    floats = [image / np.float32(255) for image in images]

    def row(task: str, own: float, peer: str, theirs: float) -> dict[str, object]:
        return {"task": task, "ms": own, "peer": peer, "its ms": theirs, "ratio": theirs / own}

    with threads(1):
        for side, stride in ((16, 4), (32, 4), (16, 8)):
            dense = partial(dpm.describe_regions, patch_sizes=[side], stride=stride, root_sift=False, device="cpu")
            task, own = f"SIFT, {side}-pixel patches every {stride}", _mean_time(dense, images)
            if find_spec("cv2"):
                yield row(task, own, "OpenCV", _mean_time(_opencv_sift(side, stride), images[:3]))
            if vlfeat.available():
                yield row(task, own, "VLFeat", _mean_time(partial(vlfeat.dense_sift, side=side, stride=stride), floats))
        if vlfeat.available():
            corners = partial(dpm.sample_regions, samplers=["harris_affine"], device="cpu")
            task = f"Harris-Affine, {np.mean([len(corners(image)) for image in images]):.0f} regions"
            peer = f"VLFeat, {np.mean([len(vlfeat.harris_affine(image)) for image in floats]):.0f} regions"
            yield row(task, _mean_time(corners, images), peer, _mean_time(vlfeat.harris_affine, floats))


def _opencv_sift(side: int, stride: int) -> Callable[[np.ndarray], object]:
    import cv2

    cv2.setNumThreads(1)
    corners = product(range(0, 375 - side + 1, stride), range(0, 500 - side + 1, stride))
    grid, sift = [cv2.KeyPoint(x + side / 2, y + side / 2, side / 6, 0) for y, x in corners], cv2.SIFT_create()
    return lambda image: sift.compute(image, grid)

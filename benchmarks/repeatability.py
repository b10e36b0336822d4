"""Harris-Affine's repeatability on the Oxford sequences (Mikolajczyk et al., IJCV 2005), beside VLFeat's.

python -m benchmarks.repeatability vgg_oxford_feat_eval
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial import KDTree

import dpm
from benchmarks import vlfeat
from benchmarks.timing import print_table

_RADIUS, _LEAST_OVERLAP = 30, 0.6
_DISC = np.mgrid[-1:1:24j, -1:1:24j].reshape(2, -1)
_DISC = _DISC[:, np.hypot(*_DISC) <= 1]


def _warped(frames: np.ndarray, homography: np.ndarray) -> np.ndarray:
    mapped = np.column_stack([frames[:, :, 2] - 0.5, np.ones(len(frames))]) @ homography.T
    centres = mapped[:, :2] / mapped[:, 2:]
    jacobians = (homography[:2, :2] - centres[:, :, None] * homography[2, :2]) / mapped[:, 2:, None]
    return np.dstack([jacobians @ frames[:, :, :2], centres + 0.5])


def _within(frames: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    reach = np.linalg.norm(frames[:, :, :2], axis=2) / 2
    return np.asarray(((frames[:, :, 2] > reach) & (frames[:, :, 2] + reach < size)).all(1))


def repeatability(frames: list[np.ndarray], sizes: list[tuple[int, int]], homography: np.ndarray) -> float:
    """One-to-one pairs that overlap by 60%, once scaled to a radius of 30, over the fewer regions in both images."""
    one, other = frames[0], _warped(frames[1], np.linalg.inv(homography))
    one = one[_within(one, sizes[0]) & _within(_warped(one, homography), sizes[1])]
    other = other[_within(other, sizes[0]) & _within(frames[1], sizes[1])]
    near = KDTree(one[:, :, 2]).sparse_distance_matrix(KDTree(other[:, :, 2]), _RADIUS / 2, output_type="ndarray")
    first, second = one[near["i"]], other[near["j"]]
    areas = np.abs(np.linalg.det(np.stack([first, second])[..., :2]))
    apart = (first - second)[:, :, 2:] * np.sqrt(areas[0, :, None, None]) / _RADIUS
    inverse = np.linalg.inv(second[:, :, :2])
    points = (inverse @ first[:, :, :2]).astype(np.float32) @ _DISC.astype(np.float32) + inverse @ apart
    shared = areas[0] * (np.square(points).sum(1) <= 1).mean(1)
    overlap = shared / (areas.sum(0) - shared)
    left: set[int] = set()
    right: set[int] = set()
    for i, j, _ in near[np.argsort(-overlap)[: (overlap >= _LEAST_OVERLAP).sum()]].tolist():
        if i not in left and j not in right:
            left.add(i)
            right.add(j)
    return len(left) / max(min(len(one), len(other)), 1)


def _scores(frames: list[np.ndarray], images: list[Image.Image], folder: Path) -> tuple[float, float]:
    pairs = (([frames[0], frames[k]], [images[0].size, images[k].size], k) for k in range(1, len(images)))
    rates = [repeatability(own, sizes, np.loadtxt(folder / f"H1to{k + 1}p")) for own, sizes, k in pairs]
    return 100 * float(np.mean(rates)), float(np.mean(list(map(len, frames))))


def rows(data: Path) -> Iterator[dict[str, object]]:
    headings, table = ("repeatability, %", "regions", "VLFeat, %", "its regions"), []
    for folder in sorted(filter(Path.is_dir, data.iterdir())):
        images = [Image.open(path).convert("L") for path in sorted(folder.glob("img*"))]
        own = [dpm.sample_regions(image, samplers=["harris_affine"], device="cpu").numpy() for image in images]
        theirs = [vlfeat.harris_affine(np.asarray(image, np.float32) / 255) for image in images]
        table.append([*_scores(own, images, folder), *_scores(theirs, images, folder)])
        yield {"sequence": folder.name, **dict(zip(headings, table[-1]))}
    yield {"sequence": "mean", **dict(zip(headings, np.mean(table, 0).tolist()))}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    print_table(rows(parser.parse_args().data))

"""The manual's plots: correlogram curves under distortion, and the pyramid match against the optimal matching.

python -m benchmarks.figures PHOTOS docs
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

import dpm
from benchmarks.timing import print_table
from dpm.data.folders import find_images
from dpm.viz.figures import new_figure, save_figure

_RADII = list(range(2, 62, 2))
_SETS, _POINTS = 40, 256


def distortions(path: Path) -> None:
    """Two discs, 30 pixels apart."""
    warps: dict[str, dict[str, Any]] = {
        "shear": {f"{amount}": [[1, amount, 0], [0, 1, 0], [0, 0, 1]] for amount in (0, 0.3, 0.6)},
        "perspective": {f"{tilt}": [[1, 0, 0], [0, 1, 0], [tilt, 0, 1]] for tilt in (0, 0.008, 0.016)},
        "scaling": {f"{scale}": np.diag([scale, scale, 1]).tolist() for scale in (1, 0.7, 1.4)},
    }
    figure, pixels = new_figure(10, 3), np.vstack([np.indices((201, 201)).reshape(2, -1)[::-1] - 100, np.ones(201**2)])
    for axes, (name, own) in zip(figure.subplots(1, 3, sharey=True), warps.items()):
        for amount, matrix in own.items():
            x, y, depth = np.linalg.solve(matrix, pixels)
            first, second = (
                np.hypot(x - across * depth, y - down * depth) < 10 * depth for across, down in ((0, 0), (24, 18))
            )
            counts = dpm.correlogram((first + 2 * second).reshape(201, 201), _RADII, rings="circular")
            shares = dpm.ring_shares(counts)[1].cpu()
            [line] = axes.plot(_RADII, shares[2], label=amount)
            axes.plot(_RADII, shares[1], ":", color=line.get_color())
        axes.set(xlabel="radius", ylim=(0, 0.3))
        axes.legend(title=name)
    figure.supylabel("share of the ring", fontsize=10)
    save_figure(figure, path)


def _correlations(sets: np.ndarray, random: np.random.Generator) -> dict[str, float]:
    """With the optimal matching's cost. Uniform bins get the best of two fixed grids and a randomly shifted one."""
    upper, sets = np.triu_indices(len(sets), 1), sets - sets.min((0, 1))
    costs = [(own := cdist(sets[i], sets[j]))[linear_sum_assignment(own)].sum() for i, j in zip(*upper)]
    shifted, widest = sets + random.random(sets.shape[2]) * sets.max(), sets.max()
    tree, grids = dpm.VocabularyTree.fit(np.vstack(sets)), [(sets, 1.01), (sets, 1.4), (shifted, 2)]

    def agreement(points: np.ndarray, bins: Any, normalised: bool = False) -> float:
        return -float(spearmanr(dpm.pyramid_match(points, None, bins, normalised).cpu()[upper], costs).statistic)

    uniform = max(agreement(own, dpm.UniformBins(side * widest, 9)) for own, side in grids)
    return {"tree": agreement(sets, tree), "uniform bins": uniform, "tree, normalised": agreement(sets, tree, True)}


def dimensions(photos: Path, path: Path) -> None:
    random, every = np.random.default_rng(0), find_images(photos)
    sampling = {"stride": 8, "patch_sizes": [16, 24], "root_sift": False, "device": "cpu"}
    described = (dpm.describe_regions(every[index], **sampling)[1] for index in random.permutation(len(every))[:_SETS])
    points = np.stack([random.permutation(own.numpy())[:_POINTS] for own in described])
    principal = np.linalg.svd(np.vstack(points - points.mean((0, 1))), full_matrices=False).Vh.T
    bases = {"SIFT's own axes, at random": random.permutation(np.eye(128)), "principal axes": principal}
    figure, lengths = new_figure(9, 3.2), (2, 4, 8, 16, 32, 64, 128)
    for axes, (title, basis) in zip(figure.subplots(1, 2, sharey=True), bases.items()):
        rows = [_correlations(points @ basis[:, :length], random) for length in lengths]
        print_table({title: length, **row} for length, row in zip(lengths, rows))
        for name in rows[0]:
            axes.plot(list(map(str, lengths)), [row[name] for row in rows], "o-", label=name)
        axes.set(title=title, xlabel="dimensions", ylim=(0, 1))
        axes.legend()
    figure.supylabel("rank correlation", fontsize=10)
    save_figure(figure, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("photos", "out"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    distortions(options.out / "distortions.png")
    dimensions(options.photos, options.out / "dimensions.png")

"""The manual's plots: correlogram curves under distortion, and the pyramid match against the optimal matching.

python -m benchmarks.figures PHOTOS docs
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

import dpm
from benchmarks.timing import print_table
from dpm.data.folders import find_images
from dpm.viz.figures import new_figure, save_figure

_RADII = list(range(2, 62, 2))
_SETS, _POINTS = 50, 256


def distortions(path: Path) -> None:
    """Two discs, 30 pixels apart."""
    warps = {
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


def dimensions(photos: Path, path: Path) -> None:
    """Sets of SIFT descriptors, reduced by PCA. The uniform bins get the best of several widths."""
    random, every = np.random.default_rng(0), find_images(photos)
    described = (
        dpm.describe_regions(every[index], stride=8, device="cpu")[1]
        for index in random.permutation(len(every))[:_SETS]
    )
    points = np.stack([random.permutation(own.numpy())[:_POINTS] for own in described])
    points -= points.mean((0, 1))
    points = points @ np.linalg.svd(np.vstack(points), full_matrices=False).Vh.T
    upper, rows = np.triu_indices(_SETS, 1), []
    for length in (2, 4, 8, 16, 32, 64, 128):
        sets = points[..., :length] - points[..., :length].min((0, 1))
        costs = [(own := cdist(sets[i], sets[j]))[linear_sum_assignment(own)].sum() for i, j in zip(*upper)]
        bins = [
            dpm.VocabularyTree.fit(np.vstack(sets)),
            *(dpm.UniformBins(side * sets.max(), 8) for side in (1.01, 1.3, 1.7)),
        ]
        tree, *uniform = (-spearmanr(dpm.pyramid_match(sets, None, own).cpu()[upper], costs).statistic for own in bins)
        rows.append({"dimensions": length, "vocabulary tree": tree, "uniform bins": max(uniform)})
    print_table(rows)
    figure = new_figure(6, 3.2)
    axes, (lengths, *curves) = figure.subplots(), zip(*(row.values() for row in rows))
    for name, curve in zip(list(rows[0])[1:], curves):
        axes.plot(list(map(str, lengths)), curve, "o-", label=name)
    axes.set(xlabel="dimensions", ylabel="rank correlation", ylim=(0, 1))
    axes.legend()
    save_figure(figure, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("photos", "out"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    distortions(options.out / "distortions.png")
    dimensions(options.photos, options.out / "dimensions.png")

"""The ops against slow, literal readings of their specifications."""

from itertools import product

import numpy as np
import pytest
import torch

import dpm_kernels
from backends import ALL, FAST
from dpm.detection.scorer import Scorer
from dpm.features import pyramid
from dpm_kernels.definitions import atlas
from helpers import photo, random_mixture


def test_resize_is_the_mean_over_each_pixels_area():
    image = np.random.default_rng(0).uniform(0, 255, (11, 9, 3))
    expected = image.repeat(7, 0).repeat(5, 1).reshape(7, 11, 5, 9, 3).mean((1, 3))
    np.testing.assert_allclose(dpm_kernels.resize(torch.from_numpy(image), (7, 5)), expected)


def literal_hog(image, size):
    height, width = image.shape[:2]
    rows, columns = int(height / size + 0.5), int(width / size + 0.5)
    angles = np.radians(20 * np.arange(9))
    histogram = np.zeros((rows + 2, columns + 2, 18))
    for y, x in product(range(1, rows * size - 1), range(1, columns * size - 1)):
        j, i = min(y, height - 2), min(x, width - 2)
        dx, dy = max(
            zip(image[j, i + 1] - image[j, i - 1], image[j + 1, i] - image[j - 1, i]),
            key=lambda g: g[0] ** 2 + g[1] ** 2,
        )
        along = np.cos(angles).round(4) * dx + np.sin(angles).round(4) * dy
        best = np.abs(along).argmax()
        for row, column in product(range(rows + 2), range(columns + 2)):
            share = max(1 - abs((y + 0.5) / size + 0.5 - row), 0) * max(1 - abs((x + 0.5) / size + 0.5 - column), 0)
            histogram[row, column, best + 9 * (along[best] < 0)] += share * np.hypot(dx, dy)
    signed = histogram[1:-1, 1:-1]
    unsigned = signed[..., :9] + signed[..., 9:]
    features = np.zeros((rows - 2, columns - 2, 32))
    for y, x in np.ndindex(features.shape[:2]):
        for corner, (top, left) in enumerate([(y + 1, x + 1), (y, x + 1), (y + 1, x), (y, x)]):
            norm = np.sqrt((unsigned[top : top + 2, left : left + 2] ** 2).sum() + 1e-4)
            clipped = np.minimum(np.r_[signed[y + 1, x + 1], unsigned[y + 1, x + 1]] / norm, 0.2)
            features[y, x, :27] += clipped / 2
            features[y, x, 27 + corner] = 0.2357 * clipped[:18].sum()
    return features


@pytest.mark.parametrize("runtime", ALL)
@pytest.mark.parametrize(("shape", "size"), [((22, 29), 4), ((21, 36), 8), ((13, 11), 3)])
def test_hog(runtime, shape, size):
    image = np.random.default_rng(size).integers(0, 6, (*shape, 3), np.uint8) * 40  # few values, so many ties
    features = pyramid.hog_of([torch.from_numpy(image)], np.array([size]), dpm_kernels.select(**runtime), torch.float32)
    np.testing.assert_allclose(features.level(0).cpu(), literal_hog(image.astype(float), size), atol=1e-5)


def literal_scores(mixture, template, root_level, part_level, octave):
    """{cell: (score, shifts)} on explicitly padded levels."""
    pad = np.max([each.size for each in mixture.templates], 0)

    def response(level, weights):
        padded = np.pad(level, [(side + 1,) * 2 for side in pad] + [(0, 0)])
        padded[..., 31] = 1 - np.pad(np.ones(level.shape[:2]), [(side + 1,) * 2 for side in pad])
        return np.einsum(
            "yxcij,ijc->yx",
            np.lib.stride_tricks.sliding_window_view(padded, weights.shape[:2], (0, 1)),
            weights.numpy(),
        )

    parts = [response(part_level, weights) for weights in template.parts]
    smallest = np.min([each.size for each in mixture.templates] + [template.parts.shape[1:3]], 0)
    extent = np.array(part_level.shape[:2]) + 2 * (pad + 1) - smallest + 1
    result = {}
    for cell, score in np.ndenumerate(response(root_level, template.root)):
        anchors = [2 * np.array(cell) + anchor - pad for anchor in template.anchors.numpy()]
        if all((anchor >= 0).all() and (anchor < extent).all() for anchor in anchors):
            shifts = []
            for (y, x), responses, ((ay, by), (ax, bx)) in zip(anchors, parts, template.springs.tolist()):
                values = {
                    (v, u): responses[y + v, x + u] - (ay * v * v + by * v + ax * u * u + bx * u)
                    for u, v in product(range(-4, 5), repeat=2)
                    if 0 <= y + v < responses.shape[0] and 0 <= x + u < responses.shape[1]
                }
                shifts.append(max(values, key=values.get))
                score += values[shifts[-1]]
            result[tuple(np.array(cell) - pad - 1)] = score + float(template.bias[octave]), shifts
    return result


@pytest.mark.parametrize("runtime", FAST)
@pytest.mark.parametrize(
    ("sizes", "parts", "side"), [(((4, 7), (8, 5)), 2, 6), (((2, 13),), 2, 3), (((7, 3), (1, 1)), 0, 2)]
)
def test_scores_and_placements(runtime, sizes, parts, side):
    ops, mixture = dpm_kernels.select(**runtime), random_mixture(1, sizes=sizes, parts=parts, side=side)
    scorer = Scorer([mixture], ops, 1)
    pyramids = pyramid.build([torch.from_numpy(photo(0, (83, 101)))], scorer.scales, ops, torch.float32)
    search = scorer.everywhere(pyramids)
    scores = scorer.scores(search)
    assert search.step.tolist() == [0, 1]
    for (component, template), step in product(enumerate(mixture.components), (0, 1)):
        levels = (pyramids.features.level(level[step]).cpu().double().numpy() for level in search.regions[:2])
        expected = literal_scores(mixture, template, *levels, octave=step)
        index = torch.arange(*search.regions.starts()[step : step + 2], device=ops.device)
        index = index[scores[component, index].isfinite()]
        windows = search.windows(index, torch.full_like(index, component), scores[component, index])
        assert list(map(tuple, windows.cell.tolist())) == list(expected)
        np.testing.assert_allclose(windows.score.cpu(), [score for score, _ in expected.values()], atol=1e-4)
        shifts = scorer.part_shifts(pyramids, windows).tolist()
        assert [list(map(tuple, own)) for own in shifts] == [own for _, own in expected.values()]


@pytest.mark.parametrize("runtime", ALL)
@pytest.mark.parametrize("limits", [(0.5, 1.0), (1.0, 0.3), (0.7, 0.4)])
def test_suppression(runtime, limits):
    ops, random = dpm_kernels.select(**runtime), np.random.default_rng(0)
    corners = random.integers(0, 30, (60, 2))
    boxes = np.hstack([corners, corners + random.integers(0, 20, (60, 2))])
    pixels = [set(product(range(x1, x2), range(y1, y2))) for x1, y1, x2, y2 in boxes]
    kept = []
    for row, own in enumerate(pixels):
        rivals = [pixels[other] for other in kept if (other < 25) == (row < 25)]
        if own and not any(
            len(own & each) > limits[0] * len(own) or len(own & each) > limits[1] * len(own | each) for each in rivals
        ):
            kept.append(row)
    arguments = torch.tensor(boxes).float(), torch.tensor([0, 25, 60]), torch.tensor([limits] * 2)
    owners = ops.suppress(*(each.to(ops.device) for each in arguments)).tolist()
    assert [row for row, owner in enumerate(owners) if owner == row] == kept
    assert all(owner in kept and own & pixels[owner] if own else owner == -1 for own, owner in zip(pixels, owners))


@pytest.mark.parametrize("seed", range(20))
def test_levels_in_the_atlas_keep_their_gutters(seed):
    sizes = np.random.default_rng(seed).integers(1, 90, (seed + 1, 2))
    origins, shape = atlas.pack(sizes)
    taken = np.zeros(shape, int)
    for (y, x), (rows, columns) in zip(origins, sizes):
        assert min(y, x) >= atlas.GUTTER
        taken[y : y + rows + atlas.GUTTER, x : x + columns + atlas.GUTTER] += 1
    assert taken.max() == 1
    assert taken.sum() == (sizes + atlas.GUTTER).prod(1).sum()

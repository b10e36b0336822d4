"""Integral histograms and correlograms against brute force, and what the method claims of them."""

import numpy as np
import pytest
import torch
from scipy import ndimage

import dpm
from backends import ALL, FAST
from dpm.features.textons import filter_bank
from dpm_kernels import select

RADII = [2, 4, 7, 11, 16, 24]


def counted(labels, mask, words, radii, rings):
    y, x = np.nonzero(mask)
    dy, dx, word = abs(y - y[:, None]), abs(x - x[:, None]), labels[y, x]
    ring = np.searchsorted(radii, np.maximum(dy, dx) if rings == "square" else np.hypot(dy, dx))
    counts = np.zeros((words, words, len(radii) + 1), np.int64)
    np.add.at(counts, (word[:, None], word, ring), 1)
    return counts[..., :-1]


def shares(labels, radii=RADII, **options):
    return dpm.ring_shares(dpm.correlogram(labels, radii, **options)).numpy()


@pytest.mark.parametrize("runtime", ALL)
@pytest.mark.parametrize("rings", ["square", "circular"])
@pytest.mark.parametrize("seed", range(3))
def test_rings_equal_a_brute_force_count(runtime, rings, seed):
    random = np.random.default_rng(seed)
    shape, words = random.integers(1, 30, 2), 3 if runtime["backend"] == "triton" else int(random.integers(1, 40))
    labels, mask = random.integers(words, size=shape), random.random(shape) < 0.7
    radii = np.sort(random.choice(12, 3, replace=False)).tolist()
    counts = dpm.correlogram(labels, radii, mask, words=words, rings=rings, **runtime)
    assert counts.tolist() == counted(labels, mask, words, radii, rings).tolist()


@pytest.mark.parametrize("runtime", FAST)
def test_counts_stay_exact_past_the_integers_of_float32_and_int32(runtime):
    side = 331
    assert side**4 > 2**33
    assert dpm.correlogram(np.zeros((side, side), int), [0, side], **runtime).tolist() == [
        [[side**2, side**4 - side**2]]
    ]


def test_tiles_and_batches_change_nothing():
    maps = np.random.default_rng(0).integers(5, size=(2, 150, 170))
    alone = torch.stack([dpm.correlogram(each, [1, 9]) for each in maps])
    assert torch.equal(dpm.correlogram(maps, [1, 9], memory="1MB"), alone)


def test_box_histograms():
    random = np.random.default_rng(0)
    labels, corners = random.integers(6, size=(17, 23)), np.sort(random.integers(0, 26, (50, 2, 2)), 1).reshape(-1, 4)
    expected = [np.bincount(labels[y1:y2, x1:x2].ravel(), minlength=6).tolist() for x1, y1, x2, y2 in corners]
    assert dpm.box_histograms(dpm.integral_histogram(labels), corners).tolist() == expected


def test_two_patterns_with_one_histogram_differ():
    y, x = np.indices((48, 48))
    checks, halves = (x + y) % 2, x // 24
    assert checks.sum() == halves.sum()
    assert shares(checks)[0, 1, 0] > 0.45
    assert shares(halves)[0, 1, 0] < 0.05


def test_curves_peak_at_the_distance_between_areas_wherever_they_lie():
    labels, radii = np.zeros((120, 120), int), list(range(2, 40, 2))
    labels[58:63, 43:48], labels[58:63, 63:68] = 1, 2
    curves = shares(labels, radii)
    assert (radii[curves[1, 2].argmax()], curves[1, 1].argmax()) == (20, 0)
    assert np.array_equal(shares(np.roll(labels, (11, -4), (0, 1)), radii)[1:], curves[1:])


def test_only_circular_rings_survive_a_turn():
    y, x = np.indices((141, 141)) - 70

    def curve(angle, rings):
        stripes = ((x * np.cos(angle) + y * np.sin(angle)) // 12 % 2).astype(int)
        return shares(stripes, mask=np.hypot(x, y) < 70, rings=rings)[0, 1]

    change = {rings: abs(curve(1e-3, rings) - curve(np.pi / 4, rings)).max() for rings in ("circular", "square")}
    assert change["circular"] < 0.02 < 0.1 < change["square"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([[0.5]], [1]), "integers"),
        (([[0]], [2, 1]), "rising"),
        (([[0]], [1], [1, 1]), "the mask is"),
        (([[10**6]], [1]), "words"),
    ],
)
def test_mistakes_are_named(arguments, cause):
    with pytest.raises(dpm.InputError, match=cause):
        dpm.correlogram(*arguments)


def test_the_filter_bank_is_scipys_gaussians_and_their_derivatives():
    from kornia.color import rgb_to_lab

    pixels = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8).repeat(9, 0).repeat(9, 1))
    lab, expected = rgb_to_lab(pixels.permute(2, 0, 1) / 255).numpy(), []
    for sigma in (1, 2, 4, 8):
        terms = [[(0, (2, 0)), (0, (0, 2))], *[[(channel, 0)] for channel in range(3) if sigma < 8]]
        for term in terms + [[(0, (0, 1))], [(0, (1, 0))]] * (sigma in (2, 4)):
            expected.append(
                sum(ndimage.gaussian_filter(lab[c], sigma, order, mode="nearest", truncate=6) for c, order in term)
            )
    for own, wanted in zip(filter_bank(pixels, select("cpu")).numpy(), expected, strict=True):
        assert abs(own - wanted).max() < 0.15 * abs(wanted).max()  # the bank's filters end at 3 sigma
        assert np.corrcoef(own.ravel(), wanted.ravel())[0, 1] > 0.995

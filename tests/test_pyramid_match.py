"""Regions, SIFT and the pyramid match kernel."""

import sys
from collections import Counter

import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

import dpm
from backends import ALL, FAST
from dpm.features.settings import SAMPLERS
from helpers import photo


def clustered_sets(seed, sizes, length):
    random = np.random.default_rng(seed)
    centres = random.random((30, length))
    mixtures = (random.choice(30, size, p=random.dirichlet(np.full(30, 0.5))) for size in sizes)
    return [(centres[own] + random.normal(0, 0.12, (len(own), length))).clip(0, 0.999) for own in mixtures]


@pytest.mark.parametrize("runtime", ALL)
def test_the_kernel_is_its_formula(runtime):
    sets = clustered_sets(0, [1, 7, 40, 150, 33], 9)
    tree = dpm.VocabularyTree.fit(np.vstack(sets), branches=3, depth=3, **runtime)
    centres, weights = tree.centres.cpu().numpy(), tree.weights.tolist()

    def path(point):
        nodes = [0]
        while nodes[-1] < len(centres):
            nodes.append(3 * nodes[-1] + 1 + np.linalg.norm(centres[nodes[-1]] - point, axis=1).argmin())
        return nodes

    def match(one, other):
        return sum((weights[v] - (weights[(v - 1) // 3] if v else 0)) * count for v, count in (one & other).items())

    counts = [Counter(node for point in points for node in path(point)) for points in sets]
    raw = np.array([[match(one, other) for other in counts] for one in counts])
    expected = raw / np.sqrt(np.outer(raw.diagonal(), raw.diagonal()))
    np.testing.assert_allclose(dpm.pyramid_match(sets, None, tree).cpu(), expected, atol=1e-5)
    np.testing.assert_allclose(dpm.pyramid_match(sets, None, tree, normalised=False).cpu(), raw, rtol=1e-4)
    np.testing.assert_allclose(dpm.pyramid_match(sets[3:], sets, tree).cpu(), expected[3:], atol=1e-5)


def test_uniform_bins_are_their_formula():
    one, other = clustered_sets(1, [60, 45], 2)

    def match(*sets):
        cubes = [[Counter(map(tuple, (own * 2**level).astype(int))) for own in sets] for level in range(5)]
        shared = [(first & second).total() for first, second in cubes] + [0]
        return sum(2**level * (shared[level] - shared[level + 1]) for level in range(5))

    expected = match(one, other) / np.sqrt(match(one, one) * match(other, other))
    assert dpm.pyramid_match([one], [other], dpm.UniformBins(1, 4)).item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_kernel_is_positive_with_a_unit_diagonal_in_any_memory(seed):
    sets = clustered_sets(seed, np.random.default_rng(seed).integers(0, 200, 90).tolist() + [0], 16)
    for bins in (dpm.VocabularyTree.fit(np.vstack(sets), 8, 4), dpm.UniformBins(1, 5)):
        kernel = dpm.pyramid_match(sets, None, bins)
        assert torch.linalg.eigvalsh(kernel.double()).min() > -1e-5
        np.testing.assert_allclose(dpm.pyramid_match(sets, sets, bins, memory="1MB").cpu(), kernel.cpu(), atol=1e-5)
        np.testing.assert_allclose(kernel.diagonal().cpu(), 1, atol=1e-6)


def test_on_sift_a_tree_ranks_more_like_the_optimal_matching_than_uniform_bins():
    random = np.random.default_rng(0)
    every = [
        dpm.describe_regions(photo(seed), stride=8, patch_sizes=[32], device="cpu")[1].numpy() for seed in range(20)
    ]
    sets, upper = [random.permutation(own)[:150] for own in every], np.triu_indices(20, 1)
    costs = [(own := cdist(sets[i], sets[j]))[linear_sum_assignment(own)].sum() for i, j in zip(*upper)]
    tree, uniform = (
        -spearmanr(dpm.pyramid_match(sets, None, bins, normalised=False).cpu()[upper], costs).statistic
        for bins in (dpm.VocabularyTree.fit(np.vstack(sets)), dpm.UniformBins(0.5, 6))
    )
    assert tree > max(uniform, 0.3) + 0.1


@pytest.mark.parametrize("runtime", FAST)
def test_dense_sift_is_close_to_sift_on_the_same_frames(runtime):
    image = photo(0)
    frames, shared = dpm.describe_regions(image, patch_sizes=[32, 40], stride=9, root_sift=False, **runtime)
    assert (dpm.sift(image, frames, **runtime) * shared).sum(1).quantile(0.05) > 0.97
    rooted = dpm.describe_regions(image, patch_sizes=[32, 40], stride=9, **runtime)[1]
    torch.testing.assert_close(rooted**2, shared / shared.sum(1, keepdim=True), atol=1e-4, rtol=0)


def test_sift_is_close_to_opencvs():
    cv2 = pytest.importorskip("cv2")
    image = cv2.cvtColor(photo(1), cv2.COLOR_RGB2GRAY)
    centres = [(x, y) for x in range(40, 200, 20) for y in range(40, 140, 20)]
    theirs = cv2.SIFT_create().compute(image, [cv2.KeyPoint(x, y, 16 / 3, 0) for x, y in centres])[1]
    theirs = np.roll(theirs.reshape(-1, 16, 8)[..., ::-1], 1, 2).reshape(-1, 128)  # its angles run the other way
    own = dpm.sift(image, [[[16, 0, x + 0.5], [0, 16, y + 0.5]] for x, y in centres]).cpu().numpy()
    assert np.median((own * theirs).sum(1) / np.linalg.norm(theirs, axis=1)) > 0.97


@pytest.mark.parametrize("sampler", ["harris_affine", "mser"])
def test_regions_follow_an_affine_warp(sampler):
    if sampler == "mser":
        pytest.importorskip("cv2")
    image = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(260, 260)), 4)
    image = ndimage.gaussian_filter((image > 0.04) * 200.0 + 20, 1.5)
    warp = np.array([[1.25, 0.25], [0, 0.9]])
    warped = ndimage.affine_transform(image.T, np.linalg.inv(warp), output_shape=(390, 234), mode="nearest").T
    before, after = (
        dpm.sample_regions(own.round().clip(0, 255).astype(np.uint8), samplers=[sampler], device="cpu").numpy()
        for own in (image, warped)
    )
    moved = warp @ before
    distances = cdist(moved[:, :, 2], after[:, :, 2])
    close = distances.min(1) < 3
    assert close.sum() > max(0.4 * len(before), 10)
    stretch = np.linalg.cond(np.linalg.solve(after[distances.argmin(1), :, :2], moved[:, :, :2]))
    assert np.median(stretch[close]) < 1.3 < np.linalg.cond(warp)


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("image", [np.full((60, 80), 7, np.uint8), photo(0)[:1, :1], photo(0)[:2]], ids=range(3))
def test_blank_and_tiny_images_have_no_regions(sampler, image):
    if sampler == "mser":
        pytest.importorskip("cv2")
    frames, descriptors = dpm.describe_regions(image, samplers=[sampler])
    assert (frames.shape, descriptors.shape) == ((0, 2, 3), (0, 128))


def test_mser_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(dpm.InputError, match=r"pip install .*\[mser\]"):
        dpm.sample_regions(photo(0), samplers=["mser"])

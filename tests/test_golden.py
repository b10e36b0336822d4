"""Agreement with the stored outputs of voc-release5."""

import json

import numpy as np
import pytest
import torch

import dpm_kernels
from backends import ALL, FAST, INTERPRETED
from dpm.data.images import read_image
from dpm.detection.boxes import BoxFinder
from dpm.detection.release5 import read_release5
from dpm.detection.scorer import Scorer
from dpm.features import pyramid
from dpm.models.detector import Detector
from dpm_kernels import Levels, Rasters
from dpm_kernels.pyramid import hog_size
from dpm_kernels.tables import take

CASES = ["car_000034", "person_000061", "bicycle_000084", "inriaperson_000061", "person_crop"]


@pytest.fixture(scope="module")
def golden(shared):
    return shared / "release5" / "golden"


def half_open(boxes):
    return torch.from_numpy(boxes - [1, 1, 0, 0]).float()


def load_model(golden, name):
    return read_release5(golden.parent / "models" / f"{name}_final.mat")


def padding(mixture):
    return np.max([template.size for template in mixture.templates], 0) + 1


def paired(scorer, pyramids, reference):
    """Our windows at the reference's levels, cells and components."""
    search = scorer.everywhere(pyramids)
    step = reference["level"].astype(int) + scorer.scales.first_step
    region = np.searchsorted(search.step, step)
    within = reference["cell_xy"][:, ::-1] - padding(scorer.mixtures[0]) - search.regions.corner[region]
    index = search.regions.starts()[region] + within[:, 0] * search.regions.size[region, 1] + within[:, 1]
    index = torch.from_numpy(index).to(scorer.ops.device)
    return search.windows(index, *scorer.scores(search)[:, index].max(0)[::-1])


def test_resize(golden):
    crop, reference = read_image(golden / "crop.png").double(), np.load(golden / "resize.npz")
    for name in ("resized_0", "resized_1"):
        resized = dpm_kernels.resize(crop, reference[name].shape[:2])
        np.testing.assert_allclose(resized, reference[name], atol=1e-4)


@pytest.mark.parametrize("runtime", ALL)
@pytest.mark.parametrize("name", ["crop_sbin8", "crop_sbin4", "crop_sbin2", "000084_sbin8", "000084_sbin4"])
def test_hog(golden, runtime, name):
    ops, (stem, cell_size) = dpm_kernels.select(**runtime), name.split("_sbin")
    image = read_image(golden / f"{stem}.png")
    size, cell_size = np.array([image.shape[:2]]), np.array([int(cell_size)])
    levels = Levels(np.array([0]), cell_size, hog_size(size, cell_size))
    features = ops.build_pyramid([image], Rasters(np.array([-1]), size), levels, torch.float32, ops.device)
    np.testing.assert_allclose(features.level(0).cpu(), np.load(golden / "hog.npz")[name], rtol=0, atol=1e-5)


def test_mirror(golden):
    reference = np.load(golden / "hog.npz")
    mirrored = dpm_kernels.mirror(torch.from_numpy(reference["crop_sbin8"]))
    np.testing.assert_array_equal(mirrored, reference["crop_sbin8_flipped"])


def test_pyramid_shapes(golden):
    for name, entry in json.loads((golden / "pyramid.json").read_text()).items():
        scales = pyramid.Scales(8, 10, 2 if name.startswith("inria") else 1)
        levels = pyramid.plan(np.array([entry["image_hw"]]), scales).levels
        assert (levels.size + 2 * np.array([entry["pady"] + 1, entry["padx"] + 1])).tolist() == entry["padded_hw"]


@pytest.mark.parametrize("runtime", ALL)
def test_from_reference_features(golden, runtime):
    ops, mixture = dpm_kernels.select(**runtime), load_model(golden, "person")
    scorer, (top, left) = Scorer([mixture], ops, 10), padding(mixture)
    stored, reference = np.load(golden / "pyramid.npz"), np.load(golden / "detections_person_crop.npz")
    levels = [stored[f"person_crop_level{level}"][top:-top, left:-left].reshape(-1, 32) for level in range(24)]
    cells = torch.from_numpy(np.concatenate(levels)).to(ops.device)
    pyramids = pyramid.join([cells], np.array([[101, 135]]), scorer.scales)

    above = scorer.above(scorer.everywhere(pyramids), torch.tensor([float(reference["threshold"])], device=ops.device))
    assert len(above.score) == len(reference["score"])
    windows = paired(scorer, pyramids, reference)
    np.testing.assert_allclose(windows.score.cpu(), reference["score"], rtol=0, atol=1e-4)
    np.testing.assert_array_equal(windows.component.cpu(), reference["component"])
    parts = scorer.part_boxes(windows, scorer.part_shifts(pyramids, windows))
    boxes = torch.cat([scorer.boxes(windows)[:, None], parts], 1)
    np.testing.assert_allclose(boxes.cpu(), half_open(reference["filter_boxes"]), atol=1e-3)
    found = BoxFinder(scorer, scorer.mixtures)(pyramids, above, torch.tensor([-9.0], device=ops.device))
    np.testing.assert_allclose(found.box.cpu(), half_open(reference["voc_box"]), atol=1e-2)

    search = scorer.everywhere(pyramids)
    best, starts = scorer.scores(search).amax(0).cpu().numpy(), search.regions.starts()
    for name in (name for name in reference if name.startswith("score_map_level")):
        region, expected = int(name.removeprefix("score_map_level")) - 10, reference[name]
        ours = best[starts[region] : starts[region + 1]]
        np.testing.assert_allclose(ours[np.isfinite(ours)], expected[np.isfinite(expected)], rtol=0, atol=1e-4)


@pytest.mark.parametrize("precision", ["float32", "half"])
@pytest.mark.parametrize("runtime", FAST)
@pytest.mark.parametrize("case", CASES)
def test_scores_from_pixels(golden, case, runtime, precision):
    ops, (name, stem) = dpm_kernels.select(**runtime), case.split("_")
    scorer, reference = Scorer([load_model(golden, name)], ops, 10), np.load(golden / f"detections_{case}.npz")
    pyramids = pyramid.build([read_image(golden / f"{stem}.png")], scorer.scales, ops, ops.dtype(precision))
    error = np.abs(paired(scorer, pyramids, reference).score.cpu().numpy() - reference["score"])
    print(f"median {np.median(error):.4f}, largest {error.max():.4f}")
    assert np.median(error) < 0.005
    assert error.max() <= 0.1


@pytest.mark.parametrize("runtime", [INTERPRETED])
def test_scores_from_pixels_interpreted(golden, runtime):
    test_scores_from_pixels(golden, "person_crop", runtime, "half")


@pytest.mark.parametrize("case", CASES)
def test_boxes_from_reference_windows(golden, case):
    ops, (name, stem) = dpm_kernels.select("cpu"), case.split("_")
    scorer, reference = Scorer([load_model(golden, name)], ops, 10), np.load(golden / f"detections_{case}.npz")
    pyramids = pyramid.build([read_image(golden / f"{stem}.png")], scorer.scales, ops, torch.float32)
    stored = {key: torch.from_numpy(reference[key]) for key in ("score", "component")}
    windows = paired(scorer, pyramids, reference)._replace(score=stored["score"], component=stored["component"].long())
    found = BoxFinder(scorer, scorer.mixtures)(
        pyramids, take(windows, torch.randperm(len(windows.score))), torch.tensor([-9.0])
    )
    np.testing.assert_array_equal(found.score, reference["voc_score"])
    # A tie that HOG breaks the other way can move a part, and the predicted box with it.
    assert (found.box - half_open(reference["voc_box"])).abs().median() < 1e-2
    assert dpm_kernels.iou(found.box, half_open(reference["voc_box"])).min() > 0.9


def test_every_released_model(golden):
    reference, image = np.load(golden / "top10_all_models_000084.npz"), read_image(golden / "000084.png")
    together, errors = Detector.load(golden.parent / "models", device="cpu"), []
    found, ops = together(image.numpy(), threshold=-1.6), dpm_kernels.select("cpu")
    for index, name in enumerate(reference["models"]):
        label = together.classes.index(name)
        scorer = Scorer([together.mixtures[label]], ops, 10)
        rows = {key: reference[key][index] for key in ("level", "cell_xy", "score")}
        windows = paired(scorer, pyramid.build([image], scorer.scales, ops, torch.float32), rows)
        errors.append(np.abs(windows.score.numpy() - rows["score"]))
        assert found.scores[found.labels == label][0] == pytest.approx(rows["score"][0], abs=0.1)
    assert np.median(errors) < 0.005
    assert np.max(errors) <= 0.1

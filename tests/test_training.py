"""Training from end to end on generated scenes."""

import logging
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import dpm
import dpm_kernels
from dpm.data.scenes import write_scenes
from dpm.detection.boxes import clip
from dpm.detection.scorer import Scorer
from dpm.evaluation.precision import Truth, truth_of
from dpm.features import pyramid
from dpm.training import trainer
from dpm.training.finishing import choose_max_iou
from dpm.training.plan import make_plan
from dpm.training.star.initialise import facing
from dpm.training.star.learner import StarLearner
from dpm.training.star.negatives import _hardest_of_each_kind, _is_background
from dpm.training.star.positives import best_matches
from helpers import QUICK, photo, random_mixture

CART = replace(QUICK, classes=["cart"], device="cpu")


def test_learns_both_classes(weights, scenes):
    detector = dpm.load(weights)
    assert all(mixture.part_count == 8 for mixture in detector.mixtures)
    assert min(dpm.evaluate(detector, scenes).ap.values()) > 0.9
    assert {path.name for path in weights.parent.iterdir()} == {"model.safetensors", "config.yaml", "report.html"}


@pytest.mark.cuda
def test_trains_on_a_gpu(scenes):
    assert dpm.evaluate(dpm.train(scenes, QUICK, device="cuda"), scenes).map > 0.9


def test_a_class_comes_out_the_same_alone_and_with_little_memory(weights, scenes):
    alone = dpm.train(scenes, CART, memory="64MB")
    assert alone.fingerprint() == dpm.load(weights, classes=["cart"], device="cpu").fingerprint()
    assert alone.fingerprint() != dpm.train(scenes, CART, seed=1).fingerprint()


def test_calibration_and_the_default_threshold(tmp_path):
    scenes = write_scenes(tmp_path, train=70, test=25, seed=1)
    detector = dpm.train(scenes, CART.using(model="rigid"))
    assert detector.mixtures[0].calibration != random_mixture(0).calibration
    test = dpm.read_dataset(scenes, "test")
    shown = torch.cat([found.confidences for found in detector([sample.path for sample in test.samples])])
    assert shown.min() > 0.3
    assert len(shown) == pytest.approx(test.counts()["cart"], abs=3)


def test_a_class_mines_only_ample_images_without_it(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "empty.png")
    labelled = list(marks(tmp_path, 60, 80, 1, seed=0).samples)

    def overlap(showing, empty):
        dataset = dpm.Dataset(labelled * showing + [dpm.Sample(tmp_path / "empty.png")] * empty)
        return make_plan(dataset, dpm.TrainSettings(), lambda *news: None).courses[0].design.max_overlap

    assert [overlap(200, 500), overlap(100, 500), overlap(200, 100)] == [None, None, 0.3]


def test_the_release5_recipe(scenes):
    settings = CART.using(recipe="release5")
    assert (settings.recipe.C, settings.mining.max_overlap, settings.recipe.stages["parts"].rounds) == (0.001, None, 10)
    stages = {
        name: replace(stage, rounds=2, relabelings=min(stage.relabelings, 2))
        for name, stage in settings.recipe.stages.items()
    }
    detector = dpm.train(scenes, settings, recipe=replace(settings.recipe, stages=stages, C=0.01), solver=dpm.Solver())
    assert len(detector.mixtures[0].components) == 6
    assert dpm.evaluate(detector, scenes).map > 0.6


TRAIN_UNTIL_KILLED = """
import os, signal, sys
import dpm
from dpm.training.course import Course
from helpers import QUICK

scenes, out, rounds = sys.argv[1:]
save = Course.save

def save_and_die(course, path):
    save(course, path)
    if len(course.report.rounds) >= int(rounds):
        os.kill(os.getpid(), signal.SIGKILL)

Course.save = save_and_die
dpm.train(scenes, QUICK, classes=["cart"], device="cpu", out=out)
"""


@pytest.mark.parametrize("rounds", [1, 4])
def test_a_killed_run_resumes_to_the_same_model(weights, scenes, tmp_path, caplog, rounds):
    command = [sys.executable, "-c", TRAIN_UNTIL_KILLED, scenes, tmp_path, str(rounds)]
    assert subprocess.run(command, cwd=Path(__file__).parent).returncode == -signal.SIGKILL
    with caplog.at_level(logging.INFO):
        resumed = dpm.train(scenes, CART, out=str(tmp_path))
    assert f"resuming after {rounds} rounds" in caplog.text
    assert resumed.fingerprint() == dpm.load(weights, classes=["cart"], device="cpu").fingerprint()
    with pytest.raises(dpm.InputError, match="overwrite=true"):
        dpm.train(scenes, CART, out=str(tmp_path))


@pytest.mark.parametrize("change", ["nothing", "settings", "labels", "pixels"])
def test_a_stale_checkpoint_is_never_used(tmp_path, caplog, change):
    scenes, settings = write_scenes(tmp_path / "data", 8, 0), replace(CART, out=str(tmp_path / "out"))

    def stop_at(stage):
        def progress(description, done, total):
            if description.startswith(stage):
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            dpm.train(scenes, settings, progress=progress)

    stop_at("mixture")
    if change == "settings":
        settings = replace(settings, mirror=False)
    elif change == "labels":
        labels = scenes / "Annotations/0000.xml"
        labels.write_text(labels.read_text().replace("<difficult>0", "<difficult>1", 1))
    elif change == "pixels":
        Image.fromarray(photo(9)).save(scenes / "JPEGImages/0003.jpg")
    with caplog.at_level(logging.INFO):
        stop_at("mixture")
    assert ("resuming" in caplog.text, "Ignoring checkpoints" in caplog.text) == (
        change == "nothing",
        change != "nothing",
    )


def test_five_boxes_and_none(scenes, caplog):
    carts = [sample for sample in dpm.read_dataset(scenes, "trainval").samples if sample.labels.count("cart") == 1]
    with caplog.at_level(logging.INFO):
        detector = dpm.train(dpm.Dataset(carts[:5], ["cart", "unicorn"]))
    assert detector.classes == ["cart"]
    assert "unicorn has no boxes" in caplog.text
    assert "fixed sigmoid" in caplog.text
    assert dpm.evaluate(detector, scenes).map > 0.8
    with pytest.raises(dpm.InputError, match="no boxes of unicorn"):
        dpm.train(dpm.Dataset(carts[:5], ["cart", "unicorn"]), classes=["unicorn"])


def test_the_cache_keeps_within_its_bytes(scenes, monkeypatch):
    sizes, original = [], trainer.solve
    monkeypatch.setattr(
        trainer, "solve", lambda problem, *rest: sizes.append(problem.examples.nbytes) or original(problem, *rest)
    )
    detector = dpm.train(scenes, CART, mining=replace(CART.mining, cache_memory="8MB"))
    assert 7 << 20 < max(sizes) <= 8 << 20
    assert dpm.evaluate(detector, scenes).map > 0.8
    with pytest.raises(dpm.InputError, match="needs a cache of"):
        dpm.train(scenes, CART, memory="1MB")


def marks(folder, width, height, count, seed, image_size=(200, 160)):
    """Images that each show one letter F, which is not its own mirror image, filling a box of that size."""
    random, samples = np.random.default_rng(seed), []
    for index in range(count):
        image = Image.fromarray(random.integers(140, 255, (10, 12, 3), np.uint8)).resize(image_size)
        x, y = random.integers(0, np.subtract(image_size, (width, height)) + 1)
        for right, top, bottom in ((0.3, 0, 1), (1, 0, 0.2), (0.8, 0.4, 0.6)):
            ImageDraw.Draw(image).rectangle(
                [x, y + top * height, x + right * width - 1, y + bottom * height - 1], "black"
            )
        image.save(folder / f"{seed}-{index}.png")
        samples.append(dpm.Sample(folder / f"{seed}-{index}.png", [[x, y, x + width, y + height]], ["mark"]))
    return dpm.Dataset(samples)


@pytest.mark.parametrize("size", [(9, 140), (180, 12), (10, 10), (20, 22), (200, 160)], ids=str)
def test_thin_small_and_image_filling_boxes(tmp_path, size):
    detector = dpm.train(marks(tmp_path, *size, 10, seed=0), QUICK)
    assert dpm.evaluate(detector, marks(tmp_path, *size, 6, seed=1)).map > 0.9


def test_large_photos_train_at_a_smaller_size(tmp_path):
    detector = dpm.train(marks(tmp_path, 500, 600, 6, 0, (1600, 1200)), QUICK.using(model="rigid"))
    assert dpm.evaluate(detector, marks(tmp_path, 500, 600, 3, 1, (1600, 1200))).map > 0.9


def test_without_mirror_a_reflection_scores_lower(tmp_path):
    detector = dpm.train(marks(tmp_path, 60, 80, 10, seed=0), QUICK, mirror=False)
    image = np.asarray(Image.open(marks(tmp_path, 60, 80, 1, seed=1).samples[0].path))
    upright, reflected = detector([image, image[:, ::-1]], threshold=-9)
    assert upright.scores[0] > reflected.scores[0] + 0.3


def test_rigid_from_crops_reports_the_objects_box(tmp_path):
    for folder in ("mark", "background", "test"):
        (tmp_path / folder).mkdir()
    for index, sample in enumerate(marks(tmp_path, 48, 72, 12, seed=0).samples):
        padded = np.pad(Image.open(sample.path), ((30, 30), (30, 30), (0, 0)), "edge")
        x, y = sample.boxes[0, :2].astype(int)
        Image.fromarray(padded[y : y + 132, x + 6 : x + 102]).save(tmp_path / f"mark/{index}.png")
        Image.fromarray(photo(index)).save(tmp_path / f"background/{index}.png")
    settings = replace(QUICK.using(model="rigid"), margin=[24, 30], negatives=str(tmp_path / "background"))
    detector, test = dpm.train(tmp_path / "mark", settings), marks(tmp_path / "test", 48, 72, 5, seed=1)
    assert (detector.classes, detector.mixtures[0].part_count) == (["mark"], 0)
    for sample in test.samples:
        assert dpm_kernels.iou(detector(sample.path, -9).boxes[0].cpu(), torch.from_numpy(sample.boxes[0])) > 0.7
    with pytest.raises(dpm.InputError, match="needs negatives="):
        dpm.train(tmp_path / "mark", settings, negatives=None)


@pytest.fixture
def every_window():
    ops = dpm_kernels.select("cpu")
    scorer = Scorer([random_mixture(0, sizes=((5, 8),), mirror=False, margin=(1.0, 0.5))], ops, 4)
    pyramids = pyramid.build([torch.from_numpy(photo(0))], scorer.scales, ops, torch.float32)
    return scorer, pyramids, scorer.above(scorer.everywhere(pyramids), torch.tensor([-99.0]))


@pytest.mark.parametrize("overlap", [0.5, 0.7])
def test_the_latent_search_equals_a_search_of_every_window(every_window, overlap):
    scorer, pyramids, windows = every_window
    random = np.random.default_rng(0)
    corner = random.uniform(-40, 150, (60, 2))
    boxes = np.hstack([corner, corner + random.uniform(45, 250, (60, 1)) * [1, 0.5] + [0, 25]]).clip(0, [240, 180] * 2)
    boxes[0] = 0, 20, 240, 160
    learner = StarLearner("thing", Truth(np.zeros(60, int), boxes, None, None), None, None, None)
    found = best_matches(scorer, learner, np.arange(60), np.array([0]), pyramids, overlap)
    expected, whole = {}, scorer.boxes(windows)
    for index, box in enumerate(torch.from_numpy(boxes).float()):
        candidates = whole if dpm_kernels.area(box) >= 0.7 * 240 * 180 else clip(whole, torch.tensor([[180, 240]]))
        if (close := dpm_kernels.iou(candidates, box) >= overlap).any():
            expected[index] = windows.score[close].max().item()
    assert len(expected) > 20
    assert dict(zip(found.box.tolist(), found.windows.score.tolist())) == pytest.approx(expected, abs=1e-4)


def test_mining_keeps_away_from_objects_and_ignored_regions(every_window):
    scorer, pyramids, windows = every_window
    sample = dpm.Sample("a", [[10, 10, 100, 60], [110, 20, 240, 180]], ["a", "a"], difficult=[False, True])
    truth, labelled = truth_of([sample], ["a"])["a"], torch.from_numpy(sample.boxes)
    negatives = scorer.boxes(windows)[_is_background(scorer, windows, truth, np.array([0]), pyramids, 0.3)]
    assert 0.25 < dpm_kernels.iou(negatives, labelled[0]).max() < 0.3
    assert (dpm_kernels.intersection(negatives, labelled[1]) / dpm_kernels.area(negatives)).max() <= 0.5
    assert not _is_background(scorer, windows, truth, np.array([0]), pyramids, None).any()


def test_a_loophole_cannot_fill_an_images_quota(every_window):
    scorer, pyramids, windows = every_window
    overhanging = (windows.cell < 0).any(1)
    learner = SimpleNamespace(layout=SimpleNamespace(sizes=[(5, 8)], design=SimpleNamespace(mirror=False)))
    taken = _hardest_of_each_kind(
        scorer, windows._replace(score=windows.score + 9 * overhanging), learner, pyramids, 20
    )
    assert (len(taken), overhanging[taken].sum()) == (20, 10)


def test_crowded_objects_get_a_suppression_that_they_survive():
    def first_rule(stride):
        boxes = np.array([[x, 0, x + 40, 80] for x in range(0, 10 * stride, stride)], float)
        return choose_max_iou(Truth(np.zeros(10, int), boxes, None, None), np.arange(10))

    assert [first_rule(stride) for stride in (40, 18, 12)] == [0.3, 0.4, 0.55]


def test_examples_are_turned_to_face_one_way():
    generator = torch.Generator().manual_seed(0)
    features = torch.rand(4, 6, 32, generator=generator) + 2 * torch.rand(40, 4, 6, 32, generator=generator)
    turned = torch.arange(40) % 3 == 0
    features[turned] = dpm_kernels.mirror(features[turned])
    assert (facing(features, np.random.default_rng(0)) == turned).float().mean().item() in (0, 1)

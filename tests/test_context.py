"""Context rescoring."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import dpm
from dpm.detection.context import OWN, RELATIONS, Context, features
from dpm.evaluation.precision import Guesses
from dpm.evaluation.saved import write_devkit
from helpers import assert_same, photo, random_mixture

MIXTURES = [random_mixture(seed, name) for seed, name in enumerate(["boat", "sail", "cow"])]


@pytest.fixture
def saved(tmp_path):
    weights = torch.randn(3, OWN + 3 * RELATIONS, generator=torch.Generator().manual_seed(0))
    dpm.Detector(MIXTURES, Context(weights)).save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_features_see_only_other_detections_of_the_same_image():
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 9], [5, 5, 15, 15], [50, 50, 60, 60], [0, 0, 10, 10]])
    confidence = torch.tensor([0.9, 0.4, 0.3, 0.6, 0.99])
    image, label = torch.tensor([0, 0, 0, 0, 1]), torch.tensor([0, 1, 2, 2, 1])
    inputs = features(image, label, confidence.logit(), boxes, torch.full((2, 2), 100), 3)[:, OWN:]
    torch.testing.assert_close(inputs[0].view(3, 3) ** 2, torch.tensor([[0, 0.4, 0.6], [0, 0.4, 0.3], [0, 0.4, 0]]))
    assert not inputs[4].any()


def test_scores_confidences_and_thresholds_are_the_rescored_ones(saved):
    plain, rescored = dpm.load(saved), dpm.load(saved, context=True)
    every, shown = rescored(photo(0), rescored.floors), rescored(photo(0))
    assert sorted(every.boxes.tolist()) == sorted(plain(photo(0), plain.floors).boxes.tolist())
    assert 0 < len(shown) < len(every)
    assert_same(shown, every[every.scores > 0])
    torch.testing.assert_close(every.confidences, every.scores.sigmoid())
    assert_same(rescored([photo(1), photo(2, (4, 4)), photo(0)])[2], shown)
    assert not len(rescored(photo(2, (4, 4))))


def test_some_classes_keep_the_context_of_all(saved):
    every = dpm.load(saved, context=True)(photo(0), -99)
    for detector in (dpm.load(saved, context=True, classes=["cow"]), dpm.load(saved, context=True).select(["cow"])):
        found = detector(photo(0), -99)
        assert_same(found, every[every.labels == 2])
        assert (detector.classes, set(found.labels.tolist())) == (["cow"], {0})


def test_joining_drops_the_context(saved, tmp_path):
    dpm.Detector([random_mixture(9, "other")]).save(tmp_path / "other.safetensors")
    with pytest.raises(dpm.InputError, match="no context"):
        dpm.load(tmp_path, context=True)


def test_fitting_learns_that_sails_go_with_boats(tmp_path):
    random, samples, rows = np.random.default_rng(0), [], {name: [] for name in ("boat", "sail", "cow")}
    for image in range(200):
        Image.new("RGB", (100, 100)).save(tmp_path / f"{image}.png")
        present = ["boat", "sail"] if image % 2 else ["cow"]
        boxes = {"boat": [10, 60, 90, 90], "sail": [40, 5, 60, 55], "cow": [20, 20, 80, 80]}
        samples.append(dpm.Sample(tmp_path / f"{image}.png", [boxes[name] for name in present], present))
        for name, own in rows.items():  # the sail's own score says nothing
            own.append((image, boxes[name], random.normal(-0.6 + (name in present and name != "sail"), 0.2)))
    guesses = {name: Guesses(*map(np.array, zip(*own))) for name, own in rows.items()}
    write_devkit(tmp_path / "found", guesses, samples, "val")
    weights = dpm.fit_context(dpm.Detector(MIXTURES), dpm.Dataset(samples), tmp_path / "found")._rescorer.weights
    anywhere, touching, _ = weights[1, OWN:].view(RELATIONS, 3)
    assert anywhere[0] > 1
    assert anywhere[2] + touching[2] < -1


def test_the_command(cli, weights, scenes):
    shutil.copy(weights, "plain.safetensors")
    assert cli("evaluate", f"data={scenes}", "weights=plain.safetensors", "context=true")[0] == 2
    assert cli("context", f"data={scenes}", "weights=plain.safetensors")[0] == 0
    assert cli("evaluate", f"data={scenes}", "weights=runs/context/model.safetensors", "context=true")[0] == 0
    assert json.loads(Path("runs/evaluate/metrics.json").read_text())["map"] > 0.9
    assert cli("context", f"data={scenes}", "weights=plain.safetensors")[0] == 2

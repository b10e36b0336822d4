"""Training, saving and cross-validating both classifiers, and the data that they read."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import dpm
from backends import ALL, FAST
from dpm.training.classifiers import Described

SMALL = {
    "correlatons": {"words": 24, "ring_words": 6, "correlatons": 12, "radii": [1, 3, 6, 12], "scales": [0.8]},
    "pyramid_match": {"branches": 4, "depth": 2, "patch_sizes": [16], "stride": 6},
}
CORRELATONS, PYRAMID = (
    dpm.CorrelatonSettings(**SMALL["correlatons"]),
    dpm.PyramidMatchSettings(**SMALL["pyramid_match"]),
)
NAMES = ["<b>$\\x$", "dots", "rows"]


def texture(label, seed):
    random, (y, x) = np.random.default_rng([label, seed]), np.indices((48, 56)) + seed
    pattern = (np.sin(x / 2), np.sin(x / 2) * np.sin(y / 2), np.sin(y / 2))[label]
    return (128 + 80 * pattern[..., None] + random.normal(0, 10, (48, 56, 3))).clip(0, 255).astype(np.uint8)


def examples(seeds):
    return [texture(label, seed) for seed in seeds for label in range(3)], NAMES * len(seeds)


def options(model):
    return [f"model={model}", *(f"{name}={str(value).replace(' ', '')}" for name, value in SMALL[model].items())]


@pytest.fixture
def folders(tmp_path):
    for index, (image, name) in enumerate(zip(*examples(range(7)))):
        path = tmp_path / "set" / ("train" if index < 15 else "test") / name / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).convert("L" if index % 2 else "RGB").save(path)
    (tmp_path / "set/train/dots/Thumbs.db").write_text("stray")
    shutil.copytree(tmp_path / "set/train/dots", tmp_path / "set/train/.ipynb_checkpoints")
    return tmp_path / "set"


@pytest.mark.parametrize(
    "settings",
    [
        CORRELATONS,
        replace(CORRELATONS, features="words", classifier="gaussian", merged_words=0),
        replace(CORRELATONS, rings="circular", merged_words=8, C=[1, 10]),
        PYRAMID,
        replace(PYRAMID, samplers=["random", "harris_affine"], random_count=60, spatial_levels=1, mirror=True),
        replace(PYRAMID, bins="uniform", depth=3),
    ],
    ids=range(6),
)
def test_a_classifier_learns_and_its_file_is_whole(settings, tmp_path):
    classifier, (images, _) = dpm.Classifier.fit(*examples(range(4)), settings), examples([8, 9])
    assert classifier(images).labels.tolist() == [0, 1, 2] * 2
    classifier.save(tmp_path / "model.safetensors")
    loaded = dpm.load(tmp_path / "model.safetensors")
    assert (loaded.classes, loaded.settings) == (NAMES, settings)
    torch.testing.assert_close(loaded(images[4]).scores[0], classifier(images).scores[4], atol=1e-4, rtol=0)


@pytest.mark.parametrize("runtime", FAST)
@pytest.mark.parametrize("settings", [CORRELATONS, PYRAMID], ids=SMALL)
def test_boxes_masks_and_awkward_regions(settings, runtime):
    images, labels = examples(range(4))
    flat, mask = np.zeros((48, 56, 3), np.uint8), np.zeros((48, 112), bool)
    classifier = dpm.Classifier.fit([*images, flat], [*labels, "single"], replace(settings, **runtime))
    mask[:, 56:] = True
    both = np.hstack([texture(1, 8), texture(2, 8)])
    assert classifier(both, [[0, 0, 56, 48], mask]).labels.tolist() == [1, 2]
    assert classifier([both, flat, flat[:1, :1]], [[[3, 3, 4, 4]], None, None]).scores.isfinite().all()
    with pytest.raises(dpm.InputError, match="region 1 is empty"):
        classifier(both, [mask, mask & False])


@pytest.mark.parametrize("runtime", ALL)
@pytest.mark.parametrize("settings", [replace(CORRELATONS, scales=[], mirror=False), PYRAMID], ids=SMALL)
def test_every_backend_gives_the_same_scores(settings, runtime, tmp_path):
    classifier, images = dpm.Classifier.fit(*examples(range(2)), settings), [texture(1, 8)[:30], texture(2, 8)[:, :25]]
    classifier.save(tmp_path / "model.safetensors")
    scores = dpm.load(tmp_path / "model.safetensors", **runtime)(images).scores
    torch.testing.assert_close(scores.cpu(), classifier(images).scores.cpu(), atol=2e-2, rtol=0)


def test_correlatons_tell_apart_what_words_cannot():
    def checks(side, seed):
        y, x = np.indices((48, 48)) + seed
        return (x // side + y // side) % 2

    grams = [dpm.correlogram(checks(side, seed), [1, 3, 6]) for seed in range(3) for side in (2, 12)]
    counts = dpm.Correlatons.fit(grams, count=4).transform(grams).cpu()
    assert (counts[0] == counts[2]).all()
    assert counts[0] @ counts[1] == 0


def test_merging_joins_the_words_that_mean_the_same():
    random, labels = np.random.default_rng(0), np.arange(90) % 3
    histograms = np.array(
        [random.multinomial(300, random.dirichlet(np.where(np.arange(9) % 3 == own, 3, 0.3))) for own in labels]
    )
    assert dpm.Merging.fit(histograms, labels, 3).merged.tolist() == [0, 1, 2] * 3


@pytest.mark.parametrize("settings", [replace(CORRELATONS, merged_words=5), replace(PYRAMID, C=[0.1, 10])], ids=SMALL)
def test_no_held_out_label_reaches_the_fit(folders, settings):
    described = Described(dpm.read_dataset(folders, task="regions"), settings, lambda *news: None)
    [held], known = described.folds(4)[:1], described.examples
    other = known._replace(label=np.where(held, (known.label + 1) % 3, known.label))
    kernel = described.method.shared_kernel(described.descriptions)
    assert torch.equal(
        *(described.method.held_out_scores(described.descriptions, own, 3, held, kernel) for own in (known, other))
    )
    assert not set(known.image[held]) & set(known.image[~held])


@pytest.mark.parametrize("model", SMALL)
def test_the_commands(cli, folders, model):
    weights = "weights=runs/train/model.safetensors"
    assert cli("train", f"data={folders}", *options(model))[0] == 0
    assert "<b>" not in Path("runs/train/report.html").read_text()
    assert cli("crossval", f"data={folders}", "folds=loo", *options(model))[0] == 0
    shutil.rmtree(folders / "train")
    assert cli("evaluate", f"data={folders}", weights)[0] == 0
    for command, count in (("crossval", 15), ("evaluate", 6)):
        metrics = json.loads(Path(f"runs/{command}/metrics.json").read_text())
        assert (metrics["accuracy"], metrics["mean_class_accuracy"], metrics["examples"]) == (1, 1, count)
        assert Path(f"runs/{command}/confusion.png").exists()

    (folders / "test/broken.png").write_text("no")
    status, text = cli("classify", f"source={folders}/test", weights)
    entries = json.loads(Path("runs/classify/predictions.json").read_text())
    assert (status, "broken.png" in text, len(entries)) == (1, True, 6)
    assert all(entry["file_name"].startswith(entry["label"]) for entry in entries)
    assert cli("show", weights, f"source={folders}/test/dots/16.png")[0] == 0
    assert len(list(Path("runs/show").glob("*.png"))) == 2
    assert "use dpm classify" in cli("detect", "source=.", weights)[1]


def test_an_unreadable_image_is_named_and_training_goes_on(cli, folders):
    (folders / "train/dots/phone.jpg").write_text("no")
    status, text = cli("train", f"data={folders}", *options("pyramid_match"))
    assert (status, "phone.jpg" in text, "phone.jpg" in Path("runs/train/train.log").read_text()) == (1, True, True)
    assert "model=pyramid_match" in cli("train", f"data={folders}", "out=boxes")[1]


@pytest.mark.parametrize("settings", [replace(CORRELATONS, max_side=56), replace(PYRAMID, max_side=56)], ids=SMALL)
def test_large_photos_are_shrunk_and_torchs_modes_change_nothing(settings):
    classifier, large = dpm.Classifier.fit(*examples(range(4)), settings), texture(2, 8).repeat(20, 0).repeat(20, 1)
    expected = classifier(large)
    assert expected.labels.tolist() == [2]
    with torch.inference_mode(), torch.autocast(expected.scores.device.type):
        assert torch.equal(classifier(large).scores, expected.scores)


def test_the_study(cli, folders):
    pytest.importorskip("cv2")
    for seed, path in enumerate(folders.glob("train/dots/*.png")):
        blobs = np.random.default_rng(seed).integers(0, 2, (8, 8), np.uint8) * 255
        Image.fromarray(blobs.repeat(10, 0).repeat(10, 1)).save(path)
    assert cli("crossval", f"data={folders}", "experiment=sampling", "depth=2")[0] == 0
    metrics = json.loads(Path("runs/crossval/metrics.json").read_text())
    assert list(metrics["variants"]) == ["dense", "harris_affine", "harris_affine+mser"]
    assert all(own["folds"] == 15 and own["regions_an_image"] > 0 for own in metrics["variants"].values())
    assert (len(list(Path("runs/crossval").glob("confusion-*.png"))), "always_wrong" in metrics) == (3, True)


def test_masks_in_every_form_give_the_same_regions(tmp_path):
    index = np.zeros((48, 56), np.uint8)
    index[5:30, 10:40], index[30:, :20] = 1, 2
    colours = np.array([[0, 0, 0], [128, 0, 0], [0, 128, 0], [9, 9, 9]], np.uint8)

    def save(pixels, name, palette=None):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(pixels)
        if palette is not None:
            image.putpalette(palette.tobytes())
        image.save(tmp_path / name)

    for name in ("msrc/Images/a.bmp", "voc/JPEGImages/a.jpg", "own/images/a.png", "coco/a.png"):
        save(texture(0, 0), name)
    save(colours[index], "msrc/GroundTruth/a_GT.bmp")
    save(index, "voc/SegmentationClass/a.png", colours)
    save(index, "own/masks/a.png")
    (tmp_path / "own/classes.txt").write_text("background\nant\nbee\n")
    shapes = [
        {"image_id": 1, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1],
         "segmentation": [[x1, y1, x2, y1, x2, y2, x1, y2]]}
        for label, (x1, y1, x2, y2) in enumerate([(10, 5, 40, 30), (0, 30, 20, 48)])
    ]  # fmt: skip
    categories = [{"id": 0, "name": "ant"}, {"id": 1, "name": "bee"}]
    document = {"images": [{"id": 1, "file_name": "a.png"}], "annotations": shapes, "categories": categories}
    (tmp_path / "coco/labels.json").write_text(json.dumps(document))

    expected = {"msrc": "building grass", "voc": "aeroplane bicycle", "own": "ant bee", "coco": "ant bee"}
    for folder, names in expected.items():
        [sample] = dpm.read_dataset(tmp_path / folder, task="regions").samples
        masks = dict(zip(sample.labels, sample.masks))
        assert np.array_equal(sum(label * masks[name]() for label, name in enumerate(names.split(), 1)), index)

    index[0] = 3
    save(colours[index], "msrc/GroundTruth/a_GT.bmp")
    [problem] = dpm.read_dataset(tmp_path / "msrc", task="regions").problems
    assert "a_GT.bmp" in problem
    assert "colour (9, 9, 9)" in problem

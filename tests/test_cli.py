"""The commands, as a user runs them."""

import errno
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO

import dpm
from dpm.cli import schemas
from dpm.cli.main import COMMANDS
from dpm.cli.options import parse
from dpm.settings import subset
from helpers import QUICK

HOSTILE = "../<b>[red]$\\x$ ${oc.env:HOME}"


@pytest.fixture
def photos(scenes, tmp_path):
    folder = tmp_path / "my photos=(1), [ü] 5%"
    for index, name in enumerate(["a.jpg", "a.png", "a.png.jpg", "sub/a.jpg", "b.c.JPG"]):
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(scenes / f"JPEGImages/003{index}.jpg", folder / name)
    return folder


def test_detect(cli, weights, photos):
    (photos / "[red]broken.jpg").write_text("no")
    for _ in range(2):  # the second run must not take the first one's pictures for input
        status, text = cli("detect", f"source={photos}", f"weights={weights}", f"out={photos}/found")
        assert status == 1
        assert "[red]broken.jpg: not an image" in text
        coco = COCO(photos / "found/detections.json")
        assert len(coco.imgs) == len(list((photos / "found/images").rglob("*.[jJ]*"))) == 5
    [image] = [key for key, entry in coco.imgs.items() if entry["file_name"] == "sub/a.jpg"]
    expected = dpm.load(weights)(photos / "sub/a.jpg").to("cpu")
    x, y, width, height = np.array([each["bbox"] for each in coco.imgToAnns[image]]).T
    np.testing.assert_allclose(np.c_[x, y, x + width, y + height], expected.boxes, atol=0.01)
    drawn, plain = (np.asarray(Image.open(folder / "sub/a.jpg"), int) for folder in (photos / "found/images", photos))
    assert np.abs(drawn - plain)[round(y[0] + height[0]) - 1, round(x[0]) : round(x[0] + width[0])].mean() > 20


def test_detect_never_writes_over_images(cli, weights, photos):
    shutil.copytree(photos, "set/images")
    status, text = cli("detect", "source=set/images", f"weights={weights}", "out=set")
    assert status == 2
    assert "choose another out=" in text
    assert Path("set/images/a.jpg").read_bytes() == (photos / "a.jpg").read_bytes()


def test_a_stopped_detection_resumes(weights, photos, tmp_path, monkeypatch):
    detector, out = dpm.load(weights), tmp_path / "out"

    def stop(description, done, total):
        if done == 2:
            raise KeyboardInterrupt

    dpm.detect_folder(detector, photos, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        dpm.detect_folder(detector, photos, out, progress=stop)
    assert not (out / "detections.json").exists()
    [journal] = out.glob(".unfinished*")
    journal.write_bytes(journal.read_bytes() + b'[[1, 2], "cut sho')
    read, original = [], dpm.data.images.read_image
    monkeypatch.setattr("dpm.models.detector.read_image", lambda path: read.append(path) or original(path))
    assert dpm.detect_folder(detector, photos, out).images == 5
    assert len(read) == 3
    assert (out / "detections.json").read_text() == (tmp_path / "whole/detections.json").read_text()


def test_a_full_disk_leaves_the_old_result(cli, weights, photos, monkeypatch):
    command = ("detect", f"source={photos}", f"weights={weights}", "draw=false", "out=out")
    assert cli(*command)[0] == 0
    before = Path("out/detections.json").read_text()

    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copyfileobj", full)
    assert cli(*command, "threshold=-1") == (2, "dpm: [Errno 28] No space left on device\n")
    assert Path("out/detections.json").read_text() == before
    assert [path.name for path in Path("out").glob("*.json")] == ["detections.json"]


@pytest.mark.parametrize("form", ["voc", "yolo"])
def test_exported_labels_read_back(cli, weights, photos, form):
    shutil.copytree(photos, "set/images")
    command = ("detect", "source=set/images", f"weights={weights}", "draw=false", f"export={form}", "out=set")
    assert cli(*command)[0] == 0
    dataset, detector = dpm.read_dataset("set"), dpm.load(weights)
    assert (len(dataset), list(dataset.problems)) == (5, [])
    for sample in dataset.samples:
        np.testing.assert_allclose(sample.boxes, detector(sample.path).boxes.cpu(), atol=0.51)
    assert cli(*command)[0] == 2


@pytest.mark.parametrize("metric", ["voc07", "voc12", "coco"])
def test_evaluate_a_model_and_its_saved_detections(cli, weights, scenes, metric):
    def scores(*arguments):
        status, text = cli("evaluate", f"data={scenes}", f"metric={metric}", "out=out", *arguments)
        metrics = json.loads(Path("out/metrics.json").read_text())
        assert (status, metrics["metric"], metrics["split"]) == (0, metric, "test")
        assert metric in text
        assert metric in Path("out/table.txt").read_text()
        return metrics["ap"]

    expected = scores(f"weights={weights}")
    assert Image.open("out/precision-recall.png").width > 400
    cli("detect", f"source={scenes}/JPEGImages", f"weights={weights}", "threshold=-1.1", "draw=false")
    assert scores(f"detections=out/results-{metric}") == pytest.approx(expected, abs=1e-3)
    assert scores("detections=runs/detect/detections.json") == pytest.approx(expected, abs=1e-3)


def test_train_names_every_bad_image_first_and_goes_on(cli, scenes):
    shutil.copytree(scenes, "data")
    Path("data/JPEGImages/0001.jpg").write_bytes(Path("data/JPEGImages/0001.jpg").read_bytes()[:2000])
    Path("data/JPEGImages/0002.jpg").unlink()
    status, text = cli(
        "train",
        "data=data",
        "classes=[cart]",
        "model=rigid",
        "recipe.stages.parts.relabelings=1",
        "mining.cache_examples=999",
    )
    log = Path("runs/train/train.log").read_text()
    assert status == 1
    assert max(log.index("0001.jpg"), log.index("0002.jpg")) < log.index("objective")
    assert "no parts" in text
    assert "cache_examples: 999" in Path("runs/train/config.yaml").read_text()


@pytest.mark.parametrize(
    "groups", [{}, {"recipe": "release5"}, {"model": "rigid", "solver": "exact", "mining": "release5"}]
)
def test_configs_mean_the_same_in_python(groups):
    options = parse(schemas.Train, "train", ["data=x", *(f"{group}={name}" for group, name in groups.items())])
    assert subset(options, dpm.TrainSettings) == vars(dpm.TrainSettings(out=options.out).using(**groups))


def test_show_and_inspect(cli, weights, scenes):
    assert cli("show", f"weights={weights}", f"source={scenes}/JPEGImages/0030.jpg")[0] == 0
    assert {path.name for path in Path("runs/show").glob("*.png")} == {
        "explanation.png",
        "model-cart.png",
        "model-figure.png",
    }
    status, text = cli("inspect", f"data={scenes}")
    assert (status, "Read 36 images" in text) == (0, True)
    assert (
        sum(own["boxes"] for own in json.loads(Path("runs/inspect/summary.json").read_text())["classes"].values()) == 72
    )


def test_an_explanation_adds_up_to_the_detection(weights, scenes):
    from dpm.viz.explanation import explain

    detector, path = dpm.load(weights, classes=["cart"], device="cpu"), scenes / "JPEGImages/0030.jpg"
    maps = explain(detector.mixtures[0], dpm.data.images.read_image(path), 10)
    (y, x), template = np.subtract(maps.cell, maps.corner), detector.mixtures[0].components[maps.component]
    assert maps.total[y, x].item() == pytest.approx(detector(path, -9).scores[0].item(), abs=1e-4)
    parts = torch.stack(
        [
            each[2 * maps.cell[0] + 2 + dy :, 2 * maps.cell[1] + 2 + dx :][:9, :9].max()
            for each, (dy, dx) in zip(maps.responses, template.anchors)
        ]
    )
    assert (maps.transformed[:, y, x] - parts).abs().max() < 0.1


def test_names_stay_text(cli, scenes, tmp_path):
    samples = dpm.read_dataset(scenes, "trainval").samples
    renamed = dpm.Dataset(
        [replace(each, labels=[HOSTILE if name == "cart" else name for name in each.labels]) for each in samples]
    )
    dpm.train(renamed, QUICK.using(model="rigid"), classes=[HOSTILE], out="deep/model")
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.feed(Path("deep/model/report.html").read_text())
    assert ("b" in tags, "img" in tags) == (False, True)

    options = ("weights=deep/model/model.safetensors", f"classes={HOSTILE}")
    shutil.copytree(scenes / "JPEGImages", "deep/set/images")
    assert cli("detect", "source=deep/set/images", "export=voc", "draw=false", "out=deep/set", *options)[0] == 0
    assert dpm.read_dataset("deep/set").classes == [HOSTILE]
    status, text = cli("evaluate", "data=deep/set", "out=deep/scores", *options)
    assert (status, "[red]" in text, "not a test split" in text) == (0, True, True)
    assert cli("show", "out=deep/show", *options)[0] == 0
    assert sorted(path.name for path in (tmp_path / "deep").iterdir()) == ["model", "scores", "set", "show"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fly", "no command 'fly'"),
        ("detect", "needs source="),
        ("detect photos", "expected option=value"),
        ("detect source=missing {weights}", "missing: no such file"),
        ("detect source=. {weights}", "no images in ."),
        ("detect source=. treshold=1", "did you mean threshold"),
        ("detect source=. threshold=high", "high"),
        ("detect source=. {weights} classes=[cow]", "no class cow; it has cart, figure"),
        ("detect source=. weights={scenes}/JPEGImages/0000.jpg", "not a torchdpm model"),
        ("detect source=. {weights} device=cuda:99", "device cuda:99"),
        ("detect source=. {weights} memory=lots", "memory must be"),
        ("detect source={scenes} {weights} out={scenes}/JPEGImages/0000.jpg/x", "cannot write"),
        ("evaluate data={scenes} {weights} split=nope", "no split nope; it has test, trainval"),
        ("evaluate data={scenes} {weights} metric=f1", "metric must be"),
        ("evaluate data={scenes} {weights} detections=x", "not both"),
        ("train data=missing", "missing: no such file"),
        ("train data={scenes} classes=[cow]", "no class cow"),
        ("train data={scenes} recipe=best", "no recipe=best"),
        ("train data={scenes} model.part_size=9", "part_size must be"),
        ("train data={scenes} recipe.stages.parts.negatives=soft", "random, hard"),
        ("train data={scenes} C=1", "did you mean recipe.C"),
    ],
)
def test_mistakes_get_one_line_and_status_2(cli, weights, scenes, arguments, cause):
    status, text = cli(*arguments.format(weights=f"weights={weights}", scenes=scenes).split())
    assert (status, text.count("\n")) == (2, 1)
    assert cause in text


@pytest.mark.parametrize("command", COMMANDS)
def test_help(cli, command):
    status, text = cli(command, "--help")
    assert (status, f"\ndpm {command} " in text, "out=runs/" in text) == (0, True, True)


def test_the_scripts_are_the_commands():
    for name in ("train", "detect"):
        result = subprocess.run(
            [sys.executable, Path(__file__).parents[1] / f"{name}.py"], capture_output=True, text=True
        )
        assert (result.returncode, f"dpm {name} needs" in result.stderr) == (2, True)


def test_other_peoples_files_are_not_replaced(cli, scenes):
    for name, command in (("config.yaml", "train"), ("samples.jpg", "inspect")):
        Path(name).write_text("mine")
        status, text = cli(command, f"data={scenes}", "out=.")
        assert (status, name in text, Path(name).read_text()) == (2, True, "mine")

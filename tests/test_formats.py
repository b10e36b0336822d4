"""One set of labels, written in each format in the many ways that tools and people write it, reads back the same."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dpm
from dpm.data.formats import FOR_EVALUATION, FOR_TRAINING, Reading, read_for
from helpers import save_turned

CLASSES = ["no", "traffic light", "café"]
STEMS = ["a", "my photo", "b.v2", "ü (1)", "x=1,[%]"]
WIDTH, HEIGHT = 64, 48


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def blank(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (WIDTH, HEIGHT)).save(path, "PNG")


def random_labels(random):
    def label():
        x, y = random.integers(0, 30, 2).tolist()
        return str(random.choice(CLASSES)), [x, y, x + int(random.integers(3, 30)), y + int(random.integers(3, 18))]

    return {stem: [label() for _ in range(random.integers(stem == "a", 4))] for stem in STEMS}


def pick(random, *options):
    return options[random.integers(len(options))]


def as_text(random, lines):
    ending = pick(random, "\n", "\r\n", " \n\n")
    return pick(random, "", "\ufeff") + ending.join(lines) + pick(random, "", ending)


def xml(objects, size=(WIDTH, HEIGHT), filename="a.png"):
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>{filename}</filename>{stated}{objects}</annotation>"


def bndbox(*corners):
    return (
        "<bndbox>"
        + "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), corners))
        + "</bndbox>"
    )


def write_voc(root, labels, random):
    images, annotations = pick(random, ("JPEGImages", "Annotations"), ("images", "annotations"), (".", "."))
    for stem, own in labels.items():
        blank(root / images / f"{stem}.{pick(random, 'png', 'JPG')}")
        objects = ""
        for name, (x1, y1, x2, y2) in own:
            corners = {"xmin": x1 + 1 if x1 else pick(random, 0, 1), "ymin": y1 + 1, "xmax": x2, "ymax": y2}
            tags = "".join(
                f"<{tag}>{pick(random, '{}', '{:.1f}', ' {} ').format(corners[tag])}</{tag}>"
                for tag in random.permutation(list(corners))
            )
            part = pick(random, "", f"<part><name>head</name>{bndbox(1, 1, 3, 3)}</part>")
            difficult = pick(random, "", "<difficult>0</difficult>")
            objects += f"<object>{part}<name> {name}\n</name>{difficult}<bndbox>{tags}</bndbox></object>"
        text = xml(
            objects, pick(random, (WIDTH, HEIGHT), (0, 0), (999, 10), ("", "")), pick(random, "stale.jpg", "a.png", "")
        )
        encoding = pick(random, "utf-8", "utf-8-sig", "utf-16", "iso-8859-1", "gbk", "utf8")
        write(
            root / annotations / f"{stem}.xml",
            f'<?xml version="1.0" encoding="{encoding.removesuffix("-sig")}"?>{text}'.encode(encoding),
        )
    if images == "JPEGImages" and pick(random, True, False):
        write(root / "ImageSets/Main/train.txt", as_text(random, STEMS))
        write(root / "ImageSets/Main/no_train.txt", "a  1\n")
    return root


def write_coco(root, labels, random):
    folder, file, prefix = pick(
        random,
        ("train2017", "annotations/instances_train2017.json", ""),
        ("train", "train/_annotations.coco.json", ""),
        ("images/default", "annotations/instances_default.json", ""),
        ("images", "result.json", pick(random, "images/", "images\\", "/data/upload/1/")),
    )
    kind, first = pick(random, int, str), pick(random, 0, 1, 50)
    document = {
        "images": [],
        "annotations": [],
        "categories": [{"id": kind(first + 3 * n), "name": name} for n, name in enumerate(CLASSES)],
    }
    document["categories"].append({"id": 999, "name": "parent", "supercategory": "none"})
    for number, (stem, own) in enumerate(labels.items()):
        blank(root / folder / f"{stem}.png")
        document["images"].append(
            {"id": kind(first + 7 * number), "file_name": f"{prefix}{stem}.png"}
            | pick(random, {}, {"width": WIDTH, "height": HEIGHT})
        )
        for name, (x1, y1, x2, y2) in own:
            ids = {"id": 0, "image_id": first + 7 * number, "category_id": first + 3 * CLASSES.index(name)}
            document["annotations"].append(
                ids | {"bbox": [x1, float(y1), x2 - x1, y2 - y1]} | pick(random, {}, {"iscrowd": 0, "area": 5})
            )
    path = write(
        root / file,
        json.dumps(document, ensure_ascii=pick(random, True, False)).encode(pick(random, "utf-8", "utf-8-sig")),
    )
    return pick(random, root, path)


def write_yolo(root, labels, random):
    images, folder, entry = pick(
        random,
        ("images/train", "labels/train", "path: /gone/set\ntrain: images/train"),
        ("train/images", "train/labels", "train: ../train/images"),
        ("images", "labels", ""),
        (".", ".", ""),
    )
    for stem, own in labels.items():
        blank(root / images / f"{stem}.png")
        lines = []
        for name, box in own:
            x1, y1, x2, y2 = np.divide(box, [WIDTH, HEIGHT] * 2)
            values = pick(random, [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1], [x1, y1, x2, y1, (x1 + x2) / 2, y2])
            lines.append(
                pick(random, " ", "\t", "  ").join([str(CLASSES.index(name)), *(f"{value:.6f}" for value in values)])
            )
        if lines or pick(random, True, False):
            write(root / folder / f"{stem}.txt", as_text(random, lines))
    if not entry:
        write(root / pick(random, ".", folder) / "classes.txt", as_text(random, CLASSES))
        return root
    names = pick(
        random, [f"names: [{', '.join(CLASSES)}]"], ["names:", *(f"  {n}: {name}" for n, name in enumerate(CLASSES))]
    )
    return pick(random, root, write(root / "data.yaml", as_text(random, [entry, *names])))


@pytest.mark.parametrize("writer", [write_voc, write_coco, write_yolo])
@pytest.mark.parametrize("seed", range(24))
def test_write_vary_and_read_back(tmp_path, monkeypatch, writer, seed):
    random = np.random.default_rng(seed)
    labels = random_labels(random)
    data = writer(tmp_path / "test set", labels, random)
    write(tmp_path / "test set/Thumbs.db", "clutter")
    monkeypatch.chdir(pick(random, tmp_path, tmp_path / "test set"))
    dataset = read_for(pick(random, data, os.path.relpath(data)), Reading(), FOR_TRAINING)
    assert not dataset.problems
    assert all(sample.path.is_file() for sample in dataset.samples)
    assert {s.path.stem: list(zip(s.labels, s.boxes.round(2).tolist())) for s in dataset.samples} == labels


def test_three_formats_give_one_ap(tmp_path):
    random = np.random.default_rng(3)
    labels = random_labels(random)
    for name in CLASSES:
        rows = [
            (stem, np.add(box, random.normal(0, 1.5, 4)))
            for stem, own in labels.items()
            for label, box in own
            if label == name
        ]
        write(
            tmp_path / f"found/{name}.txt",
            "".join(f"{stem} {random.random()} {' '.join(map(str, box))}\n" for stem, box in rows),
        )
    sets = [writer(tmp_path / writer.__name__, labels, random) for writer in (write_voc, write_coco, write_yolo)]
    first, *others = (dpm.evaluate(tmp_path / "found", dpm.read_dataset(data)).ap for data in sets)
    assert 0 < np.mean(list(first.values())) < 1
    assert others == [pytest.approx(first)] * 2


def one_image(root, objects):
    blank(root / "a.png")
    write(root / "a.xml", xml("".join(f"<object><name>{name}</name>{boxes}</object>" for name, boxes in objects)))
    return dpm.read_dataset(root)


def test_bad_boxes_are_named_and_plain_ones_mended(tmp_path):
    faults = {
        bndbox(9, 9, 9, 20): "is empty",
        bndbox(30, 9, 9, 20): "is inverted",
        bndbox(99, 9, 120, 20): "outside the image",
        bndbox("1,5", 9, 9, 20): "not a number",
        bndbox("nan", 9, 9, 20): "not a number",
        "": "no <bndbox>",
    }
    good = [("Stop sign", bndbox(-5, 2, 99, 20)), ("stop  sign", bndbox(1, 1, 5, 5) + bndbox(7, 7, 9, 9))]
    dataset = one_image(tmp_path, [("stop sign", box) for box in faults] + good)
    assert dataset.classes == ["stop sign"]
    assert dataset.samples[0].boxes.tolist() == [[0, 1, 64, 20], [0, 0, 5, 5], [6, 6, 9, 9]]
    assert len(dataset.problems) == len(faults)
    for number, cause in enumerate(faults.values(), 1):
        assert any(f"a.xml: object {number} " in problem and cause in problem for problem in dataset.problems)
    assert [notice.split(" (")[0] for notice in dataset.notices] == [
        "Class names merged",
        "Boxes clipped to their image",
    ]


def test_single_letters_keep_their_case(tmp_path):
    assert one_image(tmp_path, [(name, bndbox(1, 1, 5, 5)) for name in "aA"]).classes == ["A", "a"]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("drawn_on", ["upright", "raw"])
def test_labels_on_rotated_photos(tmp_path, orientation, drawn_on):
    upright = np.zeros((HEIGHT, WIDTH), np.uint8)
    upright[5:15, 10:40] = 255
    stored = save_turned(upright, tmp_path / "a.png", orientation)
    canvas = stored if drawn_on == "raw" else Image.fromarray(upright)
    x1, y1, x2, y2 = canvas.getbbox()
    write(tmp_path / "a.xml", xml(f"<object><name>a</name>{bndbox(x1 + 1, y1 + 1, x2, y2)}</object>", canvas.size))
    dataset = dpm.read_dataset(tmp_path, orientation="raw" if drawn_on == "raw" and orientation < 5 else "auto")
    assert dataset.samples[0].boxes.tolist() == [[10, 5, 40, 15]]
    assert bool(dataset.notices) == (drawn_on == "upright" and 1 < orientation < 5)


def test_splits(tmp_path):
    def add(folder):
        one_image(tmp_path / folder, [(folder, bndbox(1, 1, 5, 5))])

    def read(preferred, split=None):
        dataset = read_for(tmp_path, Reading(split=split), preferred)
        assert all(sample.path.parent.name == sample.labels[0] for sample in dataset.samples)
        return dataset.classes

    add("test")
    with pytest.raises(dpm.InputError, match="only test images"):
        read(FOR_TRAINING)
    add("other"), add("valid")
    assert (read(FOR_TRAINING), read(FOR_EVALUATION)) == (["other", "valid"], ["test"])
    add("train")
    assert (read(FOR_TRAINING), read((), "val"), read((), "valid"), read((), "trainval")) == (
        ["train"],
        ["valid"],
        ["valid"],
        ["train", "valid"],
    )
    (tmp_path / "test/a.xml").unlink()
    assert read(FOR_EVALUATION) == ["valid"]
    (tmp_path / "valid/a.xml").unlink()
    with pytest.raises(dpm.InputError, match="no test or val split"):
        read(FOR_EVALUATION)


def test_coco_crowds_and_dangling_ids(tmp_path):
    annotations = [
        {"image_id": 1, "category_id": 1, "bbox": [1, 1, 5, 5]} | change
        for change in ({}, {"iscrowd": 1}, {"image_id": 2}, {"category_id": 2}, {"bbox": []})
    ]
    document = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "a"}],
        "annotations": annotations,
    }
    dataset = dpm.read_dataset(write(tmp_path / "set.json", json.dumps(document)))
    assert dataset.samples[0].crowd.tolist() == [False, True]
    assert all(
        cause in problem
        for cause, problem in zip(["image_id 2", "category_id 2", "four numbers"], dataset.problems, strict=True)
    )


LAUGHS = (
    '<!DOCTYPE a [<!ENTITY e0 "ha">'
    + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(11))
    + "]><annotation>&e11;</annotation>"
)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "has no labels"),
        ({"classes.txt": "a", "a.txt": "0 20 20 10 10"}, "a.txt: line 1 is in pixels"),
        ({"classes.txt": "a", "a.txt": "0 0,5 0,5 0,1 0,1"}, "a.txt: line 1 is not a class number"),
        ({"classes.txt": "a", "a.txt": "1 .5 .5 .1 .1"}, "class 1, which has no name"),
        ({"classes.txt": "a".encode("utf-16"), "a.txt": ""}, "classes.txt: is not UTF-8"),
        ({"classes.txt": "a"}, "has a .txt label file"),
        ({"classes.txt": "a", "a.txt": "", "a.xml": xml("")}, "more than one format"),
        ({"data.yaml": "names: " + "[" * 5000}, "not valid YAML"),
        ({"a.xml": "<annotation>"}, "a.xml: Premature end"),
        ({"a.xml": LAUGHS}, "a.xml: .*entity"),
        ({"a.xml": b" " * (17 << 20)}, "a.xml: is larger than the limit"),
        ({"a.json": '{"images": [], "annotations": ' + "[" * 10**6}, "nested too deeply"),
        ({"a.json": '{"images": [], "annotations": []}'}, "'categories' is missing"),
        (
            {"a.json": '{"images": [{"id": 1, "x": 1}, {"id": "1"}], "annotations": [], "categories": []}'},
            "two images have id 1",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(tmp_path, files, cause):
    blank(tmp_path / "a.png")
    for name, content in files.items():
        write(tmp_path / name, content)
    with pytest.raises(dpm.InputError, match=cause):
        dpm.read_dataset(tmp_path)


def test_labels_for_two_images_of_one_name_are_not_guessed(tmp_path):
    one_image(tmp_path / "good", [("a", bndbox(1, 1, 5, 5))])
    write(tmp_path / "b.xml", xml("", filename=""))
    blank(tmp_path / "b.png"), blank(tmp_path / "b.jpg")
    dataset = dpm.read_dataset(tmp_path)
    assert [Path(sample.path).name for sample in dataset.samples] == ["a.png"]
    assert "b.xml: could mean" in dataset.problems[0]


def yolo_set(root, images, **files):
    for image in images:
        blank(root / f"{image}.png")
        write(root / f"{image.replace('images', 'labels')}.txt", "0 .5 .5 .2 .2")
    for name, content in files.items():
        write(root / name.replace("_", "."), content)
    return root


def stems(data, preferred):
    dataset = read_for(data, Reading(), preferred)
    assert all(sample.labels for sample in dataset.samples)
    return [sample.path.stem for sample in dataset.samples]


def test_a_listed_split_that_is_missing_is_not_another_split(tmp_path):
    config = "names: [a]\ntrain: images/train\nval: images/val\ntest: ../test/images"
    assert stems(yolo_set(tmp_path, ["images/train/a", "images/val/b"], data_yaml=config), FOR_EVALUATION) == ["b"]


def test_a_yaml_may_point_at_another_folder(tmp_path):
    other = yolo_set(tmp_path / "other", ["images/train/b", "images/extra/c"])
    config = f"names: [a]\npath: {other}\ntrain: images/train\nval: list.txt"
    home = yolo_set(tmp_path / "home", ["images/train/a"], data_yaml=config, list_txt=f"{other}/images/extra/c.png")
    assert (stems(home, FOR_TRAINING), stems(home, FOR_EVALUATION)) == (["b"], ["c"])


def test_lists_of_darknet_and_cvat_are_splits(tmp_path):
    darknet = yolo_set(
        tmp_path / "d", ["obj/a", "obj/b"], obj_names="a", train_txt="data/obj/a.png", test_txt="data/obj/b.png"
    )
    for stem, subset in (("a", "Train"), ("b", "Test")):
        write(tmp_path / f"v/Annotations/{stem}.xml", xml(f"<object><name>a</name>{bndbox(1, 1, 5, 5)}</object>"))
        write(tmp_path / f"v/ImageSets/Main/{subset}.txt", stem)
    for data in (darknet, tmp_path / "v"):
        assert (stems(data, FOR_TRAINING), stems(data, FOR_EVALUATION)) == (["a"], ["b"])


def test_overlapping_splits_get_a_notice(tmp_path):
    data = yolo_set(tmp_path, ["images/a"], data_yaml="names: [a]\ntrain: images\nval: images")
    assert "also in the training split" in read_for(data, Reading(), FOR_EVALUATION).notices[0]


def test_labels_do_not_move_to_a_namesake_in_another_split(tmp_path):
    one_image(tmp_path / "train", [("a", bndbox(1, 1, 5, 5))])
    write(tmp_path / "train/b.xml", xml("", filename="b.png"))
    blank(tmp_path / "valid/b.png")
    assert {sample.path.parent.name for sample in dpm.read_dataset(tmp_path, "train").samples} == {"train"}


def test_coco_scores_a_box_that_overhangs_as_stated(tmp_path):
    blank(tmp_path / "set/a.png")
    box = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [50, 10, 40, 30], "score": 1}
    document = json.dumps(
        {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 1, "name": "a"}], "annotations": [box]}
    )
    assert dpm.evaluate(
        write(tmp_path / "found.json", document), write(tmp_path / "set/a.json", document), metric="coco"
    ).map == pytest.approx(1)

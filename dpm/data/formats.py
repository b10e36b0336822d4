"""`data=`: telling the format from the layout, and reading one split of it."""

from collections.abc import Sequence
from pathlib import Path

from dpm.data import coco, masks, voc, whole, yolo
from dpm.data.dataset import Dataset
from dpm.data.labels import Collector
from dpm.data.tree import Tree, choose_split, exact_split, split_named
from dpm.errors import listing, log, report_problems, require
from dpm.files import StrPath, as_path
from dpm.settings import Reading, require_choice

FOR_TRAINING, FOR_EVALUATION = ("trainval", "train"), ("test", "val")
CROPS = "crops"
_READERS = {"voc": voc, "coco": coco, "yolo": yolo, "masks": masks, "folders": whole}
_FORMATS_TRIED: dict[str, list[tuple[str, ...]]] = {
    "boxes": [("voc", "coco", "yolo")],
    "keypoints": [("coco",)],
    "regions": [("masks",), ("voc", "coco", "yolo"), ("folders",)],
}
_EXPECTED = {
    "boxes": "no VOC XML, COCO JSON, or YOLO data.yaml or classes.txt",
    "keypoints": "no COCO JSON, which is where keypoints come from",
    "regions": "no folder for each class, no masks, and no VOC, COCO or YOLO files",
}
_BY_SUFFIX = {".xml": "voc", ".json": "coco", ".yaml": "yolo", ".yml": "yolo", ".txt": "yolo", ".names": "yolo"}


def read_dataset(
    data: StrPath,
    split: str | None = None,
    *,
    format: str | None = None,
    orientation: str = "auto",
    task: str = "boxes",
) -> Dataset:
    """The labelled images of one split, or all of them: with `boxes`, `keypoints`, or `regions` to classify."""
    return read_for(data, Reading(split=split, format=format, orientation=orientation), (), task)


def read_for_scoring(data: StrPath | Dataset, reading: Reading, task: str = "boxes") -> Dataset:
    dataset = read_for(data, reading, FOR_EVALUATION, task)
    if dataset is not data and dataset.split in (None, *FOR_TRAINING):
        log.info("These images are not a test split: the figures are too high if the model was trained on them")
    report_problems(dataset.problems, dataset.notices)
    return dataset


def read_for(
    data: StrPath | Dataset,
    reading: Reading,
    preferred: Sequence[str],
    task: str = "boxes",
    margin: Sequence[float] | None = None,
) -> Dataset:
    """Without a split, read the first of `preferred`. With a `margin`, a folder without labels is read as crops."""
    if isinstance(data, Dataset):
        return data
    require_choice("task", task, *_EXPECTED)
    path = as_path(data)
    require(path.exists(), f"{data}: no such file or folder")
    tree, found = _survey(path, [(reading.format,)] if reading.format else _FORMATS_TRIED[task])
    collector = Collector(reading.orientation, task)
    if not found and margin is not None and tree.images:
        named = ((image, tree.root.resolve().name) for image in tree.images)
        return collector.dataset(whole.within_margin(named, margin, collector), None, CROPS)
    if not found and task == "boxes" and not reading.format:
        hint = (
            "For folders of classes, or masks, train model=pyramid_match or model=correlatons, and inspect task=regions"
        )
        require(not _survey(path, _FORMATS_TRIED["regions"])[1], f"{data} has no labels: {_EXPECTED[task]}. {hint}")
    require(found, f"{data} has no labels: {_EXPECTED[task]}")
    require(
        len(found) == 1, f"{data} has labels in more than one format; choose from {listing(list(found))} with format="
    )
    [(name, files)] = found.items()
    reader = _READERS[name]
    if path.is_file() and name != "yolo":
        split, chosen = split_named([path.name]) or split_named([path.parent.name]), files
        wanted = exact_split(reading.split or "")
        require(not (wanted and split) or wanted == split, f"{data} is of split {split}, not {reading.split}")
    else:
        splits = reader.splits(tree, files, collector)
        split, chosen = choose_split(splits, reading.split, preferred, path)
        trained_on = set(splits.get("trainval") or splits.get("train") or ()) if preferred == FOR_EVALUATION else ()
        for item in (item for item in chosen if item in trained_on and split not in FOR_TRAINING):
            collector.notice("Images that are also in the training split", item.name)
    dataset = collector.dataset(reader.read(tree, files, chosen, collector), split, name)
    usable = any(sample.labels for sample in dataset.samples) or (dataset.samples and not dataset.problems)
    require(usable, f"no labels could be read from {data}: {listing(dataset.problems, 1)}")
    return dataset


def _survey(path: Path, tried: Sequence[Sequence[str]]) -> tuple[Tree, dict[str, list[Path]]]:
    """The data set's folder, and the files of each format in it."""
    folder = path if path.is_dir() else path.parent
    tree = Tree(folder)
    if not tree.images and folder.resolve().name.lower() in ("annotations", "labels"):
        tree = Tree(folder.resolve().parent)
        path = path.resolve()
    if path.is_file():
        require(
            path.suffix.lower() in _BY_SUFFIX, f"{path} is not a label file: expected .xml, .json, .yaml or classes.txt"
        )
        return tree, {_BY_SUFFIX[path.suffix.lower()]: [path]}
    for names in tried:
        found = {name: files for name in names if (files := _READERS[name].label_files(tree))}
        if len(found) > 1 and not yolo.has_labels(tree):
            found.pop("yolo", None)  # a list of classes alone
        if found:
            break
    return tree, found

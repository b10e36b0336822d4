"""`data=`: telling the format from the layout, and reading one split of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dpm.data import coco, voc, yolo
from dpm.data.dataset import Dataset
from dpm.data.images import read_header
from dpm.data.labels import ORIENTATIONS, Collector, Label, Labelled
from dpm.data.tree import Tree, choose_split, exact_split, split_named
from dpm.errors import InputError, listing, require
from dpm.files import StrPath, as_path

FOR_TRAINING, FOR_EVALUATION = ("trainval", "train"), ("test", "val")
CROPS = "crops"
_READERS = {"voc": voc, "coco": coco, "yolo": yolo}
_BY_SUFFIX = {".xml": "voc", ".json": "coco", ".yaml": "yolo", ".yml": "yolo", ".txt": "yolo", ".names": "yolo"}


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a data set."""

    split: str | None = None
    """A split's name, or all. Training takes trainval, else train; evaluation test, else val."""
    format: str | None = None
    """voc, coco or yolo, for a folder that holds labels in more than one."""
    orientation: str = "auto"
    """Whether labels on EXIF-rotated photos lie on the upright image or its raw pixels, where no stated size tells."""

    def __post_init__(self) -> None:
        require(self.format in (None, *_READERS), f"format must be one of {listing(list(_READERS))}")
        require(self.orientation in ORIENTATIONS, f"orientation must be one of {listing(ORIENTATIONS)}")


def read_dataset(
    data: StrPath, split: str | None = None, *, format: str | None = None, orientation: str = "auto"
) -> Dataset:
    """The labelled images of one split, or all of them, from VOC, COCO or YOLO files."""
    return read_for(data, Reading(split=split, format=format, orientation=orientation), ())


def read_for(
    data: StrPath, reading: Reading, preferred: Sequence[str], margin: Sequence[float] | None = None
) -> Dataset:
    """Without a split, read the first of `preferred`. With a `margin`, a folder without labels is read as crops."""
    path = as_path(data)
    require(path.exists(), f"{data}: no such file or folder")
    tree, found = _survey(path, reading.format)
    if not found and margin is not None and tree.images:
        return _crops(tree, margin)
    require(found, f"{data} has no labels: no VOC XML, COCO JSON, or YOLO data.yaml or classes.txt")
    require(
        len(found) == 1, f"{data} has labels in more than one format; choose from {listing(list(found))} with format="
    )
    [(name, files)] = found.items()
    reader, collector = _READERS[name], Collector(reading.orientation)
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


def _survey(path: Path, only: str | None) -> tuple[Tree, dict[str, list[Path]]]:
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
    found = {name: reader.label_files(tree) for name, reader in _READERS.items() if only in (None, name)}
    if len([files for files in found.values() if files]) > 1 and not yolo.has_labels(tree):
        found.pop("yolo")  # a list of classes alone
    return tree, {name: files for name, files in found.items() if files}


def _crops(tree: Tree, margin: Sequence[float]) -> Dataset:
    """Each image shows one object within the margin. The folder's name is the class."""
    collector, (x, y), name = Collector("upright"), margin, tree.root.resolve().name
    crops = []
    for path in tree.images:
        try:
            width, height = read_header(path).upright_size
            crops.append(
                Labelled(path, path, [Label(name, (x, y, width - x, height - y), "the box within the margin")])
            )
        except InputError as error:
            collector.problems.append(str(error))
    return collector.dataset(crops, None, CROPS)

"""`data=`: telling the format from the layout, and reading one split of it."""

from collections.abc import Sequence
from pathlib import Path

from dpm.data import voc
from dpm.data.dataset import Dataset
from dpm.data.labels import Collector, Label, Labelled
from dpm.data.images import read_header
from dpm.data.tree import Tree, choose_split
from dpm.errors import InputError, listing, require
from dpm.files import StrPath

FOR_TRAINING, FOR_EVALUATION = ("trainval", "train"), ("test", "val")


def read_dataset(data: StrPath, split: str | None = None, *, preferred: Sequence[str] = ()) -> Dataset:
    """Read labelled images. With no `split`, that is the first of `preferred` that exists, or everything."""
    return _read(_tree(data), split, preferred)


def read_training_data(data: StrPath, split: str | None, margin: Sequence[float] | None) -> Dataset:
    """A labelled data set, or a folder of crops that each show one object within a margin."""
    tree = _tree(data)
    if tree.with_suffix(".xml") or not tree.images:
        return _read(tree, split, FOR_TRAINING)
    collector, (x, y) = Collector("upright"), margin or (0, 0)
    crops = []
    for path in tree.images:
        try:
            width, height = read_header(path).upright_size
            crops.append(Labelled(path, path, [Label(tree.root.resolve().name, (x, y, width - x, height - y), "the box within the margin")]))
        except InputError as error:
            collector.problems.append(str(error))
    return collector.dataset(crops, None, "crops")


def _tree(data: StrPath) -> Tree:
    path = Path(data).expanduser()
    require(path.exists(), f"{data}: no such file or folder")
    return Tree(path)


def _read(tree: Tree, split: str | None, preferred: Sequence[str]) -> Dataset:
    require(tree.with_suffix(".xml"), f"{tree.root} has no VOC annotations")
    collector = Collector()
    split, files = choose_split(voc.splits(tree, collector), split, preferred, tree.root)
    dataset = collector.dataset(voc.read(tree, files, collector), split, voc.NAME)
    require(len(dataset), f"no labelled image could be read from {tree.root}: {listing(dataset.problems, 1)}")
    return dataset

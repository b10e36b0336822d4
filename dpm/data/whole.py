"""Images that are their own label: a folder for each class, or one folder of crops."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from dpm.data.images import read_header
from dpm.data.labels import Collector, Label, Labelled
from dpm.data.tree import Tree, exact_split
from dpm.errors import InputError


def label_files(tree: Tree) -> list[Path]:
    return [path for path in tree.images if path.parent != tree.root]


def _places(files: Sequence[Path]) -> dict[Path, tuple[str | None, str]]:
    """The split and class of each folder. `train/` is a split only if classes lie beneath it."""
    folders = {path.parent for path in files}
    shared = len(Path(os.path.commonpath(list(folders))).parts) - (len(folders) == 1)
    places = {}
    for folder in folders:
        first, *rest = folder.parts[shared:] or [folder.name]
        places[folder] = (exact_split(first), rest[0]) if rest and exact_split(first) else (None, first)
    return places


def splits(tree: Tree, files: list[Path], collector: Collector) -> dict[str | None, list[Path]]:
    places = _places(files)
    result: dict[str | None, list[Path]] = defaultdict(list)
    for path in tree.images:
        if path.parent in places:
            result[places[path.parent][0]].append(path)
        else:
            collector.notice("Images in no class's folder, which are not used", path.name)
    return result


def read(tree: Tree, files: list[Path], chosen: list[Path], collector: Collector) -> Iterator[Labelled]:
    places = _places(files)
    return within_margin(((path, places[path.parent][1]) for path in chosen), (0, 0), collector)


def within_margin(
    images: Iterable[tuple[Path, str]], margin: Sequence[float], collector: Collector
) -> Iterator[Labelled]:
    """Each image shows one object of the named class, with `margin` pixels around it along x and y."""
    x, y = margin
    for path, name in images:
        try:
            width, height = read_header(path).upright_size
            label = Label(name, (x, y, width - x, height - y), "the box within the margin")
            yield Labelled(path, path, [label], upright=True)
        except InputError as error:
            collector.problems.append(str(error))

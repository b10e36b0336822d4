"""PASCAL VOC's XML annotations, in the devkit's tree or as labelling tools leave them."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from dpm.data.folders import is_image
from dpm.data.labels import Collector, Label, Labelled
from dpm.data.tree import Tree, read_bytes, read_lines
from dpm.errors import InputError, require

NAME = "VOC"
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_TRUE, _FALSE = ("1", "1.0", "true", "yes"), ("", "0", "0.0", "false", "no", "unspecified")


def splits(tree: Tree, collector: Collector) -> dict[str | None, list[Path]]:
    """The XML files of each split: by the lists in ImageSets, or else by their folders' names."""
    files = tree.with_suffix(".xml")
    result: dict[str | None, list[Path]] = defaultdict(list)
    lists = [path for path in tree.with_suffix(".txt") if "imagesets" in (path.parent.name.lower(), _main(path))]
    by_id = {(path.parent.parent, path.stem): path for path in files}
    for path in lists:
        if "_" in path.stem and path.with_stem(path.stem.rpartition("_")[2]).exists():
            continue  # the devkit's lists for single classes
        home = path.parents[2 if _main(path) else 1]
        name = "val" if path.stem.lower() in ("valid", "validation") else path.stem
        for line in filter(None, read_lines(path)):
            stem = PureWindowsPath(line).stem if is_image(Path(line)) else line
            result[name].append(by_id.get((home, stem), home / "Annotations" / f"{stem}.xml"))
    listed = {path for paths in result.values() for path in paths}
    for path in files:
        if path not in listed:
            result[None if lists else tree.split_of(path.parent)].append(path)
    return {name: list(dict.fromkeys(paths)) for name, paths in result.items()}


def _main(path: Path) -> str:
    return path.parent.parent.name.lower() if path.parent.name.lower() == "main" else ""


def read(tree: Tree, files: list[Path], collector: Collector) -> Iterator[Labelled]:
    for path in files:
        try:
            root = ElementTree.fromstring(read_bytes(path))
            if root.tag.lower() == "annotation":
                yield _labelled(root, path, tree, collector)
            else:
                collector.notice("XML files that are not VOC annotations", path.name)
        except (OSError, ElementTree.ParseError, ValueError, LookupError) as error:
            collector.problem(path, getattr(error, "strerror", None) or str(error))


def _labelled(root: Element, path: Path, tree: Tree, collector: Collector) -> Labelled:
    # Files get renamed in pairs, and <filename> goes stale, so the XML file's own name comes first.
    stated = _text(root, "filename")
    own_stem = Path(path.stem).stem if is_image(Path(path.stem)) else path.stem
    image = tree.image(own_stem, path.parent, stated) or (stated and tree.named_image(stated, path.parent))
    absent = path.with_name(stated if Path(stated).stem == own_stem and "/" not in stated else f"{own_stem}.jpg")
    labelled = Labelled(image or absent, path, stated_size=_size(root))
    for number, element in enumerate(root.findall("object"), 1):
        try:
            labelled.labels += _labels(element, f"object {number}")
        except InputError as error:
            collector.problem(path, f"object {number} {error}")
    return labelled


def _labels(element: Element, where: str) -> list[Label]:
    name, boxes, flag = _text(element, "name"), element.findall("bndbox"), _text(element, "difficult").lower()
    require(name, "has no <name>")
    require(boxes, f"({name}) has no <bndbox>")
    require(flag in _TRUE + _FALSE, f"({name}) has <difficult> {flag!r}, which is neither 0 nor 1")
    return [Label(name, _box(box, name), where, difficult=flag in _TRUE) for box in boxes]


def _box(element: Element, name: str) -> list[float]:
    corners = []
    for tag in _CORNERS:
        try:
            corners.append(float(_text(element, tag)))
        except ValueError:
            raise InputError(f"({name}) has <{tag}> {_text(element, tag)!r}, which is not a number") from None
    x1, y1, x2, y2 = corners
    # VOC counts from 1 and includes the last pixel. Equal corners are a stray click, not a box one pixel wide.
    return [x1 - (x1 < x2), y1 - (y1 < y2), x2, y2]


def _size(root: Element) -> tuple[float, float] | None:
    try:
        width, height = float(_text(root, "size/width")), float(_text(root, "size/height"))
    except ValueError:
        return None
    return (width, height) if width > 0 and height > 0 else None


def _text(element: Element, tag: str) -> str:
    return (element.findtext(tag) or "").strip()

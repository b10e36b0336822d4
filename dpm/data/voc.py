"""PASCAL VOC's XML annotations, in the devkit's tree or as labelling tools leave them."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import Element

from lxml import etree

from dpm.data.folders import is_image
from dpm.data.labels import Collector, Label, Labelled, stated_size
from dpm.data.tree import Tree, exact_split, read_bytes, read_lines
from dpm.errors import InputError, require

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_TRUE, _FALSE = ("1", "1.0", "true", "yes"), ("", "0", "0.0", "false", "no", "unspecified")


def label_files(tree: Tree) -> list[Path]:
    files = tree.with_suffix(".xml")
    return files if any(map(_may_be_voc, files)) else []


def _may_be_voc(path: Path) -> bool:
    try:
        return _parse(path).tag.lower() == "annotation"
    except InputError:
        return True  # reading it will say what is wrong


def _parse(path: Path) -> Element:
    try:
        root: Element = etree.fromstring(read_bytes(path), etree.XMLParser(remove_comments=True))
    except (OSError, etree.XMLSyntaxError) as error:
        raise InputError(getattr(error, "strerror", None) or str(error)) from error
    return root


def splits(tree: Tree, files: list[Path], collector: Collector) -> dict[str | None, list[Path]]:
    """The XML files of each split: by the lists in ImageSets, or else by their folders' names."""
    result: dict[str | None, list[Path]] = defaultdict(list)
    lists = [path for path in tree.with_suffix(".txt") if "imagesets" in (path.parent.name.lower(), _main(path))]
    by_id = {(path.parent.parent, path.stem): path for path in files}
    for path in lists:
        if "_" in path.stem and path.with_stem(path.stem.rpartition("_")[2]).exists():
            continue  # the devkit's lists for single classes
        home = path.parents[2 if _main(path) else 1]
        name = exact_split(path.stem) or path.stem
        for line in filter(None, read_lines(path)):
            stem = PureWindowsPath(line).stem if is_image(Path(line)) else line
            result[name].append(by_id.get((home, stem), home / "Annotations" / f"{stem}.xml"))
    listed = {path for paths in result.values() for path in paths}
    for path in files:
        if path not in listed:
            result[None if lists else tree.split_of(path.parent)].append(path)
    stems = {stem for path in files for stem in (path.stem, Path(path.stem).stem)}
    for image in () if lists else tree.images:
        if image.stem not in stems:
            collector.notice("Images with no XML file of their name, which are not taken as negatives", image.name)
    return {name: list(dict.fromkeys(paths)) for name, paths in result.items()}


def _main(path: Path) -> str:
    return path.parent.parent.name.lower() if path.parent.name.lower() == "main" else ""


def read(tree: Tree, files: list[Path], chosen: list[Path], collector: Collector) -> Iterator[Labelled]:
    stems = {path.stem for path in files}
    for path in chosen:
        try:
            root = _parse(path)
            if root.tag.lower() == "annotation":
                yield _labelled(root, path, _image(_text(root, "filename"), path, tree, stems), collector)
            else:
                collector.notice("XML files that are not VOC annotations", path.name)
        except InputError as error:
            collector.problem(path, str(error))


def _image(stated: str, path: Path, tree: Tree, labelled_stems: set[str]) -> Path:
    """Files get renamed in pairs and <filename> goes stale, so the XML file's own name comes first."""
    name = path.stem if is_image(Path(path.stem)) else PureWindowsPath(stated).name
    stem = Path(path.stem).stem if is_image(Path(path.stem)) else path.stem
    image = tree.image(stem, path.parent, name)
    if not image and stated and Path(name).stem not in labelled_stems:
        image = tree.named_image(stated, path.parent)
    return image or path.with_name(name if Path(name).stem == stem else f"{stem}.jpg")


def _labelled(root: Element, path: Path, image: Path, collector: Collector) -> Labelled:
    labelled = Labelled(image, path, stated_size=stated_size(root.findtext("size/width"), root.findtext("size/height")))
    objects = root.findall("object")
    require(objects or root.find(".//bndbox") is None, "has boxes, but no <object> directly in <annotation>")
    for number, element in enumerate(objects, 1):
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


def _text(element: Element, tag: str) -> str:
    return (element.findtext(tag) or "").strip()

"""Labels as VOC XML or YOLO text, for a labelling tool to open."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree import ElementTree

from dpm.files import write_text

Box = tuple[str, Sequence[float]]
"""A class name, and x1, y1, x2, y2."""

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_voc(path: Path, image_name: str, width: int, height: int, boxes: Iterable[Box]) -> None:
    """Corners are whole pixels, as the tools expect."""

    def add(parent: ElementTree.Element, tag: str, **children: object) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag)
        for name, value in children.items():
            ElementTree.SubElement(element, name).text = _NOT_XML.sub("\ufffd", str(value))
        return element

    root = add(ElementTree.Element(""), "annotation", filename=image_name)
    add(root, "size", width=width, height=height, depth=3)
    for name, box in boxes:
        x1, y1, x2, y2 = map(round, box)
        element = add(root, "object", name=name, pose="Unspecified", truncated=0, difficult=0)
        add(element, "bndbox", xmin=x1 + 1, ymin=y1 + 1, xmax=x2, ymax=y2)
    ElementTree.indent(root)
    write_text(path, ElementTree.tostring(root, "unicode") + "\n")


def write_yolo(path: Path, classes: Sequence[str], width: int, height: int, boxes: Iterable[Box]) -> None:
    lines = []
    for name, (x1, y1, x2, y2) in boxes:
        shares = (x1 + x2) / 2 / width, (y1 + y2) / 2 / height, (x2 - x1) / width, (y2 - y1) / height
        lines.append(f"{classes.index(name)} {' '.join(f'{share:.6f}' for share in shares)}\n")
    write_text(path, "".join(lines))

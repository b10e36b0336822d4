"""From what a label file says to checked samples. Every format's boxes pass through here."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from dpm.data.dataset import Dataset, Flags, Floats, Mask, Sample, Skeleton
from dpm.data.images import Header, read_header, turned
from dpm.data.shapes import rasterised
from dpm.errors import InputError, listing, require


class Label(NamedTuple):
    name: str
    box: Sequence[float]
    """x1, y1, x2, y2, 0-based and half-open."""
    where: str
    """How to find it in its file."""
    difficult: bool = False
    crowd: bool = False
    area: float | None = None
    mask: Mask | None = None
    segmentation: Any = None
    """COCO's, from which the mask is made."""
    keypoints: Floats | None = None


@dataclass
class Labelled:
    """One image, as its label file describes it."""

    path: Path
    source: Path
    labels: list[Label] = field(default_factory=list)
    stated_size: tuple[float, float] | None = None
    """Width and height."""
    fractions: bool = False
    """Whether the boxes are in shares of the image's sides."""
    upright: bool = False
    """Whether the boxes are known to lie on the upright image."""


class Collector:
    """Gathers a data set, with a line for everything that had to be left out or adjusted."""

    def __init__(self, orientation: str = "auto", task: str = "boxes") -> None:
        self.orientation, self.task = orientation, task
        self.skeletons: dict[str, Skeleton] = {}
        self.problems: list[str] = []
        self.declared: list[str] = []
        """Classes that the files list, in order, whether or not they have boxes."""
        self._notices: dict[str, list[str]] = {}

    def problem(self, source: Path, cause: str) -> None:
        self.problems.append(f"{source}: {cause}")

    def notice(self, kind: str, item: str) -> None:
        self._notices.setdefault(kind, []).append(item)

    def dataset(self, images: Iterable[Labelled], split: str | None, format_name: str) -> Dataset:
        labelled = list(images)
        used = [label.name for image in labelled for label in image.labels]
        spelling = self._spellings([*self.declared, *used])
        samples, claims = [], Counter(image.path for image in labelled)
        for image in labelled:
            try:
                require(claims[image.path] == 1, f"{image.source}: other labels also claim to be for {image.path}")
                samples.append(self._sample(image, spelling))
            except InputError as error:
                self.problems.append(str(error))
        classes = list(dict.fromkeys(spelling[name] for name in self.declared))
        classes += sorted({spelling[name] for name in used} - set(classes))
        notices = [f"{kind} ({len(items)}): {listing(items, 3)}" for kind, items in self._notices.items()]
        skeletons = {spelling[name]: skeleton for name, skeleton in self.skeletons.items()}
        return Dataset(samples, classes, split, format_name, self.problems, notices, skeletons)

    def _spellings(self, names: Sequence[str]) -> dict[str, str]:
        """Names that differ only in spacing or case are one class, under its commonest spelling.

        Single letters keep their case, and so do names that the files declare as different classes.
        """
        declared = {" ".join(name.split()) for name in self.declared}
        commonest: dict[str, str] = {}
        result = {}
        for name, _ in Counter(names).most_common():
            tidy = " ".join(name.split())
            result[name] = commonest.setdefault(class_key(tidy), tidy)
            if tidy in declared and result[name] != tidy:
                self.notice("Classes that differ only in case, kept apart", f"{tidy!r} and {result[name]!r}")
                result[name] = tidy
            elif result[name] != name:
                self.notice("Class names merged", f"{name!r} into {result[name]!r}")
        return result

    def _sample(self, image: Labelled, spelling: dict[str, str]) -> Sample:
        # Saved detections can be scored without the images, unless only they can give the boxes a size.
        header = read_header(image.path) if image.fractions or image.path.exists() else None
        boxes = np.array([label.box for label in image.labels], np.float64).reshape(-1, 4)
        canvas = self._canvas(image, header) if header and image.labels else None
        if canvas:
            boxes = turn_boxes(boxes * np.tile(canvas.size, 2) if image.fractions else boxes, canvas)
        size = header.upright_size if header else image.stated_size or (math.inf, math.inf)
        if not header and (boxes[:, 2:] > np.add(size, 1)).any():
            size = math.inf, math.inf  # a stated size that its own boxes contradict
        clipped = boxes.clip(0, [*size, *size])
        kept = []
        for index, (label, box, inside) in enumerate(zip(image.labels, boxes.tolist(), clipped.tolist())):
            if fault := _fault(box, inside):
                self.problem(image.source, f"{label.where} ({label.name}) {fault}")
                continue
            kept.append(index)
            if max(abs(before - after) for before, after in zip(box, inside)) > 1.01:
                self.notice("Boxes clipped to their image", f"{image.source.name} {label.where}")
        labels = [image.labels[index] for index in kept]
        areas = [label.area for label in labels]
        as_stated = np.column_stack([boxes[kept], np.array(areas, np.float64)]) if any(areas) else None
        flags = np.array([label.difficult for label in labels]), np.array([label.crowd for label in labels])
        names = [spelling[label.name] for label in labels]
        masks = [
            partial(_mask, each.segmentation, canvas) if each.segmentation and canvas else each.mask for each in labels
        ]
        keypoints = [_turn_points(label.keypoints, canvas) for label in labels]
        return Sample(image.path, clipped[kept], names, *flags, as_stated, masks, keypoints)

    def _canvas(self, image: Labelled, header: Header) -> Header:
        """What the labels were drawn on: the upright image, unless their stated size or the user says otherwise."""
        if image.upright:
            return Header(header.upright_size, 1)
        sideways = header.size != header.upright_size
        if sideways and image.stated_size in (header.size, header.upright_size):
            raw = image.stated_size == header.size
        else:
            raw = self.orientation == "raw"
            if header.orientation != 1 and self.orientation == "auto":
                kind = "EXIF-rotated images whose labels are taken as upright; orientation=raw says otherwise"
                self.notice(kind, image.path.name)
            elif image.stated_size not in (None, header.upright_size, header.size):
                self.notice("Stated sizes that are not the image's", image.source.name)
        return header if raw else Header(header.upright_size, 1)


def _mask(segmentation: Any, canvas: Header) -> Flags:
    return np.array(turned(Image.fromarray(rasterised(segmentation, *canvas.size[::-1])), canvas.orientation))


def _turn_points(points: Floats | None, canvas: Header | None) -> Floats | None:
    if points is None or not canvas:
        return points
    return np.column_stack([turn_boxes(np.tile(points[:, :2], 2), canvas)[:, :2], points[:, 2]])


def stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    try:
        return (float(width), float(height)) if min(float(width), float(height)) > 0 else None
    except (TypeError, ValueError):
        return None


def class_key(name: str) -> str:
    """What two spellings of one class have in common."""
    tidy = unicodedata.normalize("NFC", " ".join(name.split()))
    return tidy.casefold() if len(tidy) > 1 else tidy


def _fault(box: Sequence[float], inside: Sequence[float]) -> str | None:
    if not all(map(math.isfinite, box)):
        return "has a coordinate that is not a number"
    if box[2] < box[0] or box[3] < box[1]:
        return "is inverted"
    if box[2] == box[0] or box[3] == box[1]:
        return "is empty"
    return "lies outside the image" if inside[2] <= inside[0] or inside[3] <= inside[1] else None


def turn_boxes(boxes: Floats, header: Header) -> Floats:
    """Boxes on the stored pixels, moved to where the EXIF orientation shows them."""
    if header.orientation >= 5:
        boxes = boxes[:, [1, 0, 3, 2]]
    width, height = header.upright_size
    x1, y1, x2, y2 = boxes.T
    if header.orientation in (2, 3, 6, 7):
        x1, x2 = width - x2, width - x1
    if header.orientation in (3, 4, 7, 8):
        y1, y2 = height - y2, height - y1
    return np.column_stack([x1, y1, x2, y2])

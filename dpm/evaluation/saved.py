"""Detections in files: a whole COCO document, or a folder of the VOC devkit's result lists."""

import json
import math
import re
import shutil
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath, PureWindowsPath
from tempfile import TemporaryFile
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from dpm.data.coco import OWN_DESCRIPTION
from dpm.data.dataset import Sample
from dpm.data.folders import is_image, walk
from dpm.data.tree import read_lines, split_named
from dpm.detection.detections import Detections
from dpm.errors import InputError, listing, log, require
from dpm.evaluation.precision import Guesses
from dpm.files import StrPath, as_path, file_name, replacing, write_text
from dpm_kernels.tables import take

_MAX_BYTES = 2 << 30
_DEVKIT_NAME = re.compile(r"comp\d+_(?:.*?_)??det_[^_]+_(.+)")


class ImageResult(NamedTuple):
    """One image's detections, as plain data."""

    file_name: str
    width: int
    height: int
    annotations: list[dict[str, Any]]

    @classmethod
    def of(cls, name: str, height: int, width: int, found: Detections) -> "ImageResult":
        """COCO's categories count from 1. Its boxes, and the parts, are x, y, width, height."""
        columns = (found.boxes, found.labels, found.scores, found.confidences, found.components, found.parts)
        annotations = [
            {
                "category_id": label + 1, "bbox": xywh(box), "area": round(math.prod(xywh(box)[2:]), 3), "iscrowd": 0,
                "score": round(score, 6), "confidence": round(confidence, 6), "component": component,
                "parts": [xywh(part) for part in parts if not math.isnan(part[0])],
            }
            for box, label, score, confidence, component, parts in zip(*(column.tolist() for column in columns))
        ]  # fmt: skip
        return cls(name, width, height, annotations)


def xywh(box: Sequence[float]) -> list[float]:
    x1, y1, x2, y2 = (round(value, 3) for value in box)
    return [x1, y1, round(x2 - x1, 3), round(y2 - y1, 3)]


def write_coco(path: StrPath, results: Iterable[ImageResult], classes: Sequence[str]) -> None:
    """Results are written as they come, so memory does not grow with their number."""
    categories = [{"id": index, "name": name} for index, name in enumerate(classes, 1)]
    count = 0
    with replacing(path) as temporary, temporary.open("w") as file, TemporaryFile("w+", dir=temporary.parent) as later:
        file.write(
            f'{{"info": {{"description": "{OWN_DESCRIPTION}"}},\n"categories": {json.dumps(categories)},\n"images": ['
        )
        for image, result in enumerate(results, 1):
            entry = {"id": image, "file_name": result.file_name, "width": result.width, "height": result.height}
            file.write(f"{',' * (image > 1)}\n{json.dumps(entry)}")
            for annotation in result.annotations:
                count += 1
                later.write(f"{',' * (count > 1)}\n{json.dumps({'id': count, 'image_id': image, **annotation})}")
        file.write('],\n"annotations": [')
        later.seek(0)
        shutil.copyfileobj(later, file)
        file.write("]}\n")


def write_devkit(folder: Path, guesses: Mapping[str, Guesses], samples: Sequence[Sample], split: str) -> None:
    """Lines of `image score x1 y1 x2 y2`, counted from 1. Images with equal stems keep enough of their path."""
    index = _ImageIndex(samples)
    names = np.array([index.shortest_name(sample.path) for sample in samples], object)
    for name, own in guesses.items():
        table = np.empty((len(own.image), 6), object)
        table[:, 0], table[:, 1], table[:, 2:] = names[own.image], own.score, own.box + (1, 1, 0, 0)
        text = ("%s %.6f %.3f %.3f %.3f %.3f\n" * len(table)) % tuple(table.ravel().tolist())
        write_text(folder / f"comp3_det_{file_name(split).replace('_', '-')}_{file_name(name)}.txt", text)


def read_saved(source: StrPath, samples: Sequence[Sample]) -> dict[str, Guesses]:
    """The detections of each class that lie in the samples' images, matched by name."""
    path = as_path(source)
    require(path.exists(), f"{source}: no such file or folder")
    if (path / "detections.json").is_file():
        path /= "detections.json"
    names, by_class = _read_devkit(path) if path.is_dir() or path.suffix.lower() == ".txt" else _read_coco(path)
    index = _ImageIndex(samples)
    image = np.array(index.find_all(names, path), np.int64)
    require(not names or (image >= 0).any(), f"none of the images in {source} is in the data set: {listing(names, 3)}")
    if (image < 0).any():
        log.info("%d images of %s are not in this split, and are left out", (image < 0).sum(), source)
    if path.suffix.lower() == ".json" and (unseen := len(samples) - (image >= 0).sum()):
        log.info("%s does not cover %d of the %d labelled images", source, unseen, len(samples))
    guesses = {}
    for name, rows in by_class.items():
        table = np.array(rows, np.float64).reshape(-1, 6)
        require(np.isfinite(table).all(), f"{source}: a detection of {name} has a value that is not finite")
        own = Guesses(image[table[:, 0].astype(np.int64)], table[:, 2:], table[:, 1])
        guesses[name] = take(own, own.image >= 0)
    return guesses


_Rows = tuple[list[str], dict[str, "array[float]"]]
"""Image names, and for each class, end to end, rows of (index of the name, score, x1, y1, x2, y2)."""


def _read_coco(path: Path) -> _Rows:
    require(path.stat().st_size <= _MAX_BYTES, f"{path} is larger than the limit of {_MAX_BYTES >> 30} GB")
    try:
        document = json.loads(path.read_bytes())
        require(isinstance(document, dict), "it has no image and class names, only a list")
        image = {str(entry["id"]): index for index, entry in enumerate(document["images"])}
        label = {str(entry["id"]): str(entry["name"]) for entry in document["categories"]}
        rows = {name: array("d") for name in label.values()}
        for each in document["annotations"]:
            x, y, width, height = map(float, each["bbox"])
            rows[label[str(each["category_id"])]].extend(
                (image[str(each["image_id"])], float(each["score"]), x, y, x + width, y + height)
            )
        return [str(entry["file_name"]) for entry in document["images"]], rows
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a COCO file of detections: {cause}") from error


def _read_devkit(source: Path) -> _Rows:
    names: dict[str, int] = {}
    rows: dict[str, array[float]] = {}
    files = [path for path in (walk(source) if source.is_dir() else [source]) if path.suffix.lower() == ".txt"]
    standard = {path: match[1] for path in files if (match := _DEVKIT_NAME.fullmatch(path.stem))}
    require(files, f"{source} holds neither detections.json nor result files such as comp3_det_test_car.txt")
    for path, label in (standard or {path: path.stem for path in files}).items():
        require(unquote(label) not in rows, f"{source} has more than one result file for {label}")
        own = rows[unquote(label)] = array("d")
        for number, line in enumerate(read_lines(path, _MAX_BYTES), 1):
            if line:
                name, *values = line.rsplit(None, 5)
                try:
                    score, x1, y1, x2, y2 = map(float, values)
                except ValueError:
                    raise InputError(f"{path}: line {number} is not `image score x1 y1 x2 y2`") from None
                own.extend((names.setdefault(name, len(names)), score, x1 - 1, y1 - 1, x2, y2))
    return list(names), rows


class _ImageIndex:
    """Finds a sample from the end of its path, with or without the suffix."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self._paths = [sample.path for sample in samples]
        self._by_stem: dict[str, list[int]] = defaultdict(list)
        for index, path in enumerate(self._paths):
            self._by_stem[path.stem].append(index)

    def _matches(self, name: str) -> tuple[tuple[int, bool], list[int]]:
        """How well the best samples match, and which they are."""
        stated = PureWindowsPath(name)
        stem = stated.stem if is_image(Path(stated.name)) and stated.stem in self._by_stem else stated.name
        quality = {
            index: (_shared_tail(stated.parent, self._paths[index].parent), self._paths[index].name == stated.name)
            for index in self._by_stem.get(stem, [])
            if not _in_other_splits(stated.parent, self._paths[index].parent)
        }
        best = max(quality.values(), default=(0, False))
        return best, [index for index, own in quality.items() if own == best]

    def find_all(self, names: Sequence[str], source: Path) -> list[int]:
        """The sample of each name, or -1. Of several names for one sample, the closest has it."""
        claims: dict[int, list[tuple[tuple[int, bool], int]]] = defaultdict(list)
        for position, name in enumerate(names):
            quality, matches = self._matches(name)
            require(
                len(matches) < 2, f"{source}: {name} could be any of {listing([self._paths[i] for i in matches], 2)}"
            )
            for index in matches:
                claims[index].append((quality, position))
        found = [-1] * len(names)
        for index, own in claims.items():
            best = [position for quality, position in own if quality == max(own)[0]]
            require(
                len(best) == 1, f"{source}: {listing([names[i] for i in best], 2)} could each be {self._paths[index]}"
            )
            found[best[0]] = index
        return found

    def shortest_name(self, path: Path) -> str:
        def names() -> Iterator[str]:
            for depth in range(1, len(path.parts) + 1):
                yield from ("/".join([*path.parts[-depth:-1], last]) for last in (path.stem, path.name))

        return next((name for name in names() if len(self._matches(name)[1]) == 1), path.as_posix())


def _in_other_splits(first: PurePath, second: PurePath) -> bool:
    """Whether the paths part ways at two folders such as train/ and test/."""
    differing = (pair for pair in zip(reversed(first.parts), reversed(second.parts)) if pair[0] != pair[1])
    one, other = (split_named([name]) for name in next(differing, ("", "")))
    return bool(one and other and one != other)


def _shared_tail(first: PurePath, second: PurePath) -> int:
    same = [a == b for a, b in zip(reversed(first.parts), reversed(second.parts))]
    return [*same, False].index(False)

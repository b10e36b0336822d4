"""Detections in files: a whole COCO document, or a folder of the VOC devkit's result lists."""

import json
import math
import re
import shutil
from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from dpm.data import shapes
from dpm.data.coco import OWN_DESCRIPTION
from dpm.data.dataset import Floats, Sample, Skeleton
from dpm.data.folders import walk
from dpm.data.tree import read_lines
from dpm.detection.detections import Detections
from dpm.errors import InputError, listing, log, require
from dpm.evaluation.image_names import ImageIndex
from dpm.evaluation.precision import Guesses
from dpm.files import StrPath, as_path, file_name, replacing, write_text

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
        for annotation, points in zip(annotations, () if found.keypoints is None else found.keypoints.tolist()):
            flagged = [value for x, y in points if not math.isnan(x) for value in (round(x, 3), round(y, 3), 2)]
            annotation |= {"keypoints": flagged, "num_keypoints": len(flagged) // 3}
        return cls(name, width, height, annotations)


def xywh(box: Sequence[float]) -> list[float]:
    x1, y1, x2, y2 = (round(value, 3) for value in box)
    return [x1, y1, round(x2 - x1, 3), round(y2 - y1, 3)]


def write_coco(
    path: StrPath,
    results: Iterable[ImageResult],
    classes: Sequence[str],
    skeletons: Mapping[str, Skeleton] | None = None,
) -> tuple[int, int]:
    """Results are written as they come, so memory does not grow with their number. Returns the images and objects."""
    categories = [{"id": index, "name": name} for index, name in enumerate(classes, 1)]
    for category, name in zip(categories, classes if skeletons else ()):
        joints, edges = (skeletons or {})[name]
        category |= {"keypoints": list(joints), "skeleton": [[one + 1, other + 1] for one, other in edges]}
    image = count = 0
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
    return image, count


def write_devkit(folder: Path, guesses: Mapping[str, Guesses], samples: Sequence[Sample], split: str) -> None:
    """Lines of `image score x1 y1 x2 y2`, counted from 1. Images with equal stems keep enough of their path."""
    index = ImageIndex(samples)
    names = np.array([index.shortest_name(sample.path) for sample in samples], object)
    for name, own in guesses.items():
        table = np.empty((len(own.image), 6), object)
        table[:, 0], table[:, 1], table[:, 2:] = names[own.image], own.score, own.box + (1, 1, 0, 0)
        text = ("%s %.6f %.3f %.3f %.3f %.3f\n" * len(table)) % tuple(table.ravel().tolist())
        write_text(folder / f"comp3_det_{file_name(split).replace('_', '-')}_{file_name(name)}.txt", text)


@dataclass(frozen=True)
class Saved:
    """Detections as a file states them."""

    path: Path
    images: list[str]
    rows: dict[str, "array[float]"]
    """For each class, end to end, rows of: index of the image, score, x1, y1, x2, y2, and any joints' x and y."""
    skeletons: dict[str, Skeleton] = field(default_factory=dict)

    @classmethod
    def read(cls, source: StrPath) -> "Saved":
        path = as_path(source)
        require(path.exists(), f"{source}: no such file or folder")
        if (path / "detections.json").is_file():
            path /= "detections.json"
        return _read_devkit(path) if path.is_dir() or path.suffix.lower() == ".txt" else _read_coco(path)

    @property
    def classes(self) -> list[str]:
        return list(self.rows)

    def tables(self, samples: Sequence[Sample]) -> dict[str, Floats]:
        """Each class's rows in the samples' images, which are matched by name and numbered as the samples are."""
        path, names = self.path, self.images
        image = np.array(ImageIndex(samples).find_all(names, path), np.int64)
        require(
            not names or (image >= 0).any(), f"none of the images in {path} is in the data set: {listing(names, 3)}"
        )
        if (image < 0).any():
            log.info("%d images of %s are not in this split, and are left out", (image < 0).sum(), path)
        if path.suffix.lower() == ".json" and (unseen := len(samples) - (image >= 0).sum()):
            log.info("%s does not cover %d of the %d labelled images", path, unseen, len(samples))
        tables = {}
        for name, rows in self.rows.items():
            joints = len(self.skeletons[name].joints) if name in self.skeletons else 0
            table = np.array(rows, np.float64).reshape(-1, 6 + 2 * joints)
            require(np.isfinite(table).all(), f"{path}: a detection of {name} has a value that is not finite")
            table[:, 0] = image[table[:, 0].astype(np.int64)]
            tables[name] = table[table[:, 0] >= 0]
        return tables


def _read_coco(path: Path) -> Saved:
    require(path.stat().st_size <= _MAX_BYTES, f"{path} is larger than the limit of {_MAX_BYTES >> 30} GB")
    try:
        document = json.loads(path.read_bytes())
        require(isinstance(document, dict), "it has no image and class names, only a list")
        image = {str(entry["id"]): index for index, entry in enumerate(document["images"])}
        label = {str(entry["id"]): str(entry["name"]) for entry in document["categories"]}
        rows = {name: array("d") for name in label.values()}
        posed = all("keypoints" in each for each in document["annotations"])
        skeletons = {
            str(own["name"]): shapes.skeleton(own) for own in document["categories"] if posed and own.get("keypoints")
        }
        for each in document["annotations"]:
            name, (x, y, width, height) = label[str(each["category_id"])], map(float, each["bbox"])
            rows[name].extend((image[str(each["image_id"])], float(each["score"]), x, y, x + width, y + height))
            if name in skeletons:
                rows[name].extend(np.reshape(each["keypoints"], (len(skeletons[name].joints), 3))[:, :2].flat)
        return Saved(path, [str(entry["file_name"]) for entry in document["images"]], rows, skeletons)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a COCO file of detections: {cause}") from error


def _read_devkit(source: Path) -> Saved:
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
    return Saved(source, list(names), rows)

"""COCO's JSON, in its own layout and as Roboflow, CVAT and Label Studio export it."""

import json
import mmap
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from dpm.data import shapes
from dpm.data.labels import Collector, Label, Labelled, stated_size
from dpm.data.tree import Tree, read_bytes
from dpm.errors import InputError, require

MAX_JSON_BYTES = 1 << 30
OWN_DESCRIPTION = "torchdpm detections"


def label_files(tree: Tree) -> list[Path]:
    return [path for path in tree.with_suffix(".json") if _is_coco(path)]


def _for_task(files: list[Path], task: str) -> list[Path]:
    """COCO's caption, keypoint and instance files repeat the same images."""
    others = ("captions_", "instances_" if task == "keypoints" else "person_keypoints_")
    return [path for path in files if not path.name.startswith(others)] or files


def _is_coco(path: Path) -> bool:
    """Without parsing: the files of other splits may be hundreds of megabytes."""
    if not 0 < path.stat().st_size <= MAX_JSON_BYTES:
        return path.stat().st_size > 0
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        return (
            text.find(OWN_DESCRIPTION.encode(), 0, 200) < 0
            and min(text.find(b'"images"'), text.rfind(b'"annotations"')) >= 0
        )


def splits(tree: Tree, files: list[Path], collector: Collector) -> dict[str | None, list[Path]]:
    result: dict[str | None, list[Path]] = defaultdict(list)
    for path in _for_task(files, collector.task):
        result[tree.split_of(path)].append(path)
    return result


def read(tree: Tree, files: list[Path], chosen: list[Path], collector: Collector) -> Iterator[Labelled]:
    for path in chosen:
        try:
            yield from _read_file(json.loads(read_bytes(path, MAX_JSON_BYTES)), path, tree, collector)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            cause = {KeyError: f"{error} is missing", RecursionError: "it is nested too deeply"}.get(type(error), error)
            raise InputError(f"{path} cannot be read as COCO: {cause}") from error


def _read_file(document: Any, path: Path, tree: Tree, collector: Collector) -> list[Labelled]:
    require(isinstance(document, dict), "it is not an object with images, categories and annotations")
    names = {
        key: str("" if entry["name"] is None else entry["name"]).strip()
        for key, entry in _by_id(document["categories"], "categories").items()
    }
    collector.declared += filter(None, names.values())
    for key, entry in _by_id(document["categories"], "categories").items():
        if collector.task == "keypoints" and names[key] and entry.get("keypoints"):
            skeleton = shapes.skeleton(entry)
            require(collector.skeletons.setdefault(names[key], skeleton) == skeleton, f"{names[key]} has two skeletons")
    # instances_val2017.json goes with val2017/
    near = path.parent / path.stem.removeprefix("instances_").removeprefix("person_keypoints_")
    images: dict[str, Labelled | None] = {}
    for key, entry in _by_id(document["images"], "images").items():
        name, images[key] = str(entry.get("file_name") or f"image {key}"), None
        try:
            require(entry.get("file_name"), "has no file_name")
            found = tree.named_image(name, near) or path.parent / PureWindowsPath(name).as_posix().lstrip("/")
            images[key] = Labelled(found, path, stated_size=stated_size(entry.get("width"), entry.get("height")))
        except InputError as error:
            collector.problem(path, f"{name} {error}")
    for number, entry in enumerate(document["annotations"], 1):
        where = f"annotation {entry.get('id', f'number {number}')}"
        try:
            require(
                _key(entry.get("image_id")) in images, f"has image_id {entry.get('image_id')!r}, which no image has"
            )
            if image := images[_key(entry["image_id"])]:
                image.labels.append(_label(entry, names, f"{where} of {image.path.name}", collector))
        except InputError as error:
            collector.problem(path, f"{where} {error}")
    return [image for image in images.values() if image]


def _key(identifier: object) -> str:
    """7, "7" and 7.0 are one id."""
    return str(int(identifier) if isinstance(identifier, float) and identifier.is_integer() else identifier)


def _by_id(entries: list[Any], what: str) -> dict[str, Any]:
    by_id: dict[str, Any] = {}
    for entry in entries:
        require(by_id.setdefault(_key(entry["id"]), entry) == entry, f"two {what} have id {entry['id']}")
    return by_id


def _label(entry: Any, names: dict[str, str], where: str, collector: Collector) -> Label:
    name = names.get(_key(entry.get("category_id")))
    require(name, f"has category_id {entry.get('category_id')!r}, which names no category")
    skeleton = collector.skeletons.get(str(name))
    points = shapes.keypoints(entry.get("keypoints"), len(skeleton.joints)) if skeleton else None
    if points is not None and points[:, 2].any() and not entry.get("bbox"):
        labelled = points[points[:, 2] > 0, :2]
        entry["bbox"] = [*(labelled.min(0) - 0.5), *(labelled.max(0) - labelled.min(0) + 1)]
    try:
        x, y, width, height = map(float, entry["bbox"])
        crowd, area = bool(float(entry.get("iscrowd") or 0)), float(entry.get("area") or 0)
    except (KeyError, TypeError, ValueError, OverflowError):
        raise InputError(f"({name}) needs a bbox of four numbers, and numbers for any area and iscrowd") from None
    return Label(
        str(name), (x, y, x + width, y + height), where, crowd=crowd, area=area or width * height, keypoints=points,
        segmentation=entry.get("segmentation") if collector.task == "regions" else None,
    )  # fmt: skip

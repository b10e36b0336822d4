"""YOLO's text labels, with the class names in data.yaml or classes.txt."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from dpm.data.labels import Collector, Label, Labelled
from dpm.data.tree import Tree, exact_split, read_bytes, read_lines, split_named
from dpm.errors import InputError, require

_NAME_LISTS = ("classes.txt", "classes.names", "obj.names", "_darknet.labels")
_LARGEST_FRACTION = 1.5  # boxes may overhang their image; beyond this the numbers must be pixels
_MAX_YAML_BYTES = 1 << 20


def label_files(tree: Tree) -> list[Path]:
    """The files that name the classes."""
    configs = [
        path
        for path in tree.with_suffix(".yaml", ".yml")
        if path.stat().st_size <= _MAX_YAML_BYTES and b"names" in path.read_bytes()
    ]
    configs.sort(key=lambda path: (len(path.parts), path.stem != "data"))
    return configs[:1] or [path for path in tree.files if path.name.lower() in _NAME_LISTS]


def has_labels(tree: Tree) -> bool:
    stems = {path.stem for path in tree.images}
    return any(path.stem in stems for path in tree.with_suffix(".txt"))


def _config(path: Path) -> dict[str, Any]:
    import yaml

    if path.suffix.lower() not in (".yaml", ".yml"):
        return {"names": list(filter(None, read_lines(path)))}
    try:
        # The base loader keeps every value as text, so a class called no or 1.10 stays that.
        config = yaml.load("\n".join(read_lines(path, _MAX_YAML_BYTES, strip=False)), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    require(isinstance(config, dict), f"{path} has no names")
    return dict(config)


def _names(files: list[Path]) -> dict[str, str]:
    """Each class's name by its number."""
    listed = _config(files[0]).get("names")
    for other in files[1:]:
        require(_config(other)["names"] == listed, f"{files[0]} and {other} list different classes")
    names = {str(number): name for number, name in enumerate(listed)} if isinstance(listed, list) else listed
    usable = isinstance(names, dict) and all(isinstance(name, str) for name in names.values())
    require(usable and names, f"{files[0]} must give names as a list, or as a map from numbers to names")
    return dict(names or {})


def splits(tree: Tree, files: list[Path], collector: Collector) -> dict[str | None, list[Path]]:
    """The images of each split: as data.yaml lists them, or else by their folders' names."""
    config = _config(files[0])
    result: dict[str | None, list[Path]] = defaultdict(list)
    for key in ("train", "val", "valid", "test"):
        entries = config.get(key) or []
        for entry in entries if isinstance(entries, list) else [entries]:
            if isinstance(entry, str) and entry not in ("null", "~"):
                images = _listed_images(tree, files[0].parent, str(config.get("path", "")), entry)
                result[split_named([key])] += images
                if not images:
                    collector.notice(f"Splits of {files[0].name} with no images", f"{key}: {entry}")
    if not any(result.values()):
        for path in tree.with_suffix(".txt"):  # Darknet's train.txt and test.txt
            if path.parent == files[0].parent and exact_split(path.stem) and not tree.image(path.stem, path.parent):
                result[exact_split(path.stem)] += _images_in(tree, path)
    if not any(result.values()):
        for path in [path for path in tree.images if "images" in path.parts[len(tree.root.parts) :]] or tree.images:
            result[tree.split_of(path.parent)].append(path)
    return result


def _listed_images(tree: Tree, home: Path, base: str, entry: str) -> list[Path]:
    """Exports carry other machines' paths, and Roboflow's start with `../`, so leading folders may be dropped."""
    parts = [part for part in PureWindowsPath(entry).parts if part != ".." and not part.endswith("\\")]
    tails = [parts[skip:] for skip in range(len(parts)) if split_named(parts[skip:]) == split_named(parts)]
    for target in [home / base / entry, *(home.joinpath(*tail) for tail in tails)]:
        if target.exists() and (images := _images_in(tree, target)):
            return images
    return []


def _images_in(tree: Tree, target: Path) -> list[Path]:
    """Those of a folder, or of a text file that lists them."""
    if target.is_dir():
        return tree.below(target)
    images = []
    for line in filter(None, read_lines(target)):
        if (target.parent / line).is_file():
            tree.below((target.parent / line).parent)
        images.append(tree.named_image(line, target.parent) or target.parent / line)
    return images


def read(tree: Tree, files: list[Path], images: list[Path], collector: Collector) -> Iterator[Labelled]:
    names, keypoints = _names(files), "kpt_shape" in _config(files[0])
    collector.declared += filter(None, names.values())
    own = _pair_labels(tree, images, collector)
    require(own, f"none of the images that {files[0]} goes with has a .txt label file")
    claims = Counter(own.values())
    for image in images:
        try:
            path = own.get(image)
            require(not path or claims[path] == 1, f"{path}: could mean {image.name} or another image of that name")
            labels = list(_labels(path, names, keypoints, collector)) if path else []
            yield Labelled(image, path or image, labels, fractions=True)
        except InputError as error:
            collector.problems.append(str(error))


def _pair_labels(tree: Tree, images: list[Path], collector: Collector) -> dict[Path, Path]:
    """A label file lies where its image would, with labels/ for images/, or else beside it."""
    texts = {
        path.with_suffix(".txt"): path for path in tree.with_suffix(".txt") if path.name.lower() not in _NAME_LISTS
    }
    own: dict[Path, Path] = {}
    for image in images:
        parts = image.parent.parts
        swaps = [Path(*parts[:at], "labels", *parts[at + 1 :]) for at in reversed(range(len(parts)))]
        folders = [*swaps, image.parent / "labels", image.parent]
        candidates = (folder / f"{name}.txt" for folder in folders for name in (image.name, image.stem))
        if path := next((texts[path] for path in candidates if path in texts), None):
            own[image] = path
    used, stems = {path.parent for path in own.values()}, {path.stem for path in tree.images}
    for path in sorted(set(texts.values()) - set(own.values())):
        if path.parent in used and path.stem not in stems and re.match(rb"\s*\d+\s+[\d.]", read_bytes(path)):
            collector.problem(path, "has no image")
    return own


def _labels(path: Path, names: dict[str, str], keypoints: bool, collector: Collector) -> Iterator[Label]:
    for number, line in enumerate(read_lines(path), 1):
        if not line:
            continue
        try:
            label, *values = map(float, line.split())
        except ValueError:
            raise InputError(f"{path}: line {number} is not a class number followed by coordinates") from None
        values = values[:4] if keypoints or len(values) == 5 else values  # a fifth is a confidence
        require(
            not any(value > _LARGEST_FRACTION for value in values),
            f"{path}: line {number} is in pixels, where YOLO wants fractions of the image",
        )
        if not names.get(f"{label:g}"):
            collector.problem(path, f"line {number} has class {label:g}, which has no name")
        elif len(values) < 4 or len(values) % 2:
            collector.problem(path, f"line {number} is neither a box nor a polygon")
        else:
            yield Label(names[f"{label:g}"], _box(values), f"line {number}")


def _box(values: list[float]) -> tuple[float, ...]:
    if len(values) > 4:
        return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    x, y, width, height = values
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2

"""A data set's folder, listed once: which image a label file means, and which split a file belongs to."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path, PureWindowsPath
from typing import TypeVar

from dpm.data.folders import is_image, walk
from dpm.errors import InputError, listing, require

Item = TypeVar("Item")

MAX_LABEL_BYTES = 16 << 20
_SPLIT_WORD = re.compile(r"(?<![a-z])(trainval|train|val|test)(?:ing|id|idation)?(?![a-z])")
_NOT_PHOTOS = ("SegmentationClass", "SegmentationObject")


class Tree:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.files: list[Path] = []
        self.images: list[Path] = []
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        self._below: dict[Path, list[Path]] = {}
        self._add(root)
        self._folders = {path.parent for path in self.images}
        self._splits = set(map(self.split_of, self._folders))

    def _add(self, folder: Path) -> list[Path]:
        files = [path for path in walk(folder) if path.parent.name not in _NOT_PHOTOS]
        images = list(filter(is_image, files))
        self.files += files
        self.images += images
        for path in images:
            self._by_stem[path.stem].append(path)
        return images

    def below(self, folder: Path) -> list[Path]:
        """The images in a folder. One outside the root is taken in, with the labels/ that mirrors its images/."""
        folder, root = Path(os.path.abspath(folder)), Path(os.path.abspath(self.root))  # noqa: PTH100
        if folder not in self._below:
            if folder.is_relative_to(root):
                parts = (self.root / folder.relative_to(root)).parts
                self._below[folder] = [path for path in self.images if path.parts[: len(parts)] == parts]
            else:
                if "images" in folder.parts:
                    at = len(folder.parts) - 1 - folder.parts[::-1].index("images")
                    self._add(Path(*folder.parts[:at], "labels", *folder.parts[at + 1 :]))
                self._below[folder] = self._add(folder)
        return self._below[folder]

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [path for path in self.files if path.suffix.lower() in suffixes and path.is_file()]

    def image(self, stem: str, near: Path, name: str = "") -> Path | None:
        """The image with this stem whose folders are most like `near`'s, and then whose name is `name`."""
        wanted = near.parts

        def likeness(path: Path) -> tuple[int, int, bool]:
            own = path.parts[:-1]
            return -len(set(wanted) - set(own)), -len(set(own) - set(wanted)), path.name == name

        candidates = self._by_stem.get(stem, [])
        if len(candidates) == 1 and self._belongs_elsewhere(candidates[0], near):
            return None
        if len(candidates) > 1:
            candidates = sorted(candidates, key=likeness, reverse=True)
            require(
                likeness(candidates[0]) != likeness(candidates[1]), f"could mean {candidates[0]} or {candidates[1]}"
            )
        return candidates[0] if candidates else None

    def _belongs_elsewhere(self, image: Path, near: Path) -> bool:
        """Whether this is only a namesake: the folder that was meant exists, and the image is in another."""
        meant, found = self.split_of(near), self.split_of(image.parent)
        other_split = bool(meant and found and meant != found and meant in self._splits)
        return other_split or (near in self._folders and near != image.parent and near.parent == image.parent.parent)

    def named_image(self, name: str, near: Path) -> Path | None:
        """The image that a label file names, perhaps by a path on another machine."""
        stated = PureWindowsPath(name)
        return self.image(stated.stem, near.joinpath(*stated.parts[bool(stated.anchor) : -1]), stated.name)

    def split_of(self, path: Path) -> str | None:
        """The split that the path's names below the root mention."""
        return split_named(path.parts[len(self.root.parts) :])


def exact_split(name: str) -> str | None:
    match = _SPLIT_WORD.fullmatch(name.lower())
    return match[1] if match else None


def split_named(names: Sequence[str]) -> str | None:
    """The first name that is a split, or else the last split that any mentions.

    >>> [split_named(path.split("/")) for path in ("x/instances_val2017.json", "Test/train", "contest")]
    ['val', 'test', None]
    """
    mentioned = [word for name in names for word in _SPLIT_WORD.findall(name.lower())]
    return next(filter(None, map(exact_split, names)), mentioned[-1] if mentioned else None)


def choose_split(
    splits: dict[str | None, list[Item]], wanted: str | None, preferred: Sequence[str], where: Path
) -> tuple[str | None, list[Item]]:
    """The items of the `wanted` split, or else of the first of `preferred` that there is.

    Key None holds the items that are in no split. With no such split, training takes all outside the test
    split, and evaluation refuses to take images that may have been trained on.
    """
    splits = {name: items for name, items in splits.items() if items}
    named = sorted(name for name in splits if name)
    if wanted == "all":
        return wanted, _union(splits.values())
    if wanted is not None:
        name = wanted if wanted in splits else exact_split(wanted) or wanted
        if name == "trainval" and name not in splits and {"train", "val"} <= set(splits):
            return name, _union([splits["train"], splits["val"]])
        require(
            name in splits,
            f"{where} has no split {wanted}; it has {listing(named, 10)}, and split=all takes every image",
        )
        return name, splits[name]
    for name in preferred:
        if name in splits:
            return name, splits[name]
    if "train" in preferred:
        tested = set(splits.get("test", []))
        items = [item for item in _union(splits.values()) if item not in tested]
        require(items, f"{where} has only test images; pass split=test to train on them")
        return None, items
    if named and preferred:
        raise InputError(f"{where} has no test or val split; choose one of {listing([*named, 'all'], 10)} with split=")
    return None, _union(splits.values())


def _union(lists: Iterable[Collection[Item]]) -> list[Item]:
    return list(dict.fromkeys(item for items in lists for item in items))


def read_bytes(path: Path, limit: int = MAX_LABEL_BYTES) -> bytes:
    require(path.stat().st_size <= limit, f"is larger than the limit of {limit >> 20} MB")
    return path.read_bytes()


def read_lines(path: Path, limit: int = MAX_LABEL_BYTES, strip: bool = True) -> list[str]:
    """Blank lines are kept, so that line numbers are an editor's."""
    try:
        return [line.strip() if strip else line for line in read_bytes(path, limit).decode("utf-8-sig").splitlines()]
    except (InputError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: {error if isinstance(error, InputError) else 'is not UTF-8 text'}") from error

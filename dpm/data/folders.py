"""Finding files as users keep them: in subfolders, among clutter, under any name."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from dpm.errors import require
from dpm.files import OUTPUT_MARK, StrPath, as_path

# HEIC cannot be decoded, but a photo should be named as unreadable, not passed over as clutter.
IMAGE_SUFFIXES = frozenset(
    ".avif .heic .heif .jpg .jpeg .jpe .jfif .png .bmp .tif .tiff .webp .gif .ppm .pgm .pbm".split()
)


def walk(folder: Path) -> Iterator[Path]:
    """Every file below a folder, sorted, except hidden ones and this program's pictures. Links are followed."""
    ancestors: dict[str, frozenset[str]] = {}
    for parent, folders, names in os.walk(folder, followlinks=True):
        real, above = os.path.realpath(parent), ancestors.pop(parent, frozenset())
        if real in above or (OUTPUT_MARK in names and above):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        ancestors.update((os.path.join(parent, name), above | {real}) for name in folders)  # noqa: PTH118
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def find_images(source: StrPath) -> list[Path]:
    """The images that a file, a folder or a glob names. A name that exists is never read as a glob."""
    path = as_path(source)
    if path.is_file():
        return [path]
    require(path.is_dir() or glob.has_magic(str(path)), f"{source}: no such file or folder")
    matches = [path] if path.is_dir() else map(Path, sorted(glob.glob(str(path), recursive=True)))  # noqa: PTH207
    found = [file for match in matches for file in (walk(match) if match.is_dir() else [match]) if is_image(file)]
    require(found, f"there are no images in {source}")
    return list(dict.fromkeys(found))


def relative_names(paths: Sequence[Path], source: StrPath | None) -> dict[str, Path]:
    """By their names below the source, if that is a folder, or else below the folder that they share."""
    is_folder = source and as_path(source).is_dir()
    base = as_path(source or "") if is_folder else Path(os.path.commonpath([path.parent for path in paths]))
    return {path.relative_to(base).as_posix(): path for path in paths}

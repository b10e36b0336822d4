"""Class masks: MSRC's colour code, and index or colour PNGs as VOC has them. A region is one class in one image."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PureWindowsPath

import numpy as np

from dpm.data.dataset import Flags
from dpm.data.folders import is_image, walk
from dpm.data.images import opened, read_header
from dpm.data.labels import Collector, Label, Labelled
from dpm.data.tree import Tree, exact_split, read_lines
from dpm.errors import InputError, listing, require
from dpm_kernels.tables import Ints

_FOLDERS = ("groundtruth", "segmentationclass", "masks")
_NAME_LISTS = ("labelmap.txt", "class_names.txt", "classes.txt")
# Both in the order of VOC's palette. MSRC's own notes advise against its few horses and mountains.
_MSRC = "- building grass tree cow - sheep sky - aeroplane water face car bicycle flower sign bird book chair ? ? road \
cat dog body boat"
_VOC = "- aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person pottedplant \
sheep sofa train tvmonitor"
_VOID, _COLOUR = 255, 1 << 24
_SPECK = 200  # pixels; or a hundredth of the image, if that is less


def label_files(tree: Tree) -> list[Path]:
    if not any(map(_is_photo, tree.images)):
        return []
    return [path for path in walk(tree.root) if path.suffix.lower() in (".png", ".bmp") and _mask_folder(path)]


def _mask_folder(path: Path) -> str | None:
    return next((name.lower() for name in path.parts[-3:-1] if name.lower() in _FOLDERS), None)


def _is_photo(path: Path) -> bool:
    return any(name.lower().endswith("images") for name in path.parts[-3:-1]) and not _mask_folder(path)


def _stem(mask: Path) -> str:
    return re.sub("_(gt|mask)$", "", mask.stem, flags=re.IGNORECASE)


def splits(tree: Tree, files: list[Path], collector: Collector) -> dict[str | None, list[Path]]:
    """By lists such as Train.txt, or else by the names of folders."""
    lists = [path for path in tree.with_suffix(".txt") if exact_split(path.stem)]
    lists = [path for path in lists if path.parent.name == "Segmentation"] or lists
    members = defaultdict(list)
    for path in lists:
        for line in filter(None, read_lines(path)):
            members[PureWindowsPath(line).stem if is_image(Path(line)) else line].append(exact_split(path.stem))
    result: dict[str | None, list[Path]] = defaultdict(list)
    for path in files:
        for split in dict.fromkeys(members.get(_stem(path), [tree.split_of(path.parent)])):
            result[split].append(path)
    return result


def read(tree: Tree, files: list[Path], chosen: list[Path], collector: Collector) -> Iterator[Labelled]:
    names = _names(tree, _mask_folder(files[0]))
    photos = defaultdict(list)
    for path in filter(_is_photo, tree.images):
        photos[path.stem, tree.split_of(path.parent)].append(path)
    for path in chosen:
        try:
            split = tree.split_of(path.parent)
            own = photos.get((_stem(path), split)) or photos.get((path.stem, split), [])
            require(len(own) == 1, f"{path}: needs one image of its name, and has {listing(own)}")
            yield Labelled(
                own[0], path, _labels(path, read_header(own[0]).upright_size, names, collector), upright=True
            )
        except InputError as error:
            collector.problems.append(str(error))


def _palette(index: int) -> int:
    """VOC's colours: an index's bits are dealt to red, green and blue in turn, from the top bit down.

    >>> hex(_palette(9) - _COLOUR)
    '0xc00000'
    """
    return _COLOUR + sum((index >> bit & 1) << (23 - 8 * (bit % 3) - bit // 3) for bit in range(8))


def _names(tree: Tree, folder: str | None) -> dict[int, str]:
    """The class of each index and colour; "-" for those that mean none."""
    listed = next((path for name in _NAME_LISTS for path in tree.files if path.name.lower() == name), None)
    if listed:
        lines = [line for line in read_lines(listed) if line and not line.startswith("#")]
    else:
        lines = {"groundtruth": _MSRC, "segmentationclass": _VOC}.get(folder or "", "-").split()
    names = dict.fromkeys([_VOID, _palette(_VOID), _COLOUR], "-")
    for index, line in enumerate(lines):
        stated = re.fullmatch(r"(.*?):(\d+),(\d+),(\d+)(:.*)?", line)  # CVAT's label map
        name = stated[1] if stated else line
        red, green, blue = map(int, stated.groups()[1:4]) if stated else (0, 0, 0)
        colour = _COLOUR + (red << 16 | green << 8 | blue) if stated else _palette(index)
        if name != "?":
            names[index] = names[colour] = "-" if name.strip("_").lower() == "background" else name
    return names


def _codes(path: Path) -> Ints:
    """Each pixel's index, or its colour as one number above every index."""
    with opened(path) as image:
        if image.mode in ("1", "L", "I;16") or (image.mode == "P" and _mask_folder(path) != "groundtruth"):
            return np.asarray(image).astype(np.int32)
        pixels = np.asarray(image.convert("RGB")).astype(np.int32)
    codes: Ints = _COLOUR + (pixels[..., 0] << 16 | pixels[..., 1] << 8 | pixels[..., 2])
    return codes


def _region(path: Path, code: int) -> Flags:
    inside: Flags = _codes(path) == code
    return inside


def _labels(path: Path, size: tuple[int, int], names: dict[int, str], collector: Collector) -> list[Label]:
    codes, labels, unknown = _codes(path), [], []
    require(codes.shape[::-1] == size, f"{path}: the mask is {codes.shape[::-1]} pixels, and its image {size}")
    for code, pixels in zip(*(column.tolist() for column in np.unique(codes, return_counts=True))):
        if code not in names:
            unknown.append(f"colour {tuple((code - _COLOUR).to_bytes(3))}" if code >= _COLOUR else f"index {code}")
        elif names[code] != "-" and pixels < min(_SPECK, codes.size / 100):
            collector.notice("Regions too small to describe, which are not used", f"{names[code]} in {path.name}")
        elif names[code] != "-":
            x, y = (np.flatnonzero((codes == code).any(axis)) for axis in (0, 1))
            box = (x[0], y[0], x[-1] + 1, y[-1] + 1)
            labels.append(Label(names[code], box, names[code], mask=partial(_region, path, code)))
    if unknown:
        collector.problem(path, f"no class has mask {listing(unknown, 3)}; list the classes in classes.txt")
    return labels

"""Finding, reading and writing model files."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from dpm import storage
from dpm.detection import store as stars
from dpm.detection.context import Context
from dpm.detection.model import Mixture
from dpm.detection.release5 import read_release5
from dpm.errors import listing, require
from dpm.files import StrPath, as_path
from dpm.pose import model as trees
from dpm.pose.model import Tree

ClassModel = Mixture | Tree
DETECTORS = {"detector": stars, "tree": trees}
BUNDLED = Path(__file__).parents[1] / "weights"
_MAX_BYTES, _MAX_DETECTOR_BYTES = 16 << 30, 1 << 30


def bundled_names() -> list[str]:
    return sorted(path.stem for path in BUNDLED.glob("*.safetensors"))


def model_files(source: StrPath | Iterable[StrPath]) -> list[Path]:
    """The files behind a bundled name, a file, a folder, or a list of those."""
    if not isinstance(source, str | os.PathLike):
        return [path for each in source for path in model_files(each)]
    path = as_path(source)
    inside = sorted(each for each in path.glob("[!.]*") if each.suffix.lower() in (".mat", ".safetensors"))
    # A folder of photos that happens to be called voc2007 does not hide the model.
    if source in bundled_names() and not inside and not path.is_file():
        return [BUNDLED / f"{source}.safetensors"]
    require(path.exists(), f"{source}: no such model file or folder (bundled models: {listing(bundled_names())})")
    require(inside or not path.is_dir(), f"{source} holds no .safetensors or .mat model")
    return inside or [path]


def _check_size(path: Path, limit: int) -> None:
    require(path.stat().st_size <= limit, f"{path} is larger than the limit of {limit >> 30} GB for such a model")


def kind_of(path: Path) -> str:
    _check_size(path, _MAX_BYTES)
    return "detector" if path.suffix.lower() == ".mat" else storage.describe(path)["kind"]


def read_detector(path: Path) -> tuple[list[ClassModel], Context | None]:
    _check_size(path, _MAX_DETECTOR_BYTES)
    if path.suffix.lower() == ".mat":
        return [read_release5(path)], None
    description, tensors = storage.read(path, *DETECTORS)
    with storage.checking(path, tensors):
        models = unpack(description["kind"], description["classes"], tensors)
        context = Context(tensors["context"].float()) if "context" in tensors else None
        require(not context or len(context.weights) == len(models), "its context is for other classes")
    return models, context


def write_detector(path: StrPath, models: Sequence[ClassModel], context: Context | None) -> None:
    kind, classes, tensors = pack(models, context)
    storage.write(path, kind, {"classes": classes}, tensors)


def pack(models: Sequence[ClassModel], context: Context | None = None) -> tuple[str, list[Any], dict[str, Tensor]]:
    """A detector as its kind, JSON and tensors."""
    kind = "tree" if any(isinstance(model, Tree) for model in models) else "detector"
    classes, tensors = DETECTORS[kind].pack(models)
    return kind, classes, tensors | ({"context": context.weights} if context else {})


def unpack(kind: str, classes: Sequence[Mapping[str, Any]], tensors: Mapping[str, Tensor]) -> list[ClassModel]:
    return list(DETECTORS[kind].unpack(classes, tensors))

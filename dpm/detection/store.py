"""Finding, reading and writing the mixtures of a detector."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from torch import Tensor

from dpm import storage
from dpm.detection.context import Context
from dpm.detection.model import Mixture, Template
from dpm.detection.release5 import read_release5
from dpm.errors import InputError, listing, require
from dpm.files import StrPath, as_path

KIND = "detector"
_MAX_BYTES = 1 << 30
BUNDLED = Path(__file__).parents[1] / "weights"
_SETTINGS = [field.name for field in fields(Mixture) if field.name not in ("templates", "box_predictor")]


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


def read_model(path: Path) -> tuple[list[Mixture], Context | None]:
    require(path.stat().st_size <= _MAX_BYTES, f"{path} is larger than the limit of {_MAX_BYTES >> 30} GB for a model")
    if path.suffix.lower() == ".mat":
        return [read_release5(path)], None
    description, tensors = storage.read(path, KIND)
    try:
        mixtures = unpack(description["classes"], tensors)
        context = Context(tensors["context"].float()) if "context" in tensors else None
        require(not context or len(context.weights) == len(mixtures), "its context is for other classes")
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}{' is missing' * isinstance(error, KeyError)}") from error
    return mixtures, context


def write_model(path: StrPath, mixtures: Sequence[Mixture], context: Context | None) -> None:
    classes, tensors = pack(mixtures, context)
    storage.write(path, KIND, {"classes": classes}, tensors)


def pack(mixtures: Sequence[Mixture], context: Context | None = None) -> tuple[list[dict[str, Any]], dict[str, Tensor]]:
    """A model as JSON and tensors."""
    classes, tensors = [], {"context": context.weights} if context else {}
    for label, mixture in enumerate(mixtures):
        classes.append({name: getattr(mixture, name) for name in _SETTINGS} | {"templates": len(mixture.templates)})
        if mixture.box_predictor is not None:
            tensors[f"{label}.box_predictor"] = mixture.box_predictor
        for index, template in enumerate(mixture.templates):
            for name, tensor in vars(template).items():
                tensors[f"{label}.{index}.{name}"] = tensor
    return classes, tensors


def unpack(classes: Sequence[Mapping[str, Any]], tensors: Mapping[str, Tensor]) -> list[Mixture]:
    def tensor(key: str) -> Tensor:
        require(tensors[key].float().isfinite().all(), f"{key} is not finite")
        return tensors[key].long() if key.endswith("anchors") else tensors[key].float()

    def mixture(label: int, stored: Mapping[str, Any]) -> Mixture:
        templates = tuple(
            Template(*(tensor(f"{label}.{index}.{field.name}") for field in fields(Template)))
            for index in range(stored["templates"])
        )
        settings: dict[str, Any] = {
            name: tuple(stored[name]) if isinstance(stored[name], list) else stored[name] for name in _SETTINGS
        }
        predictor = f"{label}.box_predictor"
        return Mixture(
            templates=templates, box_predictor=tensor(predictor) if predictor in tensors else None, **settings
        )

    return [mixture(label, stored) for label, stored in enumerate(classes)]

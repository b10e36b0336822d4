"""The model file: safetensors, with one JSON document whose `kind` says what the tensors are."""

import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from dpm.errors import InputError, require
from dpm.files import StrPath, replacing

FORMAT_VERSION = 1
_KEY = "torchdpm"


def write(path: StrPath, kind: str, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    stored = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
    document = json.dumps({"format_version": FORMAT_VERSION, "kind": kind, **description, "crc32": _checksum(stored)})
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(stored, {_KEY: document}))


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, checksum)
    return checksum


def describe(path: Path) -> dict[str, Any]:
    """The file's JSON document."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            description: dict[str, Any] = json.loads((file.metadata() or {})[_KEY])
            version, description["kind"] = int(description["format_version"]), str(description["kind"])
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a torchdpm model file, or is incomplete") from error
    require(version <= FORMAT_VERSION, f"{path} has format version {version}; upgrade torchdpm to open it")
    return description


def read(path: Path, *kinds: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    description = describe(path)
    require(description["kind"] in kinds, f"{path} holds a {description['kind']} model, not a {kinds[0]}")
    tensors = {name: tensor.clone() for name, tensor in safetensors.torch.load_file(path).items()}
    whole = "crc32" not in description or description["crc32"] == _checksum(tensors)
    require(whole, f"{path} is damaged: its tensors do not match their checksum")
    return description, tensors


@contextmanager
def checking(path: Path, tensors: Mapping[str, Tensor]) -> Iterator[None]:
    """Whatever goes wrong in making a model of a file's content is the file's fault."""
    try:
        for name, tensor in tensors.items():
            require(not tensor.is_floating_point() or tensor.float().isfinite().all(), f"{name} is not finite")
        yield
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is damaged: {error}{' is missing' * isinstance(error, KeyError)}") from error


def with_tuples(stored: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """These entries, with JSON's lists as the tuples that they were."""
    return {name: tuple(stored[name]) if isinstance(stored[name], list) else stored[name] for name in names}

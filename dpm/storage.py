"""The model file: safetensors, with one JSON document whose `kind` says what the tensors are."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from dpm.errors import InputError, require
from dpm.files import StrPath, replacing

FORMAT_VERSION = 1
_KEY = "torchdpm"


def write(path: StrPath, kind: str, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    document = json.dumps({"format_version": FORMAT_VERSION, "kind": kind, **description})
    stored = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(stored, {_KEY: document}))


def read(path: Path, kind: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            description = json.loads((file.metadata() or {})[_KEY])
            version, found = int(description["format_version"]), description["kind"]
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a torchdpm model file") from error
    require(version <= FORMAT_VERSION, f"{path} has format version {version}; upgrade torchdpm to open it")
    require(found == kind, f"{path} holds a {found}, not a {kind}")
    return description, tensors

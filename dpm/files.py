"""Writing results so that a crash or a full disk never leaves half a file."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from dpm.errors import InputError

StrPath = str | os.PathLike[str]

OUTPUT_MARK = ".dpm-output"
"""Lies in each folder of pictures that a command drew, so that a later search does not take them for input."""


def as_path(path: StrPath) -> Path:
    """Shells leave the ~ in `option=~/photos` alone. `Path.expanduser` would raise on an unknown user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which takes the place of `path` if the block succeeds."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{os.getpid()}-{id(target):x}{target.suffix}")
    try:
        yield temporary
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def check_writable(folder: Path) -> None:
    """Fail before the long work, not after it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error


def claim_folder(folder: Path) -> bool:
    """Make a folder for pictures. If it is new or empty, mark it as ours; returns whether it is ours."""
    check_writable(folder)
    if all(path.name.startswith(".") for path in folder.iterdir()):
        (folder / OUTPUT_MARK).touch()
    return (folder / OUTPUT_MARK).exists()


def write_text(path: StrPath, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="surrogateescape")


def write_json(path: StrPath, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def file_name(text: str) -> str:
    """Users' text as part of a file name. `urllib.parse.unquote` gives it back.

    >>> file_name("../café au lait")
    '..%2Fcafé au lait'
    """
    return "".join(char if char.isalnum() or char == " " else quote(char, safe="") for char in text)

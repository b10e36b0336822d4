"""A line on disk for each finished image, from which a run resumes and its workers' results are joined."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from dpm import team
from dpm.errors import log, require


class Journal:
    """A line counts only for the same settings, and an unchanged image file. Each worker writes its own file."""

    def __init__(self, folder: Path, settings: object, images: Mapping[str, Path]) -> None:
        self._folder, self._images = folder, images
        self._prefix = f".unfinished-{hashlib.sha256(repr(settings).encode()).hexdigest()[:16]}"
        self._own = self._path(team.rank())
        self._own.touch()
        self._lines: dict[str, tuple[Path, int]] = {}
        self._read()
        if self._lines:
            log.info("Resuming: %d images were already done", len(self._lines))
        self.remaining = [name for name in team.share(list(images)) if name not in self._lines]

    def _path(self, rank: int) -> Path:
        return self._folder / f"{self._prefix}-{rank}.jsonl"

    def _paths(self) -> list[Path]:
        return sorted(self._folder.glob(f"{self._prefix}-*.jsonl"))

    def _read(self, skip_own: bool = False) -> None:
        for path in (path for path in self._paths() if not (skip_own and path == self._own)):
            with path.open("r+b") as file:
                end = 0
                for line in (line for line in file if line.endswith(b"\n")):
                    name, stamp = json.loads(line.partition(b"\t")[0])
                    if name in self._images and stamp == self._stamp(name):
                        self._lines[name] = path, end
                    end += len(line)
                if path == self._own:
                    file.truncate(end)  # a line that a kill cut short

    def _stamp(self, name: str) -> list[int] | None:
        status = self._images[name].stat() if self._images[name].exists() else None
        return [status.st_size, status.st_mtime_ns] if status else None

    def add(self, name: str, result: Any) -> None:
        with self._own.open("ab") as file:
            self._lines[name] = self._own, file.tell()
            file.write(f"{json.dumps([name, self._stamp(name)])}\t{json.dumps(result)}\n".encode())

    def join(self) -> None:
        """Wait for the other workers, and take in their lines."""
        team.wait()
        require(all(self._path(rank).exists() for rank in range(team.size())), f"not all workers see {self._folder}")
        self._read(skip_own=True)

    def results(self) -> Iterator[tuple[str, Any]]:
        """In the order of the images."""
        with ExitStack() as stack:
            files = {path: stack.enter_context(path.open("rb")) for path in self._paths()}
            for name in filter(self._lines.__contains__, self._images):
                path, offset = self._lines[name]
                files[path].seek(offset)
                yield name, json.loads(files[path].readline().partition(b"\t")[2])

    def discard(self) -> None:
        team.wait()
        for path in self._paths() if team.leads() else ():
            path.unlink()

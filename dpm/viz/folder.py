"""Running a detector over image files, and writing what it finds as data and as pictures."""

import hashlib
import json
import os
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch
from torch import Tensor

from dpm.data.export import write_voc, write_yolo
from dpm.data.folders import find_images
from dpm.detection.detections import Detections
from dpm.detection.detector import Detector, Threshold
from dpm.errors import log, require
from dpm.evaluation.saved import ImageResult, write_coco
from dpm.files import StrPath, as_path, check_writable, claim_folder, replacing, write_text
from dpm.runtime import Progress, quietly
from dpm.viz.drawing import draw_pixels

_LONGEST_NAME = 255  # bytes, on most file systems


class Summary(NamedTuple):
    images: int
    objects: int


def detect_folder(
    detector: Detector,
    source: StrPath,
    out: StrPath,
    *,
    threshold: Threshold = None,
    draw: bool = True,
    export: str | None = None,
    progress: Progress = quietly,
) -> Summary:
    """Write `detections.json` for a file, folder or glob. The same call resumes a stopped run.

    `draw` adds pictures in `images/`, and `export` ("voc" or "yolo") label files in `labels/`.
    """
    require(export in (None, "voc", "yolo"), f"export must be voc or yolo, not {export!r}")
    paths, folder = find_images(source), as_path(out)
    base = as_path(source)
    base = base if base.is_dir() else Path(os.path.commonpath([path.parent for path in paths]))
    names = {path.relative_to(base).as_posix(): path for path in paths}
    labels = folder / "labels"
    require(not (export and labels.exists()), f"{labels} exists, and may hold corrections; choose another out=")
    check_writable(folder)
    pictures = _picture_folder(folder / "images", paths) if draw else None
    journal = _Journal(folder, repr((detector.fingerprint(), threshold, draw, base.resolve())), names)
    remaining = [name for name in names if name not in journal.offsets]
    if journal.offsets:
        log.info("Resuming: %d images were already done", len(journal.offsets))

    def finish(name: str, pixels: Tensor, found: Detections) -> ImageResult:
        found = found.to("cpu")
        if pictures:
            with replacing(pictures / _picture_name(name, names)) as temporary:
                draw_pixels(pixels, found, detector.classes).save(temporary, "JPEG", quality=90)
        return ImageResult.of(name, len(pixels), pixels.shape[1], found)

    pending: deque[Future[ImageResult]] = deque()
    with ThreadPoolExecutor(threads := torch.get_num_threads()) as pool:
        for item in detector.stream_files(remaining, names.__getitem__, threshold):
            pending.append(pool.submit(finish, *item))
            while pending and (pending[0].done() or len(pending) > 2 * threads):
                journal.add(pending.popleft().result())
                progress("Detecting", len(journal.offsets), len(names))
        for future in pending:
            journal.add(future.result())
    write_coco(folder / "detections.json", journal.results(), detector.classes)
    if export:
        _export(labels, export, journal.results(), list(names), detector.classes)
    summary = Summary(len(journal.offsets), sum(len(result.annotations) for result in journal.results()))
    journal.path.unlink()
    return summary


def _export(
    folder: Path, form: str, results: Iterator[ImageResult], names: Sequence[str], classes: Sequence[str]
) -> None:
    stems = Counter([*(name.rpartition(".")[0] for name in names), *names, "classes"])
    with TemporaryDirectory(prefix=".", dir=folder.parent) as temporary:
        staged = Path(temporary, folder.name)
        staged.mkdir()
        for name, width, height, annotations in results:
            stem = name.rpartition(".")[0]
            path = staged / (stem if stem and stems[stem] == 1 else name)
            corners = ((each["category_id"], *each["bbox"]) for each in annotations)
            boxes = [(classes[category - 1], (x, y, x + w, y + h)) for category, x, y, w, h in corners]
            if form == "voc":
                write_voc(Path(f"{path}.xml"), Path(name).name, width, height, boxes)
            else:
                write_yolo(Path(f"{path}.txt"), classes, width, height, boxes)
        if form == "yolo":
            write_text(staged / "classes.txt", "".join(f"{name}\n" for name in classes))
        staged.rename(folder)


def _picture_folder(folder: Path, inputs: Sequence[Path]) -> Path:
    """Pictures go only into a folder that is this program's own, and that holds none of the input."""
    require(claim_folder(folder), f"{folder} holds files that dpm did not draw; choose another out=")
    real = folder.resolve()
    inside = any(path.resolve().is_relative_to(real) for path in inputs)
    require(not inside, f"{folder} holds the input; choose another out=")
    return folder


def _picture_name(name: str, names: dict[str, Path]) -> Path:
    """a.jpg keeps its name, and a.png becomes a.png.jpg, or more if that is taken."""
    picture = name
    while not picture.lower().endswith((".jpg", ".jpeg")) or (picture != name and picture in names):
        picture += ".jpg"
    path = Path(picture)
    if len(os.fsencode(path.name)) > _LONGEST_NAME:
        return path.with_name(f"{path.name[:50]}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}.jpg")
    return path


class _Journal:
    """A line for each finished image. It counts only for the same model and settings, and an unchanged file."""

    def __init__(self, folder: Path, settings: str, names: dict[str, Path]) -> None:
        self.path = folder / f".unfinished-{hashlib.sha256(settings.encode()).hexdigest()[:16]}.jsonl"
        self.names = names
        self.offsets: dict[str, int] = {}
        self.path.touch()
        with self.path.open("r+b") as file:
            end = 0
            for line in file:
                if line.endswith(b"\n"):
                    stamp, name, *_ = json.loads(line)
                    if name in names and stamp == self._stamp(name):
                        self.offsets[name] = end
                    end += len(line)
            file.truncate(end)  # a line that a kill cut short

    def _stamp(self, name: str) -> list[int]:
        status = self.names[name].stat()
        return [status.st_size, status.st_mtime_ns]

    def add(self, result: ImageResult) -> None:
        with self.path.open("ab") as file:
            self.offsets[result.file_name] = file.tell()
            file.write(json.dumps([self._stamp(result.file_name), *result]).encode() + b"\n")

    def results(self) -> Iterator[ImageResult]:
        with self.path.open("rb") as file:
            for name in filter(self.offsets.__contains__, self.names):
                file.seek(self.offsets[name])
                yield ImageResult(*json.loads(file.readline())[1:])

"""Running a detector over image files, and writing what it finds as data and as pictures."""

import hashlib
import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from torch import Tensor

from dpm import team
from dpm.data.export import write_voc, write_yolo
from dpm.data.folders import find_images, relative_names
from dpm.detection.detections import Detections
from dpm.errors import log, require
from dpm.evaluation.saved import ImageResult, write_coco
from dpm.files import StrPath, as_path, check_writable, claim_folder, replacing, write_text
from dpm.journal import Journal
from dpm.models.detector import Detector, Threshold
from dpm.runtime import Progress, quietly
from dpm.viz.drawing import draw_pixels
from dpm_kernels.threads import thread_count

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
    names = relative_names(paths, source)
    labels = folder / "labels"
    require(not (export and labels.exists()), f"{labels} exists, and may hold corrections; choose another out=")
    if export and detector.skeletons:
        log.info("The %s labels hold only boxes; the joints are in detections.json", export)
    check_writable(folder)
    pictures = _picture_folder(folder / "images", paths) if draw else None
    journal = Journal(
        folder,
        (detector.fingerprint(), threshold, draw, paths[0].resolve().parents[next(iter(names)).count("/")]),
        names,
    )
    team.wait()  # every worker has now checked the folder

    def finish(name: str, pixels: Tensor, found: Detections) -> ImageResult:
        found = found.to("cpu")
        if pictures:
            with replacing(pictures / _picture_name(name, names)) as temporary:
                draw_pixels(pixels, found, detector.classes, skeletons=detector.skeletons).save(
                    temporary, "JPEG", quality=90
                )
        return ImageResult.of(name, len(pixels), pixels.shape[1], found)

    def results() -> Iterator[ImageResult]:
        return (ImageResult(*result) for _, result in journal.results())

    finished = _in_order(finish, detector.stream_files(journal.remaining, names.__getitem__, threshold))
    for done, result in enumerate(finished, 1):
        journal.add(result.file_name, result)
        progress("Detecting", done, len(journal.remaining))
    journal.join()
    if team.leads():
        summary = Summary(*write_coco(folder / "detections.json", results(), detector.classes, detector.skeletons))
        if export:
            _export(labels, export, results(), list(names), detector.classes)
    else:
        counts = [len(result.annotations) for result in results()]
        summary = Summary(len(counts), sum(counts))
    journal.discard()
    return summary


def _in_order(work: Callable[..., ImageResult], tasks: Iterable[tuple[Any, ...]]) -> Iterator[ImageResult]:
    """On other threads, with only a few tasks in hand."""
    pending: deque[Future[ImageResult]] = deque()
    with ThreadPoolExecutor(threads := thread_count()) as pool:
        for task in tasks:
            pending.append(pool.submit(work, *task))
            while pending and (pending[0].done() or len(pending) > 2 * threads):
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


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

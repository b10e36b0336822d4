"""What a data set holds, what is wrong with it, and what its labels look like."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dpm.data.dataset import Dataset, Sample
from dpm.data.formats import read_dataset
from dpm.data.images import read_image, readable
from dpm.errors import report_problems, require
from dpm.files import StrPath, claim_folder, replacing, write_json
from dpm.recognition.regions import Scene
from dpm.runtime import Progress, quietly
from dpm.viz.drawing import colour, draw_boxes, draw_pose, to_pil

_SHOWN, _COLUMNS, _SIDE = 12, 4, 400
_IGNORED_COLOUR = (200, 200, 200)


def inspect(
    data: StrPath | Dataset, out: StrPath | None = None, *, progress: Progress = quietly, **reading: Any
) -> dict[str, Any]:
    """Decode every image and summarise the labels. With `out`, write `summary.json` and `samples.jpg` there.

    `reading` takes `split`, `format`, `orientation` and `task`, as `read_dataset` does.
    """
    dataset = data if isinstance(data, Dataset) else read_dataset(data, **reading)
    if out is not None:
        sheet = Path(out) / "samples.jpg"
        require(claim_folder(Path(out)) or not sheet.exists(), f"{sheet} may not be dpm's own; choose another out=")
    good, problems = [], list(dataset.problems)
    for sample, _ in readable(dataset.samples, _decoded, problems.append):
        good.append(sample)
        progress("Checking images", len(good), len(dataset))
    dataset = replace(dataset, samples=good, problems=problems)
    report_problems(dataset.problems, dataset.notices)
    summary = {
        "format": dataset.format, "split": dataset.split, "images": len(dataset),
        "images_without_objects": sum(not sample.labels for sample in good),
        "classes": _classes(dataset), "problems": problems, "notices": list(dataset.notices),
    }  # fmt: skip
    if out is not None:
        write_json(Path(out) / "summary.json", summary)
        with replacing(Path(out) / "samples.jpg") as temporary:
            _contact_sheet(dataset).save(temporary, quality=90)
    return summary


def _decoded(sample: Sample) -> Scene:
    return Scene.read(sample) if any(sample.masks) else Scene.of(read_image(sample.path))


def _classes(dataset: Dataset) -> dict[str, dict[str, Any]]:
    rows = defaultdict(list)
    for image, sample in enumerate(dataset.samples):
        for label, (x1, y1, x2, y2), ignored in zip(sample.labels, sample.boxes.tolist(), sample.ignored):
            rows[label].append((image, ignored, x2 - x1, y2 - y1))

    def describe(name: str) -> dict[str, Any]:
        image, ignored, *sides = np.reshape(rows[name], (-1, 4)).T
        counts = {"images": len(set(image)), "boxes": int((ignored == 0).sum()), "ignored": int(ignored.sum())}
        spread: list[Any] = [np.percentile(side, [0, 50, 100]).round(1).tolist() if len(side) else [] for side in sides]
        return counts | {"width": spread[0], "height": spread[1]}

    return {name: describe(name) for name in dataset.classes}


def _contact_sheet(dataset: Dataset) -> Image.Image:
    labelled = [sample for sample in dataset.samples if sample.labels] or list(dataset.samples)
    shown = labelled[:: max(len(labelled) // _SHOWN, 1)][:_SHOWN]
    sheet = Image.new("RGB", (_COLUMNS * _SIDE, max(-(-len(shown) // _COLUMNS), 1) * _SIDE), "white")
    for index, sample in enumerate(shown):
        sheet.paste(_thumbnail(sample, dataset), (index % _COLUMNS * _SIDE, index // _COLUMNS * _SIDE))
    return sheet


def _thumbnail(sample: Sample, dataset: Dataset) -> Image.Image:
    picture = to_pil(read_image(sample.path))
    scale = (_SIDE - 4) / max(picture.size)
    picture = picture.resize((max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)))
    colours = [
        _IGNORED_COLOUR if skip else colour(dataset.classes.index(label))
        for label, skip in zip(sample.labels, sample.ignored)
    ]
    for mask, tint in zip(sample.masks, colours):
        if mask:
            picture.paste(tint, mask=Image.fromarray(mask() * np.uint8(110)).resize(picture.size))
    for label, points in zip(sample.labels, sample.keypoints):
        if points is not None:
            labelled = np.where(points[:, 2:] > 0, points[:, :2] * scale, np.nan)
            draw_pose(picture, labelled.tolist(), dataset.skeletons[label].edges)
    draw_boxes(picture, [((0, picture.height, 0, picture.height), sample.path.name, (255, 255, 255))])
    draw_boxes(picture, zip((sample.boxes * scale).tolist(), sample.labels, colours))
    return picture

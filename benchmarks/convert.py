"""Raccoon and Penn-Fudan in the VOC layout, with their splits.

python -m benchmarks.convert raccoon raccoon_dataset raccoon-voc
python -m benchmarks.convert pennfudan PennFudanPed pennfudan-voc
"""

import argparse
import csv
import re
import shutil
from pathlib import Path

from PIL import Image

from dpm.data.export import write_voc
from dpm.files import write_text

_PENN_FUDAN_TRAINING_IMAGES = 50


def raccoon(source: Path, target: Path) -> dict[str, list[str]]:
    shutil.copytree(source / "images", target / "JPEGImages", dirs_exist_ok=True)
    shutil.copytree(source / "annotations", target / "Annotations", dirs_exist_ok=True)
    tables = {split: (source / f"data/{split}_labels.csv").read_text().splitlines() for split in ("train", "test")}
    return {
        split: sorted({Path(row["filename"]).stem for row in csv.DictReader(lines)}) for split, lines in tables.items()
    }


def pennfudan(source: Path, target: Path) -> dict[str, list[str]]:
    shutil.copytree(source / "PNGImages", target / "JPEGImages", dirs_exist_ok=True)
    images = sorted((source / "PNGImages").glob("*.png"))
    for image in images:
        found = re.findall(
            r"\((\d+), (\d+)\) - \((\d+), (\d+)\)", (source / f"Annotation/{image.stem}.txt").read_text()
        )
        boxes = [("person", (int(x1) - 1, int(y1) - 1, int(x2), int(y2))) for x1, y1, x2, y2 in found]
        write_voc(target / f"Annotations/{image.stem}.xml", image.name, *Image.open(image).size, boxes)
    stems = [image.stem for image in images]
    return {"train": stems[:_PENN_FUDAN_TRAINING_IMAGES], "test": stems[_PENN_FUDAN_TRAINING_IMAGES:]}


if __name__ == "__main__":
    converters = {"raccoon": raccoon, "pennfudan": pennfudan}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=converters)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    options = parser.parse_args()
    for split, stems in converters[options.name](options.source, options.target).items():
        write_text(options.target / f"ImageSets/Main/{split}.txt", "".join(f"{stem}\n" for stem in stems))

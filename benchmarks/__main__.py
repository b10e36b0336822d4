"""The tables of speed, with each peer that is installed or given timed in the same run.

    python -m benchmarks --images VOC2007/JPEGImages --peer 'FFLD2=./time-ffld2 {classes} {images}'

A peer's command gets the number of classes and the images' paths, and must print its milliseconds an image last.
"""

import argparse
from itertools import islice
from pathlib import Path

import torch
from PIL import Image

from benchmarks import detection, kernels, pedestrians, scaling
from benchmarks.timing import machine, print_table
from dpm.data.folders import find_images
from dpm.data.images import read_header

TABLES = ("detection", "scaling", "commands", "pedestrians", "correlograms", "transforms", "trees", "features")


def photos(folder: str | None, count: int) -> list[Path]:
    if folder:
        every = find_images(folder)
        usual = (path for path in every if read_header(path).upright_size == (500, 375))
        return list(islice(usual, count)) or every[:count]
    from matplotlib.cbook import get_sample_data

    path = Path("runs/benchmark.jpg")
    path.parent.mkdir(exist_ok=True)
    Image.open(str(get_sample_data("grace_hopper.jpg", asfileobj=False))).resize((500, 375)).save(path)
    return [path] * count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--images", help="a folder of photos; by default copies of a sample photo")
    parser.add_argument("--count", type=int, default=12, help="how many photos to take")
    parser.add_argument("--weights", nargs="+", default=["voc2007"], help="for the table of detection")
    parser.add_argument("--backends", nargs="+", default=["auto"])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=COMMAND")
    options = parser.parse_args()
    paths, device = photos(options.images, options.count), options.device
    peers = dict(each.split("=", 1) for each in options.peer)
    tables = {
        "detection": detection.rows(options.weights, paths, device, options.backends, peers),
        "scaling": scaling.detection(device, paths),
        "commands": scaling.commands(device, paths),
        "pedestrians": pedestrians.speeds(paths),
        "correlograms": kernels.correlograms(device),
        "transforms": kernels.transforms(device),
        "trees": kernels.trees(device, paths),
        "features": kernels.local_features(paths),
    }
    print(f"{machine()}; {len(paths)} photos; on {device}")
    for name in options.tables:
        print_table(tables[name])


if __name__ == "__main__":
    main()

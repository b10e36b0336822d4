"""A first look: run the bundled detector, then train a small one and score it.

python demo.py [PHOTOS] [DATA]
"""

import sys
from pathlib import Path

from matplotlib.cbook import get_sample_data

from dpm.cli.main import FAILED, main
from dpm.data.scenes import write_scenes

OUT = Path("runs/demo")


def dpm(*arguments: str) -> None:
    print("\n$ dpm", *arguments, flush=True)
    if (status := main(arguments)) >= FAILED:
        sys.exit(status)


def demo(photos: str = "", data: str = "") -> None:
    photos = photos or str(get_sample_data("grace_hopper.jpg", asfileobj=False))
    dpm("detect", f"source={photos}", f"out={OUT / 'photos'}")

    data = data or str(write_scenes(OUT / "scenes"))
    weights = f"weights={OUT / 'model/model.safetensors'}"
    dpm("train", f"data={data}", f"out={OUT / 'model'}", "overwrite=true")
    dpm("show", weights, f"out={OUT / 'model'}")
    dpm("evaluate", f"data={data}", weights, f"out={OUT / 'scores'}")
    print(
        f"\nPictures:\n  {OUT / 'photos/images'}/  what the bundled model found"
        f"\n  {OUT / 'model/report.html'}  the trained model, and its mistakes"
        f"\n  {OUT / 'scores/precision-recall.png'}  its accuracy"
    )


if __name__ == "__main__":
    demo(*sys.argv[1:])

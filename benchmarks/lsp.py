"""Convert the Leeds Sports Pose set to COCO keypoints, train a tree, and score it as the published figures are.

python -m benchmarks.lsp LSP/images lsp-joints-OC.mat runs/lsp
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import loadmat

from benchmarks.steps import step
from dpm.files import write_json

JOINTS = (
    "right_ankle right_knee right_hip left_hip left_knee left_ankle right_wrist right_elbow right_shoulder "
    "left_shoulder left_elbow left_wrist neck head"
).split()
SIDES = ("left", "right")
ARMS_AND_LEGS = [
    (f"{side}_{upper}", f"{side}_{lower}")
    for upper, lower in (("hip", "knee"), ("knee", "ankle"), ("shoulder", "elbow"), ("elbow", "wrist"))
    for side in SIDES
]
TRUNK = [edge for side in SIDES for edge in (("neck", f"{side}_shoulder"), (f"{side}_shoulder", f"{side}_hip"))]
LIMBS = ["neck:head", "neck:left_hip+right_hip", *map(":".join, ARMS_AND_LEGS)]
REFERENCE = "left_shoulder:right_hip"


def convert(images: Path, labels: Path, numbers: range, target: Path) -> None:
    """LSP counts pixels from 1, and its flag is 1 where a joint is occluded. A box is the joints' extent."""
    joints, entries, annotations = loadmat(labels)["joints"].T, [], []
    target.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        path = Path(shutil.copy(images / f"im{number:04}.jpg", target))
        (width, height), points = Image.open(path).size, joints[number - 1] * (1, 1, -1) + (-0.5, -0.5, 2)
        box = [*points[:, :2].min(0), *np.ptp(points[:, :2], axis=0)]
        entries.append({"id": number, "file_name": path.name, "width": width, "height": height})
        annotations.append(
            {"id": number, "image_id": number, "category_id": 1, "bbox": box, "keypoints": points.ravel().tolist()}
        )
    skeleton = [[JOINTS.index(joint) + 1 for joint in edge] for edge in (("neck", "head"), *TRUNK, *ARMS_AND_LEGS)]
    person = {"id": 1, "name": "person", "keypoints": JOINTS, "skeleton": skeleton}
    write_json(target / "keypoints.json", {"categories": [person], "images": entries, "annotations": annotations})


def reproduce(images: Path, labels: Path, out: Path) -> None:
    data = out / "data"
    convert(images, labels, range(1, 1001), data / "train")
    convert(images, labels, range(1001, 2001), data / "test")
    model = step("train", data, out / "train", "model=tree")
    step("evaluate", data, out / "test", f"weights={model}", f"limbs=[{','.join(LIMBS)}]", f"reference={REFERENCE}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("images", "labels", "out"):
        parser.add_argument(name, type=Path)
    reproduce(**vars(parser.parse_args()))

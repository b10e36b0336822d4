"""Generated scenes, for trying the trainer without a data set."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from dpm.data.export import Box, write_voc
from dpm.files import StrPath, write_json, write_text

SIZE = (240, 180)
CLASSES = ("cart", "figure")
JOINTS = ("head", "neck", "hip", "right_hand", "right_foot", "left_hand", "left_foot")
Joints = list[list[float]]


def write_scenes(folder: StrPath, train: int = 60, test: int = 30, seed: int = 0) -> Path:
    """A data set in the VOC layout: carts and stick figures, with moving parts, among clutter."""
    root, random = Path(folder), np.random.default_rng(seed)
    (root / "JPEGImages").mkdir(parents=True, exist_ok=True)
    names = [f"{index:04d}" for index in range(train + test)]
    for name in names:
        image, boxes, _ = scene(random)
        image.save(root / "JPEGImages" / f"{name}.jpg", quality=92)
        write_voc(root / "Annotations" / f"{name}.xml", f"{name}.jpg", *image.size, boxes)
    for split, own in (("trainval", names[:train]), ("test", names[train:])):
        write_text(root / "ImageSets" / "Main" / f"{split}.txt", "".join(f"{name}\n" for name in own))
    return root


def write_poses(folder: StrPath, train: int = 60, test: int = 30, seed: int = 0) -> Path:
    """The same scenes, with the stick figures' joints as COCO keypoints."""
    root, random = Path(folder), np.random.default_rng(seed)
    figure = {
        "id": 1,
        "name": "figure",
        "keypoints": JOINTS,
        "skeleton": [[1, 2], [2, 3], [2, 4], [3, 5], [2, 6], [3, 7]],
    }
    for split, count in (("train", train), ("test", test)):
        (root / split).mkdir(parents=True, exist_ok=True)
        images = [{"id": index, "file_name": f"{index:04d}.jpg"} for index in range(count)]
        figures: list[dict[str, object]] = []
        for entry in images:
            image, boxes, joints = scene(random)
            image.save(root / split / str(entry["file_name"]), quality=92)
            for (_, (x1, y1, x2, y2)), own in ((box, own) for box, own in zip(boxes, joints) if own):
                shape = {
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "keypoints": [value for x, y in own for value in (x, y, 2)],
                }
                figures.append({"id": len(figures) + 1, "image_id": entry["id"], "category_id": 1, **shape})
        write_json(root / split / "keypoints.json", {"categories": [figure], "images": images, "annotations": figures})
    return root


def scene(random: np.random.Generator) -> tuple[Image.Image, list[Box], list[Joints]]:
    image = Image.fromarray(random.integers(120, 230, (9, 12, 3), np.uint8)).resize(SIZE, Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(image)
    for _ in range(14):
        corner = random.uniform(-20, SIZE)
        shape = (pen.line, pen.ellipse, pen.rectangle)[random.integers(3)]
        shape([*corner, *(corner + random.uniform(5, 60, 2))], _colour(random, 220))
    boxes: list[Box] = []
    joints = []
    for half in range(2):
        name = CLASSES[random.integers(2)]
        size = np.array((96, 60) if name == "cart" else (54, 108)) * random.uniform(0.8, 1.2)
        corner = random.uniform((120 * half, 4), (120 * (half + 1) - size[0], SIZE[1] - size[1] - 4))
        joints.append(_draw_object(image, name, (*corner, *(corner + size)), random))
        boxes.append((name, (*corner, *(corner + size))))
    return image.filter(ImageFilter.GaussianBlur(0.6)), boxes, joints


def _colour(random: np.random.Generator, brightest: int) -> tuple[int, ...]:
    return tuple(random.integers(0, brightest, 3).tolist())


def _draw_object(image: Image.Image, name: str, box: tuple[float, ...], random: np.random.Generator) -> Joints:
    pen, colour = ImageDraw.Draw(image), _colour(random, 80)

    def at(*shares: float) -> list[float]:
        points = np.reshape(shares, (-1, 2)) + random.normal(0, 0.015, 2)
        return list((box[:2] + points * np.subtract(box[2:], box[:2])).ravel())

    if name == "cart":
        pen.polygon(at(0, 0, 1, 0, 0.88, 0.55, 0.12, 0.55), outline=colour, width=4)
        for left in (0.1, 0.62):
            pen.ellipse(at(left, 0.55, left + 0.28, 1), outline=colour, width=4)
        return []
    pen.ellipse(head := at(0.28, 0, 0.72, 0.22), outline=colour, width=4)
    pen.line(trunk := at(0.5, 0.22, 0.5, 0.6), colour, 4)
    joints = [np.reshape(head, (2, 2)).mean(0).tolist(), trunk[:2], trunk[2:]]
    for side in (0, 1):
        pen.line(arm := at(0.5, 0.3, side, random.uniform(0.35, 0.55)), colour, 4)
        pen.line(leg := at(0.5, 0.6, abs(side - random.uniform(0, 0.2)), 1), colour, 4)
        joints += [arm[2:], leg[2:]]
    return joints

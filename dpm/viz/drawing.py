"""Boxes drawn over images."""

import colorsys
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from dpm.data.dataset import Skeleton
from dpm.data.images import ImageLike, to_pixels
from dpm.detection.detections import Detections

Colour = tuple[int, int, int]


def to_pil(pixels: Tensor) -> Image.Image:
    return Image.fromarray(pixels.byte().cpu().contiguous().numpy())


def draw(
    image: ImageLike,
    found: Detections,
    classes: Sequence[str],
    parts: bool = True,
    skeletons: Mapping[str, Skeleton] | None = None,
) -> Image.Image:
    """The upright image with each detection's box, class and confidence, and its parts in thin lines.

    A tree's detections show their joints instead, and with the detector's `skeletons` their limbs.
    """
    return draw_pixels(to_pixels(image), found, classes, parts, skeletons)


def draw_pixels(
    pixels: Tensor,
    found: Detections,
    classes: Sequence[str],
    parts: bool = True,
    skeletons: Mapping[str, Skeleton] | None = None,
) -> Image.Image:
    picture = to_pil(pixels)
    labels = found.labels.tolist()
    if parts and found.keypoints is None:
        pen, width = ImageDraw.Draw(picture, "RGBA"), max(_line_width(picture) // 3, 1)
        for label, boxes in zip(labels, found.parts.tolist()):
            for box in (box for box in boxes if not math.isnan(box[0])):
                pen.rectangle(box, outline=(*colour(label), 170), width=width)
    captions = [f"{classes[label]} {value:.2f}" for label, value in zip(labels, found.confidences.tolist())]
    draw_boxes(picture, reversed(list(zip(found.boxes.tolist(), captions, map(colour, labels)))))
    for label, points in zip(labels, () if found.keypoints is None else found.keypoints.tolist()):
        draw_pose(picture, points, skeletons[classes[label]].edges if skeletons else ())
    return picture


def draw_pose(picture: Image.Image, points: Sequence[Sequence[float]], edges: Iterable[tuple[int, int]]) -> None:
    """Joints that are NaN are left out."""
    pen, width = ImageDraw.Draw(picture), _line_width(picture)
    for number, (one, other) in enumerate(edges):
        if not math.isnan(points[one][0] + points[other][0]):
            pen.line([*points[one], *points[other]], colour(number + 1), width)
    for x, y in (point for point in points if not math.isnan(point[0])):
        pen.circle((x, y), 0.7 * width, "white", "black")


def draw_boxes(picture: Image.Image, boxes: Iterable[tuple[Sequence[float], str, Colour]]) -> None:
    pen, width = ImageDraw.Draw(picture), _line_width(picture)
    font = _font(4 * width)
    for box, caption, fill in boxes:
        text = " ".join(caption.split())
        pen.rectangle(box, outline=fill, width=width)
        length, height = font.getlength(text) + 2 * width, 5 * width
        x, y = max(min(box[0], picture.width - length), 0), max(box[1] - height, 0)
        pen.rectangle((x, y, x + length, y + height), fill)
        pen.text((x + width, y + height / 2), text, "black", font, anchor="lm")


def colour(label: int) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb((0.14 + 0.381966 * label) % 1, 0.7, 1)
    return int(255 * red), int(255 * green), int(255 * blue)


def _line_width(picture: Image.Image) -> int:
    return max(round(math.sqrt(picture.width * picture.height) / 250), 3)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """matplotlib's DejaVu covers far more scripts than Pillow's own font. Finding it needs no slow import."""
    spec = find_spec("matplotlib")
    return ImageFont.truetype(
        Path(spec.origin or "" if spec else "").parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size
    )

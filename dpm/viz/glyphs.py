"""Filters and features drawn as the papers draw them: in each cell, a line along each edge direction."""

from functools import cache

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from dpm.data.dataset import Floats
from dpm.detection.model import Template
from dpm_kernels import RADIUS

GLYPH = 20
"""Pixels along the side of a part's cell. A root's cell is twice that."""


@cache
def _strokes(side: int) -> Floats:
    strokes, large = [], 4 * side
    for angle in np.radians(np.arange(9) * 20):
        # An edge runs across its gradient.
        dx, dy = -np.sin(angle) * 0.47 * large, np.cos(angle) * 0.47 * large
        image = Image.new("L", (large, large))
        ImageDraw.Draw(image).line(
            [large / 2 - dx, large / 2 - dy, large / 2 + dx, large / 2 + dy], 255, max(large // 14, 3)
        )
        strokes.append(np.asarray(image.reduce(4)) / 255)
    return np.stack(strokes)


def strengths(cells: Tensor) -> Floats:
    """(..., 9) the positive weight on each unsigned direction."""
    summed: Floats = cells[..., :27].unflatten(-1, (3, 9)).clamp(min=0).sum(-2).double().cpu().numpy()
    return summed


def glyphs(strength: Floats, side: int = GLYPH) -> Floats:
    """A picture of (rows, columns, 9) strengths, as bright as each."""
    picture: Floats = np.zeros((len(strength), side, strength.shape[1], side))
    for direction, stroke in enumerate(_strokes(side)):
        np.maximum(picture, strength[:, None, :, None, direction] * stroke[:, None], out=picture)
    return picture.reshape(len(strength) * side, -1)


def root_picture(template: Template) -> Floats:
    return brightened(glyphs(strengths(template.root), 2 * GLYPH))


def parts_picture(template: Template) -> Floats:
    return _at_anchors(template, list(brightened(np.stack([glyphs(each) for each in strengths(template.parts)]))))


def springs_picture(template: Template) -> Floats:
    """The cost of moving each part's centre to each point of its square: bright is dear."""
    shift = torch.linspace(-RADIUS, RADIUS, template.part_size * GLYPH)
    along = template.springs[..., :1] * shift**2 + template.springs[..., 1:] * shift
    cost = (along[:, 0, :, None] + along[:, 1, None, :]).clamp(min=0).double().numpy()
    return _at_anchors(template, list(cost / max(cost.max(), 1e-9)))


def brightened(picture: Floats) -> Floats:
    return (picture / max(float(np.percentile(picture, 99.7)), 1e-9)).clip(0, 1)


def _at_anchors(template: Template, pictures: list[Floats]) -> Floats:
    canvas = np.zeros([2 * GLYPH * side for side in template.size])
    for (y, x), picture in zip((GLYPH * template.anchors).tolist(), pictures):
        canvas[y : y + len(picture), x : x + len(picture)] = np.pad(picture[1:-1, 1:-1], 1, constant_values=0.6)
    return canvas

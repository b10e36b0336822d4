"""Labelled objects, cut out at the tree's own scale, mirrored and turned."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dpm.data.dataset import Flags, Floats
from dpm.training.images import TrainingImages
from dpm.training.tree.learner import TreeLearner
from dpm_kernels.tables import Ints


class View(NamedTuple):
    number: int
    pixels: Tensor
    places: Floats
    """(P, 2) x and y of the parts in those pixels."""
    known: Flags
    types: Ints


def render(learner: TreeLearner, numbers: Ints, images: TrainingImages, cell_pixels: float) -> Iterator[View]:
    """The views with these rising numbers, at `cell_pixels` to each cell of the object."""
    design, count = learner.layout.design, learner.layout.views
    by_box = {box: list(own) for box, own in groupby(numbers.tolist(), lambda number: number // count)}
    for (box, own), pixels in zip(by_box.items(), images.pixels(learner.truth.image[list(by_box)].tolist())):
        row = np.searchsorted(learner.boxes, box)
        places, around = design.places[row], (design.part_size / 2 + 3) * design.cell_pixels[row]
        size = np.array(pixels.shape[1::-1])
        start = np.clip(np.floor(places.min((0, 1)) - around), 0, size - 1).astype(np.int64)
        stop = np.clip(np.ceil(places.max((0, 1)) + around), start + 1, size).astype(np.int64)
        scaled = np.maximum(np.round((stop - start) * cell_pixels / design.cell_pixels[row]), 1).astype(np.int64)
        crop = pixels[start[1] : stop[1], start[0] : stop[0]].permute(2, 0, 1)[None].float()
        crop = F.interpolate(crop, scaled[::-1].tolist(), mode="bilinear", antialias=True)
        for number in own:
            view = number % count
            within = (places[view] - start) * scaled / (stop - start)
            yield View(
                number, *_turned(crop, within, design.turns[view]), design.known[row, view], design.types[row, view]
            )


def _turned(crop: Tensor, places: Floats, turn: Floats) -> tuple[Tensor, Floats]:
    """On a canvas that holds the places, and about as much around them as the crop did. Edge pixels repeat."""
    size = np.array(crop.shape[:1:-1])
    moved = places @ turn.T
    before, after = places.min(0), size - places.max(0)
    before[0], after[0] = (after[0], before[0]) if turn[0, 0] < 0 else (before[0], after[0])
    start = np.round(moved.min(0) - before)
    canvas = np.maximum(np.round(moved.max(0) + after) - start, 1)
    # Both ends of the map count from -1 to 1.
    matrix = np.column_stack([turn.T * canvas / 2, turn.T @ (start + canvas / 2) - size / 2]) / (size[:, None] / 2)
    grid = F.affine_grid(torch.from_numpy(matrix[None]).float(), [1, 3, int(canvas[1]), int(canvas[0])], False)
    return F.grid_sample(crop, grid, "bicubic", "border", False)[0].permute(1, 2, 0), moved - start

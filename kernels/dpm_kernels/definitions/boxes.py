"""Overlap and greedy suppression. Boxes are x1, y1, x2, y2, half-open."""

import torch
from torch import Tensor


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(first: Tensor, second: Tensor) -> Tensor:
    """Shared area of boxes whose leading dimensions broadcast."""
    sides = torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])
    sides = sides.clamp(min=0)
    return sides[..., 0] * sides[..., 1]


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union of boxes whose leading dimensions broadcast.

    >>> iou(torch.tensor([0.0, 0, 2, 2]), torch.tensor([0.0, 0, 2, 1])).item()
    0.5
    """
    shared = intersection(first, second)
    return shared / (area(first) + area(second) - shared)


def suppress(boxes: Tensor, starts: Tensor, limits: Tensor) -> Tensor:
    """Greedy suppression of (N, 4) boxes: for each, its own row if it is kept, else the row that removed it.

    Group g is rows starts[g] up to starts[g + 1], best first. A box goes if a kept box covers more than
    limits[g, 0] of its area, or if its IoU with one is above limits[g, 1]. An empty box gets -1.
    """
    row = torch.arange(len(boxes), device=boxes.device)
    group = torch.searchsorted(starts, row, right=True) - 1
    most_covered, most_iou = limits[group].unbind(1)
    pending = (boxes[:, 2:] > boxes[:, :2]).all(1)
    owner = torch.full_like(row, -1)
    while pending.any():
        leaders = torch.full_like(starts, len(boxes) - 1).scatter_reduce(0, group[pending], row[pending], "amin")
        leader = leaders[group]
        covered = intersection(boxes, boxes[leader]) > most_covered * area(boxes)
        settled = pending & ((row == leader) | covered | (iou(boxes, boxes[leader]) > most_iou))
        owner, pending = torch.where(settled, leader, owner), pending & ~settled
    return owner

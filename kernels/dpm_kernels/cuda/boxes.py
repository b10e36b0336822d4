"""Greedy suppression in Triton: one program a group, and no trip to the host."""

import torch
import triton.language as tl
from torch import Tensor

from dpm_kernels.cuda.launch import jit, launch


def suppress(boxes: Tensor, starts: Tensor, limits: Tensor) -> Tensor:
    owner = torch.where((boxes[:, 2:] > boxes[:, :2]).all(1), torch.arange(len(boxes), device=boxes.device), -1)
    if len(boxes):
        launch(_suppress, (len(limits),), boxes.contiguous(), starts, limits.contiguous(), owner, BLOCK=512)
    return owner


@jit
def _corners(box: tl.tensor, valid: tl.tensor) -> tuple[tl.tensor, ...]:
    return (
        tl.load(box, valid, 0.0),
        tl.load(box + 1, valid, 0.0),
        tl.load(box + 2, valid, 1.0),
        tl.load(box + 3, valid, 1.0),
    )


@jit
def _suppress(boxes: tl.tensor, starts: tl.tensor, limits: tl.tensor, owner: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Each sweep removes what the leader overlaps and finds the next leader. The first has no leader yet."""
    group = tl.program_id(0)
    start, stop = tl.load(starts + group), tl.load(starts + group + 1)
    most_covered, most_iou = tl.load(limits + 2 * group), tl.load(limits + 2 * group + 1)
    leader = start - 1
    while leader < stop:
        left, top, right, bottom = _corners(boxes + 4 * leader, leader >= start)
        first, following = leader + 1, stop
        while first < stop:
            row = first + tl.arange(0, BLOCK)
            pending = tl.load(owner + row, row < stop, -1) == row
            x1, y1, x2, y2 = _corners(boxes + 4 * row, pending)
            width = tl.maximum(tl.minimum(x2, right) - tl.maximum(x1, left), 0.0)
            shared = width * tl.maximum(tl.minimum(y2, bottom) - tl.maximum(y1, top), 0.0)
            area = (x2 - x1) * (y2 - y1)
            overlap = tl.div_rn(shared, area + (right - left) * (bottom - top) - shared)
            beaten = pending & (leader >= start) & ((shared > most_covered * area) | (overlap > most_iou))
            tl.store(owner + row, leader, beaten)
            following = tl.minimum(following, tl.min(tl.where(pending & ~beaten, row, stop), 0))
            first += BLOCK
        leader = following
        tl.debug_barrier()  # the next sweep gives these rows to other threads

"""The nearest word in Triton, where each point has its own centres."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from dpm_kernels.cuda.launch import block_size, jit, launch
from dpm_kernels.definitions import words
from dpm_kernels.tables import ceil_div

_POINTS = block_size(16)
_LONGEST = 512  # a point is held in registers


def nearest(points: Tensor, centres: Tensor, group: Tensor) -> Tensor:
    groups, count, length = centres.shape
    if groups == 1 or length > _LONGEST:
        return words.nearest(points, centres, group)  # for one group, a matrix product
    result = points.new_empty(len(points), dtype=torch.int64)
    launch(
        _nearest, (ceil_div(len(points), _POINTS),), points.contiguous(), centres.contiguous(), group.contiguous(),
        result, len(points), count, length, POINTS=_POINTS, AXES=triton.next_power_of_2(length),
    )  # fmt: skip
    return result


@jit
def _nearest(
    points: tl.tensor,
    centres: tl.tensor,
    group: tl.tensor,
    result: tl.tensor,
    total: tl.tensor,
    count: tl.tensor,
    length: tl.tensor,
    POINTS: tl.constexpr,
    AXES: tl.constexpr,
) -> None:
    index, axis = tl.program_id(0).to(tl.int64) * POINTS + tl.arange(0, POINTS), tl.arange(0, AXES)[None, :]
    valid = (index < total)[:, None] & (axis < length)
    point = tl.load(points + index[:, None] * length + axis, valid, 0.0)
    own = centres + tl.load(group + index, index < total, 0)[:, None] * count * length + axis
    best, winner = tl.full((POINTS,), float("inf"), tl.float32), tl.zeros((POINTS,), tl.int32)
    word = tl.zeros((), tl.int32)
    while word < count:
        difference = point - tl.load(own + word * length, valid, 0.0)
        distance = tl.sum(difference * difference, 1)
        winner, best = tl.where(distance < best, word, winner), tl.minimum(best, distance)
        word += 1
    tl.store(result + index, winner, index < total)

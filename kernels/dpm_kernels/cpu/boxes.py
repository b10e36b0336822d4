"""Greedy suppression on the CPU. Bit sets over strips of the image rule out 64 distant leaders at a time."""

import math

import numpy as np
import torch
from torch import Tensor

from dpm_kernels.cpu.simd import kernel
from dpm_kernels.cpu.workers import Array, array

_STRIPS, _BITS = 32, 64


def suppress(boxes: Tensor, starts: Tensor, limits: Tensor) -> Tensor:
    owner, leaders = np.empty((2, len(boxes)), np.int64)
    corners, edges = array(boxes), array(starts)
    extent = np.tile(np.fmax.reduce(corners[:, 2:], initial=1), 2)
    strips = np.nan_to_num(corners * (_STRIPS / extent)).clip(0, _STRIPS - 1).astype(np.int64)
    sets = np.empty((4, _STRIPS, np.diff(edges).max(initial=0) // _BITS + 1), np.int64)
    _suppress(corners, strips, edges, array(limits), owner, leaders, sets)
    return torch.from_numpy(owner)


@kernel
def _suppress(
    boxes: Array, strips: Array, starts: Array, limits: Array, owner: Array, leaders: Array, sets: Array
) -> None:
    """`sets[axis, s]` are the leaders that start by strip s, and `sets[2 + axis, s]` those that end in it or later."""
    for group in range(len(limits)):
        count = 0
        for row in range(starts[group], starts[group + 1]):
            if not (boxes[row, 2] > boxes[row, 0] and boxes[row, 3] > boxes[row, 1]):
                owner[row] = -1
                continue
            owner[row] = _first_to_beat(boxes, row, strips[row], limits[group], leaders[:count], sets)
            if owner[row] == row:
                word, bit = count // _BITS, 1 << count % _BITS
                if bit == 1:
                    sets[:, :, word] = 0
                for axis in range(2):
                    for strip in range(_STRIPS):
                        sets[axis, strip, word] |= bit * (strips[row, axis] <= strip)
                        sets[2 + axis, strip, word] |= bit * (strips[row, 2 + axis] >= strip)
                leaders[count] = row
                count += 1


@kernel
def _first_to_beat(boxes: Array, row: int, strips: Array, limits: Array, leaders: Array, sets: Array) -> int:
    x1, y1, x2, y2 = boxes[row]
    area = (x2 - x1) * (y2 - y1)
    for word in range((len(leaders) + _BITS - 1) // _BITS):
        near = sets[0, strips[2], word] & sets[1, strips[3], word] & sets[2, strips[0], word] & sets[3, strips[1], word]
        while near:
            lowest = near & -near
            near, leader = near ^ lowest, int(leaders[word * _BITS + math.frexp(float(lowest))[1] - 1])
            left, top, right, bottom = boxes[leader]
            width, height = min(x2, right) - max(x1, left), min(y2, bottom) - max(y1, top)
            if width > 0 and height > 0:
                shared = width * height
                union = area + (right - left) * (bottom - top) - shared
                if shared > limits[0] * area or shared / union > limits[1]:
                    return leader
    return row

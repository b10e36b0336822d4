"""Correlation of every level with every filter as one convolution, over levels packed into one canvas."""

from functools import cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dpm_kernels.bank import BLOCK, Layer
from dpm_kernels.definitions.filters import exact_conv2d
from dpm_kernels.pyramid import Pyramid
from dpm_kernels.tables import Ints, ceil_div, upload

GUTTER = BLOCK - 1
"""Outside cells between levels: no filter can touch two levels at once."""

_weights: WeakKeyDictionary[Layer, dict[torch.dtype, Tensor]] = WeakKeyDictionary()


class Responses(NamedTuple):
    canvas: Tensor
    """(rows, columns, at least F)"""
    origin: Ints
    """(N, 2) where each level's position (0, 0) lies. Its responses run from -5 up to its size."""


def pack(sizes: Ints) -> tuple[Ints, tuple[int, int]]:
    """Shelve (N, 2) levels with gutters, tallest first; returns their origins and the canvas's size.

    Canvas sides are rounded up to a few values, so that cuDNN seldom meets a shape to plan for.
    """
    padded = sizes + GUTTER
    widest, area = int(padded[:, 1].max()), int(padded.prod(1).sum())
    width = _round_up(max(widest, int(area**0.5)) + GUTTER, bits=2)
    origins = np.empty_like(sizes)
    top = bottom = left = GUTTER
    order = np.argsort(-sizes[:, 0], kind="stable")
    for index, (rows, columns) in zip(order.tolist(), padded[order].tolist()):
        if left + columns > width:
            top, left = bottom, GUTTER
        origins[index] = top, left
        left, bottom = left + columns, max(bottom, top + rows)
    return origins, (_round_up(bottom, bits=4), width)


@cache
def _round_up(value: int, bits: int) -> int:
    step = 1 << max(value.bit_length() - bits, 0)
    return int(ceil_div(value, step) * step)


def correlate(pyramid: Pyramid, layer: Layer, levels: Ints) -> Responses:
    """The response of each filter on each of `levels`, less its response to the outside feature."""
    distinct, inverse = np.unique(levels, return_inverse=True)
    origins, shape = pack(pyramid.levels.size[distinct])
    atlas = _paste(pyramid, distinct, origins, shape)
    canvas = exact_conv2d(atlas[None].permute(0, 3, 1, 2), _convolution_weights(layer, atlas.dtype))
    return Responses(canvas[0].permute(1, 2, 0).contiguous(), origins[inverse])


def _paste(pyramid: Pyramid, levels: Ints, origins: Ints, shape: tuple[int, int]) -> Tensor:
    """The (rows, columns, 32) atlas, less the outside feature."""
    cells, sizes = pyramid.cells, pyramid.levels.size[levels]
    # One entry for each row of each level: its length, then where it starts in the cells and in the atlas.
    owner = np.repeat(np.arange(len(levels)), sizes[:, 0])
    row = np.arange(len(owner)) - (np.cumsum(sizes[:, 0]) - sizes[:, 0])[owner]
    length = sizes[owner, 1]
    before = np.cumsum(length) - length
    source = pyramid.starts[levels][owner] + row * length
    target = (origins[owner, 0] + row) * shape[1] + origins[owner, 1]
    table = upload(np.stack([length, source - before, target - before]), cells.device)
    total = int(length.sum())
    moves = table[1:].repeat_interleave(table[0], dim=1, output_size=total)
    moves += torch.arange(total, device=cells.device)
    index = torch.full((shape[0] * shape[1],), len(cells) - 1, device=cells.device).scatter_(0, moves[1], moves[0])
    atlas = cells.index_select(0, index).sub_(cells[-1]).view(*shape, -1)
    return atlas if atlas.is_cuda else atlas.float()  # most CPUs emulate half-precision arithmetic slowly


def _convolution_weights(layer: Layer, dtype: torch.dtype) -> Tensor:
    """Channels last, and a multiple of 8 filters, as tensor cores want."""
    known = _weights.setdefault(layer, {})
    if dtype not in known:
        padded = F.pad(layer.filters, (0, 0) * 3 + (0, -len(layer.filters) % 8))
        known[dtype] = padded.to(dtype).permute(0, 3, 1, 2)
    return known[dtype]

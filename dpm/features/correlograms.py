"""Integral histograms and correlograms of any map of labels, as exact counts."""

import math
from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from dpm.errors import require
from dpm.runtime import GB, Runtime
from dpm.settings import require_choice
from dpm_kernels.definitions import histograms
from dpm_kernels.tables import Ints

MAX_WORDS, MAX_RADIUS = 4096, 4096
_BEST_TILE = 600  # pixels a side; the CPU gains nothing from larger ones


def integral_histogram(labels: Tensor | ArrayLike, words: int | None = None) -> Tensor:
    """(H + 1, W + 1, words) int32 counts of each label above and left of each pixel corner. Negative labels are none.

    >>> integral = integral_histogram([[0, 1, 1], [2, 1, 0]])
    >>> box_histograms(integral, [[1, 0, 3, 2], [0, 0, 1, 1]]).tolist()
    [[1, 3, 0], [1, 0, 0]]
    """
    return histograms.integral_histogram(*_checked(labels, words))


def box_histograms(integral: Tensor, boxes: Tensor | ArrayLike) -> Tensor:
    """(N, words) counts within (N, 4) whole-pixel, half-open boxes x1, y1, x2, y2, at the same cost for any size."""
    corners = torch.as_tensor(boxes, device=integral.device)
    require(corners.shape[-1:] == (4,) and (corners == corners.long()).all(), "boxes must be rows of 4 whole numbers")
    require(integral.ndim == 3, "box_histograms takes the integral histogram of one map")
    return histograms.box_histograms(integral, corners.long())


def correlogram(
    labels: Tensor | ArrayLike,
    radii: Sequence[int],
    mask: Tensor | ArrayLike | None = None,
    *,
    words: int | None = None,
    rings: str = "square",
    **runtime: Any,
) -> Tensor:
    """(words, words, rings) int64: at [i, j, r], the pixels of label j in ring r around all the pixels of label i.

    Ring r reaches from beyond `radii[r - 1]` to `radii[r]`, and the first includes its centre. Only pixels within
    the mask count. Maps are (H, W), or (B, H, W) for a batch. `runtime` takes `device`, `backend` and `memory`.

    >>> correlogram([[0, 0, 1]], [0, 1, 2])[0].tolist()
    [[2, 2, 0], [0, 1, 1]]
    """
    labels, words = _checked(labels, words)
    options = Runtime(**{"device": str(labels.device), **runtime})
    ops, boxes = options.ops(), shapes(radii, rings)
    maps = labels.to(ops.device)
    if mask is not None:
        inside = torch.as_tensor(mask, device=ops.device).bool()
        require(
            inside.shape in (maps.shape, maps.shape[-2:]), f"the mask is {[*inside.shape]}, the map {[*maps.shape]}"
        )
        maps = torch.where(inside, maps, -1)
    maps, reach = maps.view(-1, *maps.shape[-2:]), radii[-1]

    pixels = options.budget(GB) // 2 // ops.bytes_to_count_pairs(words)
    side = max(math.isqrt(pixels) - 2 * reach, 32)
    side = side if ops.on_gpu else min(side, max(_BEST_TILE, 4 * reach))
    counts = []
    for some in maps.split(max(pixels // maps[0].numel(), 1)):
        tiles = product(*(range(0, length, side) for length in some.shape[1:]))
        counts.append(sum(ops.count_pairs(*_tile(some, corner, side, reach), words, boxes) for corner in tiles))
    within = torch.cat(counts)  # type: ignore[arg-type]
    return F.pad(within, (1, 0)).diff().view(*labels.shape[:-2], *within.shape[1:])


def ring_shares(counts: Tensor) -> Tensor:
    """V[i, j, r]: the share of label j in ring r around label i. An empty ring gives 0."""
    return (counts / counts.sum(-2, keepdim=True).clamp(min=1)).float()


def shapes(radii: Sequence[int], rings: str) -> Ints:
    """The square or disc of each radius, as `count_pairs` takes them.

    A disc is a stack of ever wider and lower boxes, less what each shares with the one before.
    """
    require_choice("rings", rings, "square", "circular")
    rising = all(inner < outer and outer == int(outer) for inner, outer in pairwise([-1, *radii, MAX_RADIUS + 1]))
    require(len(radii) and rising, f"radii must be rising whole numbers from 0 to {MAX_RADIUS}, not {list(radii)}")
    boxes = []
    for shape, radius in enumerate(map(int, radii)):
        widths = [radius if rings == "square" else math.isqrt(radius**2 - y**2) for y in range(radius + 1)]
        narrower = -1
        for y in reversed(range(radius + 1)):
            if widths[y] > narrower:
                boxes += [(shape, y, widths[y], 1), (shape, y, narrower, -1)][: 1 + (narrower >= 0)]
                narrower = widths[y]
    return np.array(boxes)


def _tile(maps: Tensor, corner: tuple[int, ...], side: int, reach: int) -> tuple[Tensor, Tensor]:
    """A tile's own pixels, and those with all that they can see, on one grid."""
    (top, left), (above, before) = corner, (min(reach, start) for start in corner)
    seen = maps[:, top - above : top + side + reach, left - before : left + side + reach]
    own, inner = torch.full_like(seen, -1), np.s_[:, above : above + side, before : before + side]
    own[inner] = seen[inner]
    return own, seen


def _checked(labels: Tensor | ArrayLike, words: int | None) -> tuple[Tensor, int]:
    maps = labels if isinstance(labels, Tensor) else torch.from_numpy(np.array(labels))
    require(maps.ndim in (2, 3) and maps.numel(), f"labels must be (height, width) or a batch, not {[*maps.shape]}")
    require(not maps.is_floating_point(), "labels must be integers")
    maps = maps if maps.dtype.is_signed else maps.to(torch.int16 if maps.dtype.itemsize == 1 else torch.int64)
    needed = int(maps.max()) + 1
    words = max(needed, 1) if words is None else words
    require(needed <= words, f"labels go up to {needed - 1}, beyond {words} words")
    require(0 < words <= MAX_WORDS, f"there can be 1 to {MAX_WORDS} words, not {words}")
    return maps.clamp(min=-1).short().contiguous(), words

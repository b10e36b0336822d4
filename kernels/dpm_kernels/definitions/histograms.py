"""Exact counts over maps of labels, and the intersection of sparse histograms."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dpm_kernels.tables import Ints

_VALUES_AT_ONCE = 1 << 24


def integral_histogram(labels: Tensor, words: int) -> Tensor:
    """(..., H + 1, W + 1, words) int32: how often each word occurs above and left of each pixel corner.

    Labels outside 0..words - 1 count for nothing (Porikli, CVPR 2005).
    """
    hot = F.pad(labels, (1, 0, 1, 0), value=-1)[..., None] == torch.arange(words, device=labels.device)
    return hot.cumsum(-2, dtype=torch.int32).cumsum_(-3)


def box_histograms(integral: Tensor, boxes: Tensor) -> Tensor:
    """(..., words) counts within whole-pixel boxes x1, y1, x2, y2 of one map, which are clipped to it."""
    x1, x2 = boxes[..., 0::2].clamp(0, integral.shape[1] - 1).unbind(-1)
    y1, y2 = boxes[..., 1::2].clamp(0, integral.shape[0] - 1).unbind(-1)
    x2, y2 = x2.maximum(x1), y2.maximum(y1)
    return integral[y2, x2] - integral[y1, x2] - integral[y2, x1] + integral[y1, x1]


def count_pairs(centres: Tensor, others: Tensor, words: int, boxes: Ints) -> Tensor:
    """(B, words, words, shapes) int64: the pixels of word j within each shape around all the pixels of word i.

    Word i is read from `centres` and word j from `others`, (B, H, W) int16 maps in which -1 is no word. A shape is a
    sum of centred boxes, given as rows of (shape, reach along y, reach along x, sign).
    """
    (count, height, width), device = centres.shape, centres.device
    totals = torch.zeros(count, int(boxes[:, 0].max()) + 1, words + 1, words, dtype=torch.int64, device=device)
    rows, columns = torch.arange(height, device=device), torch.arange(width, device=device)
    pixel = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).view(-1, 2).repeat(1, 2)
    for total, word, other in zip(totals, centres.flatten(1).long() + 1, others):
        integral = integral_histogram(other, words)
        for shape, down, across, sign in boxes.tolist():
            inside = box_histograms(integral, pixel + pixel.new_tensor([-across, -down, across + 1, down + 1]))
            total[shape].index_add_(0, word, inside.long(), alpha=sign)
    return totals[:, :, 1:].permute(0, 2, 3, 1)


def count_keys(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct integers in order, and how often each occurs."""
    distinct, counts = keys.unique(return_counts=True)
    return distinct, counts


def intersect(starts: Tensor, bins: Tensor, values: Tensor, slots: Tensor, dense: Tensor) -> Tensor:
    """(N, M) sums of minima, between N sparse histograms and the M columns of `dense`.

    Histogram n is entries `starts[n]` up to `starts[n + 1]` of `bins` and `values`. Bin b is row `slots[b]` of
    `dense`, or else 0 in all its columns, if that is -1.
    """
    result = dense.new_zeros(len(starts) - 1, dense.shape[1], dtype=torch.float64)
    chunk, (first, stop) = max(_VALUES_AT_ONCE // dense.shape[1], 1), starts[[0, -1]].tolist()
    for start in range(first, stop, chunk):
        entry = torch.arange(start, min(start + chunk, stop), device=starts.device)
        slot = slots[bins[entry]]
        shared = torch.minimum((values[entry] * (slot >= 0))[:, None], dense[slot])
        result.index_add_(0, torch.searchsorted(starts, entry, right=True) - 1, shared.double())
    return result.float()

"""The nearest visual word."""

import torch
from torch import Tensor

_VALUES_AT_ONCE = 1 << 24


def nearest(points: Tensor, centres: Tensor, group: Tensor) -> Tensor:
    """(N,) which of the K centres of its own group each point is nearest to; the first, on ties.

    `points` is (N, D), `centres` (groups, K, D) and `group` (N,).
    """
    halves = centres.square().sum(2) / 2
    if len(centres) == 1:
        pieces = points.split(max(_VALUES_AT_ONCE // centres.shape[1], 1))
        return torch.cat([torch.addmm(halves, some, centres[0].T, alpha=-1).argmin(1) for some in pieces])
    chunk = max(_VALUES_AT_ONCE // centres[0].numel(), 1)
    chunks = zip(points.split(chunk), group.split(chunk))
    return torch.cat([(halves[own] - (centres[own] * some[:, None]).sum(2)).argmin(1) for some, own in chunks])

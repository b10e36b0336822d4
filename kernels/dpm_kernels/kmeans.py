"""k-means, for one set of points or for many at once."""

import numpy as np
import torch
from torch import Tensor

from dpm_kernels.backend import Ops
from dpm_kernels.tables import upload


def kmeans(
    points: Tensor, count: int, ops: Ops, random: np.random.Generator, rounds: int = 12, group: Tensor | None = None,
    groups: int = 1,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """(groups, count, D) centres by Lloyd's algorithm, and the centre of each of the (N, D) points.

    Each `group` is clustered apart. One with too few points repeats them, and the repeats stay empty.
    """
    group = torch.zeros_like(points[:, 0], dtype=torch.long) if group is None else group
    shuffled = upload(random.permutation(len(points)), points.device)
    order, sizes = shuffled[group[shuffled].argsort(stable=True)], group.bincount(minlength=groups)[:, None]
    first = sizes.cumsum(0) - sizes + torch.arange(count, device=points.device) % sizes.clamp(min=1)
    centres, ones = points[order[first.clamp(max=len(points) - 1)]], torch.ones_like(points[:, 0])
    for _ in range(rounds):
        cluster = group * count + ops.nearest(points, centres, group)
        sums = points.new_zeros(groups * count, points.shape[1]).index_add_(0, cluster, points)
        members = points.new_zeros(groups * count).index_add_(0, cluster, ones).view(groups, count, 1)
        centres = torch.where(members > 0, sums.view_as(centres) / members, centres)
    return centres, ops.nearest(points, centres, group)

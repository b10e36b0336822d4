"""Rescoring each detection by its place in the image and by what else was found there.

After Felzenszwalb et al. (PAMI 2010, section 7.3), with a linear model in place of their kernel SVM.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from dpm.detection.scorer import ranked
from dpm.errors import require
from dpm_kernels import area, intersection, iou

OWN = 8
"""Features of the detection itself: 1, its log-odds, and six of its box."""
RELATIONS = 3
"""Other detections count if they are anywhere in the image, touch it, or have nearly its box."""
_WITNESSES = 32  # the most confident detections of an image; the rest are too doubtful to tell anything
_TOUCHING, _SAME_BOX = 0.2, 0.5


def geometry(boxes: Tensor, sizes: Tensor) -> Tensor:
    """(N, 6) of boxes in images of (N, 2) height and width, each roughly within -1..1."""
    x1, y1, x2, y2 = (boxes / sizes.flip(-1).repeat(1, 2)).unbind(1)
    size = ((x2 - x1) * (y2 - y1)).clamp(min=1e-3).log() / 4 + 0.75
    return torch.stack([size, size**2, 2 * y1 - 1, 2 * y2 - 1, (y1 + y2 - 1) ** 2, (x1 + x2 - 1) ** 2], 1)


def related(first: Tensor, second: Tensor) -> Tensor:
    """(..., RELATIONS) for boxes of one image."""
    touching = intersection(first, second) > _TOUCHING * torch.minimum(area(first), area(second))
    return torch.stack([torch.ones_like(touching), touching, iou(first, second) > _SAME_BOX], -1)


def features(image: Tensor, label: Tensor, log_odds: Tensor, boxes: Tensor, sizes: Tensor, classes: int) -> Tensor:
    """(N, OWN + RELATIONS x classes). The last are the best confidence of each class, in each relation."""
    order = ranked(image, log_odds)
    slot = torch.searchsorted(image[order], image)[:, None] + torch.arange(_WITNESSES, device=image.device)
    witness = order[slot.clamp(max=len(order) - 1)]
    counts = (image[witness] == image[:, None]) & (witness != torch.arange(len(image), device=image.device)[:, None])
    # The square root lets a doubtful detection still hint at its class.
    strength = log_odds.sigmoid().sqrt()[witness] * counts
    evidence = related(boxes[:, None], boxes[witness]).transpose(1, 2) * strength[:, None]
    best = evidence.new_zeros(len(image), RELATIONS, classes)
    best.scatter_reduce_(2, label[witness][:, None].expand_as(evidence), evidence, "amax")
    own = F.pad(torch.column_stack([log_odds, geometry(boxes, sizes[image])]), (1, 0), value=1)
    return torch.cat([own, best.flatten(1)], 1)


@dataclass(frozen=True, eq=False)
class Context:
    weights: Tensor
    """A row for each class, whose product with `features` is the rescored log-odds."""

    def __post_init__(self) -> None:
        shape = (len(self.weights), OWN + RELATIONS * len(self.weights))
        require(self.weights.shape == shape and self.weights.isfinite().all(), "the context weights are malformed")

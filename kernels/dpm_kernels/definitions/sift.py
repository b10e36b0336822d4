"""SIFT (Lowe, IJCV 2004) on a grid, with the work shared between neighbouring patches.

A bin of the descriptor is a triangular filter over one plane of oriented gradient energy, so each plane is filtered
once for all patches. For that, the Gaussian window is taken as flat within each bin, as in VLFeat's dense SIFT.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from dpm_kernels.definitions.filters import exact_conv2d

ORIENTATIONS, BINS = 8, 4
CLIP = 0.2
FAINTEST = 1e-3
"""Patches whose gradients are weaker than this, on pixels from 0 to 1, get a descriptor of zeros."""
WINDOW = torch.exp(-((torch.arange(BINS) - 1.5) ** 2) / 8)


def support(bin_size: int) -> int:
    """The side of the square of pixels that a descriptor reads: its bins, their tails, and a ring for gradients."""
    return (BINS + 1) * bin_size + 1


def triangle(bin_size: int) -> Tensor:
    return (1 - torch.arange(1 - bin_size, bin_size).abs() / bin_size) / bin_size


def dense_sift(images: Tensor, bin_size: int, stride: int, root: bool) -> Tensor:
    """(B, rows, columns, 128) unit descriptors of (B, H, W) images, one wherever its support fits.

    Entries are ordered by the bin's row, its column, and the gradient's angle from +x towards +y. `root` gives
    RootSIFT (Arandjelovic and Zisserman, CVPR 2012).
    """
    dx, dy = (images[:, 1:-1, 2:] - images[:, 1:-1, :-2]) / 2, (images[:, 2:, 1:-1] - images[:, :-2, 1:-1]) / 2
    angle = torch.atan2(dy, dx)[:, None] * (ORIENTATIONS / (2 * math.pi))
    own = torch.arange(ORIENTATIONS, device=images.device)[:, None, None]
    distance = ((angle - own + ORIENTATIONS / 2) % ORIENTATIONS - ORIENTATIONS / 2).abs()
    planes = torch.hypot(dx, dy)[:, None] * (1 - distance).clamp(min=0)

    step, taps = math.gcd(bin_size, stride), triangle(bin_size).to(images.device).repeat(ORIENTATIONS, 1, 1, 1)
    planes = exact_conv2d(planes, taps.transpose(2, 3), ORIENTATIONS, (step, 1))
    planes = exact_conv2d(planes, taps, ORIENTATIONS, (1, step))
    apart = bin_size // step
    span = (BINS - 1) * apart + 1
    bins = planes.unfold(2, span, stride // step).unfold(3, span, stride // step)[..., ::apart, ::apart]
    window = (WINDOW[:, None] * WINDOW).to(images.device)
    raw = (bins * window).permute(0, 2, 3, 4, 5, 1).flatten(3)
    length = raw.norm(dim=-1, keepdim=True)
    clipped = raw.minimum(CLIP * length)
    return F.normalize(clipped.sqrt() if root else clipped, dim=-1).masked_fill(length <= FAINTEST, 0)

"""The 17 filters of Winn, Criminisi and Minka (ICCV 2005), in CIE Lab."""

from functools import cache

import torch
from torch import Tensor

from dpm_kernels import Ops
from dpm_kernels.definitions.filters import gaussian

FILTERS = 17
REACH = 24
"""How far the widest filter sees, in pixels."""


@cache
def _separable(sigma: int, device: torch.device) -> tuple[list[int], Tensor, Tensor]:
    """Channels and taps for: the Laplacian's two terms, then any Gaussians, then any first derivatives."""
    terms = [(0, 2, 0), (0, 0, 2)]
    terms += [(channel, 0, 0) for channel in range(3) if sigma <= 4] + [(0, 0, 1), (0, 1, 0)] * (sigma in (2, 4))
    channels, *orders = zip(*terms)
    down, across = (torch.stack([gaussian(sigma, order) for order in own]).to(device) for own in orders)
    return list(channels), down, across


@cache
def _gains(device: torch.device) -> Tensor:
    """Derivatives are normalised for scale; 0 marks lightness."""
    colour = [0, 0.25, 0.25]
    return torch.tensor([1, *colour, 4, *colour, 2, 2, 16, *colour, 4, 4, 64], device=device)[:, None, None]


def compressed(responses: Tensor) -> Tensor:
    """Shorten the long tails of contrast and colour, on which k-means would spend most of its words."""
    gains = _gains(responses.device)
    scaled = responses * gains
    # This is asinh, which torch does not vectorise.
    squashed = scaled.square().add_(1).sqrt_().add_(scaled.abs()).log_().copysign_(scaled)
    return squashed.addcmul_(responses, gains == 0)


def filter_bank(pixels: Tensor, ops: Ops) -> Tensor:
    """(17, H, W) responses to (H, W, 3) pixels.

    For each sigma of 1, 2, 4 and 8: the Laplacian of L; up to 4, Gaussians of L, a and b; at 2 and 4, dL/dx and dL/dy.
    """
    from kornia.color import rgb_to_lab

    lab = rgb_to_lab(pixels.to(ops.device).permute(2, 0, 1).contiguous() / 255)
    responses = []
    for sigma in (1, 2, 4, 8):
        channels, down, across = _separable(sigma, ops.device)
        planes = ops.convolve(lab[channels], down, across)
        planes[1] += planes[0]
        responses.append(planes[1:])
    return torch.cat(responses)

"""A grey image at every Gaussian scale, and patches cut from it.

A frame is a (2, 3) matrix that takes (u, v, 1) on the unit disc to (x, y) in an ellipse, as in kornia. Pixel centres
lie at halves, as for boxes.
"""

import math
from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor

from dpm_kernels import Ops
from dpm_kernels.definitions.filters import gaussian
from dpm_kernels.tables import offsets, upload

LEVELS = 3
"""In an octave. Each octave also holds one below and one above these."""
SIGMAS = tuple(1.6 * 2 ** (level / LEVELS) for level in range(-1, LEVELS + 1))
"""In the octave's own pixels."""
CAMERA_BLUR = 0.5
_SMALLEST_SIDE = 12


def grey(pixels: Tensor, device: torch.device) -> Tensor:
    """(H, W) luma from 0 to 1."""
    return upload(pixels, device).float() @ _luma(device)


@cache
def _luma(device: torch.device) -> Tensor:
    return torch.tensor([0.299, 0.587, 0.114], device=device) / 255


def blur(planes: Tensor, sigmas: Sequence[float], ops: Ops) -> Tensor:
    """Smooth each of (N, H, W) planes by its own sigma."""
    taps = _taps(tuple(sigmas), ops.device)
    return ops.convolve(planes, taps, taps)


@cache
def _taps(sigmas: tuple[float, ...], device: torch.device) -> Tensor:
    return torch.stack([gaussian(sigma, radius=math.ceil(3 * max(sigmas))) for sigma in sigmas]).to(device)


def upright_frames(centres: Tensor, xx: Tensor, xy: Tensor, yy: Tensor) -> Tensor:
    """The frames of ellipses with these squared extents, that keep the vertical direction: a Cholesky factor."""
    width = xx.sqrt()
    shear = xy / width
    columns = [width, torch.zeros_like(width), centres[:, 0], shear, (yy - shear**2).sqrt(), centres[:, 1]]
    return torch.stack(columns, 1).view(-1, 2, 3)


def frame_sizes(frames: Tensor) -> Tensor:
    """The radius of a circle of the same area."""
    return (frames[:, 0, 0] * frames[:, 1, 1] - frames[:, 0, 1] * frames[:, 1, 0]).abs().sqrt()


class ScaleSpace:
    def __init__(self, image: Tensor, ops: Ops) -> None:
        self.image, self.ops = image, ops

    @cached_property
    def octaves(self) -> list[Tensor]:
        """Each is (5, rows, columns), on every second pixel of the one before."""
        octaves: list[Tensor] = []
        base, had = self.image, CAMERA_BLUR
        while not octaves or min(base.shape) >= _SMALLEST_SIDE:
            more = [math.sqrt(sigma**2 - had**2) for sigma in SIGMAS]
            octaves.append(blur(base.expand(len(SIGMAS), -1, -1), more, self.ops))
            base, had = octaves[-1][LEVELS, ::2, ::2], SIGMAS[0]
        return octaves

    @cached_property
    def _ladder(self) -> tuple[Tensor, Tensor, Tensor]:
        """The image and each distinct level, end to end; their extents and spacings; the blurs halfway between."""
        planes = [self.image, *(level for octave in self.octaves for level in octave[:LEVELS])]
        rung, sizes = np.arange(len(planes) - 1), np.array([plane.shape for plane in planes])
        table = np.column_stack([offsets(sizes.prod(1))[:-1], sizes, [1, *2 ** (rung // LEVELS)]])
        blurs = np.array([CAMERA_BLUR, *SIGMAS[0] * 2 ** (rung / LEVELS)], np.float32)
        between, device = np.sqrt(blurs[:-1] * blurs[1:]), self.image.device
        return torch.cat([plane.flatten() for plane in planes]), upload(table, device), upload(between, device)

    def patches(self, frames: Tensor, reach: float, side: int, blurs: Tensor) -> Tensor:
        """(N, side, side) samples over `reach` times each frame, from the level with about the wanted blur."""
        pixels, table, between = self._ladder
        level = table[torch.bucketize(blurs, between)]
        scaled = torch.cat([frames[:, :, :2] * reach, frames[:, :, 2:] - 0.5], 2) / level[:, 3, None, None]
        return self.ops.sample_patches(pixels, level[:, :3], scaled, side)

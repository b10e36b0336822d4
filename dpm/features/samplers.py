"""Ways to choose the regions of an image. Each sampler gives (N, 2, 3) frames."""

import zlib
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dpm.errors import InputError
from dpm.features.harris import harris_affine
from dpm.features.scale_space import ScaleSpace, upright_frames
from dpm.features.settings import Sampling
from dpm_kernels.tables import offsets, upload

_MSER_MAGNIFICATION = 3
"""A blob's own outline lies at 2 standard deviations; a little more takes its edges in."""


def _circles(centres: Tensor, radii: Tensor) -> Tensor:
    return upright_frames(centres, radii**2, torch.zeros_like(radii), radii**2)


@lru_cache(64)
def grid(height: int, width: int, side: int, stride: int, device: torch.device) -> Tensor:
    """Square patches that lie within an image, row by row."""
    # An even patch's bins are centred on pixels, which puts the patch itself half a pixel off the grid.
    middle = side / 2 + (side // 4 % 2 == 0) / 2
    y, x = (torch.arange(max((length - side) // stride + 1, 0)) * stride + middle for length in (height, width))
    centres = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).view(-1, 2)
    return _circles(centres, torch.full((len(centres),), side / 2)).to(device)


def _dense(space: ScaleSpace, sampling: Sampling) -> Tensor:
    return torch.cat(
        [grid(*space.image.shape, side, sampling.stride, space.ops.device) for side in sampling.patch_sizes]
    )


def _random(space: ScaleSpace, sampling: Sampling) -> Tensor:
    """The same for all images of one size."""
    size, smallest = np.array(space.image.shape[::-1]), min(sampling.patch_sizes)
    count, largest = sampling.random_count * (size.min() >= smallest), min(max(sampling.patch_sizes), size.min())
    draws = np.random.default_rng(zlib.crc32(size.tobytes())).random((count, 3))
    sides = smallest * (largest / smallest) ** draws[:, :1]
    table = upload(np.hstack([sides / 2 + draws[:, 1:] * (size - sides), sides / 2]), space.ops.device).float()
    return _circles(table[:, :2], table[:, 2])


def _opencv() -> Any:
    try:
        import cv2
    except ImportError as error:
        raise InputError('MSER needs OpenCV: pip install "torchdpm[mser]" or opencv-python-headless') from error
    return cv2


def _mser(space: ScaleSpace, sampling: Sampling) -> Tensor:
    """The ellipse with the moments of each maximally stable extremal region (Matas et al., BMVC 2002)."""
    detector, image = _opencv().MSER_create(min_area=30), (space.image * 255).round().byte().cpu().numpy()
    blobs = detector.detectRegions(image)[0] if min(image.shape) >= 3 else ()
    if not len(blobs):
        return space.image.new_zeros(0, 2, 3)
    counts, (x, y) = np.array(list(map(len, blobs))), np.concatenate(blobs).T + 0.5
    mx, my, xx, xy, yy = (np.add.reduceat(each, offsets(counts)[:-1]) / counts for each in (x, y, x * x, x * y, y * y))
    spread = np.array([xx - mx**2 + 1 / 12, xy - mx * my, yy - my**2 + 1 / 12]) * _MSER_MAGNIFICATION**2
    frames = upright_frames(torch.from_numpy(np.column_stack([mx, my])), *torch.from_numpy(spread))
    return upload(frames.float(), space.ops.device)


SAMPLERS: dict[str, Callable[[ScaleSpace, Sampling], Tensor]] = {
    "dense": _dense,
    "random": _random,
    "harris_affine": lambda space, sampling: harris_affine(space, sampling.harris_threshold),
    "mser": _mser,
}

"""Separable filters, and patches cut from images."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

_SAMPLES_AT_ONCE = 1 << 22


def exact_conv2d(images: Tensor, weights: Tensor, groups: int = 1, stride: tuple[int, int] = (1, 1)) -> Tensor:
    """Unlike conv2d this takes the TF32 switch as an argument: float32 stays exact, and no global is touched."""
    result: Tensor = torch.ops.aten._convolution(
        images, weights, None, stride=stride, padding=[0, 0], dilation=[1, 1], transposed=False, output_padding=[0, 0],
        groups=groups, benchmark=False, deterministic=False, cudnn_enabled=True, allow_tf32=False,
    )  # fmt: skip
    return result


def gaussian(sigma: float, order: int = 0, radius: int | None = None) -> Tensor:
    """Taps that smooth, or that take the first or second derivative of the smoothed signal.

    >>> ramp = torch.arange(-6.0, 7)
    >>> [round(float(gaussian(2, order) @ ramp**order), 4) for order in range(3)]
    [1.0, 1.0, 2.0]
    """
    radius = math.ceil(3 * sigma) if radius is None else radius
    x = torch.arange(-radius, radius + 1, dtype=torch.float64)
    bell = (-(x**2) / (2 * sigma**2 + 1e-12)).softmax(0)
    taps = bell * (1, x, x**2 - bell @ x**2)[order]
    return (taps * math.factorial(order) / (taps @ x**order)).float()


def convolve(planes: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Correlate each of (N, H, W) planes with its own (N, odd) taps along y and along x. Edge pixels repeat."""
    rows, columns = down.shape[1] // 2, across.shape[1] // 2
    padded = F.pad(planes[None], (columns, columns, rows, rows), "replicate")
    smoothed = exact_conv2d(padded, down[:, None, :, None], len(planes))
    return exact_conv2d(smoothed, across[:, None, None], len(planes))[0]


def sample_patches(pixels: Tensor, extents: Tensor, frames: Tensor, side: int) -> Tensor:
    """(N, side, side) bilinear samples from images that lie end to end in `pixels`. Edge pixels repeat.

    `extents` is (N, 3): the start, rows and columns of each patch's image. (N, 2, 3) `frames` take (u, v, 1), from
    -1 to 1 across the patch, to that image's (x, y), with the first pixel's centre at 0.
    """
    steps = torch.linspace(-1, 1, side, device=pixels.device)

    def sample(extents: Tensor, frames: Tensor) -> Tensor:
        start, rows, columns = extents[..., None, None].unbind(1)
        by_u, by_v, centre = frames[..., None, None].unbind(2)
        x, y = (by_u * steps + by_v * steps[:, None] + centre).clamp(min=0).unbind(1)
        x, y = x.minimum(columns - 1), y.minimum(rows - 1)
        left, top = x.long(), y.long()
        lines = (start + row * columns for row in (top, (top + 1).minimum(rows - 1)))
        right = (left + 1).minimum(columns - 1)
        upper, lower = (pixels[line + left].lerp(pixels[line + right], x - left) for line in lines)
        return upper.lerp(lower, y - top)

    chunk = _SAMPLES_AT_ONCE // side**2
    return torch.cat(list(map(sample, extents.split(chunk), frames.split(chunk))))

"""Harris-Affine regions (Mikolajczyk and Schmid, IJCV 2004): corners, at the Laplacian's scale, with adapted shapes."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from dpm.features.scale_space import LEVELS, SIGMAS, ScaleSpace, blur, upright_frames
from dpm_kernels import Ops
from dpm_kernels.definitions.filters import gaussian

_INTEGRATION = 1.0  # times the scale of the derivatives; the usual 1.4 repeats less well, most of all under blur
_EDGE_PENALTY = 0.05
_MAGNIFICATION = 6
"""A region's radius in units of its corner's scale."""
_WINDOW, _REACH, _SIDE = 3.0, 7.5, 19  # of the second moments; the first two in units of the scale
_SMOOTHING = 0.7
_ROUNDS, _ROUND_ENOUGH, _LONGEST = 4, 0.1, 6.0


def harris_affine(space: ScaleSpace, threshold: float) -> Tensor:
    """(N, 2, 3) frames."""
    found = [_corners(octave, threshold, space.ops) * 2**index for index, octave in enumerate(space.octaves)]
    corners = torch.cat(found)
    frames = _adapted(space, corners[:, :2] + 0.5, corners[:, 2])
    frames[:, :, :2] *= _MAGNIFICATION
    return frames


def _corners(octave: Tensor, threshold: float, ops: Ops) -> Tensor:
    """(N, 3) x, y and scale of the response's spatial peaks at which the Laplacian peaks across scales."""
    rows, columns = octave.shape[1:]
    if min(rows, columns) < 5:
        return octave.new_zeros(0, 3)
    levels, sigmas = octave[1:-1], octave.new_tensor(SIGMAS)
    dx, dy = levels[:, 1:-1, 2:] - levels[:, 1:-1, :-2], levels[:, 2:, 1:-1] - levels[:, :-2, 1:-1]
    maps = []
    for sigma, along, down in zip(SIGMAS[1:], dx, dy):
        xx, xy, yy = blur(torch.stack([along * along, along * down, down * down]), [_INTEGRATION * sigma] * 3, ops)
        trace = xx + yy
        maps.append((xx * yy).addcmul_(xy, xy, value=-1).addcmul_(trace, trace, value=-_EDGE_PENALTY))
        maps[-1] *= (sigma / 2) ** 4
    response = torch.stack(maps)
    across = response[:, :, :-2].maximum(response[:, :, 1:-1]).maximum(response[:, :, 2:])
    around = across[:, :-2].maximum(across[:, 1:-1]).maximum(across[:, 2:]).clamp_(min=threshold)
    level, y, x = (response[:, 1:-1, 1:-1] >= around).nonzero().unbind(1)

    def cross(planes: Tensor, plane: Tensor, y: Tensor, x: Tensor) -> Tensor:
        """Left, up, centre, right and down."""
        pitch = planes.shape[2]
        centre = (plane * planes.shape[1] + y) * pitch + x
        return planes.take(centre[..., None] + centre.new_tensor([-1, -pitch, 0, 1, pitch]))

    peak = cross(response, level, y + 1, x + 1)
    position = torch.stack([x, y], 1) + 2 + _vertex(peak[:, :2], peak[:, 2:3], peak[:, 3:])
    scales = level[:, None] + torch.arange(3, device=level.device)
    pixels = cross(octave, scales, y[:, None] + 2, x[:, None] + 2)
    finer, own, coarser = ((pixels.sum(2) - 5 * pixels[..., 2]).abs() * sigmas[scales] ** 2).unbind(1)
    scale = sigmas[level + 1] * torch.exp2(_vertex(finer, own, coarser) / LEVELS)
    return torch.column_stack([position, scale])[(own > finer) & (own > coarser)]


def _vertex(before: Tensor, at: Tensor, after: Tensor) -> Tensor:
    """Where the parabola through three values peaks."""
    return ((before - after) / (2 * (before + after - 2 * at))).nan_to_num(0).clamp(-0.5, 0.5)


@cache
def _moment_filters(device: torch.device) -> tuple[Tensor, Tensor]:
    """Matrices that smooth, and that differentiate, the inner part of a patch, each under the root of the window."""
    spacing = 2 * _REACH / (_SIDE - 1)
    window = gaussian(_WINDOW / spacing, radius=_SIDE // 2 - 2).sqrt()
    taps = (F.pad(gaussian(_SMOOTHING / spacing, order, 2), (0, _SIDE - 5)) for order in (0, 1))
    smooth, derive = (torch.stack([own.roll(row) * weight for row, weight in enumerate(window)]) for own in taps)
    return smooth.to(device), derive.to(device)


def _adapted(space: ScaleSpace, centres: Tensor, scales: Tensor) -> Tensor:
    """Reshape each circle, keeping its area, until the gradients within it look the same in all directions."""
    smooth, derive = _moment_filters(centres.device)
    frames = upright_frames(centres, scales**2, torch.zeros_like(scales), scales**2)
    stretch, active = torch.ones_like(scales), torch.arange(len(scales), device=scales.device)
    for _ in range(_ROUNDS):
        if not len(active):
            break
        frame, scale = frames[active], scales[active]
        patches = space.patches(frame, _REACH, _SIDE, _SMOOTHING * scale / stretch[active].sqrt())
        du, dv = (
            ((patches @ first.T).mT @ second.T).flatten(1) for first, second in ((derive, smooth), (smooth, derive))
        )
        uu, uv, vv = (du * du).sum(1), (du * dv).sum(1), (dv * dv).sum(1)
        norm = (uu * vv - uv**2).sqrt()
        # The new extents are A M^-1 A^T, for the frame's lower-triangular A and the second moments M.
        a, b, c = frame[:, 0, 0], frame[:, 1, 0], frame[:, 1, 1]
        xx, xy, yy = a * a * vv / norm, a * (b * vv - c * uv) / norm, (b * b * vv - 2 * b * c * uv + c * c * uu) / norm
        frames[active] = upright_frames(frame[:, :, 2], xx, xy, yy)
        stretch[active] = ((xx + yy) / (2 * scale**2)).clamp(min=1).acosh().exp()
        uneven = torch.hypot(uu - vv, 2 * uv) > _ROUND_ENOUGH * (uu + vv)
        active = active[uneven & (stretch[active] < _LONGEST)]
    return frames[stretch < _LONGEST]

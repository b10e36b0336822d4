"""The generalised distance transform (Felzenszwalb and Huttenlocher, Theory of Computing 2012), without a bound."""

import torch
from torch import Tensor

from dpm_kernels.tables import Ints, offsets

_VALUES_AT_ONCE = 1 << 24


def transform_maps(maps: Tensor, sizes: Ints, springs: Tensor) -> tuple[Tensor, Tensor]:
    """For every location p, the best of `map[q] - cost(q - p)` over all q of its level, and that q.

    `maps` is (F, locations): levels of (L, 2) `sizes`, row-major and end to end. `springs` is (F, 2, 2): along y and
    x, the (a, b) of a cost a d^2 + b d, with a > 0. q is an int32 index into a row of `maps`. Ties go up, then left.
    """
    values, sources = torch.empty_like(maps), torch.empty_like(maps, dtype=torch.int32)
    for start, (rows, columns) in zip(offsets(sizes.prod(1)).tolist(), sizes.tolist()):
        level = slice(start, start + rows * columns)
        across, x = _along_rows(maps[:, level].unflatten(1, (rows, columns)), springs[:, 1])
        best, y = (each.transpose(1, 2) for each in _along_rows(across.transpose(1, 2), springs[:, 0]))
        values[:, level], sources[:, level] = best.flatten(1), (start + y * columns + x.gather(1, y)).flatten(1)
    return values, sources


def _along_rows(lines: Tensor, springs: Tensor) -> tuple[Tensor, Tensor]:
    position = torch.arange(lines.shape[2], device=lines.device)
    quadratic, linear = springs[..., None, None, None].unbind(1)
    shifts = (position - some[:, None] for some in position.split(max(_VALUES_AT_ONCE // lines.numel(), 1)))
    best, source = zip(*((lines[:, :, None] - (quadratic * d + linear) * d).max(3) for d in shifts))
    return torch.cat(best, 2), torch.cat(source, 2)

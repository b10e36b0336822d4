"""The resized copies of an image too large to resize whole, computed a rectangle at a time."""

import numpy as np
import torch
from torch import Tensor

from dpm_kernels import Ops
from dpm_kernels.memory import allocate
from dpm_kernels.pyramid import Crop
from dpm_kernels.tables import Ints

_BLOCK = 512  # pixels along the side of a piece, which keeps each step of the chain in cache


class Raster:
    """An image, or a shrunk copy of another raster. Every rectangle lies on the whole image's grid."""

    def __init__(self, source: "Tensor | Raster", size: Ints, ops: Ops) -> None:
        self.source, self.size, self.ops = source, size, ops

    def keep_if_within(self, budget: float) -> None:
        """Compute the whole raster now, so that the chain before it is not walked again."""
        if isinstance(self.source, Raster) and 12 * self.size.prod() <= budget:
            self.source = self.crop(np.zeros(2, np.int64), self.size)

    def crop(self, start: Ints, stop: Ints) -> Tensor:
        """(rows, columns, 3) pixels from `start` up to `stop`."""
        if isinstance(self.source, Tensor):
            return self.source[start[0] : stop[0], start[1] : stop[1]].to(self.ops.device)
        if (stop - start <= _BLOCK + 8).all():
            return self._resized(self.source, start, stop)
        pixels = allocate((3, *(stop - start).tolist()), torch.float32, self.ops.device).permute(1, 2, 0)
        for y in range(0, len(pixels), _BLOCK):
            for x in range(0, pixels.shape[1], _BLOCK):
                corner = start + (y, x)
                piece = self._resized(self.source, corner, np.minimum(corner + _BLOCK, stop))
                pixels[y : y + _BLOCK, x : x + _BLOCK] = piece
        return pixels

    def _resized(self, source: "Raster", start: Ints, stop: Ints) -> Tensor:
        first, last = start * source.size // self.size, -(-stop * source.size // self.size)
        crop = Crop(*(pair.tolist() for pair in (source.size, self.size, first, start, stop - start)))
        return self.ops.resize_crop(source.crop(first, last), crop)

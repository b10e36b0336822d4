"""How the HOG pyramids of a batch of images are described and stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dpm_kernels.memory import allocate
from dpm_kernels.tables import Ints, offsets, upload

CHANNELS = 32
"""18 signed orientations, 9 unsigned ones, 4 energies, and a flag that is 1 only outside the image."""


class Rasters(NamedTuple):
    """The images that HOG is computed on. The first rows are the inputs, in order."""

    source: Ints
    """The earlier raster that this one is shrunk from, by a factor of 2 at most; -1 for an input."""
    size: Ints
    """(N, 2) height and width in pixels."""


class Crop(NamedTuple):
    """A piece of a resizing by a factor of 2 at most. Each field is (y, x)."""

    before: Sequence[int]
    """The whole image's size before..."""
    after: Sequence[int]
    """...and after."""
    source_corner: Sequence[int]
    """Where the given pixels lie in the first."""
    corner: Sequence[int]
    """Where the wanted pixels lie in the second."""
    size: Sequence[int]


class Levels(NamedTuple):
    """The feature maps of a batch."""

    raster: Ints
    cell_size: Ints
    size: Ints
    """(N, 2) rows and columns of cells, as `hog_size` gives them; neither is 0."""

    def starts(self) -> Ints:
        return offsets(self.size.prod(1))


def hog_size(pixels: Ints, cell_size: Ints | int) -> Ints:
    """Cells along a side: the grid rounds halves up, and its outer ring only serves normalisation."""
    cells: Ints = np.maximum((2 * pixels + cell_size) // (2 * cell_size) - 2, 0)
    return cells


@dataclass(frozen=True, eq=False)
class Pyramid:
    levels: Levels
    cells: Tensor
    """(N + 1, 32): each level in row-major order, end to end, then the feature of a cell outside the image."""

    @cached_property
    def starts(self) -> Ints:
        return self.levels.starts()

    @cached_property
    def extents(self) -> Tensor:
        """(levels, 3) start, rows and columns, on the device of the cells."""
        return upload(np.column_stack([self.starts[:-1], self.levels.size]), self.cells.device)

    def level(self, index: int) -> Tensor:
        """One feature map, as a (rows, columns, 32) view."""
        return self.cells[self.starts[index] : self.starts[index + 1]].view(*self.levels.size[index], CHANNELS)


def blank_pyramid(levels: Levels, dtype: torch.dtype, device: torch.device) -> Pyramid:
    """A pyramid of which only the outside feature is filled in."""
    cells = allocate((int(levels.starts()[-1]) + 1, CHANNELS), dtype, device)
    cells[-1, :-1].fill_(0)
    cells[-1, -1:].fill_(1)
    return Pyramid(levels, cells)

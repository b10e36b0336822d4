"""Which scales a HOG pyramid has, as voc-release5 lays them out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dpm_kernels import Levels, Ops, Pyramid, Rasters
from dpm_kernels.pyramid import blank_pyramid, hog_size
from dpm_kernels.tables import Ints

ANY_STEP = 1 << 20
_SMALLEST_SIDE = 5  # cells along the shorter side of the coarsest level


@dataclass(frozen=True)
class Scales:
    """Step s shows the image at scale 2^(-s / levels_per_octave).

    Nothing is ever enlarged: the octaves before step 0 use smaller cells on the images of the first octave.
    """

    cell_size: int
    levels_per_octave: int
    finer_octaves: int
    wanted: tuple[int, int] = (-ANY_STEP, ANY_STEP)
    """Steps outside this range are left out."""

    @property
    def first_step(self) -> int:
        return -self.finer_octaves * self.levels_per_octave

    def __or__(self, other: "Scales") -> "Scales":
        """Scales that serve whatever either does."""
        wanted = min(self.wanted[0], other.wanted[0]), max(self.wanted[1], other.wanted[1])
        return replace(self, finer_octaves=max(self.finer_octaves, other.finer_octaves), wanted=wanted)

    def cells_a_pixel(self) -> float:
        """About how many cells the pyramid has for each pixel of the image."""
        finest = max(self.first_step, self.wanted[0]) / self.levels_per_octave
        return float(4**-finest / self.cell_size**2 / (1 - 4 ** (-1 / self.levels_per_octave)))


class Plan(NamedTuple):
    rasters: Rasters
    levels: Levels
    """Ordered by image, then from fine to coarse."""
    lookup: Ints
    """(images, steps) index into `levels`, from the first step; -1 past an image's last level."""


@dataclass(frozen=True, eq=False)
class ImagePyramids:
    """The pyramids of a batch of images."""

    scales: Scales
    sizes: Ints
    """(images, 2) height and width."""
    lookup: Ints
    features: Pyramid

    def level(self, image: Ints, step: Ints) -> Ints:
        return self.lookup[image, step - self.scales.first_step]

    def split(self) -> list[Tensor]:
        """The cells of each image."""
        ends = self.features.starts[np.cumsum((self.lookup >= 0).sum(1))]
        return list(self.features.cells.tensor_split(ends.tolist())[:-1])


def plan(sizes: Ints, scales: Scales) -> Plan:
    """Each level of the first octave is shrunk from the image; later octaves halve the one before."""
    per_octave, count = scales.levels_per_octave, len(sizes)
    octaves = np.log2(sizes.min(1) / (_SMALLEST_SIDE * scales.cell_size))
    last_step = np.maximum(np.floor(octaves * per_octave + 1e-9).astype(np.int64), per_octave - 1)
    step = np.arange(last_step.max() + 1)
    shrunk = np.floor(sizes * 2.0 ** (-(step % per_octave) / per_octave)[:, None, None] + 0.5).astype(np.int64)
    pixels = -(-shrunk >> (step // per_octave)[:, None, None])  # halving rounds up

    steps = np.arange(scales.first_step, len(step))
    shown = np.where(steps < 0, steps % per_octave, steps)
    cell_size = scales.cell_size >> np.maximum(-(steps // per_octave), 0)
    cells = hog_size(pixels[shown], cell_size[:, None, None]).swapaxes(0, 1)
    present = (steps <= last_step[:, None]) & cells.all(2) & (steps >= scales.wanted[0]) & (steps <= scales.wanted[1])
    image, column = present.nonzero()

    needed = np.zeros((len(step), count), bool)
    needed[0] = needed[shown[column], image] = True
    for later in step[: per_octave - 1 : -1]:
        needed[later - per_octave] |= needed[later]
    raster = needed.cumsum().reshape(needed.shape) - 1
    source = raster[np.where(step < per_octave, 0, step - per_octave)]
    source[0] = -1
    return Plan(
        Rasters(source[needed], pixels[needed]),
        Levels(raster[shown[column], image], cell_size[column], cells[present]),
        np.where(present, present.cumsum().reshape(present.shape) - 1, -1),
    )


def build(images: Sequence[Tensor], scales: Scales, ops: Ops, dtype: torch.dtype) -> ImagePyramids:
    """The pyramids of (height, width, 3) images."""
    sizes = np.array([image.shape[:2] for image in images])
    rasters, levels, lookup = plan(sizes, scales)
    return ImagePyramids(scales, sizes, lookup, ops.build_pyramid(images, rasters, levels, dtype, ops.device))


def join(cells: Sequence[Tensor], sizes: Ints, scales: Scales) -> ImagePyramids:
    """Make a batch of pieces that `ImagePyramids.split` gave."""
    _, levels, lookup = plan(sizes, scales)
    pyramids = ImagePyramids(scales, sizes, lookup, blank_pyramid(levels, cells[0].dtype, cells[0].device))
    torch.cat(list(cells), out=pyramids.features.cells[:-1])
    return pyramids


def hog_of(images: Sequence[Tensor], cell_sizes: Ints, ops: Ops, dtype: torch.dtype) -> Pyramid:
    """One level for each image, at the image's own size."""
    sizes, every = np.array([image.shape[:2] for image in images]), np.arange(len(images))
    levels = Levels(every, cell_sizes, hog_size(sizes, cell_sizes[:, None]))
    return ops.build_pyramid(images, Rasters(np.full_like(every, -1), sizes), levels, dtype, ops.device)

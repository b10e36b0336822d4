"""What a classifier looks at: an image, and the regions of it that each get a label."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dpm.data.dataset import Sample
from dpm.data.images import read_image
from dpm.errors import InputError, require


class Region(NamedTuple):
    rows: slice
    columns: slice
    mask: Tensor | None = None
    """Which pixels of that box; None is all."""


@dataclass(frozen=True, eq=False)
class Scene:
    pixels: Tensor
    regions: Sequence[Region]

    @classmethod
    def of(cls, pixels: Tensor, regions: Iterable[Any] | None = None) -> "Scene":
        """Each region is a box x1, y1, x2, y2, or a mask of the image's size. None is the whole image."""
        height, width = pixels.shape[:2]
        given = [(0, 0, width, height)] if regions is None else regions
        return cls(pixels, [_region(number, each, height, width) for number, each in enumerate(given)])

    @classmethod
    def read(cls, sample: Sample) -> "Scene":
        pixels = read_image(sample.path)
        try:
            return cls.of(pixels, (mask() if mask else box for box, mask in zip(sample.boxes, sample.masks)))
        except InputError as error:
            raise InputError(f"{sample.path}: {error}") from error

    @property
    def nbytes(self) -> int:
        return self.pixels.nbytes + sum(each.mask.nbytes for each in self.regions if each.mask is not None)

    def copies(self, scales: Sequence[float], mirror: bool) -> Iterator["Scene"]:
        """Itself, then rescaled and mirrored."""
        for scene in (self, *map(self.rescaled, scales)):
            yield from (scene, scene.mirrored()) if mirror else (scene,)

    def cropped(self, region: Region) -> "Scene":
        pixels = self.pixels[region.rows, region.columns]
        return Scene(pixels, [Region(slice(0, len(pixels)), slice(0, pixels.shape[1]), region.mask)])

    def mirrored(self) -> "Scene":
        width = self.pixels.shape[1]
        regions = [
            Region(rows, slice(width - columns.stop, width - columns.start), mask if mask is None else mask.flip(1))
            for rows, columns, mask in self.regions
        ]
        return Scene(self.pixels.flip(1), regions)

    def within(self, side: int) -> "Scene":
        """Shrunk, if it is any longer."""
        factor = side / max(self.pixels.shape[:2])
        return self.rescaled(factor) if factor < 1 else self

    def rescaled(self, factor: float) -> "Scene":
        size = [max(round(side * factor), 1) for side in self.pixels.shape[:2]]
        planes = self.pixels.permute(2, 0, 1)[None]
        # Only the CPU resizes bytes, and there it is many times faster.
        planes = planes if planes.is_cpu else planes.float()
        pixels = F.interpolate(planes, size, mode="bilinear", antialias=True)[0].permute(1, 2, 0)
        regions = []
        for *box, mask in self.regions:
            rows, columns = (
                slice(side.start * after // before, -(-side.stop * after // before))
                for side, before, after in zip(box, self.pixels.shape, size)
            )
            if mask is not None:
                shape = rows.stop - rows.start, columns.stop - columns.start
                mask = F.interpolate(mask[None, None].byte(), shape, mode="nearest-exact")[0, 0].bool()
            regions.append(Region(rows, columns, mask))
        return Scene(pixels, regions)


def _region(number: int, given: Any, height: int, width: int) -> Region:
    values = np.asarray(given.cpu() if isinstance(given, Tensor) else given)
    if values.shape == (4,):
        require(np.isfinite(values).all(), f"region {number} has a corner that is not a number")
        x1, y1, x2, y2 = values.clip(0, [width, height] * 2).tolist()
        require(x2 > x1 and y2 > y1, f"region {number} is empty, or outside the image")
        return Region(slice(int(y1), math.ceil(y2)), slice(int(x1), math.ceil(x2)))
    require(
        values.shape == (height, width),
        f"region {number} must be a box, or a mask of {height} x {width} pixels; regions go in a list",
    )
    y, x = (np.flatnonzero(values.any(axis)).tolist() for axis in (1, 0))
    require(y, f"region {number} is empty")
    rows, columns = slice(y[0], y[-1] + 1), slice(x[0], x[-1] + 1)
    return Region(rows, columns, torch.from_numpy(values[rows, columns].astype(bool)))

"""Small random arguments of odd shapes for every op, to hold a twin to its definition."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dpm_kernels.bank import BLOCK, RADIUS, Bank, Layer, Regions
from dpm_kernels.pyramid import CHANNELS, Crop, Levels, Pyramid, Rasters, blank_pyramid, hog_size


class Samples:
    """Each method named after an op returns arguments for it. `scale` stretches their sizes."""

    def __init__(self, device: torch.device, dtype: torch.dtype, seed: int = 0, scale: int = 1) -> None:
        self.device, self.dtype, self.scale = device, dtype, scale
        self.random = np.random.default_rng(seed)

    def _uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return torch.from_numpy(self.random.uniform(low, high, shape)).float().to(self.device)

    def _integers(self, low: int, high: int, *shape: int) -> Tensor:
        return torch.from_numpy(self.random.integers(low, high, shape)).to(self.device)

    def _pyramid(self) -> Pyramid:
        sizes = self.random.integers(1, 14 * self.scale, (3, 2))
        pyramid = blank_pyramid(Levels(np.arange(3), np.full(3, 8), sizes), self.dtype, self.device)
        pyramid.cells[:-1] = self._uniform(0, 0.3, len(pyramid.cells) - 1, CHANNELS)
        return pyramid

    def _layer(self, components: int, radius: int) -> Layer:
        count, stride = int(self.random.integers(1, 20 * self.scale)), 2 if radius else 1
        anchor = self._integers(0, 13, count, 2)
        reach = (anchor // stride).amax(0).tolist()
        return Layer(
            filters=self._uniform(-0.05, 0.05, count, BLOCK, BLOCK, CHANNELS),
            component=self._integers(0, components, count).sort().values,
            anchor=anchor,
            cost=self._uniform(-0.1, 0.2, count, 2, 2 * radius + 1) * bool(radius),
            first=self._integers(-11, -7, count, 2) if radius else torch.full_like(anchor, -1000),
            last=self._integers(12, 16, count, 2) if radius else torch.full_like(anchor, 1000),
            stride=stride,
            reach=(reach[0], reach[1]),
        )

    def resize_crop(self) -> tuple[Any, ...]:
        before = self.random.integers(60, 90 * self.scale, 2)
        after = (before * self.random.uniform(0.5, 1, 2)).astype(np.int64) + 1
        crop = Crop(before.tolist(), after.tolist(), (3, 5), (4, 6), (after - (4, 9)).tolist())
        return self._uniform(0, 1, *before, 3)[3:, 5:], crop

    def build_pyramid(self) -> tuple[Any, ...]:
        inputs = self.random.integers(30, 45 * self.scale, (2, 2))
        shrunk = (inputs * self.random.uniform(0.7, 1)).astype(np.int64)
        rasters = Rasters(np.array([-1, -1, 0, 1, 2]), np.vstack([inputs, shrunk, (shrunk[0] + 1) // 2]))
        raster, cell_size = np.array([0, 0, 1, 2, 3, 4]), np.array([2, 8, 5, 4, 3, 4])
        levels = Levels(raster, cell_size, hog_size(rasters.size[raster], cell_size[:, None]))
        images = [self._integers(0, 256, *size, 3).to(torch.uint8).cpu() for size in inputs.tolist()]
        return images, rasters, levels, self.dtype, self.device

    def score_regions(self) -> tuple[Any, ...]:
        bounds = torch.stack([self._integers(-4, 0, 3, 2), self._integers(0, 4, 3, 2), self._integers(-3, 1, 3, 2)], 1)
        members = torch.arange(3, device=self.device)[None]
        bank = Bank(self._layer(3, 0), self._layer(3, RADIUS), self._uniform(-1, 1, 3, 2), bounds, members)
        corner, size = self.random.integers(-6, 2, (2, 2)), self.random.integers(1, 12 * self.scale, (2, 2))
        return self._pyramid(), bank, Regions(np.array([1, 2]), np.array([0, 1]), np.array([0, 1]), corner, size)

    def best_windows(self) -> tuple[Any, ...]:
        members = torch.tensor([[0, 1, 2], [3, 4, 4]], device=self.device)
        return self._integers(0, 50, 5, 301 * self.scale).float(), members, self._uniform(40, 49, 2)

    def best_shifts(self) -> tuple[Any, ...]:
        pyramid, layer, count = self._pyramid(), self._layer(3, RADIUS), 23 * self.scale
        part = self._integers(0, len(layer.filters), count)
        return pyramid, layer, part, self._integers(0, 3, count), self._integers(-7, 13, count, 2)

    def read_patches(self) -> tuple[Any, ...]:
        mirrored = self._integers(0, 2, 19).bool()
        return self._pyramid(), self._integers(0, 3, 19), self._integers(-7, 13, 19, 2), mirrored, (3 * self.scale, 5)

    def suppress(self) -> tuple[Any, ...]:
        count = 70 * self.scale**2
        corner = self._uniform(0, 60, count, 2)
        boxes = torch.cat([corner, corner + self._uniform(-2, 30, count, 2)], 1)
        starts = torch.tensor([0, 1, 1, count // 9, count], device=self.device)
        return boxes, starts, self._uniform(0.2, 0.9, 4, 2)

    def _examples(self, count: int) -> tuple[Tensor, ...]:
        examples = self._uniform(-1, 1, 50, 3 * CHANNELS * self.scale**2).to(self.dtype)
        return examples, self._integers(0, 50, count), self._integers(0, 3, count)

    def dot_rows(self) -> tuple[Any, ...]:
        arguments = self._examples(67 * self.scale**2)
        return *arguments, self._uniform(-0.1, 0.1, 3, arguments[0].shape[1])

    def sum_rows(self) -> tuple[Any, ...]:
        count = 67 * self.scale**2
        return *self._examples(count), self._uniform(-0.1, 0.1, count).clamp(min=0), 3

    def transform_maps(self) -> tuple[Any, ...]:
        sizes = np.vstack([self.random.integers(1, 15 * self.scale**2, (2, 2)), [1, 3]])
        # Dyadic numbers keep the arithmetic exact, so that ties are real and must break alike.
        maps = self._integers(-64, 64, 3, int(sizes.prod(1).sum())) / 8
        springs = torch.stack([self._integers(1, 40, 3, 2), self._integers(-40, 40, 3, 2)], -1) / 32
        return maps.masked_fill(maps > 6, -torch.inf), sizes, springs

    def convolve(self) -> tuple[Any, ...]:
        planes = self._uniform(0, 1, 3, *self.random.integers(1, 50 * self.scale, 2))
        return planes, self._uniform(-0.3, 0.3, 3, 4 * self.scale + 1), self._uniform(-0.3, 0.3, 3, 7)

    def sample_patches(self) -> tuple[Any, ...]:
        extents = torch.tensor([[0, 9, 14], [126, 1, 5]], device=self.device)[self._integers(0, 2, 11)]
        frames = torch.cat([self._uniform(-4, 4, 11, 2, 2), self._uniform(-2, 12, 11, 2, 1)], 2)
        return self._uniform(0, 1, 131), extents, frames, 5 + 6 * self.scale

    def dense_sift(self) -> tuple[Any, ...]:
        bin_size, stride = self.random.integers(2, 4 + 2 * self.scale, 2).tolist()
        size = 5 * bin_size + 1 + self.random.integers(0, 20 * self.scale, 2)
        images = self._uniform(0, 1, 2, *size)
        images[1, : 5 * bin_size + 1] = 0.5
        return images, bin_size, stride, bin_size > 3

    def nearest(self) -> tuple[Any, ...]:
        count, (words, length) = 37 * self.scale, self.random.integers(1, 24 * self.scale, 2).tolist()
        groups = 1 if self.dtype == torch.float16 else 3  # so that the check at first use sees both
        points, centres = self._integers(0, 5, count, length), self._integers(0, 5, groups, words, length)
        return points.float(), centres.float(), self._integers(0, groups, count)

    def count_pairs(self) -> tuple[Any, ...]:
        size, words = self.random.integers(1, 14 * self.scale, 2), 7 * self.scale
        boxes = np.column_stack([[0, 1, 1, 1, 2], self.random.integers(0, 9 * self.scale, (5, 2)), [1, 1, -1, 1, 1]])
        return *(self._integers(-1, words, 2, *size).short() for _ in range(2)), words, boxes

    def count_keys(self) -> tuple[Any, ...]:
        return (self._integers(-9, 40, 50 * self.scale),)

    def intersect(self) -> tuple[Any, ...]:
        starts = torch.tensor([0, 0, 3, 50 * self.scale], device=self.device)
        entries = self._integers(0, 30, 50 * self.scale).int(), self._uniform(0, 1, 50 * self.scale)
        return starts, *entries, self._integers(-1, 9, 30).int(), self._uniform(0, 1, 9, 45 * self.scale)


def compare(twin: Callable[..., Any], definition: Callable[..., Any], samples: Samples) -> None:
    """Raise AssertionError unless both give the same result on one sample."""
    arguments = getattr(samples, definition.__name__)()
    actual, expected = twin(*arguments), definition(*arguments)
    tolerance = 1e-4 if samples.dtype == torch.float32 else 2e-2
    if isinstance(expected, Pyramid):
        # On resized pixels, rounding may tip a rare gradient into the next bin.
        wrong = ~torch.isclose(actual.cells, expected.cells, rtol=0, atol=tolerance).all(1)
        if wrong.float().mean() > 0.01:
            raise AssertionError(f"{int(wrong.sum())} of {len(wrong)} cells differ")
    else:
        torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance)

"""The HOG pyramid on the CPU: each chain of ever smaller rasters stays on one thread, and in its cache."""

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from dpm_kernels.cpu import workers
from dpm_kernels.cpu.hog import hog
from dpm_kernels.cpu.resize import as_planes, planes, resize
from dpm_kernels.cpu.workers import Array
from dpm_kernels.pyramid import CHANNELS, Crop, Levels, Pyramid, Rasters, blank_pyramid
from dpm_kernels.threads import thread_count


def build_pyramid(
    images: Sequence[Tensor], rasters: Rasters, levels: Levels, dtype: torch.dtype, device: torch.device
) -> Pyramid:
    pyramid = blank_pyramid(levels, dtype, device)
    builder = _Builder(rasters, pyramid)
    # Threads take whole images while there is one for each. The rest are shared out by branch.
    even = len(images) - len(images) % thread_count()
    workers.run(lambda index: list(map(operator.call, builder.branches(index, images[index]))), range(even))
    for index in range(even, len(images)):
        workers.run(operator.call, builder.branches(index, images[index]))
    return pyramid


class _Builder:
    def __init__(self, rasters: Rasters, pyramid: Pyramid) -> None:
        self.rasters = rasters
        self.children: dict[int, list[int]] = defaultdict(list)
        self.levels: dict[int, list[tuple[int, Array]]] = defaultdict(list)
        for raster, source in enumerate(rasters.source.tolist()):
            self.children[source].append(raster)
        cells, starts = workers.array(pyramid.cells), pyramid.starts.tolist()
        for start, stop, raster, cell_size, size in zip(starts, starts[1:], *(c.tolist() for c in pyramid.levels)):
            self.levels[raster].append((cell_size, cells[start:stop].reshape(*size, CHANNELS)))

    def branches(self, raster: int, image: Tensor) -> list[Callable[[], None]]:
        pixels = as_planes("input", image)
        return [
            partial(self._describe, raster, pixels),
            *(partial(self._shrink, child, pixels) for child in self.children[raster]),
        ]

    def _describe(self, raster: int, pixels: Array) -> None:
        for cell_size, cells in self.levels[raster]:
            hog(pixels, self.rasters.size[raster], cell_size, cells)

    def _shrink(self, raster: int, source: Array, depth: int = 0) -> None:
        before, after = self.rasters.size[[self.rasters.source[raster], raster]].tolist()
        pixels = planes(f"raster {depth}", *after)
        resize(source, before, pixels, Crop(before, after, (0, 0), (0, 0), after))
        self._describe(raster, pixels)
        for child in self.children[raster]:
            self._shrink(child, pixels, depth + 1)

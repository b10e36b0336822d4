"""The HOG pyramid on the CPU: one task for each chain of ever smaller rasters."""

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from dpm_kernels.cpu import workers
from dpm_kernels.cpu.hog import hog
from dpm_kernels.cpu.resize import planes, resize, split_channels
from dpm_kernels.cpu.workers import Array
from dpm_kernels.pyramid import CHANNELS, Levels, Pyramid, Rasters, blank_pyramid


def build_pyramid(
    images: Sequence[Tensor], rasters: Rasters, levels: Levels, dtype: torch.dtype, device: torch.device
) -> Pyramid:
    pyramid = blank_pyramid(levels, dtype, device)
    cells, starts = workers.array(pyramid.cells), pyramid.starts.tolist()
    sizes = rasters.size.tolist()
    children, features = defaultdict(list), defaultdict(list)
    for raster, source in enumerate(rasters.source.tolist()):
        children[source].append(raster)
    for level, (raster, cell_size, size) in enumerate(zip(*(column.tolist() for column in levels))):
        features[raster].append((cell_size, cells[starts[level] : starts[level + 1]].reshape(*size, CHANNELS)))

    def describe(raster: int, pixels: Array) -> None:
        for cell_size, level in features[raster]:
            hog(pixels, rasters.size[raster], cell_size, level)

    def descend(raster: int, source: Array, depth: int = 0) -> None:
        pixels = planes(f"raster {depth}", *sizes[raster])
        resize(source, rasters.size[rasters.source[raster]], pixels, rasters.size[raster])
        describe(raster, pixels)
        for child in children[raster]:
            descend(child, pixels, depth + 1)

    def whole_image(image: int, run: Callable[..., object]) -> None:
        pixels = planes("input", *sizes[image])
        split_channels(workers.array(images[image].cpu()).reshape(sizes[image][0], -1), pixels)
        branches = [partial(descend, child, pixels) for child in children[image]]
        run(operator.call, [partial(describe, image, pixels), *branches])

    # A thread that takes a whole image keeps its pixels in cache. The images left over are shared by branch.
    even = len(images) - len(images) % torch.get_num_threads()
    workers.run(partial(whole_image, run=lambda *job: list(map(*job))), range(even))
    for image in range(even, len(images)):
        whole_image(image, workers.run)
    return pyramid

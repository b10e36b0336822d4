"""Reading rectangles of cells, which may reach outside their level."""

import numpy as np
from torch import Tensor

from dpm_kernels.cpu import workers
from dpm_kernels.cpu.simd import Memory, kernel, traced
from dpm_kernels.cpu.workers import Array, array
from dpm_kernels.definitions.hog import MIRRORED
from dpm_kernels.memory import allocate
from dpm_kernels.pyramid import CHANNELS, Pyramid

_ORDERS = np.array([range(CHANNELS), MIRRORED], np.uint8)


def read_patches(pyramid: Pyramid, level: Tensor, corner: Tensor, mirrored: Tensor, size: tuple[int, int]) -> Tensor:
    patches = allocate((len(level), *size, CHANNELS), pyramid.cells.dtype, level.device)
    cells, columns = (
        array(pyramid.cells),
        (array(pyramid.extents)[array(level)], *map(array, (corner, mirrored, patches))),
    )
    workers.run(
        lambda some: _read_patches(cells, _ORDERS, *(c[some] for c in columns)), workers.spans(len(level), 1024)
    )
    return patches


@kernel
def _cell(start: int, rows: int, columns: int, y: int, x: int) -> int:
    return start + y * columns + x if 0 <= y < rows and 0 <= x < columns else -1


@kernel
def _read_patches(cells: Array, orders: Array, extents: Array, corners: Array, mirrored: Array, patches: Array) -> None:
    height, width = patches.shape[1:3]
    for index in range(len(patches)):
        (start, rows, columns), (top, left) = extents[index], corners[index]
        order = orders[1 if mirrored[index] else 0]
        for y in range(height):
            for x in range(width):
                cell = cells[_cell(start, rows, columns, top + y, left + (width - 1 - x if mirrored[index] else x))]
                for channel in range(CHANNELS):
                    patches[index, y, x, channel] = cell[order[channel]]


@kernel
def load_relative(cells: Array, start: int, rows: int, columns: int, top: int, left: int, patch: Array) -> None:
    """Fill float32 (height, width, 32) `patch` with features less the outside feature."""
    for y in range(patch.shape[0]):
        for x in range(patch.shape[1]):
            _subtract(cells[_cell(start, rows, columns, top + y, left + x)], cells[-1], patch[y, x])


@traced
def _subtract(cell: Memory, outside: Memory, result: Memory) -> None:
    result.store(0, cell.load(0, CHANNELS) - outside.load(0, CHANNELS))

"""Reading rectangles of cells, which may reach outside their level."""

from dpm_kernels.cpu.simd import Memory, kernel, traced
from dpm_kernels.cpu.workers import Array
from dpm_kernels.pyramid import CHANNELS


@kernel
def read_patch(cells: Array, start: int, rows: int, columns: int, top: int, left: int, patch: Array) -> None:
    """Fill (height, width, 32) `patch` with features less the outside feature."""
    for y in range(patch.shape[0]):
        for x in range(patch.shape[1]):
            inside = 0 <= top + y < rows and 0 <= left + x < columns
            cell = start + (top + y) * columns + left + x if inside else len(cells) - 1
            _subtract(cells[cell], cells[-1], patch[y, x])


@traced
def _subtract(cell: Memory, outside: Memory, result: Memory) -> None:
    result.store(0, cell.load(0, CHANNELS) - outside.load(0, CHANNELS))

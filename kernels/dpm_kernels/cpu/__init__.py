"""The tuned twins for the CPU, in numba."""

from dpm_kernels.cpu.linear import dot_rows, sum_rows
from dpm_kernels.cpu.patches import read_patches
from dpm_kernels.cpu.pyramid import build_pyramid
from dpm_kernels.cpu.resize import resize_crop
from dpm_kernels.cpu.scoring import score_regions
from dpm_kernels.cpu.windows import best_shifts, best_windows, suppress

__all__ = [
    "best_shifts",
    "best_windows",
    "build_pyramid",
    "dot_rows",
    "read_patches",
    "resize_crop",
    "score_regions",
    "sum_rows",
    "suppress",
]

"""The tuned twins for the CPU, in numba."""

from dpm_kernels.cpu.boxes import suppress
from dpm_kernels.cpu.filters import convolve, sample_patches
from dpm_kernels.cpu.histograms import count_keys, count_pairs, intersect
from dpm_kernels.cpu.linear import dot_rows, sum_rows
from dpm_kernels.cpu.patches import read_patches
from dpm_kernels.cpu.pyramid import build_pyramid
from dpm_kernels.cpu.resize import resize_crop
from dpm_kernels.cpu.scoring import score_regions
from dpm_kernels.cpu.sift import dense_sift
from dpm_kernels.cpu.springs import transform_maps
from dpm_kernels.cpu.windows import best_shifts, best_windows
from dpm_kernels.cpu.words import nearest

__all__ = [
    "best_shifts",
    "best_windows",
    "build_pyramid",
    "convolve",
    "count_keys",
    "count_pairs",
    "dense_sift",
    "dot_rows",
    "intersect",
    "nearest",
    "read_patches",
    "resize_crop",
    "sample_patches",
    "score_regions",
    "sum_rows",
    "suppress",
    "transform_maps",
]

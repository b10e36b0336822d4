"""The tuned twins for NVIDIA GPUs, in Triton. With TRITON_INTERPRET=1 they also run, slowly, on the CPU."""

from dpm_kernels.cuda.boxes import suppress
from dpm_kernels.cuda.histograms import count_pairs, intersect
from dpm_kernels.cuda.linear import dot_rows, sum_rows
from dpm_kernels.cuda.pyramid import build_pyramid
from dpm_kernels.cuda.scoring import score_regions
from dpm_kernels.cuda.springs import transform_maps
from dpm_kernels.cuda.words import nearest

__all__ = [
    "build_pyramid",
    "count_pairs",
    "dot_rows",
    "intersect",
    "nearest",
    "score_regions",
    "sum_rows",
    "suppress",
    "transform_maps",
]

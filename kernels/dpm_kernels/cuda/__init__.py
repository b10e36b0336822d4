"""The tuned twins for NVIDIA GPUs, in Triton. With TRITON_INTERPRET=1 they also run, slowly, on the CPU."""

from dpm_kernels.cuda.boxes import suppress
from dpm_kernels.cuda.linear import dot_rows, sum_rows
from dpm_kernels.cuda.pyramid import build_pyramid
from dpm_kernels.cuda.scoring import score_regions

__all__ = ["build_pyramid", "dot_rows", "score_regions", "sum_rows", "suppress"]

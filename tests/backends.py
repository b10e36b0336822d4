"""Every way to run the ops, as parameters for tests."""

from importlib.util import find_spec

import pytest
import torch

interpreter = pytest.mark.skipif(
    torch.cuda.is_available() or not find_spec("triton"), reason="Triton is interpreted only where there is no GPU"
)

TORCH = pytest.param({"device": "cpu", "backend": "torch"}, id="torch")
NUMBA = pytest.param({"device": "cpu", "backend": "numba"}, id="numba")
INTERPRETED = pytest.param({"device": "cpu", "backend": "triton"}, id="interpreted", marks=interpreter)
TRITON = pytest.param({"device": "cuda", "backend": "triton"}, id="triton", marks=pytest.mark.cuda)
CUDA_TORCH = pytest.param({"device": "cuda", "backend": "torch"}, id="cuda-torch", marks=pytest.mark.cuda)

FAST = [TORCH, NUMBA, TRITON, CUDA_TORCH]
ALL = [*FAST, INTERPRETED]

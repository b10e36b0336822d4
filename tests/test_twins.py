"""Each tuned twin against its definition, and how one is chosen."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import dpm_kernels
from backends import INTERPRETED, NUMBA, TRITON
from dpm_kernels import Ops, backend
from dpm_kernels.samples import Samples, compare

OPS = [name for name, value in vars(Ops).items() if isinstance(value, staticmethod)]
CPU = torch.device("cpu")


@pytest.mark.parametrize("runtime", [NUMBA, INTERPRETED, TRITON])
@pytest.mark.parametrize("seed", range(6))
def test_twins_match_their_definitions(runtime, seed):
    twins = backend.load_twins(runtime["backend"])
    assert twins
    assert set(twins) <= set(OPS)
    for name, twin in twins.items():
        dtype = (torch.float32, torch.float16)[seed % 2]
        compare(twin, getattr(Ops, name), Samples(torch.device(runtime["device"]), dtype, seed, scale=1 + seed // 2))


def test_suppression_among_thousands_of_survivors():
    corner, side = torch.rand(2, 3000, 2, generator=torch.Generator().manual_seed(0))
    boxes = torch.cat([4000 * corner, 4000 * corner + 10 + 900 * side**8], 1)
    arguments = boxes, torch.tensor([0, 2500, 3000]), torch.tensor([[0.5, 0.3], [1, 0.1]])
    owner = dpm_kernels.select("cpu").suppress(*arguments)
    assert 1000 < len(owner.unique()) < 2900
    assert torch.equal(owner, Ops.suppress(*arguments))


def test_twins_with_narrow_vectors(tmp_path):
    """Without AVX-512 every CPU kernel is generated for 8 lanes."""
    narrow = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+f16c", "NUMBA_CACHE_DIR": str(tmp_path)}
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        pytest.skip("the other tests already use 8 lanes here")
    test = f"{__file__}::test_twins_match_their_definitions[5-numba]"
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", test], env=os.environ | narrow, check=True, capture_output=True
    )


def test_the_default_is_tuned_and_torch_forces_the_definitions():
    for name in OPS:
        assert getattr(dpm_kernels.select("cpu"), name).__module__.startswith("dpm_kernels.cpu")
        assert getattr(dpm_kernels.select("cpu", "torch"), name) is getattr(Ops, name)


@pytest.mark.parametrize("fault", [lambda *arguments: Ops.dot_rows(*arguments) + 1, lambda *arguments: 1 / 0])
def test_a_failing_twin_is_named_once_and_replaced(fault):
    def dot_rows(*arguments):
        return fault(*arguments)

    checked = backend._checked_on_first_use(dot_rows, Ops.dot_rows, CPU)
    arguments = Samples(CPU, torch.float32).dot_rows()
    with pytest.warns(UserWarning, match="tuned dot_rows failed") as caught:
        results = [checked(*arguments), checked(*arguments)]
    assert len(caught) == 1
    assert all(torch.equal(result, Ops.dot_rows(*arguments)) for result in results)


@pytest.mark.parametrize("runtime", [INTERPRETED, TRITON])
@pytest.mark.filterwarnings("error:the tuned")
def test_every_triton_twin_passes_its_first_use(runtime):
    device = torch.device(runtime["device"])
    for name, twin in backend.load_twins("triton").items():
        checked = backend._checked_on_first_use(twin, getattr(Ops, name), device)
        compare(checked, getattr(Ops, name), Samples(device, torch.float32))


def test_every_triton_kernel_compiles_for_sm80_and_sm90():
    pytest.importorskip("triton")
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    script = Path(__file__).with_name("compile_triton.py")
    result = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    kernels = (
        "_resize _gradients _histograms _normalise _transform _sum_filters _suppress _dot_rows _sum_rows _try_all "
        "_nearest _count_pairs _intersect"
    ).split()
    assert set(result.stdout.splitlines()) == {f"{kernel} sm_{arch}" for kernel in kernels for arch in (80, 90)}

"""Compiles, without a GPU, every launch that the twins make on sample arguments. Run with the interpreter off."""

import torch


def compile_instead(kernel, grid):
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import mangle_type

    def launch(*arguments, **constants):
        values = dict(zip(kernel.arg_names, arguments))
        signature = {name: mangle_type(value) for name, value in values.items()} | dict.fromkeys(constants, "constexpr")
        # A real launch turns an integer that equals 1 into a constant, and the kernel must survive that.
        ones = {name: 1 for name, value in values.items() if isinstance(value, int)}
        for fixed, architecture in (({}, 80), ({}, 90), (ones, 90)):
            source = triton.compiler.ASTSource(kernel, signature | dict.fromkeys(fixed, "constexpr"), constants | fixed)
            assert triton.compile(source, target=GPUTarget("cuda", architecture, 32)).asm["cubin"]
            print(kernel.__name__, f"sm_{architecture}")

    return launch


if __name__ == "__main__":
    from triton.runtime.jit import JITFunction

    from dpm_kernels.backend import load_twins
    from dpm_kernels.samples import Samples

    JITFunction.__getitem__ = compile_instead
    for name, twin in load_twins("triton").items():
        for dtype in (torch.float32, torch.float16):
            twin(*getattr(Samples(torch.device("cpu"), dtype), name)())

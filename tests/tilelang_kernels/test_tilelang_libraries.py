"""What libraries do around their kernels: patching TileLang, and passing flags to its C compiler."""

import subprocess
import sys

import pytest
import torch

import kernelc.tilelang as tilelang
import kernelc.tilelang.language as T

PATCHING = """
from __future__ import annotations
import numpy
import tilelang, tilelang.language as T
from tilelang.jit.adapter.base import BaseKernelAdapter

plain, seen, outputs = BaseKernelAdapter._legalize_result_idx, [], [-1]

def noting(self, result_idx):
    seen.append(plain(self, result_idx))
    return seen[-1]

BaseKernelAdapter._legalize_result_idx = noting

@tilelang.jit(out_idx=outputs)
def total(count):
    @T.prim_func
    def one(a: T.Tensor((5,)), out: T.Tensor((5,))):
        with T.Kernel(1):
            T.copy(a, out)

    @T.prim_func
    def two(a: T.Tensor((5,)), b: T.Tensor((5,)), out: T.Tensor((5,))):
        with T.Kernel(1):
            for i in T.Parallel(5):
                out[i] = a[i] + b[i]

    return one if count == 1 else two

def doubling(n):
    @tilelang.jit
    def double(a: T.Tensor((n,)), out: T.Tensor((n,))):
        with T.Kernel(1):
            for i in T.Parallel(n):
                out[i] = 2 * a[i]

    return double

a, b = numpy.random.default_rng(0).random((2, 5), "float32")
assert (total(1)(a) == a).all() and (total(2)(a, b) == a + b).all()
assert (seen, outputs) == ([[1], [2]], [-1])
b[:] = numpy.nan
doubling(5)(a, b)
assert (b == 2 * a).all()
"""


@pytest.mark.parametrize("scope", [[], ["--only", "library"]], ids=["everything", "only"])
def test_a_library_can_wrap_the_choice_of_outputs_and_still_use_jit(tmp_path, scope):
    (tmp_path / "library.py").write_text(PATCHING)
    (tmp_path / "main.py").write_text("import library")
    subprocess.run([sys.executable, "-m", "kernelc", "run", *scope, tmp_path / "main.py"], check=True)


@pytest.mark.parametrize(
    ("options", "annotated"),
    [
        ({"pass_configs": {tilelang.PassConfigKey.TL_DEVICE_COMPILE_FLAGS: ["--fmad=false"]}}, []),
        ({"compile_flags": "-O3 -fmad=false"}, []),
        ({"compile_flags": ["--fmad", "false"]}, ["--fmad=true"]),
        ({}, ["-O3", "--fmad=false"]),
    ],
)
def test_a_flag_keeps_a_multiply_and_an_add_apart(device, backend, options, annotated):
    @T.prim_func
    def kernel(x: T.Tensor((3, 200)), out: T.Tensor((200,))):
        T.annotate_compile_flags(annotated)
        with T.Kernel(1):
            for i in T.Parallel(200):
                out[i] = x[0, i] * x[1, i] + x[2, i]

    x, out = torch.randn(3, 200, device=device), torch.full((200,), torch.nan, device=device)
    compiled = tilelang.compile(kernel, **options)
    compiled(x, out)
    assert torch.equal(out, x[0] * x[1] + x[2])
    if backend.startswith("sm_"):
        # The simulator stops above the stage that fuses.
        assert "fma." in tilelang.compile(kernel, compile_flags="--fmad=true").get_kernel_source()
        assert "fma." not in compiled.get_kernel_source()

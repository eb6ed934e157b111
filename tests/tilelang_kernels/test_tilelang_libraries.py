"""What libraries do around their kernels: patching TileLang, and passing flags to its C compiler."""

import subprocess
import sys

import pytest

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

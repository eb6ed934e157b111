"""The MLIR export. `pytest --backends mlir` runs the behaviour tests through it."""

import re
import shutil
import subprocess

import pytest
import torch

import kernelc
import kernelc.language as tl


@kernelc.jit
def softmax_of_product(a, b, out, rows, N: tl.constexpr):
    i, j = tl.arange(0, N)[:, None], tl.arange(0, N)[None, :]
    scores = tl.dot(tl.load(a + i * N + j, mask=i < rows), tl.load(b + i * N + j))
    weights = tl.exp(scores - tl.max(scores, 1)[:, None])
    tl.store(out + i * N + j, weights / tl.sum(weights, 1)[:, None], mask=i < rows)


@pytest.mark.backends("mlir")
def test_a_kernel_is_upstream_dialects_over_typed_memrefs(device):
    a, b, out = torch.randn(13, 16).half(), torch.randn(16, 16).half(), torch.full((13, 16), torch.nan)
    text = softmax_of_product[(1,)](a, b, out, 13, 16).asm["mlir"]
    torch.testing.assert_close(out, torch.softmax(a.float() @ b.float(), 1))
    assert re.search(r"@softmax_of_product\(%\w+: memref<\?xf16>, %\w+: memref<\?xf16>, %\w+: memref<\?xf32>", text)
    assert all(op in text for op in ("linalg.matmul", "linalg.reduce", "math.exp"))
    dialects = set(re.findall(r"\b([a-z]+)\.[a-z_]+\b", text))
    assert dialects <= {"func", "scf", "arith", "math", "linalg", "tensor", "memref"}
    tool = shutil.which("mlir-opt-22") or "/usr/lib/llvm-22/bin/mlir-opt"
    subprocess.run([tool], input=text, text=True, check=True, capture_output=True)


@kernelc.jit
def copy_from_either(first, second, out, table):
    source = first if tl.program_id(0) == 0 else second
    tl.store(out + tl.program_id(0), tl.load(source))
    tl.atomic_add(tl.load(table).to(tl.pointer_type(tl.float32)), 1.0)


@pytest.mark.backends("mlir")
def test_pointers_of_mixed_origin_are_addresses(device):
    first, second, out, count = torch.tensor([3.0]), torch.tensor([5.0]), torch.zeros(2), torch.zeros(1)
    text = copy_from_either[(2,)](first, second, out, torch.tensor([count.data_ptr()])).asm["mlir"]
    assert (out.tolist(), count.item()) == ([3.0, 5.0], 2.0)
    assert "llvm.load" in text and "memref.store" in text


@kernelc.jit
def checked(x):
    tl.device_print("x", tl.load(x + tl.arange(0, 2)))
    tl.device_assert(tl.load(x) > 0, "positive")


@kernelc.jit
def with_assembly(x):
    tl.store(x, tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [tl.load(x)], tl.int32, True, 1))


@pytest.mark.backends("mlir")
def test_what_cannot_go_through_mlir_is_a_located_error(device):
    x = torch.ones(2, dtype=torch.int32)
    with pytest.raises(kernelc.CompilationError, match=r"(?s)cannot run through MLIR.*device_print"):
        checked[(1,)](x)
    with pytest.raises(kernelc.CompilationError, match=r"(?s)inline PTX cannot be exported.*mov\.b32"):
        with_assembly[(1,)](x)


@pytest.mark.backends("mlir")
def test_assertions_and_printing_are_exported(device):
    kernelc.knobs.runtime.mlir = False
    text = checked.warmup(torch.ones(2), grid=(1,), debug=True).asm["mlir"]
    assert "cf.assert" in text and "vector.print" in text

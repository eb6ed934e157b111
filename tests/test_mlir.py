"""The MLIR export. `pytest --backends mlir` runs the behaviour tests through it."""

import re

import pytest
import torch

import kernelc
import kernelc.language as tl
from kernelc.tools.tensor_descriptor import TensorDescriptor
from lowering import assert_mlir_opt_accepts, checked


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
    assert dialects <= {"func", "scf", "arith", "math", "linalg", "tensor", "memref", "bufferization"}
    assert_mlir_opt_accepts(text)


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
def window(x, out, start, low, high, row, step, MASK: tl.constexpr, WIDE: tl.constexpr):
    i, j = tl.arange(0, 3)[:, None], tl.arange(0, 8)[None, :]
    at = start.to(tl.int64) + j if WIDE else start + j
    masks = (
        at < high,
        (at >= low) & (at <= high) & (i < 2),
        (at > low) & (low < high),
        at.to(tl.uint32) < high.to(tl.uint32),
        (at < high) & (at < low + 3),
    )
    tile = tl.load(x + 64 + i * row + j * step, mask=masks[MASK], other=-1 - j if MASK == 1 else -1)
    tl.store(out + i * 8 + j, tile)
    tl.store(out + 24 + j * 3 + i, tile, mask=masks[MASK])


@pytest.mark.backends("mlir")
@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("mask", range(5))
def test_views_agree_with_the_interpreter_at_every_edge(device, mask, wide):
    x, out, top = torch.arange(128), torch.full((48,), -9), 2**31 - 1
    edges = [(0, 2, 5), (-3, -2, 3), (4, 0, 99), (9, 0, 4), (0, 7, 1), (top - 3, top - 2, top), (5, -top, top)]
    for start, low, high in edges:
        for row, step in ((9, 1), (-16, -2), (0, 3)):
            checked(device, window, (1,), x, out, start, low, high, row, step, MASK=mask, WIDE=wide)
    text = window[(1,)](x, out, 0, 2, 5, 9, 2, MASK=mask, WIDE=wide).asm["mlir"]
    assert text.count("memref.reinterpret_cast") == 3


@kernelc.jit
def scale_rows(x, out, table, rows, columns):
    i, j = tl.program_id(0) * 4 + tl.arange(0, 4)[:, None], tl.arange(0, 8)[None, :]
    live = (i < rows) & (j < columns)
    tile = tl.load(x + i * columns + j, mask=live)
    tl.store(out + i * columns + j, 2 * tile, mask=live)
    tl.store(out + rows * columns + tl.load(table + tl.arange(0, 2)), 1.0)


@pytest.mark.backends("mlir")
def test_affine_tiles_are_views_and_only_the_rest_are_gathers(device):
    x, out = torch.randn(6, 5), torch.full((32,), torch.nan)
    text = scale_rows[(2,)](x, out, torch.tensor([1, 0]), 6, 5).asm["mlir"]
    assert torch.equal(out, torch.cat([2 * x.flatten(), torch.ones(2)]))
    assert re.search(r"reinterpret_cast .* to memref<\?x\?xf32, strided<\[\?, 1\], offset: \?>>", text)
    counts = [text.count(op) for op in ("memref.copy", "materialize_in_destination", "memref.load", "memref.store")]
    assert counts == [2, 1, 0, 1] and "tensor<4x8xi64>" not in text and "tensor<4x8xi1>" not in text


@kernelc.jit
def shift(source, target, origin):
    target.store([-at for at in origin], source.load(origin) + 1)


@pytest.mark.backends("mlir")
@pytest.mark.parametrize("rank", [2, 3, 4, 5])
def test_descriptors_of_every_rank(device, rank):
    shape, block, origin = (3, 2, 5, 3, 12)[-rank:], [2, 2, 4, 4, 8][-rank:], (-1, 0, 1, -1, -4)[-rank:]
    x, out = torch.randn(shape), torch.full(shape, torch.nan)
    text = shift[(1,)](TensorDescriptor.from_tensor(x, block), TensorDescriptor.from_tensor(out, block), origin).asm[
        "mlir"
    ]
    padded_x, expected = torch.nn.functional.pad(x, [8] * 2 * rank), torch.full([n + 16 for n in shape], torch.nan)
    read, written = (
        [slice(8 + sign * at, 8 + sign * at + n) for at, n in zip(origin, block, strict=True)] for sign in (1, -1)
    )
    expected[tuple(written)] = padded_x[tuple(read)] + 1
    torch.testing.assert_close(out, expected[(slice(8, -8),) * rank], equal_nan=True)
    assert not out.isnan().all() and text.count("memref.reinterpret_cast") == 2 and "memref.load" not in text
    assert_mlir_opt_accepts(text)


@kernelc.jit
def reporting(x):
    values = tl.load(x + tl.arange(0, 2))
    tl.device_print("x", values, values.to(tl.float16) / 2, values > 0, values.to(tl.uint8))
    tl.device_print("100%", values.to(tl.float16), hex=True)
    tl.device_assert(values < 9, "small")
    tl.device_assert(values > 0, "positive")
    tl.store(x, 7)


@pytest.mark.backends("mlir")
def test_assertions_and_printing_are_exported_and_run_as_on_the_cpu(device, capfd):
    printed = []
    for through_mlir in (True, False):
        kernelc.knobs.runtime.mlir, x = through_mlir, torch.tensor([-3, 5], dtype=torch.int32)
        with pytest.raises(kernelc.errors.ExecutionError, match="positive"):
            reporting[(1,)](x, debug=True)
        assert x.tolist() == [-3, 5], "the program went on"
        printed.append(capfd.readouterr().out)
    assert printed[0] == printed[1] and "-1.500000" in printed[0] and "0xc200" in printed[0]
    text = reporting.warmup(x, grid=(1,), debug=True).asm["mlir"]
    assert "cf.assert" in text and "vector.print" in text
    assert_mlir_opt_accepts(text)


@kernelc.jit
def with_assembly(x):
    tl.store(x, tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [tl.load(x)], tl.int32, True, 1))


@pytest.mark.backends("mlir")
def test_what_cannot_go_through_mlir_is_a_located_error(device):
    with pytest.raises(kernelc.CompilationError, match=r"(?s)inline PTX cannot be exported.*mov\.b32"):
        with_assembly[(1,)](torch.ones(2, dtype=torch.int32))

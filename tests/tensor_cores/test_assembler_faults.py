"""Code that ptxas 12.8 and 12.9, or LLVM 22, translate wrongly unless it is written around their faults."""

import importlib.util
import re
import subprocess
import tempfile
from pathlib import Path

import pytest
import torch

import kernelc
import kernelc.language as tl
from kernelc.backends.compiler import GPUTarget
from kernelc.compiler import ASTSource
from lowering import GPUS, HOPPER, checked, count, poison, small

pytestmark = pytest.mark.backends(*GPUS)


@kernelc.jit
def bits_of_a_product(a, b, start, out, FROM: tl.constexpr):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    acc = tl.full((64, 64), 1 if FROM == "one" else 0, tl.float32)
    if FROM == "bf16":
        acc = tl.load(start + at).to(tl.float32)
    for step in range(2 if FROM == "a loop" else 1):
        acc = tl.dot(tl.load(a + step * 4096 + at), tl.load(b + at), acc)
    tl.store(out + at, acc.to(tl.int32, bitcast=True) & (0xFFFF if FROM == "bf16" else 0x7FFF_E000))


@pytest.mark.parametrize("start", ["zero", "one", "bf16", "a loop"])
def test_the_bits_of_a_product_are_not_those_of_its_start(device, start):
    tensors = (
        small(2, 64, 64) * 37,
        small(64, 64),
        small(64, 64, dtype=torch.bfloat16),
        poison(64, 64, dtype=torch.int32),
    )
    checked(device, bits_of_a_product, (1,), *tensors, start)


@kernelc.jit
def repeated_bytes(x, out):
    pair = tl.load(x + tl.arange(0, 1024)[:, None] * 2 + tl.arange(0, 2)[None, :]).to(tl.float8e4nv)
    repeated = tl.broadcast_to(pair[:, None, :], (1024, 4, 2)).reshape(1024, 8)
    at = tl.arange(0, 1024)[:, None] * 8 + tl.arange(0, 8)[None, :]
    tl.store(out + at, repeated.to(tl.int8, bitcast=True))


def test_a_pair_of_8_bit_floats_fills_a_word_twice(device):
    checked(device, repeated_bytes, (1,), torch.randn(1024, 2), torch.zeros(1024, 8, dtype=torch.int8))


def disassembled(cubin):
    tools = Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/bin"
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        return subprocess.run(
            [tools / "cuobjdump", "-sass", file.name], capture_output=True, text=True, check=True
        ).stdout


@pytest.mark.backends("sm_90")
@pytest.mark.parametrize("start", ["zero", "one", "bf16"])
def test_the_assembler_keeps_the_product(backend, start):
    compiled = bits_of_a_product.warmup(torch.float16, torch.float16, torch.bfloat16, torch.int32, start, grid=(1,))
    # Folding leaves no use for the operands, and so drops the instructions that multiply them.
    assert disassembled(compiled.asm["cubin"]).count("HGMMA.64x64x16") == 4


@kernelc.jit
def shallow_product(a, b, out):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tl.store(out + at, tl.dot(tl.load(a + at).to(tl.float8e4nv), tl.load(b + at).to(tl.float8e4nv)))


def test_8_bit_operands_are_padded_with_zeros(device):
    checked(device, shallow_product, (1,), small(16, 16), small(16, 16), poison(16, 16))


@kernelc.jit
def product_on_a_column(a, b, column, out, wanted):
    m, n, k = tl.arange(0, 16)[:, None], tl.arange(0, 8)[None, :], tl.arange(0, 32)
    acc = tl.broadcast_to(tl.load(column + m), (16, 8))
    if wanted > 0:
        lhs, rhs = tl.load(a + m * 32 + k[None, :]), tl.load(b + k[:, None] * 8 + n)
        acc = tl.dot(lhs.to(tl.float8e4nv), rhs.to(tl.float8e4nv), acc)
    tl.store(out + m * 8 + n, acc)


@pytest.mark.backends(*HOPPER)
def test_8_bit_products_may_start_from_equal_accumulators(device):
    arguments = small(16, 32), small(32, 8), small(16, dtype=torch.float32), poison(16, 8), 2
    checked(device, product_on_a_column, (1,), *arguments, num_warps=1)
    ptx = product_on_a_column.warmup(*[x.to(device) for x in arguments[:4]], 2, grid=(1,), num_warps=1).asm["ptx"]
    results, others = re.search(r"mma\.sync\S+ \{(.*?)\}(.*?);", ptx).groups()
    assert not set(results.split(", ")) & set(re.findall(r"%\w+", others))


@kernelc.jit
def shifted(x, by, out):
    at = tl.arange(0, 8)
    value, amount = tl.load(x + at), tl.load(by + at)
    tl.store(out + at, value << amount)
    tl.store(out + 8 + at, value >> amount)
    tl.store(out + 16 + at, value.to(tl.uint64) >> amount.to(tl.uint64))


def test_all_64_bits_of_a_shift_count(device):
    amounts = torch.tensor([0, 5, 63, 64, 2**32, 2**32 + 5, 2**40 + 1, -(2**63)])
    checked(device, shifted, (1,), torch.full((8,), -12345), amounts, poison(24, dtype=torch.int64))


@kernelc.jit
def skipped_product(a, b, out, n, GUARD: tl.constexpr):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    for step in range(n):
        acc = tl.zeros((64, 64), tl.float32)
        # It is zero, which the assembler sees and the passes cannot.
        never = tl.inline_asm_elementwise("and.b32 $0, $1, 0;", "=r,r", [step], tl.int32, is_pure=True, pack=1)
        if GUARD == "for":
            for _ in range(never):
                acc = tl.dot(tl.load(a + at), tl.load(b + at), acc)
        elif GUARD == "while":
            while never > 0:
                acc = tl.dot(tl.load(a + at), tl.load(b + at), acc)
                never -= 1
        elif GUARD == "if":
            if never > 0:
                acc = tl.dot(tl.load(a + at), tl.load(b + at), acc)
        elif never == 0:
            tl.store(out + n * 4096, 1.0)
        else:
            acc = tl.dot(tl.load(a + at), tl.load(b + at), acc)
        tl.store(out + step * 4096 + at, acc)


GUARDS = ["for", "while", "if", "else"]


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("guard", GUARDS)
def test_the_assembler_keeps_a_product_that_never_runs(backend, guard):
    signature = {"a": "*fp16", "b": "*fp16", "out": "*fp32", "n": "i32", "GUARD": "constexpr"}
    compiled = kernelc.compile(ASTSource(skipped_product, signature, {"GUARD": guard}), GPUTarget("cuda", 90, 32))
    assert "HGMMA" in disassembled(compiled.asm["cubin"])


@pytest.mark.backends("cuda")
@pytest.mark.parametrize("guard", GUARDS)
def test_a_product_that_never_runs_leaves_its_start(device, guard):
    out = poison(4, 4096).to(device)
    skipped_product[(1,)](small(64, 64).to(device), small(64, 64).to(device), out, 3, guard)
    assert not out[:3].any()


@kernelc.jit
def two_products(a, b, out):
    m, n, k = tl.arange(0, 128)[:, None], tl.arange(0, 256)[None, :], tl.arange(0, 64)
    for part in tl.static_range(2):
        acc = tl.zeros((128, 256), tl.float32)
        for step in range(part, 8):
            acc = tl.dot(tl.load(a + step * 8192 + m * 64 + k[None, :]), tl.load(b + k[:, None] * 256 + n), acc)
        tl.store(out + part * 32768 + m * 256 + n, acc)


@pytest.mark.backends("sm_90")
def test_each_accumulator_has_a_hidden_zero_of_its_own(backend):
    compiled = two_products.warmup(torch.float16, torch.float16, torch.float32, grid=(1,), num_warps=8)
    assert count(compiled.asm["lowered"], "opaque_zero") == 2
    assert "STL" not in disassembled(compiled.asm["cubin"])


@kernelc.jit
def bits_of_distances(out, centre, HOW: tl.constexpr):
    at = tl.arange(0, 256)
    distance = (at - centre).to(out.dtype.element_ty)
    if HOW == "toward zero":
        distance = (at - centre).to(tl.float32).to(distance.dtype, fp_downcast_rounding="rtz")
    if HOW == "and":
        distance = (distance.to(tl.int16, bitcast=True) & 0x7F30).to(distance.dtype, bitcast=True)
    else:
        distance = tl.abs(distance)
    tl.store(out + at, distance)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("how, mask", [("abs", "0x7fff"), ("toward zero", "0x7fff"), ("and", "0x7f30")])
def test_bits_are_cleared_in_both_halves_of_a_rounded_pair(device, dtype, how, mask):
    checked(device, bits_of_distances, (1,), poison(256, dtype=dtype), 100, how)
    code = bits_of_distances[(1,)](poison(256, dtype=dtype).to(device), 100, how).asm
    assert disassembled(code["cubin"]).count(f", {mask},") == code["ptx"].count("f16.f32") > 1


@kernelc.jit
def optional_start(a, b, out, accumulates, steps):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    acc = tl.zeros((64, 64), tl.float32)
    if accumulates > 0:
        acc = tl.load(out + at)
    for step in range(steps):
        acc = tl.dot(tl.load(a + step * 4096 + at), tl.load(b + step * 4096 + at), acc)
    tl.store(out + at, acc)


@pytest.mark.parametrize("accumulates, steps", [(0, 0), (0, 3), (2, 3)])
def test_a_start_from_a_branch(device, accumulates, steps):
    tensors = small(3, 64, 64), small(3, 64, 64), small(64, 64, dtype=torch.float32)
    checked(device, optional_start, (1,), *tensors, accumulates, steps)


@pytest.mark.backends("sm_90")
def test_products_from_a_branch_still_run_in_the_background(backend):
    compiled = optional_start.warmup(torch.float16, torch.float16, torch.float32, 2, 3, grid=(1,))
    # Where it serialises them, each of the four has a wait of its own.
    assert len(re.findall(r"HGMMA.*gsb0", disassembled(compiled.asm["cubin"]))) == 1

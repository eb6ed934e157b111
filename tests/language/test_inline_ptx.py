"""What only a GPU runs. Elsewhere it is compiled to PTX."""

import pytest
import torch
from tiles import Output, assert_close, random

import kernelc
import kernelc.language as tl
from kernelc.backends.compiler import GPUTarget


@kernelc.jit
def with_ptx(words, octets, rotated, low, high, clock):
    i = tl.arange(0, 256)
    x = tl.load(words + i)
    tl.store(
        rotated + i, tl.inline_asm_elementwise("shf.l.wrap.b32 $0, $1, $1, $2;", "=r,r,r", [x, 8], tl.int32, True, 1)
    )
    split: tl.constexpr = "{ .reg .b32 t; mov.b32 t, $2; and.b32 $0, t, 0x0f0f0f0f; and.b32 $1, t, 0xf0f0f0f0; }"
    halves = tl.inline_asm_elementwise(split, "=r,=r,r", [tl.load(octets + i)], (tl.uint8, tl.uint8), True, pack=4)
    tl.store(low + i, halves[0])
    tl.store(high + i, halves[1])
    tl.store(clock, tl.extra.cuda.globaltimer() + tl.extra.cuda.smid())


@pytest.mark.backends("cuda", "cuda_sm_80")
def test_inline_ptx_runs(device):
    words, octets = random(256, torch.int32), random(256, torch.uint8)
    outputs = [Output((256,), dtype, device) for dtype in (torch.int32, torch.uint8, torch.uint8)]
    clock = torch.zeros(1, dtype=torch.int64, device=device)
    with_ptx[(1,)](words.to(device), octets.to(device), *(output.tensor for output in outputs), clock)
    for output, expected in zip(outputs, (words << 8 | (words >> 24) & 255, octets & 15, octets & 240), strict=True):
        assert_close(output.result(), expected)
    assert clock.item() > 0


def ptx_of(kernel, types, **options):
    source = kernelc.compiler.ASTSource(kernel, dict(zip(kernel.arg_names, types.split(), strict=True)))
    return kernelc.compile(source, GPUTarget("cuda", 90, 32), options).asm["ptx"]


def test_inline_ptx_reaches_the_ptx():
    ptx = ptx_of(with_ptx, "*i32 *u8 *i32 *u8 *u8 *i64")
    assert all(text in ptx for text in ("shf.l.wrap.b32", "0xf0f0f0f0", "%globaltimer", "%smid"))


@kernelc.jit
def dependent(x):
    tl.extra.cuda.gdc_wait()
    tl.store(x, tl.load(x) + tl.extra.cuda.num_threads())
    tl.extra.cuda.gdc_launch_dependents()


def test_dependent_launches_see_earlier_writes(device):
    x = torch.zeros(1, device=device)
    for _ in range(5):
        dependent[(1,)](x, num_warps=2, launch_pdl=True)
    assert x.item() == 5 * 64


def test_a_dependent_launch_waits_before_it_loads():
    ptx = ptx_of(dependent, "*fp32", launch_pdl=True)
    assert ptx.index("griddepcontrol.wait") < ptx.index("ld.global") < ptx.index("griddepcontrol.launch_dependents")

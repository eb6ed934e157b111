"""Kernels that would not compile in any useful time if a pass followed every path through them."""

import pytest
import torch

import kernelc
import kernelc.language as tl
from lowering import checked, poison, small

pytestmark = pytest.mark.backends("sm_90", "cuda")


@kernelc.jit
def tangled_mask(x, out, length, steps):
    index, total = tl.arange(0, 256), tl.zeros((256,), tl.float32)
    for step in range(steps):
        mask, other = index + step < length, index < length - 1
        for _ in tl.static_range(60):
            mask, other = mask & other, mask
        total += tl.load(x + index + step, mask=mask)
    tl.store(out + index, total)


def test_a_mask_that_shares_its_parts(device):
    checked(device, tangled_mask, (1,), small(260, dtype=torch.float32), poison(256), 257, 4, num_warps=1)


@kernelc.jit
def nest(total, x, steps, DEPTH: tl.constexpr):
    if DEPTH == 0:
        total += tl.max(total)
    else:
        for _ in range(steps):
            tl.debug_barrier()
            total = nest(total, x, steps, DEPTH - 1)
            total += tl.load(x + DEPTH + tl.arange(0, 128))
    return total


@kernelc.jit
def deep(x, out, steps):
    tl.store(out + tl.arange(0, 128), nest(tl.zeros((128,), tl.float32), x, steps, 28))


def test_deeply_nested_loops(device):
    checked(device, deep, (1,), small(256, dtype=torch.float32), poison(128), 1)


@kernelc.jit
def unrolled_products(a, b, out):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    acc = tl.zeros((64, 64), tl.float32)
    for step in tl.static_range(48):
        acc = tl.dot(tl.load(a + step * 4096 + at), tl.load(b + at), tl.minimum(acc, step) * 2 - acc.T)
        acc = tl.clamp(acc, -500, 500)
    tl.store(out + at, acc)


def test_very_long_code_is_assembled_in_pieces(device):
    a, b, out = small(48, 64, 64), small(64, 64), poison(64, 64).to(device)
    compiled, expected = unrolled_products[(1,)](a.to(device), b.to(device), out), torch.zeros(64, 64)
    for step in range(48):
        expected = (a[step].float() @ b.float() + expected.clamp(max=step) * 2 - expected.T).clamp(-500, 500)
    assert torch.equal(out.cpu(), expected)
    assert compiled.asm["ptx"].count("@never trap") > 10


@kernelc.jit
def long_scan(x):
    at = tl.arange(0, 1 << 20)
    tl.store(x + 1 + at, tl.cumsum(tl.load(x + 1 + at), 0))


def test_code_that_would_take_hours_to_assemble_is_refused(device):
    with pytest.raises(kernelc.CompilationError, match=r"(?s)the limit is 100000.*tl.arange\(0, 1 << 20\)"):
        long_scan[(1,)](torch.zeros((1 << 20) + 1, device=device))


@kernelc.jit
def long_sum(x, out, length):
    at, total = tl.arange(0, 128), tl.zeros((128,), tl.float32)
    for row in tl.static_range(600):
        total += tl.load(x + row * 128 + at, mask=at < length, other=0)
    tl.store(out + at, total)


def test_an_address_and_a_mask_with_many_users_are_copied(device):
    x, out = small(600, 128, dtype=torch.float32), poison(128).to(device)
    code = long_sum[(1,)](x.to(device), out, 101).asm["llir"]
    assert torch.equal(out.cpu(), x.sum(0) * (torch.arange(128) < 101))
    assert code.count('asm "mov.b64') == code.count('asm "mov.pred') == 2

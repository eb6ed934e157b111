"""Matrix products over types, tiles, warps, stages and the ways that people write the addresses."""

import pytest
import torch
from products import ACCUMULATOR, FP8, TOLERANCE, assert_rows_close, exact, poisoned, random, uses

import kernelc
import kernelc.language as tl

pytestmark = pytest.mark.backends("sm_90", "sm_80", "cuda", "cuda_sm_80")


@kernelc.jit
def masked(a, b, out, M, N, K, a_m, a_k, b_k, b_n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None]
    n = (tl.program_id(1) * BN + tl.arange(0, BN))[None, :]
    k = tl.arange(0, BK)
    left = a + m * a_m + k[None, :] * a_k
    right = b + k[:, None] * b_k + n * b_n
    acc = tl.zeros((BM, BN), out.dtype.element_ty)
    for done in range(0, K, BK):
        x = tl.load(left, mask=(m < M) & (k[None, :] < K - done), other=0.0)
        y = tl.load(right, mask=(k[:, None] < K - done) & (n < N), other=0.0)
        acc = tl.dot(x, y, acc, out_dtype=acc.dtype)
        left += BK * a_k
        right += BK * b_k
    tl.store(out + m * N + n, acc, mask=(m < M) & (n < N))


@kernelc.jit
def wrapped(a, b, out, M, N, K, a_m, a_k, b_k, b_n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)
    n = tl.program_id(1) * BN + tl.arange(0, BN)
    acc = tl.zeros((BM, BN), tl.float32)
    for step in range(tl.cdiv(K, BK)):
        k = step * BK + tl.arange(0, BK)
        x = tl.load(a + ((m % M)[:, None] * a_m + k[None, :] * a_k), mask=k[None, :] < K, other=0.0)
        y = tl.load(b + (k[:, None] * b_k + (n % N)[None, :] * b_n), mask=k[:, None] < K, other=0.0)
        acc += tl.dot(x, y)
    tl.store(out + m[:, None] * N + n[None, :], acc, mask=(m[:, None] < M) & (n[None, :] < N))


@kernelc.jit
def persistent(a, b, out, M, N, K, a_m, a_k, b_k, b_n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    left = tl.make_tensor_descriptor(a, [M, K], [a_m, 1], [BM, BK])
    right = tl.make_tensor_descriptor(b, [K, N], [b_k, 1], [BK, BN])
    result = tl.make_tensor_descriptor(out, [M, N], [N, 1], [BM, BN])
    across = tl.cdiv(N, BN)
    if tl.program_id(1) > 0:
        return
    for tile in range(tl.program_id(0), tl.cdiv(M, BM) * across, tl.num_programs(0)):
        acc = tl.zeros((BM, BN), tl.float32)
        for k in range(0, K, BK):
            acc = tl.dot(left.load([tile // across * BM, k]), right.load([k, tile % across * BN]), acc)
        result.store([tile // across * BM, tile % across * BN], acc)


@kernelc.jit
def block_pointers(a, b, out, M, N, K, a_m, a_k, b_k, b_n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    top, side = tl.program_id(0) * BM, tl.program_id(1) * BN
    left = tl.make_block_ptr(a, (M, K), (a_m, a_k), (top, 0), (BM, BK), (1, 0))
    right = tl.make_block_ptr(b, (K, N), (b_k, b_n), (0, side), (BK, BN), (1, 0))
    acc = tl.zeros((BM, BN), tl.float32)
    for _ in range(0, K, BK):
        acc += tl.dot(tl.load(left, boundary_check=(0, 1)), tl.load(right, boundary_check=(0, 1)))
        left, right = tl.advance(left, (0, BK)), tl.advance(right, (BK, 0))
    tl.store(tl.make_block_ptr(out, (M, N), (N, 1), (top, side), (BM, BN), (1, 0)), acc, boundary_check=(0, 1))


def multiply(kernel, device, sizes, tile, dtype=torch.float16, majors="rr", **options):
    (M, N, K), (BM, BN, BK) = sizes, tile
    a, b = random((M, K), dtype, device), random((K, N), dtype, device)
    a, b = (x if major == "r" else x.t().contiguous().t() for x, major in zip((a, b), majors, strict=True))
    out = poisoned((M, N), ACCUMULATOR.get(dtype, torch.float32), device)
    grid = kernelc.cdiv(M, BM), kernelc.cdiv(N, BN)
    compiled = kernel[grid](a, b, out, M, N, K, *a.stride(), *b.stride(), BM, BN, BK, **options)
    assert_rows_close(out, exact(a) @ exact(b), TOLERANCE[dtype])
    return compiled


@pytest.mark.parametrize("majors", ["rr", "rc", "cr"])
@pytest.mark.parametrize("dtype", [*TOLERANCE], ids=str)
def test_types_and_majors(device, dtype, majors):
    compiled = multiply(masked, device, (80, 48, 208), (64, 64, 64 // dtype.itemsize), dtype, majors)
    assert uses(compiled, "mma") or uses(compiled, "wgmma")


@pytest.mark.parametrize(
    "tile, warps",
    [
        ((16, 16, 16), 1),
        ((16, 8, 16), 4),
        ((32, 64, 32), 2),
        ((64, 16, 16), 4),
        ((64, 128, 64), 8),
        ((128, 128, 128), 4),
        ((128, 256, 64), 8),
        ((256, 64, 32), 16),
        ((64, 32, 32), 32),
        ((192, 96, 48), 4),
        ((96, 80, 96), 8),
        ((1, 24, 40), 4),
        ((5, 3, 7), 2),
    ],
    ids=str,
)
@pytest.mark.parametrize("majors", ["rr", "cc"])
def test_tiles_and_warps(device, tile, warps, majors):
    multiply(masked, device, (136, 104, 152), tile, majors=majors, num_warps=warps)


@pytest.mark.parametrize("stages", [1, 2, 3, 5])
@pytest.mark.parametrize("depth", [0, 32, 64, 96, 400])
def test_any_number_of_iterations(device, stages, depth):
    a, b = random((64, 400), torch.float16, device), random((400, 64), torch.float16, device)
    out = poisoned((64, 64), torch.float32, device)
    masked[1, 1](a, b, out, 64, 64, depth, 400, 1, 64, 1, 64, 64, 32, num_stages=stages)
    assert_rows_close(out, exact(a)[:, :depth] @ exact(b)[:depth], TOLERANCE[torch.float16])


@pytest.mark.parametrize("sizes", [(128, 128, 160), (72, 200, 88), (70, 66, 50), (33, 17, 45)], ids=str)
@pytest.mark.parametrize("kernel", [masked, wrapped, persistent, block_pointers], ids=lambda kernel: kernel.__name__)
def test_ways_to_address(device, backend, kernel, sizes):
    compiled = multiply(kernel, device, sizes, (64, 64, 32))
    if sizes == (128, 128, 160):
        assert uses(compiled, "tensor_load" if backend in ("sm_90", "cuda") else "copy_async")


def test_fp8_with_a_wide_tile(device):
    multiply(masked, device, (128, 256, 384), (128, 256, 128), FP8, "rc", num_warps=8)


def test_stages_shrink_to_fit(device, backend):
    compiled = multiply(masked, device, (128, 128, 512), (128, 128, 128), num_warps=8, num_stages=8)
    # A stage takes 64 of Hopper's 227 KiB, and a lean ring has one buffer fewer than its stages.
    assert 2 <= compiled.metadata.num_stages <= (4 if backend == "cuda_sm_80" else 3)


def test_nothing_fits(device):
    with pytest.raises(kernelc.OutOfResources, match="shared memory"):
        multiply(masked, device, (128, 128, 1024), (128, 128, 1024), num_warps=8)


@kernelc.jit
def gathered(a, rows, b, scales, out, sums, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """Indirect rows, a dequantised operand, and a tile that has a second consumer."""
    m, n = tl.arange(0, BM), tl.arange(0, BN)
    picked = tl.load(rows + m)
    acc, total = tl.zeros((BM, BN), tl.float32), tl.zeros((BM,), tl.float32)
    for step in range(K // BK):
        k = tl.load(rows + BM + step) * BK + tl.arange(0, BK)
        x = tl.load(a + picked[:, None] * K + k[None, :])
        y = tl.load(b + k[:, None] * BN + n[None, :]).to(tl.float16) * tl.load(scales + n)[None, :]
        acc = tl.dot(x, y, acc)
        total += tl.sum(x.to(tl.float32), axis=1)
    tl.store(out + m[:, None] * BN + n[None, :], acc)
    tl.store(sums + m, total)


@pytest.mark.parametrize("stages", [1, 3])
def test_indirect_and_shared_operands(device, stages):
    a, b = random((100, 160), torch.float16, device), random((160, 32), torch.int8, device)
    rows = torch.cat([torch.randperm(100)[:64], torch.randperm(5)]).to(device, torch.int32)
    scales = (2.0 ** torch.randint(-3, 0, (32,))).to(device, torch.float16)
    out, sums = poisoned((64, 32), torch.float32, device), poisoned((64,), torch.float32, device)
    gathered[(1,)](a, rows, b, scales, out, sums, 160, 64, 32, 32, num_stages=stages)
    picked = exact(a)[rows[:64].cpu().long()]
    assert_rows_close(out, picked @ (exact(b) * exact(scales)), 1e-5)
    assert_rows_close(sums, picked.sum(1), 1e-5)


@kernelc.jit
def recurrence(states, weights, steps, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    for step in range(steps):
        state = tl.dot(tl.load(states + step * SIZE * SIZE + at), tl.load(weights + step * SIZE * SIZE + at))
        tl.store(states + (step + 1) * SIZE * SIZE + at, state)


def test_loads_do_not_pass_the_stores_that_they_read(device):
    states = random((5, 64, 64), torch.float16, device)
    weights = torch.stack([torch.eye(64)[torch.randperm(64)] for _ in range(4)]).to(device, torch.float16)
    expected = exact(states[0]) @ torch.linalg.multi_dot(list(exact(weights)))
    recurrence[(1,)](states, weights, 4, 64)
    assert torch.equal(exact(states[4]), expected)

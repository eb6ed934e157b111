"""Each side of the conditions under which an epilogue stores by TMA."""

import pytest
import torch

import kernelc
import kernelc.language as tl
from lowering import HOPPER, checked, count, poison, small

pytestmark = pytest.mark.backends(*HOPPER)

DEPTH = tl.constexpr(48)


@kernelc.jit
def product(a, b, m, n, M, N):
    acc = tl.zeros((m.shape[0], n.shape[1]), tl.float32)
    for start in range(0, DEPTH, 16):
        k = start + tl.arange(0, 16)
        lhs = tl.load(a + m * DEPTH + k[None, :], mask=m < M, other=0.0)
        acc = tl.dot(lhs, tl.load(b + k[:, None] * N + n, mask=n < N, other=0.0), acc)
    return acc


@kernelc.jit
def matmul(a, b, out, other, M, N, stride, BM: tl.constexpr, BN: tl.constexpr, HOW: tl.constexpr):
    m = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None]
    n = (tl.program_id(1) * BN + tl.arange(0, BN))[None, :]
    acc, inside = product(a, b, m, n, M, N), (m < M) & (n < N)
    at = out + tl.program_id(2) * M * stride + m * stride + n
    if HOW == "transposed":
        at = out + n * M + m
    elif HOW == "some programs":
        inside &= tl.program_id(0) != 1
    elif HOW == "bias":
        acc += tl.load(other + n, mask=n < N)
    elif HOW == "two outputs":
        tl.store(other + m * stride + n, -acc, mask=inside)
    elif HOW == "loaded offset":
        at += tl.abs(tl.load(other)).to(tl.int32) * 8
    elif HOW == "loaded limit":
        inside &= m < M - 50 * tl.load(other + 1).to(tl.int32) - 111
    elif HOW == "accumulated":
        acc += tl.load(at, mask=inside)
    elif HOW == "triangle":
        inside &= m <= n
    elif HOW == "scattered":
        at = out + (m ^ 1) * stride + n
    tl.store(at, acc, mask=inside)
    if HOW == "signalled":
        tl.atomic_add(other, 1.0)
    elif HOW == "counted":
        tl.atomic_add(other, 1.0, sem="relaxed")
    elif HOW == "barrier":
        tl.debug_barrier()


def run(device, how="", tile=(128, 64), warps=4, dtype=torch.float16, M=296, N=144, stride=160, batches=1, **options):
    grid = (kernelc.cdiv(M, tile[0]), kernelc.cdiv(N, tile[1]), batches)
    out, other = poison(batches, M, stride).to(dtype), small(M, stride, dtype=torch.float32)
    arguments = small(M, DEPTH.value), small(DEPTH.value, N), out, other, M, N, stride, *tile, how
    return count(checked(device, matmul, grid, *arguments, num_warps=warps, **options), "tensor_store")


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.int8, torch.float64])
@pytest.mark.parametrize(
    "tile, warps", [((256, 16), 4), ((128, 64), 4), ((128, 256), 8), ((64, 256), 8), ((256, 32), 8), ((128, 192), 8)]
)
def test_tiles_and_types(device, tile, warps, dtype):
    is_large = tile[0] * tile[1] * dtype.itemsize >= 16 << 10
    assert bool(run(device, tile=tile, warps=warps, dtype=dtype, batches=2)) == is_large


@pytest.mark.parametrize(
    "how, by_tma",
    [
        ("transposed", False),
        ("some programs", True),
        ("bias", True),
        ("two outputs", True),
        ("loaded offset", True),
        ("loaded limit", True),
        ("counted", True),
        ("accumulated", False),
        ("triangle", False),
        ("scattered", False),
        ("signalled", False),
        ("barrier", False),
    ],
)
def test_epilogues(device, how, by_tma):
    assert bool(run(device, how)) == by_tma


def test_rows_must_hold_whole_vectors(device):
    assert not run(device, stride=148)
    assert run(device, N=136, stride=152)


@pytest.mark.parametrize("switch", ["tensor-stores", "persistence", "tensor-maps"])
def test_switches(device, switch):
    assert not run(device, disable=switch)


@kernelc.jit
def tiles_in_turn(a, b, out, M, N, shift, step, tiles):
    described = tl.make_tensor_descriptor(out, [M, N], [N, 1], [64, 64])
    for index in range(tiles):
        m, n = (index * 64 + tl.arange(0, 64))[:, None], tl.arange(0, 64)[None, :]
        described.store([index * step + shift, 0], product(a, b, m, n, M, N))


@pytest.mark.parametrize("shift, step, by_tma", [(0, 64, True), (24, 64, True), (8, 0, True), (-8, 64, False)])
def test_a_loop_over_tiles(device, shift, step, by_tma):
    arguments = small(200, DEPTH.value), small(DEPTH.value, 56), poison(200, 56), 200, 56, shift, step, 4
    assert bool(count(checked(device, tiles_in_turn, (1,), *arguments), "tensor_store")) == by_tma

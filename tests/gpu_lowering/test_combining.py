"""The steps that reductions and scans take within a warp."""

import pytest
import torch

import kernelc
import kernelc.language as tl
from lowering import GPUS, checked, count, poison, small

pytestmark = pytest.mark.backends(*GPUS)


@kernelc.jit
def centred(x, out, peaks, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    at = tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    values = tl.load(x + at)
    tl.store(out + at, values - tl.sum(values * values, axis=1)[:, None])
    if peaks is not None:
        tl.store(peaks + at, tl.argmax(values, axis=1)[:, None])


@pytest.mark.parametrize(
    "rows, columns, shuffles",
    [
        (8, 128, 4 + 2 + 1 + 2 + 8),
        (4, 128, 2 + 1 + 3 + 4),
        (32, 128, 16 + 8 + 4 + 2 + 1 + 32),
        (16, 32, 2 + 1 + 1 + 4),
        pytest.param(2, 256, 2 * 5, id="few rows"),
        pytest.param(32, 16, 4 * 2, id="few lanes"),
        pytest.param(6, 128, 6 * 5, id="padded"),
    ],
)
def test_lanes_divide_many_rows_between_them(device, rows, columns, shuffles):
    tensors = small(rows, columns, dtype=torch.float32), poison(rows, columns)
    assert count(checked(device, centred, (1,), *tensors, None, rows, columns, num_warps=1), "shuffle") == shuffles


@pytest.mark.parametrize("rows, columns, warps", [(8, 128, 1), (32, 128, 4), (8, 512, 4), (4, 1024, 8), (16, 32, 1)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int32], ids=str)
def test_divided_rows_across_warps_and_with_several_operands(device, dtype, rows, columns, warps):
    x = torch.randint(-40, 40, (rows, columns)).to(dtype)
    outputs = poison(rows, columns, dtype=dtype), poison(rows, columns, dtype=torch.int32)
    checked(device, centred, (1,), x, *outputs, rows, columns, num_warps=warps)


@kernelc.jit
def running(x, out, N: tl.constexpr, PRODUCT: tl.constexpr, REVERSE: tl.constexpr):
    at = tl.arange(0, N)
    values = tl.load(x + at)
    tl.store(out + at, tl.cumprod(values, 0, REVERSE) if PRODUCT else tl.cumsum(values, 0, REVERSE))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("n", [32, 100, 1024])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=str)
def test_sums_and_products_start_from_their_identity(device, dtype, n, reverse):
    signs = torch.randint(0, 2, (n,)).to(dtype) * 2 - 1
    for product in (False, True):
        checked(device, running, (1,), signs, poison(n, dtype=dtype), n, product, reverse)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_running_sum_of_negative_zeros_keeps_their_sign(device, reverse):
    out = poison(256).to(device)
    running[(1,)](torch.full((256,), -0.0, device=device), out, 256, False, reverse)
    assert out.signbit().all() and not out.any()


@kernelc.jit
def add_pairs(a, b, c, d):
    return a + c, b + d


@kernelc.jit
def paired(x, y, out, N: tl.constexpr, SCAN: tl.constexpr):
    i = tl.arange(0, N)
    tiles = tl.load(x + i), tl.load(y + i)
    first, second = tl.associative_scan(tiles, 0, add_pairs) if SCAN else tl.reduce(tiles, 0, add_pairs)
    tl.store(out + i, first * 4096 + second + i)


@pytest.mark.parametrize("scan, warps, n", [(False, 2, 256), (False, 16, 2048), (False, 8, 1000), (True, 2, 256)])
def test_operands_cross_warps_under_one_barrier(device, scan, warps, n):
    arguments = small(n, dtype=torch.int32), small(n, dtype=torch.int32), poison(n, dtype=torch.int32), n, scan
    assert count(checked(device, paired, (1,), *arguments, num_warps=warps), "barrier") == 1

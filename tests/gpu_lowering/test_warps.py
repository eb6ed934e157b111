"""How many warps run a program, and what keeps long rows from spilling."""

import pytest
import torch

import kernelc
import kernelc.language as tl
from lowering import GPUS, HOPPER, checked, count, poison, shared_bytes, small, threads

pytestmark = pytest.mark.backends(*GPUS)


@kernelc.jit
def centred(x, out, flag, length, BLOCK: tl.constexpr, WITH: tl.constexpr = None):
    program = tl.program_id(0) + tl.num_programs(0) * (tl.program_id(1) + tl.num_programs(1) * tl.program_id(2))
    column = tl.arange(0, BLOCK)
    at, live = program * length + column, column < length
    row = tl.load(x + at, mask=live, other=-3).to(tl.float32)
    shifted = row - tl.max(row)
    if WITH == "lock":
        while tl.atomic_cas(flag, 1, 1) == 1:
            pass
    elif WITH == "loop":
        for _ in range(length % 3):
            shifted *= 2
    elif WITH == "store over the row":
        tl.store(x + at, 1, mask=live)
    tl.store(out + at, shifted * 2 + tl.sum(tl.where(live, shifted, 0)), mask=live)


def run_centred(device, block, grid=(2,), what=None, dtype=torch.float16, **options):
    rows, length = torch.tensor(grid).prod().item(), block - 8
    tensors = small(rows, length, dtype=dtype), poison(rows, length), torch.zeros(1, dtype=torch.int32)
    return checked(device, centred, grid, *tensors, length, block, what, **options)


def in_warps(code):
    return count(code, "block_count") == 1


@pytest.mark.parametrize("grid", [(1,), (29,), (5, 7), (1, 1, 30), (2, 3, 7), (13, 1, 2)], ids=str)
def test_tiny_programs_get_a_warp_each(device, grid):
    code = run_centred(device, 128, grid)
    assert in_warps(code) and not count(code, "barrier")


@pytest.mark.gpu
@pytest.mark.backends("cuda")
def test_more_tiny_programs_than_warps(device):
    assert in_warps(run_centred(device, 32, (101, 43, 5)))


@pytest.mark.parametrize(
    "block, what, options",
    [(512, None, {}), (128, "lock", {}), (128, "loop", {}), (128, None, {"disable": "warp-programs"})],
)
def test_other_programs_get_a_block(device, block, what, options):
    assert not in_warps(run_centred(device, block, what=what, **options))


@kernelc.jit
def turned(x, out):
    m, n = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
    at = tl.program_id(0) * 256 + m * 16 + n
    tl.store(out + at, tl.load(x + at).T)


def test_each_warp_has_shared_memory_of_its_own(device):
    code = checked(device, turned, (40,), torch.randn(40, 16, 16), poison(40, 16, 16))
    assert in_warps(code) and shared_bytes(code) >= 4 * 1024


@pytest.mark.parametrize(
    "block, what, disable, expected",
    [(4096, None, "", 32), (8192, None, "", 64), (8192, "lock", "", 32), (8192, None, "more-warps", 32)],
)
def test_tiles_that_would_spill_get_more_warps(device, block, what, disable, expected):
    assert threads(run_centred(device, block, what=what, num_warps=1, disable=disable)) == expected


def test_a_cooperative_launch_keeps_its_warps(device):
    assert threads(run_centred(device, 8192, num_warps=1, launch_cooperative_grid=True)) == 32


@kernelc.jit
def product(a, b, out, steps, M: tl.constexpr, N: tl.constexpr):
    m, k, n = tl.arange(0, M)[:, None], tl.arange(0, 64), tl.arange(0, N)[None, :]
    acc = tl.zeros((M, N), tl.float32)
    for step in range(steps):
        acc = tl.dot(tl.load(a + (step * M + m) * 64 + k[None, :]), tl.load(b + (step * 64 + k[:, None]) * N + n), acc)
    tl.store(out + m * N + n, acc)


@pytest.mark.backends(*HOPPER)
@pytest.mark.parametrize("m, n, stages, doubled", [(128, 128, 2, False), (128, 128, 4, True), (64, 256, 4, False)])
def test_a_warpgroup_that_would_be_alone_gets_a_second(device, m, n, stages, doubled):
    code = checked(device, product, (1,), small(2, m, 64), small(2, 64, n), poison(m, n), 2, m, n, num_stages=stages)
    assert (threads(code) > 256) == doubled


@pytest.mark.parametrize(
    "block, what, options, parked",
    [
        (65536, None, {}, True),
        (65536, "store over the row", {}, True),
        (65536, "loop", {}, True),
        (32768, None, {}, False),
        (65536, None, {"dtype": torch.float32}, False),
        (65536, None, {"disable": "long-rows"}, False),
    ],
)
def test_long_rows_wait_in_shared_memory(device, block, what, options, parked):
    code = run_centred(device, block, (1,), what, num_warps=32, **options)
    assert (shared_bytes(code) >= 2 * block) == parked


@kernelc.jit
def crowded(x, out):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    powers = (tl.load(x + at).to(tl.int64),)
    for _ in tl.static_range(14):
        powers += (powers[-1] * powers[0] + 1,)
    total = tl.sum(powers[-1])
    for index in tl.static_range(15):
        total = total * 3 + powers[index]
    tl.store(out + at, total.to(tl.int16))


def test_a_tiny_program_that_would_spill_gets_a_block(device):
    code = checked(device, crowded, (9,), small(9, 256, dtype=torch.int8), poison(9, 256, dtype=torch.int16))
    assert threads(code) == 64 and not in_warps(code)


@kernelc.jit
def long_row(x, out, scale, HOW: tl.constexpr):
    at = tl.arange(0, 65536)
    row = tl.load(x + at).to(tl.float32) * scale - 1
    peak = tl.max(row)
    if HOW == "compared":
        row = tl.where(row == peak, row, 0)
    elif HOW == "gathered":
        row += tl.gather(row.to(tl.float16), 65535 - at, 0)
    tl.store(out + at, row + tl.min(row - peak))


@pytest.mark.parametrize("how, loads_of_shared", [(None, True), ("compared", False)])
def test_a_row_is_not_recomputed_for_a_comparison(device, how, loads_of_shared):
    code = checked(device, long_row, (1,), small(65536), poison(65536), 2.0, how, num_warps=32)
    assert (shared_bytes(code) >= 131072) == loads_of_shared


def test_a_long_row_gives_way_to_what_needs_shared_memory(device):
    checked(device, long_row, (1,), small(65536), poison(65536), 2.0, "gathered", num_warps=32)

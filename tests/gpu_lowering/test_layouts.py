"""Which layouts are chosen, as seen in a thread's accesses and arithmetic."""

import pytest
import torch

import kernelc
import kernelc.language as tl
import kernelc.tilelang as tilelang
import kernelc.tilelang.language as T
from lowering import GPUS, checked, count, poison, small, widths

pytestmark = pytest.mark.backends(*GPUS)


@kernelc.jit
def widen(x, y, out):
    at = tl.arange(0, 1024)
    tl.store(out + at, tl.load(x + at).to(tl.float32) + tl.load(y + at).to(tl.float32))


def test_narrow_loads_follow_a_wide_store(device):
    code = checked(device, widen, (1,), small(1024), small(1024), poison(1024))
    assert (widths(code), widths(code, "vec_store")) == ({8}, {16})
    assert not count(code, "barrier") and not count(code, "shuffle")


@kernelc.jit
def dropout(x, kept, out, seed, MASK: tl.constexpr):
    at = tl.arange(0, 2048)
    keep = tl.randint(seed, at) % 4 != 0
    if MASK:
        tl.store(kept + at, keep)
    tl.store(out + at, tl.where(keep, tl.load(x + at), 0))


def test_random_numbers_are_drawn_once_for_all_their_users(device):
    tensors = small(2048, dtype=torch.float32), torch.full((2048,), 7, dtype=torch.int8), poison(2048)
    alone, with_mask = (count(checked(device, dropout, (1,), *tensors, 5, mask), "mul_hi_u") for mask in (False, True))
    assert 0 < alone == with_mask


@kernelc.jit
def sort(x, out):
    at = tl.arange(0, 1024)
    tl.store(out + at, tl.sort(tl.load(x + at)))


def test_a_sort_keeps_neighbours_in_one_thread(device):
    code = checked(device, sort, (1,), torch.randn(1024), poison(1024))
    # With eight neighbours in a thread and 256 in a warp, only three of the network's 55 steps cross warps.
    assert count(code, "barrier") <= 6


def test_each_thread_computes_only_its_own_local_buffer(device):
    @T.prim_func
    def running_sums(x: T.Tensor((256, 128), T.int32)):
        with T.Kernel(1, threads=256):
            own, thread = T.alloc_local((128,), T.int32), T.get_thread_binding()
            for i in T.vectorized(128):
                own[i] = x[thread, i]
            for i in T.unroll(127):
                own[i + 1] = own[i + 1] * 3 + own[i]
            for i in T.vectorized(128):
                x[thread, i] = own[i]

    x = small(256, 128, dtype=torch.int32).to(device)
    expected, kernel = (
        (x * torch.tensor([1] + [3] * 127, device=device)).cumsum(1).int(),
        tilelang.compile(running_sums),
    )
    kernel(x)
    assert torch.equal(x, expected)
    assert count(kernel.asm[0]["lowered"], "mul") < 2 * 128


@kernelc.jit
def scaled_by_column(x, table, out):
    i = tl.arange(0, 1024)
    tl.store(out + i, tl.load(x + i) * tl.load(table + i % 64 * 128).to(tl.float16))


def test_a_strided_load_gains_nothing_from_neighbouring_lanes(device):
    arguments = small(1024), small(64, 128, dtype=torch.float32), poison(1024, dtype=torch.float16)
    code = checked(device, scaled_by_column, (1,), *arguments)
    assert widths(code, "vec_store") == {16} and widths(code) == {4, 16}


@kernelc.jit
def interleaved(even, odd, out, PERIOD: tl.constexpr):
    i = tl.arange(0, 1024)
    first = tl.load(even + i // PERIOD, mask=i % PERIOD == 0, other=0.0)
    tl.store(out + i, first - tl.load(odd + i // PERIOD, mask=i % PERIOD != 0, other=0.0))


@pytest.mark.parametrize("period", [2, 4])
def test_a_thread_holds_a_whole_period_of_a_mask(device, period):
    code = checked(device, interleaved, (1,), small(512), small(512), poison(1024, dtype=torch.float16), period)
    assert min(widths(code, "vec_store")) >= 2 * period

"""Barriers are where threads exchange data, and nowhere else. The simulator reports any that is missing."""

import pytest
import torch

import kernelc
import kernelc.language as tl
from lowering import GPUS, checked, count, poison, small

pytestmark = pytest.mark.backends(*GPUS)


@kernelc.jit
def reduced(x, out, ROWS: tl.constexpr, COLUMNS: tl.constexpr, AXIS: tl.constexpr):
    values = tl.load(x + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :])
    sums = tl.sum(values, axis=AXIS)
    tl.store(out + tl.arange(0, sums.shape[0]), sums)


@pytest.mark.parametrize(
    "rows, columns, axis, warps, barriers",
    [(1, 4096, 1, 8, 1), (1, 741, 1, 4, 1), (64, 32, 0, 4, 1), (48, 24, 0, 4, 1), (4, 128, 1, 4, 0), (1, 512, 1, 1, 0)],
)
def test_a_reduction_has_a_barrier_only_to_cross_warps(device, rows, columns, axis, warps, barriers):
    x, out = small(rows, columns, dtype=torch.float32), poison((columns, rows)[axis])
    assert count(checked(device, reduced, (1,), x, out, rows, columns, axis, num_warps=warps), "barrier") == barriers


@kernelc.jit
def stored_and_loaded(x, out, HOW: tl.constexpr):
    index = tl.arange(0, 1024)
    tl.store(x + index, tl.load(x + index) + 1)
    again = tl.load(x + index) if HOW == "same elements" else tl.load(x + (index + 512) % 1024)
    tl.store(out + index, again)


@pytest.mark.parametrize("how, barriers", [("same elements", 0), ("other elements", 1)])
def test_a_load_waits_for_other_threads_stores(device, how, barriers):
    code = checked(device, stored_and_loaded, (1,), small(1024, dtype=torch.float32), poison(1024), how)
    assert count(code, "barrier") == barriers


@kernelc.jit
def halves_swapped(x, stride, STRIDE: tl.constexpr, APART: tl.constexpr):
    first = x + tl.arange(0, 32)[:, None] * (STRIDE or stride) + tl.arange(0, 32)[None, :]
    left, right = tl.load(first), tl.load(first + APART)
    tl.store(first, right + 1)
    tl.store(first + APART, left - 1)


@pytest.mark.parametrize(
    "stride, is_constant, apart, waits",
    [
        *[(64, True, 32, False), (128, True, 96, False), (192, True, 32, False)],
        *[
            (64, True, 16, True),
            (64, True, 64, True),
            (96, True, 96, True),
            (32, True, 32, True),
            (32, False, 32, True),
        ],
    ],
)
def test_tiles_that_lie_side_by_side_do_not_wait(device, stride, is_constant, apart, waits):
    x = small(34 * stride, dtype=torch.float32)
    code = checked(device, halves_swapped, (1,), x, stride, stride * is_constant, apart)
    assert bool(count(code, "barrier")) == waits


@kernelc.jit
def turned_over(x, out, steps, flag):
    """Buffers of several sizes take each other's space, across iterations and past a branch."""
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    values = tl.load(x + at)
    before = values.T
    for step in range(steps):
        values = values.T - values
        if step != flag:
            values += tl.max(values, axis=0)[None, :] + tl.cumsum(before, axis=0)
        while tl.max(values) > 50:
            values = values.T - 40
    tl.store(out + at, values + before)


@pytest.mark.parametrize("steps, flag", [(0, 0), (1, 0), (1, 1), (4, 2)])
def test_shared_memory_is_reused_safely(device, steps, flag):
    checked(device, turned_over, (1,), small(32, 32, dtype=torch.float32), poison(32, 32), steps, flag)


@kernelc.jit
def counted(bins, counts, out):
    index = tl.arange(0, 128)
    own = counts + tl.load(bins + index)
    tl.atomic_add(own, 1)
    tl.store(out + index, tl.load(own))


def test_gathered_pointers_may_meet(device):
    bins, counts = torch.randint(0, 5, (128,), dtype=torch.int32), torch.zeros(5, dtype=torch.int32)
    code = checked(device, counted, (1,), bins, counts, poison(128, dtype=torch.int32), disable="warp-programs")
    assert count(code, "barrier") == 1


@kernelc.jit
def rescaled(x, steps):
    first = tl.load(x)
    for step in range(steps):
        at = x + step * 512 + tl.arange(0, 512)
        tl.store(at, tl.load(at) + first)


def test_a_barrier_for_what_precedes_a_loop_stays_outside(device):
    code = checked(device, rescaled, (1,), small(3, 512) + 3, 3)
    assert count(code, "barrier") == count(code.split(" for ")[0], "barrier") == 1

"""Which layouts are chosen, as seen in a thread's accesses and arithmetic."""

import pytest
import torch

import kernelc
import kernelc.language as tl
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

"""The width and the fences of atomics on tiles."""

import re

import pytest
import torch

import kernelc
import kernelc.language as tl
from lowering import GPUS, HOPPER, checked, count, poison, small

pytestmark = pytest.mark.backends(*GPUS)


@kernelc.jit
def accumulate(x, sums, old, start, length, ORDER: tl.constexpr, THEN: tl.constexpr):
    at = tl.arange(0, 2048)
    before = tl.atomic_add(sums + start + at, tl.load(x + tl.program_id(0) * 2048 + at), mask=at < length, sem=ORDER)
    if THEN == "keep the old values":
        tl.store(old + at, before, mask=at < length)
    elif THEN == "store":
        tl.store(old, 1)


def run(device, dtype=torch.float32, start=0, length=2000, order="relaxed", then=None, programs=3):
    tensors = small(3, 2048, dtype=dtype), small(2100, dtype=dtype), poison(2048)
    return checked(device, accumulate, (programs,), *tensors, start, length, order, then)


def words(code):
    return max(map(int, re.findall(r"add_vector\(.*?words:(\d)", code)), default=0)


@pytest.mark.parametrize(
    "dtype, start, length, on_hopper, elsewhere",
    [
        (torch.float32, 0, 2000, 4, 0),
        (torch.float16, 0, 2000, 4, 1),
        (torch.bfloat16, 0, 2000, 4, 0),
        (torch.float16, 4, 2000, 2, 1),
        (torch.bfloat16, 0, 2002, 1, 0),
        (torch.float32, 1, 2000, 0, 0),
        (torch.float16, 0, 2001, 0, 0),
        (torch.float64, 0, 2000, 0, 0),
        (torch.int32, 0, 2000, 0, 0),
    ],
    ids=str,
)
def test_additions_are_as_wide_as_the_card_allows(device, backend, dtype, start, length, on_hopper, elsewhere):
    assert words(run(device, dtype, start, length)) == (on_hopper if backend in HOPPER else elsewhere)


def test_old_values_come_one_by_one(device):
    assert words(run(device, then="keep the old values", programs=1)) == 0


@pytest.mark.parametrize(
    "order, then, fences",
    [
        ("relaxed", "store", 0),
        ("release", "store", 1),
        ("acquire", "store", 1),
        ("acq_rel", "store", 2),
        ("acq_rel", None, 1),
    ],
)
def test_an_order_costs_a_tile_two_fences_at_most(device, order, then, fences):
    assert count(run(device, order=order, then=then), "fence") == fences

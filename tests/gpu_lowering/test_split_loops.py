"""Each side of the conditions for splitting a loop, and for carrying a scalar in place of a tile."""

import re

import pytest
import torch

import kernelc
import kernelc.language as tl
from lowering import GPUS, checked, count, poison, small

pytestmark = pytest.mark.backends(*GPUS)
LARGEST = 2**31 - 1


@kernelc.jit
def masked_sum(x, out, first, limit, steps, wanted, HOW: tl.constexpr):
    lane, total = tl.arange(0, 64), tl.zeros((64,), tl.float32)
    for step in tl.range(steps, num_stages=2 if HOW == "staged" else None):
        index = first + step * 64 + lane
        if HOW == "falling limit":
            inside = lane + first < limit - step * 64
        elif HOW == "wide":
            inside = index.to(tl.int64) < limit
        elif HOW == "wide sum":
            inside = tl.cast(first, tl.int64) + tl.cast(step, tl.int64) * 64 + lane < limit
        elif HOW == "two limits":
            inside = (index <= limit) & (step * 64 + 2 * lane < 300)
        elif HOW == "falling index":
            inside = first - step * 64 + lane < limit
        elif HOW == "reversed lanes":
            inside = first + step * 64 - lane < limit
        elif HOW == "both move":
            inside = index < limit - step
        elif HOW == "run-time step":
            inside = first + step * wanted + lane < limit
        else:
            inside = index < limit
        inside &= wanted != 0
        total = tl.where(inside, total * 2 + tl.load(x + step * 64 + lane, inside), total - 1)
    tl.store(out + lane, total)


def loops(device, how, first=0, limit=200, steps=5, wanted=64, **options):
    tensors = small(5 * 64, dtype=torch.float32), poison(64)
    return count(checked(device, masked_sum, (1,), *tensors, first, limit, steps, wanted, how, **options), "for")


@pytest.mark.parametrize("how", ["", "falling limit", "wide sum", "two limits"])
def test_leading_iterations_have_no_masks(device, how):
    edges = [(0, limit) for limit in (-5, 0, 63, 64, 65, 127, 128, 320, 1000)]
    wrapping = [
        (LARGEST - 30, LARGEST),
        (LARGEST - 130, LARGEST),
        (-LARGEST - 1, LARGEST),
        (-LARGEST - 1, 99 - LARGEST),
    ]
    for first, limit in edges + wrapping:
        assert loops(device, how, first, limit) == 2
    for changes in ({"steps": 0}, {"steps": 2}, {"wanted": 0}):
        assert loops(device, how, **changes) == 2


@pytest.mark.parametrize("how", ["falling index", "reversed lanes", "both move", "run-time step", "staged"])
def test_other_masks_stay(device, how):
    assert loops(device, how) == 1


@kernelc.jit
def known_steps(x, out, limit, STEPS: tl.constexpr, UNROLL: tl.constexpr):
    lane, total = tl.arange(0, 64), tl.zeros((64,), tl.float32)
    for step in tl.range(STEPS, loop_unroll_factor=UNROLL):
        index = step * 64 + lane
        total = total * 2 + tl.load(x + index, index < limit, other=1.0)
    tl.store(out + lane, total)


@pytest.mark.parametrize("steps, unroll, left", [(2, None, 0), (4, None, 0), (5, None, 2), (4, 1, 2)])
def test_a_few_known_iterations_each_get_a_copy(device, steps, unroll, left):
    for limit in (70, 255, 400):
        arguments = small(320, dtype=torch.float32), poison(64), limit, steps, unroll
        assert count(checked(device, known_steps, (1,), *arguments, disable="warp-programs"), "for") == left


def test_a_widened_index_that_wraps(device):
    assert loops(device, "wide", LARGEST - 130, LARGEST) == 1


def test_switch(device):
    assert loops(device, "", disable="split-loops") == 1


@kernelc.jit
def running_mean(x, out, steps, FACTOR: tl.constexpr, VARIES: tl.constexpr):
    lane = tl.arange(0, 256)
    mean, weight = tl.full((256,), 7, tl.float32), tl.zeros((256,), tl.float32)
    for step in range(steps):
        value = tl.load(x + step * 256 + lane)
        if step * FACTOR == 0:
            mean, weight = value, tl.full((256,), 1, tl.float32)
        else:
            weight = weight * (tl.where(value > 0, 2.0, 4.0) if VARIES else 2.0)
            mean += (value - mean) * weight
    tl.store(out + lane, mean + weight)


def run_mean(device, steps, factor=1, varies=False):
    tensors = small(4 * 256, dtype=torch.float32), poison(256)
    return checked(device, running_mean, (1,), *tensors, steps, factor, varies, disable="load-early")


@pytest.mark.parametrize("steps", [0, 1, 2, 4])
def test_the_first_iteration_is_peeled(device, steps):
    assert count(run_mean(device, steps), "for") == 2


def test_a_multiple_that_wraps_to_zero_is_tested_each_time(device):
    assert count(run_mean(device, 4, factor=-(2**31)), "for") == count(run_mean(device, 4, factor=2**30), "for") == 1


@pytest.mark.parametrize("varies, registers", [(False, 3), (True, 4)])
def test_a_uniform_tile_is_carried_as_a_scalar(device, varies, registers):
    first_loop = re.search(r" = for .* : (.*) \{", run_mean(device, 4, varies=varies))
    assert first_loop[1].count("f32") == registers

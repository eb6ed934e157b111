"""Loads that repeat addresses, small loads in loops, and the buffers of pipelines without `wgmma`."""

import re

import pytest
import torch

import kernelc
import kernelc.language as tl
from lowering import GPUS, checked, count, poison, shared_bytes, small

pytestmark = pytest.mark.backends(*GPUS)


@kernelc.jit
def unpacked(packed, out, limit, HOW: tl.constexpr):
    k, n = tl.arange(0, 96)[:, None], tl.arange(0, 128)[None, :]
    mask, other = k < 1000, 0
    if HOW == "mask within a run":
        mask = k < limit
    elif HOW == "fill within a run":
        mask, other = n < limit, k
    words = tl.load(packed + k // 8 * 128 + n, mask=mask, other=other, volatile=HOW == "volatile")
    tl.store(out + k * 128 + n, (words >> (k % 8 * 4)) & 15)


@pytest.mark.parametrize(
    "how, disable, once",
    [(None, "", True), (None, "load-once", False)]
    + [(how, "", False) for how in ("mask within a run", "fill within a run", "volatile")],
)
def test_repeated_addresses_are_loaded_once(device, how, disable, once):
    packed = torch.randint(1 << 31, (12, 128), dtype=torch.int32)
    code = checked(device, unpacked, (1,), packed, poison(96, 128, dtype=torch.int32), 52, how, disable=disable)
    assert (count(code, "vec_load") < count(code, "vec_store")) == once


@kernelc.jit
def recurrence(x, scales, out, steps, HOW: tl.constexpr):
    at, state, carried = tl.arange(0, 128), tl.zeros((128,), tl.float32), 0
    for step in range(steps):
        index = carried if HOW == "carried index" else step
        row = tl.load(x + index * 128 + at, mask=at < 100, other=1, volatile=HOW == "volatile")
        state = state * tl.load(scales + index, volatile=HOW == "volatile") + row
        carried = (carried * 2 + 1) % 5
        if HOW == "store elsewhere":
            tl.store(out + at, state)
        elif HOW == "stores to the next step":
            tl.store(x + (step + 1) % 5 * 128 + at, state)
            tl.store(scales + (step + 1) % 5, -1)
        elif HOW == "barrier":
            tl.debug_barrier()
    tl.store(out + at, state)


def loads_before_the_loop(code):
    return count(re.split(r"\bfor\b", code)[0], "vec_load")


@pytest.mark.parametrize("steps", [0, 1, 5])
def test_small_loads_are_made_an_iteration_early(device, steps):
    # The tensors end with the last step, so a load past it would be out of bounds.
    x, scales, out = small(steps, 128).float().to(device), small(steps).float().to(device), poison(128).to(device)
    compiled, expected = recurrence[(1,)](x, scales, out, steps, None), torch.zeros(128)
    for step in range(steps):
        expected = expected * scales[step].cpu() + x[step].cpu().masked_fill(torch.arange(128) >= 100, 1)
    assert torch.equal(out.cpu(), expected) and loads_before_the_loop(compiled.asm["lowered"]) == 2


@pytest.mark.parametrize(
    "how, options",
    [(how, {}) for how in ("carried index", "volatile", "store elsewhere", "stores to the next step", "barrier")]
    + [(None, {"num_stages": 1}), (None, {"disable": "load-early"})],
)
def test_other_loads_stay(device, how, options):
    code = checked(device, recurrence, (1,), small(5, 128).float(), small(5).float(), poison(5, 128), 5, how, **options)
    assert loads_before_the_loop(code) == 0


@kernelc.jit
def thin_product(a, b, out, steps, N: tl.constexpr):
    m, k, n = tl.arange(0, 16)[:, None], tl.arange(0, 64), tl.arange(0, N)[None, :]
    acc = tl.zeros((16, N), tl.float32)
    for step in range(steps):
        acc = tl.dot(tl.load(a + (step * 16 + m) * 64 + k[None, :]), tl.load(b + (step * 64 + k[:, None]) * N + n), acc)
    tl.store(out + m * N + n, acc)


@pytest.mark.parametrize("steps", [1, 5])
@pytest.mark.parametrize(
    "n, stages, disable, slots", [(128, 2, "", 1), (128, 3, "", 2), (16, 3, "", 3), (128, 3, "lean-rings", 3)]
)
def test_a_ring_gives_up_a_buffer_where_more_blocks_then_fit(device, steps, n, stages, disable, slots):
    tensors = small(steps, 16, 64), small(steps, 64, n), poison(16, n)
    code = checked(device, thin_product, (1,), *tensors, steps, n, num_stages=stages, disable=disable)
    assert shared_bytes(code) == slots * (16 + n) * 128


@kernelc.jit
def loaded_twice(x, out, limit, HOW: tl.constexpr):
    i = tl.arange(0, 128)
    if HOW == "same mask" or HOW == "other mask":
        first = tl.load(x + i, mask=i < limit if HOW == "same mask" else i >= limit, other=3.0)
    else:
        first = tl.load(x + i)
    if HOW == "store between":
        tl.store(x + i, first + 1)
    elif HOW == "reduction between":
        first -= tl.sum(first)
    second = tl.load(x + i, mask=i < limit, other=7.0, volatile=HOW == "volatile")
    tl.store(out + i, first * 16 + second)


@pytest.mark.parametrize(
    "how, loads",
    [
        ("unmasked", 1),
        ("same mask", 1),
        ("other mask", 2),
        ("store between", 2),
        ("reduction between", 2),
        ("volatile", 2),
    ],
)
def test_a_second_load_takes_the_first_one_s_values(device, how, loads):
    code = checked(device, loaded_twice, (1,), small(128), poison(128), 77, how, disable="warp-programs")
    assert code.count("vec_load(align:2") == loads


@kernelc.jit
def sum_of_powers(x, out, steps, ROUNDS: tl.constexpr):
    at, total = tl.arange(0, 1024), 0
    for step in range(steps):
        value = tl.load(x + step * 1024 + at)
        for _ in tl.static_range(ROUNDS):
            value = value * value + step
        total += tl.sum(value)
    tl.store(out, total)


@pytest.mark.parametrize("rounds, early", [(2, True), (20, False)])
def test_large_loads_are_early_only_beside_little_arithmetic(device, rounds, early):
    tensors = small(3, 1024, dtype=torch.int32), poison(1, dtype=torch.int32)
    code = checked(device, sum_of_powers, (1,), *tensors, 3, rounds, disable="split-loops")
    assert bool(loads_before_the_loop(code)) == early

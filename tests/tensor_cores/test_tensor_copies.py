"""Each side of each condition under which a load becomes a TMA copy."""

import pytest
import torch

import kernelc
import kernelc.language as tl
from lowering import HOPPER, checked, poison, small, tensor_maps

pytestmark = pytest.mark.backends(*HOPPER)


@kernelc.jit
def rows_times_columns(a, b, table, out, start, stride, low, high, steps, HOW: tl.constexpr):
    """`b` always becomes a copy, unless a guard fails. `HOW` says how `a` is read."""
    m, k, n = tl.arange(0, 64)[:, None], tl.arange(0, 32), tl.arange(0, 16)[None, :]
    row = tl.program_id(0) * 64 + m
    acc = tl.zeros((64, 16), tl.float32)
    for step in range(steps):
        column = step * 32 + k[None, :]
        base, at, mask, other = a + start, row * stride + column, (row >= low) & (row < high), 0.0
        if HOW == "i64 offsets":
            at = row.to(tl.int64) * stride + column
        elif HOW == "offset of a batch":
            base += tl.program_id(0) * low * 8
            at, mask = m * stride + column, m < high
        elif HOW == "scalar mask":
            mask = step != low
        elif HOW == "inclusive bound":
            mask = (row > low) & (row <= high)
        elif HOW == "lower bound alone":
            mask = row >= low
        elif HOW == "unsigned bound":
            mask = (row - low).to(tl.uint32) < tl.full((), 70, tl.uint32)
        elif HOW == "halo":
            at, mask = (row - low) * stride + column, (row - low >= 0) & (row - low < high)
        elif HOW == "upper bound of a halo":
            at, mask = (row + tl.program_id(0) * low - 8) * stride + column, row + tl.program_id(0) * low - 8 < high
        elif HOW == "byte that wraps":
            mask = (row + low).to(tl.uint8) < tl.full((), 100, tl.uint8)
        elif HOW == "bound that wraps":
            mask = row + low < high
        elif HOW == "triangle":
            mask = column <= row
        elif HOW == "either bound":
            mask = (row < low) | (row >= high)
        elif HOW == "two upper bounds":
            mask = (row < low) & (row < high)
        elif HOW == "bounds combined over and over":
            mask, earlier = row >= low, row < high
            for _ in tl.static_range(60):
                mask, earlier = mask & earlier, mask
        elif HOW == "loaded bound":
            mask = row < tl.load(table + 1)
        elif HOW == "loaded offset":
            at += tl.load(table + step) * 8
        elif HOW == "stride that grows":
            at = row * (stride + step * 8) + column
        elif HOW == "every other column":
            at = row * stride + column * 2
        elif HOW == "one row for all":
            at = row * 0 + column
        elif HOW == "steps of 8 bytes":
            at = row * stride + step * 4 + k[None, :]
        elif HOW == "filled with ones":
            other = 1.0
        x = tl.load(base + at, mask=mask, other=other, volatile=HOW == "volatile")
        acc = tl.dot(x, tl.load(b + (step * 32 + k[:, None]) * 16 + n), acc)
    tl.store(out + row * 16 + n, acc)


def maps_used(device, how, start=0, stride=96, low=3, high=100, steps=3):
    tensors = small(300 * 96), small(96, 16), torch.tensor([5, 77, 2], dtype=torch.int32), poison(128, 16)
    return tensor_maps(checked(device, rows_times_columns, (2,), *tensors, start, stride, low, high, steps, how))


@pytest.mark.parametrize(
    "how",
    ["box", "i64 offsets", "offset of a batch", "inclusive bound", "lower bound alone", "unsigned bound", "halo"],
)
def test_boxes_are_copied(device, how):
    assert maps_used(device, how) == 2


@pytest.mark.parametrize("how", ["two upper bounds", "loaded bound"])
def test_limits_that_no_tensor_has_are_copied_too(device, how):
    assert maps_used(device, how, low=70) == 2


def test_each_part_of_a_mask_is_read_once(device):
    assert maps_used(device, "bounds combined over and over") == 2


def test_a_batch_may_start_before_the_first(device):
    assert maps_used(device, "offset of a batch", start=960, low=-3) == 2


@pytest.mark.parametrize("skipped", [0, 2, 7])
def test_a_scalar_mask_gives_a_tile_of_zeros(device, skipped):
    assert maps_used(device, "scalar mask", low=skipped) == 2


@pytest.mark.parametrize(
    "how",
    [
        "triangle",
        "either bound",
        "loaded offset",
        "stride that grows",
        "every other column",
        "one row for all",
        "steps of 8 bytes",
        "filled with ones",
    ],
)
def test_other_loads_are_not(device, how):
    assert maps_used(device, how) == 1


def test_a_volatile_load_keeps_the_others_in_place(device):
    assert maps_used(device, "volatile") == 0


def test_a_narrow_index_wraps_into_its_bound(device):
    assert maps_used(device, "byte that wraps", low=200) == 1


@pytest.mark.parametrize(
    "how, arguments",
    [
        ("box", {"start": 200 * 96, "stride": -96}),
        ("box", {"low": 50, "high": 50}),
        ("box", {"low": 60, "high": -4}),
        ("box", {"start": 4}),
        ("box", {"stride": 100}),
        ("upper bound of a halo", {"start": 96 * 96, "low": -80}),
        ("bound that wraps", {"low": 2**31 - 40, "high": 2**31 - 20}),
    ],
    ids=str,
)
def test_a_launch_that_breaks_an_assumption_takes_other_code(device, how, arguments):
    assert maps_used(device, how, **arguments) < 2


@pytest.mark.parametrize("arguments", [{"low": -20, "start": 20 * 96}, {"stride": 0}, {"steps": 0}], ids=str)
def test_odd_boxes(device, arguments):
    maps_used(device, "box", **arguments)


@kernelc.jit
def wrapped_rows(a, b, out, first, rows, steps, HINTED: tl.constexpr):
    m, k, n = first + tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, 32), tl.arange(0, 16)[None, :]
    row = m % rows
    if HINTED:
        row = tl.max_contiguous(tl.multiple_of(row, 64), 64)
    acc = tl.zeros((64, 16), tl.float32)
    for step in range(steps):
        x = tl.load(a + (128 + row[:, None]) * 64 + step * 32 + k[None, :])
        acc = tl.dot(x, tl.load(b + (step * 32 + k[:, None]) * 16 + n), acc)
    tl.store(out + (m - first)[:, None] * 16 + n, acc)


@pytest.mark.parametrize("hinted", [False, True])
def test_rows_that_wrap_inside_a_tile(device, hinted):
    checked(device, wrapped_rows, (2,), small(256, 64), small(64, 16), poison(128, 16), 0, 100, 2, hinted)


@kernelc.jit
def clamped_rows(a, b, out, rows, steps, PROMISED: tl.constexpr):
    m, k, n = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, 32), tl.arange(0, 16)[None, :]
    row = tl.where(m < rows, m, 0)
    if PROMISED:
        row = tl.max_contiguous(tl.multiple_of(row, 64), 64)
    acc = tl.zeros((64, 16), tl.float32)
    for step in range(steps):
        x = tl.load(a + row[:, None] * 64 + step * 32 + k[None, :])
        acc = tl.dot(x, tl.load(b + (step * 32 + k[:, None]) * 16 + n), acc)
    tl.store(out + m[:, None] * 16 + n, acc)


@pytest.mark.parametrize("rows, promised, maps", [(128, True, 2), (100, True, 0), (128, False, 1), (64, False, 1)])
def test_clamped_rows(device, rows, promised, maps):
    code = checked(device, clamped_rows, (2,), small(128, 64), small(64, 16), poison(128, 16), rows, 2, promised)
    assert tensor_maps(code) == maps

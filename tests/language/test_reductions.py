"""Reductions, scans and histograms."""

import pytest
import torch
from tiles import FLOATS, SIGNED, check, name_of, random

import kernelc
import kernelc.language as tl
from kernelc.errors import CompilationError, ExecutionError

SHAPES_AND_AXES = [
    ((1,), 0),
    ((741,), 0),
    ((2048,), 0),
    ((32, 64), 0),
    ((32, 64), 1),
    ((3, 96), 1),
    ((37, 5), 0),
    ((4, 1), 1),
    ((3, 5, 7), 1),
    ((2, 4, 2, 8), 2),
]


def whole_numbers(shape, dtype):
    """Small enough that sums are exact in any order."""
    return torch.randint(-3, 4, shape).to(dtype)


@kernelc.jit
def reductions(x, axis: tl.constexpr):
    return (
        tl.sum(x, axis),
        tl.max(x, axis),
        x.min(axis, keep_dims=True),
        tl.argmax(x, axis),
        tl.argmin(x, axis),
        x.sum(),
    )


@pytest.mark.parametrize(("shape", "axis"), SHAPES_AND_AXES, ids=name_of)
def test_reductions_ignore_padding(device, shape, axis):
    x = whole_numbers(shape, torch.float32) - 5
    expected = [x.sum(axis), x.amax(axis), x.amin(axis, True), x.argmax(axis).int(), x.argmin(axis).int(), x.sum()]
    check(device, reductions, [x], expected, axis)


@pytest.mark.parametrize("dtype", [*SIGNED, torch.uint8, *FLOATS], ids=name_of)
def test_reductions_widen_narrow_types(device, dtype):
    x = whole_numbers((5, 12), dtype)
    wide = torch.promote_types(dtype, torch.float32 if dtype.is_floating_point else torch.int32)
    total = dtype if dtype.is_floating_point else torch.uint32 if dtype == torch.uint8 else wide
    expected = [x.sum(1).to(total), x.amax(1).to(wide), x.amin(1, True).to(wide), x.argmax(1).int(), x.argmin(1).int()]
    check(device, reductions, [x], [*expected, x.sum().to(total)], 1)


@pytest.mark.parametrize("num_warps", [1, 8])
def test_reductions_with_any_number_of_warps(device, num_warps):
    x = whole_numbers((24, 48), torch.float32)
    expected = [x.sum(0), x.amax(0), x.amin(0, True), x.argmax(0).int(), x.argmin(0).int(), x.sum()]
    check(device, reductions, [x], expected, 0, num_warps=num_warps)


@kernelc.jit
def extremes(x):
    return tl.max(x, 1), *tl.min(x, 1, return_indices=True), tl.argmax(x, None)


def test_extremes_skip_nan(device):
    x = torch.tensor([[torch.nan, 2, 1, 7], [3, torch.nan, 3, 4], [torch.nan] * 4])
    expected = [torch.tensor([7, 4, torch.nan]), torch.tensor([1, 3, torch.nan]), torch.tensor([2, 0, 0]).int()]
    check(device, extremes, [x], [*expected, torch.tensor(3).int()])


@kernelc.jit
def bitwise(x):
    return tl.xor_sum(x, 0), tl.reduce_or(x, 0), tl.sum(x > 0, 0), tl.sum(x, 0, dtype=tl.int64)


def test_bitwise_reductions(device):
    x = random((3, 20), torch.int32)
    check(device, bitwise, [x], [x[0] ^ x[1] ^ x[2], x[0] | x[1] | x[2], (x > 0).sum(0).to(torch.uint32), x.sum(0)])


@kernelc.jit
def welford(mean_a, m2_a, count_a, mean_b, m2_b, count_b):
    count = count_a + count_b
    gap, share = mean_b - mean_a, count_b / count
    return mean_a + gap * share, m2_a + m2_b + gap * gap * count_a * share, count


@kernelc.jit
def larger_magnitude(a, b):
    if tl.abs(a) > tl.abs(b):
        return a
    return b


@kernelc.jit
def statistics(x):
    mean, m2, count = tl.reduce((x, tl.zeros_like(x), tl.full(x.shape, 1, x.dtype)), 1, welford)
    return mean, m2 / count, tl.reduce(x, 1, larger_magnitude)


def test_user_combine_functions(device):
    x = random((5, 100), torch.float64)
    expected = [x.mean(1), x.var(1, correction=0), x.gather(1, x.abs().argmax(1, True))[:, 0]]
    check(device, statistics, [x], expected, rtol=1e-12)


@kernelc.jit
def compose(scale_a, shift_a, scale_b, shift_b):
    return scale_a * scale_b, shift_a * scale_b + shift_b


@kernelc.jit
def scans(x, y, axis: tl.constexpr):
    forward = tl.associative_scan((x, y), axis, compose)[1]
    backward = tl.associative_scan((x, y), axis, compose, reverse=True)[1]
    return tl.cumsum(x, axis), tl.cumsum(x, axis, reverse=True), tl.cumprod(x, axis), forward, backward


def recurrence(scales, shifts, axis):
    states = [torch.zeros((), dtype=scales.dtype)]
    for scale, shift in zip(scales.unbind(axis), shifts.unbind(axis), strict=True):
        states.append(states[-1] * scale + shift)
    return torch.stack(states[1:], axis)


@pytest.mark.parametrize(("shape", "axis"), SHAPES_AND_AXES, ids=name_of)
def test_scans_keep_their_order(device, shape, axis):
    x, y = random(shape, torch.int32) | 1, random(shape, torch.int32)
    expected = [x.cumsum(axis).int(), x.flip(axis).cumsum(axis).flip(axis).int(), x.cumprod(axis).int()]
    expected += [recurrence(x, y, axis), recurrence(x.flip(axis), y.flip(axis), axis).flip(axis)]
    check(device, scans, [x, y], expected, axis)


@kernelc.jit
def running_sums(half, brain, byte):
    return tl.cumsum(half), tl.cumsum(brain), tl.cumsum(byte)


def test_cumsum_widens_bf16_and_narrow_integers(device):
    inputs = [whole_numbers((50,), torch.float16), whole_numbers((50,), torch.bfloat16), random(50, torch.int8)]
    types = (torch.float16, torch.float32, torch.int32)
    check(device, running_sums, inputs, [x.cumsum(0, dtype=dtype) for x, dtype in zip(inputs, types, strict=True)])


@kernelc.jit
def histograms(x, bins: tl.constexpr):
    return tl.histogram(x, bins), tl.histogram(x, bins, x % 2 == 0)


@pytest.mark.parametrize(("count", "bins"), [(300, 7), (8, 200), (1, 1)])
def test_histogram_ignores_values_out_of_range(device, count, bins):
    x = torch.randint(-1, bins + 2, (count,), dtype=torch.int32)
    inside = x[(x >= 0) & (x < bins)]
    expected = [values.bincount(minlength=bins).int() for values in (inside, inside[inside % 2 == 0])]
    check(device, histograms, [x], expected, bins)


@kernelc.jit
def bounded_add(a, b):
    tl.device_assert(a + b <= 64, "too much")
    return a + b


@kernelc.jit
def bounded(x, axis: tl.constexpr, scans: tl.constexpr):
    if scans:
        return tl.associative_scan(x, axis, bounded_add), tl.associative_scan(x, axis, bounded_add, reverse=True)
    return (tl.reduce(x, axis, bounded_add),)


@pytest.mark.parametrize("scans", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((512,), 0), ((16, 32), 0), ((16, 32), 1)], ids=name_of)
def test_a_combine_function_asserts_only_on_real_partial_results(device, shape, axis, scans):
    """Each line sums to the bound, so counting any element twice would pass it."""
    x = torch.zeros(shape, dtype=torch.int32)
    x.narrow(axis, 0, 2).fill_(16), x.narrow(axis, -2, 2).fill_(16)
    sums = [x.cumsum(axis), x.flip(axis).cumsum(axis).flip(axis)] if scans else [x.sum(axis)]
    sums = [total.int() for total in sums]
    check(device, bounded, [x], sums, axis, scans, debug=True)
    if device == "cpu":  # A failed assertion ends a GPU's context.
        x.view(-1)[-1] += 1
        with pytest.raises(ExecutionError, match="too much"):
            check(device, bounded, [x], sums, axis, scans, debug=True)


@pytest.mark.backends("sm_90")
def test_a_gpu_refuses_assertions_that_padding_would_reach(device):
    x = torch.zeros(5, dtype=torch.int32)
    with pytest.raises(CompilationError, match="powers of two"):
        check(device, bounded, [x], x[0], 0, False, debug=True)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz"])
def test_every_fp8_nan_sorts_as_the_largest(device, dtype, descending):
    @kernelc.jit
    def kernel(x, DESCENDING: tl.constexpr):
        at = x + tl.arange(0, 256)
        tl.store(at, tl.sort(tl.load(at), descending=DESCENDING))

    x = torch.randperm(256).to(torch.uint8).view(getattr(torch, f"float8_{dtype}"))
    expected, x = x.float().sort(descending=descending).values, x.to(device)
    kernel[(1,)](x, descending)
    torch.testing.assert_close(x.cpu().float(), expected, rtol=0, atol=0, equal_nan=True)


@kernelc.jit
def long_sums(x, totals, running, ROWS: tl.constexpr, AXIS: tl.constexpr):
    along, across = tl.expand_dims(tl.arange(0, ROWS), 1 - AXIS), tl.arange(0, 4)
    at = along * 4 + tl.expand_dims(across, AXIS)
    tile = tl.load(x + at)
    tl.store(totals + across, tl.sum(tile, AXIS))
    tl.store(running + at, tl.associative_scan(tile, AXIS, plus))


@kernelc.jit
def plus(a, b):
    return a + b


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("dtype", "rows"), [(torch.bfloat16, 1024), (torch.float16, 8192)], ids=name_of)
def test_a_long_sum_of_narrow_floats_keeps_growing(device, dtype, rows, axis):
    x = (torch.rand(rows, 4, device=device) + 0.5).to(dtype)
    totals, running = torch.full_like(x[0], torch.nan), torch.full_like(x, torch.nan)
    long_sums[(1,)](x, totals, running, rows, axis, num_warps=8)
    # A tree rounds at each of its levels. In order, the sum would end at about half of its value.
    expected, tolerance = x.double().cumsum(0), rows.bit_length() * torch.finfo(dtype).eps / 2
    torch.testing.assert_close(running.double(), expected, rtol=tolerance, atol=0)
    torch.testing.assert_close(totals.double(), expected[-1], rtol=tolerance, atol=0)

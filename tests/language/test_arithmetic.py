"""Operators, promotion and casts."""

import itertools

import numpy as np
import pytest
import torch
from tiles import FLOATS, FP8, SIGNED, UNSIGNED, Output, assert_close, check, name_of, random, ulps

import kernelc
import kernelc.language as tl


@kernelc.jit
def integer_operators(x, y, shift):
    return (
        *(x + y, x - y, x * y, x // y, x % y, -x, tl.abs(x), x**3),
        *(x & y, x | y, x ^ y, ~x, x << shift, x >> shift, tl.minimum(x, y), tl.maximum(x, y)),
        *(x < y, x <= y, x > y, x >= y, x == y, x != y),
    )


@pytest.mark.parametrize("dtype", SIGNED + UNSIGNED, ids=name_of)
def test_integers_wrap_and_divide_toward_zero(device, dtype):
    x, y = random(77, dtype).numpy(), random(77, dtype).numpy()
    y[:40] >>= 4 * dtype.itemsize
    y[40:45] = x[40:45]
    y[(y == 0) | (y == ~y.dtype.type(0))] = 3
    shift = (np.arange(77) % (8 * dtype.itemsize)).astype(x.dtype)
    rest = np.fmod(x, y)
    expected = [x + y, x - y, x * y, (x - rest) // y, rest, -x, np.abs(x), x * x * x]
    expected += [x & y, x | y, x ^ y, ~x, x << shift, x >> shift, np.minimum(x, y), np.maximum(x, y)]
    expected += [x < y, x <= y, x > y, x >= y, x == y, x != y]
    check(device, integer_operators, [*map(torch.from_numpy, (x, y, shift))], map(torch.from_numpy, expected))


@kernelc.jit
def float_operators(x, y):
    return x + y, x - y, x * y, -x, tl.abs(x), x % y, x < y, x <= y, x > y, x >= y, x == y, x != y


def with_special_values(dtype):
    special = [0.0, 1.5, -2.0, float("inf"), float("-inf"), float("nan")]
    pairs = torch.tensor(list(itertools.product(special, special))).to(dtype)
    return torch.cat([pairs[:, 0], random(61, dtype)]), torch.cat([pairs[:, 1], random(61, dtype)])


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_float_operators_round_once(device, dtype):
    x, y = with_special_values(dtype)
    wide = torch.promote_types(dtype, torch.float32)
    rest = torch.from_numpy(
        np.fmod(
            x.to(wide).numpy(),
            y.to(wide).numpy(),
            out=np.full(97, np.nan, f"f{wide.itemsize}"),
            where=(x.isfinite() & (y != 0)).numpy(),
        )
    )
    expected = [x + y, x - y, x * y, -x, x.abs(), rest, x < y, x <= y, x > y, x >= y, x == y, x != y]
    check(device, float_operators, [x, y], expected)


@kernelc.jit
def divisions(x, y):
    return x / y, 1 / y, x / 3


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int32, torch.uint8], ids=name_of)
def test_division_is_in_fp32_or_fp64(device, dtype):
    x, y = random(45, dtype), random(45, dtype)
    wide = torch.float64 if dtype == torch.float64 else torch.float32
    a, b = x.to(wide), y.to(wide)
    check(device, divisions, [x, y], [a / b, 1 / b, a / 3], rtol=ulps(wide, 3))


@kernelc.jit
def divide_rows(x, by, out):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + at, tl.load(x + at) / tl.load(by + tl.program_id(0)))


def test_a_shared_divisor_may_have_any_size(device):
    by = torch.tensor([3.0, -0.1, 3e38, -9e37, 2.0**126, 2.0**-126, 1e-39, -1e-44, 0.0, -0.0, torch.inf, torch.nan])
    x, out = (torch.rand(12, 1024) - 0.5) * by[:, None], torch.full((12, 1024), 7.0, device=device)
    x[8:] = torch.randn(4, 1024)
    divide_rows[(12,)](x.to(device), by.to(device), out)
    torch.testing.assert_close(out.cpu(), x / by[:, None], rtol=ulps(torch.float32, 3), atol=0, equal_nan=True)


@kernelc.jit
def extremes(x, y):
    ALL: tl.constexpr = tl.PropagateNan.ALL
    return (
        tl.minimum(x, y),
        max(x, y),
        tl.minimum(x, y, ALL),
        tl.maximum(x, y, ALL),
        tl.clamp(x, y * 0 - 1, y * 0 + 1, ALL),
    )


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_minimum_and_maximum_skip_nan_unless_told(device, dtype):
    x, y = with_special_values(dtype)
    expected = [
        torch.fmin(x, y),
        torch.fmax(x, y),
        torch.minimum(x, y),
        torch.maximum(x, y),
        x.clamp(y * 0 - 1, y * 0 + 1),
    ]
    check(device, extremes, [x, y], [value.float() if dtype == torch.bfloat16 else value for value in expected])


@kernelc.jit
def bool_operators(p, q):
    return p & q, p | q, p ^ q, ~p, not p, p and q, p or q, p + q, p == q, p * 5, p * 0.5


def test_bools(device):
    p, q = random(33, torch.bool), random(33, torch.bool)
    expected = [p & q, p | q, p ^ q, ~p, ~p, p & q, p | q, p ^ q, p == q, p.int() * 5, p * 0.5]
    check(device, bool_operators, [p, q], expected)


@kernelc.jit
def add(x, y):
    return x + y


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        (torch.int8, torch.int64, torch.int64),
        (torch.int32, torch.uint32, torch.uint32),
        (torch.uint8, torch.int16, torch.int16),
        (torch.bool, torch.int8, torch.int8),
        (torch.float16, torch.bfloat16, torch.float16),
        (torch.float16, torch.int8, torch.float16),
        (torch.bfloat16, torch.int8, torch.float32),
        (torch.float32, torch.float64, torch.float64),
        (torch.float8_e4m3fn, torch.float8_e5m2, torch.float16),
    ],
    ids=name_of,
)
def test_promotion_and_broadcasting(device, left, right, result):
    x, y = (torch.rand(5, 1) * 50).to(left), (torch.rand(7) * 50).to(right)
    check(device, add, [x, y], (x.to(result).double() + y.to(result).double()).to(result))


@kernelc.jit
def with_constants(half, byte, double):
    assigned = 1.5
    annotated: tl.constexpr = 1.5
    return half * 1.5, half * assigned, half * annotated, byte + 1, byte * 1.5, tl.maximum(half, 0.0), double * 0.1


def test_literals_are_weak_until_assigned(device):
    half, byte, double = random(9, torch.float16), random(9, torch.int8), random(9, torch.float64)
    expected = [half * 1.5, half.float() * 1.5, half * 1.5, byte + 1, byte * 1.5, half.float().relu(), double * 0.1]
    check(device, with_constants, [half, byte, double], expected)


@kernelc.jit
def constant_division(x):
    return x // 2, x % 2, x * 0 + -7 // 2, x * 0 + -7 % 2


def test_constants_divide_as_in_python(device):
    x = torch.tensor([-7], dtype=torch.int32)
    check(device, constant_division, [x], [torch.tensor([value], dtype=torch.int32) for value in (-3, -1, -4, 1)])


@kernelc.jit
def powers(x, y):
    return x**0, x**2, x**5, x**-2, x**0.5, x**y, 2**y


def test_powers(device):
    x, y = torch.rand(21) + 0.5, random(21)
    check(device, powers, [x, y], [x**0, x**2, x**5, x**-2, x**0.5, x**y, 2**y], rtol=ulps(torch.float32, 6))


@kernelc.jit
def chained(x, y):
    return -1 < x <= y, 0 < 1 < x < 2, x < 0 or y < 0 or False


def test_chained_comparisons(device):
    x, y = random(50), random(50)
    check(device, chained, [x, y], [(x > -1) & (x <= y), (x > 1) & (x < 2), (x < 0) | (y < 0)])


@kernelc.jit
def casts(x, types: tl.constexpr):
    return [x.to(dtype) for dtype in types]


def language_type(dtype):
    fp8 = dict(zip(FP8, (tl.float8e4nv, tl.float8e5, tl.float8e4b8, tl.float8e5b16), strict=True))
    return tl.int1 if dtype == torch.bool else fp8.get(dtype) or getattr(tl, name_of(dtype))


@pytest.mark.parametrize("source", [torch.bool, *SIGNED, *UNSIGNED], ids=name_of)
def test_casts_from_integers(device, source):
    x = random(67, source)
    x.view(torch.uint8)[: source.itemsize] = 0
    targets = [torch.bool, *SIGNED, *UNSIGNED, torch.float16, torch.float32, torch.float64]
    with np.errstate(over="ignore"):
        expected = [torch.from_numpy(x.numpy().astype(name_of(target))) for target in targets]
    check(device, casts, [x], expected, tuple(map(language_type, targets)))


@pytest.mark.parametrize("source", FLOATS, ids=name_of)
def test_casts_from_floats(device, source):
    x = (random(67) * 30).to(source).clamp(-120, 120)
    x[0] = 0
    targets = [torch.bool, *SIGNED, *FLOATS]
    check(device, casts, [x], [x.to(target) for target in targets], tuple(map(language_type, targets)))
    check(device, casts, [x.abs()], [x.abs().to(target) for target in UNSIGNED], tuple(map(language_type, UNSIGNED)))


@pytest.mark.parametrize("source", [torch.float32, torch.float64], ids=name_of)
@pytest.mark.parametrize("target", SIGNED + UNSIGNED, ids=name_of)
def test_floats_saturate_into_integers_and_nan_gives_zero(device, source, target):
    edges = [
        sign * (2.0**bits + step)
        for sign in (1, -1)
        for bits in (0, 7, 8, 15, 16, 31, 32, 63, 64)
        for step in (-0.5, 0)
    ]
    x = torch.tensor([*edges, 1e30, torch.inf, -torch.inf, torch.nan], dtype=source)
    limits = torch.iinfo({torch.int8: torch.int16, torch.uint8: torch.uint16}.get(target, target))
    clamped = [int(min(max(value, limits.min), limits.max)) for value in x.nan_to_num(0).tolist()]
    expected = torch.from_numpy(np.array(clamped, limits.dtype).astype(name_of(target)))
    check(device, casts, [x], [expected], (language_type(target),))


@pytest.mark.parametrize("dtype", FP8, ids=name_of)
def test_every_fp8_value_widens_exactly(device, dtype):
    x = torch.arange(256, dtype=torch.uint8).view(dtype)
    check(device, casts, [x], [x.to(target) for target in FLOATS], tuple(map(language_type, FLOATS)))


@pytest.mark.parametrize("source", [torch.float16, torch.bfloat16, torch.float32], ids=name_of)
def test_casts_to_fp8_saturate(device, source):
    x = torch.cat([random(200) * 4 ** random(200).mul(2).round(), torch.tensor([6e4, -6e4, torch.inf, torch.nan])]).to(
        source
    )
    expected = [x.float().clamp(torch.finfo(dtype).min, torch.finfo(dtype).max).to(dtype) for dtype in FP8]
    check(device, casts, [x], expected, tuple(map(language_type, FP8)))


@kernelc.jit
def bits_and_rounding(x):
    truncated = x.to(tl.bfloat16, fp_downcast_rounding="rtz")
    return x.to(tl.int32, bitcast=True), x.to(tl.uint32, bitcast=True).to(tl.float32, bitcast=True), truncated


def test_bitcasts_and_rounding_toward_zero(device):
    x = random(40)
    bits = x.view(torch.int32)
    check(device, bits_and_rounding, [x], [bits, x, (bits & -65536).view(torch.float32).bfloat16()])


@kernelc.jit
def store_each(out, values):
    for i in tl.static_range(len(values)):
        tl.store(out + i, values[i])


def test_scalar_arguments_keep_their_values(device):
    values = (True, 1, -5, 2**31, -(2**40), 0.25)
    out = Output((len(values),), torch.float64, device)
    store_each[(1,)](out.tensor, values)
    assert_close(out.result(), torch.tensor(values, dtype=torch.float64))


@pytest.mark.parametrize("exponent", [-2, 7])
def test_a_power_of_a_half_is_rounded_once(device, exponent):
    @kernelc.jit
    def kernel(x, EXPONENT: tl.constexpr):
        at = x + tl.arange(0, 8)
        tl.store(at, tl.load(at) ** EXPONENT)

    x = torch.tensor([300, 1000, 0.01, 1.1, 1.3, 2.7, 3.3, -1.9], dtype=torch.float16, device=device)
    expected = (x.double() ** exponent).half()
    kernel[(1,)](x, exponent)
    assert torch.equal(x, expected)

"""`tl.math`, libdevice and random numbers."""

import numpy as np
import pytest
import torch
from tiles import FLOATS, check, name_of, random, run, ulps

import kernelc
import kernelc.language as tl
from kernelc.language.extra import libdevice
from kernelc.language.extra.cuda.libdevice import tanh


@kernelc.jit
def functions(x, positive):
    return (
        *(tl.exp(x), tl.exp2(x), tl.sin(x), tl.cos(x), tl.erf(x), tl.floor(x), tl.ceil(x), tl.sigmoid(x), tanh(x)),
        *(tl.log(positive), tl.log2(positive), positive.sqrt(), tl.math.rsqrt(positive)),
    )


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_elementary_functions(device, dtype):
    x, positive = random(131, dtype) * 2, (random(131) * 3).exp().to(dtype)
    a, b = x.double(), positive.double()
    expected = [a.exp(), a.exp2(), a.sin(), a.cos(), a.erf(), a.floor(), a.ceil(), a.sigmoid(), a.tanh()]
    expected += [b.log(), b.log2(), b.sqrt(), b.rsqrt()]
    # A GPU's exp multiplies by log2(e) first, which costs about an ulp for each unit of the argument.
    tolerance = ulps(dtype, 8 if dtype.itemsize >= 4 else 1)
    check(device, functions, [x, positive], [value.to(dtype) for value in expected], rtol=tolerance)


@kernelc.jit
def correctly_rounded(x, y, z):
    return tl.div_rn(x, y), tl.sqrt_rn(tl.abs(x)), tl.fma(x, y, z)


@kernelc.jit
def quotients(x, y):
    return tl.fdiv(x, y), tl.div_rn(x, y)


def test_fdiv_keeps_the_type(device):
    x, y = random(40, torch.float16), random(40, torch.float16)
    check(device, quotients, [x, y], [x / y, x / y], rtol=ulps(torch.float16))


def test_correctly_rounded_functions(device):
    x, y, z = random(200), random(200), random(200)
    expected = [x / y, x.abs().double().sqrt().float(), (x.double() * y.double() + z.double()).float()]
    check(device, correctly_rounded, [x, y, z], expected)


@kernelc.jit
def softmax(x):
    return tl.softmax(x), tl.softmax(x, 1)


def test_softmax(device):
    x = random((6, 11))
    check(device, softmax, [x], [x.softmax(0), x.softmax(1)], rtol=ulps(torch.float32, 16))


@kernelc.jit
def each_of(x, names: tl.constexpr):
    return [getattr(libdevice, name)(x) for name in names]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name_of)
def test_libdevice_on_one_float(device, dtype):
    x = (torch.rand(37, dtype=torch.float64) * 0.9 + 0.05).to(dtype)
    names = ["acos", "asin", "asinh", "atan", "atanh", "cosh", "erfc", "exp", "expm1", "log10", "log1p", "sinh", "tan"]
    references = {name: getattr(torch, name) for name in [*names, "erfinv"]}
    references |= {"cyl_bessel_i0": torch.special.i0, "erfcx": torch.special.erfcx, "normcdf": torch.special.ndtr}
    expected = [reference(x.double()).to(dtype) for reference in references.values()]
    check(device, each_of, [x], expected, tuple(references), rtol=ulps(dtype, 8))


def test_libdevice_rounding_and_classes(device):
    x = torch.tensor([0.5, -0.5, 1.5, 2.5, -2.5, 0.49999997, 8388609, -0.0, 3.7, torch.inf, -torch.inf, torch.nan])
    away = (x.double().abs() + 0.5).floor().copysign(x).float()
    references = {"round": away, "rint": x.round(), "trunc": x.trunc(), "isnan": x.isnan(), "isinf": x.isinf()}
    references |= {"finitef": x.isfinite(), "signbit": x.signbit().int(), "saturatef": x.nan_to_num(0).clamp(0, 1)}
    check(device, each_of, [x], references.values(), tuple(references))
    x = x[:-3]
    references = {"float2int_rn": x.round().int(), "float2int_rd": x.floor().int(), "float2ll_ru": x.ceil().long()}
    references |= {"llrint": x.round().long(), "float_as_int": x.view(torch.int32)}
    check(device, each_of, [x], references.values(), tuple(references))


@kernelc.jit
def on_two_floats(x, y):
    powers = libdevice.pow(tl.abs(x), y), libdevice.pow(x, 3), libdevice.ldexp(x, 4)
    return libdevice.atan2(x, y), libdevice.hypot(x, y), libdevice.copysign(x, y), libdevice.fmod(x, y), *powers


def test_libdevice_on_two_floats(device):
    x, y = random(29), random(29)
    expected = [x.atan2(y), x.hypot(y), x.copysign(y), x.fmod(y), x.abs() ** y, x**3, x * 16]
    check(device, on_two_floats, [x, y], expected, rtol=ulps(torch.float32, 6))


@kernelc.jit
def on_integers(x, y):
    counts = libdevice.clz(x), libdevice.popc(x), libdevice.ffs(x), libdevice.brev(x)
    products = libdevice.mulhi(x, y), tl.umulhi(x, y), libdevice.hadd(x, y), libdevice.rhadd(x, y)
    return *counts, *products, libdevice.byte_perm(x, y, 0x0743)


def test_libdevice_on_integers(device):
    x, y = random(41, torch.int32) >> torch.arange(41, dtype=torch.int32) % 32, random(41, torch.int32)
    x[0] = 0

    def reference(a, b):
        u, v = a % 2**32, b % 2**32
        pool = (v << 32 | u).to_bytes(8, "little")
        counts = 32 - u.bit_length(), u.bit_count(), (u & -u).bit_length(), int(f"{u:032b}"[::-1], 2)
        picked = int.from_bytes(bytes(pool[byte] for byte in (3, 4, 7, 0)), "little")
        return *counts, a * b >> 32, u * v >> 32, (a + b) >> 1, (a + b + 1) >> 1, picked

    check(device, on_integers, [x, y], torch.tensor([*map(reference, x.tolist(), y.tolist())]).int().unbind(1))


@kernelc.jit
def philox(seed, c0, c1, c2, c3):
    return tl.philox(seed, c0, c1, c2, c3)


def test_philox_gives_the_published_test_vector(device):
    """The vector for 4×32 with ten rounds whose counter and key are the digits of pi."""
    counter = torch.tensor([0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344], dtype=torch.uint32)
    expected = torch.tensor([0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1], dtype=torch.uint32)
    check(device, philox, [torch.tensor(0x299F31D0_A4093822), *counter], expected.unbind())


def test_philox_on_64_bit_words_agrees_with_numpy(device):
    # NumPy steps the counter before it uses it.
    expected = np.random.Philox(counter=[4, 6, 7, 8], key=[12345, 0]).random_raw(4)
    check(device, philox, [torch.tensor(12345), *torch.tensor([5, 6, 7, 8])], torch.from_numpy(expected).unbind())


@kernelc.jit
def random_numbers(seed, at):
    words = tl.philox(seed, at.to(tl.uint32), (at >> 32).to(tl.uint32), 0, 0)
    return words[0], words[1], tl.randint(seed, at), tl.rand(seed, at), tl.randn(seed, at)


def test_uniform_and_normal_numbers_come_from_philox(device):
    at = torch.arange(500) + 2**32 - 250
    like = [at.to(dtype) for dtype in (torch.uint32,) * 3 + (torch.float32,) * 2]
    first, second, word, uniform, normal = run(device, random_numbers, [torch.tensor(-3), at], like)
    signed = torch.stack([first, second]).view(torch.int32)
    u, v = torch.where(signed < 0, ~signed, signed).float() * 4.6566127342e-10
    assert word.tolist() == first.tolist()
    assert torch.equal(uniform, u)
    torch.testing.assert_close(normal, (-2 * u.log()).sqrt() * (2 * torch.pi * v).cos())

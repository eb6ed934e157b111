"""The error bounds and conversions of docs/numerics.md, on every back end."""

import math

import pytest
import torch

import kernelc
import kernelc.language as tl
from kernelc.language.extra import libdevice

SPECIALS = [0.0, -0.0, 1.0, -1.0, 0.6, math.inf, -math.inf, math.nan, 1e-40, -1e-40, 3e38, -1e30, 1e10]


@kernelc.jit
def unary(x, out, FUNCTION: tl.constexpr):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    tl.store(out + at, FUNCTION(tl.load(x + at)))


@kernelc.jit
def binary(x, y, out, FUNCTION: tl.constexpr):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    tl.store(out + at, FUNCTION(tl.load(x + at), tl.load(y + at)))


def samples(dtype):
    """Special values, then random ones of every size, then more where functions change most."""
    reach = math.log2(torch.finfo(dtype).max)
    sizes = torch.exp2((torch.rand(512 - len(SPECIALS), dtype=torch.float64) * 2 - 1) * reach)
    spread = [torch.randn(512, dtype=torch.float64) * scale for scale in (0.7, 4, 40)]
    return torch.cat([torch.tensor(SPECIALS, dtype=torch.float64), sizes * torch.randn_like(sizes).sign(), *spread]).to(
        dtype
    )


def assert_within(got, expected, ulps):
    """`expected` is in fp64, and may itself be an ulp off."""
    got, expected = got.cpu(), expected.to(got.dtype)
    assert torch.equal(got.isnan(), expected.isnan())
    integers = torch.int32 if got.dtype == torch.float32 else torch.int64
    distance = (got.view(integers) - expected.view(integers)).abs().masked_fill(got.isnan(), 0)
    assert torch.equal(got.signbit() | got.isnan(), expected.signbit() | got.isnan())
    assert distance.max() <= ulps + (got.dtype == torch.float64), f"element {distance.argmax()}"


FUNCTIONS = {
    "exp": (libdevice.exp, 1),
    "expm1": (libdevice.expm1, 2),
    "log": (tl.log, 1),
    "log2": (tl.log2, 2),
    "log1p": (libdevice.log1p, 2),
    "sin": (tl.sin, 2),
    "cos": (tl.cos, 2),
    "tanh": (libdevice.tanh, 4),
    "erf": (tl.erf, 2),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_keep_their_bounds(device, name, dtype):
    (function, ulps), x = FUNCTIONS[name], samples(dtype)
    ulps += name == "exp" and dtype == torch.float32 and device == "cuda"  # the GPU's own power of two
    out = torch.full_like(x, 7.0, device=device)
    unary[(4,)](x.to(device), out, function)
    assert_within(out, getattr(torch, name)(x.double()), ulps)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_powers_and_remainders(device, dtype):
    x, y = samples(dtype), samples(dtype).flip(0)
    x[-169:], y[-169:] = torch.cartesian_prod(x[:13], x[:13]).T
    y[600:900] = y[600:900].round()
    out = torch.full_like(x, 7.0, device=device)
    binary[(4,)](x.to(device), y.to(device), out, libdevice.pow)
    assert_within(out, x.double() ** y.double(), 2)
    binary[(4,)](x.to(device), y.to(device), out, libdevice.fmod)
    exact = [
        math.fmod(a, b) if math.isfinite(a) and b != 0 else math.nan
        for a, b in zip(x.tolist(), y.tolist(), strict=True)
    ]
    torch.testing.assert_close(out.cpu(), torch.tensor(exact, dtype=dtype), rtol=0, atol=0, equal_nan=True)


@kernelc.jit
def convert(x, out):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    tl.store(out + at, tl.load(x + at).to(out.dtype.element_ty))


@pytest.mark.parametrize("wide", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("narrow", [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e5m2fnuz], ids=str)
def test_every_fp8_value_and_tie_converts_exactly(device, narrow, wide):
    patterns = torch.arange(256).repeat(2).to(torch.uint8).view(narrow)
    values = torch.full((512,), 7.0, dtype=wide, device=device)
    convert[(1,)](patterns.to(device), values)
    torch.testing.assert_close(values.cpu(), patterns.to(wide), rtol=0, atol=0, equal_nan=True)

    ladder = patterns[:256].double()
    x = torch.cat([ladder, (ladder + ladder.roll(1)) / 2, ladder * 1.03, ladder * 1.9]).to(wide)
    out = torch.full((1024,), 0x55, dtype=torch.uint8, device=device).view(narrow)
    convert[(2,)](x.to(device), out)
    largest = torch.finfo(narrow).max
    expected = x.float().clamp(-largest, largest).to(narrow)
    torch.testing.assert_close(out.cpu().float(), expected.float(), rtol=0, atol=0, equal_nan=True)


@kernelc.jit
def show(x):
    tl.device_print("x", tl.load(x + tl.arange(0, 2)[:, None] * 3 + tl.arange(0, 3)[None, :]))


@pytest.mark.backends("interpreter", "cpu", "sm_90")
def test_printed_elements_carry_their_coordinates(device, capfd):
    show[(1,)](torch.arange(6, dtype=torch.bfloat16) - 1.5)
    lines = sorted(capfd.readouterr().out.splitlines())
    assert [line.split()[-1] for line in lines] == [f"{value - 1.5:f}" for value in range(6)]
    assert all(line.startswith(f"pid (0, 0, 0) idx ({at // 3}, {at % 3}) ") for at, line in enumerate(lines))


@kernelc.jit
def near_underflow(x, out):
    at = tl.arange(0, 16)
    tiny = tl.exp2(tl.load(x + at))
    tl.store(out + at, tiny)
    tl.store(out + 16 + at, tl.sqrt(tiny))
    tl.store(out + 32 + at, tl.rsqrt(tiny))


def test_subnormals_can_be_kept(device):
    x, out = -torch.arange(112.0, 144.0, 2), torch.full((3, 16), torch.nan, device=device)
    compiled = near_underflow[(1,)](x.to(device), out, enable_reflect_ftz=False)
    expected = torch.stack([(x.double() * power).exp2().float() for power in (1, 0.5, -0.5)])
    torch.testing.assert_close(out.cpu(), expected, rtol=2**-21, atol=0)
    assert "lowered" not in compiled.asm or ".ftz" not in compiled.asm.get("ptx", "")

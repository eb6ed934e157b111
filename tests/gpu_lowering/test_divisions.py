"""Integer division by a run-time number that a tile shares."""

import re

import pytest
import torch

import kernelc
import kernelc.language as tl
import kernelc.tilelang as tilelang
import kernelc.tilelang.language as T
from lowering import GPUS, checked, count, poison, small

pytestmark = pytest.mark.backends(*GPUS)

DIVISORS = [0, 1, -1, 2, 3, -7, 641, 65537, 2**30 + 1, 2**31 - 1, -(2**31)]


def divisions(code):
    """The kind and type of each division and remainder in thread IR."""
    return re.findall(r"= ((?:div|rem)_[su]) .* : (i\d+)", code)


def dividends(divisor):
    """Random numbers, and those beside the multiples at which a quotient changes."""
    multiples = torch.randint(-(2**31), 2**31, (128,)) // (divisor or 1) * divisor
    edges = torch.tensor([0, 1, -1, 2**31 - 1, -(2**31), divisor, -divisor, divisor - 1])
    return torch.cat([multiples - 1, multiples, multiples + 1, edges, torch.randint(-(2**31), 2**31, (120,))]).int()


@kernelc.jit
def divide(x, out, divisor, TYPE: tl.constexpr):
    at = tl.arange(0, 512)
    values = tl.load(x + at).to(TYPE)
    tl.store(out + at, values // divisor.to(TYPE))
    tl.store(out + 512 + at, values % divisor.to(TYPE))


@pytest.mark.parametrize("kind", [tl.int32, tl.uint32], ids=str)
def test_loaded_numbers_share_one_reciprocal(device, kind):
    for divisor in DIVISORS:
        code = checked(device, divide, (1,), dividends(divisor), poison(1024, dtype=torch.int32), divisor, kind)
        assert divisions(code) == [("div_u", "i32")]


@pytest.mark.parametrize("kind", [tl.int64, tl.uint64], ids=str)
def test_wide_numbers_on_both_sides_of_32_bits(device, kind):
    edges = torch.tensor([0, 2**31, 2**32 - 1, 2**32, -1, -(2**32), 2**63 - 1, -(2**63)])
    x = torch.cat([edges, torch.randint(-(2**63), 2**63 - 1, (504,)) >> torch.arange(504) % 64])
    for divisor in [*DIVISORS, 2**32 - 1, 2**32, 2**40 + 3]:
        checked(device, divide, (1,), x, poison(1024, dtype=torch.int64), divisor, kind)


def test_division_switch(device):
    tensors = dividends(7), poison(1024, dtype=torch.int32)
    assert len(divisions(checked(device, divide, (1,), *tensors, 7, tl.int32, disable="divisions"))) == 8


@tilelang.jit
def floor_divide(x, out, divisor: T.int32):
    x: T.Tensor((512,), T.int32)
    out: T.Tensor((2, 512), T.int32)
    with T.Kernel(1, threads=128):
        for i in T.Parallel(512):
            out[0, i] = x[i] // divisor
            out[1, i] = x[i] % divisor


def test_rounding_toward_minus_infinity(device):
    for divisor in filter(None, DIVISORS):
        x, out = dividends(divisor), poison(2, 512, dtype=torch.int32).to(device)
        floor_divide(x.to(device), out, divisor)
        assert torch.equal(out.cpu(), torch.stack([x.long() // divisor, x.long() % divisor]).int())


@kernelc.jit
def split(x, out, start, width, height, TYPE: tl.constexpr, HOW: tl.constexpr):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    index = at.to(TYPE) - start if HOW == "subtracted" else at.to(TYPE) + start
    if HOW == "loaded":
        width = tl.load(x).to(TYPE) + width
    if HOW == "beside a dot":
        square = x + tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
        tl.store(square + 256, tl.dot(tl.load(square), tl.load(square)))
    tl.store(out + at, index // width % height * 1000 + index % width)


def run_split(device, kind=tl.int64, how="", start=5, width=37, height=11):
    return checked(device, split, (3,), small(512), poison(1536, dtype=torch.int64), start, width, height, kind, how)


@pytest.mark.parametrize("kind", [tl.int32, tl.int64], ids=str)
@pytest.mark.parametrize("start", [5, 2**31 - 1536])
def test_small_indices_are_divided_without_signs(device, kind, start):
    code = run_split(device, kind, start=start)
    assert divisions(code) == [("div_u", "i32")] * 2 and not count(code, "abs")


@pytest.mark.parametrize(
    "changes",
    [
        *[{"start": start} for start in (-1, 2**31 - 1535, 2**40)],
        *[{"width": width} for width in (0, -37, 2**32 + 37)],
        {"height": -11},
        *[{"how": how} for how in ("subtracted", "loaded", "beside a dot")],
    ],
    ids=str,
)
def test_other_indices_keep_their_width(device, changes):
    assert ("div_s", "i64") in divisions(run_split(device, **changes))


@pytest.mark.parametrize("changes", [{"start": -700}, {"start": 2**31 - 700}, {"width": -37}], ids=str)
def test_other_indices_keep_their_signs(device, changes):
    assert count(run_split(device, tl.int32, **changes), "abs")


@kernelc.jit
def repeated(x, out, period):
    index = tl.program_id(0).to(tl.int64) * 512 + tl.arange(0, 512)
    tl.store(out + index, tl.load(x + index % period))


def test_a_narrowed_remainder_is_still_vectorised(device):
    code = checked(device, repeated, (2,), torch.randn(96), poison(1024), 96)
    assert divisions(code) == [("div_u", "i32")] and "vec_load(align:16" in code


@kernelc.jit
def by_program(out, divisor, shift, SHIFTED: tl.constexpr):
    program = tl.program_id(0)
    dividend = (program + shift if SHIFTED else program).to(tl.int64)
    tl.store(out + 2 * program, dividend // divisor)
    tl.store(out + 2 * program + 1, dividend % divisor)


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("divisor", [3, -1, 0, -(2**31), 2**31 - 1])
def test_a_widened_program_id_is_divided_in_32_bits(device, divisor, shifted):
    code = checked(device, by_program, (7,), torch.full((14,), -77), divisor, -(2**31), shifted)
    assert bool(re.search(r"(div|rem)_s .* : i64", code)) == shifted

"""Integers that wrap or change sign where the address analysis might not expect it."""

import pytest
import torch

import kernelc
import kernelc.language as tl
from lowering import GPUS, checked, poison

pytestmark = pytest.mark.backends("cpu", *GPUS)


@kernelc.jit
def computed(out, start, WHAT: tl.constexpr):
    index = tl.arange(0, 1024)
    if WHAT == "sign of a byte":
        value = index.to(tl.int8) < tl.full((), 0, tl.int8)
    elif WHAT == "sign of a short":
        value = (index + 32256).to(tl.int16) < tl.full((), 0, tl.int16)
    elif WHAT == "widening that wraps":
        value = (start + index).to(tl.int64) - index.to(tl.int64)
    elif WHAT == "largest power of two":
        value = (start - index.to(tl.uint64) * (1 << 55)) % tl.full((), 1 << 63, tl.uint64)
    tl.store(out + index, value.to(tl.int64))


@pytest.mark.parametrize("what", ["sign of a byte", "sign of a short", "widening that wraps", "largest power of two"])
def test_values(device, what):
    checked(device, computed, (1,), poison(1024, dtype=torch.int64), 2**31 - 301, what, num_warps=1)


@kernelc.jit
def hinted_rows(x, out, rows, ROWS: tl.constexpr, HOW: tl.constexpr):
    """The hints are false, as in many published kernels, where they are harmless across rows."""
    m, n = tl.arange(0, ROWS), tl.arange(0, 8)[None, :]
    if HOW == "remainder":
        row = tl.max_contiguous(tl.multiple_of(m % rows, ROWS), ROWS)
    elif HOW == "select":
        row = tl.max_contiguous(tl.multiple_of(tl.where(m < rows, m, 0), ROWS), ROWS)
    elif HOW == "unsigned":
        row = tl.multiple_of(m % 13, ROWS)
    else:
        row = tl.multiple_of((m % rows).to(tl.int64), ROWS)
    tl.store(out + m[:, None] * 8 + n, tl.load(x + row[:, None] * 9 + n))


@pytest.mark.parametrize("extent", [16, 128])
@pytest.mark.parametrize("how", ["remainder", "select", "unsigned", "widened"])
def test_hints_on_rows_that_wrap(device, how, extent):
    checked(device, hinted_rows, (1,), torch.randn(extent, 9), poison(extent, 8), 5, extent, how, num_warps=1)


@kernelc.jit(do_not_specialize=["start", "limit"])
def below(out, start, limit, ALIGNED: tl.constexpr, DTYPE: tl.constexpr):
    index = tl.arange(0, 1024)
    counting = (start * 1024 if ALIGNED else start) + index
    tl.store(out + index, 1, counting.to(DTYPE) < limit)


@pytest.mark.parametrize("dtype", [tl.int32, tl.int64], ids=str)
@pytest.mark.parametrize("is_aligned", [True, False])
def test_limits_that_are_far_from_a_tile_or_that_it_wraps_past(device, is_aligned, dtype):
    least, most = -(2**31), 2**31 - 1
    for start in (0, -1, 2**21 - 1, 2**21) if is_aligned else (3, -500, most - 300, least):
        for limit in (least, least + 700, -129, 0, 129, 1023, most - 200, most):
            out = poison(1024, dtype=torch.int32).to(device)
            below[(1,)](out, start, limit, is_aligned, dtype)
            counting = (start * (1024 if is_aligned else 1) + torch.arange(1024)).int()
            assert torch.equal(out.cpu() == 1, counting < limit), (start, limit)

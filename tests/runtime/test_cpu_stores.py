"""Outputs so large that the CPU writes them past its caches."""

import pytest
import torch

import kernelc
import kernelc.language as tl


@kernelc.jit
def double_rows(x, out, cols, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    at = tl.program_id(0) * cols + c
    tl.store(out + at, tl.load(x + at, mask=c < cols) * 2, mask=c < cols)


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(("cols", "skip"), [(4096, 0), (4096, 1), (4001, 0)])
def test_rows_on_and_off_cache_lines(device, dtype, cols, skip):
    rows = (9 << 20) // (cols * dtype.itemsize)
    x = torch.randint(1, 50, (rows * cols,), device=device).to(dtype)
    padded = torch.zeros(rows * cols + 64, dtype=dtype, device=device)
    out = padded[skip : skip + rows * cols]
    double_rows[(rows,)](x, out, cols, 4096)
    assert torch.equal(out, x * 2)
    assert padded.count_nonzero() == rows * cols
    double_rows[(rows,)](out, out, cols, 4096)
    assert torch.equal(out, x * 4)

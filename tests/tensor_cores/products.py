"""Inputs and checks for kernels that are built around dots."""

import torch

FP8 = torch.float8_e4m3fn
# Relative error of a row. Tensor cores truncate fp32 inputs to tf32, and Hopper's keep about 14 bits of an fp8 sum.
TOLERANCE = {
    torch.float16: 1e-5,
    torch.bfloat16: 1e-5,
    torch.float32: 3e-3,
    torch.float64: 1e-13,
    FP8: 2e-3,
    torch.int8: 0,
}
ACCUMULATOR = {torch.int8: torch.int32, torch.float64: torch.float64}


def random(shape, dtype, device):
    values = torch.randint(-128, 128, shape) if dtype == torch.int8 else torch.randn(shape)
    return values.to(dtype).to(device)


def poisoned(shape, dtype, device):
    return torch.full(shape, float("nan") if dtype.is_floating_point else -12345, dtype=dtype, device=device)


def exact(tensor):
    return tensor.cpu().double()


def assert_rows_close(got, expected, tolerance):
    error = (exact(got) - expected).norm(dim=-1) / expected.norm(dim=-1).clamp(min=1e-30)
    assert error.max().item() <= tolerance


def uses(kernel, instruction):
    return f" {instruction}" in kernel.asm["lowered"]

"""The host's helpers for microscaling formats agree with ml_dtypes, and with `tl.dot_scaled`."""

import math

import ml_dtypes
import numpy as np
import pytest
import torch

import kernelc
import kernelc.language as tl
from kernelc.tools.mxfp import MXFP4Tensor, MXScaleTensor


def test_fp4_rounds_to_nearest_even_and_saturates():
    values = torch.cat([torch.arange(-64, 65) / 8, 3 * torch.randn(1000), torch.tensor([-0.0, math.inf, -math.inf])])
    expected = values.clamp(-6, 6).numpy().astype(ml_dtypes.float4_e2m1fn)
    encoded = MXFP4Tensor(values)
    assert np.array_equal(encoded.data.numpy(), expected.view(np.uint8))
    assert np.array_equal(encoded.to(torch.float32).numpy().view(np.int32), expected.astype(np.float32).view(np.int32))
    assert MXFP4Tensor(torch.tensor([math.nan])).to(torch.float32) == 6


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_fp4_packs_along_any_axis(dim):
    codes = MXFP4Tensor(size=(3, 4, 5)).random()
    packed = codes.to_packed_tensor(dim)
    assert packed.shape[dim] == kernelc.cdiv(codes.size[dim], 2)
    assert torch.equal(packed.select(dim, 0), codes.data.select(dim, 0) + 16 * codes.data.select(dim, 1))
    assert torch.equal(codes.unpack_packed_tensor(packed, dim, codes.size), codes.data)


def test_scales_round_down_to_powers_of_two():
    powers = 2.0 ** torch.arange(-127, 128)
    for values in (powers, powers * (2 - 2**-20)):
        assert torch.equal(MXScaleTensor(values).data, torch.arange(255, dtype=torch.uint8))
        assert torch.equal(MXScaleTensor(values).to(torch.float32), powers)
    assert MXScaleTensor(torch.tensor([0, -1, math.inf, math.nan])).to(torch.float32).isnan().all()
    assert set(MXScaleTensor(size=500).random(0.25, 4).to(torch.float32).tolist()) == {0.25, 0.5, 1, 2, 4}
    with pytest.raises(ValueError, match="above high"):
        MXScaleTensor(size=1).random(4, 1)


def test_dot_scaled_reads_what_they_pack(device):
    @kernelc.jit
    def product(a, scales, b, out):
        rows, k = tl.arange(0, 32), tl.arange(0, 64)
        left, right = tl.load(a + rows[:, None] * 32 + rows), tl.load(b + k[:, None] * 32 + rows)
        scale = tl.load(scales + rows[:, None] * 2 + tl.arange(0, 2))
        tl.store(out + rows[:, None] * 32 + rows, tl.dot_scaled(left, scale, "e2m1", right, None, "bf16"))

    a = MXFP4Tensor(size=(32, 64), device=device).random()
    scales = MXScaleTensor(size=(32, 2), device=device).random(0.25, 4)
    b, out = torch.randint(-8, 8, (64, 32), device=device).bfloat16(), torch.full((32, 32), math.nan, device=device)
    product[(1,)](a.to_packed_tensor(1), scales.data, b, out)
    assert torch.equal(out, a.to(torch.float32) * scales.to(torch.float32).repeat_interleave(32, 1) @ b.float())

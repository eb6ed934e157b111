"""Dots that feed dots: attention forward and backward."""

import pytest
import torch
from products import assert_rows_close, exact, poisoned, random

import kernelc
import kernelc.language as tl

pytestmark = pytest.mark.backends("sm_90", "sm_80", "cuda", "cuda_sm_80")


@kernelc.jit
def attend(acc, peak, total, rows, k, v, m, start, stop, length, D: tl.constexpr, BN: tl.constexpr, EDGE: tl.constexpr):
    d = tl.arange(0, D)
    for left in range(start, stop, BN):
        n = left + tl.arange(0, BN)
        keys = tl.load(k + n[None, :] * D + d[:, None], mask=n[None, :] < length)
        values = tl.load(v + n[:, None] * D + d[None, :], mask=n[:, None] < length)
        scores = tl.dot(rows, keys) * D**-0.5
        if EDGE:
            scores = tl.where(m[:, None] >= n[None, :], scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, axis=1))
        weights = tl.exp(scores - higher[:, None])
        shrink = tl.exp(peak - higher)
        total = total * shrink + tl.sum(weights, axis=1)
        acc = tl.dot(weights.to(values.dtype), values, acc * shrink[:, None])
        peak = higher
    return acc, peak, total


@kernelc.jit
def causal(q, k, v, out, length, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    head, top = tl.program_id(1) * length * D, tl.program_id(0) * BM
    m = top + tl.arange(0, BM)
    at = head + m[:, None] * D + tl.arange(0, D)[None, :]
    rows = tl.load(q + at, mask=m[:, None] < length)
    state = tl.zeros((BM, D), tl.float32), tl.full((BM,), float("-inf"), tl.float32), tl.zeros((BM,), tl.float32)
    state = attend(*state, rows, k + head, v + head, m, 0, top, length, D, BN, False)
    acc, _, total = attend(*state, rows, k + head, v + head, m, top, top + BM, length, D, BN, True)
    tl.store(out + at, acc / total[:, None], mask=m[:, None] < length)


@pytest.mark.parametrize(
    "D, BM, BN, warps, stages",
    [
        (64, 64, 64, 4, 3),
        (64, 128, 64, 8, 2),
        (128, 128, 128, 8, 2),
        (32, 128, 32, 4, 3),
        (96, 64, 32, 8, 3),
        (16, 32, 16, 2, 4),
        (64, 64, 32, 4, 1),
    ],
)
@pytest.mark.parametrize("dtype, tolerance", [(torch.float16, 1e-3), (torch.float32, 5e-3)], ids=str)
def test_causal_forward(device, D, BM, BN, warps, stages, dtype, tolerance):
    if dtype == torch.float32:
        BN = min(BN, 32)
    q, k, v = (random((2, 300, D), dtype, device) for _ in range(3))
    out = poisoned(q.shape, torch.float32, device)
    causal[kernelc.cdiv(300, BM), 2](q, k, v, out, 300, D, BM, BN, num_warps=warps, num_stages=stages)
    expected = torch.nn.functional.scaled_dot_product_attention(exact(q), exact(k), exact(v), is_causal=True)
    assert_rows_close(out, expected, tolerance)


@kernelc.jit
def key_gradients(q, k, v, grad, dk, dv, length, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    """Without the softmax: each loaded tile feeds two dots, one of them transposed, and two sums are carried."""
    own = tl.arange(0, BN)[:, None] * D + tl.arange(0, D)[None, :]
    keys, values = tl.load(k + own), tl.load(v + own)
    key_sum, value_sum = tl.zeros((BN, D), tl.float32), tl.zeros((BN, D), tl.float32)
    for top in range(0, length, BM):
        at = (top + tl.arange(0, BM))[:, None] * D + tl.arange(0, D)[None, :]
        rows, upstream = tl.load(q + at), tl.load(grad + at)
        value_sum += tl.dot(tl.dot(keys, rows.T).to(rows.dtype), upstream)
        key_sum += tl.dot(tl.dot(values, upstream.T).to(rows.dtype), rows)
    tl.store(dk + own, key_sum)
    tl.store(dv + own, value_sum)


@pytest.mark.parametrize("BM, BN, warps, stages", [(32, 64, 4, 3), (64, 128, 8, 2), (16, 32, 4, 2)])
def test_backward(device, BM, BN, warps, stages):
    q, grad = (random((320, 64), torch.float16, device) for _ in range(2))
    k, v = (random((BN, 64), torch.float16, device) for _ in range(2))
    dk, dv = (poisoned(k.shape, torch.float32, device) for _ in range(2))
    key_gradients[(1,)](q, k, v, grad, dk, dv, 320, 64, BM, BN, num_warps=warps, num_stages=stages)
    q, k, v, grad = map(exact, (q, k, v, grad))
    assert_rows_close(dv, k @ q.T @ grad, 1e-3)
    assert_rows_close(dk, v @ grad.T @ q, 1e-3)

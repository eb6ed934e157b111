"""Attention without the matrix of scores: two dots and a running softmax.

Each program takes BM queries and walks over the keys, BN at a time. It keeps each query's largest score so far, and
the sum and the weighted values relative to it. When the largest score grows, both are scaled down to match.
"""

import torch

import kernelc
import kernelc.language as tl


@kernelc.jit
def head_of(tensor, length, ROWS: tl.constexpr, D: tl.constexpr):
    """A descriptor of this program's head, in blocks of ROWS positions."""
    return tl.make_tensor_descriptor(tensor + tl.program_id(1) * length * D, [length, D], [D, 1], [ROWS, D])


@kernelc.jit
def attention_kernel(q, k, v, out, length, D: tl.constexpr, CAUSAL: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    top = tl.program_id(0) * BM
    queries = head_of(q, length, BM, D).load([top, 0])
    keys, values = head_of(k, length, BN, D), head_of(v, length, BN, D)
    peak = tl.full((BM, 1), float("-inf"), tl.float32)
    total = tl.zeros((BM, 1), tl.float32)
    mixed = tl.zeros((BM, D), tl.float32)

    # CAUSAL is known at compile time, so only one side of each test on it is compiled.
    for left in range(0, min(top + BM, length) if CAUSAL else length, BN):
        position = left + tl.arange(0, BN)[None, :]
        visible = position < length
        if CAUSAL:
            visible &= position <= top + tl.arange(0, BM)[:, None]
        scores = tl.where(visible, tl.dot(queries, keys.load([left, 0]).T) * D**-0.5, float("-inf"))

        higher = tl.maximum(peak, tl.max(scores, axis=1, keep_dims=True))
        weights, shrink = tl.exp(scores - higher), tl.exp(peak - higher)
        total = total * shrink + tl.sum(weights, axis=1, keep_dims=True)
        mixed = tl.dot(weights.to(values.dtype), values.load([left, 0]), mixed * shrink)
        peak = higher

    head_of(out, length, BM, D).store([top, 0], mixed / total)


def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    """Takes contiguous tensors of shape [heads, length, D]."""
    (heads, length, D), out = q.shape, torch.empty_like(q)
    attention_kernel[kernelc.cdiv(length, 64), heads](q, k, v, out, length, D, causal, BM=64, BN=32)
    return out


def main(device: str) -> None:
    q, k, v = torch.randn(3, 2, 100, 32, device=device).half()
    for causal in (False, True):
        expected = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=causal)
        # The weights are rounded to fp16 before the second dot.
        torch.testing.assert_close(attention(q, k, v, causal).float(), expected, atol=1e-3, rtol=1e-3)
    print(f"attention agrees with PyTorch on {device}")


if __name__ == "__main__":
    main("cuda" if torch.cuda.is_available() else "cpu")

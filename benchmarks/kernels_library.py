"""Kernels of the kind that model libraries ship, written as they would be for a GPU."""

import triton
import triton.language as tl


@triton.jit
def rms_norm(x, gain, out, cols, eps, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * cols + c
    row = tl.load(x + at, mask=c < cols, other=0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row, axis=0) / cols + eps)
    tl.store(out + at, row * scale * tl.load(gain + c, mask=c < cols, other=0.0), mask=c < cols)


@triton.jit
def rms_norm_backward(dy, x, gain, dx, dgain, cols, eps, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    live = c < cols
    weights = tl.load(gain + c, mask=live, other=0.0)
    total = tl.zeros((BLOCK,), tl.float32)
    for r in range(tl.program_id(0) * ROWS, (tl.program_id(0) + 1) * ROWS):
        row = tl.load(x + r * cols + c, mask=live, other=0.0)
        incoming = tl.load(dy + r * cols + c, mask=live, other=0.0)
        scale = tl.rsqrt(tl.sum(row * row, axis=0) / cols + eps)
        weighted = incoming * weights
        along = tl.sum(weighted * row, axis=0) * scale * scale / cols
        total += incoming * row * scale
        tl.store(dx + r * cols + c, scale * (weighted - along * row), mask=live)
    tl.store(dgain + tl.program_id(0) * cols + c, total, mask=live)


@triton.jit
def rope(x, cos, sin, out, HEADS: tl.constexpr, D: tl.constexpr):
    token, d = tl.program_id(0), tl.arange(0, D // 2)
    at = token * HEADS * D + tl.arange(0, HEADS)[:, None] * D + d[None, :]
    c, s = tl.load(cos + token * (D // 2) + d), tl.load(sin + token * (D // 2) + d)
    first, second = tl.load(x + at), tl.load(x + at + D // 2)
    tl.store(out + at, first * c - second * s)
    tl.store(out + at + D // 2, second * c + first * s)


@triton.jit
def rope_interleaved(x, cos, sin, out, HEADS: tl.constexpr, D: tl.constexpr):
    token, d = tl.program_id(0), tl.arange(0, D // 2)
    at = token * HEADS * D + tl.arange(0, HEADS)[:, None] * D + tl.arange(0, D)[None, :]
    c, s = tl.load(cos + token * (D // 2) + d), tl.load(sin + token * (D // 2) + d)
    even, odd = tl.split(tl.reshape(tl.load(x + at), (HEADS, D // 2, 2)))
    tl.store(out + at, tl.interleave(even * c - odd * s, odd * c + even * s))


@triton.jit
def swap_pairs(x, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    even, odd = tl.split(tl.reshape(tl.load(x + at), (BLOCK // 2, 2)))
    tl.store(out + at, tl.interleave(odd, even))


@triton.jit
def swiglu(gate, up, out, cols, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * cols + c
    g = tl.load(gate + at, mask=c < cols, other=0.0).to(tl.float32)
    tl.store(out + at, g * tl.sigmoid(g) * tl.load(up + at, mask=c < cols, other=0.0), mask=c < cols)


@triton.jit
def gelu(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + at, mask=at < n)
    tl.store(out + at, 0.5 * v * (1 + tl.erf(v * 0.7071067811865476)), mask=at < n)


@triton.jit
def cross_entropy(logits, labels, out, cols, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    row = logits + tl.program_id(0).to(tl.int64) * cols
    v = tl.load(row + c, mask=c < cols, other=float("-inf")).to(tl.float32)
    peak = tl.max(v, axis=0)
    chosen = tl.load(row + tl.load(labels + tl.program_id(0)))
    tl.store(out + tl.program_id(0), peak + tl.log(tl.sum(tl.exp(v - peak), axis=0)) - chosen)


@triton.jit
def argmax(x, out, cols, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * cols + c, mask=c < cols, other=float("-inf"))
    tl.store(out + tl.program_id(0), tl.argmax(row, axis=0))


@triton.jit
def embedding(table, ids, out, n, D, BM: tl.constexpr, BN: tl.constexpr):
    r, c = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    live = (r[:, None] < n) & (c[None, :] < D)
    rows = tl.load(ids + r, mask=r < n, other=0)
    tl.store(out + r[:, None] * D + c[None, :], tl.load(table + rows[:, None] * D + c[None, :], mask=live), mask=live)


@triton.jit
def embedding_backward(dy, ids, out, n, D, BM: tl.constexpr, BN: tl.constexpr):
    r, c = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    live = (r[:, None] < n) & (c[None, :] < D)
    rows = tl.load(ids + r, mask=r < n, other=0)
    tl.atomic_add(out + rows[:, None] * D + c[None, :], tl.load(dy + r[:, None] * D + c[None, :], mask=live), mask=live)


@triton.jit
def scatter_add(x, ids, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out + tl.load(ids + at, mask=at < n), tl.load(x + at, mask=at < n), mask=at < n)


@triton.jit
def quantize(x, out, scales, GROUPS: tl.constexpr, SIZE: tl.constexpr):
    g = tl.program_id(0) * GROUPS + tl.arange(0, GROUPS)
    at = g[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    v = tl.load(x + at).to(tl.float32)
    scale = tl.max(tl.abs(v), axis=1) / 448
    tl.store(out + at, (v / scale[:, None]).to(out.dtype.element_ty))
    tl.store(scales + g, scale)


@triton.jit
def dequantize(packed, scales, out, n, SIZE: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    nibbles = (tl.load(packed + at // 2, mask=at < n) >> (at % 2 * 4)) & 15
    tl.store(out + at, (nibbles - 8) * tl.load(scales + at // SIZE, mask=at < n), mask=at < n)


@triton.jit
def cumsum(x, out, cols, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    at = tl.program_id(0) * cols + c
    tl.store(out + at, tl.cumsum(tl.load(x + at, mask=c < cols, other=0.0), axis=0), mask=c < cols)


@triton.jit
def sort(x, out, ROWS: tl.constexpr, COLS: tl.constexpr):
    at = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None] * COLS + tl.arange(0, COLS)[None, :]
    tl.store(out + at, tl.sort(tl.load(x + at)))


@triton.jit
def dropout(x, out, n, p, seed, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.where(tl.rand(seed, at) > p, tl.load(x + at, mask=at < n) / (1 - p), 0.0), mask=at < n)


@triton.jit
def matvec(a, x, out, M, K, BM: tl.constexpr, BK: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)
    total = tl.zeros((BM,), tl.float32)
    for left in range(0, K, BK):
        k = left + tl.arange(0, BK)
        rows = tl.load(a + m[:, None] * K + k[None, :], mask=(m[:, None] < M) & (k[None, :] < K), other=0.0)
        total += tl.sum(rows.to(tl.float32) * tl.load(x + k, mask=k < K, other=0.0)[None, :], axis=1)
    tl.store(out + m, total, mask=m < M)


@triton.jit
def batched_matmul(a, b, out, M, N, K, b_k, b_n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None]
    n = (tl.program_id(1) * BN + tl.arange(0, BN))[None, :]
    batch = tl.program_id(2)
    acc = tl.zeros((BM, BN), tl.int32 if a.dtype.element_ty.is_int() else tl.float32)
    for done in range(0, K, BK):
        k = done + tl.arange(0, BK)
        lhs = tl.load(a + batch * M * K + m * K + k[None, :], mask=(m < M) & (k[None, :] < K), other=0)
        rhs = tl.load(b + batch * K * N + k[:, None] * b_k + n * b_n, mask=(k[:, None] < K) & (n < N), other=0)
        acc += tl.dot(lhs, rhs)
    tl.store(out + batch * M * N + m * N + n, acc, mask=(m < M) & (n < N))


@triton.jit
def decode_attention(q, k, v, out, length, scale, D: tl.constexpr, BN: tl.constexpr):
    head, d = tl.program_id(0), tl.arange(0, D)
    query = tl.load(q + head * D + d).to(tl.float32) * scale
    acc, peak, total = tl.zeros((D,), tl.float32), float("-inf"), 0.0
    for left in range(0, length, BN):
        n = left + tl.arange(0, BN)
        at, live = (head * length + n[:, None]) * D + d[None, :], n[:, None] < length
        s = tl.sum(tl.load(k + at, mask=live, other=0.0) * query[None, :], axis=1)
        s = tl.where(n < length, s, float("-inf"))
        higher = tl.maximum(peak, tl.max(s, axis=0))
        p, shrink = tl.exp(s - higher), tl.exp(peak - higher)
        acc = acc * shrink + tl.sum(p[:, None] * tl.load(v + at, mask=live, other=0.0), axis=0)
        total, peak = total * shrink + tl.sum(p, axis=0), higher
    tl.store(out + head * D + d, acc / total)


@triton.jit
def max_pool(x, out, n, H, W, OH, OW, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    plane, top, left = at // (OH * OW), at // OW % OH * 2 - 1, at % OW * 2 - 1
    best = tl.full((BLOCK,), float("-inf"), tl.float32)
    for down in tl.static_range(3):
        for across in tl.static_range(3):
            h, w = top + down, left + across
            inside = (at < n) & (h >= 0) & (h < H) & (w >= 0) & (w < W)
            best = tl.maximum(best, tl.load(x + (plane * H + h) * W + w, mask=inside, other=float("-inf")))
    tl.store(out + at, best, mask=at < n)


@triton.jit
def upsample(x, out, n, H, W, factor, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row, w = at // (W * factor), at % (W * factor) // factor
    plane, h = row // (H * factor), row % (H * factor) // factor
    tl.store(out + at, tl.load(x + (plane * H + h) * W + w, mask=at < n), mask=at < n)


@triton.jit
def channel_bias(x, bias, out, n, channels, area, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at, mask=at < n) + tl.load(bias + at // area % channels, mask=at < n)
    tl.store(out + at, value, mask=at < n)

"""Ordinary Triton kernels. run.py compiles this same text with Triton and with kernelc."""

import triton
import triton.language as tl


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = at < n
    tl.store(out + at, tl.load(x + at, mask=live) + tl.load(y + at, mask=live), mask=live)


@triton.jit
def transpose(x, out, rows, cols, BM: tl.constexpr, BN: tl.constexpr):
    r = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None]
    c = (tl.program_id(1) * BN + tl.arange(0, BN))[None, :]
    live = (r < rows) & (c < cols)
    tl.store(out + c * rows + r, tl.load(x + r * cols + c, mask=live), mask=live)


@triton.jit
def softmax(x, out, cols, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    at = tl.program_id(0) * cols + c
    row = tl.load(x + at, mask=c < cols, other=float("-inf")).to(tl.float32)
    e = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + at, e / tl.sum(e, axis=0), mask=c < cols)


@triton.jit
def layer_norm(x, gain, bias, out, cols, eps, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    live = c < cols
    at = tl.program_id(0) * cols + c
    row = tl.load(x + at, mask=live, other=0.0).to(tl.float32)
    centred = tl.where(live, row - tl.sum(row, axis=0) / cols, 0.0)
    scale = 1.0 / tl.sqrt(tl.sum(centred * centred, axis=0) / cols + eps)
    y = centred * scale * tl.load(gain + c, mask=live) + tl.load(bias + c, mask=live)
    tl.store(out + at, y, mask=live)


@triton.jit
def column_sum(x, out, rows, cols, BM: tl.constexpr, BN: tl.constexpr):
    c = tl.program_id(0) * BN + tl.arange(0, BN)
    total = tl.zeros((BM, BN), tl.float32)
    for top in range(0, rows, BM):
        r = top + tl.arange(0, BM)
        live = (r[:, None] < rows) & (c[None, :] < cols)
        total += tl.load(x + r[:, None] * cols + c[None, :], mask=live, other=0.0)
    tl.store(out + c, tl.sum(total, axis=0), mask=c < cols)


@triton.jit
def log_sum_exp(x, out, cols, BLOCK: tl.constexpr):
    row = x + tl.program_id(0).to(tl.int64) * cols
    peak = float("-inf")
    total = 0.0
    for left in range(0, cols, BLOCK):
        c = left + tl.arange(0, BLOCK)
        v = tl.load(row + c, mask=c < cols, other=float("-inf")).to(tl.float32)
        higher = tl.maximum(peak, tl.max(v, axis=0))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(v - higher), axis=0)
        peak = higher
    tl.store(out + tl.program_id(0), peak + tl.log(total))


@triton.jit
def tile_of(pid, M, N, BM: tl.constexpr, BN: tl.constexpr):
    """Walks the output in bands of 8 tile rows, so that neighbours share operands in cache."""
    per_band = 8 * tl.cdiv(N, BN)
    top = pid // per_band * 8
    height = tl.minimum(tl.cdiv(M, BM) - top, 8)
    return top + pid % per_band % height, pid % per_band // height


@triton.jit
def matmul(a, b, out, M, N, K, a_m, a_k, b_k, b_n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    i, j = tile_of(tl.program_id(0), M, N, BM, BN)
    m = (i * BM + tl.arange(0, BM))[:, None]
    n = (j * BN + tl.arange(0, BN))[None, :]
    k = tl.arange(0, BK)
    pa = a + m * a_m + k[None, :] * a_k
    pb = b + k[:, None] * b_k + n * b_n
    acc = tl.zeros((BM, BN), tl.float32)
    for done in range(0, K, BK):
        lhs = tl.load(pa, mask=(m < M) & (k[None, :] < K - done), other=0.0)
        rhs = tl.load(pb, mask=(k[:, None] < K - done) & (n < N), other=0.0)
        acc = tl.dot(lhs, rhs, acc)
        pa += BK * a_k
        pb += BK * b_k
    tl.store(out + m * N + n, acc.to(out.dtype.element_ty), mask=(m < M) & (n < N))


@triton.jit
def matmul_descriptors(a, bt, out, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    da = tl.make_tensor_descriptor(a, [M, K], [K, 1], [BM, BK])
    db = tl.make_tensor_descriptor(bt, [N, K], [K, 1], [BN, BK])
    dc = tl.make_tensor_descriptor(out, [M, N], [N, 1], [BM, BN])
    tiles = tl.cdiv(M, BM) * tl.cdiv(N, BN)
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=True):
        i, j = tile_of(tile, M, N, BM, BN)
        acc = tl.zeros((BM, BN), tl.float32)
        for k in range(0, K, BK):
            acc = tl.dot(da.load([i * BM, k]), db.load([j * BN, k]).T, acc)
        dc.store([i * BM, j * BN], acc.to(out.dtype.element_ty))


@triton.jit
def attend(acc, peak, total, q, k, v, m, start, stop, scale, D: tl.constexpr, BN: tl.constexpr, MASKED: tl.constexpr):
    d = tl.arange(0, D)
    for left in range(start, stop, BN):
        n = left + tl.arange(0, BN)
        s = tl.dot(q, tl.trans(tl.load(k + n[:, None] * D + d[None, :])))
        if MASKED:
            s = tl.where(m[:, None] >= n[None, :], s, float("-inf"))
        higher = tl.maximum(peak, tl.max(s, axis=1) * scale)
        p = tl.exp2(s * scale - higher[:, None])
        shrink = tl.exp2(peak - higher)
        total = total * shrink + tl.sum(p, axis=1)
        values = tl.load(v + n[:, None] * D + d[None, :])
        acc = tl.dot(p.to(values.dtype), values, acc * shrink[:, None])
        peak = higher
    return acc, peak, total


@triton.jit
def attention(q, k, v, out, length, scale, D: tl.constexpr, CAUSAL: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    head = tl.program_id(1) * length * D
    top = tl.program_id(0) * BM
    m = top + tl.arange(0, BM)
    at = head + m[:, None] * D + tl.arange(0, D)[None, :]
    rows = tl.load(q + at)
    acc = tl.zeros((BM, D), tl.float32)
    peak = tl.full((BM,), float("-inf"), tl.float32)
    total = tl.zeros((BM,), tl.float32)
    scale *= 1.4426950408889634
    stop = top if CAUSAL else length
    acc, peak, total = attend(acc, peak, total, rows, k + head, v + head, m, 0, stop, scale, D, BN, False)
    if CAUSAL:
        acc, peak, total = attend(acc, peak, total, rows, k + head, v + head, m, top, top + BM, scale, D, BN, True)
    tl.store(out + at, (acc / total[:, None]).to(out.dtype.element_ty))

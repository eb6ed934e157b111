"""The workloads of `kernels_library.py`, which show how the back ends do beyond the main benchmarks."""

from functools import partial

import torch
import torch.nn.functional as F
from workloads import Workload, bf16, cdiv, configs, f16, f32, fp8, randn, uneven_rows


def by_rows(name, inputs, out, formula, *scalars, **more):
    """One program for each row of the first input."""
    rows, cols = inputs[0].shape

    def launch(K, **c):
        getattr(K, name)[(rows,)](*inputs, out, cols, *scalars, **c)

    block = configs("BLOCK", (1 << (cols - 1).bit_length(),))
    return Workload(inputs, out, formula, launch, block, sum(x.nbytes for x in [*inputs, out]), **more)


def by_blocks(name, inputs, out, formula, *scalars, n=None, **more):
    """One program for each block of `n` elements, by default those of the largest tensor."""
    n = n or max(x.numel() for x in [*inputs, out])

    def launch(K, **c):
        getattr(K, name)[(cdiv(n, c["BLOCK"]),)](*inputs, out, *scalars, **c)

    return Workload(
        inputs, out, formula, launch, configs("BLOCK", (1024,)), sum(x.nbytes for x in [*inputs, out]), **more
    )


def rms_norm(device, dtype, rows, cols):
    x, gain, out = randn(device, dtype, rows, cols), randn(device, dtype, cols), randn(device, dtype, rows, cols)
    return by_rows("rms_norm", [x, gain], out, lambda x, gain: F.rms_norm(x, (cols,), gain, 1e-5), 1e-5)


def rms_norm_backward(device, rows, cols):
    dy, x, dx = (randn(device, f32, rows, cols) for _ in range(3))
    gain, dgain = randn(device, f32, cols), randn(device, f32, rows // 32, cols)

    def formula(dy, x, gain):
        scale, weighted = (x.square().mean(1, keepdim=True) + 1e-5).rsqrt(), dy * gain
        (dy * x * scale).sum(0)
        return scale * (weighted - (weighted * x).mean(1, keepdim=True) * scale * scale * x)

    def launch(K, **c):
        K.rms_norm_backward[(rows // 32,)](dy, x, gain, dx, dgain, cols, 1e-5, 32, **c)

    return Workload([dy, x, gain], dx, formula, launch, configs("BLOCK", (1 << (cols - 1).bit_length(),)), 3 * x.nbytes)


def rope(device, tokens, heads, D, interleaved):
    x, out = (randn(device, f32, tokens, heads, D) for _ in range(2))
    cos, sin = (randn(device, f32, tokens, 1, D // 2) for _ in range(2))

    def halves(x, cos, sin):
        first, second = x.chunk(2, -1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

    def pairs(x, cos, sin):
        return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * torch.complex(cos, sin)).flatten(-2)

    def launch(K):
        (K.rope_interleaved if interleaved else K.rope)[(tokens,)](x, cos, sin, out, heads, D)

    return Workload([x, cos, sin], out, pairs if interleaved else halves, launch, [{}], 2 * x.nbytes)


def swap_pairs(device, n):
    x, out = (randn(device, f32, n) for _ in range(2))
    return by_blocks("swap_pairs", [x], out, lambda x: torch.stack([x[1::2], x[::2]], -1).flatten(), exact=True)


def swiglu(device, dtype, rows, cols):
    gate, up, out = (randn(device, dtype, rows, cols) for _ in range(3))
    return by_rows("swiglu", [gate, up], out, lambda gate, up: F.silu(gate) * up)


def gelu(device, n):
    return by_blocks("gelu", [randn(device, f32, n)], randn(device, f32, n), F.gelu, n)


def cross_entropy(device, rows, cols):
    inputs = [uneven_rows(device, f32, rows, cols), torch.randint(cols, (rows,), device=device)]
    return by_rows("cross_entropy", inputs, randn(device, f32, rows), partial(F.cross_entropy, reduction="none"))


def argmax(device, rows, cols):
    x, out = randn(device, f32, rows, cols), randn(device, f32, rows)
    return by_rows("argmax", [x], out, partial(torch.argmax, dim=1), exact=True)


def embedding(device, words, n, D, backward):
    table, rows = randn(device, f32, words, D), randn(device, f32, n, D)
    ids, spare = torch.randperm(n, device=device) % words, torch.empty_like(table if backward else rows)

    def launch(K, **c):
        grid = cdiv(n, c["BM"]), cdiv(D, c["BN"])
        if backward:
            K.embedding_backward[grid](rows, ids, table.zero_(), n, D, **c)
        else:
            K.embedding[grid](table, ids, rows, n, D, **c)

    tiles, work = configs("BM BN", (128, 128), (8, 1024)), 2 * rows.nbytes
    if backward:
        return Workload([rows, ids], table, lambda dy, ids: spare.zero_().index_add_(0, ids, dy), launch, tiles, work)
    return Workload([table, ids], rows, lambda x, ids: torch.index_select(x, 0, ids, out=spare), launch, tiles, work)


def scatter_add(device, n, bins):
    inputs, out = [randn(device, f32, n), torch.randint(bins, (n,), device=device)], randn(device, f32, bins)
    w = by_blocks("scatter_add", inputs, out, lambda x, ids: torch.zeros_like(out).scatter_add_(0, ids, x), n)
    launch = w.launch
    w.launch = lambda K, **c: (out.zero_(), launch(K, **c))
    return w


def quantize(device, groups, size):
    x, out, scales = randn(device, bf16, groups, size), randn(device, fp8, groups, size), randn(device, f32, groups)

    def formula(x):
        x = x.float()
        return (x / (x.abs().amax(1, keepdim=True) / 448)).to(fp8)

    def launch(K, **c):
        K.quantize[(groups // c["GROUPS"],)](x, out, scales, SIZE=size, **c)

    return Workload([x], out, formula, launch, configs("GROUPS", (1,), (16,)), x.nbytes + out.nbytes)


def dequantize(device, n, size):
    packed, scales = torch.randint(256, (n // 2,), dtype=torch.uint8, device=device), randn(device, f32, n // size)

    def formula(packed, scales):
        nibbles = torch.stack([packed & 15, packed >> 4], -1).view(-1, size)
        return ((nibbles.float() - 8) * scales[:, None]).flatten()

    return by_blocks("dequantize", [packed, scales], randn(device, f32, n), formula, n, size, exact=True)


def cumsum(device, rows, cols):
    x, out = (randn(device, f32, rows, cols) for _ in range(2))
    return by_rows("cumsum", [x], out, partial(torch.cumsum, dim=1))


def sort(device, rows, cols):
    x, out = (randn(device, f32, rows, cols) for _ in range(2))

    def launch(K, **c):
        K.sort[(rows // c["ROWS"],)](x, out, COLS=cols, **c)

    return Workload([x], out, lambda x: x.sort().values, launch, configs("ROWS", (1,)), 2 * x.nbytes, exact=True)


def dropout(device, n):
    x, out = (randn(device, f32, n) for _ in range(2))
    w = by_blocks("dropout", [x], out, lambda x: x * 2, n, 0.5, 7, libraries=[partial(F.dropout, x)])
    check = w.check

    def check_those_kept(expected):
        assert abs((out == 0).float().mean() - 0.5) < 0.01, "wrong result: it should drop half"
        check(expected * (out != 0))

    w.check = check_those_kept
    return w


def matvec(device, dtype, M, K_):
    a, x, out = randn(device, dtype, M, K_), randn(device, dtype, K_), randn(device, f32, M)

    def launch(K, **c):
        K.matvec[(cdiv(M, c["BM"]),)](a, x, out, M, K_, **c)

    return Workload([a, x], out, torch.mv, launch, configs("BM BK", (32, 128), (4, 1024)), a.nbytes)


def batched_matmul(device, dtype, batches, M, N, K_, transposed):
    scale = 30 if dtype == torch.int8 else 1
    a, b = ((randn(device, f32, batches, *shape) * scale).to(dtype) for shape in [(M, K_), (K_, N)])
    b = b.mT.contiguous().mT if transposed else b
    out = randn(device, f32 if dtype == torch.int8 else dtype, batches, M, N)

    def launch(K, **c):
        K.batched_matmul[cdiv(M, c["BM"]), cdiv(N, c["BN"]), batches](a, b, out, M, N, K_, *b.stride()[1:], **c)

    tiles = configs("BM BN BK", (64, 64, 32), (128, 128, 64), (128, 256, 128))
    formula = (lambda a, b: torch._int_mm(a[0], b[0])) if dtype == torch.int8 else torch.matmul
    return Workload([a, b], out, formula, launch, tiles, 2 * batches * M * N * K_, "GFLOP/s")


def decode_attention(device, dtype, heads, length, D):
    q, out = (randn(device, dtype, 1, heads, 1, D) for _ in range(2))
    k, v = (randn(device, dtype, 1, heads, length, D) for _ in range(2))

    def launch(K, **c):
        K.decode_attention[(heads,)](q, k, v, out, length, D**-0.5, D, **c)

    return Workload([q, k, v], out, F.scaled_dot_product_attention, launch, configs("BN", (64,)), 2 * k.nbytes)


def flat(name, inputs, formula, *scalars):
    """One program for each block of the output, whose index the kernel takes apart."""
    out = formula(*inputs)
    return by_blocks(name, inputs, out, formula, out.numel(), *scalars, n=out.numel())


def max_pool(device, dtype, planes, H, W):
    pool = partial(F.max_pool2d, kernel_size=3, stride=2, padding=1)
    return flat("max_pool", [randn(device, dtype, planes, H, W)], pool, H, W, cdiv(H, 2), cdiv(W, 2))


def upsample(device, dtype, planes, H, W):
    return flat("upsample", [randn(device, dtype, 1, planes, H, W)], partial(F.interpolate, scale_factor=2), H, W, 2)


def channel_bias(device, dtype, batch, channels, area):
    inputs = [randn(device, dtype, batch, channels, area), randn(device, dtype, channels, 1)]
    return flat("channel_bias", inputs, torch.add, channels, area)


CPU = {
    "rms-norm": (rms_norm, bf16, 1024, 3072),
    "rms-norm-backward": (rms_norm_backward, 512, 3072),
    "rope": (rope, 512, 32, 128, False),
    "rope-interleaved": (rope, 512, 32, 128, True),
    "swap-pairs": (swap_pairs, 1 << 20),
    "swiglu": (swiglu, bf16, 256, 11008),
    "gelu": (gelu, 1 << 20),
    "cross-entropy": (cross_entropy, 64, 32000),
    "argmax": (argmax, 64, 32000),
    "embedding": (embedding, 4096, 2048, 1024, False),
    "embedding-backward": (embedding, 512, 2048, 1024, True),
    "scatter-add": (scatter_add, 1 << 20, 4096),
    "quantize-fp8": (quantize, 16384, 128),
    "dequantize-int4": (dequantize, 1 << 21, 128),
    "cumsum": (cumsum, 1024, 1000),
    "sort": (sort, 128, 1024),
    "dropout": (dropout, 1 << 20),
    "matvec": (matvec, f32, 2048, 4096),
    "matvec-bf16": (matvec, bf16, 2048, 4096),
    "bmm": (batched_matmul, f32, 16, 256, 256, 128, False),
    "bmm-bf16": (batched_matmul, bf16, 4, 256, 256, 256, False),
    "linear": (batched_matmul, f32, 1, 512, 768, 768, True),
    "linear-f16": (batched_matmul, f16, 1, 256, 512, 768, True),
    "linear-skinny": (batched_matmul, f32, 1, 16, 2048, 2048, True),
    "linear-int8": (batched_matmul, torch.int8, 1, 512, 1024, 1024, True),
    "matmul-int8": (batched_matmul, torch.int8, 1, 512, 1024, 1024, False),
    "decode-attention": (decode_attention, f32, 16, 2000, 128),
    "decode-attention-bf16": (decode_attention, bf16, 16, 2000, 128),
    "max-pool": (max_pool, f32, 256, 112, 112),
    "upsample": (upsample, f32, 256, 55, 55),
    "channel-bias": (channel_bias, f32, 16, 192, 35 * 35),
}
GPU = {
    "cumsum": (cumsum, 32768, 1000),
    "matvec-bf16": (matvec, bf16, 16384, 4096),
    "decode-attention-bf16": (decode_attention, bf16, 1024, 1000, 128),
    "max-pool": (max_pool, f16, 8192, 112, 112),
    "upsample": (upsample, f16, 8192, 55, 55),
    "channel-bias": (channel_bias, f16, 256, 192, 35 * 35),
}
LIBRARY = {"cpu": CPU, "cuda": GPU}

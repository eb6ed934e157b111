"""Each workload: inputs, a launch, the tile sizes every compiler may pick from, and PyTorch's way."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
import torch.nn.functional as F

f32, f16, bf16, fp8 = torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn
TOLERANCE = {f32: 1e-4, f16: 2e-3, bf16: 1.2e-2, fp8: 4e-2}


@dataclass
class Workload:
    inputs: list[torch.Tensor]
    out: torch.Tensor
    formula: Callable  # of the inputs; on their fp32 copies it is the reference
    launch: Callable  # (kernels module, **config)
    configs: list[dict]
    work: float  # bytes moved, or floating-point operations
    unit: str = "GB/s"
    exact: bool = False
    libraries: list[Callable] = field(
        default_factory=list
    )  # PyTorch's ways (default: the formula); the fastest is the peer

    def reference(self):
        return self.formula(*(x.float() if x.is_floating_point() else x for x in self.inputs)).float()

    def check(self, expected):
        """Every row (every element, of a vector) must be near the reference."""
        got = self.out.float()
        if got.dim() == 1:
            error = (got - expected).abs() / expected.square().mean().sqrt()
        else:
            error = (got - expected).norm(dim=-1) / expected.norm(dim=-1)
        if not (worst := error.max().item()) <= (0 if self.exact else TOLERANCE[self.out.dtype]):
            raise AssertionError(f"wrong result: relative error {worst:.2e}")


def cdiv(a, b):
    return -(-a // b)


def configs(names, *rows):
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


def randn(device, dtype, *shape):
    return torch.randn(shape, device=device).to(dtype)


def uneven_rows(device, dtype, rows, cols):
    """Rows of different offset and scale, with spikes at both ends, so that a dropped edge shows."""
    x = torch.randn(rows, cols, device=device)
    x[:, [0, -1]] += 5
    return (x * (0.5 + torch.rand(rows, 1, device=device)) + torch.randn(rows, 1, device=device)).to(dtype)


def name_of(dtype):
    return str(dtype).removeprefix("torch.")


def add(device, dtype, n):
    x, y, out, spare = (randn(device, dtype, n) for _ in range(4))
    return Workload(
        [x, y],
        out,
        torch.add,
        lambda K, **c: K.add[(cdiv(n, c["BLOCK"]),)](x, y, out, n, **c),
        configs("BLOCK num_warps", (1024, 4), (4096, 8)),
        3 * x.nbytes,
        exact=True,
        libraries=[partial(torch.add, x, y, out=spare)],
    )


def transpose(device, dtype, rows, cols):
    x, out, spare = randn(device, dtype, rows, cols), *(randn(device, dtype, cols, rows) for _ in range(2))
    return Workload(
        [x],
        out,
        torch.t,
        lambda K, **c: K.transpose[cdiv(rows, c["BM"]), cdiv(cols, c["BN"])](x, out, rows, cols, **c),
        configs("BM BN num_warps", (32, 32, 2), (64, 64, 4), (128, 64, 8)),
        2 * x.nbytes,
        exact=True,
        libraries=[lambda: spare.copy_(x.t())],
    )


def row_configs(cols):
    block = 1 << (cols - 1).bit_length()
    return configs("BLOCK num_warps", *((block, warps) for warps in (2, 4, 8)))


def softmax(device, dtype, rows, cols):
    x, out, spare = (uneven_rows(device, dtype, rows, cols) for _ in range(3))
    return Workload(
        [x],
        out,
        partial(torch.softmax, dim=1),
        lambda K, **c: K.softmax[(rows,)](x, out, cols, **c),
        row_configs(cols),
        2 * x.nbytes,
        libraries=[partial(torch.softmax, x, 1, out=spare)],
    )


def layer_norm(device, dtype, rows, cols):
    x, out = (uneven_rows(device, dtype, rows, cols) for _ in range(2))
    gain, bias = (randn(device, dtype, cols) for _ in range(2))
    return Workload(
        [x, gain, bias],
        out,
        lambda x, gain, bias: F.layer_norm(x, (cols,), gain, bias),
        lambda K, **c: K.layer_norm[(rows,)](x, gain, bias, out, cols, 1e-5, **c),
        row_configs(cols),
        2 * x.nbytes,
    )


def column_sum(device, dtype, rows, cols):
    x, out = randn(device, dtype, rows, cols), randn(device, f32, cols)
    return Workload(
        [x],
        out,
        lambda x: x.sum(0, dtype=f32),
        lambda K, **c: K.column_sum[(cdiv(cols, c["BN"]),)](x, out, rows, cols, **c),
        configs("BM BN num_warps", (128, 32, 8), (128, 64, 8), (8, 512, 4)),
        x.nbytes,
    )


def log_sum_exp(device, dtype, rows, cols):
    x, out = uneven_rows(device, dtype, rows, cols), randn(device, f32, rows)
    return Workload(
        [x],
        out,
        partial(torch.logsumexp, dim=1),
        lambda K, **c: K.log_sum_exp[(rows,)](x, out, cols, **c),
        configs("BLOCK num_warps", (2048, 4), (4096, 4), (8192, 8)),
        x.nbytes,
    )


def matmul(device, dtype, M, N, K_):
    a, b = randn(device, dtype, M, K_), randn(device, dtype, K_, N)
    out, libraries = randn(device, bf16 if dtype == fp8 else dtype, M, N), []
    if dtype == fp8:
        b, one = b.t().contiguous().t(), torch.ones((), device=device)
        libraries = [partial(torch._scaled_mm, a, b, one, one, out_dtype=bf16, use_fast_accum=True)]
    depth = 128 // dtype.itemsize
    tiles = [(128, 256, depth, 8, 3), (128, 256, depth, 8, 4), (128, 128, depth, 4, 3), (128, 128, depth, 8, 4)]
    if M <= 64:
        tiles = [(64, 64, 128, 4, 4), (64, 64, 256, 4, 3), (64, 32, 128, 4, 5)]
    if device == "cpu":
        tiles = [(64, 64, 64, 4, 1), (128, 128, 64, 4, 1), (256, 256, 128, 4, 1)]

    def launch(K, **c):
        K.matmul[(cdiv(M, c["BM"]) * cdiv(N, c["BN"]),)](a, b, out, M, N, K_, *a.stride(), *b.stride(), **c)

    return Workload(
        [a, b],
        out,
        torch.matmul,
        launch,
        configs("BM BN BK num_warps num_stages", *tiles),
        2 * M * N * K_,
        "GFLOP/s",
        libraries=libraries,
    )


def matmul_descriptors(device, dtype, M, N, K_):
    a, bt, out = randn(device, dtype, M, K_), randn(device, dtype, N, K_), randn(device, dtype, M, N)
    programs = torch.cuda.get_device_properties(0).multi_processor_count
    return Workload(
        [a, bt],
        out,
        F.linear,
        lambda K, **c: K.matmul_descriptors[(programs,)](a, bt, out, M, N, K_, **c),
        configs("BM BN BK num_warps num_stages", (128, 256, 64, 8, 3), (128, 128, 64, 4, 4)),
        2 * M * N * K_,
        "GFLOP/s",
    )


def attention(device, dtype, heads, length, D, causal):
    q, k, v, out = (randn(device, dtype, 1, heads, length, D) for _ in range(4))
    formula = partial(F.scaled_dot_product_attention, is_causal=causal)

    def cudnn():
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.CUDNN_ATTENTION):
            return formula(q, k, v)

    def launch(K, **c):
        K.attention[length // c["BM"], heads](q, k, v, out, length, D**-0.5, D, causal, **c)

    tiles = [(128, 128, 8, 2), (128, 128, 8, 3), (128, 64, 8, 3), (128, 64, 4, 3), (64, 64, 4, 3)]
    return Workload(
        [q, k, v],
        out,
        formula,
        launch,
        configs("BM BN num_warps num_stages", *(tiles if device == "cuda" else tiles[::2])),
        4 * heads * length * length * D / (2 if causal else 1),
        "GFLOP/s",
        libraries=[partial(formula, q, k, v), cudnn] if device == "cuda" else [],
    )


def tilelang_softmax(device, dtype, rows, cols):
    w = softmax(device, dtype, rows, cols)
    w.launch = lambda K, **c: K.softmax(rows, cols, name_of(dtype), **c)(*w.inputs, w.out)
    w.configs = configs("BM threads", (1, 128), (2, 256))
    return w


def tilelang_matmul(device, dtype, M, N, K_):
    w = matmul(device, dtype, M, N, K_)
    w.launch = lambda K, **c: K.matmul(M, N, K_, name_of(dtype), **c)(*w.inputs, w.out)
    w.configs = configs("BM BN BK threads stages", (128, 256, 64, 256, 3), (128, 128, 64, 128, 3))
    return w


def tilelang_attention(device, dtype, heads, length, D):
    w = attention(device, dtype, heads, length, D, True)
    w.launch = lambda K, **c: K.causal_attention(heads, length, D, name_of(dtype), **c)(*w.inputs, w.out)
    w.configs = configs("BM BN threads stages", (128, 128, 256, 2), (128, 64, 256, 2), (64, 64, 128, 1))
    return w


# device -> group -> name -> (workload, its arguments after the device)
SUITE = {
    "cuda": {
        "memory": {
            "add": (add, f32, 1 << 26),
            "transpose": (transpose, f16, 8192, 8192),
            "softmax": (softmax, f16, 16384, 4096),
            "softmax-odd": (softmax, f16, 65536, 1001),
            "layer-norm": (layer_norm, bf16, 16384, 5120),
            "column-sum": (column_sum, f16, 16384, 8192),
            "log-sum-exp": (log_sum_exp, bf16, 4096, 50257),
        },
        "tensor": {
            "matmul-4k": (matmul, f16, 4096, 4096, 4096),
            "matmul-8k": (matmul, bf16, 8192, 8192, 8192),
            "matmul-ragged": (matmul, bf16, 5000, 3000, 2056),
            "matmul-skinny": (matmul, bf16, 64, 8192, 8192),
            "matmul-fp8": (matmul, fp8, 4096, 4096, 4096),
            "matmul-descriptors": (matmul_descriptors, bf16, 4096, 4096, 4096),
            "attention-128": (attention, bf16, 32, 8192, 128, False),
            "attention-128-causal": (attention, bf16, 32, 8192, 128, True),
            "attention-64-causal": (attention, f16, 128, 4096, 64, True),
        },
        "tilelang": {
            "tilelang-softmax": (tilelang_softmax, f16, 16384, 4096),
            "tilelang-matmul": (tilelang_matmul, f16, 4096, 4096, 4096),
            "tilelang-attention": (tilelang_attention, bf16, 32, 8192, 128),
        },
    },
    "cpu": {
        "memory": {
            "add": (add, f32, 1 << 24),
            "transpose": (transpose, f32, 4096, 4096),
            "softmax": (softmax, f32, 4096, 1024),
            "softmax-odd": (softmax, f32, 4096, 1001),
            "layer-norm": (layer_norm, f32, 4096, 768),
            "column-sum": (column_sum, f32, 4096, 4096),
            "log-sum-exp": (log_sum_exp, bf16, 128, 50257),
        },
        "tensor": {
            "matmul-1k": (matmul, f32, 1024, 1024, 1024),
            "matmul-ragged": (matmul, f32, 1000, 1500, 700),
            "attention-64-causal": (attention, f32, 8, 1024, 64, True),
        },
        "tilelang": {
            "tilelang-softmax": (tilelang_softmax, f32, 4096, 1024),
            "tilelang-matmul": (tilelang_matmul, f32, 1024, 1024, 1024),
            "tilelang-attention": (tilelang_attention, f32, 8, 1024, 64),
        },
    },
}

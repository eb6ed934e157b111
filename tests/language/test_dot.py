"""Matrix products."""

import pytest
import torch
from tiles import FLOATS, FP8, Output, assert_close, check, name_of, offsets, random

import kernelc
import kernelc.language as tl


def exact(shape, dtype):
    """Whole numbers, whose products and sums are exact in every type and precision."""
    return torch.randint(-3, 4, shape).to(dtype)


def accumulator_of(dtype):
    return torch.float64 if dtype == torch.float64 else torch.float32 if dtype.is_floating_point else torch.int32


@kernelc.jit
def products(a, b, c):
    return tl.dot(a, b), tl.dot(a, b, c), tl.dot(b.T, a.T)


@pytest.mark.parametrize("dtype", [*FLOATS, *FP8[:2], torch.int8, torch.uint8], ids=name_of)
def test_dot_of_each_type(device, dtype):
    a, b, c = exact((64, 32), dtype), exact((32, 16), dtype), exact((64, 16), accumulator_of(dtype))
    product = (a.double() @ b.double()).to(c.dtype)
    check(device, products, [a, b, c], [product, product + c, product.T])


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (3, 5, 7), (16, 8, 16), (48, 24, 40), (1, 64, 32), (128, 64, 64)], ids=name_of
)
@pytest.mark.parametrize("batch", [(), (3,)], ids=name_of)
def test_dot_of_any_extents(device, batch, shape):
    m, n, k = (min(extent, 48) for extent in shape) if batch else shape
    a, b, c = (
        exact((*batch, m, k), torch.float16),
        exact((*batch, k, n), torch.float16),
        exact((*batch, m, n), torch.float32),
    )
    product = a.float() @ b.float()
    check(device, products, [a, b, c], [product, product + c, product.mT])


@kernelc.jit
def with_precision(a, b, precision: tl.constexpr):
    return tl.dot(a, b, input_precision=precision)


@pytest.mark.parametrize(("precision", "bits"), [("tf32", 9), ("tf32x3", 19), ("ieee", 21)])
def test_fp32_precisions(device, precision, bits):
    a, b = torch.rand(32, 16) + 1, torch.rand(16, 32) + 1
    check(device, with_precision, [a, b], (a.double() @ b.double()).float(), precision, rtol=2.0**-bits)


@kernelc.jit
def chain(a, b, c):
    first = tl.dot(a, b, out_dtype=tl.float16)
    return first, (first - tl.max(first, 1, keep_dims=True)).to(tl.float16) @ c


def test_a_product_feeds_another(device):
    a, b, c = exact((64, 16), torch.float16), exact((16, 32), torch.float16), exact((32, 16), torch.float16)
    first = a.float() @ b.float()
    check(device, chain, [a, b, c], [first.half(), (first - first.amax(1, True)) @ c.float()])


@kernelc.jit
def matmul(a, b, out, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m, n, k = (
        tl.program_id(0) * BM + tl.arange(0, BM)[:, None],
        tl.program_id(1) * BN + tl.arange(0, BN),
        tl.arange(0, BK),
    )
    left, right = a + m * K + k, b + k[:, None] * N + n
    total = tl.zeros((BM, BN), tl.float32)
    for done in range(0, K, BK):
        total += tl.dot(tl.load(left, (m < M) & (k < K - done)), tl.load(right, (k[:, None] < K - done) & (n < N)))
        left += BK
        right += BK * N
    tl.store(out + m * N + n, total, (m < M) & (n < N))


@pytest.mark.parametrize("sizes", [(64, 64, 128), (70, 33, 45), (64, 32, 16)], ids=name_of)
def test_a_loop_of_products(device, sizes):
    m, n, k = sizes
    a, b, out = exact((m, k), torch.bfloat16), exact((k, n), torch.bfloat16), Output((m, n), torch.float32, device)
    matmul[kernelc.cdiv(m, 64), kernelc.cdiv(n, 32)](a.to(device), b.to(device), out.tensor, m, n, k, 64, 32, 32)
    assert_close(out.result(), a.float() @ b.float())


@kernelc.jit
def bounded_product(a, b, c, most: tl.constexpr):
    return tl.dot(a, b, c, max_num_imprecise_acc=most)


@pytest.mark.parametrize("most", [0, 32, 100, 128, 256])
def test_fp8_sums_return_to_fp32(device, most):
    """The accumulator is so large that the products would vanish in a tensor core's short sum."""
    a, b = exact((64, 128), torch.float8_e4m3fn), exact((128, 16), torch.float8_e5m2)
    c = torch.randint(1 << 19, 1 << 20, (64, 16)).float()
    check(device, bounded_product, [a, b, c], a.float() @ b.float() + c, most)


@pytest.mark.backends("sm_90")
@pytest.mark.parametrize(("most", "parts"), [(None, 1), (32, 4), (100, 2), (128, 1)])
def test_fp8_parts_survive_optimisation(device, most, parts):
    @kernelc.jit
    def kernel(a, c, most: tl.constexpr):
        tile, at = tl.load(a + offsets((64, 128))), c + offsets((64, 64))
        tl.store(at, bounded_product(tile, tile.T, tl.load(at), most))

    lowered = kernel.warmup(torch.float8_e4m3fn, torch.float32, most, grid=(1,)).asm["lowered"]
    assert lowered.count("fadd") == (0 if most is None else parts * 64 * 64 // 128)


@pytest.mark.backends("sm_90")
def test_one_warpgroup_with_the_widest_instruction_assembles(device):
    @kernelc.jit
    def kernel(a, b, c, depth):
        left = tl.make_tensor_descriptor(a, [64, depth], [depth, 1], [64, 32])
        right = tl.make_tensor_descriptor(b, [depth, 256], [256, 1], [32, 256])
        total = tl.zeros((64, 256), tl.float32)
        for k in range(0, depth, 32):
            total = tl.dot(left.load([0, k]), right.load([k, 0]), total)
        tl.store(c + offsets((64, 256)), total)

    compiled = kernel.warmup(torch.float16, torch.float16, torch.float32, 512, grid=(1,), num_stages=4)
    assert "cp.async.bulk.tensor" in compiled.asm["ptx"]
    assert compiled.asm["cubin"].startswith(b"\x7fELF")


@kernelc.jit
def scaled(a, a_scale, b, b_scale):
    return tl.dot_scaled(a, a_scale, "e2m1", b, b_scale, "e4m3"), tl.dot_scaled(b.T, None, "e4m3", a.T, a_scale, "e2m1")


def test_dot_scaled(device):
    a, b = random((16, 32), torch.uint8), exact((64, 8), torch.float8_e4m3fn)
    a_scale, b_scale = (torch.randint(125, 130, (rows, 2), dtype=torch.uint8) for rows in (16, 8))
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    left = torch.cat([magnitudes, -magnitudes])[torch.stack([a & 15, a >> 4], 2).flatten(1).long()]
    a_factors, b_factors = (2.0 ** (scale.float() - 127).repeat_interleave(32, 1) for scale in (a_scale, b_scale))
    left = left * a_factors
    check(device, scaled, [a, a_scale, b, b_scale], [left @ (b.float() * b_factors.T), b.float().T @ left.T])

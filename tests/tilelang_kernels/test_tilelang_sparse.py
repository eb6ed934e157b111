"""TileLang's products of a matrix with 2:4 sparsity."""

import pytest
import torch
from kernelc.tilelang.cuda.intrinsics.sparse_layout import GROUP_CONFIG, get_e_factor

import kernelc.tilelang as tilelang
import kernelc.tilelang.language as T
from kernelc.errors import CompilationError, UnsupportedLanguageConstruct
from kernelc.tilelang.language.dtypes import _TORCH_DTYPE_TO_STR


def random_sparse(rows, columns, dtype, meta):
    """A dense matrix, the elements that it keeps, and their positions packed into words of `meta`."""
    kept, group = (1, 2) if dtype.itemsize == 4 else (2, 4)
    positions = torch.rand(rows, columns // group, group).argsort()[..., :kept].sort().values
    values = torch.randint(-3 if dtype.is_signed else 0, 4, positions.shape).float()
    dense = torch.zeros(rows, columns // group, group).scatter(2, positions, values)
    first, second = positions.unbind(2) if kept == 2 else (2 * positions[..., 0], 2 * positions[..., 0] + 1)
    nibbles = (first + 4 * second).reshape(rows, -1, 2 * meta.itemsize)
    words = (nibbles << 4 * torch.arange(2 * meta.itemsize)).sum(2)
    return dense.flatten(1), values.flatten(1).to(dtype), words.to(meta)


@tilelang.jit
def sparse_matmul(M, N, K, dtype, meta, total, flip_a=False, flip_e=False, flip_b=False, tile=(64, 32, 64)):
    (BM, BN, BK), span = tile, get_e_factor(dtype, meta)

    def turned(pair, flip):
        return pair[::-1] if flip else pair

    @T.prim_func
    def main(
        a: T.Tensor(turned((M, K // 2), flip_a), dtype),
        e: T.Tensor(turned((M, K // span), flip_e), meta),
        b: T.Tensor(turned((K, N), flip_b), dtype),
        out: T.Tensor((M, N), total),
    ):
        with T.Kernel(T.ceildiv(N, BN), T.ceildiv(M, BM)) as (j, i):
            left = T.alloc_shared(turned((BM, BK // 2), flip_a), dtype)
            places = T.alloc_shared(turned((BM, BK // span), flip_e), meta)
            right = T.alloc_shared(turned((BK, BN), flip_b), dtype)
            acc = T.alloc_fragment((BM, BN), total)
            T.fill(acc, 100)
            for k in T.Pipelined(T.ceildiv(K, BK), num_stages=2):
                T.copy(a[turned((i * BM, k * (BK // 2)), flip_a)], left)
                T.copy(e[turned((i * BM, k * (BK // span)), flip_e)], places)
                T.copy(b[turned((k * BK, j * BN), flip_b)], right)
                T.gemm_sp(left, places, right, acc, flip_a, flip_e, flip_b, clear_accum=k == 0)
            T.copy(acc, out[i * BM, j * BN])

    return main


@pytest.mark.parametrize(
    ("dtype", "meta", "options"),
    [
        (torch.float16, torch.int16, {}),
        (torch.float16, torch.int32, {"tile": (64, 32, 32), "flip_e": True}),
        (torch.bfloat16, torch.int8, {"flip_a": True, "flip_e": True, "tile": (48, 24, 96)}),
        (torch.float32, torch.int16, {"flip_a": True}),
        (torch.int8, torch.int32, {"flip_b": True}),
        (torch.uint8, torch.uint8, {"flip_b": True}),
        (torch.float8_e5m2, torch.int32, {"flip_b": True}),
    ],
)
def test_a_sparse_product_with_ragged_edges(device, dtype, meta, options):
    dense, a, e = random_sparse(72, 160, dtype, meta)
    b = torch.randint(-3 if dtype.is_signed else 0, 4, (160, 40)).float()
    total = torch.float32 if dtype.is_floating_point else torch.int32
    out = torch.full((72, 40), 7777, dtype=total, device=device)
    operands = {"flip_a": a, "flip_e": e, "flip_b": b.to(dtype)}
    given = [(x.T if options.get(name) else x).contiguous().to(device) for name, x in operands.items()]
    sparse_matmul(72, 40, 160, dtype, meta, total, **options)(*given, out)
    assert torch.equal(out.float().cpu(), dense @ b)


def test_a_sparse_product_of_slices_accumulates(device):
    @tilelang.jit
    def kernel(a, e, b, out):
        a: T.Tensor((32, 32), "float16")
        e: T.Tensor((2, 32, 2), "int16")
        b: T.Tensor((64, 16), "float16")
        out: T.Tensor((32, 16), "float32")
        with T.Kernel(1):
            left, places = T.alloc_fragment((32, 32), "float16"), T.alloc_shared((2, 32, 2), "int16")
            right, acc = T.alloc_shared((64, 16), "float16"), T.alloc_fragment((32, 16), "float32")
            T.copy(a, left)
            T.copy(e, places)
            T.copy(b, right)
            T.fill(acc, 5)
            for k in T.serial(2):
                T.gemm_sp(left[:, k * 16 : k * 16 + 16], places[k, :, :], right[k * 32 : k * 32 + 32, :], acc)
            T.copy(acc, out)

    dense, a, e = random_sparse(32, 64, torch.float16, torch.int16)
    b, out = torch.randint(-3, 4, (64, 16)).half(), torch.full((32, 16), float("nan"), device=device)
    kernel(a.to(device), torch.stack(e.chunk(2, 1)).to(device), b.to(device), out)
    assert torch.equal(out.cpu(), dense @ b.float() + 5)


@pytest.mark.backends("sm_90")
def test_a_sparse_product_reaches_the_tensor_cores(device):
    kernel = sparse_matmul(256, 256, 256, "float16", "int16", "float32", tile=(128, 128, 64))
    assert "wgmma.mma_async" in kernel.get_kernel_source()


@pytest.mark.parametrize(
    ("dtype", "meta", "words", "message"),
    [
        ("float16", "int16", 4, "does not describe a 16x32 matrix"),
        ("float16", "float16", 2, "metadata holds integers"),
        ("int32", "int16", 4, "not int32"),
    ],
)
def test_wrong_sparse_operands_are_refused_with_their_line(dtype, meta, words, message):
    with pytest.raises(CompilationError, match=message) as caught:

        @T.prim_func
        def kernel(a: T.Tensor((16, 16), dtype), e: T.Tensor((16, words), meta), b: T.Tensor((32, 8), dtype)):
            with T.Kernel(1):
                T.gemm_sp(a, e, b, T.alloc_fragment((16, 8), "float32"))

    assert "T.gemm_sp(a, e, b" in str(caught.value)


def test_sparse_operands_that_differ_between_threads_are_refused():
    @T.prim_func
    def kernel(a: T.Tensor((2, 16, 16), "float16"), e: T.Tensor((16, 2), "int16"), b: T.Tensor((32, 8), "float16")):
        with T.Kernel(1, threads=64):
            T.gemm_sp(a[T.get_thread_binding() // 32, :, :], e, b, T.alloc_fragment((16, 8), "float32"))

    with pytest.raises(UnsupportedLanguageConstruct, match="same for all threads"):
        tilelang.compile(kernel)


def test_what_a_compressor_asks_about_a_torch_dtype():
    groups = [GROUP_CONFIG[T.dtype(_TORCH_DTYPE_TO_STR[type])] for type in (torch.half, torch.int8, torch.float)]
    assert groups == [(2, 4), (2, 4), (1, 2)]
    assert [get_e_factor(T.float16, T.int16), get_e_factor(T.int8, T.int32), get_e_factor(T.float, T.int8)] == [
        16,
        32,
        4,
    ]

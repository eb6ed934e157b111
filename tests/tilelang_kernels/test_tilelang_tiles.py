"""TileLang's operations on whole tiles."""

import pytest
import torch
from torch.testing import assert_close

import kernelc.tilelang as tilelang
import kernelc.tilelang.language as T


def poisoned(*shape, device, dtype=torch.float32):
    return torch.full(shape, float("nan") if dtype.is_floating_point else 77, device=device).to(dtype)


def small_integers(*shape, device, dtype=torch.float32):
    return torch.randint(-3, 4, shape, device=device).to(dtype)


@tilelang.jit
def matmul(M, N, K, dtype, total, transpose_a=False, transpose_b=False, stages=2, tile=(64, 64, 32), order="row"):
    BM, BN, BK = tile

    @T.prim_func
    def main(
        a: T.Tensor((K, M) if transpose_a else (M, K), dtype),
        b: T.Tensor((N, K) if transpose_b else (K, N), dtype),
        out: T.Tensor((M, N), total),
    ):
        with T.Kernel(T.ceildiv(N, BN), T.ceildiv(M, BM)) as (j, i):
            left = T.alloc_shared((BK, BM) if transpose_a else (BM, BK), dtype)
            right = T.alloc_shared((BN, BK) if transpose_b else (BK, BN), dtype)
            acc = T.alloc_fragment((BM, BN), total)
            T.use_swizzle(2, order)
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(K, BK), num_stages=stages):
                T.copy(a[k * BK, i * BM] if transpose_a else a[i * BM, k * BK], left)
                T.copy(b[j * BN, k * BK] if transpose_b else b[k * BK, j * BN], right)
                T.gemm(left, right, acc, transpose_a, transpose_b)
            T.copy(acc, out[i * BM, j * BN])

    return main


@pytest.mark.parametrize(
    ("dtype", "total", "options"),
    [
        (torch.float16, torch.float32, {}),
        (torch.bfloat16, torch.float32, {"transpose_a": True, "stages": 0, "order": "column"}),
        (torch.float16, torch.float16, {"transpose_b": True, "stages": 1}),
        (torch.float32, torch.float32, {"tile": (48, 24, 16), "stages": 3}),
        (torch.int8, torch.int32, {"transpose_b": True}),
        (torch.float8_e4m3fn, torch.float32, {"transpose_b": True}),
    ],
)
def test_gemm_with_ragged_edges(device, dtype, total, options):
    a, b = small_integers(136, 80, device=device), small_integers(80, 72, device=device)
    out = poisoned(136, 72, device=device, dtype=total)
    left, right = a.T if options.get("transpose_a") else a, b.T if options.get("transpose_b") else b
    matmul(136, 72, 80, dtype, total, **options)(left.contiguous().to(dtype), right.contiguous().to(dtype), out)
    assert torch.equal(out.float(), a @ b)


@pytest.mark.backends("sm_90")
def test_a_pipelined_gemm_reaches_tma_and_wgmma(device):
    ptx = matmul(256, 256, 256, "float16", "float32", tile=(128, 128, 64)).get_kernel_source()
    assert "wgmma.mma_async" in ptx and "cp.async.bulk.tensor" in ptx


def test_gemm_on_slices_with_a_run_time_clear(device):
    @tilelang.jit(out_idx=-1)
    @T.prim_func
    def kernel(a: T.Tensor((2, 32, 48), "float16"), b: T.Tensor((48, 16), "float16"), out: T.Tensor((32, 16))):
        with T.Kernel(1):
            left, right = T.alloc_shared((2, 32, 48), "float16"), T.alloc_shared((48, 16), "float16")
            acc = T.alloc_fragment((32, 16), "float32")
            T.fill(acc, 100)
            T.copy(a[:, :, :32], left[:, :, :32])
            T.copy(a[:, :, 32:], left[:, :, 32:])
            T.copy(b, right)
            for k in T.serial(2):
                T.gemm(left[k, :, :16], right[:16, :], acc, clear_accum=k == 0)
                T.gemm(left[k, :, 16:], right[16:, :], acc)
            T.copy(acc, out)

    a, b = small_integers(2, 32, 48, device=device), small_integers(48, 16, device=device)
    assert torch.equal(kernel()(a.half(), b.half()), a.sum(0) @ b)


def test_causal_attention(device):
    length, D, BM, BN = 128, 32, 64, 32
    shape = (2, length, D)

    @T.prim_func
    def attention(
        q: T.Tensor(shape, "half"), k: T.Tensor(shape, "half"), v: T.Tensor(shape, "half"), o: T.Tensor(shape)
    ):
        with T.Kernel(length // BM, 2) as (block, head):
            queries, keys, values = (T.alloc_shared((rows, D), "half") for rows in (BM, BN, BN))
            s, p = T.alloc_fragment((BM, BN), "float"), T.alloc_fragment((BM, BN), "half")
            acc = T.alloc_fragment((BM, D), "float")
            peak, before, total = (T.alloc_fragment((BM,), "float") for _ in range(3))
            T.copy(q[head, block * BM : (block + 1) * BM, :], queries)
            T.clear(acc)
            T.clear(total)
            T.fill(peak, -T.infinity("float"))
            for step in T.Pipelined(T.ceildiv((block + 1) * BM, BN), num_stages=2):
                T.copy(k[head, step * BN, 0], keys)
                for m, n in T.Parallel(BM, BN):
                    s[m, n] = 0 if block * BM + m >= step * BN + n else -T.infinity("float")
                T.gemm(queries, keys, s, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
                T.copy(peak, before)
                T.reduce_max(s, peak, dim=1, clear=False)
                for m, n in T.Parallel(BM, BN):
                    s[m, n] = T.exp(s[m, n] - peak[m])
                for m in T.Parallel(BM):
                    total[m] *= T.exp(before[m] - peak[m])
                for m, d in T.Parallel(BM, D):
                    acc[m, d] *= T.exp(before[m] - peak[m])
                T.reduce_sum(s, total, dim=1, clear=False)
                T.copy(s, p)
                T.copy(v[head, step * BN, 0], values)
                T.gemm(p, values, acc)
            for m, d in T.Parallel(BM, D):
                o[head, block * BM + m, d] = acc[m, d] / total[m]

    q, k, v = torch.randn(3, *shape, device=device).half()
    expected = torch.nn.functional.scaled_dot_product_attention(
        q.float(), k.float(), v.float(), is_causal=True, scale=1
    )
    assert_close(tilelang.compile(attention, out_idx=3)(q, k, v), expected, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_reductions_and_scans(device, dim):
    shape = (3, 10, 20)
    rest = tuple(size for axis, size in enumerate(shape) if axis != dim % 3)

    @T.prim_func
    def kernel(x: T.Tensor(shape, "int32"), out: T.Tensor((8, *rest), "int32"), sums: T.Tensor((2, *shape), "int32")):
        with T.Kernel(1):
            tile, scanned = T.alloc_shared(shape, "int32"), T.alloc_fragment(shape, "int32")
            result = T.alloc_fragment(rest, "int32")
            T.copy(x, tile)
            for at, name in enumerate(("sum", "max", "min", "abssum", "absmax", "bitand", "bitxor")):
                getattr(T, f"reduce_{name}")(tile, result, dim=dim)
                T.copy(result, out[at, :, :])
            T.fill(result, 5)
            T.reduce_sum(tile, result, dim=dim, clear=False)
            T.copy(result, out[7, :, :])
            T.cummax(tile, scanned, dim=dim)
            T.copy(scanned, sums[0, :, :, :])
            T.cumsum(tile, dim=dim, reverse=True)
            T.copy(tile, sums[1, :, :, :])

    x = torch.randint(-99, 99, shape, device=device, dtype=torch.int32)
    out, sums = tilelang.compile(kernel, out_idx=[1, 2])(x)
    both, either = x.select(dim, 0), x.select(dim, 0)
    for part in x.unbind(dim)[1:]:
        both, either = both & part, either ^ part
    expected = [x.sum(dim), x.amax(dim), x.amin(dim), x.abs().sum(dim), x.abs().amax(dim), both, either, x.sum(dim) + 5]
    assert torch.equal(out.long(), torch.stack(expected))
    assert torch.equal(sums.long(), torch.stack([x.cummax(dim).values, x.flip(dim).cumsum(dim).flip(dim)]))


def test_accesses_are_guarded_on_each_axis(device):
    @T.prim_func
    def kernel(x: T.Tensor((5, 6)), y: T.Tensor((5, 6)), padded: T.Tensor((2, 8, 8)), clipped: T.Tensor((5, 6))):
        with T.Kernel(1):
            T.annotate_safe_value({y: -1})
            tile = T.alloc_fragment((8, 8), "float32")
            T.copy(x[1, 2], tile)
            T.copy(tile, padded[0, :, :])
            for i, j in T.Parallel(8, 8):
                padded[1, i, j] = y[i - 1, 2 * j - 2] + x[-1, -1]
            T.copy(tile, clipped[3, 4])

    x = torch.randn(5, 6, device=device)
    padded, storage = poisoned(2, 8, 8, device=device), torch.zeros(9, 6, device=device)
    tilelang.compile(kernel)(x, x, padded, storage[:5])
    expected = torch.stack([torch.zeros(8, 8), torch.full((8, 8), -1.0)]).to(device)
    expected[0, :4, :4], expected[1, 1:6, 1:4] = x[1:, 2:], x[:, ::2]
    expected[1] += x[-1, -1]
    assert torch.equal(padded, expected)
    assert torch.equal(storage[3:5, 4:], x[1:3, 2:4]) and storage.count_nonzero() == 4


def test_a_slice_of_run_time_length_limits_the_copy(device):
    @T.prim_func
    def kernel(x: T.Tensor((300,)), n: T.int32, padded: T.Tensor((16,)), out: T.Tensor((2, 300))):
        with T.Kernel(1, threads=8):
            tile = T.alloc_shared((16,), "float32")
            T.copy(x[2 : 2 + n], tile)
            T.copy(tile, padded)
            T.copy(tile, out[0, 1:n])
            T.copy(x[: n * 25], out[1, : n * 25])

    x, padded, out = torch.randn(300, device=device), poisoned(16, device=device), torch.zeros(2, 300, device=device)
    tilelang.compile(kernel)(x, 9, padded, out)
    expected = torch.zeros_like(out)
    expected[0, 1:9], expected[1, :225] = x[2:10], x[:225]
    assert torch.equal(padded, torch.nn.functional.pad(x[2:11], (0, 7))) and torch.equal(out, expected)


def test_views(device):
    @T.prim_func
    def kernel(x: T.Tensor((4, 16)), flat: T.Tensor((64,)), halves: T.Tensor((4, 32), "int16"), t: T.Tensor((8, 8))):
        with T.Kernel(1):
            tile, staged = T.alloc_fragment((4, 16), "float32"), T.alloc_shared((4, 16), "float32")
            T.copy(x, tile)
            for i in T.Parallel(8):
                T.view(tile, (8, 8), "int32")[1, i] ^= -(2**31)
            T.copy(tile, T.Tensor((4, 16), "float32", flat.data))
            T.copy(x, staged)
            T.copy(T.view(staged, (4, 32), "int16"), halves)
            T.transpose(T.reshape(tile, (8, 8)), t)

    x = torch.randn(4, 16, device=device)
    flat, halves, transposed = tilelang.compile(kernel, out_idx=[1, 2, 3])(x)
    assert torch.equal(halves, x.view(torch.int16))
    x[0, 8:] *= -1
    assert torch.equal(flat, x.flatten()) and torch.equal(transposed, x.view(8, 8).T)


def test_atomics_on_tiles_and_elements(device):
    @T.prim_func
    def kernel(x: T.Tensor((4, 8, 12)), out: T.Tensor((5, 8, 12)), bins: T.Tensor((7,), "int32")):
        with T.Kernel(4) as block:
            tile, counts = T.alloc_shared((8, 12), "float32"), T.alloc_shared((7,), "int32")
            T.copy(x[block, :, :], tile)
            T.atomic_add(out[0, :, :], tile)
            T.atomic_max(out[1, 0, 0], tile)
            T.clear(counts)
            for i, j in T.Parallel(8, 12):
                T.atomic_min(out[2, i, j], tile[i, j])
                T.atomic_add(out[3, i, 0], 1)
                T.atomic_add(counts[T.cast(tile[i, j], "int32") + 3], 1)
            for i, j in T.Parallel(8, 3):
                T.atomic_addx4(out[4, i, j * 4], tile[i, j * 4])
            T.atomic_add(bins, counts)

    x = small_integers(4, 8, 12, device=device)
    out, bins = torch.zeros(5, 8, 12, device=device), torch.zeros(7, device=device, dtype=torch.int32)
    out[1], out[2] = -2, 2
    tilelang.compile(kernel)(x, out, bins)
    counted = torch.zeros(8, 12, device=device)
    counted[:, 0] = 48
    assert torch.equal(out, torch.stack([x.sum(0), x.amax(0).clamp(min=-2), x.amin(0).clamp(max=2), counted, x.sum(0)]))
    assert torch.equal(bins.long(), (x.flatten() + 3).long().bincount(minlength=7))


def test_convolution_by_im2col(device):
    @T.prim_func
    def kernel(image: T.Tensor((2, 7, 6, 8), "half"), weights: T.Tensor((72, 16), "half"), out: T.Tensor((24, 16))):
        with T.Kernel(2) as block:
            windows, taps = T.alloc_shared((16, 16), "half"), T.alloc_shared((16, 16), "half")
            acc = T.alloc_fragment((16, 16), "float32")
            T.clear(acc)
            for k in T.Pipelined(5, num_stages=2):
                T.im2col(image, windows, block, k, 3, 2, 1, 1)
                T.copy(weights[k * 16, 0], taps)
                T.gemm(windows, taps, acc)
            T.copy(acc, out[block * 16, 0])

    image, weights = small_integers(2, 7, 6, 8, device=device), small_integers(3, 3, 8, 16, device=device)
    expected = torch.conv2d(image.permute(0, 3, 1, 2).cpu(), weights.permute(3, 2, 0, 1).cpu(), stride=2, padding=1)
    out = tilelang.compile(kernel, out_idx=2)(image.half(), weights.half().view(72, 16))
    assert_close(out.cpu(), expected.permute(0, 2, 3, 1).reshape(24, 16))


def test_a_global_layout_places_the_elements(device):
    @T.prim_func
    def kernel(x: T.Tensor((4, 16)), out: T.Tensor((4, 16))):
        with T.Kernel(1):
            T.annotate_layout({out: T.Layout(out.shape, lambda i, j: [j // 8, i, j % 8])})
            T.copy(x, out)

    x = torch.randn(4, 16, device=device)
    assert torch.equal(tilelang.compile(kernel, out_idx=1)(x).view(2, 4, 8), x.view(4, 2, 8).transpose(0, 1))


def test_persistent_programs_and_a_grid_barrier(device):
    @T.prim_func
    def kernel(x: T.Tensor((5, 7, 8)), out: T.Tensor((35, 8))):
        doubled = T.alloc_global((35, 8), "float32")
        with T.Kernel(3) as program:
            first = program * 12
            for i, j in T.Persistent([5, 7], 3, program, group_size=4):
                for k in T.Parallel(8):
                    doubled[i * 7 + j, k] = x[i, j, k] * 2
            T.sync_grid()
            for i, k in T.Parallel(12, 8):
                out[first + i, k] = doubled[34 - first - i, k]

    x = torch.randn(5, 7, 8, device=device)
    assert torch.equal(tilelang.compile(kernel, out_idx=1)(x), 2 * x.view(35, 8).flip(0))


def test_elements_narrower_than_a_byte(device):
    @T.prim_func
    def kernel(x: T.Tensor((2, 16), "int4"), wide: T.Tensor((2, 2, 16)), packed: T.Tensor((2, 16), "int4")):
        with T.Kernel(1):
            tile = T.alloc_shared((2, 16), "int4")
            T.copy(x, tile)
            T.copy(tile, wide[0, :, :])
            for i, j in T.Parallel(2, 16):
                wide[1, i, j] = T.reinterpret(tile[i, j], "float4_e2m1fn")
                packed[i, j] = T.reinterpret(T.cast(wide[1, i, j] * 1.1, "float4_e2m1fn"), "int4")
            packed[1, 14] = 5

    x = torch.randint(-128, 128, (2, 8), device=device, dtype=torch.int8)
    wide, packed = tilelang.compile(kernel, out_idx=[1, 2])(x)
    nibbles = torch.stack([x << 4 >> 4, x >> 4], -1).view(2, 16).long()
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device=device)
    assert torch.equal(wide[0], nibbles.float())
    assert torch.equal(wide[1], magnitudes[nibbles & 7] * torch.where(nibbles < 0, -1, 1))
    x[1, 7] = x[1, 7] & -16 | 5
    assert torch.equal(packed, x)


@pytest.mark.parametrize("rows", [64, 16])
def test_products_share_one_copy_of_a_tile(device, backend, rows):
    @T.prim_func
    def kernel(
        held: T.Tensor((64, 128), "half"),
        x: T.Tensor((2, rows, 128), "half"),
        y: T.Tensor((2, rows, 64), "half"),
        first: T.Tensor((64, rows)),
        second: T.Tensor((rows, 128)),
    ):
        with T.Kernel(1):
            a, b, c = (T.alloc_shared(tensor.shape[-2:], "half") for tensor in (held, x, y))
            p, q = (T.alloc_fragment(tensor.shape, "float") for tensor in (first, second))
            T.copy(held, a)
            T.clear(p)
            T.clear(q)
            for k in T.serial(2):
                T.copy(x[k, :, :], b)
                T.copy(y[k, :, :], c)
                T.gemm(a, b, p, transpose_B=True)
                T.gemm(c, a, q)
            T.copy(p, first)
            T.copy(q, second)

    held, x, y = (small_integers(*shape, device=device) for shape in ((64, 128), (2, rows, 128), (2, rows, 64)))
    compiled = tilelang.compile(kernel, out_idx=[3, 4])
    first, second = compiled(held.half(), x.half(), y.half())
    assert torch.equal(first, held @ x.sum(0).T) and torch.equal(second, y.sum(0) @ held)
    if backend.startswith("sm_") and rows == 16:
        assert compiled._variants()[0].variant.scratch_bytes < 2 * held.numel() * 2


def test_an_index_that_is_sure_to_be_negative_counts_from_the_end(device):
    @T.prim_func
    def kernel(x: T.Tensor((8,)), out: T.Tensor((4, 4))):
        with T.Kernel(1):
            for i in T.Parallel(4):
                back = -i - 1
                out[0, i], out[1, i] = x[back], x[2 * i - 7]
            for i in T.unroll(4):
                out[2, i] = x[i - 1]
            out[3, :] = x[T.Ramp(-2, 1, 4)]

    out = tilelang.compile(kernel, out_idx=1)(torch.arange(1.0, 9.0, device=device))
    assert out.tolist() == [[8, 7, 6, 5], [2, 4, 6, 8], [0, 1, 2, 3], [7, 8, 1, 2]]


@pytest.mark.parametrize("shape", [(4, 4, 4), (3, 3, 1), (2, 1, 5)])
def test_transposing_swaps_the_last_two_axes(device, shape):
    @T.prim_func
    def kernel(x: T.Tensor(shape), out: T.Tensor((shape[0], shape[2], shape[1]))):
        with T.Kernel(1):
            T.transpose(x, out)

    x = torch.randn(shape, device=device)
    assert torch.equal(tilelang.compile(kernel, out_idx=1)(x), x.mT)


def test_asynchronous_copies_and_products_need_no_schedule(device):
    @T.prim_func
    def kernel(a: T.Tensor((64, 48), "half"), b: T.Tensor((48, 16), "half"), out: T.Tensor((64, 16))):
        with T.Kernel(1):
            left, right = T.alloc_shared((2, 64, 16), "half"), T.alloc_shared((48, 16), "half")
            total = T.alloc_fragment((64, 16), "float")
            T.async_copy(b, right)
            T.async_copy(a[0, 0], left[0, :, :])
            for k in T.serial(3):
                T.async_copy(a[0, (k + 1) * 16], left[(k + 1) % 2, :, :])
                T.ptx_wait_group(1)
                T.wgmma_gemm(left[k % 2, :, :], right[k * 16 : k * 16 + 16, :], total, clear_accum=k == 0)
                T.wait_wgmma(0)
            T.copy(total, out)

    a, b = small_integers(64, 48, device=device), small_integers(48, 16, device=device)
    assert torch.equal(tilelang.compile(kernel, out_idx=2)(a.half(), b.half()), a @ b)


@pytest.mark.parametrize(("columns", "warps"), [(64, 4), (128, 8)])
def test_a_block_gets_more_threads_where_its_tiles_would_spill(device, backend, columns, warps):
    @T.prim_func
    def kernel(a: T.Tensor((128, 32), "half"), b: T.Tensor((32, columns), "half"), out: T.Tensor((129, columns))):
        with T.Kernel(1, threads=128):
            left, right = T.alloc_shared((128, 16), "half"), T.alloc_shared((16, columns), "half")
            part, total = (T.alloc_fragment((128, columns), "float") for _ in range(2))
            T.clear(total)
            for k in T.Pipelined(2):
                T.copy(a[0, k * 16], left)
                T.copy(b[k * 16, 0], right)
                T.gemm(left, right, part, clear_accum=True)
                for i, j in T.Parallel(128, columns):
                    total[i, j] += T.abs(part[i, j])
            T.copy(total, out[0, 0])
            T.atomic_add(out[128, 0], 1)

    a, b = small_integers(128, 32, device=device), small_integers(32, columns, device=device)
    compiled, out = tilelang.compile(kernel), torch.zeros(129, columns, device=device)
    compiled(a.half(), b.half(), out)
    assert torch.equal(out[:128], (a[:, :16] @ b[:16]).abs() + (a[:, 16:] @ b[16:]).abs()) and out[128, 0] == 128
    if backend == "sm_80":
        assert compiled._variants()[0].variant.threads == 32 * warps and "cp.async" in compiled.get_kernel_source()


def test_a_tile_may_be_wider_than_its_tensor(device):
    @T.prim_func
    def kernel(x: T.Tensor((8, 5)), same: T.Tensor((4, 5)), wide: T.Tensor((4, 10))):
        with T.Kernel(1):
            tile = T.alloc_fragment((4, 8), "float")
            T.copy(x[2:6, :], tile)
            T.copy(tile, same)
            T.copy(tile, wide)

    x, wide = torch.randn(8, 5, device=device), torch.ones(4, 10, device=device)
    assert torch.equal(tilelang.compile(kernel, out_idx=1)(x, wide), x[2:6])
    assert torch.equal(wide[:, :5], x[2:6]) and wide[:, 5:].tolist() == [[0, 0, 0, 1, 1]] * 4


@pytest.mark.parametrize("start", [0, 1])
def test_the_bits_of_a_product_are_not_those_of_its_first_value(device, start):
    @T.prim_func
    def kernel(a: T.Tensor((64, 64), "half"), b: T.Tensor((64, 64), "half"), out: T.Tensor((64, 64))):
        with T.Kernel(1):
            left, right = T.alloc_shared((64, 64), "half"), T.alloc_shared((64, 64), "half")
            total = T.alloc_fragment((64, 64), "float")
            T.fill(total, start)
            T.copy(a, left)
            T.copy(b, right)
            T.gemm(left, right, total)
            for i, j in T.Parallel(64, 64):
                out[i, j] = -total[i, j]

    a, b = small_integers(64, 64, device=device), small_integers(64, 64, device=device)
    compiled = tilelang.compile(kernel, out_idx=2)
    assert torch.equal(compiled(a.half(), b.half()), -(a @ b + start))


def test_a_product_of_64_bit_integers(device):
    @T.prim_func
    def kernel(a: T.Tensor((16, 8), "int64"), b: T.Tensor((8, 16), "int8"), out: T.Tensor((16, 16), "int64")):
        with T.Kernel(1):
            T.gemm(a, b, out, clear_accum=True)

    a, b = torch.randint(-(2**40), 2**40, (16, 8)), small_integers(8, 16, device="cpu", dtype=torch.int8)
    out = tilelang.compile(kernel, out_idx=2)(a.to(device), b.to(device))
    assert torch.equal(out.cpu(), a @ b.long())


@pytest.mark.parametrize("columns", [4, 6])
def test_transposing_a_slice_with_an_axis_between(device, columns):
    @T.prim_func
    def kernel(x: T.Tensor((4, 2, columns)), out: T.Tensor((columns, 4)), batch: T.Tensor((4, columns, 1))):
        with T.Kernel(1):
            T.transpose(x[:, 1, :], out)
            T.transpose(x[:, 0:1, :], batch)

    x = torch.randn(4, 2, columns, device=device)
    out, batch = tilelang.compile(kernel, out_idx=[1, 2])(x)
    assert torch.equal(out, x[:, 1].T) and torch.equal(batch, x[:, :1].mT)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_functions_of_two_operands_keep_their_range(device, dtype):
    @T.prim_func
    def kernel(x: T.Tensor((8,), dtype), y: T.Tensor((8,), dtype), out: T.Tensor((3, 8))):
        with T.Kernel(1):
            for i in T.Parallel(8):
                out[0, i] = T.nextafter(x[i], y[i])
                out[1, i] = T.ldexp(x[i], 20)
                out[2, i] = T.hypot(x[i], 1e6)

    x = torch.tensor([0, 0, 1, 1, -1, -1, 2, 3], dtype=dtype) / 128
    y = torch.tensor([1, -1, 9, -9, 9, -9, 2 / 128, float("nan")], dtype=dtype)
    out = tilelang.compile(kernel, out_idx=2)(x.to(device), y.to(device)).cpu()
    exact = torch.stack([x.nextafter(y).float(), x.float() * 2**20])
    assert_close(out[:2], exact, rtol=0, atol=0, equal_nan=True)
    assert_close(out[2], torch.full((8,), 1e6))


def test_a_slice_of_run_time_length_fits_a_tile_of_one_row(device):
    @T.prim_func
    def kernel(x: T.Tensor((4, 8)), out: T.Tensor((4, 8)), count: T.int32):
        with T.Kernel(4) as row:
            tile = T.alloc_fragment((1, 8), "float32")
            T.copy(x[row : T.min(row + 1, count), :], tile)
            T.copy(tile, out[row : T.min(row + 1, count + 1), :])

    x, out = torch.randn(4, 8, device=device), poisoned(4, 8, device=device)
    tilelang.compile(kernel)(x, out, 2)
    assert torch.equal(out[:2], x[:2]) and (out[2] == 0).all() and out[3].isnan().all()


def test_a_short_source_leaves_the_rest_of_a_tensor_alone(device):
    @T.prim_func
    def kernel(x: T.Tensor((16,)), n: T.int32, out: T.Tensor((3, 16))):
        with T.Kernel(1, threads=32):
            tile, best = T.alloc_fragment((16,), "float32"), T.alloc_shared((16,), "float32")
            T.copy(x, tile)
            T.fill(best, -7)
            T.copy(tile[0:n], out[0, :])
            T.atomic_max(out[1, :], tile[0:n])
            T.atomic_max(best, tile[0:n])
            T.copy(best, out[2, :])

    x, out = torch.rand(16, device=device), torch.full((3, 16), -7.0, device=device)
    tilelang.compile(kernel)(x, 5, out)
    assert out.tolist() == [[*x[:5].tolist(), *[-7] * 11]] * 3


def test_reductions_into_unsigned_and_boolean_tiles(device):
    @T.prim_func
    def kernel(x: T.Tensor((3, 4), "int8"), out: T.Tensor((3, 3), "int32")):
        with T.Kernel(1, threads=32):
            tile = T.alloc_fragment((3, 4), "int8")
            narrow, wide, found = (T.alloc_fragment((3,), type) for type in ("uint8", "uint32", "bool"))
            T.copy(x, tile)
            T.reduce_absmax(tile, narrow)
            T.reduce_abssum(tile, wide)
            T.reduce_sum(tile, found)
            for row, part in enumerate([narrow, wide, found]):
                T.copy(part, out[row, :])

    x = torch.tensor([[-128, 5, 0, 0], [-3, 2, -9, 1], [0, 0, 0, 0]], dtype=torch.int8, device=device)
    assert tilelang.compile(kernel, out_idx=1)(x).tolist() == [[128, 9, 0], [133, 15, 0], [1, 1, 0]]


@pytest.mark.parametrize("scope", ["shared", "local.fragment", "local"])
def test_strides_and_indices_that_reach_across_rows(device, scope):
    @T.prim_func
    def kernel(x: T.Tensor((32,)), left: T.Tensor((4, 4)), out: T.Tensor((4, 8))):
        with T.Kernel(1, threads=32):
            tile = T.alloc_buffer((4, 8), "float32", scope)
            for k in T.serial(32):
                tile[0, k] = x[k]
            T.copy(tile, out)
            other = T.alloc_buffer((4, 8), "float32", scope)
            T.copy(tile, other)
            T.copy(T.Tensor((4, 4), "float32", data=other.data, strides=(8, 1)), left)

    x = torch.rand(32, device=device)
    left, out = tilelang.compile(kernel, out_idx=[1, 2])(x)
    assert torch.equal(out, x.view(4, 8)) and torch.equal(left, x.view(4, 8)[:, :4])


@pytest.mark.parametrize(
    ("scan", "source", "result"),
    [
        ("cumsum", "float32", "bfloat16"),
        ("cumsum", "float16", "bfloat16"),
        ("cumsum", "float32", "int32"),
        ("cumsum", "int32", "float16"),
        ("cummax", "int32", "int8"),
    ],
)
def test_a_scan_into_a_narrower_type_converts_its_results(device, scan, source, result):
    @T.prim_func
    def kernel(x: T.Tensor((3, 100), source), out: T.Tensor((3, 100), result)):
        with T.Kernel(1):
            given, running = T.alloc_fragment((3, 100), source), T.alloc_fragment((3, 100), result)
            T.copy(x, given)
            getattr(T, scan)(given, running, dim=1)
            T.copy(running, out)

    # The sums are exact in the source's type, in any order.
    x = torch.randint(0, 20, (3, 100)) / 8 if "float" in source else torch.randint(0, 500, (3, 100))
    x, out = x.to(device, getattr(torch, source)), torch.full((3, 100), -1, dtype=getattr(torch, result), device=device)
    tilelang.compile(kernel)(x, out)
    assert torch.equal(out, (x.cumsum(1) if scan == "cumsum" else x.cummax(1).values).to(out.dtype))

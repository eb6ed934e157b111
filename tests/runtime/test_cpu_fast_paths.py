"""The CPU's special code, on inputs that take it and on those that just miss it."""

import numpy as np
import pytest
import torch

import kernelc
import kernelc.language as tl

pytestmark = pytest.mark.backends("cpu")


@kernelc.jit
def matmul(a, b, out, M, N, K, b_k, b_n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros((BM, BN), out.dtype.element_ty)
    for done in range(0, K, BK):
        k = done + tl.arange(0, BK)
        lhs = tl.load(a + m * K + k[None, :], mask=(m < M) & (k[None, :] < K), other=0)
        acc += tl.dot(lhs, tl.load(b + k[:, None] * b_k + n * b_n, mask=(k[:, None] < K) & (n < N), other=0))
    tl.store(out + m * N + n, acc, mask=(m < M) & (n < N))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("dtype", "tile"),
    [
        *((torch.int8, tile) for tile in [(32, 64, 32), (7, 20, 12), (16, 4, 8), (16, 16, 6)]),
        # The last right operand is too large to stay in the cache.
        *((torch.float32, tile) for tile in [(32, 64, 32), (20, 512, 256)]),
    ],
    ids=str,
)
def test_products_of_ragged_matrices(backend, dtype, tile, transposed):
    M, N, K = 45, 150, 300
    a, b = (torch.randint(-128, 128, shape).to(dtype) for shape in [(M, K), (K, N)])
    a[0], b[:, 0] = -128, -128
    b = b.T.contiguous().T if transposed else b
    out = torch.full((M, N), -1, dtype=torch.int32 if dtype == torch.int8 else dtype)
    matmul[kernelc.cdiv(M, tile[0]), kernelc.cdiv(N, tile[1])](a, b, out, M, N, K, *b.stride(), *tile)
    assert torch.equal(out.double(), a.double() @ b.double())


@kernelc.jit
def count(totals, seen, n, BLOCK: tl.constexpr):
    """Programs take turns to start on a 16-byte boundary and off it, so wide and single updates meet."""
    at = (tl.program_id(0) % 2 + tl.arange(0, BLOCK)) % n
    old = tl.atomic_add(totals + at, 1, mask=at != 21)
    tl.store(seen + tl.program_id(0) * n + at, old)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64, torch.int32, torch.int64], ids=str)
def test_atomics_on_neighbours_lose_no_update(backend, dtype):
    programs, n, threads = 2000, 100, torch.get_num_threads()
    totals, seen = torch.zeros(n, dtype=dtype), torch.full((programs, n), -1, dtype=dtype)
    torch.set_num_threads(4)
    try:
        count[(programs,)](totals, seen, n, n)
    finally:
        torch.set_num_threads(threads)
    is_counted = torch.arange(n) != 21
    assert torch.equal(totals, (is_counted * programs).to(dtype))
    assert torch.equal(seen.sort(0).values, (torch.arange(programs)[:, None] * is_counted).to(dtype))


@kernelc.jit
def repeat(x, out, start, n, TIMES: tl.constexpr, SPACING: tl.constexpr):
    at = tl.arange(0, 128)
    tl.store(out + at, tl.load(x + 100 + (start + at) // TIMES * SPACING, mask=at < n, other=1))


@pytest.mark.parametrize(("times", "spacing"), [(2, 1), (4, 1), (8, 1), (3, 1), (2, 2)])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32], ids=str)
def test_loads_that_repeat_each_element(backend, dtype, times, spacing):
    x, at = torch.randint(256, (400,)).to(dtype), torch.arange(128)
    for start, n in [(0, 128), (16, 77), (3, 128), (-32, 128)]:
        out = torch.zeros(128, dtype=dtype)
        repeat[(1,)](x, out, start, n, times, spacing)
        index = 100 + (start + at).div(times, rounding_mode="trunc") * spacing
        assert torch.equal(out, torch.where(at < n, x[index], 1)), (start, n)


@kernelc.jit
def permute(x, index, out, N: tl.constexpr):
    at = tl.arange(0, 3)[:, None] * N + tl.arange(0, N)[None, :]
    tl.store(out + at, tl.gather(tl.load(x + at), tl.load(index + at), 1))


@pytest.mark.parametrize("n", [6, 16, 40, 64])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
def test_gathers_from_near_and_far(backend, dtype, n):
    x, at = torch.randint(1, 1000, (3, n)).to(dtype), torch.arange(n)
    for rows in [(at ^ 1, at ^ 21, n - 1 - at), (at - 16, at + 3, torch.randperm(n)), (at // 2, at + 2**30, at * 0)]:
        index, out = torch.stack(rows), torch.full_like(x, -1)
        permute[(1,)](x, index.int(), out, n)
        assert torch.equal(out, x.gather(1, index.clamp(0, n - 1)) * ((index >= 0) & (index < n)))


@kernelc.jit
def extremes(x, out, ROWS: tl.constexpr, COLS: tl.constexpr):
    r = tl.arange(0, 2)[:, None] * ROWS + tl.arange(0, ROWS)[None, :]
    v = tl.load(x + r[:, :, None] * COLS + tl.arange(0, COLS))
    tl.store(out + r * 2, tl.sum(v, axis=2))
    tl.store(out + r * 2 + 1, tl.max(v, axis=2))


@pytest.mark.parametrize("shape", [(32, 64), (16, 21), (8, 4), (17, 16)], ids=str)
def test_rows_that_are_reduced_together(backend, shape):
    x, out = torch.randint(-99, 99, (2, *shape)).float(), torch.full((2, shape[0], 2), float("nan"))
    extremes[(1,)](x, out, *shape)
    assert torch.equal(out, torch.stack([x.sum(2), x.amax(2)], -1))


@kernelc.jit
def zip_twice(x, y, out, ROWS: tl.constexpr, COLS: tl.constexpr):
    r = tl.arange(0, ROWS)[:, None]
    a, b = tl.load(x + r * COLS + tl.arange(0, COLS)), tl.load(y + r * COLS + tl.arange(0, COLS))
    zipped = tl.where(tl.interleave(a > b, a < b), tl.interleave(a, b), 0)
    tl.store(out + r * 2 * COLS + tl.arange(0, 2 * COLS), zipped)


@pytest.mark.parametrize("shape", [(3, 64), (5, 4), (2, 21)], ids=str)
def test_interleaving(backend, shape):
    x, y, out = torch.randn(shape).half(), torch.randn(shape).half(), torch.full((*shape, 2), float("nan")).half()
    zip_twice[(1,)](x, y, out, *shape)
    assert torch.equal(out, torch.stack([x * (x > y), y * (x < y)], -1))


@kernelc.jit
def mark_largest(x, z, out, scale, shift, BLOCK: tl.constexpr, FORM: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    product = tl.load(x + offsets) * scale
    if FORM == "scalar":
        y = product + shift
    elif FORM == "negated":
        y = -product - tl.load(z + offsets)
    else:
        y = product + tl.load(z + offsets) * shift
    tl.store(out + offsets, tl.where(y == tl.max(y, 0), product, -1.0))


@pytest.mark.parametrize("form", ["scalar", "negated", "two products"])
def test_a_sum_of_products_has_one_value_in_every_loop(backend, form):
    x, z = torch.rand(2, 200, 64)
    out = torch.full_like(x, torch.nan)
    mark_largest[(200,)](x, z, out, 0.3, 0.7, 64, form)
    y = {"scalar": x * 0.3 + 0.7, "negated": -x * 0.3 - z, "two products": x * 0.3 + z * 0.7}[form]
    torch.testing.assert_close(torch.where(out >= 0, y, -torch.inf).amax(1), y.amax(1))


@kernelc.jit(do_not_specialize=["start"])
def wrapped_lookup(table, out, start, n, FORM: tl.constexpr, BLOCK: tl.constexpr):
    wide = (start + tl.arange(0, BLOCK)).to(tl.int64)
    at = wide % n + n if FORM == "remainder" else (wide + 2**31 + 5) // (n.to(tl.int64) << 26)
    tl.store(out + tl.arange(0, BLOCK), tl.load(table + at))


@pytest.mark.parametrize("form", ["remainder", "quotient"])
def test_an_index_that_wraps_before_it_is_widened_and_divided(backend, form):
    table, out = torch.randn(300), torch.empty(40)
    for start in [7, *range(2**31 - 42, 2**31)]:
        wrapped_lookup[(1,)](table, out, start, 31, form, 40)
        wide = (start + torch.arange(40)).int().long()
        assert torch.equal(out, table[wide.fmod(31) + 31 if form == "remainder" else (wide + 2**31 + 5) // (31 << 26)])


@kernelc.jit
def divide(x, y, quotients, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(quotients + at, tl.load(x + at) // tl.load(y + at))


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_quotients_beside_multiples_of_the_divisor(backend, dtype):
    random, top = np.random.default_rng(0), np.iinfo(dtype).max
    # Each run of 64 has its own size, so that some vectors of 64-bit numbers are all small.
    limits = np.repeat(np.array([min(top, 2**bits - 1) for bits in (8, 20, 31, 32, 33, 53, 64)] * 30, dtype), 64)
    y = np.maximum(random.integers(0, limits, dtype=dtype) >> random.integers(0, 32, limits.size, dtype=dtype), 1)
    x = limits // y * y - random.integers(0, 2, limits.size, dtype=dtype)
    expected, out = x // y, np.empty_like(x)
    if np.issubdtype(dtype, np.signedinteger):
        for operand in (x, y):
            signs = np.repeat(random.choice(np.array([1, 1, -1], dtype), x.size // 64), 64)
            operand *= signs
            expected *= signs
    divide[(x.size // 64,)](x, y, out, 64)
    assert np.array_equal(out, expected)


@kernelc.jit
def shifted_pixels(x, out, channels, H, W, STEP: tl.constexpr, PIXELS: tl.constexpr):
    p, c = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)[:, None], tl.arange(0, 8)[None, :]
    h, w = p // W, p % W * STEP - 1
    live = (h < H) & (c < channels)
    pixels = tl.load(x + (c * H + h) * W * STEP + w, live & (w >= 0), other=0.0)
    tl.store(out + (c * H + h) * W + p % W, pixels, live)


@pytest.mark.parametrize("step", [1, 2])
def test_tiles_whose_rows_follow_a_split_index(backend, step):
    for H, W in [(3, 32), (5, 21), (9, 3)]:
        x, out = torch.randn(7, H, W * step), torch.full((7, H, W), torch.nan)
        shifted_pixels[(kernelc.cdiv(H * W, 40),)](x, out, 7, H, W, step, 40)
        assert torch.equal(out, torch.nn.functional.pad(x, (1, -1))[..., ::step])


@kernelc.jit
def nested_sums(x, out, n):
    at = tl.arange(0, 1024)
    first = tl.load(x + at)
    for i in range(n):
        second = first
        for j in range(n):
            first, second = first + second, second * 2 + j
            if j != i:
                first += 1
        first -= second
    tl.store(out + at, first)


def test_inner_loops_and_branches_update_a_tile_in_place(backend):
    x, out = torch.randint(99, (2, 1024), dtype=torch.int32)
    compiled, first = nested_sums[(1,)](x, out, 3), x
    for i in range(3):
        second = first
        for j in range(3):
            first, second = first + second + (j != i), second * 2 + j
        first = first - second
    assert torch.equal(out, first) and compiled.metadata.shared < 4 * x.nbytes

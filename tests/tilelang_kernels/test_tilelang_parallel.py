"""`T.Parallel`: every way of indexing gives what running the iterations one by one gives."""

import itertools
import random

import numpy as np
import pytest
import torch

import kernelc.tilelang as tilelang
import kernelc.tilelang.language as T
from kernelc.errors import ExecutionError

ROWS, COLUMNS = 12, 32

#: Each takes two loop variables and a run-time number, 0 or 1. None gives two iterations the same element.
ONE_TO_ONE = {
    "whole": ((12, 32), lambda i, j, k: (i, j)),
    "transposed": ((32, 12), lambda i, j, k: (j, i)),
    "window": ((5, 7), lambda i, j, k: (i + 3, j + 9)),
    "row": ((4, 8), lambda i, j, k: (2, i * 8 + j)),
    "interleaved": ((4, 8), lambda i, j, k: (2, j * 4 + i)),
    "flat": ((1, 384), lambda i, j, k: (j // 32, j % 32)),
    "strided": ((6, 8), lambda i, j, k: (2 * i + 1, 4 * j + 2)),
    "gapped": ((4, 2), lambda i, j, k: (7, i * 8 + j * 2 + 1)),
    "moving row": ((1, 32), lambda i, j, k: (k + 4, j)),
    "moving block": ((6, 16), lambda i, j, k: (k * 6 + i, k * 16 + j)),
    "moving window": ((6, 16), lambda i, j, k: (k + i, k * 3 + j)),
    "reversed": ((12, 32), lambda i, j, k: (11 - i, 31 - j)),
    "swizzled": ((12, 32), lambda i, j, k: (i, j ^ i)),
    "diagonal": ((12, 1), lambda i, j, k: (i, i)),
}
REPEATING = {
    "pairs": ((12, 64), lambda i, j, k: (i, j // 2)),
    "cycle": ((24, 24), lambda i, j, k: (i >> 1, j % 8)),
    "uneven": ((7, 10), lambda i, j, k: (i // 2, (j + 1) // 3)),
    "column": ((12, 5), lambda i, j, k: (i, 3)),
    "sum": ((12, 8), lambda i, j, k: (i, i + j)),
}


def check_indexing(device, shape, place, scope, writes):
    @T.prim_func
    def kernel(x: T.Tensor((ROWS, COLUMNS)), k: T.int32, read: T.Tensor(shape), changed: T.Tensor((ROWS, COLUMNS))):
        with T.Kernel(1, threads=64):
            tile = T.alloc_buffer((ROWS, COLUMNS), "float32", scope)
            T.copy(x, tile)
            for i, j in T.Parallel(*shape):
                read[i, j] = tile[place(i, j, k)]
            if writes:
                for i, j in T.Parallel(*shape):
                    if (i + j) % 3 != 0:
                        tile[place(i, j, k)] = i * 100 + j
            T.copy(tile, changed)

    x = torch.randn(ROWS, COLUMNS)
    read, changed = tilelang.compile(kernel, out_idx=[2, 3])(x.to(device), 1)
    i, j = np.indices(shape)
    at = tuple(np.broadcast_to(index, shape) for index in place(i, j, 1))
    expected = x.numpy()
    np.testing.assert_array_equal(read.cpu(), expected[at])
    if writes:
        expected[at] = np.where((i + j) % 3 != 0, i * 100 + j, expected[at])
    np.testing.assert_array_equal(changed.cpu(), expected)


@pytest.mark.parametrize("name", [*ONE_TO_ONE, *REPEATING])
def test_indexing_a_fragment(device, name):
    check_indexing(device, *(ONE_TO_ONE | REPEATING)[name], "local.fragment", name in ONE_TO_ONE)


@pytest.mark.parametrize("name", ["window", "moving row", "swizzled", "uneven"])
def test_indexing_shared_memory(device, name):
    check_indexing(device, *(ONE_TO_ONE | REPEATING)[name], "shared", name in ONE_TO_ONE)


def random_index(rng, depth):
    if depth == 0:
        return rng.choice(["i", "j", "j", "k", str(rng.randrange(9))])
    operator = rng.choice(["+", "+", "-", "*", "//", "//", "%", "%", ">>", "&"])
    if operator in "+-":
        return f"({random_index(rng, depth - 1)} {operator} {random_index(rng, rng.randrange(depth))})"
    return f"({random_index(rng, depth - 1)} {operator} {rng.choice([1, 2, 3, 4, 7, 8])})"


@pytest.mark.backends("interpreter")
@pytest.mark.parametrize("seed", range(150))
def test_random_indices(device, seed):
    rng = random.Random(seed)
    shape = rng.choice([2, 3, 4, 6, 12]), rng.choice([4, 8, 12, 16, 32])
    while True:
        place = eval(f"lambda i, j, k: ({random_index(rng, rng.randrange(3))}, {random_index(rng, rng.randrange(4))})")
        points = [place(i, j, 1) for i, j in itertools.product(*map(range, shape))]
        if all(0 <= row < ROWS and 0 <= column < COLUMNS for row, column in points):
            break
    check_indexing(device, shape, place, "local.fragment", len(set(points)) == len(points))


def test_pieces_written_apart_are_read_together(device):
    @T.prim_func
    def kernel(x: T.Tensor((8, 8)), n: T.int32, out: T.Tensor((8, 8))):
        with T.Kernel(1):
            tile = T.alloc_fragment((8, 8), "float32")
            T.copy(x, tile)
            for turn in range(n):
                T.fill(tile[2:5, 1:4], turn)
                tile[7, 7] += 1
                if turn == 1:
                    tile[4:6, 3:8] = x[0:2, 0:5]
            T.copy(tile, out)

    x = torch.randn(8, 8, device=device)
    expected = x.clone()
    expected[4:6, 3:], expected[2:5, 1:4] = x[:2, :5], 2
    expected[7, 7] = x[7, 7] + 1 + 1 + 1
    assert torch.equal(tilelang.compile(kernel, out_idx=2)(x, 3), expected)


def test_loops_and_variables_in_an_iteration(device):
    @T.prim_func
    def kernel(x: T.Tensor((40,), "int32"), out: T.Tensor((3, 40), "int32")):
        with T.Kernel(1, threads=32):
            value = T.alloc_var("int32")
            for i in T.Parallel(40):
                value = x[i]
                steps = T.alloc_var("int32")
                while value != 1:
                    value = value // 2 if value % 2 == 0 else 3 * value + 1
                    steps += 1
                out[0, i] = steps
                value = 0
                for k in T.serial(1, x[i]):
                    if k % 3 == 0:
                        continue
                    if k > 20:
                        break
                    value += k
                out[1, i] = value
                value = 0
                for k in range(i, 0, -2):
                    value += k
                out[2, i] = value

    def collatz(n):
        return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)

    x = torch.randint(1, 26, (40,), dtype=torch.int32)
    assert tilelang.compile(kernel, out_idx=1)(x.to(device)).tolist() == [
        [collatz(n) for n in x.tolist()],
        [sum(k for k in range(1, min(n, 21)) if k % 3) for n in x.tolist()],
        [sum(range(i, 0, -2)) for i in range(40)],
    ]


def test_iterations_that_update_one_element_are_combined(device):
    @T.prim_func
    def kernel(x: T.Tensor((6, 20), "int32"), out: T.Tensor((4, 6), "int32")):
        with T.Kernel(1):
            total, count = T.alloc_fragment((6,), "int32"), T.alloc_reducer((6,), "int32")
            peak = T.alloc_reducer((6,), "int32", op="max")
            T.clear(total)
            T.clear(count)
            T.reducer_init(peak)
            T.fill(out[3, :], 1)
            for i, j in T.Parallel(6, 20):
                count[i] += 1
                out[3, i] += x[i, j]
                if j % 2 == 1:
                    total[i] += x[i, j]
                    T.reducer_update(peak[i], x[i, j])
            T.finalize_reducer(count)
            T.finalize_reducer(peak, out[2, :])
            T.copy(total, out[0, :])
            T.copy(count, out[1, :])

    x = torch.randint(-99, -1, (6, 20), device=device, dtype=torch.int32)
    expected = [x[:, 1::2].sum(1), x.new_full((6,), 20), x[:, 1::2].amax(1), x.sum(1) + 1]
    assert torch.equal(tilelang.compile(kernel, out_idx=1)(x).long(), torch.stack(expected))


def test_extents_known_at_run_time_or_too_large_for_a_tile(device):
    rows, columns = T.dynamic("rows, columns")

    @T.prim_func
    def kernel(x: T.Tensor((rows, columns)), out: T.Tensor((rows, columns)), ramp: T.Tensor((3, 1500), "int32")):
        with T.Kernel(1, threads=4):
            for i, j in T.Parallel(rows, columns):
                out[i, j] = x[i, j] + i
            for i, j in T.Parallel(3, 1500):
                ramp[i, j] = i * 1500 + j

    compiled = tilelang.compile(kernel, out_idx=[1, 2])
    for shape in (3, 150), (5, 2), (0, 4):
        x = torch.randn(shape, device=device)
        out, ramp = compiled(x)
        assert torch.equal(out, x + torch.arange(shape[0], device=device)[:, None])
        assert ramp.flatten().tolist() == list(range(4500))


def test_a_program_reads_what_it_stored(device):
    @T.prim_func
    def kernel(x: T.Tensor((32, 32))):
        with T.Kernel(1):
            tile = T.alloc_fragment((32, 32), "float32")
            for _ in T.serial(3):
                for i, j in T.Parallel(32, 32):
                    tile[i, j] = x[j, 31 - i]
                T.copy(tile, x)

    x = torch.randn(32, 32, device=device)
    expected = x.rot90(3)
    tilelang.compile(kernel)(x)
    assert torch.equal(x, expected)


NAMES = "exp exp2 log log2 log10 log1p sqrt rsqrt sin cos tan tanh erf atan sigmoid floor ceil trunc round"
FUNCTIONS = {name: (getattr(T, name), getattr(torch, name)) for name in NAMES.split()} | {
    "pow": (lambda x: T.pow(x, 1.5) + x**3, lambda x: x**1.5 + x**3),
    "clamp": (lambda x: T.clamp(-x, -2, -1), lambda x: (-x).clamp(-2, -1)),
    "fmod": (lambda x: T.fmod(-x, 0.75) + T.abs(-x), lambda x: torch.fmod(-x, 0.75) + x),
    "copysign": (lambda x: T.copysign(x, 1 - x), lambda x: torch.copysign(x, 1 - x)),
    "tests": (lambda x: T.isnan(T.sqrt(1 - x)) + 2 * T.isinf(x / 0.0) + 4 * T.isfinite(x), lambda x: (x > 1) + 6.0),
}


def test_scalar_functions(device):
    @T.prim_func
    def kernel(x: T.Tensor((50,)), out: T.Tensor((len(FUNCTIONS), 50))):
        with T.Kernel(1):
            for i in T.Parallel(50):
                for at, (function, _) in enumerate(FUNCTIONS.values()):
                    out[at, i] = function(x[i])

    x = torch.rand(50, device=device) * 1.3 + 0.1
    out = tilelang.compile(kernel, out_idx=1)(x)
    for row, (name, (_, reference)) in zip(out, FUNCTIONS.items(), strict=True):
        torch.testing.assert_close(row, reference(x), msg=name)


def test_integer_division_and_promotion(device):
    @T.prim_func
    def kernel(a: T.Tensor((64,), "int8"), b: T.Tensor((64,), "int8"), out: T.Tensor((7, 64), "int64")):
        with T.Kernel(1):
            for i in T.Parallel(64):
                x, y = a[i], b[i]
                wide = T.cast(x, "uint32") >> 1
                values = x // y, x % y, T.truncdiv(x, y), T.truncmod(x, y), x * 100, x * y, wide
                for at, value in enumerate(values):
                    out[at, i] = value

    a = torch.randint(-127, 128, (64,), device=device, dtype=torch.int8)
    b = (torch.randint(1, 9, (64,), device=device) * torch.randn(64, device=device).sign()).to(torch.int8)
    expected = a // b, a % b, a.div(b, rounding_mode="trunc"), a.fmod(b), a.long() * 100, a * b, a.long() % 2**32 >> 1
    assert torch.equal(tilelang.compile(kernel, out_idx=2)(a, b), torch.stack(expected))


def test_a_fragment_is_as_long_as_the_loop_that_fills_it(device):
    @T.prim_func
    def kernel(out: T.Tensor((16,), "int32")):
        with T.Kernel(1):
            short = T.alloc_fragment((2,), "int32")
            for i in T.Parallel(16):
                short[i] = i
            for i in T.Parallel(16):
                out[i] = short[i]

    out = torch.zeros(16, device=device, dtype=torch.int32)
    tilelang.compile(kernel)(out)
    assert out.tolist() == list(range(16))


@pytest.mark.backends("checked")
def test_checked_mode_reports_an_index_outside_shared_memory(device):
    @T.prim_func
    def kernel(x: T.Tensor((16,))):
        with T.Kernel(1):
            tile = T.alloc_shared((16,), "float32")
            T.copy(x, tile)
            for i in T.Parallel(16):
                x[i] = tile[i + 1]

    with pytest.raises(ExecutionError, match=r"tile\[i \+ 1\]"):
        tilelang.compile(kernel)(torch.zeros(16))


def test_iterations_that_update_one_element_of_a_fragment_take_turns(device):
    @T.prim_func
    def kernel(x: T.Tensor((8, 12)), out: T.Tensor((3, 8))):
        with T.Kernel(1):
            decayed, best, where = (T.alloc_fragment((8,), "float32") for _ in range(3))
            T.fill(decayed, 1)
            T.fill(best, -9)
            T.clear(where)
            for i, j in T.Parallel(8, 12):
                decayed[i] = decayed[i] * 0.5 - x[i, j]
            for i, j in T.Parallel(8, 12):
                if x[i, j] > best[i]:
                    best[i], where[i] = x[i, j], j
            for at, part in enumerate([decayed, best, where]):
                T.copy(part, out[at, :])

    x = torch.randn(8, 12, device=device)
    decayed = 0.5**12 - (x * 0.5 ** torch.arange(11, -1, -1, device=device)).sum(1)
    torch.testing.assert_close(tilelang.compile(kernel, out_idx=1)(x), torch.stack([decayed, x.amax(1), x.argmax(1)]))


def test_updates_whose_indices_collide_are_all_counted(device):
    @T.prim_func
    def kernel(x: T.Tensor((8, 4), "int32"), out: T.Tensor((4, 12), "int32")):
        with T.Kernel(1, threads=16):
            groups, diagonals = T.alloc_fragment((12,), "int32"), T.alloc_shared((12,), "int32")
            histogram, rows = T.alloc_reducer((12,), "int32"), T.alloc_reducer((12,), "int32")
            own = T.alloc_var("int32", T.get_thread_binding() // 99 + 1 - T.get_thread_binding() // 77)
            for part in (groups, diagonals, histogram, rows):
                T.clear(part)
            for i, j in T.Parallel(8, 4):
                groups[i // 2] += x[i, j]
                diagonals[i + j] += x[i, j]
                histogram[x[i, j]] += 1
            for i, j in T.Parallel(8, 4):
                rows[i] += x[i, j] * own
            for at, part in enumerate([groups, diagonals, histogram, rows]):
                T.copy(part, out[at, :])

    x = torch.randint(0, 12, (8, 4))
    i, j = torch.meshgrid(torch.arange(8), torch.arange(4), indexing="ij")
    updates = (i // 2, x), (i + j, x), (x, torch.ones_like(x)), (i, x)
    expected = [torch.zeros(12).long().index_add(0, at.flatten(), value.flatten()).tolist() for at, value in updates]
    assert tilelang.compile(kernel, out_idx=1)(x.int().to(device)).tolist() == expected


def test_updates_that_are_counted_or_that_read_their_own_total(device):
    @T.prim_func
    def kernel(x: T.Tensor((8, 12)), out: T.Tensor((2, 8))):
        with T.Kernel(1):
            count, grown = (T.alloc_fragment((8,), "float32") for _ in range(2))
            T.clear(count)
            T.fill(grown, 1)
            for i, j in T.Parallel(8, 12):
                if x[i, j] > 0:
                    count[i] += 1
            for i, j in T.Parallel(8, 12):
                grown[i] += grown[i] * x[i, j]
            T.copy(count, out[0, :])
            T.copy(grown, out[1, :])

    x = torch.randn(8, 12, device=device)
    expected = torch.stack([(x > 0).sum(1).float(), (1 + x).prod(1)])
    torch.testing.assert_close(tilelang.compile(kernel, out_idx=1)(x), expected)


def test_arithmetic_on_a_loop_variable_wraps(device):
    @T.prim_func
    def kernel(out: T.Tensor((3, 16), "int64")):
        with T.Kernel(1):
            for i in T.Parallel(16):
                out[0, i], out[1, i], out[2, i] = i << 28 >> 28, i * 1103515245, abs(T.cast(i, "int4"))

    hashes = (torch.arange(16) * 1103515245).int().tolist()
    out = torch.zeros(3, 16, device=device, dtype=torch.int64)
    tilelang.compile(kernel)(out)
    assert out.tolist() == [[*range(8), *range(-8, 0)], hashes, [*range(8), -8, *range(7, 0, -1)]]


def test_iterations_that_subtract_from_one_element_all_count(device):
    @T.prim_func
    def kernel(x: T.Tensor((4, 8), "int32"), out: T.Tensor((2, 4), "int32")):
        with T.Kernel(1):
            shared, reducer = T.alloc_shared((4,), "int32"), T.alloc_reducer((4,), "int32")
            T.clear(shared)
            T.clear(reducer)
            for i, j in T.Parallel(4, 8):
                shared[i] -= x[i, j]
                reducer[i] -= 1
            T.finalize_reducer(reducer, out[1, :])
            T.copy(shared, out[0, :])

    x = torch.randint(100, (4, 8), device=device, dtype=torch.int32)
    assert tilelang.compile(kernel, out_idx=1)(x).tolist() == [(-x.sum(1)).tolist(), [-8] * 4]


#: Each takes a position below 10 and a run-time 3, and gives one of four groups.
GROUPS = {
    "quotient": lambda i, n: i // 3,
    "remainder": lambda i, n: i % 3,
    "run-time quotient": lambda i, n: i // n,
    "clamped": lambda i, n: T.min(i, 3),
    "two digits": lambda i, n: i // 2 % 2 + i % 2,
    "hashed": lambda i, n: (i * 2**30 >> 30) & 1,
}


@pytest.mark.parametrize("name", GROUPS)
def test_updates_through_irregular_indices_are_all_counted(device, name):
    group = GROUPS[name]

    @T.prim_func
    def kernel(x: T.Tensor((10,), "int32"), n: T.int32, out: T.Tensor((3, 4), "int32")):
        with T.Kernel(1, threads=32):
            shared, summed, folded = T.alloc_shared((4,), "int32"), *(T.alloc_fragment((4,), "int32") for _ in "ab")
            for part in (shared, summed, folded):
                T.clear(part)
            for i in T.Parallel(10):
                at = group(i, n)
                shared[at] += x[i]
                summed[at] += x[i]
            for i in T.Parallel(10):
                folded[group(i, 3)] = folded[group(i, 3)] * 2 + x[i]
            for row, part in enumerate([shared, summed, folded]):
                T.copy(part, out[row, :])

    x, sums, folds = torch.randint(1, 99, (10,), dtype=torch.int32), [0] * 4, [0] * 4
    for i, value in enumerate(x.tolist()):
        sums[group(i, 3)] += value
        folds[group(i, 3)] = folds[group(i, 3)] * 2 + value
    assert tilelang.compile(kernel, out_idx=2)(x.to(device), 3).tolist() == [sums, sums, folds]


def test_updates_of_a_tensor_are_all_counted(device):
    @T.prim_func
    def kernel(x: T.Tensor((5, 7), "int32"), n: T.int32, out: T.Tensor((4, 8), "int32")):
        with T.Kernel(1, threads=32):
            turns, total = T.alloc_var("int32", 0), T.alloc_reducer((8,), "int32")
            T.clear(total)
            for i, j in T.Parallel(5, n):
                out[0, j // 3] += x[i, j]
            for i, j, k in T.Parallel(2, 2, 2):
                out[1, i * 3 + j * 2 + k] += x[i, j * 2 + k]
            for i, j in T.Parallel(5, 7):
                turns += 1
                out[2, i] += x[i, j]
                total[i] = total[i] + x[i, j] + 1
            for i, _ in T.Parallel(5, 7):
                total[i] = total[i] + 1 + 2
            T.finalize_reducer(total, out[3, :])

    x, out = torch.randint(1, 99, (5, 7)), torch.zeros(4, 8, dtype=torch.int32, device=device)
    expected = torch.zeros(4, 8).long()
    expected[0].index_add_(0, torch.arange(7) // 3, x.sum(0))
    expected[1, :4] += x[0, :4]
    expected[1, 3:7] += x[1, :4]
    expected[2, :5], expected[3, :5] = x.sum(1), x.sum(1) + 28
    tilelang.compile(kernel)(x.int().to(device), 7, out)
    assert out.tolist() == expected.tolist()


@pytest.mark.parametrize("is_dealt", [False, True])
def test_a_loop_that_looks_at_its_running_totals_takes_turns(device, is_dealt):
    @T.prim_func
    def kernel(x: T.Tensor((5, 7), "int32"), running: T.Tensor((5, 7), "int32"), out: T.Tensor((2, 5), "int32")):
        with T.Kernel(1, threads=32):
            zero = T.get_thread_binding() // 32 if is_dealt else 0
            total, best, scratch = (T.alloc_fragment((size,), "int32") for size in (5, 5, 1))
            T.clear(total)
            T.clear(best)
            for i, j in T.Parallel(5, 7):
                total[i] += x[i, j] + zero
                running[i, j] = total[i]
            for i, j in T.Parallel(5, 7):
                if x[i, j] > best[i]:
                    total[i] = j + zero
                best[i] = T.max(best[i], x[i, j])
            T.copy(total, out[0, :])
            for i in T.Parallel(5):
                scratch[0] = zero
                for j in T.serial(7):
                    scratch[0] += x[i, j]
                out[1, i] = scratch[0]

    x = torch.randperm(35).view(5, 7) + 1
    running, out = tilelang.compile(kernel, out_idx=[1, 2])(x.int().to(device))
    assert running.tolist() == x.cumsum(1).tolist()
    assert out.tolist() == [x.argmax(1).tolist(), x.sum(1).tolist()]


def test_an_inner_loop_adds_to_its_iterations_variable(device):
    @T.prim_func
    def kernel(x: T.Tensor((4, 8), "int32"), out: T.Tensor((2, 4), "int32")):
        with T.Kernel(1, threads=32):
            counts = T.alloc_reducer((4,), "int32")
            T.clear(counts)
            for i in T.Parallel(4):
                total = T.alloc_var("int32", 1)
                for j in T.Parallel(8):
                    total += x[i, j]
                out[0, i] = total
            for j in T.Parallel(8):
                for _ in T.vectorized(3):
                    counts[x[0, j]] += 1
            T.finalize_reducer(counts, out[1, :])

    x = torch.randint(4, (4, 8))
    expected = [(x.sum(1) + 1).tolist(), (3 * x[0].bincount(minlength=4)).tolist()]
    assert tilelang.compile(kernel, out_idx=1)(x.int().to(device)).tolist() == expected


@pytest.mark.parametrize("scope", ["global", "shared", "local.fragment"])
def test_updates_of_several_terms_are_all_counted(device, scope):
    @T.prim_func
    def main(x: T.Tensor((2, 4, 48), T.int32), out: T.Tensor((4,), T.int32)):
        with T.Kernel(1, threads=64):
            totals = T.alloc_buffer((4,), T.int32, scope)
            T.fill(totals, 7)
            for i, j in T.Parallel(4, 48):
                totals[i] = j + totals[i] + x[0, i, j] - x[1, i, j]
            T.copy(totals, out)

    x = torch.randint(0, 100, (2, 4, 48), dtype=torch.int32, device=device)
    assert tilelang.compile(main, out_idx=1)(x).tolist() == (7 + sum(range(48)) + (x[0] - x[1]).sum(1)).tolist()

"""Atomics whose results are unused wait in a table on the CPU. None may be lost, nor seen to be late."""

import pytest
import torch

import kernelc
import kernelc.language as tl

pytestmark = pytest.mark.backends("cpu")


@kernelc.jit
def scatter(values, places, out, n, OP: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    place = tl.load(places + at, at < n, other=-1)
    pointers, value = out + place, tl.load(values + at, at < n)
    if OP == "sum":
        tl.atomic_add(pointers, value, place >= 0)
    else:
        tl.atomic_max(pointers, value, place >= 0)


@pytest.mark.parametrize(
    ("dtype", "op", "block"),
    [(torch.float32, "sum", 200), (torch.float64, "amax", 64), (torch.int32, "amax", 2), (torch.int64, "sum", 8)],
    ids=str,
)
def test_updates_that_hit_and_miss(cpu_threads, dtype, op, block):
    for n, bins in [(1, 1), (700, 5), (60_001, 300), (60_001, 200_000)]:
        values, places = torch.randint(-9, 9, (n,)).to(dtype), torch.randint(bins, (n,))
        # Some stretches are neighbours that start anywhere, and some elements are masked off.
        for start in range(0, n - 90, 250):
            places[start : start + 90] = (places[start] + torch.arange(90)) % bins
        places[torch.rand(n) < 0.05] = -1
        out = torch.randint(-9, 9, (bins,)).to(dtype)
        expected = out.scatter_reduce(0, places[places >= 0], values[places >= 0], op)
        scatter[(kernelc.cdiv(n, block),)](values, places, out, n, op, block)
        assert torch.equal(out, expected)


@kernelc.jit
def add_rows(rows, ids, out, count, cols, pitch, ROWS: tl.constexpr, COLS: tl.constexpr):
    r, c = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, COLS)[None, :]
    tl.atomic_add(out + tl.load(ids + r) * pitch + c, tl.load(rows + r * cols + c, c < cols), c < cols)
    tl.atomic_add(count, 1.0)


@pytest.mark.parametrize(("words", "cols", "pitch"), [(3, 37, 37), (40, 21, 5), (3000, 64, 64)])
def test_rows_that_overlap(cpu_threads, words, cols, pitch):
    rows, ids = torch.randint(-9, 9, (4000, cols)).float(), torch.randint(words, (4000, 1))
    out, count = torch.full((words * pitch + 64,), -0.0), torch.zeros(1)
    expected = out.index_add(0, (ids * pitch + torch.arange(cols)).flatten(), rows.flatten())
    add_rows[(1000,)](rows, ids, out, count, cols, pitch, 4, 64)
    assert torch.equal(out.view(torch.int32), expected.view(torch.int32)) and count == 1000


@kernelc.jit
def add_then(cells, alias, seen, THEN: tl.constexpr, rounds):
    at = tl.program_id(0) * 16 + tl.arange(0, 16)
    if THEN == "loop":
        for _ in range(rounds):
            tl.store(seen + at, tl.load(alias + at))
            tl.atomic_add(cells + at, 5)
    else:
        tl.atomic_add(cells + at, 5)
    if THEN == "load":
        tl.store(seen + at, tl.load(alias + at))
    if THEN == "store":
        tl.store(alias + at, 2)
    if THEN == "another":
        tl.atomic_min(alias + at, 3)


@pytest.mark.parametrize(
    ("then", "cell", "sight"), [("loop", 10, 5), ("load", 5, 5), ("store", 2, 0), ("another", 3, 0)]
)
def test_a_program_sees_its_own_updates(backend, then, cell, sight):
    cells, seen = torch.zeros(2, 800, dtype=torch.int32)
    add_then[(50,)](cells, cells, seen, then, 2)
    assert (cells == cell).all() and (seen == sight).all()


@kernelc.jit
def look_then_count(counter, seen, VOLATILE: tl.constexpr):
    tl.store(seen + tl.program_id(0), tl.load(counter, volatile=True) if VOLATILE else tl.atomic_add(counter, 0))
    tl.atomic_add(counter, 1)


@pytest.mark.parametrize("cpu_threads", [1], indirect=True)
@pytest.mark.parametrize("volatile", [False, True])
def test_a_later_program_that_can_look_sees_them_too(cpu_threads, volatile):
    counter, seen = torch.zeros(1, dtype=torch.int32), torch.empty(100, dtype=torch.int32)
    look_then_count[(100,)](counter, seen, volatile)
    assert seen.tolist() == list(range(100))

"""Loads, stores and atomics through pointers."""

import threading
import time

import pytest
import torch
from tiles import FLOATS, FP8, SIGNED, UNSIGNED, Output, assert_close, name_of, random

import kernelc
import kernelc.language as tl


@kernelc.jit
def copy(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n), at < n)


@pytest.mark.parametrize("dtype", [torch.bool, *SIGNED, UNSIGNED[2], *FLOATS, FP8[0]], ids=name_of)
def test_masked_copy(device, dtype):
    for n, block, skipped in [(1024, 512, 0), (1001, 96, 1)]:
        x, out = random(n + skipped, dtype), Output((n,), dtype, device)
        copy[(kernelc.cdiv(n, block),)](x.to(device)[skipped:], out.tensor, n, block)
        assert_close(out.result(), x[skipped:])


@kernelc.jit
def pad(x, out, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    r, c = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)
    inside, at = (r < rows) & (c < columns), r * COLUMNS + c
    tl.store(out + at, tl.load(x + r * columns + c, inside, cache_modifier=".cg"), eviction_policy="evict_first")
    tl.store(out + ROWS * COLUMNS + at, tl.load(x + r * columns + c, inside, other=-c, eviction_policy="evict_last"))


def test_masked_elements_are_zero_or_other(device):
    x, out = random((5, 11)), Output((2, 6, 16), torch.float32, device)
    pad[(1,)](x.to(device), out.tensor, 5, 11, 6, 16)
    expected = torch.stack([torch.zeros(6, 16), -torch.arange(16.0).expand(6, 16)])
    expected[:, :5, :11] = x
    assert_close(out.result(), expected)


@kernelc.jit
def offset_kinds(x, index, out, N: tl.constexpr):
    i = tl.arange(0, N)
    picks = tl.load(index + i)
    tl.store(out + i, tl.load(x + picks))
    tl.store(N + out + i, tl.load(x + 255 - picks))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.uint32, torch.int64], ids=name_of)
def test_offsets_of_any_integer_type(device, dtype):
    x, index, out = random(256), torch.randint(0, 256, (50,)), Output((2, 50), torch.float32, device)
    offset_kinds[(1,)](x.to(device), index.to(dtype).to(device), out.tensor, 50)
    assert_close(out.result(), torch.stack([x[index], x[255 - index]]))


@kernelc.jit
def pointer_kinds(x, y, out, pick_first):
    i = tl.arange(0, 8)
    tl.store(out + i, tl.load(tl.where(i % 2 == 0, x + i, y + i)))
    tl.store(out + 8 + i, tl.load((x if pick_first else y) + i, volatile=True))
    tl.store(out + 16 + i, tl.load((x.to(tl.int64) + 4 * i).to(x.dtype)))
    tl.store(out + 24 + i, tl.load(x.to(tl.pointer_type(tl.uint8)) + i))
    tl.store(out + 32 + i, x + i < x + 3)


def test_pointers_can_be_chosen_cast_and_compared(device):
    x, y, out = random(8, torch.int32), random(8, torch.int32), Output((5, 8), torch.int32, device)
    pointer_kinds[(1,)](x.to(device), y.to(device), out.tensor, False)
    i = torch.arange(8)
    assert_close(out.result(), torch.stack([x.where(i % 2 == 0, y), y, x, x.view(torch.uint8)[:8], i < 3]).int())


@kernelc.jit
def grid_position(out):
    at = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + tl.program_id(0)
    tl.store(out + at, at * 10 + tl.num_programs(2))


def test_every_program_runs_once(device):
    out = Output((30,), torch.int32, device)
    grid_position[(2, 3, 5)](out.tensor)
    assert_close(out.result(), torch.arange(30, dtype=torch.int32) * 10 + 5)


@kernelc.jit
def reverse_through_memory(x, scratch, out, N: tl.constexpr):
    i = tl.max_contiguous(tl.multiple_of(tl.arange(0, N), N), N)
    tl.assume(tl.program_id(0) == 0)
    tl.store(scratch + i, tl.load(x + i))
    tl.debug_barrier()
    tl.store(out + i, tl.load(scratch + (N - 1 - i)))


def test_a_barrier_orders_accesses(device):
    x, out = random(512), Output((512,), torch.float32, device)
    reverse_through_memory[(1,)](x.to(device), torch.zeros(512, device=device), out.tensor, 512)
    assert_close(out.result(), x.flip(0))


@kernelc.jit
def scatter(x, index, bins, n, update: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    update(bins + tl.load(index + at, at < n), tl.load(x + at, at < n), at < n, sem="relaxed")


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("add", dtype) for dtype in (torch.int32, torch.int64, *FLOATS)]
    + [
        (name, dtype) for name in ("min", "max") for dtype in (torch.int32, torch.float16, torch.float32, torch.float64)
    ],
    ids=name_of,
)
def test_atomics_combine_every_element(device, name, dtype):
    x, index = torch.randint(-4, 5, (150,)).to(dtype), torch.randint(0, 40, (150,))
    start = torch.randint(-4, 5, (40,)).to(dtype)
    bins = start.to(device, copy=True)
    scatter[(4,)](x.to(device), index.to(device), bins, 150, getattr(tl, f"atomic_{name}"), 48)
    assert_close(bins, start.scatter_reduce(0, index, x, "sum" if name == "add" else f"a{name}"))


@kernelc.jit
def old_values(cells, x, out, N: tl.constexpr):
    i = tl.arange(0, N)
    for step, update in enumerate((tl.atomic_xchg, tl.atomic_or, tl.atomic_xor, tl.atomic_and)):
        tl.store(out + step * N + i, update(cells + i, tl.load(x + step * N + i), i != 3))
    tl.store(out + 4 * N + i, tl.atomic_cas(cells + i, tl.where(i % 2 == 0, tl.load(cells + i), 0), 7))


def test_atomics_return_old_values(device):
    start, x, out = random(11, torch.int32), random((4, 11), torch.int32), Output((5, 11), torch.int32, device)
    cells = start.to(device, copy=True)
    old_values[(1,)](cells, x.to(device), out.tensor, 11)
    i = torch.arange(11)
    history = torch.stack([start, x[0], x[0] | x[1], (x[0] | x[1]) ^ x[2], ((x[0] | x[1]) ^ x[2]) & x[3]])
    history[:, 3] = torch.tensor([0, 0, 0, 0, start[3]])
    assert_close(out.result(), history)
    assert_close(cells, history[4].where(i % 2 == 1, 7))


@kernelc.jit
def take_ticket(counter, out):
    tl.store(out + tl.atomic_add(counter, 1) * 200 + tl.arange(0, 200), tl.program_id(0))


def test_a_scalar_atomic_runs_once_and_is_shared(device):
    counter, out = torch.zeros(1, dtype=torch.int32, device=device), Output((6, 200), torch.int32, device)
    take_ticket[(6,)](counter, out.tensor)
    assert counter.item() == 6
    assert_close(out.result().sort(0).values, torch.arange(6, dtype=torch.int32)[:, None].expand(6, 200))


@kernelc.jit
def add_under_lock(lock, total, x):
    i = tl.arange(0, 100)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total + i, tl.load(total + i) + tl.load(x + tl.program_id(0) * 100 + i))
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


def test_a_lock_excludes_other_programs(device):
    x = random((20, 100), torch.int32)
    lock, total = torch.zeros(1, dtype=torch.int32, device=device), torch.zeros(100, dtype=torch.int32, device=device)
    add_under_lock[(20,)](lock, total, x.to(device))
    assert_close(total, x.sum(0).int())


@kernelc.jit
def promises(x, out, start, other):
    tl.multiple_of(start, 4)
    if start > 100:
        tl.multiple_of(other, 4)
    i = tl.arange(0, 512)
    tl.store(out + i, tl.load(x + start + i) + tl.load(x + other + i))


def test_a_promise_holds_only_where_it_is_made(device):
    x, out = random(520), Output((512,), torch.float32, device)
    kernel = promises[(1,)](x.to(device), out.tensor, 4, 3)
    assert_close(out.result(), x[4:516] + x[3:515])
    assert kernel.asm["tile"].count("hint") == 1


@kernelc.jit
def _publish_then_wait(flags):
    tl.store(flags, 1)
    tl.debug_barrier()
    while tl.load(flags + 1, volatile=True) == 0:
        pass
    tl.store(flags, 2)


@pytest.mark.backends("cpu")
def test_a_store_is_visible_after_a_barrier(device):
    flags = torch.tensor([0, 1], dtype=torch.int32)
    _publish_then_wait[(1,)](flags)
    flags.zero_()
    launch = threading.Thread(target=_publish_then_wait[(1,)], args=(flags,))
    launch.start()
    deadline = time.monotonic() + 10
    while flags[0] == 0 and time.monotonic() < deadline:
        time.sleep(0.001)
    seen = flags[0].item()
    flags[1] = 1
    launch.join()
    assert (seen, flags[0].item()) == (1, 2)

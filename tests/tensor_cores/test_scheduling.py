"""Each side of the conditions for the producer warp, its rings, `cp.async`, the grid's order, overlap and ping-pong."""

import pytest
import torch

import kernelc
import kernelc.language as tl
from lowering import GPUS, HOPPER, checked, count, poison, small, tensor_maps

pytestmark = pytest.mark.backends(*HOPPER)


@kernelc.jit
def tile(pointer, index, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return pointer + (index * ROWS + tl.arange(0, ROWS)[:, None]) * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@kernelc.jit
def product(a, b, step, acc):
    return tl.dot(tl.load(tile(a, step, 64, 16)), tl.load(tile(b, step, 16, 16)), acc)


@kernelc.jit
def disturbed(a, b, out, counter, steps, BY: tl.constexpr):
    acc, carried = tl.zeros((64, 16), tl.float32), 0
    for step in range(steps):
        acc = product(a, b, carried if "index" in BY else step, acc)
        carried = (carried * 2 + 1 if BY == "carried index" else tl.max(tl.abs(acc)).to(tl.int32)) % 5
        if BY == "store elsewhere":
            tl.store(counter + step, step)
        elif BY == "relaxed atomic":
            tl.atomic_add(counter, 1, sem="relaxed")
        elif BY == "ordered atomic":
            tl.atomic_add(counter, 1)
        elif BY == "barrier":
            tl.debug_barrier()
        elif BY == "stores to the operands":
            tl.store(tile(a, step + 1, 64, 16), tl.full((64, 16), step, tl.float16))
            tl.store(tile(b, step + 1, 16, 16), tl.full((16, 16), 2, tl.float16))
    tl.store(tile(out, 0, 64, 16), acc)


@pytest.mark.backends(*GPUS)
@pytest.mark.parametrize(
    "by, produced, copied",
    [
        ("store elsewhere", True, True),
        ("relaxed atomic", True, True),
        ("carried index", True, True),
        ("index from the sums", False, False),
        ("ordered atomic", False, False),
        ("barrier", False, False),
        ("stores to the operands", False, False),
    ],
)
def test_what_a_load_may_run_ahead_of(device, backend, by, produced, copied):
    counter = torch.zeros(4, dtype=torch.int32)
    code = checked(device, disturbed, (1,), small(5, 64, 16), small(5, 16, 16), poison(64, 16), counter, 4, by)
    assert bool(tensor_maps(code)) == (produced and backend in HOPPER)
    assert bool(count(code, "copy_async")) == (copied and backend not in HOPPER)


@kernelc.jit
def structured(a, b, out, first, second, flag, SHAPE: tl.constexpr):
    acc = tl.zeros((64, 16), tl.float32)
    if SHAPE == "consecutive":
        for step in range(first):
            acc = product(a, b, step, acc)
        for step in range(second):
            acc = product(a, b, step + 1, acc * 2)
    elif SHAPE == "nested":
        for outer in range(first):
            kept = tl.load(tile(a, outer, 64, 16))
            for step in range(second):
                acc = tl.dot(kept, tl.load(tile(b, step, 16, 16)), acc)
            acc = product(a, b, outer + 1, acc)
    elif SHAPE == "branches":
        for step in range(first + second):
            if step % 2 == flag:
                acc = product(a, b, step, acc)
            elif step > second:
                acc = product(a, b, step + 1, -acc)
            acc = product(a, b, step + 2, acc)
    elif SHAPE == "several users":
        other = acc
        for step in range(first + second):
            x, y = tl.load(tile(a, step, 64, 16)), tl.load(tile(b, step, 16, 16))
            if step != flag:
                acc += tl.sum(x.to(tl.float32), axis=0)[None, :]
            acc, other = tl.dot(x, y, acc), tl.dot(x, y.T, other)
        acc += 3 * other
    elif SHAPE == "tile for the next iteration":
        x = tl.load(tile(a, 0, 64, 16))
        for step in range(first + second):
            acc = tl.dot(x, tl.load(tile(b, step, 16, 16)), acc)
            x = tl.load(tile(a, step + 1, 64, 16))
    elif SHAPE == "operand made before a branch":
        x = tl.load(tile(a, 0, 64, 16))
        for step in range(first + second):
            y, wide = tl.load(tile(b, step, 16, 16)), tl.minimum(tl.abs(acc), 2.0) + 1.0
            if step != flag:
                acc = tl.dot(x, y, acc)
            x = wide.to(tl.float16)
    tl.store(tile(out, tl.program_id(0), 64, 16), acc)


@pytest.mark.backends(*GPUS)
@pytest.mark.parametrize("stages", [2, 3])
@pytest.mark.parametrize(
    "shape",
    [
        "consecutive",
        "nested",
        "branches",
        "several users",
        "tile for the next iteration",
        "operand made before a branch",
    ],
)
def test_rings_through_control_flow(device, backend, shape, stages):
    """The grid gives a simulated block two programs, so each ring is left as the next program needs it."""
    a, b = small(10, 64, 16), small(10, 16, 16)
    for counts in [(0, 0, 0), (1, 0, 0), (0, 1, 1), (1, 1, 0), (3, 4, 1)]:
        code = checked(device, structured, (4,), a, b, poison(256, 16), *counts, shape, num_stages=stages)
    assert count(code, "tensor_load" if backend in HOPPER else "copy_async")


@kernelc.jit
def ordered(a, b, out, counter, steps, WORK: tl.constexpr, EXTRA: tl.constexpr):
    x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    own = (z * tl.num_programs(1) + y) * tl.num_programs(0) + x
    if WORK == "rising":
        steps = x + 1
    elif WORK == "falling":
        steps = steps - y
    acc = tl.zeros((64, 16), tl.float32) + own
    for step in range(steps):
        acc = product(a, b, step, acc)
    if EXTRA == "unused atomic":
        tl.atomic_add(counter + own, 1, sem="relaxed")
    elif EXTRA == "used atomic":
        acc += tl.atomic_add(counter + own, 1, sem="relaxed")
    elif EXTRA == "while":
        while tl.load(counter + own) < 0:
            acc += 1
    elif EXTRA == "assert":
        tl.device_assert(steps > 0)
    tl.store(tile(out, own, 64, 16), acc)


def run_ordered(device, work, extra="", **options):
    tensors = small(3, 64, 16), small(3, 16, 16), poison(12 * 64, 16), torch.arange(12, dtype=torch.int32)
    return checked(device, ordered, (3, 2, 2), *tensors, 3, work, extra, debug=True, **options)


@pytest.mark.parametrize(
    "extra, independent",
    [("", True), ("unused atomic", True), ("used atomic", False), ("while", False), ("assert", False)],
)
def test_only_independent_programs_are_reordered(device, extra, independent):
    assert bool(count(run_ordered(device, "even", extra), "block_count")) == independent
    sorted_code = run_ordered(device, "rising", extra)
    assert not count(sorted_code, "block_count")
    assert (sorted_code != run_ordered(device, "rising", extra, disable="longest-first")) == independent


def test_work_that_falls_along_y_is_in_order_already(device):
    assert not count(run_ordered(device, "falling"), "block_count")


@pytest.mark.parametrize("switch, word", [("tensor-maps", "tensor_load"), ("persistence", "block_count")])
def test_switches(device, switch, word):
    assert count(run_ordered(device, "even"), word)
    assert not count(run_ordered(device, "even", disable=switch), word)


@kernelc.jit
def two_dots(q, k, v, acc, log, steps, BUT: tl.constexpr):
    seen, index, rows = tl.zeros(acc.shape, tl.float32), 1, tl.arange(0, 16)[:, None]
    for step in range(steps):
        left = q + (acc % 2).to(tl.float16) if BUT == "first needs second" else q
        weights = tl.maximum(tl.dot(left, tl.load(tile(k, step, 16, 16))), -1.0).to(tl.float16)
        at = tile(v, index if BUT == "carried address" else step, 16, 16)
        if BUT == "loaded address":
            at = tile(v, tl.load(k + step).to(tl.int32) + 2, 16, 16)
        elif BUT == "carried tile of addresses":
            at, rows = v + rows * 16 + tl.arange(0, 16), (rows * 3 + 1) % 80
        values = tl.load(at, mask=step != 1, other=1.0 if BUT == "filled with ones" else 0.0)
        if BUT == "reads the sum before":
            seen += acc
        acc = tl.dot(weights, values, -acc)
        index = (index * 2 + 1) % 5
        if BUT == "reads the sum after":
            seen += acc
        elif BUT == "values have another use":
            seen += tl.sum(values.to(tl.float32), axis=0)[None, :]
        elif BUT == "writes":
            tl.store(log + step, step)
        elif BUT == "branches" and step == 2:
            seen += 1
    return acc + seen


@kernelc.jit
def chained(q, k, v, out, log, first, second, ROWS: tl.constexpr, BUT: tl.constexpr):
    rows = tl.load(tile(q, 0, ROWS, 16))
    acc = two_dots(rows, k, v, tl.full((ROWS, 16), 1, tl.float32), log, first, BUT)
    if second is not None:
        acc = two_dots(rows, k, v, acc, log, second, BUT)
    tl.store(tile(out, tl.program_id(0), ROWS, 16), acc)


def run_chained(device, first, second=None, but="", warps=4, programs=1, **options):
    rows, log = 16 * warps, poison(5, dtype=torch.int32)
    tensors = small(rows, 16), small(5, 16, 16), small(5, 16, 16), poison(programs * rows, 16), log
    return checked(device, chained, (programs,), *tensors, first, second, rows, but, num_warps=warps, **options)


def overlaps(code):
    """The delayed dot has a copy after the loop."""
    return count(code, "wgmma_commit") == 3


@pytest.mark.parametrize("but", ["", "reads the sum before", "carried address", "loaded address"])
def test_the_second_dot_is_delayed(device, but):
    for steps in (0, 1, 2, 5):
        assert overlaps(run_chained(device, steps, but=but))


@pytest.mark.parametrize(
    "but",
    [
        "first needs second",
        "carried tile of addresses",
        "filled with ones",
        "reads the sum after",
        "values have another use",
        "writes",
        "branches",
    ],
)
def test_the_second_dot_stays(device, but):
    assert not overlaps(run_chained(device, 5, but=but))


def test_overlap_switch(device):
    assert not overlaps(run_chained(device, 5, disable="overlap"))


def test_two_warpgroups_take_turns(device):
    for counts in [(0, 0), (0, 3), (1, 0), (1, 1), (5, 2)]:
        assert count(run_chained(device, *counts, warps=8, programs=4), "barrier_arrive")
    assert not count(run_chained(device, 5, warps=8, disable="ping-pong"), "barrier_arrive")
    assert not count(run_chained(device, 5, warps=4), "barrier_arrive")


@kernelc.jit
def delayed_by_hand(q, k, v, out, steps, BUT: tl.constexpr):
    rows = tl.load(tile(q, 0, 128, 16))
    acc, weights, total = tl.zeros((128, 16), tl.float32), tl.zeros((128, 16), tl.float16), 0.0
    for step in range(steps):
        scores = tl.dot(rows, tl.load(tile(k, step, 16, 16)))
        if BUT == "barrier between the dots":
            total += tl.sum(scores)
        acc = tl.dot(weights, tl.load(tile(v, step, 16, 16)), acc)
        weights = tl.maximum(scores, -1.0).to(tl.float16)
        if BUT == "loop in a branch" and step == 1:
            for inner in range(steps):
                total = total * 2 + inner
    tl.store(tile(out, tl.program_id(0), 128, 16), acc + total)


@pytest.mark.parametrize("but", ["", "barrier between the dots", "loop in a branch"])
def test_what_keeps_warpgroups_from_taking_turns(device, but):
    tensors = small(128, 16), small(3, 16, 16), small(3, 16, 16), poison(4 * 128, 16)
    code = checked(device, delayed_by_hand, (4,), *tensors, 3, but, num_warps=8)
    assert bool(count(code, "barrier_arrive")) == (but == "")


@kernelc.jit
def shared_columns(a, b, out, counter, stride, steps):
    """All programs read the same `b`. Rows of `a` straddle cache lines unless `stride` is a multiple of 64."""
    m, k = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
    acc = tl.zeros((64, 128), tl.float32)
    for step in range(steps):
        acc = tl.dot(tl.load(a + m * stride + step * 64 + k), tl.load(tile(b, step, 64, 128)), acc)
    tl.store(tile(out, tl.program_id(0), 64, 128), acc)
    tl.atomic_add(counter, 1, sem="relaxed")


def run_shared(device, programs, stride=200, steps=3, **options):
    tensors = small(programs * 64, stride), small(3, 64, 128), poison(programs * 64, 128), torch.zeros(1)
    return checked(device, shared_columns, (programs,), *tensors, stride, steps, num_stages=2, **options)


def test_pairs_of_blocks_share_loads(device):
    """With an odd number of programs, one block only keeps the other company."""
    for programs, steps in [(1, 3), (2, 0), (2, 1), (5, 3)]:
        assert count(run_shared(device, programs, steps=steps), "tensor_load_to_pair")
    assert not count(run_shared(device, 2, stride=192), "tensor_load_to_pair")
    assert not count(run_shared(device, 2, disable="multicast"), "tensor_load_to_pair")


@kernelc.jit
def unrolled(a, b, out):
    acc = tl.zeros((64, 64), tl.float32)
    for step in tl.static_range(16):
        acc = tl.dot(tl.load(tile(a, step, 64, 64)), tl.load(tile(b, step, 64, 64)), acc)
    tl.store(tile(out, 0, 64, 64), acc)


def test_a_chain_of_dots_does_not_hold_all_of_its_operands(device):
    checked(device, unrolled, (1,), small(16, 64, 64), small(16, 64, 64), poison(64, 64))


@kernelc.jit
def dequantised(a, b, out, steps, N: tl.constexpr, HOW: tl.constexpr):
    acc = tl.zeros((32, N), tl.float32)
    for step in range(steps):
        x, w = tl.load(tile(a, step, 32, 32)), tl.load(tile(b, step, 32, N))
        if HOW != "loaded":
            w = (w * 2).to(x.dtype)
        if HOW == "both computed":
            x = -x
        acc = tl.dot(x, w, acc)
    tl.store(tile(out, 0, 32, N), acc)


@pytest.mark.backends(*HOPPER)
@pytest.mark.parametrize(
    "dtypes, n, how, disable, swapped",
    [
        ((torch.float16, torch.int8), 64, None, "", True),
        ((torch.float16, torch.int8), 192, None, "", True),
        ((torch.float32, torch.float32), 64, "loaded", "", True),
        ((torch.float16, torch.float16), 64, "loaded", "", False),
        ((torch.float16, torch.int8), 32, None, "", False),
        ((torch.float16, torch.int8), 64, "both computed", "", False),
        ((torch.float16, torch.int8), 64, None, "swap-operands", False),
    ],
    ids=str,
)
def test_a_second_operand_in_registers_becomes_the_first(device, dtypes, n, how, disable, swapped):
    tensors = small(3, 32, 32, dtype=dtypes[0]), small(3, 32, n, dtype=dtypes[1]), poison(32, n)
    # With 32 rows, only the transposed product is a wgmma.
    assert bool(count(checked(device, dequantised, (1,), *tensors, 3, n, how, disable=disable), "wgmma")) == swapped


@kernelc.jit
def gradients(q, k, v, out, steps, HOW: tl.constexpr):
    own, acc = tl.load(tile(q, 0, 64, 16)), tl.zeros((64, 16), tl.float32)
    for step in range(steps):
        keys = tl.load(tile(k, step, 16, 16))
        weights = tl.abs(tl.dot(own, keys))
        if HOW == "store between":
            tl.store(tile(v, step, 16, 16), keys)
        values = tl.load(tile(v, step, 16, 16))
        second = tl.dot(weights.to(tl.float16) if HOW == "needs the first" else own, values)
        acc += weights * second
    tl.store(tile(out, 0, 64, 16), acc)


@pytest.mark.backends(*HOPPER)
@pytest.mark.parametrize(
    "how, disable, together",
    [(None, "", True), ("store between", "", False), ("needs the first", "", False), (None, "hoist-dots", False)],
)
def test_independent_dots_start_together(device, how, disable, together):
    tensors = small(64, 16), small(3, 16, 16), small(3, 16, 16), poison(64, 16)
    code = checked(device, gradients, (1,), *tensors, 3, how, disable=disable)
    assert (code.rindex("wgmma_commit") < code.index("fabs")) == together


@kernelc.jit
def beside_tiles(a, b, x, out, steps, HELD: tl.constexpr):
    acc, held = tl.zeros((64, 64), tl.float32), ()
    for index in tl.static_range(HELD):
        held += (tl.load(tile(x, index, 64, 64)),)
    for step in range(steps):
        acc = tl.dot(tl.load(tile(a, step, 64, 16)), tl.load(tile(b, step, 16, 64)), acc)
    for index in tl.static_range(HELD):
        acc = acc * 2 + held[index]
    tl.store(tile(out, 0, 64, 64), acc)


@pytest.mark.parametrize("held, exchanges", [(1, False), (4, True)])
def test_the_producer_gives_up_registers_for_other_tiles_too(device, held, exchanges):
    arguments = small(3, 64, 16), small(3, 16, 64), small(4, 64, 64, dtype=torch.float32), poison(64, 64), 3, held
    assert bool(count(checked(device, beside_tiles, (1,), *arguments), "set_registers")) == exchanges

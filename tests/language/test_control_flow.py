"""Branches, loops and early exits. The reference is the same function, run by Python on integers."""

import itertools
from random import Random
from typing import NamedTuple

import pytest
import torch
from tiles import Output, assert_close, check, random

import kernelc
import kernelc.language as tl

ARGUMENTS = list(itertools.product(range(-2, 9), range(-1, 6)))
FUNCTIONS = []


def case(function):
    FUNCTIONS.append(kernelc.jit(function))
    return FUNCTIONS[-1]


@case
def branches(a, b):
    total = 1
    if a > b:
        total, extra = a, 2
    elif a == 0:
        extra = b
    else:
        extra = 3 if b > 2 else a * 4
    return total * 100 + extra


@case
def early_returns(a, b):
    if a < 0:
        return -1
    if b > 2:
        if a > 5:
            return a * b
        a += 10
    elif b == 0:
        return 77
    return a + b


@case
def every_kind_of_range(a, b):
    total = 0
    for i in range(a):
        total = total * 3 + i
    for i in range(b, a, 2):
        total += i * i
    for i in range(a, b, -3):
        total -= i
    for i in range(a, 4, b * 2 - 3):
        total = total * 2 + i
    return total


@case
def nested_loops(a, b):
    previous, current = 0, 1
    for i in range(a):
        j = 0
        while j < b and j <= i:
            previous, current = current, (previous + current) % 1009
            j += 1
    return current


@case
def break_and_continue(a, b):
    total = 0
    for i in range(10):
        if i == b:
            continue
        square = i * i
        if square > a * 5:
            total += 1000
            break
        total += square
    return total


@case
def exits_under_branches(a, b):
    total = 0
    for i in range(8):
        if i > b:
            if (i + a) % 3 == 0:
                continue
            if i > a:
                break
            step = 2
        else:
            step = 5
        total = total * 2 + step
    return total


@case
def return_from_inner_loop(a, b):
    visited = 0
    for i in range(a):
        for j in range(5):
            if j > i:
                break
            if i * j == b * 4 + 1:
                return visited
            visited += 1
        visited += 100
    return -visited


@case
def endless_loops(a, b):
    while True:
        a += 3
        if a % 4 == 0:
            break
    while True:
        if a + b > 20:
            return a * 10 + b
        b += 2


@case
def exits_from_unrolled_loops(a, b):
    total = 0
    for i in (0, 1, 2, 3, 4):
        if i == b:
            continue
        if i == a:
            break
        if total == a + 5:
            return -i
        total += i + 1
    return total * 10 + i


@case
def exits_of_both_kinds_of_loop(a, b):
    total = 0
    while total < 40:
        for step in (1, 2, 3):
            if step == b:
                break
            total += step
        total += 1
        if total % 7 == a:
            continue
        total += 4
    return total


@case
def only_some_iterations_end(a, b):
    for i in range(a):
        if i >= b:
            return i
        else:
            a += 1
            continue
    for _ in range(b):
        return 50
    return a


@kernelc.jit
def for_each_pair(function: tl.constexpr, arguments, out):
    at = tl.program_id(0)
    tl.store(out + at, function(tl.load(arguments + 2 * at), tl.load(arguments + 2 * at + 1)))


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_control_flow_is_pythons(device, function):
    out = Output((len(ARGUMENTS),), torch.int32, device)
    for_each_pair[(len(ARGUMENTS),)](function, torch.tensor(ARGUMENTS, dtype=torch.int32, device=device), out.tensor)
    assert out.result().tolist() == [function.fn(a, b) for a, b in ARGUMENTS]


@kernelc.jit
def double_until(x, limit):
    steps = 0
    for _ in range(100):
        if tl.sum(x) > limit:
            break
        x = x * 2 if steps % 2 == 0 else x + tl.max(x, 0)
        steps += 1
    return x, steps


def test_tiles_are_carried_through_exits(device):
    x = torch.randint(1, 5, (5, 13), dtype=torch.int32)
    expected, steps = x, 0
    while expected.sum() <= 5000:
        expected, steps = expected * 2 if steps % 2 == 0 else expected + expected.amax(0), steps + 1
    check(device, double_until, [x, torch.tensor(5000)], [expected, torch.tensor(steps).int()])


@kernelc.jit
def store_until(out, stop, ENABLED: tl.constexpr):
    row = tl.program_id(0)
    if ENABLED:  # noqa: SIM102
        if row == 1:
            return
    for column in range(4):
        if column == stop:
            return
        tl.store(out + row * 5 + column, 1)
    tl.store(out + row * 5 + 4, 1)


@pytest.mark.parametrize(("stop", "stored"), [(2, 2), (9, 5)])
def test_a_return_ends_the_kernel(device, stop, stored):
    out = torch.zeros(3, 5, device=device)
    store_until[(3,)](out, stop, True)
    assert out.sum(1).tolist() == [stored, 0, stored]


@kernelc.jit
def count_tests(counter):
    while tl.atomic_add(counter, 1) < 10:
        if tl.atomic_add(counter, 0) == 3:
            break


def test_the_test_does_not_run_after_a_break(device):
    counter = torch.zeros(1, dtype=torch.int32, device=device)
    count_tests[(1,)](counter)
    assert counter.item() == 3


@kernelc.jit
def wide_ranges(start, small):
    total = start * 0
    for i in tl.range(start, start + 10, 3, num_stages=2, loop_unroll_factor=2):
        total += i
    for i in range(small, -1, -1):
        total += i
    for i in range(2**31 - 3, 2**31 - 1, 5):
        total += i
    return total


def test_ranges_do_not_overflow(device):
    inputs = [torch.tensor(2**40), torch.tensor(4, dtype=torch.uint32)]
    check(device, wide_ranges, inputs, torch.tensor(4 * 2**40 + 18 + 10 + 2**31 - 3))


@kernelc.jit
def halve(x, times: tl.constexpr):
    if times == 0:
        return x
    return halve(x * 0.5, times - 1)


@kernelc.jit
def compile_time(x, count: tl.constexpr, bias: tl.constexpr = None):
    if bias is not None:
        x += no_such_name  # noqa: F821
        raise NotImplementedError
    for _ in range(3):
        if bias is not None:
            count = 0
        x += tl.arange(0, count)
    for _ in range(2):
        count -= 1
    return halve(x, 2), count


def test_untaken_branches_are_not_compiled(device):
    x = torch.randint(0, 9, (6,)).float()
    check(device, compile_time, [x], [(x + 3 * torch.arange(6)) / 4, torch.tensor(4).int()], 6)


class Moments(NamedTuple):
    total: object
    squares: object


@tl.core._aggregate
class Scaler:
    factor: tl.tensor
    shift: tl.constexpr

    def __init__(self, factor, shift):
        self.factor = factor
        self.shift = tl.constexpr(shift)

    @kernelc.jit
    def apply(self, x):
        return x * self.factor + self.shift


@kernelc.constexpr_function
def digits(number):
    return [int(digit) for digit in str(number)]


SHIFT = tl.constexpr(3)


@kernelc.jit
def structures(x, count):
    moments, scaler = Moments(x * 0, x * 0), Scaler(count, SHIFT)
    for i in range(count):
        if i != 1:
            moments = Moments(total=moments.total + x, squares=moments[1] + x * x)
        scaler = Scaler(scaler.factor + 1, SHIFT)
    weighted = sum(digit * x for digit in digits(207) if digit)
    return *moments, scaler.apply(x), weighted


def test_tuples_and_aggregates_are_carried(device):
    x = random(10, torch.int32)
    check(device, structures, [x, torch.tensor(4).int()], [3 * x, 3 * x * x, 8 * x + 3, 9 * x])


@kernelc.jit
def plain(x, n):
    if tl.program_id(0) >= n:
        return
    total, unchanged = 0.0, tl.load(x)
    for i in range(n):
        total += tl.load(x + i) * unchanged
    tl.store(x, total)


def test_plain_control_flow_stays_plain():
    x = torch.tensor([2.0, 3.0, 4.0])
    text = plain[(1,)](x, 3).asm["source"]
    assert_close(x[0], torch.tensor(18.0))
    assert (text.count(" if "), text.count(" for "), text.count(" while ")) == (1, 1, 0)
    assert next(line for line in text.splitlines() if " for " in line).count("f32") == 2


def random_block(rng, depth, in_loop):
    """Lines of a random function of `a` and `b`, in which every loop ends and every name is assigned before use."""
    lines = []
    for _ in range(rng.randint(1, 3)):
        x, y = rng.choice("abt"), rng.choice("abt")
        test, kind = f"({x} + {y} * 2) % {rng.randint(2, 5)} == 0", rng.randrange(10 if depth else 4)
        if kind < 2:
            lines.append(f"{x} = ({x} * 3 + {y} + {rng.randrange(9)}) & 255")
        elif kind < 4:
            exits = [f"return {x} + 256 * {rng.randrange(9)}", *["break", "continue"] * 2 * in_loop]
            lines += [rng.choice(exits)] if rng.random() < 0.1 else [f"if {test}:", f"    {rng.choice(exits)}"]
        elif kind < 7:
            lines += [f"if {test}:", *indented(random_block(rng, depth - 1, in_loop))]
            lines += ["else:", *indented(random_block(rng, depth - 1, in_loop))] * (kind > 4)
        else:
            index = f"{'ijk'[kind - 7]}{depth}"
            heads = [
                [f"for {index} in range({x} & 3):"],
                [f"for {index} in (1, 2):"],
                [f"{index} = 0", f"while {index} < ({y} & 3):", f"    {index} += 1"],
            ]
            lines += [*heads[kind - 7], *indented([f"t += {index}", *random_block(rng, depth - 1, True)])]
    return lines


def indented(lines):
    return [f"    {line}" for line in lines]


@pytest.mark.backends("interpreter")
@pytest.mark.parametrize("seed", range(40))
def test_random_control_flow_is_pythons(device, seed):
    body = ["a &= 15", "b &= 15", "t = 0", *random_block(Random(seed), 3, False), "return (a * 256 + b) * 999 + t"]
    function, reference = kernelc.jit(branches.fn), {}
    function.src = "\n".join(["def branches(a, b):", *indented(body)])
    exec(function.src, reference)
    out = Output((len(ARGUMENTS),), torch.int32, device)
    for_each_pair[(len(ARGUMENTS),)](function, torch.tensor(ARGUMENTS, dtype=torch.int32, device=device), out.tensor)
    assert out.result().tolist() == [reference["branches"](a, b) for a, b in ARGUMENTS], function.src


@kernelc.jit
def by_cases(x, case):
    if case == 0:
        return x + 1, case
    elif case == 1:
        return x * 2, case + 5
    for step in range(case):
        if step == 2:
            return -x, step


@kernelc.jit
def by_loaded_case(x, case):
    return by_cases(x, case.item())


def test_a_function_may_end_without_its_result(backend, device):
    x = random(8)
    for case, tile, number in [(0, x + 1, 0), (1, x * 2, 6), (3, -x, 2), (2, x * 0, 0)]:
        inputs, expected = [x, torch.tensor([case]).int()], [tile, torch.tensor(number).int()]
        if case == 2 and backend == "checked":
            with pytest.raises(kernelc.errors.ExecutionError, match="`by_cases` ended without returning a value"):
                check(device, by_loaded_case, inputs, expected)
        else:
            check(device, by_loaded_case, inputs, expected)

"""Python's lists, dicts and objects as holders of a TileLang kernel's values."""

from types import SimpleNamespace
from typing import NamedTuple

import pytest
import torch
from test_tilelang_tracing import run

import kernelc.tilelang as tilelang
import kernelc.tilelang.language as T
from kernelc.errors import CompilationError


def test_variables_in_containers_are_stored_to(device):
    @T.macro
    def bumped(value):
        value += 100
        return value

    @T.macro
    def body(out):
        sums = [T.alloc_var("int32", at) for at in range(2)]
        named, state = {"last": T.alloc_var("int32", 0)}, SimpleNamespace(count=T.alloc_var("int32", 0))
        for i in range(4):
            sums[0] += i
            sums[1] = sums[1] * 2
            if i % 2 == 0:
                named["last"] = i
                state.count += 1
        for _ in (0, 1):
            for total in sums:
                total += 1
        out[4] = bumped(sums[0])
        out[0], out[1], out[2], out[3] = sums[0], sums[1], named["last"], state.count

    assert run(body, device, count=5) == [8, 18, 2, 2, 108]


@T.macro
def item_in_a_branch(out):
    scale = [1]
    if out[0] > 0:
        scale[0] = 2
    out[0] = scale[0]


@T.macro
def item_read_by_the_other_arm(out):
    scale = {"x": 1}
    if out[0] > 0:
        scale["x"] = 2
    else:
        out[0] = scale["x"]


@T.macro
def attribute_in_a_loop(out):
    state = SimpleNamespace(count=0)
    for _ in range(4):
        state.count += 1
    out[0] = state.count


@pytest.mark.parametrize("body", [item_in_a_branch, item_read_by_the_other_arm, attribute_in_a_loop])
def test_a_value_that_depends_on_the_path_cannot_be_read(body):
    with pytest.raises(CompilationError, match=r"containers.py:\d+:\d+: `s\w+.+` has no value here.*T.alloc_var"):
        run(body, "cpu")


def test_plain_values_in_containers_are_replaced(device):
    @T.macro
    def body(out):
        v = T.alloc_var("int32", 5)
        items = [v, 1]
        items[0] = 7
        for i in range(2):
            items[1] = i + 10
            out[i] = items[1]
        items[1] = 3
        out[2] = 100 * v + 10 * items[0] + items[1]

    assert run(body, device, count=3) == [10, 11, 573]


def test_atomics_in_a_list_run_once_and_keys_can_be_tested(device):
    @T.macro
    def body(out):
        old = [T.atomic_add(out[at], 1, return_prev=True) for at in range(2)]
        out[2] = old[0] + old[0] + 10 * (out[1] in {1: "one"})

    assert run(body, device, count=3) == [1, 1, 10]


class Pair(NamedTuple):
    first: T.PrimExpr
    second: T.PrimExpr


def test_a_named_tuple_is_a_snapshot_as_a_tuple_is(device):
    @T.macro
    def body(out):
        out[0] = 1
        old = Pair(out[0], out[1])
        out[0] = old.second
        out[1] = old.first

    assert run(body, device, count=2) == [0, 1]


def test_an_element_that_is_bound_outside_the_kernel_must_not_change(device):
    @tilelang.jit
    def program(changes):
        @T.prim_func
        def main(x: T.Tensor((1,), T.int32), out: T.Tensor((1,), T.int32)):
            doubled = x[0] * 2
            with T.Kernel(1, threads=1):
                if changes:
                    x[0] = 5
                out[0] = doubled

        return main

    x, out = torch.tensor([[3], [-1]], dtype=torch.int32, device=device)
    program(False)(x, out)
    assert out.item() == 6
    with pytest.raises(CompilationError, match=r"(?s)changes `x`.*doubled = x\[0\] \* 2"):
        program(True)(x, out)

"""Addresses and the order of accesses: long tensors, tensors at addresses, and where barriers go."""

import pytest
import torch

import kernelc.tilelang as tilelang
import kernelc.tilelang.language as T
from kernelc.errors import ExecutionError


@pytest.mark.backends("cpu", "sm_90")
@pytest.mark.parametrize("n", [2**31 + 2**29, T.dynamic("n", "int64")], ids=["constant", "dynamic"])
def test_an_index_into_a_long_axis_does_not_wrap(device, n):
    step = 2**29

    @T.prim_func
    def kernel(x: T.Tensor((n,), "int8"), out: T.Tensor((5, 16), "int8")):
        with T.Kernel(5) as block:
            start, tile = block * step, T.alloc_fragment((16,), "int8")
            T.copy(x[start : start + 16], tile)
            T.copy(tile, out[block, :])
            for i in T.Parallel(16):
                if start + i < n - 8 - step:
                    x[start + i] = 1
                else:
                    x[block * step + i] = 2

    # Only the pages that are touched take memory.
    x = torch.empty(5 * step, dtype=torch.int8)
    starts, values = x.view(5, step)[:, :16], torch.randint(3, 99, (5, 16), dtype=torch.int8)
    starts.copy_(values)
    assert torch.equal(tilelang.compile(kernel, out_idx=1)(x), values)
    assert starts.tolist() == [[1] * 16] * 4 + [[2] * 16]


@pytest.mark.backends("cpu")
def test_a_product_of_sizes_that_overflows_is_refused(device):
    m, n = T.dynamic("m, n")

    @T.prim_func
    def kernel(x: T.Tensor((m, n), "int8")):
        with T.Kernel(1):
            T.reshape(x, (m * n,))[0] = 1

    compiled, small = tilelang.compile(kernel), torch.zeros(2, 2, dtype=torch.int8)
    compiled(small)
    assert small.tolist() == [[1, 0], [0, 0]]
    with pytest.raises((ValueError, ExecutionError), match=r"\(m \* n\) of `x` fits int32"):
        compiled(torch.empty(2**16, 2**15, dtype=torch.int8))


def test_a_tensor_at_an_address_has_run_time_extents_and_may_be_absent(device):
    @T.prim_func
    def kernel(table: T.Tensor((2,), T.ptr), sizes: T.Tensor((2,), "int32"), out: T.Tensor((2, 4), "int32")):
        with T.Kernel(2) as block:
            address = table[block]
            x = T.make_tensor(address, (2, sizes[0], sizes[1]), "int32")
            for i in T.Parallel(4):
                is_there = T.cast(address, "int64") != 0
                out[block, i] = T.cast(is_there and x[1, 2, i] > 21, "int32") + 2 * (not is_there or x[0, 0, i] > 0)

    x = torch.arange(24, device=device, dtype=torch.int32)
    table, sizes = torch.tensor([x.data_ptr(), 0], device=device), torch.tensor([3, 4], device=device).int()
    assert tilelang.compile(kernel, out_idx=2)(table, sizes).tolist() == [[0, 2, 3, 3], [2, 2, 2, 2]]


def test_and_reads_its_second_operand_only_where_the_first_holds(device):
    @T.prim_func
    def kernel(x: T.Tensor((16,)), out: T.Tensor((2, 16), "bool")):
        with T.Kernel(1):
            tile = T.alloc_shared((16,), "float32")
            T.copy(x, tile)
            for i in T.Parallel(16):
                out[0, i], out[1, i] = False, i == 0 or tile[i - 1] < tile[i]
                if i < 15 and tile[i + 1] > tile[i]:
                    out[0, i] = True

    x = torch.randn(16, device=device)
    rises = (x[1:] > x[:-1]).tolist()
    assert tilelang.compile(kernel, out_idx=1)(x).tolist() == [[*rises, False], [True, *rises]]


@T.macro
def adds_twice(x, y, me):
    T.atomic_add(x[me], 1)
    T.atomic_add(x[me], 2)


@T.macro
def adds_then_takes_the_greater(x, y, me):
    T.atomic_add(x[me], 1)
    T.atomic_max(x[me], 2)


@T.macro
def stores_then_loads_atomically(x, y, me):
    T.atomic_store(x[me], 1, memory_order="relaxed")
    y[me] = T.atomic_load(x[me], memory_order="relaxed")


@T.macro
def releases_its_store(x, y, me):
    y[me] = 1
    T.atomic_add(x[0], 1, memory_order="release")


@T.macro
def acquires_before_its_load(x, y, me):
    if T.atomic_load(x[0], memory_order="acquire") > 0:
        y[me] += 1


@T.macro
def names_one_address_twice(x, y, me):
    address = T.cast(x[0], "int64")
    T.make_tensor(address, (64,), "int32")[me] = 1
    y[me] = T.make_tensor(address, (64,), "int32")[me]


@T.macro
def stores_vectors_side_by_side(x, y, me):
    for k in range(y[0]):
        for lane in T.vectorized(4):
            x[me * 64 + k * 4 + lane] = k


@T.macro
def stores_vectors_that_overlap(x, y, me):
    for k in range(y[0]):
        for lane in T.vectorized(4):
            x[me * 64 + k + lane] = k


@pytest.mark.parametrize(
    ("body", "barriers"),
    [
        (adds_twice, 0),
        (adds_then_takes_the_greater, 1),
        (stores_then_loads_atomically, 1),
        (releases_its_store, 1),
        (acquires_before_its_load, 2),
        (names_one_address_twice, 1),
        (stores_vectors_side_by_side, 0),
        (stores_vectors_that_overlap, 1),
    ],
)
def test_a_barrier_keeps_a_threads_own_accesses_in_order(body, barriers):
    """The simulator's fixed schedule would hide a missing barrier, so this counts them."""

    @T.prim_func
    def kernel(x: T.Tensor((4096,), "int32"), y: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            body(x, y, T.get_thread_binding())

    assert [line.split()[0] for line in kernel.script().splitlines() if line].count("barrier") == barriers


def test_an_atomic_adds_a_variable_to_each_element_of_a_slice(device):
    @T.prim_func
    def kernel(out: T.Tensor((2, 8), "int32")):
        with T.Kernel(1):
            step = T.alloc_var("int32", 5)
            T.atomic_add(out[0, :], step)

    out = torch.ones(2, 8, device=device, dtype=torch.int32)
    tilelang.compile(kernel)(out)
    assert out.tolist() == [[6] * 8, [1] * 8]

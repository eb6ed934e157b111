"""Checked mode finds each kind of mistake, says where it is, and leaves correct kernels alone."""

import contextlib
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import kernelc
import kernelc.language as tl
import kernelc.tilelang.language as T
from kernelc import knobs, tilelang
from kernelc.errors import ExecutionError


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    with knobs.runtime.scope():
        knobs.runtime.check = True
        yield request.param


@kernelc.jit
def copy(source, target, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(source + offsets, offsets < n)
    tl.store(target + offsets, values, offsets < n)


def test_an_overrun_names_the_line_argument_program_and_index(place):
    source, target = torch.randn(40, device=place), torch.zeros(100, device=place)
    copy[(3,)](source, target[:40], 40, 16)
    assert torch.equal(target[:40], source) and not target[40:].any()
    with pytest.raises(ExecutionError) as caught:
        copy[(3,)](source, target[:37], 40, 16)
    expected = (
        "out-of-bounds store: element 37 of `target`, which spans 37 elements, at index [5], in program (2, 0, 0)"
    )
    assert caught.value.error_message == expected
    assert "tl.store(target + offsets" in str(caught.value)


def test_an_overrun_into_another_argument_is_still_one(place):
    both = torch.zeros(64, device=place)
    with pytest.raises(ExecutionError, match="element 32 of `source`"):
        copy[(1,)](both[:32], both[32:], 33, 64)


def test_a_numpy_view_spans_its_own_elements(place):
    data = np.arange(10, dtype=np.float32)
    with pytest.raises(ExecutionError, match="element 1 of `source`"):
        copy[(1,)](data[5::-1], np.zeros(4, np.float32), 4, 4)


def test_a_wrapped_offset_is_found_though_it_lands_inside(place):
    @kernelc.jit
    def read(data, out, stride):
        pointers = data + tl.arange(0, 2)
        for _ in range(2):
            pointers += tl.program_id(0) * stride * stride
        tl.store(out + 2 * tl.program_id(0) + tl.arange(0, 2), tl.load(pointers))

    with pytest.raises(ExecutionError, match=f"32-bit offset wrapped.* element 0 of `data` instead of element {2**33}"):
        read[(2,)](torch.zeros(2, device=place), torch.zeros(4, device=place), 2**16)


def test_a_hash_may_wrap(place):
    @kernelc.jit
    def lookup(table, out):
        keys = tl.arange(0, 8)
        tl.store(out + keys, tl.load(table + (keys * 1640531527 & 7)))

    out = torch.zeros(8, dtype=torch.int64, device=place)
    lookup[(1,)](torch.arange(8, device=place), out)
    assert out.tolist() == [key * 1640531527 & 7 for key in range(8)]


@kernelc.jit
def accumulate(total, lock, SEM: tl.constexpr):
    if SEM is not None:
        while tl.atomic_cas(lock, 0, 1, sem=SEM) == 1:
            pass
    tl.store(total, tl.load(total) + 1)
    if SEM is not None:
        tl.atomic_xchg(lock, 0, sem=SEM)


@pytest.mark.parametrize("sem", [None, "relaxed", "acq_rel"])
def test_programs_race_unless_a_lock_orders_them(place, sem):
    total, lock = torch.zeros(1, device=place), torch.zeros(1, dtype=torch.int32, device=place)
    if sem == "acq_rel":
        accumulate[(5,)](total, lock, sem)
        assert total.item() == 5
        return
    with pytest.raises(
        ExecutionError, match=r"data race on element 0 of `total`.* by program \(0, 0, 0\).*\(1, 0, 0\)"
    ):
        accumulate[(5,)](total, lock, sem)


def test_an_overlapping_shift_races_but_equal_stores_do_not(place):
    data = torch.arange(33.0, device=place)
    with pytest.raises(ExecutionError, match="data race on element 16 of `source`"):
        copy[(2,)](data[:32], data[1:], 32, 16)

    @kernelc.jit
    def flag(out):
        tl.store(out, 7.0)

    flag[(4,)](data)
    assert data[0] == 7


@pytest.mark.parametrize("sem", ["relaxed", "acq_rel"])
def test_one_program_cannot_clear_what_all_add_to(place, sem):
    @kernelc.jit
    def split_sum(total, SEM: tl.constexpr):
        at = tl.arange(0, 4)
        tl.store(total + at, 0.0, (tl.program_id(0) == 0) & (at == 2))
        tl.atomic_add(total + at, 1.0, sem=SEM)

    with pytest.raises(ExecutionError, match=r"element 2 of `total`: nothing orders this atomic and the store"):
        split_sum[(2,)](torch.zeros(4, device=place), sem)


def test_an_equal_store_does_not_excuse_a_different_one(place):
    @kernelc.jit
    def twice(out):
        tl.store(out, 1.0)
        tl.store(out, 2.0, tl.program_id(0) == 1)

    with pytest.raises(ExecutionError, match=r"this store and the store on line \d+ by program \(0, 0, 0\)"):
        twice[(2,)](torch.zeros(1, device=place))


def test_the_last_program_to_arrive_may_read_all_and_reset_the_counter(place):
    @kernelc.jit
    def total(parts, counter, out):
        tl.store(parts + tl.program_id(0), tl.program_id(0))
        if tl.atomic_add(counter, 1) == 3:
            tl.store(out, tl.sum(tl.load(parts + tl.arange(0, 4))))
            tl.store(counter, 0)

    parts, counter, out = torch.zeros(3, 4, dtype=torch.int32, device=place)
    total[(4,)](parts, counter, out)
    assert (out[0], counter[0]) == (6, 0)


def test_a_grid_has_the_limits_of_compiled_code(place):
    data = torch.zeros(1, device=place)
    with pytest.raises(ValueError, match="axis 1 of the grid"):
        copy[(1, 2**31 if place == "cpu" else 65_536)](data, data, 2, 2)


def test_a_tensor_spans_no_more_than_its_storage(place):
    data = torch.zeros(8, device=place)
    data.untyped_storage().resize_(16)
    with pytest.raises(ExecutionError, match="element 4 of `source`, which spans 4"):
        copy[(1,)](data, torch.zeros(8, device=place), 8, 8)


def test_a_wrapper_without_a_shape_is_accepted(place):
    data, out = torch.ones(4, device=place), torch.zeros(8, device=place)
    wrapper = SimpleNamespace(**{name: getattr(data, name) for name in ("data_ptr", "dtype", "device", "element_size")})
    wrapper.stride = data.stride
    copy[(1,)](wrapper, out, 4, 8)
    assert out.sum() == 4


@kernelc.jit
def promise(out, start, limit, below):
    tl.assume(limit > 0)
    offsets = tl.multiple_of(start + tl.arange(0, 8), 8)
    tl.device_assert(offsets < below, "too far")
    tl.store(out + offsets, 1.0)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ((4, 2, 99), "4 is not a multiple of 8"),
        ((8, 0, 99), "assumption is false"),
        ((8, 2, 13), r"assertion failed: too far, at index \[5\]"),
    ],
)
def test_promises_and_assertions_are_enforced(place, arguments, message):
    out = torch.zeros(16, device=place)
    promise[(1,)](out, 8, 2, 99)
    assert out.sum() == 8
    with pytest.raises(ExecutionError, match=message):
        promise[(1,)](out, *arguments)


@kernelc.jit
def promise_runs(indices, out, hint: tl.constexpr):
    at = tl.arange(0, 2)[:, None] * 4 + tl.arange(0, 4)
    tl.store(out + at, hint(tl.load(indices + at), [1, 4]))


@pytest.mark.parametrize(
    "hint, row, message",
    [
        (tl.max_contiguous, [4, 5, 6, 7], None),
        (tl.max_contiguous, [4, 5, 0, 1], None),
        (tl.max_contiguous, [4, 5, 5, 5], None),
        (tl.max_contiguous, [4, 5, 7, 8], r"7 follows 5, so these 4 values are not consecutive.* index \[1, 2\]"),
        (tl.max_constancy, [4, 4, 4, 4], None),
        (tl.max_constancy, [4, 4, 0, 0], None),
        (tl.max_constancy, [4, 4, 4, 5], r"5 follows 4, so these 4 values are not equal.* index \[1, 3\]"),
    ],
)
def test_a_promised_run_may_end_early_but_not_skip(place, hint, row, message):
    indices, out = torch.tensor([[0] * 4, row], device=place), torch.zeros(2, 4, dtype=torch.int64, device=place)
    with pytest.raises(ExecutionError, match=message) if message else contextlib.nullcontext():
        promise_runs[(1,)](indices, out, hint)
        assert torch.equal(out, indices)


def test_loaded_pointers_keep_to_their_allocation(place):
    @kernelc.jit
    def follow(table, out, n):
        data = tl.load(table).to(tl.pointer_type(tl.float32))
        tl.store(out, tl.sum(tl.load(data + tl.arange(0, 16), tl.arange(0, 16) < n)))

    data, out = torch.ones(10, device=place), torch.zeros(1, device=place)
    table = torch.tensor([data.data_ptr(), 64], device=place)
    _without_memory = torch._efficientzerotensor(3, device=place), torch.eye(2, device=place).to_sparse()
    follow[(1,)](table, out, 10)
    assert out.item() == 10
    with pytest.raises(ExecutionError, match="element 10 of the allocation"):
        follow[(1,)](table, out, 11)
    with pytest.raises(ExecutionError, match="0x40 is in no live allocation"):
        follow[(1,)](table[1:], out, 2)


def test_a_store_through_a_loaded_pointer_races_with_an_argument(place):
    @kernelc.jit
    def kernel(data, table, out):
        if tl.program_id(0) == 0:
            tl.store(tl.load(table).to(tl.pointer_type(tl.float32)), 5.0)
        else:
            tl.store(out, tl.load(data))

    data = torch.zeros(1, device=place)
    with pytest.raises(ExecutionError, match="data race on element 0 of `data`"):
        kernel[(2,)](data, torch.tensor([data.data_ptr()], device=place), torch.zeros(1, device=place))


@pytest.mark.parametrize("clears", [True, False])
def test_a_tilelang_buffer_must_be_written_before_it_is_read(place, clears):
    @T.prim_func
    def column_sums(A: T.Tensor((4, 32), "float32"), B: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=32):
            total = T.alloc_fragment((32,), "float32")
            if clears:
                T.clear(total)
            for row in T.serial(4):
                for column in T.Parallel(32):
                    total[column] += A[row, column]
            T.copy(total, B)

    kernel, data = tilelang.compile(column_sums, out_idx=[1]), torch.randint(9, (4, 32), device=place).float()
    if clears:
        assert torch.equal(kernel(data), data.sum(0))
        return
    with pytest.raises(ExecutionError, match=r"(?s)before anything has written it.*total\[column\] \+="):
        kernel(data)


@pytest.mark.parametrize("written, read", [(3, 3), (3, 4), (0, 1)])
def test_a_tilelang_local_must_be_written_before_it_is_read(place, written, read):
    @T.prim_func
    def prefix_sums(out: T.Tensor((32,), "int32"), written: T.int32, read: T.int32):
        with T.Kernel(1, threads=32):
            thread, values, total = T.get_thread_binding(), T.alloc_local((4,), "int32"), T.alloc_var("int32")
            for i in T.serial(written if thread == 7 else 4):
                values[i] = thread + i
            for i in T.serial(4):
                total += values[i] if i < read else 0
            out[thread] = total

    kernel, out = tilelang.compile(prefix_sums), torch.zeros(32, dtype=torch.int32, device=place)
    if read <= written:
        kernel(out, written, read)
        assert out.tolist() == [3 * thread + 3 for thread in range(32)]
        return
    with pytest.raises(ExecutionError, match=r"(?s)`values` before anything has written it, at index \[7\].*total \+="):
        kernel(out, written, read)


@pytest.mark.parametrize("scope", ["shared", "local"])
@pytest.mark.parametrize("written", [5, 4])
def test_a_tilelang_copy_does_not_read_what_its_target_drops(place, scope, written):
    @T.prim_func
    def copies(out: T.Tensor((5,), "float32"), written: T.int32):
        with T.Kernel(1, threads=32):
            tile = T.alloc_buffer((8,), "float32", scope)
            for i in T.Parallel(8):
                if i < written:
                    tile[i] = i
            T.copy(tile, out[0])
            T.atomic_add(out[0], tile)

    kernel, out = tilelang.compile(copies), torch.zeros(5, device=place)
    if written == 5:
        kernel(out, written)
        assert out.tolist() == [0, 2, 4, 6, 8]
        return
    with pytest.raises(ExecutionError, match=r"(?s)before anything has written it.*T.copy"):
        kernel(out, written)


@kernelc.jit
def paused(data, SCALE: tl.constexpr):
    offsets = tl.program_id(0) * 2 + tl.arange(0, 2)
    pair = (tl.load(data + offsets) * SCALE, -tl.program_id(0))
    print("pair", pair[0], pair[1])
    breakpoint()


def test_values_reach_print_and_the_debugger(place, monkeypatch, capsys):
    frames = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: frames.append(sys._getframe(1)))
    paused[(2,)](torch.arange(4.0, device=place).half(), 3)
    assert capsys.readouterr().out == "pair [0. 3.] 0\npair [6. 9.] -1\n"
    frame = frames[1]
    assert (frame.f_code.co_filename, frame.f_lineno) == (__file__, paused.fn.__code__.co_firstlineno + 5)
    assert frame.f_globals["program_id"] == (1, 0, 0) and frame.f_locals["SCALE"] == 3
    assert frame.f_locals["offsets"].tolist() == [2, 3] and frame.f_locals["pair"][1] == -1

    monkeypatch.setattr(sys, "breakpointhook", lambda: sys.exit("quit"))
    with pytest.raises(SystemExit):
        paused[(2,)](torch.arange(4.0, device=place), 3)


def test_a_breakpoint_does_nothing_in_compiled_code(monkeypatch):
    monkeypatch.setattr(sys, "breakpointhook", lambda: pytest.fail("the debugger started"))
    assert "inspect" not in paused[(1,)](torch.arange(4.0), 3).asm["source"]

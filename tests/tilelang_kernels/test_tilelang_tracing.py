"""How a TileLang function's Python is traced, and what is said about mistakes."""

import linecache
import subprocess
import sys

import numpy as np
import pytest
import torch
from kernelc.tilelang.cuda.intrinsics.macro.mma_macro_generator import TensorCoreIntrinEmitter

import kernelc.tilelang as tilelang
import kernelc.tilelang.language as T
from kernelc.errors import CompilationError, ExecutionError, UnsupportedLanguageConstruct


def run(body, device, count=1, dtype="int32", threads=1):
    @T.prim_func
    def kernel(out: T.Tensor((count,), dtype)):
        with T.Kernel(1, threads=threads):
            body(out)

    out = torch.zeros(count, device=device, dtype=T.dtype(dtype).as_torch())
    tilelang.compile(kernel)(out)
    return out.tolist()


def test_dtypes_equal_their_other_spellings():
    assert T.half == "float16" == T.dtype(torch.half) == T.dtype(np.float16) and T.half == torch.float16
    assert T.dtype(int) is T.int32 and T.float32 != T.float64 and T.int8 != "no such type"
    assert {"bfloat16": 1}[T.bfloat16] == 1 and (T.float4_e2m1fnx2.bits, T.float4_e2m1fnx2.lanes) == (4, 2)
    assert int(T.int32(1.5)) == 1 and int(T.uint8(257)) == 1 and isinstance(T.float16(), T.PrimExpr)
    with pytest.raises(TypeError, match="not a dtype"):
        T.dtype("float17")


def test_a_binding_is_a_snapshot_and_a_variable_is_not(device):
    @T.macro
    def body(out):
        a, b = T.alloc_var("int32", 1), T.alloc_var("int32", init=2)
        old = a
        a, b = b, a + 10
        out[0], out[1], out[2] = old, a, b
        first = out[0]
        out[0], out[1] = out[1], out[0]
        narrow: T.uint8 = first + 256
        out[3] = narrow

    assert run(body, device, 4) == [2, 1, 11, 1]


def test_macros_take_values_references_and_functions(device):
    @T.macro
    def bump(value, reference: T.Ref, function):
        value += 1
        reference += function(value)
        return value * 2, T.alloc_var("int32", reference)

    @T.macro
    def body(out):
        a = T.alloc_var("int32", 5)
        out[0], out[1] = bump(a, a, lambda x: x * 10)
        bump(1, out[2], lambda x: -x if x > 1 and not x > 5 else x)
        out[3] = a

    assert run(body, device, 4) == [12, 65, -2, 65]


def test_control_flow(device):
    @T.macro
    def body(out):
        n = T.alloc_var("int32")
        while True:
            n += 1
            if 2 < n < 5:
                continue
            out[0] += n
            if n >= 7 or out[0] > 1000:
                break
        for i, j in T.grid(3, 4):
            with T.If(i == j):
                with T.Then():
                    out[1] += 100
                with T.Else():
                    out[1] += 1
        for k in T.serial(n, -3, -3):
            fresh = T.alloc_var("int32", 1)
            fresh += k
            out[2] += fresh
        for weight in (1, 10, 100, 1000):
            if weight == 100:
                break
            out[3] += weight
        for k in range(100):
            if k * k > n:
                T.loop_break()
            out[4] = k

    assert run(body, device, 5) == [21, 309, 14, 11, 2]


def test_a_generator_traces_for_each_call(device):
    @T.prim_func(generator=True)
    def fill(value, out=T.Tensor((3,), "int32")):  # noqa: B008
        with T.Kernel(1):
            T.fill(out, value)

    out = torch.zeros(5, device=device, dtype=torch.int32)
    tilelang.compile(fill(4, T.Tensor((5,), "int32")))(out)
    tilelang.compile(fill(7))(out[:3])
    assert out.tolist() == [7, 7, 7, 4, 4] and "block_store" in fill(1).script()


@pytest.mark.backends("interpreter", "cpu", "sm_90")
def test_a_failed_assertion_names_its_line(device):
    @T.macro
    def body(out):
        me = T.get_thread_binding()
        if me < 8:
            assert me < 8
        T.device_assert(me + out[0] < 8, "too many threads")

    with pytest.raises(ExecutionError, match="too many threads"):
        run(body, device, threads=32)


@pytest.mark.backends("interpreter", "cpu", "sm_90")
def test_print_follows_the_branches(device, capfd):
    @T.macro
    def body(out):
        me = T.get_thread_binding()
        if me % 16 == 3:
            T.print(me * 2, msg="twice")

    run(body, device, threads=32)
    assert [line.split("twice ")[1] for line in capfd.readouterr().out.splitlines()] == ["6", "38"]


@T.macro
def rebinds_a_constant(out):
    scale = 1
    if out[0] > 0:
        scale = 2
    out[0] = scale  # here


@T.macro
def chooses_between_names(out):
    first, second = out[0], out[0] * 2
    greater = first
    if second > first:
        greater = second
    out[0] = greater  # here


@T.macro
def rebinds_twice(out):
    scale = 1
    if out[0] > 0:
        scale = 2
        scale *= 2
    out[0] = scale  # here


@T.macro
def chooses_between_buffers(out):
    other = T.alloc_shared((1,), "int32")
    if out[0] > 0:  # noqa: SIM108
        target = out
    else:
        target = other
    target[0] = 1  # here


@T.macro
def chooses_between_tuples(out):
    steps = (1, 2)
    if out[0] > 0:
        steps = (3, 4)
    out[0] = sum([steps[at] for at in (0, 1)])  # here


@T.macro
def carries_a_binding(out):
    total = out[0]
    for k in range(4):
        total = total + k
    out[0] = total  # here


@T.macro
def divides_integers(out):
    out[0] = out[0] / 2  # here


@T.macro
def copies_unequal_shapes(out):
    T.copy(T.alloc_shared((4, 8), "int32")[:2, :], T.alloc_fragment((4, 8), "int32"))  # here


@T.macro
def multiplies_unequal_shapes(out):
    a = T.alloc_shared((16, 32), "float16")
    T.gemm(a, a, T.alloc_fragment((16, 16), "float32"))  # here


@T.macro
def branches_in_plain_python(out):
    out[0] = max(out[0], 1)  # here


@T.macro
def allocates_a_run_time_size(out):
    T.clear(T.alloc_shared((out[0],), "int32"))  # here


@T.macro
def returns_from_a_branch(out):
    if out[0] > 0:
        return 1  # here


@T.macro
def uses_mbarriers(out):
    T.alloc_barrier([128, 128])  # here


@T.macro
def uses_an_emitter(out):
    TensorCoreIntrinEmitter(a_dtype="float16")  # here


@T.macro
def calls_c(out):
    out[0] = T.call_extern("int32", "f")  # here


@T.macro
def waits_for_another_role(out):
    if T.get_thread_binding() < 32:
        T.sync_threads(1, 64)  # here
    else:
        T.sync_threads(1, 64)


@T.macro
def waits_for_the_grid_an_unknown_number_of_times(out):
    for _ in range(out[0]):
        T.sync_grid()  # here


@T.macro
def uses_vectors(out):
    out[0] = T.cast(T.int32x4(out[0]), "int32")  # here


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        (rebinds_a_constant, CompilationError, "`scale` was assigned inside"),
        (chooses_between_names, CompilationError, "`greater` was assigned inside"),
        (rebinds_twice, CompilationError, "`scale` was assigned inside"),
        (chooses_between_buffers, CompilationError, "`target` was assigned inside"),
        (chooses_between_tuples, CompilationError, "`steps` was assigned inside"),
        (carries_a_binding, CompilationError, "`total` .*has no value here"),
        (divides_integers, CompilationError, "does not take two integers"),
        (copies_unequal_shapes, CompilationError, "shapes of .* differ"),
        (multiplies_unequal_shapes, CompilationError, "cannot multiply 16x32 by 16x32"),
        (branches_in_plain_python, CompilationError, "known only when the kernel runs"),
        (allocates_a_run_time_size, CompilationError, "must be positive constants"),
        (returns_from_a_branch, UnsupportedLanguageConstruct, "`return` cannot"),
        (uses_mbarriers, UnsupportedLanguageConstruct, "T.alloc_barrier is not supported"),
        (uses_an_emitter, UnsupportedLanguageConstruct, "no manual tensor-core instructions"),
        (calls_c, UnsupportedLanguageConstruct, "T.call_extern is not supported: kernelc has no external C"),
        (waits_for_another_role, UnsupportedLanguageConstruct, "manual warp roles"),
        (waits_for_the_grid_an_unknown_number_of_times, UnsupportedLanguageConstruct, "T.sync_grid"),
        (uses_vectors, CompilationError, "int32x4 is a vector"),
    ],
)
@pytest.mark.filterwarnings("ignore:the next iteration")
def test_a_mistake_names_its_line(body, kind, message):
    with pytest.raises(kind, match=message) as caught:
        run(body, "cpu", threads=64)
    *callers, (file, function, line, _) = caught.value.trace
    assert [caller[1] for caller in callers] == ["kernel"] and function == body.__name__
    assert linecache.getline(file, line).endswith("# here\n")


def test_a_loop_variable_and_an_arm_hide_a_name_only_inside_them(device):
    @T.macro
    def body(out):
        total = T.alloc_var("int32", 0)
        for i in range(3):
            for i in T.Parallel(2):
                out[3 + i] += 1
            for total in T.serial(2):
                out[5] += total
            value = i + 10
            if i == 1:
                value = -1
                out[i] = value
            else:
                out[i] = value
        total += 7
        out[6] = total

    assert run(body, device, count=7) == [10, -1, 12, 3, 3, 3, 7]


def test_a_binding_that_looks_carried_gives_a_warning():
    @T.macro
    def body(out):
        at, shadowed = 0, 0
        for k in range(4):
            if k < 2:
                shadowed = k
                out[at] = shadowed
            else:
                shadowed = k + 1
                out[at] = shadowed
            at = at + 1  # here

    with pytest.warns(UserWarning, match="will not see this `at`") as caught:
        assert run(body, "cpu", count=2) == [4, 0]
    [warning] = caught
    assert linecache.getline(warning.filename, warning.lineno).endswith("# here\n")


def test_what_is_unsupported_fails_only_when_compiled():
    @T.prim_func
    def kernel(out: T.Tensor((1,))):
        with T.Kernel(1), T.ws(0):
            out[0] = 1

    with pytest.raises(UnsupportedLanguageConstruct, match=r"T\.ws"):
        tilelang.compile(kernel)


PROGRAM = """
from __future__ import annotations
import sys
import tilelang, tilelang.language as T, tvm
from tilelang.carver.arch import driver
from tilelang.language.v2.dtypes import _all_dtypes
import numpy

def factory(n):
    @T.prim_func
    def main(x: T.Tensor((n,), "int32"), out: T.Tensor((n,), "int32")):
        with T.Kernel(1):
            T.copy(x, out)
    return main

result = tilelang.compile(factory(3), out_idx=1)(numpy.arange(3, dtype="int32"))
print(getattr(tvm, "DataType", None) is T.dtype, result, len(_all_dtypes) >= 154, "torch" in sys.modules)
"""


@pytest.mark.parametrize("has_tvm", [False, True])
def test_an_unchanged_program_runs_and_a_real_tvm_is_not_hidden(tmp_path, has_tvm):
    (tmp_path / "program.py").write_text(PROGRAM)
    if has_tvm:
        (tmp_path / "tvm.py").write_text("")
    command = [sys.executable, "-m", "kernelc", "run", str(tmp_path / "program.py")]
    assert subprocess.check_output(command, text=True) == f"{not has_tvm} [0 1 2] True False\n"


def test_a_bound_that_was_read_before_its_variable_changed(device):
    @T.prim_func
    def kernel(lengths: T.Tensor((3,), "int32"), out: T.Tensor((2, 8), "int32")):
        with T.Kernel(1, threads=1):
            end = T.alloc_var("int32", 0)
            for part in T.serial(3):
                start = end
                end += lengths[part]
                stop = end
                for at in T.serial(start, end):
                    out[0, at] = part
                T.fill(out[1, start:stop], part)

    lengths = torch.tensor([1, 4, 3], device=device, dtype=torch.int32)
    out = torch.full((2, 8), -1, device=device, dtype=torch.int32)
    tilelang.compile(kernel)(lengths, out)
    assert out.tolist() == [[0, 1, 1, 1, 1, 2, 2, 2]] * 2


def test_plain_python_may_use_a_value_many_times(device):
    def mixed(value):
        for _ in range(40):
            value = (value ^ value >> 3) * 5 % 61
        return value

    @T.prim_func
    def kernel(x: T.Tensor((4,), "int32"), out: T.Tensor((4, 64), "int32")):
        with T.Kernel(4) as row:
            start = mixed(x[row])
            T.fill(out[row, start : start + 2], 1)

    out = torch.zeros(4, 64, device=device, dtype=torch.int32)
    tilelang.compile(kernel)(torch.arange(4, device=device, dtype=torch.int32), out)
    assert out.nonzero().tolist() == [[row, mixed(row) + at] for row in range(4) for at in range(2)]


def test_a_factory_can_ask_to_be_simplified(device):
    @tilelang.jit(out_idx=1)
    @tilelang.transform.simplify_prim_func
    def scaled(n, factor=3):
        @T.prim_func
        def kernel(x: T.Tensor((n,)), out: T.Tensor((n,))):
            with T.Kernel(1):
                for i in T.Parallel(n):
                    out[i] = x[i] * factor

        return kernel

    x = torch.randn(50, device=device)
    assert torch.equal(scaled(50)(x), x * 3)


def test_a_library_can_import_what_it_needs_of_tvm():
    program = """
import kernelc.compat; kernelc.compat.install()
import tilelang.language as T, tvm.tirx
from tilelang.utils.target import determine_target
from tvm.ir import PrimExpr
from tvm.tirx.stmt_functor import post_order_visit
assert PrimExpr is T.PrimExpr is tvm.tirx.PrimExpr and determine_target("cuda") == "cuda"
assert tvm.testing.requires_package("no_such_package").args == (True,)
post_order_visit(None, print)
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "NotImplementedError: post_order_visit is not supported" in ended.stderr


def test_assignment_expressions_and_membership(device):
    n = T.dynamic("n")

    @T.prim_func
    def kernel(out: T.Tensor((n,), "int32")):
        with T.Kernel(1, threads=1):
            count = T.alloc_var("int32", 1)
            if (old := out[0]) == 0:
                out[0] = 7
                out[1] = old + (count := count + 1)
            out[2] = count
            out[3] = (n in (4, 8)) + 2 * (out[0] not in [6, 7]) + 4 * (out[0] in {7})

    out = torch.zeros(4, device=device, dtype=torch.int32)
    tilelang.compile(kernel)(out)
    assert out.tolist() == [7, 2, 2, 5]


def test_an_index_is_computed_once_and_a_copy_takes_a_snapshot(device):
    @T.macro
    def body(out):
        out[1 + T.atomic_add(out[0], 1, return_prev=True)] += 5
        old = out[1]
        out[1] = 6
        T.copy(old, out[2])

    assert run(body, device, count=3) == [1, 6, 5]


def test_the_middle_of_a_chained_comparison_is_computed_once(device):
    @T.macro
    def body(out):
        out[1] = -1 < 0 <= T.atomic_add(out[0], 1, return_prev=True) < 1

    assert run(body, device, count=2) == [1, 1]


def test_a_bound_element_stays_where_it_was(device):
    @T.macro
    def body(out):
        out[0], out[1], out[2] = 1, 2, 3
        at = T.alloc_var("int32", 0)
        origin = out[at]
        at = 1
        T.copy(origin, out[3:5])

    assert run(body, device, count=5) == [1, 2, 3, 1, 2]


def test_the_cases_of_a_match_are_traced(device):
    @T.macro
    def body(out):
        match out.dtype:
            case "int32":
                old = out[0]
                out[0] = 5
                if out[0] > 1:
                    out[1] = old + 1

    assert run(body, device, count=2) == [5, 1]


def test_a_loop_counts_to_any_uint32(device):
    @T.macro
    def body(out):
        for i in range(0, T.cast(out[0] + 2**31 + 5, "uint32"), 2**30):
            out[1] += i

    assert run(body, device, count=2, dtype="int64") == [0, 3 * 2**30]


def test_a_buffer_is_not_compared_with_a_number():
    @T.macro
    def body(out):
        if out == 0:
            out[0] = 1

    with pytest.raises(CompilationError, match="`out` cannot be compared with a number"):
        run(body, "cpu")


def test_a_macro_stores_to_an_enclosing_variable_and_a_plain_function_cannot(device):
    def counting(decorate):
        @T.macro
        def body(out):
            count = T.alloc_var("int32", 0)

            @decorate
            def bump():
                nonlocal count
                count += 1

            for _ in range(3):
                bump()
            out[0] = count

        return body

    assert run(counting(T.macro), device) == [3]
    with pytest.raises(CompilationError, match="a plain function assigned `count`"):
        run(counting(lambda function: function), device)


def test_a_while_that_cannot_end_is_refused():
    @T.macro
    def body(out):
        count, at = out[0], 0
        while at < count:
            out[at] = 1
            at += 1

    with pytest.warns(UserWarning), pytest.raises(CompilationError, match=r"(?s)would never end.*while at < count"):
        run(body, "cpu")


def test_a_package_that_is_switched_alone_has_the_stand_in_for_tvm(tmp_path):
    (tmp_path / "library.py").write_text(
        "import tilelang.language as T, tvm.tirx\nfrom tvm import DataType\nfrom tvm.ir import PrimExpr\n"
    )
    (tmp_path / "main.py").write_text(
        "import importlib.util\nfrom library import *\n"
        "print(DataType is T.dtype, PrimExpr is tvm.tirx.PrimExpr, importlib.util.find_spec('tvm'))\n"
    )
    command = [sys.executable, "-m", "kernelc", "run", "--only", "library", tmp_path / "main.py"]
    assert subprocess.check_output(command, text=True) == "True True None\n"


@T.macro
def reads_in_a_function(out):
    scale = 1

    def scaled(value):
        return value * scale

    if out[0] > 0:
        scale = 2
    out[0] = scaled(3)


@T.macro
def reads_in_a_macro_in_a_macro(out):
    scale = 1

    @T.macro
    def outer():
        @T.macro
        def inner():
            out[0] = scale

        inner()

    if out[0] > 0:
        scale = 2
    outer()


@T.macro
def reads_in_a_default(out):
    scale = 1
    if out[0] > 0:
        scale = 2
    out[0] = (lambda scale=scale: scale)()


@T.macro
def reads_in_a_comprehension(out):
    scale = (1,)
    if out[0] > 0:
        scale = (2,)
    out[0] = sum(scale for scale in scale)


@T.macro
def chooses_between_functions(out):
    if out[0] > 0:

        def scale():
            return 2
    else:

        def scale():
            return 1

    out[0] = scale()


@T.macro
def chooses_a_buffer_in_a_list(out):
    scale = [out]
    if out[0] > 0:
        scale[0] = T.alloc_local((1,), "int32")
    scale[0][0] = 1


@pytest.mark.parametrize(
    "body",
    [
        reads_in_a_function,
        reads_in_a_macro_in_a_macro,
        reads_in_a_default,
        reads_in_a_comprehension,
        chooses_between_functions,
        chooses_a_buffer_in_a_list,
    ],
)
def test_what_a_branch_rebound_cannot_be_read_indirectly(body):
    with pytest.raises(CompilationError, match=r"`scale(\[0\])?` was assigned inside") as caught:
        run(body, "cpu")
    file, _, line, _ = caught.value.trace[-1]
    assert "scale" in linecache.getline(file, line)


def test_nested_functions_read_what_the_kernel_would(device):
    @T.macro
    def body(out):
        scale = 1

        def plain():
            return scale

        def shadows(scale):
            return scale

        @T.macro
        def store(at):
            out[at] = scale

        if out[0] > 0:
            scale = 2
        else:
            out[0] = plain()
            store(1)
        out[2] = shadows(5)
        scale = 3
        out[3] = plain()

    assert list(run(body, device, 4)) == [1, 1, 5, 3]


def test_an_atomic_runs_once_wherever_its_result_goes(device):
    @T.macro
    def body(out):
        def ticket():
            return T.atomic_add(out[0], 1, return_prev=True)

        held = {"first": ticket()}
        held["second"] = ticket()
        out[1] = held["first"] + held["first"] + held["second"] + held["second"]
        T.fill(out[2:4], ticket())
        T.copy(out[1:3], out[ticket() + 1])
        for i in T.vectorized(ticket() + 2, 8):
            out[i] = i

    assert list(run(body, device, 8)) == [5, 2, 2, 2, 2, 2, 6, 7]


def test_extents_and_strides_are_read_where_they_are_written(device):
    @T.macro
    def body(out):
        size = T.alloc_var("int32", 2)
        spaced = T.Tensor((2,), "int32", data=out.data, strides=(size,))
        for _, _ in T.grid(2, size):
            size += 1
        spaced[1] = size

    assert list(run(body, device, 8)) == [0, 0, 6, 0, 0, 0, 0, 0]

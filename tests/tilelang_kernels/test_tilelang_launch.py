"""`tilelang.jit` in its three styles, the checks of a launch, the profiler and the autotuner."""

import sys

import numpy as np
import pytest
import torch

import kernelc.tilelang as tilelang
import kernelc.tilelang.language as T
from kernelc import knobs
from kernelc.errors import AutotunerError, CompilationError, ExecutionError
from kernelc.tilelang.autotuner import AutoTuner, set_autotune_inputs


def scaling(rows, columns, block=16, factor=2):
    @T.prim_func
    def main(x: T.Tensor((rows, columns)), out: T.Tensor((rows, columns))):
        with T.Kernel(T.ceildiv(rows, block)) as program:
            for i, j in T.Parallel(block, columns):
                out[program * block + i, j] = x[program * block + i, j] * factor

    return main


def test_a_factory_compiles_once_for_each_set_of_arguments():
    factory = tilelang.jit(out_idx=-1)(scaling)
    assert factory(4, 8) is factory(4, 8)
    assert len({id(factory(4, 8, factor=factor)) for factor in (1, 1.0, True, 0.0, -0.0)}) == 5


def test_symbolic_sizes_strides_and_scalars(device):
    n, stride = T.dynamic("n"), T.dynamic("stride")

    @T.prim_func
    def kernel(
        offsets: T.Tensor((n + 1,), "int32"),
        x: T.StridedTensor((n, 4), (stride, 1), "float32"),
        scale: T.float32,
        shift: T.int32,
        out: T.Tensor((n * 2, 4)),
    ):
        with T.Kernel(n, 2) as (row, turn):
            for j in T.Parallel(4):
                out[turn * n + row, j] = x[row, j] * scale + (offsets[row + 1] + shift)

    compiled = tilelang.compile(kernel, out_idx=-1)
    for rows, width, scale, shift in (3, 4, 2.0, 2), (3, 4, 4.0, 1), (6, 7, 0.5, 3), (1, 9, 1, 1), (0, 4, 1.0, 2):
        offsets, x = torch.arange(rows + 1, device=device).int(), torch.randn(rows, width, device=device)[:, :4]
        expected = (x * scale + (offsets[1:, None] + shift)).repeat(2, 1)
        assert torch.equal(compiled(offsets, x, shift=shift, scale=scale), expected)


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        (lambda x: (x.half(), x), TypeError, "'x' must be a tensor of float32, not of float16"),
        (lambda x: (x, x[:3]), ValueError, r"'out': extent 0 must be 4 \(n\), not 3"),
        (lambda x: (x[:, :3], x), ValueError, "'x': extent 1 must be 4, not 3"),
        (lambda x: (x, x.T), ValueError, "'out': stride 0 must be 4, not 1"),
        (lambda x: (x[0], x), ValueError, "'x' must have the shape"),
        (lambda x: (x, 1.0), TypeError, "'out' must be a tensor"),
        (lambda x: (x, None), TypeError, "'out' must be a tensor"),
        (lambda x: (x, x.to("meta")), ValueError, "'out' has no memory"),
        (lambda x: (x,), TypeError, r"takes 2 arguments \(x, out\) but 1"),
    ],
)
def test_a_wrong_argument_is_refused_by_name(arguments, kind, message):
    kernel, x = tilelang.compile(scaling(T.dynamic("n"), 4)), torch.ones(4, 4)
    kernel(x, x.clone())
    with pytest.raises(kind, match=message):
        kernel(*arguments(x))
    assert (x == 1).all()


@pytest.mark.gpu
def test_tensors_on_two_devices_are_refused():
    with pytest.raises(ValueError, match="'out' is on the CPU"):
        tilelang.compile(scaling(4, 4))(torch.ones(4, 4, device="cuda"), torch.ones(4, 4))


def test_numpy_arrays_give_numpy_outputs():
    x = np.random.default_rng(0).random((20, 3), np.float32)
    kernel = tilelang.compile(scaling(20, 3), out_idx=[1])
    np.testing.assert_array_equal(kernel(x), x * 2)
    with pytest.raises(ValueError, match="'x': stride 0"):
        kernel(np.asfortranarray(x))


def test_a_number_is_never_taken_for_a_tensor():
    @T.prim_func
    def kernel(x: T.Tensor((), "float32"), at: T.handle):
        with T.Kernel(1):
            x[()] = 1

    compiled, x = tilelang.compile(kernel), np.zeros((), np.float32)
    for arguments, name in ((np.float32(4), None), "x"), ((x, 1.5), "at"), ((x, (x, x)), "at"), ((x, "text"), "at"):
        with pytest.raises(TypeError, match=f"'{name}' must be a tensor"):
            compiled(*arguments)
    compiled(x, 16)
    assert x == 1


def test_a_launch_computes_its_grid_and_outputs_from_any_formula():
    n = T.dynamic("n")
    levels = T.ceil(T.log2(T.float32(n))).astype("int32")

    @T.prim_func
    def kernel(
        x: T.Tensor((2 * n - 1,)),
        extra: T.int8,
        share: T.float32,
        out: T.Tensor((levels, T.abs(n // (7 - n))), "int32"),
    ):
        with T.Kernel(T.if_then_else(share < 1, T.floor(levels * share).astype("int32"), 6 + extra)) as row:
            out[row, 0] = row + 7

    compiled = tilelang.compile(kernel, out_idx=-1)
    out = compiled(torch.zeros(17), -2, 2.0)
    assert out.shape == (4, 5) and out[:, 0].tolist() == [7, 8, 9, 10]
    tilelang.compile(kernel)(torch.zeros(17), -2, 0.7, out.zero_())
    assert out[:, 0].tolist() == [7, 8, 0, 0]
    with pytest.raises(ValueError, match="divides by zero"):
        compiled(torch.zeros(13), -6, 1.0)
    with pytest.raises(ValueError, match="'x': extent 0 must be 17"):
        compiled(torch.zeros(18), -6, 1.0)


def test_a_warm_launch_runs_no_python_of_ours_but_the_call():
    kernel, called = tilelang.compile(scaling(T.dynamic("n"), 4), out_idx=-1), []
    kernel(torch.ones(3, 4)), kernel(np.ones((3, 4), np.float32))
    for x in torch.ones(5, 4), np.ones((6, 4), np.float32):
        sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code.co_name))
        out = kernel(x)
        sys.setprofile(None)
        assert out.shape == x.shape and (out == 2).all()
    assert called == ["__call__"] * 2


def test_an_assertion_about_sizes_is_checked_at_launch():
    n = T.dynamic("n")

    @T.prim_func
    def kernel(x: T.Tensor((n,))):
        assert n % 4 == 0, "n is a multiple of 4"
        with T.Kernel(1):
            T.assume(n < 8)
            T.fill(x, 1)

    compiled, x = tilelang.compile(kernel), torch.zeros(8)
    with pytest.raises(ExecutionError, match="n is a multiple of 4"):
        compiled(x[:6])
    with pytest.raises(ExecutionError, match=r"T\.assume"):
        compiled(x)
    compiled(x[:4])
    assert x.tolist() == [1] * 4 + [0] * 4


def test_tensors_from_addresses(device):
    @T.prim_func
    def kernel(table: T.Tensor((2,), T.ptr), address: T.ptr, n: T.int32):
        out = T.make_tensor(address, (2, n), "float32")
        with T.Kernel(2) as row:
            T.copy(T.make_tensor(table[row], (n,), "float32"), out[row, :])

    rows, out = [torch.randn(5, device=device) for _ in range(2)], torch.zeros(2, 5, device=device)
    tilelang.compile(kernel)(torch.tensor([row.data_ptr() for row in rows], device=device), out, 5)
    assert torch.equal(out, torch.stack(rows))


@tilelang.jit
def shifted(x, bias, shift: T.float32, block=8, dtype=T.float32):
    rows, columns = T.dynamic("rows"), T.const("columns")
    x: T.Tensor[[rows, columns], dtype]
    bias: T.Tensor((columns,), dtype)
    sums = T.empty((rows,), dtype)
    out = T.empty(rows, columns, dtype=dtype)
    with T.Kernel(T.ceildiv(rows, block)) as program:
        tile, total = T.alloc_fragment((block, columns), dtype), T.alloc_fragment((block,), dtype)
        for i, j in T.Parallel(block, columns):
            tile[i, j] = x[program * block + i, j] + bias[j] + shift
        T.copy(tile, out[program * block, 0])
        T.reduce_sum(tile, total)
        T.copy(total, sums[program * block])
    return out, sums


def test_the_eager_style(device):
    for shape in (10, 6), (3, 6), (3, 20):
        x, bias = torch.randn(shape, device=device), torch.randn(shape[1], device=device)
        out, sums = shifted(x, bias, 1.5, block=4)
        torch.testing.assert_close([out, sums], [x + bias + 1.5, (x + bias + 1.5).sum(1)])
    assert shifted.compile(columns=20, block=4) is shifted.compile(x, bias, block=4)
    assert shifted.compile(columns=20) is not shifted.compile(columns=6)


def test_python_can_branch_on_a_constant_size():
    @tilelang.jit
    def fill(x):
        n, value = T.const("n"), 1
        if n > 4:
            value = 2
        chosen = value
        x: T.Tensor((n,), "int32")
        with T.Kernel(1):
            T.fill(x, chosen)

    short, long = torch.zeros(2, dtype=torch.int32), torch.zeros(5, dtype=torch.int32)
    for x in short, long, short:
        fill(x)
    assert short.tolist() == [1] * 2 and long.tolist() == [2] * 5


def test_mistakes_in_the_eager_style():
    x = torch.ones(3, 6)
    with pytest.raises(ValueError, match="'bias': extent 0 must be 6, not 5"):
        shifted(x, x[0, :5], 0.0)
    with pytest.raises(TypeError, match="missing the argument 'shift'"):
        shifted(x, x[0])
    with pytest.raises(TypeError, match="needs `columns`"):
        shifted.compile()
    with pytest.raises(TypeError, match=r"no parameter or T\.const named colums"):
        shifted.compile(colums=4)

    @tilelang.jit
    def forgetful():
        out = T.empty((1,), "int32")
        with T.Kernel(1):
            out[0] = 1

    with pytest.raises(CompilationError, match="must return"):
        forgetful()


def test_the_profiler_checks_and_times():
    profiler = tilelang.compile(scaling(32, 8), out_idx=1).get_profiler(tilelang.TensorSupplyType.Randn)
    profiler.assert_allclose(lambda x: x * 2)
    profiler.assert_consistent(2)
    with pytest.raises(AssertionError, match="of 256 elements differ"):
        profiler.assert_allclose(lambda x: x * 3)
    assert 0 < profiler.do_bench(warmup=1, rep=1) < 100


def test_autotuning_passes_over_wrong_configurations():
    configs = [{"block": 4, "factor": 3}, {"block": -1, "factor": "2"}, {"block": 8, "factor": 2}]
    options = {"ref_prog": lambda x: x * 2, "warmup": 1, "rep": 1}
    tuned = tilelang.autotune(configs=lambda rows, columns, **given: configs, **options)(
        tilelang.jit(out_idx=1)(scaling)
    )
    kernel = tuned(32, 8)
    assert kernel.config == configs[2] and kernel.latency > 0 and kernel.ref_latency > 0 and tuned(32, 8) is kernel
    assert tuned(32, 8, factor=5)(torch.ones(32, 8)).unique().tolist() == [5]

    tuner = AutoTuner.from_kernel(lambda block, factor: scaling(32, 8, block, factor), configs[:2])
    with pytest.raises(AutotunerError, match="all 2 configurations failed"):
        tuner.set_compile_args(out_idx=1).set_profile_args(**options).run(warmup=1, rep=1)


def test_autotuning_leaves_the_arguments_alone():
    @tilelang.autotune(
        configs=[{"block": 4}, {"block": 8, "pass_configs": {"tl.enable_fast_math": True}}], rep=1, warmup=1
    )
    @tilelang.jit
    def increment(x, block=1):
        n = T.dynamic("n")
        x: T.Tensor((n,), "int32")
        with T.Kernel(T.ceildiv(n, block)) as program:
            for i in T.Parallel(block):
                x[program * block + i] += 1

    x = torch.zeros(20, dtype=torch.int32)
    increment(x)
    with set_autotune_inputs(x):
        increment.compile()(x)
    assert x.tolist() == [2] * 20


def test_autotuning_keeps_its_times(monkeypatch):
    timed = []
    monkeypatch.setattr(tilelang.Profiler, "do_bench", lambda self, **options: timed.append(self) or 9 - len(timed))

    def best(blocks, rows=32):
        configs = [{"block": block, "factor": 7} for block in blocks]
        return tilelang.autotune(configs=configs)(tilelang.jit(out_idx=1)(scaling))(rows, 8).config["block"]

    assert (best([4, 8]), len(timed)) == (8, 2)
    assert (best([8, 4]), len(timed)) == (8, 2)
    assert (best([4, 16, 8]), len(timed)) == (16, 3)
    assert (best([8, 4], rows=64), len(timed)) == (4, 5)
    monkeypatch.setattr(knobs.autotuning, "cache", False)
    assert (best([8, 4]), len(timed)) == (4, 7)


def test_a_size_that_only_an_absent_tensor_has_is_zero(device):
    n, is_given = T.dynamic("n"), False

    @T.prim_func
    def kernel(optional: T.Tensor((n,)), out: T.Tensor((1,), "int32")):
        with T.Kernel(1):
            out[0] = n
            if out[0] > 0 and is_given:
                out[0] = optional[0]

    out = torch.ones(1, device=device, dtype=torch.int32)
    tilelang.compile(kernel)(None, out)
    assert out.item() == 0


def test_an_optional_tensor_in_the_eager_style(device):
    @tilelang.jit
    def shifted(x, bias=None):
        n = T.const("n")
        x: T.Tensor((n,))
        has_bias = bias is not None
        if has_bias:
            bias: T.Tensor((n,))
        out = T.empty((n,))
        with T.Kernel(1):
            for i in T.Parallel(n):
                out[i] = x[i] + bias[i] if has_bias else x[i]
        return out

    x, bias = torch.randn(2, 8, device=device)
    for _ in range(2):
        assert torch.equal(shifted(x, bias), x + bias)
        assert torch.equal(shifted(x), x) and torch.equal(shifted(x, None), x)


def test_a_factory_gives_one_kernel_however_its_arguments_are_written():
    factory = tilelang.jit(out_idx=np.int64(1))(scaling)
    assert factory(4, 8) is factory(columns=8, rows=4) is factory(4, 8, 16)
    tuned = tilelang.autotune(configs=[{"block": 4}, {"block": 8}], warmup=1, rep=1)(factory)
    assert tuned(32, 8).config == tuned(32, columns=8).get_tuner_result()["config"]


def test_a_view_must_fit_its_storage(device):
    n = T.dynamic("n")

    @T.prim_func
    def kernel(x: T.Tensor((n,))):
        assert n in (16, 32)
        with T.Kernel(1):
            T.fill(T.reshape(x, (4, 8)), 1)

    x = torch.zeros(32, device=device)
    with pytest.raises(ExecutionError, match=r"the view float32\[4, 8\] fits x"):
        tilelang.compile(kernel)(x[:16])
    with pytest.raises(ExecutionError, match=r"n in \(16, 32\)"):
        tilelang.compile(kernel)(torch.zeros(64, device=device))
    assert x.sum() == 0
    tilelang.compile(kernel)(x)
    assert x.sum() == 32

    with pytest.raises(CompilationError, match=r"float32\[64\] does not fit the storage of small"):

        @T.prim_func
        def overrun():
            with T.Kernel(1):
                small = T.alloc_shared((16,), "float32")
                T.fill(T.Tensor((64,), "float32", small.data), 1)


def test_a_scalar_parameter_can_be_an_extent(device):
    @tilelang.jit
    def mark(x, n: T.int32):
        x: T.Tensor((n,))
        with T.Kernel(n, threads=1) as i:
            x[i] = n

    x = torch.zeros(3, device=device)
    mark(x, 3)
    assert x.tolist() == [3, 3, 3]
    with pytest.raises(ValueError, match="argument 'x'"):
        mark(x, 4)


def test_signatures_that_cannot_work_are_refused_at_their_line():
    unbound = T.Var("rows", "int32")
    with pytest.raises(CompilationError, match=r"launch.py:\d+:1: nothing gives the size `rows` of `x`.*T.dynamic"):

        @T.prim_func
        def kernel(x: T.Tensor((unbound,))):
            pass

    @tilelang.jit
    def in_place(x):
        x: T.Tensor((4,))
        with T.Kernel(1):
            T.clear(x)
        return x

    with pytest.raises(CompilationError, match=r"launch.py:\d+:1: in_place must return the tensors that it makes"):
        in_place(torch.zeros(4))


def test_plain_python_can_use_a_constant_before_every_tensor_is_declared(device):
    @tilelang.jit
    def padded(x, bias=None):
        n = T.const("n")
        x: T.Tensor((n,))
        size, has_bias = tilelang.next_power_of_2(n), bias is not None
        if has_bias:
            bias: T.Tensor((size,))
        out = T.empty((size,))
        with T.Kernel(1):
            for i in T.Parallel(size):
                out[i] = x[i] + (bias[i] if has_bias else 0)
        return out

    x = torch.ones(3, device=device)
    assert padded(x).tolist() == [1, 1, 1, 0] and padded(x, torch.ones(4, device=device)).tolist() == [2, 2, 2, 1]
    assert padded(x[:2]).tolist() == [1, 1]


@pytest.mark.parametrize(("dtype", "expected"), [("tfloat32", [1, 2]), ("uint4", [0x21]), ("int4", [0x21])])
def test_numpy_outputs_of_types_that_numpy_lacks(dtype, expected):
    @T.prim_func
    def kernel(x: T.Tensor((2,)), out: T.Tensor((2,), dtype)):
        with T.Kernel(1):
            T.copy(x, out)

    out = tilelang.compile(kernel, out_idx=1)(np.array([1, 2], np.float32))
    assert out.tolist() == expected and out.dtype == {"tfloat32": "f4", "uint4": "u1", "int4": "i1"}[dtype]

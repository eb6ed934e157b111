"""What a launch accepts, and what it refuses before running anything."""

import collections
import math

import ml_dtypes
import numpy as np
import pytest
import torch
from runtime_kernels import add, fresh, put, put_constant

import kernelc
import kernelc.language as tl
from kernelc.tools.tensor_descriptor import TensorDescriptor


def test_positions_keywords_and_defaults(device):
    x, y = torch.randn(2, 100, device=device)
    for launch in (
        lambda out: add[(2,)](x, y, out, 100),
        lambda out: add[[4, 1]](x, y, out, 100, 32),
        lambda out: add[(1, 1, 1)](n=100, BLOCK=tl.constexpr(128), out=out, y=y, x=x, num_warps=2),
        lambda out: add[lambda meta: (kernelc.cdiv(meta["n"], meta["BLOCK"]),)](x, y, out, n=100),
        lambda out: add.run(x, y, out, np.int64(100), grid=(np.int32(2),), warmup=False),
    ):
        out = torch.full_like(x, math.nan)
        launch(out)
        assert torch.equal(out, x + y)


@kernelc.jit
def number_programs(out):
    linear = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + tl.program_id(0)
    tl.store(out + linear, linear)


@pytest.mark.parametrize("grid", [(5, 3, 2), (1, 7), (0,), (4, 0)])
def test_each_program_of_the_grid_runs(device, grid):
    out = torch.full((32,), -1, dtype=torch.int32, device=device)
    number_programs[grid](out, num_warps=1)
    count = math.prod(grid)
    assert out.tolist() == [*range(count), *[-1] * (32 - count)]


@pytest.mark.parametrize(
    "value, type, dtype",
    [
        (-(2**31), "i32", torch.int64),
        (2**31, "i64", torch.int64),
        (-(2**63), "i64", torch.int64),
        (2**64 - 1, "u64", torch.uint64),
        (True, "u1", torch.int64),
        (-0.375, "fp32", torch.float64),
    ],
)
def test_a_scalar_takes_the_narrowest_usual_type(device, value, type, dtype):
    out = torch.zeros(1, dtype=dtype, device=device)
    assert put[(1,)](out, value).src.signature["value"] == type
    assert out.item() == value


@kernelc.jit
def annotated(out, a: tl.int8, b: "tl.float64", c: tl.bfloat16, d: tl.uint16, e: int, f: tl.int64):
    tl.store(out, a)
    tl.store(out + 1, b)
    tl.store(out + 2, c)
    tl.store(out + 3, d)
    tl.store(out + 4, e)
    tl.store(out + 5, f << 40)


def test_annotations_fix_types(device):
    out = torch.zeros(6, dtype=torch.float64, device=device)
    annotated[(1,)](out, -3, 0.1, 257, 65535, 2**40, 3)
    assert out.tolist() == [-3, 0.1, 256, 65535, 2**40, 3 << 40]
    with pytest.raises(OverflowError, match="'a': 128 does not fit i8"):
        annotated[(1,)](out, 128, 0.1, 1, 1, 1, 1)
    with pytest.raises(TypeError, match="'f': expected i64, not a float"):
        annotated[(1,)](out, 1, 0.1, 1, 1, 1, 1.5)


def test_equal_constants_of_different_kinds_are_told_apart():
    @kernelc.jit
    def describe(out, VALUE: tl.constexpr):
        tl.store(out, 1 if isinstance(VALUE, bool) else 2 if isinstance(VALUE, float) else 3)

    out = torch.zeros(1)
    assert [(describe[(1,)](out, value), out.item())[1] for value in (True, 1.0, 1, tl.constexpr(True))] == [1, 2, 3, 1]
    assert [(put_constant[(1,)](out, zero), out.signbit().item())[1] for zero in (0.0, -0.0)] == [False, True]
    assert put_constant[(1,)](out, float("nan")) is put_constant[(1,)](out, float("nan"))


Pair = collections.namedtuple("Pair", "source scale")


@kernelc.jit
def twice(x):
    return 2 * x


@kernelc.jit
def structured(out, pair, rest, bias, function, DTYPE: tl.constexpr):
    value = function(tl.load(pair.source).to(DTYPE) * pair.scale + rest[0] + rest[1][0])
    if bias is not None:
        value += tl.load(bias)
    tl.store(out, value + (100 if rest[1][1] == "more" else 0))


def test_tuples_none_strings_dtypes_and_functions(device):
    source, out = torch.tensor([3.75], device=device), torch.zeros(1, device=device)
    structured[(1,)](out, Pair(source, 2), (5, (7, "more")), None, twice, tl.int32)
    assert out.item() == 136
    structured[(1,)](out, Pair(source, 2), (5, (7, "less")), source, twice, tl.float32)
    assert out.item() == 42.75


def test_dicts_are_constants_and_options(device):
    @kernelc.jit
    def kernel(out, table: tl.constexpr):
        tl.store(out, table["value"])

    out, table = torch.zeros(1, dtype=torch.int32, device=device), {}
    for table["value"] in (3, 4):
        kernel[(1,)](out, table, extern_libs={"libdevice": "libdevice.10.bc"})
        assert out.item() == table["value"]


def test_a_kernel_may_rely_on_one_being_a_constant(device):
    @kernelc.jit
    def kernel(width, out, value):
        tl.store(out + tl.arange(0, width), value)

    out = torch.zeros(2, device=device)
    for value in (5, 1, 6):
        kernel[(1,)](1, out, value)
        assert out.tolist() == [value, 0]
    with pytest.raises(kernelc.CompilationError):
        kernel[(1,)](2, out, 5)


@kernelc.jit
def copy_block(source, out, row, column):
    out.store([0, 0], source.load([row, column]))


@pytest.mark.parametrize("padding, filler", [("zero", 0), ("nan", math.nan)])
def test_host_descriptors(device, padding, filler):
    source, out = torch.randn(10, 40, device=device)[:, :24], torch.ones(8, 16, device=device)
    descriptors = TensorDescriptor.from_tensor(source, [8, 16], padding), TensorDescriptor.from_tensor(out, [8, 16])
    expected = torch.full_like(out, filler)
    expected[:6, :8] = source[4:, 16:]
    compiled = copy_block[(1,)](*descriptors, 4, 16)
    torch.testing.assert_close(out, expected, rtol=0, atol=0, equal_nan=True)
    compiled[(1, 1, 1)](*descriptors, 0, 0)
    assert torch.equal(out, source[:8, :16])


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64, np.float16, np.float64, ml_dtypes.bfloat16])
def test_numpy_arrays(dtype):
    x, y, out = np.random.default_rng(0).integers(0, 50, (3, 70)).astype(dtype)
    x.flags.writeable = False
    add[(2,)](x, y, out, 70)
    assert np.array_equal(out, x + y)
    with pytest.raises(ValueError, match="'out' is read-only"):
        add[(2,)](y, y, x, 70)
    with pytest.raises(ValueError, match="'out' is read-only"):
        add[(2,)](x, y, out, 70)[(2,)](y, y, x, 70)


class Exported:
    """Speaks only DLPack."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


def test_dlpack_objects(device):
    x, y, out = torch.randn(3, 50, device=device)
    add[(1,)](Exported(x), y, Exported(out), 50)
    assert torch.equal(out, x + y)


def test_reinterpret(device):
    bits = torch.zeros(1, dtype=torch.int32, device=device)
    put[(1,)](kernelc.reinterpret(bits, tl.float32), 1.5)
    assert bits.view(torch.float32).item() == 1.5


def test_parameters_views_and_empty_tensors(device):
    x, out = torch.nn.Parameter(torch.randn(20, device=device)), torch.zeros(20, device=device)
    add[(1,)](x, x[3:], out[1:], 9)
    assert torch.equal(out[1:10], x[:9] + x[3:12])
    add[(1,)](x[:0], x[:0], out[:0], 0)


@pytest.mark.parametrize(
    "launch, error, message",
    [
        (lambda x: add[(1,)](x, x, x), TypeError, "missing the argument 'n'"),
        (lambda x: add[(1,)](x, x, x, 4, 4, 4), TypeError, "takes 5 arguments but 6"),
        (lambda x: add[(1,)](x, x, x, 4, n=4), TypeError, "multiple values for argument 'n'"),
        (lambda x: add[(1,)](x, x, x, 4, warps=4), KeyError, "no parameter or launch option named warps"),
        (lambda x: add[(1,)](x, [1.0], x, 4), TypeError, "'y': a kernel cannot take a list"),
        (lambda x: add[(1,)](x, x, x, 2**64), OverflowError, "'n'"),
        (lambda x: add[(1,)](x, x, x, 4, x), TypeError, "'BLOCK': a tensor cannot be a constexpr"),
        (lambda x: add[(1,)](x, x, x, 4, set()), TypeError, "'BLOCK': unhashable"),
        (lambda x: add[(1,)](x.cfloat(), x, x, 4), TypeError, "'x': kernels cannot use tensors of torch.complex64"),
        (lambda x: add[(1,)](x.to_sparse(), x, x, 4), TypeError, "'x': .* sparse"),
        (lambda x: add[(1,)](x.to("meta"), x, x, 4), ValueError, "'x' has no memory"),
        (lambda x: add[(1,)](np.zeros(4, ">f4"), x, x, 4), TypeError, "'x': kernels cannot use"),
        (lambda x: add[(1,)](np.zeros(17, "u1")[1:].view("f4"), x, x, 4), ValueError, "'x': .* not a multiple"),
        (lambda x: add[(1,)](x, x, x, 4, num_warps=3), ValueError, "power of 2"),
        (lambda x: add[(1,)](x, x, x, 4, num_stages="2"), TypeError, "num_stages must be an integer"),
        (lambda x: add[1](x, x, x, 4), TypeError, "a grid is a tuple"),
        (lambda x: add[(1, 1, 1, 1)](x, x, x, 4), TypeError, "a grid is a tuple"),
        (lambda x: add[(1.0,)](x, x, x, 4), TypeError, "a grid is a tuple"),
        (lambda x: add[(-1,)](x, x, x, 4), ValueError, "cannot be -1"),
        (lambda x: add[(2**31,)](x, x, x, 4), ValueError, "the limit is 2147483647"),
        (lambda x: add(x, x, x, 4), RuntimeError, r"launch it as add\[grid\]"),
    ],
)
def test_wrong_calls_raise_before_launching(launch, error, message):
    x = torch.ones(4)
    with pytest.raises(error, match=message):
        launch(x)
    assert x.tolist() == [1] * 4


@pytest.mark.backends("sm_90", "cuda")
def test_the_limits_of_a_gpu(device):
    x = torch.ones(4, device=device)
    with pytest.raises(ValueError, match="the limit is 65535"):
        add[(1, 65536)](x, x, x, 4)
    with pytest.raises(kernelc.OutOfResources, match="threads"):
        add[(1,)](x, x, x, 4, num_warps=64)


def test_the_older_interface(device):
    x, y, out = torch.randn(3, 40, device=device)
    built = kernelc.runtime.build_kernel(fresh(add), "*fp32,*fp32,*fp32,i64", constants={"BLOCK": 16}, num_warps=1)
    where = x.device.index if x.is_cuda else "cpu"
    compiled = kernelc.runtime.launch_kernel(built, lambda meta: (48 // meta["BLOCK"],), where, x, y, out=out, n=40)
    assert torch.equal(out, x + y)
    assert (compiled.src.signature["n"], compiled.metadata.num_warps) == ("i64", 1)
    with pytest.raises(ValueError, match="built with BLOCK=16"):
        kernelc.runtime.launch_kernel(built, (1,), where, x, y, out, 40, BLOCK=tl.constexpr(64))


@pytest.mark.parametrize("route", ["memory", "fill"])
def test_a_write_is_traced_to_a_read_only_argument_through_a_load(route):
    @kernelc.jit
    def kernel(source, data, table, ROUTE: tl.constexpr):
        if ROUTE == "memory":
            tl.store(table, data.to(tl.int64))
            tl.debug_barrier()
        address = tl.load(table, mask=ROUTE == "memory", other=data.to(tl.int64) if ROUTE == "fill" else 0)
        tl.store(address.to(tl.pointer_type(tl.float32)), tl.load(source))

    source, data, table = np.ones(1, np.float32), np.zeros(1, np.float32), np.zeros(1, np.int64)
    source.flags.writeable = False
    kernel[(1,)](source, data, table, route)
    assert data[0] == 1
    with pytest.raises(ValueError, match="'data' is read-only"):
        kernel[(1,)](source, source, table, route)

"""Mistakes in kernels: what is said, and where."""

import pickle

import pytest
import torch

import kernelc
import kernelc.language as tl
from kernelc import _native
from kernelc.errors import CompilationError, CompileTimeAssertionFailure, ExecutionError, UnsupportedLanguageConstruct

PLAIN_GLOBAL = 3


def plain_function():
    return 1


@kernelc.jit
def forever(x):
    return forever(x)


@kernelc.jit
def doubles_its_work(depth: tl.constexpr):
    if depth > 0:
        doubles_its_work(depth - 1)
        doubles_its_work(depth - 1)


@kernelc.jit
def returns_if(condition):
    if condition:
        return 1
    return None


@kernelc.jit
def returns_two_types(condition):
    if condition:
        return 1
    return 0.5


def template(p, n):
    pass


def error_in(body, **options):
    """The error from a body in which `p` points to fp32, `n` is an int32, and `x` is an fp32 tile of 4 by 8."""
    kernel = kernelc.jit(template)
    lines = ["def template(p, n):", "x = tl.load(p + tl.zeros((4, 8), tl.int32))", *body.split("\n")]
    kernel.src = "\n    ".join(lines)
    with pytest.raises(CompilationError) as caught:
        kernel.warmup(torch.zeros(1), 2, grid=(1,), **options)
    return caught.value


# In each body, `@` marks where the caret must point.
MISTAKES = {
    "y = x + @missing": "`missing` is not defined",
    "y = @x + x.T": "the shapes [4, 8] and [8, 4] cannot be broadcast together",
    "y = @x.to(tl.int8) + 300": "the constant 300 is out of range for int8",
    "y = @x // 2": "`//` is not defined on fp32",
    "y = @n // n.to(tl.uint32)": "cannot divide int32 by uint32",
    "y = @p + p": "a pointer's offset must be an integer, not pointer<fp32>",
    "y = @x.to(tl.int16, bitcast=True)": "fp32 has 32 bits and int16 has 16",
    "y = @x.to(tl.float64, fp_downcast_rounding='rtz')": "is for casts that narrow a float",
    "y = @tl.arange(0, n)": "the end of `arange` must be an integer that is known at compile time",
    "y = @tl.zeros((2048, 1024), tl.int8)": "a tile has at most 1048576 elements",
    "y = @tl.arange(0, 2048)[:, None] + tl.arange(0, 1024)": "a tile has at most 1048576 elements",
    "y = @tl.zeros([1] * 33, tl.int8)": "a tile has at most 32 axes",
    "y = @x.reshape(5, 7)": "cannot reshape fp32[4, 8], which has 32 elements, to the shape [5, 7]",
    "y = @tl.sum(x, 2)": "invalid axis 2: the tile has 2 axes",
    "y = @x[4]": "the index 4 is out of range for axis 0 of fp32[4, 8]",
    "y = @x[:, n:]": "each bound of a slice must be an integer that is known at compile time",
    "y = @tl.dot(x, x)": "cannot multiply fp32[4, 8] by fp32[4, 8]: the first has 8 columns and the second 4 rows",
    "y = @tl.dot(x, x.T.to(tl.float16))": "cannot multiply fp32[4, 8] by fp16[8, 4]",
    "y = @tl.dot(x, x.T, x)": "gives fp32[4, 4], but the accumulator is fp32[4, 8]",
    "@tl.atomic_add(p.to(tl.pointer_type(tl.int8)), 1)": "`atomic_add` is not defined on int8",
    "y = @tl.load(x)": "expected a pointer, not fp32[4, 8]",
    "y = @tl.load(p, cache_modifier='.wb')": "cache_modifier must be one of '.ca', '.cg', '.cs', '.cv', not '.wb'",
    "y = @tl.load(p, maks=None)": "unexpected keyword argument 'maks'",
    "@tl.store(p, x)": "the stored value of shape [4, 8] cannot be broadcast to the shape []",
    "@tl.make_tensor_descriptor(p, [n, n], [n, 1], [8, 4]).store([0, 0], x)": "4], but the stored value is fp32[4,",
    "@tl.make_tensor_descriptor(p, [n, n], [n, 1], [8, 4]).load([0])": "a block of shape [8, 4] needs 2 offsets, not 1",
    "y = @tl.reduce(x, 0, returns_if)": "in the call of `returns_if`: too many positional arguments",
    "y = @tl.reduce(x, 0, tl.join)": "the combine function must return fp32, but it returns fp32[2]",
    "if @x > 0:\n    pass": "a condition must be a scalar, not int1[4, 8]",
    "y = @1 if n else 0.5": "this expression is int32 if true but fp32 if false",
    "if n:\n    y = 1\nz = @y": "only one path through the branch on line",
    "if n:\n    x = n\nz = @x": "it is int32 on one path through the branch",
    "s = 0\nfor i in range(n):\n    @s += 0.5": "it is int32 before the loop on line",
    "for i in range(n):\n    y = i\nz = @y": "it is first assigned inside the loop",
    "for i in range(n):\n    pass\nz = @i": "has no value after that loop",
    "for i in @range(0.5):\n    pass": "the bounds and step of a range must be integer scalars",
    "for i in @tl.static_range(10**12):\n    pass": "a loop can be unrolled at most 65536 times",
    "@a, b = 1, 2, 3": "cannot unpack 3 values into 2 names",
    "@x[0] = 1": "only a name can be assigned",
    "y = @PLAIN_GLOBAL": "define it as `PLAIN_GLOBAL = tl.constexpr(...)`",
    "y = @plain_function()": "`plain_function` is a plain Python function",
    "y = @1 // 0": "by zero",
    "y = 'é' + 'ü' and @tl.nothing": "has no attribute 'nothing'",
    "y = 1 +@* 2": "invalid syntax",
}


@pytest.mark.parametrize(("body", "message"), MISTAKES.items(), ids=range(len(MISTAKES)))
def test_a_mistake_is_named_and_pointed_at(body, message):
    error = error_in(body.replace("@", ""))
    assert message in error.error_message
    row, marked = next((row, line) for row, line in enumerate(body.split("\n")) if "@" in line)
    assert error.trace == [(__file__, "template", template.__code__.co_firstlineno + 2 + row, 4 + marked.index("@"))]
    text = marked.strip()
    assert str(error).endswith(f"\n    {text.replace('@', '')}\n    {' ' * text.index('@')}^")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("returns_if(n)", "returns int32 on one path through this branch, but constexpr[None] on the other"),
        ("returns_two_types(n)", "returns int32 on one path through this branch, but fp32 on the other"),
        ("forever(n)", "calls nest more than 64 deep"),
        ("doubles_its_work(40)", "the kernel inlines more than 16384 calls"),
        (
            "for i in tl.static_range(999):\n    for j in tl.static_range(999):\n        pass",
            "more than 200000 statements",
        ),
        ("y = n" + " + n" * 600, "nest more than 400 deep"),
        ("if tl.load(p) > 0:\n    return\n" * 201, "loops and branches nest more than 200 deep"),
    ],
    ids=range(7),
)
def test_limits_and_returns(body, message):
    error = error_in(body)
    assert message in error.error_message
    assert error.trace
    assert len(str(error).splitlines()) < 30


def test_errors_have_their_own_classes():
    assert type(error_in("tl.static_assert(x.shape[0] == 5, 'five rows')")) is CompileTimeAssertionFailure
    error = error_in("with n:\n    pass")
    assert type(error) is UnsupportedLanguageConstruct
    assert error.error_message == "`with` is not supported in a kernel"
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_an_error_shows_its_chain_of_calls():
    @kernelc.jit
    def inner(x):
        return 2 * tl.trans(x)

    @kernelc.jit
    def outer(p):
        tl.store(p, inner(tl.load(p)))

    with pytest.raises(CompilationError) as caught:
        outer[(1,)](torch.zeros(1))
    line = inner.starting_line_number
    assert str(caught.value).splitlines() == [
        f"{__file__}:{line + 1}:20: a transpose needs at least two axes, but fp32 has 0",
        f'  File "{__file__}", line {line + 5}, in outer',
        "    tl.store(p, inner(tl.load(p)))",
        "                ^",
        f'  File "{__file__}", line {line + 1}, in inner',
        "    return 2 * tl.trans(x)",
        "               ^",
    ]
    assert isinstance(caught.value.__cause__, ValueError)


def test_the_language_needs_a_kernel():
    with pytest.raises(ValueError, match="inside a @jit function"):
        tl.arange(0, 4)


def test_inline_ptx_is_refused_on_a_cpu():
    error = error_in("tl.store(p, tl.inline_asm_elementwise('mov.b32 $0, $1;', '=r,r', [n], tl.int32, True, 1))")
    assert "inline assembly" in error.error_message
    assert error.trace[0][2:] == (template.__code__.co_firstlineno + 2, 16)


@kernelc.jit
def checked(p):
    x = tl.load(p + tl.arange(0, 5))
    tl.device_assert(x > 0, "never fails", mask=x > 0)
    assert x < 3, "too large"


@pytest.mark.backends("interpreter", "cpu", "sm_90", "mlir")
def test_assertions_run_in_debug_mode_only(device):
    checked[(1,)](torch.arange(5))
    checked[(1,)](torch.zeros(5), debug=True)
    with pytest.raises(ExecutionError, match="too large") as caught:
        checked[(1,)](torch.arange(5), debug=True)
    assert caught.value.trace[0][2] == checked.starting_line_number + 3


@kernelc.jit
def talk(p, N: tl.constexpr):
    x = tl.load(p + tl.arange(0, N))
    tl.static_print(f"{N:03} of", x)
    print("value", x)


@pytest.mark.backends("cpu", "mlir")
def test_printing(device, capfd):
    talk[(1,)](torch.tensor([-7, 9]), 2)
    compiling, *running = capfd.readouterr().out.splitlines()
    assert compiling == "002 of int64[2]"
    assert running == ["pid (0, 0, 0) idx (0) value: -7", "pid (0, 0, 0) idx (1) value: 9"]


def test_misuse_of_the_builder_is_an_exception():
    builder = _native.Builder("misused")
    one, half = builder.number("i32", 1), builder.number("f32", 0.5)
    [inner] = builder.open_region([("i32", ())], True)
    with pytest.raises(ValueError, match="still open"):
        builder.finish()
    region = builder.close_region([])
    builder.emit({"for": {}}, [one], [], [region])
    for error, message, misuse in [
        (TypeError, "add", lambda: builder.op({"binary": "add"}, [one, half], "i32", ())),
        (TypeError, "transpose", lambda: builder.op({"transpose": {"order": [5]}}, [one], "i32", (2,))),
        (ValueError, "unknown variant", lambda: builder.op("nonsense", [], "i32", ())),
        (ValueError, "no element type", lambda: builder.number("i3", 1)),
        (ValueError, "outside the loop", lambda: builder.op({"unary": "abs"}, [inner], "i32", ())),
        (ValueError, "outside the loop", lambda: builder.constant(10**6)),
        (ValueError, "serves one op", lambda: builder.emit({"for": {}}, [one], [], [region])),
        (ValueError, "no region is open", lambda: builder.close_region([])),
        (TypeError, "one type", lambda: builder.trip_count(one, half, one, True)),
    ]:
        with pytest.raises(error, match=message):
            misuse()
    assert " for " in str(builder.finish())

"""From traced statements to tile IR: one function for each kernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ... import _native, knobs
from ...language._errors import is_panic, report_panic
from .._trace.buffers import Buffer, Extent
from .._trace.dtypes import INT32, int_range
from .._trace.expressions import FOLDS, Op, PrimExpr, Size, Var, is_launch_constant, walk
from .._trace.functions import PrimFunc, located
from .._trace.statements import Block, Effect, Launch, descendants
from .._trace.widening import widened
from .analysis import Analysis, Usage, analyzed, buffers_in, exchanges, usage_of
from .arithmetic import Arithmetic
from .evaluator import Choices, Retry
from .initialisation import with_initialisation_checks
from .structure import normalized
from .translator import Translator
from .values import Tile, element_name

_LARGEST_GRID = 2**31 - 1


class Kernel(NamedTuple):
    function: Any
    #: What each of the function's parameters is.
    params: list[Buffer | Var]
    grid: tuple[Extent, ...]
    threads: int


class Program(NamedTuple):
    kernels: list[Kernel]
    #: The assertions and assumptions about sizes, which a launch checks.
    checks: list[Effect]


def sizes_in(*values: Any) -> Iterator[Size]:
    return (node for node in walk(*(v for v in values if isinstance(v, PrimExpr))) if isinstance(node, Size))


def lower(function: PrimFunc, fast_math: bool, for_cpu: bool = False) -> Program:
    """`for_cpu` is for a program that names one of TileLang's CPU targets."""
    if function._refusal is not None:
        raise function._refusal
    params = [param for param in (*function.params, *function._workspace) if param is not None]
    buffers = [param for param in params if isinstance(param, Buffer)]
    sizes = {size.name: size for buffer in buffers for size in sizes_in(*buffer.shape, *buffer.strides)}
    named = {param.name for param in params if isinstance(param, Size)}
    params += [size for name, size in sizes.items() if name not in named]
    program = Program([], [])
    for position, statement in enumerate(function._body):
        try:
            if isinstance(statement, Launch):
                promises = (inner for inner in statement.body if isinstance(inner, Effect) and inner.name == "assume")
                program.checks.extend(promise for promise in promises if _is_about_sizes(promise.args[0]))
                program.checks.extend(_extents_fit(statement))
                name = function.__name__ + (f"_{len(program.kernels)}" if program.kernels else "")
                launch = _without_threads(statement) if for_cpu else statement
                program.kernels.append(_kernel(name, params, launch, fast_math))
            elif isinstance(statement, Effect) and statement.name in ("assert", "assume"):
                program.checks.append(statement)
            elif isinstance(statement, Effect) and statement.name == "read_later":
                _check_unchanged(statement, function._body[position + 1 :])
            else:
                raise NotImplementedError("run-time statements belong inside `with T.Kernel(...)`")
        except (ValueError, NotImplementedError, RecursionError) as error:
            raise located(error, statement.trace) from None
    return program


def _check_unchanged(binding: Effect, later: Block) -> None:
    """A kernel reads the binding's elements where it uses them, which is only right if they are still the same."""
    usage = Usage()
    for statement in descendants([statement for statement in later if isinstance(statement, Launch)]):
        usage.add(usage_of(statement))
    for buffer in usage_of(binding).reads:
        if buffer in usage.changed() and buffer in usage.reads:
            raise NotImplementedError(f"a kernel changes `{buffer.name}`, so read it inside `with T.Kernel(...)`")


def _is_about_sizes(condition: PrimExpr) -> bool:
    return is_launch_constant(condition) and all(node.name in FOLDS for node in walk(condition) if isinstance(node, Op))


def _extents_fit(launch: Launch) -> Iterator[Effect]:
    """The kernel computes a product of sizes in their own type, so a launch checks that it fits."""
    for buffer in dict.fromkeys(buffer for statement in descendants(launch.body) for buffer in buffers_in(statement)):
        for size in (*buffer.shape, *(() if buffer.is_contiguous else buffer.strides)):
            is_product = isinstance(size, Op) and any(isinstance(n, Op) and n.name == "mul" for n in walk(size))
            if is_product and size.dtype is INT32 and _is_about_sizes(size):
                fits = widened(size) <= int_range(INT32)[1]
                yield Effect("assert", (fits,), f"the size {size} of `{buffer.name}` fits int32", trace=launch.trace)


def _without_threads(launch: Launch) -> Launch:
    """TileLang's CPU targets run one thread, whatever a kernel asks for. One that is written for several keeps them."""
    analysis = Analysis(body := normalized(launch), launch.thread, launch.thread_count)
    if id(launch.thread) in analysis.total.vars or exchanges(body):
        return launch
    return replace(launch, threads=(1, 1, 1)) if analysis.dealt or analysis.counts_threads(body) else launch


def _kernel(name: str, params: Sequence[Buffer | Var], launch: Launch, fast_math: bool) -> Kernel:
    body = normalized(launch)
    if knobs._mode.check:
        body = with_initialisation_checks(body, launch.layouts)
    analysis, choices = analyzed(body, launch.thread, launch.thread_count), Choices()
    touched = analysis.total.touched()
    if knobs._mode.check:
        # In memory, checked mode sees every read of an element that nothing has written.
        choices.in_memory = dict.fromkeys(root for root in touched if root.space in ("shared", "fragment"))
    used = [param for param in params if not isinstance(param, Buffer) or param in touched]
    while True:
        builder = _native.Builder(name)
        builder.locate(launch.trace)
        try:
            translator = Translator(Arithmetic(builder, fast_math), launch, analysis, choices)
            _enter(translator, used)
            known = len(choices.partitions)
            translator.run(body)
            # A tensor that only dead code uses may be absent.
            needed = [param for param in used if not isinstance(param, Buffer) or param in translator.accessed]
            is_final, used = len(choices.partitions) == known and len(needed) == len(used), needed
            if is_final:
                return Kernel(builder.finish(), used, launch.grid, launch.thread_count)
        except Retry:
            continue
        except (TypeError, ValueError, NameError, OverflowError, NotImplementedError) as error:
            raise located(error, tuple(builder.trace())) from error
        except RecursionError as error:
            raise located(error, tuple(builder.trace())) from None
        except BaseException as error:
            if is_panic(error):
                raise report_panic(error, builder.trace(), params) from None
            raise


def _enter(translator: Translator, params: Sequence[Buffer | Var]) -> None:
    """Gives the parameters, the buffers in shared memory and the program's indices their values."""
    emit, builder, launch = translator.emit, translator.builder, translator.launch
    for param in params:
        if isinstance(param, Buffer):
            translator.bases[param] = builder.param(param.name, "ptr")
        elif isinstance(param, Size):
            handle = builder.param(param.name, element_name(param.dtype))
            translator.values[param.name] = Tile(handle, param.dtype, (), (0, (1 << param.dtype.bits - 1) - 1))
        else:
            translator.values[id(param)] = Tile(builder.param(param.name, element_name(param.dtype)), param.dtype)
    for buffer in translator.choices.in_memory:
        size = -(-buffer.size * buffer.dtype.bits // 8)
        translator.bases[buffer] = emit.op({"alloc": {"bytes": size}}, [], "shared_ptr", [])
    counts = [
        emit.number(max(size, 1))
        if isinstance(size, int)
        else Tile(emit.op({"num_programs": axis}, [], "i32", []), INT32, (), (1, _LARGEST_GRID))
        for axis, size in enumerate(launch.grid)
    ]
    ids = [emit.op({"program_id": axis}, [], "i32", []) for axis in range(len(counts))]
    if launch.swizzle is not None and len(counts) > 1:
        width, by_rows = launch.swizzle
        across, along = (0, 1) if by_rows else (1, 0)
        linear = _unsigned(emit, "add", _unsigned(emit, "mul", ids[1], counts[0].handle), ids[0])
        ids[across], ids[along] = _in_panels(emit, linear, counts[across].handle, counts[along].handle, width)
    for var, handle, count in zip(launch.program, ids, counts, strict=True):
        translator.values[id(var)] = Tile(handle, INT32, (), (0, count.bounds[1] - 1))


def _unsigned(emit: Arithmetic, op: str, a: int, b: int) -> int:
    return emit.op({"binary": op}, [a, b], "i32", [])


def _in_panels(emit: Arithmetic, linear: int, columns: int, rows: int, width: int) -> tuple[int, int]:
    """The column and row of a program when they run down each column of a panel of `width` rows before the next."""
    height = emit.number(width).handle
    area = _unsigned(emit, "mul", height, columns)
    top = _unsigned(emit, "mul", _unsigned(emit, "div_u", linear, area), height)
    height = _unsigned(emit, "min_u", _unsigned(emit, "sub", rows, top), height)
    within = _unsigned(emit, "rem_u", linear, area)
    return _unsigned(emit, "div_u", within, height), _unsigned(
        emit, "add", top, _unsigned(emit, "rem_u", within, height)
    )

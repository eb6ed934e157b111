"""Kernels, loops and branches."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from .._lower import phases
from .._trace import statements
from .._trace.buffers import Buffer, extent, extents, index, row_major
from .._trace.dtypes import BOOL
from .._trace.expressions import Var, binary, cast, ceildiv, counter, expression, plain
from .._trace.loops import Loop, ThreadLoop, counted, trip_count
from .._trace.recorder import launch, recorder, settled
from .._trace.statements import Effect, Launch

_MOST_THREADS = 1024


def _one_or_all(values: Sequence[Any]) -> Any:
    return values[0] if len(values) == 1 else tuple(values)


@contextmanager
def Kernel(*blocks: Any, threads: Any = None, is_cpu: bool = False, prelude: str | None = None) -> Iterator[Any]:
    """Runs its body once for each point of a grid of one to three axes, and gives the program's indices."""
    traced = recorder()
    if traced.launch is not None:
        raise ValueError("a T.Kernel cannot be inside another")
    counts = (*extents((1 if is_cpu else 128) if threads is None else threads), 1, 1)
    if len(blocks) > 3 or len(counts) > 5:
        raise ValueError("a grid, and the threads of a program, have at most three axes")
    if not all(isinstance(count, int) and count > 0 for count in counts) or math.prod(counts) > _MOST_THREADS:
        raise ValueError(f"threads must be positive constants, {_MOST_THREADS} at most in all, not {threads}")
    grid = extents(blocks) or (1,)
    kernel = traced.launch = traced.add(
        Launch(grid, (counts[0], counts[1], counts[2]), tuple(counter() for _ in grid), counter())
    )
    try:
        with traced.inside(kernel, kernel.body):
            yield _one_or_all(kernel.program)
        traced.open[-1][1][-1:] = phases.split(kernel, traced.workspace)
    finally:
        traced.launch = traced.generator = None


def serial(start: Any, stop: Any = None, step: Any = None, *, annotations: Any = None) -> Loop:
    return counted(start, stop, step)


def unroll(start: Any, stop: Any = None, step: Any = None, **hints: Any) -> Loop:
    return counted(start, stop, step, unroll=True)


def Pipelined(
    start: Any, stop: Any = None, num_stages: int = 0, order: Any = None, stage: Any = None, **hints: Any
) -> Loop:
    """A serial loop whose copies may run `num_stages` iterations ahead."""
    return counted(start, stop, None, stages=max(int(num_stages), max(stage or [-1]) + 1, 1))


def _parallel(starts: Sequence[Any], shape: Sequence[Any], per_thread: bool) -> Loop:
    @contextmanager
    def enter() -> Iterator[Any]:
        traced = recorder()
        firsts, sizes = ([traced.snapshot(index(value)) for value in values] for values in (starts, shape))
        loop = traced.add(
            statements.Parallel(tuple(map(counter, extents(sizes))), extents(sizes), per_thread=per_thread)
        )
        with traced.inside(loop, loop.body):
            yield _one_or_all([first + var for first, var in zip(firsts, loop.vars, strict=True)])

    return Loop(enter())


def _between(start: Any, stop: Any, per_thread: bool) -> Loop:
    first = recorder().once(start)
    return _parallel([first], [trip_count(first, stop, 1)], per_thread)


def Parallel(*extents: Any, **hints: Any) -> Loop:
    """Independent iterations, which the program's threads share."""
    return _parallel([0] * len(extents), extents, False)


def parallel(start: Any, stop: Any = None, *, annotations: Any = None) -> Loop:
    return Parallel(start) if stop is None else _between(start, stop, False)


def vectorized(start: Any, stop: Any = None, *, annotations: Any = None) -> Loop:
    """A serial loop of each thread, whose neighbouring accesses are merged if its iterations are independent."""
    first, last = (0, start) if stop is None else (start, stop)
    return _between(first, last, True)


def grid(*extents: Any) -> Loop:
    """Nested serial loops."""

    @contextmanager
    def enter() -> Iterator[Any]:
        sizes = [*map(settled, extents)]
        with ExitStack() as loops:
            yield _one_or_all([loops.enter_context(serial(size)) for size in sizes])

    return Loop(enter())


def Persistent(domain: Sequence[Any], wave_size: Any, index: Any, group_size: Any = 8) -> Loop:
    """The points of `domain` that fall to program `index` of `wave_size`, in groups along its last axis."""

    @contextmanager
    def enter() -> Iterator[Any]:
        *outer, last = domain
        group = plain(binary("max", 1, binary("min", group_size, last)))
        sizes = [ceildiv(last, group), *outer, group]
        with counted(index, math.prod(sizes), wave_size) as number:
            digits = []
            for size in reversed(sizes):
                digits.append(recorder().snapshot(number % size))
                number = number // size
            within, *middle, panel = digits
            final = recorder().snapshot(panel * group + within)
            with If(final < last), Then():
                yield _one_or_all([*reversed(middle), final])

    return Loop(enter())


def thread_binding(start: Any, stop: Any = None, thread: str | None = None, *, annotations: Any = None) -> Loop:
    """One iteration for each thread along the axis that `thread` names, such as `threadIdx.x`."""
    if isinstance(stop, str):
        stop, thread = None, stop
    first, last = (0, start) if stop is None else (start, stop)
    axis = {f"threadIdx.{name}": axis for axis, name in enumerate("xyz")}.get(thread or "")
    if axis is None or recorder().launch is None or extent(last - first) != get_thread_extent(axis):
        raise NotImplementedError("T.thread_binding can only name all of an axis of T.Kernel's threads")
    return ThreadLoop(first + get_thread_binding(axis))


@contextmanager
def If(condition: Any) -> Iterator[None]:
    """`with T.If(c):` holds a `with T.Then():` and perhaps a `with T.Else():`."""
    branch = recorder().add(statements.If(cast(condition, BOOL)))
    with recorder().inside(branch, branch.then):
        yield


def _arm(first: bool) -> AbstractContextManager[None]:
    branch = recorder().open[-1][0]
    if not isinstance(branch, statements.If):
        raise ValueError("T.Then and T.Else belong directly inside T.If")
    return recorder().inside(branch, branch.then if first else branch.otherwise)


def Then() -> AbstractContextManager[None]:
    return _arm(True)


def Else() -> AbstractContextManager[None]:
    return _arm(False)


@contextmanager
def While(condition: Any) -> Iterator[None]:
    loop = recorder().add(statements.While(cast(condition, BOOL)))
    with recorder().inside(loop, loop.body):
        yield


def loop_break() -> None:
    if not any(isinstance(owner, statements.For | statements.While) for owner, _ in recorder().open):
        raise ValueError("T.loop_break belongs inside a serial loop")
    recorder().add(Effect("break"))


def let(var: Var, value: Any) -> None:
    """Gives a variable that a dtype made, as in `T.int32()`, its value."""
    var.definition = cast(value, var.dtype)
    recorder().add(statements.Let(var, var.definition))


def index_to_coordinates(index: Any, shape: Sequence[Any]) -> list[Any]:
    """The indices of a row-major position."""
    return [index // stride % size for size, stride in zip(shape, row_major(shape), strict=True)]


def evaluate(value: Any) -> Any:
    """As a statement, it has the effects of `value`."""
    return value


def get_thread_binding(dim: int = 0) -> Any:
    kernel = launch()
    position = kernel.thread // math.prod(kernel.threads[:dim])
    return position if math.prod(kernel.threads[dim + 1 :]) == 1 else position % kernel.threads[dim]


def get_thread_bindings() -> list[Any]:
    return [get_thread_binding(dim) for dim in range(3)]


def get_thread_extent(dim: int = 0) -> int:
    return launch().threads[dim]


def get_thread_extents() -> list[int]:
    return list(launch().threads)


def get_block_binding(dim: int = 0) -> Var:
    return launch().program[dim]


def get_block_bindings() -> list[Var]:
    return list(launch().program)


def get_block_extent(dim: int = 0) -> Any:
    return launch().grid[dim]


def get_block_extents() -> list[Any]:
    return list(launch().grid)


def device_assert(condition: Any, msg: str = "", no_stack_info: bool = False) -> None:
    recorder().add(Effect("assert", (cast(condition, BOOL),), msg or "T.device_assert failed"))


def assume(condition: Any) -> None:
    recorder().add(Effect("assume", (cast(condition, BOOL),), f"T.assume({condition})"))


def print(obj: Any = None, msg: str = "", warp_group_id: int = 0, warp_id: int = 0) -> None:
    """Prints a scalar, or each element of a buffer after its indices."""
    if isinstance(obj, Buffer):
        loop = _parallel([0] * len(obj.shape), obj.shape, obj.space == "local")
        with loop as point:
            indices = point if isinstance(point, tuple) else (point,)
            recorder().add(Effect("print", (*indices, obj[indices]), f"{msg or obj.name} "))
    elif obj is None or isinstance(obj, str):
        recorder().add(Effect("print", (), obj or msg))
    else:
        recorder().add(Effect("print", (expression(obj),), f"{msg or obj} "))

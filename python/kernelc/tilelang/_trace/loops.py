"""What `for` can iterate at run time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from .buffers import Extent, extent, index
from .dtypes import INT32, INT64, UINT32, int_range
from .expressions import PrimExpr, cast, ceildiv, counter, limits, select
from .polynomials import difference
from .recorder import recorder
from .statements import For


class Loop:
    """A loop that is yet to be entered. Entering it gives its variables."""

    def __init__(self, manager: AbstractContextManager[Any]) -> None:
        self._manager = manager

    def __enter__(self) -> Any:
        return self._manager.__enter__()

    def __exit__(self, *error: Any) -> Any:
        return self._manager.__exit__(*error)

    def __iter__(self) -> Any:
        raise TypeError("a run-time loop belongs in the `for` statement of a T.prim_func or T.macro")


class ThreadLoop(Loop):
    """The threads along one axis. It needs no body, so assigning it to a name gives the index."""

    def __init__(self, index: PrimExpr) -> None:
        super().__init__(nullcontext(index))
        self.index = index


def _bound(value: Any) -> PrimExpr:
    is_unsigned_word = isinstance(value, PrimExpr) and value.dtype is UINT32 and limits(value)[1] > int_range(INT32)[1]
    return cast(value, INT64) if is_unsigned_word else index(value)


def trip_count(start: Any, stop: Any, step: Any) -> Extent:
    span = difference(stop, start)
    distance = index(stop) - start if span is None else span
    if isinstance(step, PrimExpr):
        return extent(select(step > 0, ceildiv(distance, step), ceildiv(-distance, -step)))
    if step == 0:
        raise ValueError("a loop's step cannot be zero")
    return extent(ceildiv(distance, step) if step > 0 else ceildiv(-distance, -step))


def counted(start: Any, stop: Any, step: Any, stages: int = 0, unroll: bool = False) -> Loop:
    """A serial loop over Python's `range(start, stop, step)`."""

    @contextmanager
    def enter() -> Iterator[PrimExpr]:
        bounds = (0, start, step) if stop is None else (start, stop, step)
        first, last, stride = (extent(recorder().snapshot(_bound(1 if at is None else at))) for at in bounds)
        # Two snapshots of one variable are not known to be equal, so the span is taken from the bounds as written.
        span = difference(bounds[1], bounds[0])
        count = trip_count(first, last, stride) if span is None else trip_count(0, span, stride)
        var = counter(count, count.dtype if isinstance(count, PrimExpr) else INT32)
        loop = recorder().add(For(var, count, stages=stages, unroll=unroll))
        with recorder().inside(loop, loop.body):
            yield first + var * stride

    return Loop(enter())

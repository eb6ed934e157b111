"""Whole-region statements that are parallel loops over elements."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from .buffers import Buffer, Extent, Region, element, region
from .expressions import Load, PrimExpr, Var, Vector, binary, select
from .polynomials import difference
from .recorder import recorder, settled
from .statements import If, Parallel


@contextmanager
def each(shape: Sequence[Extent], *operands: Region, per_thread: bool | None = None) -> Iterator[tuple[Var, ...]]:
    """A parallel loop over `shape`. By default each thread runs all of it if an operand is the thread's own."""
    if per_thread is None:
        per_thread = any(operand.buffer.space == "local" for operand in operands)
    loop = recorder().add(Parallel(tuple(Var("") for _ in shape), tuple(shape), per_thread=per_thread))
    with recorder().inside(loop, loop.body):
        yield loop.vars


def paired(source: Any, target: Any) -> tuple[Region, Region]:
    """Two operands as regions. A lone element is the origin of a region that is shaped like the other."""
    if element(source) is not None:
        second = region(target)
        return region(source, second.shape), second
    first = region(source)
    return first, region(target, first.shape)


def transfer(source: Region, target: Region, move: Callable[[Load, PrimExpr], Any], is_atomic: bool = False) -> None:
    """Calls `move(element, value)` for corresponding elements. Axes of extent 1 take no part.

    Where only one side's extent is a constant, that one is the loop's, and the other cuts it short. A copy fills
    the rest of an on-chip tile with zeros.
    """
    source, target = placed(source), placed(target)
    (source, source_holds), (target, target_holds) = _with_rows_of(source, target), _with_rows_of(target, source)
    if len(source.squeezed) != len(target.squeezed):
        raise ValueError(f"the shapes of {source} and {target} differ")
    source, target = _matched(source, target)
    shape = []
    for ours, theirs in zip(source.squeezed, target.squeezed, strict=True):
        shape.append(ours if isinstance(ours, int) else theirs)
    with each(shape, source, target, per_thread=False if is_atomic else None) as offsets:
        value: PrimExpr = source.at(offsets)
        if (held := _within(offsets, source.squeezed, shape, source_holds)) is not None:
            if is_atomic or target.buffer.space == "global":
                target_holds = held if target_holds is None else binary("and", held, target_holds)
            else:
                value = select(held, value, source.dtype(0))
        if (inside := _within(offsets, target.squeezed, shape, target_holds)) is None:
            move(target.at(offsets), value)
        else:
            guard = recorder().add(If(inside))
            with recorder().inside(guard, guard.then):
                move(target.at(offsets), value)


def placed(part: Region) -> Region:
    """An atomic in its origin runs once, not for each element."""
    return Region(part.buffer, recorder().once(part.origin), part.shape)


def _matched(source: Region, target: Region) -> tuple[Region, Region]:
    """TileLang takes the extents of the side that is nearer the registers. Where that makes it overrun a slice, or
    leave some of the source behind, constant extents must agree."""
    levels = [{"global": 0, "shared": 1}.get(part.buffer.space, 2) for part in (source, target)]
    base, other = (source, target) if levels[0] >= levels[1] else (target, source)
    shape = list(other.shape)
    for axis, size in zip(other.long_axes, base.squeezed, strict=True):
        if isinstance(size, int) and isinstance(own := shape[axis], int) and own != size:
            ends = (
                other.buffer.space == "global" and difference(other.origin[axis] + own, other.buffer.shape[axis]) == 0
            )
            if not (ends if own < size else base is source):
                raise ValueError(f"the shapes of {source} and {target} differ")
            shape[axis] = size
    resized = Region(other.buffer, other.origin, tuple(shape))
    return (source, resized) if base is source else (resized, target)


def _with_rows_of(part: Region, other: Region) -> tuple[Region, PrimExpr | None]:
    """`part` with 1 for each run-time extent that faces a 1 in `other`, and whether it holds that much."""
    if len(part.squeezed) <= len(other.squeezed):
        return part, None
    shape, holds = list(part.shape), None
    for axis, size in zip(reversed(range(len(shape))), reversed(other.shape), strict=False):
        if not isinstance(own := shape[axis], int) and isinstance(size, int) and size == 1:
            shape[axis], holds = 1, own > 0 if holds is None else binary("and", holds, own > 0)
    return Region(part.buffer, part.origin, tuple(shape)), holds


def _within(
    offsets: Sequence[Var], limits: Sequence[Extent], shape: Sequence[Extent], inside: PrimExpr | None
) -> PrimExpr | None:
    for offset, limit, size in zip(offsets, limits, shape, strict=True):
        if difference(limit, size) != 0:
            inside = offset < limit if inside is None else binary("and", inside, offset < limit)
    return inside


def assign(target: Load | Vector | Region, value: Any) -> None:
    """`target = value`, where a region takes another region, a vector, or one value for all of its elements."""
    if isinstance(target, Vector):
        recorder().store(target, value)
    elif isinstance(value, Vector):
        part, count = region(target, (len(value.args),)), len(value.args)
        if not part.squeezed or difference(part.squeezed[-1], count) != 0:
            raise ValueError(f"{part} cannot take a vector of {count} lanes")
        with each(part.squeezed[:-1], part) if len(part.squeezed) > 1 else nullcontext(()) as offsets:
            recorder().store(Vector([part.at((*offsets, lane)) for lane in range(count)]), value)
    elif isinstance(value, Region | Buffer):
        transfer(*paired(value, target), recorder().store)
    elif isinstance(target, Region):
        target, value = placed(target), recorder().once(value)
        if target.buffer.space == "local":
            value = settled(value)
        with each(target.squeezed, target) as offsets:
            recorder().store(target.at(offsets), value)
    else:
        recorder().store(target, value)

"""Exchanges between threads, as operations along the thread axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._trace.dtypes import UINT32
from .arithmetic import Arithmetic
from .values import Axis, Digit, Tile, Value, element_name, shape_of, union

WARP = 32


def _shuffle(
    emit: Arithmetic, thread: Axis, conditions: Sequence[Value], mode: str, value: Value, operand: Value, width: Value
) -> Value:
    if thread not in value.axes:
        return value
    me = emit.index(thread)
    lane = emit.binary("floormod", me, width)
    if mode == "index":
        source = emit.binary("floormod", operand, width)
    else:
        source = emit.binary({"xor": "xor", "up": "sub", "down": "add"}[mode], lane, operand)
    target = emit.binary("add", emit.binary("sub", me, lane), source)
    if mode == "xor":
        target = emit.binary("xor", me, operand)
        inside = emit.binary("lt", target, emit.binary("add", emit.binary("sub", me, lane), width))
    else:
        inside = emit.all_of([emit.binary("le", emit.number(0), source), emit.binary("lt", source, width)])
    sources = emit.select(inside, target, me)
    axes = union(value.axes, sources.axes)
    operands, kind = [emit.spread(value, axes), emit.spread(sources, axes)], {"gather": {"axis": axes.index(thread)}}
    return Tile(emit.op(kind, operands, element_name(value.dtype), shape_of(axes)), value.dtype, axes)


def _across(emit: Arithmetic, thread: Axis, name: str, value: Value, unit: int, size: int) -> Value:
    size = min(size, thread.extent)
    if thread.extent % (unit * size):
        raise NotImplementedError(f"{thread.extent} threads do not make whole groups of {size}")
    return emit.share(name, value, Digit(thread, unit, size))


def _all_reduce(emit: Arithmetic, thread: Axis, conditions: Sequence[Value], detail: Any, value: Value) -> Value:
    name, unit, size = detail
    value = emit.select(emit.all_of(conditions), value, emit.identity(name, value.dtype))
    return _across(emit, thread, name, value, unit, size)


def _vote(emit: Arithmetic, thread: Axis, conditions: Sequence[Value], detail: None, test: Value) -> Value:
    """A bit for each lane of the warp where `test` holds."""
    lane = emit.cast(emit.binary("floormod", emit.index(thread), WARP), UINT32)
    bit = emit.binary("shl", emit.cast(emit.all_of([*conditions, test]), UINT32), lane)
    return _across(emit, thread, "or", bit, 1, WARP)


OPERATIONS: dict[str, Callable[..., Value]] = {"shuffle": _shuffle, "all_reduce": _all_reduce, "vote": _vote}

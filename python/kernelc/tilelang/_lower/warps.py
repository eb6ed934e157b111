"""Exchanges between threads, as operations along the thread axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._trace.dtypes import BOOL, UINT32, unsigned
from .arithmetic import Arithmetic
from .values import Axis, Digit, Tile, Value, element_name, shape_of, union

WARP = 32


def _bits(emit: Arithmetic, value: Value) -> Value:
    return emit.reinterpret(value, unsigned(value.dtype.bits))


def _flipped(emit: Arithmetic, thread: Axis, value: Value, mask: int) -> Value:
    """The value of the thread whose index differs in the bits of `mask`.

    A reduction over one bit of the index is a single shuffle, whereas a gather passes through shared memory.
    """
    bits = _bits(emit, value)
    for unit in (1 << at for at in range(mask.bit_length()) if mask >> at & 1):
        bits = emit.binary("xor", emit.share("xor", bits, Digit(thread, unit, 2)), bits)
    return emit.reinterpret(bits, value.dtype)


def _carried(emit: Arithmetic, thread: Axis, value: Value, flips: Value, distance: int, group: int) -> Value:
    """Adding a power of two to a lane, or taking it away, flips its bit and those that the carry reaches."""
    result, unit = value, distance
    while 0 < unit < group:
        value = _flipped(emit, thread, value, unit)
        result = emit.select(emit.binary("eq", flips, 2 * unit - distance), value, result)
        unit *= 2
    return result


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
    group = emit.constant(width) or 0
    if 0 < group <= WARP and group & group - 1 == 0 and thread.extent % group == 0:
        distance = emit.constant(operand)
        if mode == "index" and thread not in operand.axes:
            bits = _bits(emit, value)
            chosen = emit.select(emit.binary("eq", lane, source), bits, emit.number(0, bits.dtype))
            return emit.reinterpret(emit.share("or", chosen, Digit(thread, 1, group)), value.dtype)
        if distance is not None and 0 <= distance < group:
            if mode == "xor":
                return _flipped(emit, thread, value, distance)
            if distance & distance - 1 == 0:
                return _carried(emit, thread, value, emit.binary("xor", me, sources), distance, group)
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


def _match(emit: Arithmetic, thread: Axis, conditions: Sequence[Value], detail: None, value: Value) -> Value:
    """A bit for each lane of the warp whose value has the same bits."""
    other, bits = emit.axis(min(WARP, thread.extent)), _bits(emit, value)
    same: Value = emit.number(1, BOOL)
    if thread in bits.axes:
        first = emit.binary("mul", emit.binary("floordiv", emit.index(thread), WARP), WARP)
        theirs = emit.gather(emit.tile(bits), thread, emit.binary("add", first, emit.index(other)))
        same = emit.binary("eq", bits, theirs)
    lanes = emit.binary("shl", emit.cast(same, UINT32), emit.cast(emit.index(other), UINT32))
    return emit.binary(
        "and", emit.reduce("or", lanes, [other]), _vote(emit, thread, conditions, None, emit.number(1, BOOL))
    )


OPERATIONS: dict[str, Callable[..., Value]] = {
    "shuffle": _shuffle,
    "all_reduce": _all_reduce,
    "vote": _vote,
    "match": _match,
}

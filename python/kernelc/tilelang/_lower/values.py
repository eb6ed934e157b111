"""Values that vary over parallel axes, and the IR tiles that hold them.

A parallel loop's variable, or the thread index, is an `Axis`. A `Tile` has one IR axis for each `Axis` that it depends
on, outermost first, and is broadcast only when it meets a tile that has more.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .._trace.dtypes import BOOL, INT32, dtype, int_range

MAX_RANK = 8

_FLOATS = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "tfloat32": "f32",
    "float64": "f64",
    "float8_e4m3": "f8e4m3",
    "float8_e4m3fn": "f8e4m3",
    "float8_e5m2": "f8e5m2",
    "float8_e4m3fnuz": "f8e4m3fnuz",
    "float8_e5m2fnuz": "f8e5m2fnuz",
}
#: Floats that the IR lacks, which are held as their bits.
CODED_FLOATS = frozenset(map(dtype, ("float8_e8m0fnu", "float4_e2m1fn")))

Bounds = tuple[int, int]


@functools.cache
def element_name(type: dtype) -> str:
    """The IR's element type. An integer narrower than a byte is held extended to one."""
    if type.lanes == 1 and not type.is_float():
        return "bool" if type is BOOL else f"i{max(type.bits, 8)}"
    if type in CODED_FLOATS:
        return "i8"
    if type not in _FLOATS:
        raise NotImplementedError(f"kernelc cannot compute with {type}")
    return _FLOATS[type]


class Axis(NamedTuple):
    order: int
    extent: int


Axes = tuple[Axis, ...]


class Digit(NamedTuple):
    """`axis // unit % size`."""

    axis: Axis
    unit: int
    size: int


def whole(axis: Axis) -> Digit:
    return Digit(axis, 1, axis.extent)


def union(*groups: Iterable[Axis]) -> Axes:
    return tuple(sorted({axis for group in groups for axis in group if axis.extent != 1}))


def shape_of(axes: Iterable[Axis]) -> list[int]:
    return [axis.extent for axis in axes]


class Tile(NamedTuple):
    handle: int
    dtype: dtype
    axes: Axes = ()
    #: For an integer: its range where that is narrower than its type's, and a number that divides it (0 for zero).
    known: Bounds | None = None
    multiple: int = 1

    @property
    def bounds(self) -> Bounds:
        return self.known or int_range(self.dtype)


class Affine(NamedTuple):
    """An index that is a scalar plus multiples of digits. Accesses read their pattern from this."""

    base: Tile
    terms: dict[Digit, int]

    @property
    def dtype(self) -> dtype:
        return self.base.dtype

    @property
    def axes(self) -> Axes:
        return union(digit.axis for digit in self.terms)

    @property
    def reach(self) -> Bounds:
        """The least and the most that the terms add to the base."""
        reaches = [step * (digit.size - 1) for digit, step in self.terms.items()]
        return sum(min(0, reach) for reach in reaches), sum(max(0, reach) for reach in reaches)

    @property
    def bounds(self) -> Bounds:
        (low, high), (down, up) = self.base.bounds, self.reach
        low, high = low + down, high + up
        least, most = int_range(self.dtype)
        return (low, high) if least <= low and high <= most else (least, most)


Value = Tile | Affine


def split_axis(axis: Axis, digits: Iterable[Digit]) -> list[Digit] | None:
    """All the digits of `axis`, highest first, if those given can be among them."""
    result, unit = [], 1
    for digit in sorted(digit for digit in digits if digit.axis == axis):
        if digit.unit % unit:
            return None
        if digit.unit > unit:
            result.append(Digit(axis, unit, digit.unit // unit))
        result.append(digit)
        unit = digit.unit * digit.size
    if unit < axis.extent:
        result.append(Digit(axis, unit, axis.extent // unit))
    return result[::-1]


def tells_apart(indices: Sequence[Value], axis: Axis) -> bool:
    """Whether points that differ only along `axis` are sure to have different indices."""
    own = ([digit for digit in index.terms if digit.axis == axis] for index in indices if isinstance(index, Affine))
    alone = {digits[0] for digits in own if len(digits) == 1}
    return set(split_axis(axis, alone) or [whole(axis)]) <= alone


def is_aligned(indices: Sequence[Value], axes: Axes) -> bool:
    """Whether two accesses with these indices that reach one element reach it from the same point of `axes`, whatever
    the scalars in the indices are."""
    return all(
        isinstance(index, Affine)
        and all(
            index.base.multiple % (step * digit.size) == 0 for digit, step in index.terms.items() if digit.axis in axes
        )
        for index in indices
        if not set(index.axes).isdisjoint(axes)
    )


def repeats_along(indices: Sequence[Value], axes: Iterable[Axis]) -> list[Axis]:
    """Those of `axes` along which the indices are sure to take some value twice."""
    irregular = union(*(index.axes for index in indices if isinstance(index, Tile)))
    regular = [index for index in indices if isinstance(index, Affine)]
    digits = {digit for index in regular for digit in index.terms}
    overlapping = union(*(index.axes for index in regular if _overlaps(index)))
    return [
        axis
        for axis in axes
        if axis not in irregular and (axis in overlapping or not set(split_axis(axis, digits) or ()) <= digits)
    ]


def is_plain(index: Value) -> bool:
    """Whether `repeats_along` finds every way in which it takes a value twice."""
    return isinstance(index, Affine) and len(index.terms) == len(index.axes) <= 2


def _overlaps(index: Affine) -> bool:
    """Whether two terms can make up for each other, as in `i + j`."""
    terms = [(abs(step), digit) for digit, step in index.terms.items()]
    return any(
        a.axis != b.axis and large // math.gcd(small, large) < a.size and small // math.gcd(small, large) < b.size
        for (small, a), (large, b) in itertools.combinations(terms, 2)
    )


class Emitter:
    """Builds the ops that make, reshape and align tiles."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder
        self.op = builder.op
        self._axes = 0

    def axis(self, extent: int) -> Axis:
        """A new axis, inside all the earlier ones."""
        self._axes += 1
        return Axis(self._axes, extent)

    def index(self, axis: Axis) -> Value:
        return Affine(self.number(0), {whole(axis): 1}) if axis.extent > 1 else self.number(0)

    def number(self, value: Any, type: dtype = INT32) -> Tile:
        handle = self.builder.number(element_name(type), value)
        return Tile(handle, type) if type.is_float() else Tile(handle, type, (), (value, value), abs(value))

    def zero(self, type: dtype) -> Tile:
        return Tile(self.builder.number(element_name(type), 0), type)

    def constant(self, value: Value) -> int | None:
        """The value of an integer that is known now."""
        if value.dtype.is_float():
            return None
        low, high = value.bounds
        return low if low == high else None

    def tile(self, value: Value) -> Tile:
        if isinstance(value, Tile):
            return value
        total, elem = value.base, element_name(value.dtype)
        for (axis, unit, size), step in sorted(value.terms.items()):
            part = Tile(self.op("iota", [], "i32", [axis.extent]), INT32, (axis,))
            part = self.apply({"binary": "div_u"}, INT32, part, self.number(unit))
            if unit * size < axis.extent:
                part = self.apply({"binary": "rem_u"}, INT32, part, self.number(size))
            if elem != "i32":
                part = self.apply({"cast": "sext"}, value.dtype, part)
            part = self.apply({"binary": "mul"}, value.dtype, part, self.number(step, value.dtype))
            total = self.apply({"binary": "add"}, value.dtype, total, part)
        return Tile(total.handle, value.dtype, total.axes, value.bounds)

    def spread(self, value: Value, axes: Sequence[Axis], elem: str | None = None) -> int:
        """The IR value with exactly these axes, in this order. Those of extent 1 may be among them."""
        tile = self.tile(value)
        return self.label(tile, [whole(axis) for axis in axes], elem)

    def label(self, tile: Tile, digits: Sequence[Digit], elem: str | None = None) -> int:
        """The IR value with an axis for each of `digits`, which must make up all of the tile's axes."""
        elem, shape = elem or element_name(tile.dtype), [digit.size for digit in digits]
        if not tile.axes:
            return self.op("splat", [tile.handle], elem, shape) if shape else tile.handle
        own = [digit for digit in digits if digit.axis in tile.axes and digit.size > 1]
        ranked = sorted(own, key=lambda digit: (digit.axis, -digit.unit))
        handle = self.reshape(tile.handle, elem, shape_of(tile.axes), [digit.size for digit in ranked])
        handle = self._reorder(handle, elem, ranked, own)
        narrow = [digit.size if digit in own else 1 for digit in digits]
        handle = self.reshape(handle, elem, [digit.size for digit in own], narrow)
        return handle if narrow == shape else self.op("broadcast", [handle], elem, shape)

    def assemble(self, handle: int, type: dtype, shape: Sequence[int], digits: Sequence[Digit]) -> Tile:
        """The inverse of `label`, for an IR value of `shape`. It is repeated along the digits that are missing."""
        elem, digits = element_name(type), [digit for digit in digits if digit.size > 1]
        axes = union(digit.axis for digit in digits)
        every = [digit for axis in axes for digit in split_axis(axis, digits) or ()]
        ranked = [digit for digit in every if digit in digits]
        handle = self.reshape(handle, elem, shape, [digit.size for digit in digits])
        handle = self._reorder(handle, elem, digits, ranked)
        sizes = [digit.size for digit in every]
        if every != ranked:
            narrow = [digit.size if digit in digits else 1 for digit in every]
            handle = self.op("broadcast", [self.op("reshape", [handle], elem, narrow)], elem, sizes)
        return Tile(self.reshape(handle, elem, sizes, shape_of(axes)), type, axes)

    def _reorder(self, handle: int, elem: str, old: list[Digit], new: list[Digit]) -> int:
        if old == new:
            return handle
        order = [old.index(digit) for digit in new]
        return self.op({"transpose": {"order": order}}, [handle], elem, [digit.size for digit in new])

    def reshape(self, handle: int, elem: str, old: Sequence[int], new: Sequence[int]) -> int:
        if list(old) == list(new):
            return handle
        return self.op("reshape" if old else "splat", [handle], elem, list(new))

    def apply(self, kind: Any, result: dtype, *operands: Value) -> Tile:
        """An elementwise op."""
        axes = union(*(operand.axes for operand in operands))
        handles = [self.spread(operand, axes) for operand in operands]
        return Tile(self.op(kind, handles, element_name(result), shape_of(axes)), result, axes)

    def take(self, tile: Tile, axis: Axis, at: int) -> Tile:
        """The part of `tile` where `axis` equals `at`."""
        elem, position = element_name(tile.dtype), tile.axes.index(axis)
        shape = [1 if other == axis else other.extent for other in tile.axes]
        handle = self.op({"slice": {"axis": position, "start": at}}, [tile.handle], elem, shape)
        rest = tuple(other for other in tile.axes if other != axis)
        return Tile(self.reshape(handle, elem, shape, shape_of(rest)), tile.dtype, rest)

    def gather(self, table: Tile, axis: Axis, index: Value) -> Tile:
        """`table` with its coordinate along `axis` taken from `index`. An index out of range gives zero."""
        batch = tuple(other for other in table.axes if other != axis)
        free = tuple(other for other in index.axes if other not in batch)
        elem, outer, inner = element_name(table.dtype), shape_of(batch), shape_of(free)
        flat = [*outer, math.prod(inner)]
        indices = self.reshape(self.spread(index, batch + free), "i32", outer + inner, flat)
        handle = self.op({"gather": {"axis": len(batch)}}, [self.spread(table, (*batch, axis)), indices], elem, flat)
        return self.assemble(handle, table.dtype, flat, [whole(other) for other in batch + free])

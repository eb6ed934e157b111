"""Buffers that live in SSA values.

A buffer's contents are disjoint boxes, each cut from an IR tile, so reading back what a statement wrote is free.
A local buffer differs between threads, or between the iterations of a parallel loop: those axes are its lanes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._trace.buffers import Buffer
from .._trace.dtypes import INT32, dtype
from .arithmetic import Arithmetic, as_affine
from .values import MAX_RANK, Axes, Axis, Digit, Tile, Value, element_name, shape_of, split_axis, union, whole

Box = tuple[range, ...]

#: A local buffer up to this size is indexed at run time by comparing, which keeps it in registers.
_SELECTED_ELEMENTS = 32


class Irregular(Exception):
    """The access has no pattern that a tile in registers can serve."""


class Piece(NamedTuple):
    """`box` of a buffer, within an IR value that holds `source`. The value's axes are its lanes, then those of `source`
    that are longer than 1. No value means that nothing has been written."""

    box: Box
    source: Box
    handle: int | None
    lanes: Axes = ()


class Contents(NamedTuple):
    """The pieces of a buffer, in the coordinates of the view that last used it."""

    shape: tuple[int, ...]
    pieces: dict[Box, Piece]


class Carried(NamedTuple):
    """How a loop or branch carries a buffer that it writes: as one IR value with these lanes for each box."""

    buffer: Buffer
    lanes: Axes
    boxes: Sequence[Box]


class Pattern(NamedTuple):
    """An access to `box`, whose elements in row-major order have these digits. Only those where each of the `picks`
    axes has the given value take part."""

    box: Box
    digits: list[Digit]
    picks: list[tuple[Axis, Value]]


def _ir_shape(lanes: Axes, box: Box) -> list[int]:
    return shape_of(lanes) + [len(span) for span in box if len(span) > 1]


def _overlap(a: Box, b: Box) -> Box | None:
    for x, y in zip(a, b, strict=True):
        if x.stop <= y.start or y.stop <= x.start:
            return None
    return tuple(range(max(x.start, y.start), min(x.stop, y.stop)) for x, y in zip(a, b, strict=True))


def _replace(box: Box, axis: int, span: range) -> Box:
    return (*box[:axis], span, *box[axis + 1 :])


def _are_few_and_inside(picks: Sequence[tuple[Axis, Value]]) -> bool:
    is_inside = all(at.bounds[0] >= 0 and at.bounds[1] < axis.extent for axis, at in picks)
    return is_inside and math.prod(axis.extent for axis, _ in picks) <= _SELECTED_ELEMENTS


def full(shape: Sequence[int]) -> Box:
    return tuple(map(range, shape))


class Registers:
    def __init__(self, emit: Arithmetic) -> None:
        self.emit = emit
        self.contents: dict[Buffer, Contents] = {}

    def read(self, buffer: Buffer, indices: Sequence[Value]) -> Tile:
        pattern = self._pattern(buffer, indices)
        picks = [(axis, at) for axis, value in pattern.picks if (at := self.emit.constant(value)) is not None]
        choices = [(axis, value) for axis, value in pattern.picks if self.emit.constant(value) is None]
        if choices and not (buffer.space == "local" and _are_few_and_inside(choices)):
            raise Irregular
        piece = self._fetch(buffer, pattern.box)
        if any(digit.axis in piece.lanes for digit in pattern.digits):
            raise Irregular
        tile = self._tile(buffer.root.dtype, piece, pattern.digits)
        for axis, at in picks:
            tile = self.emit.take(tile, axis, at)
        for axis, value in choices:
            table, tile = tile, self.emit.take(tile, axis, 0)
            for at in range(1, axis.extent):
                chosen = self.emit.binary("eq", value, at)
                tile = self.emit.tile(self.emit.select(chosen, self.emit.take(table, axis, at), tile))
        return tile

    def gather(self, buffer: Buffer, offset: Value) -> Value:
        """The element at any row-major offset."""
        emit, type = self.emit, buffer.root.dtype
        offset = emit.cast(offset, INT32)
        if buffer.space == "local" and buffer.size <= _SELECTED_ELEMENTS:
            result: Value = emit.zero(type)
            for at, point in enumerate(itertools.product(*full(buffer.shape))):
                box = tuple(range(position, position + 1) for position in point)
                chosen = emit.binary("eq", offset, at)
                result = emit.select(chosen, self._tile(type, self._fetch(buffer, box), []), result)
            return result
        axis = emit.axis(buffer.size)
        return emit.gather(self._tile(type, self._fetch(buffer, full(buffer.shape)), [whole(axis)]), axis, offset)

    def write(self, buffer: Buffer, indices: Sequence[Value], value: Value, mask: Tile, lanes: Axes) -> None:
        """The value and mask may depend on `lanes`, and otherwise only on the axes that the indices cover."""
        emit, elem = self.emit, element_name(value.dtype)
        if any(size <= at.bounds[1] < buffer.size for at, size in zip(indices[1:], buffer.shape[1:], strict=True)):
            # The index counts on into the next rows.
            raise Irregular
        box, digits, picks = self._pattern(buffer, indices)
        covered = union(digit.axis for digit in digits)
        if set(covered) & set(lanes) or any(not set(split_axis(axis, digits) or ()) <= set(digits) for axis in covered):
            raise Irregular
        mask = emit.all_of(
            [mask, *(emit.binary("eq", emit.cast(emit.index(axis), at.dtype), at) for axis, at in picks)]
        )
        own = tuple(axis for axis in union(value.axes, mask.axes) if axis not in covered)
        if not set(own) <= set(lanes):
            raise Irregular
        old = None if emit.constant(mask) == 1 else self._fetch(buffer, box)
        own = union(own, old.lanes if old else ())
        labels = [*map(whole, own), *digits]
        handle, shape = emit.label(emit.tile(value), labels), [digit.size for digit in labels]
        if old is not None:
            before = emit.reshape(self._widen(elem, old, own), elem, _ir_shape(own, box), shape)
            handle = emit.op("select", [emit.label(mask, labels), handle, before], elem, shape)
        self._put(buffer, Piece(box, box, emit.reshape(handle, elem, shape, _ir_shape(own, box)), own))

    def forget(self, buffer: Buffer) -> None:
        self.contents.pop(buffer, None)

    def forget_lanes(self, axes: Axes) -> None:
        """Drops what belonged to the iterations of a parallel loop that has ended."""
        for buffer, contents in list(self.contents.items()):
            if buffer.space == "local" and any(
                axis in piece.lanes for piece in contents.pieces.values() for axis in axes
            ):
                self.forget(buffer)

    def partition(self, buffer: Buffer) -> list[Box]:
        """The boxes in which the buffer is held now."""
        return list(self._pieces(buffer))

    def carried_types(self, carried: Sequence[Carried]) -> list[tuple[str, list[int]]]:
        return [(element_name(root.dtype), _ir_shape(lanes, box)) for root, lanes, boxes in carried for box in boxes]

    def carried_values(self, carried: Sequence[Carried]) -> list[int]:
        cells = ((root, lanes, box) for root, lanes, boxes in carried for box in boxes)
        return [self._widen(element_name(root.dtype), self._fetch(root, box), lanes) for root, lanes, box in cells]

    def adopt(self, carried: Sequence[Carried], handles: Sequence[int]) -> None:
        remaining = iter(handles)
        for root, lanes, boxes in carried:
            self.contents[root] = Contents(root.shape, {box: Piece(box, box, next(remaining), lanes) for box in boxes})

    def _pattern(self, buffer: Buffer, indices: Sequence[Value]) -> Pattern:
        pattern = Pattern((), [], [])
        spans = tuple(self._span(index, size, pattern) for index, size in zip(indices, buffer.shape, strict=True))
        splits = [split_axis(axis, pattern.digits) for axis in union(digit.axis for digit in pattern.digits)]
        if None in splits or sum(len(split or ()) for split in splits) >= MAX_RANK:
            raise Irregular
        return pattern._replace(box=spans)

    def _span(self, index: Value, size: int, pattern: Pattern) -> range:
        """The part of one axis that `index` covers. Its digits and picks are added to `pattern`."""
        emit = self.emit

        def pick(extent: int, at: Value) -> None:
            if extent > 1:
                axis = emit.axis(extent)
                pattern.digits.append(whole(axis))
                pattern.picks.append((axis, at))

        affine = as_affine(index)
        if affine is None or (not affine.terms and emit.constant(index) is None):
            pick(size, index)
            return range(size)
        terms = sorted(affine.terms.items(), key=lambda term: -term[1])
        unit, length = (terms[0][1], terms[0][1] * terms[0][0].size) if terms else (1, 1)
        if terms and terms[-1][1] < 0:
            raise Irregular
        start = emit.constant(affine.base)
        if start is None:
            if affine.base.multiple % length or size % length:
                raise Irregular
            pick(size // length, emit.binary("floordiv", affine.base, length))
            span, within = range(size), 0
        else:
            within = start % unit
            span = range(start - within, start - within + length)
        if span.start < 0 or span.stop > size:
            raise Irregular
        outer = length
        for digit, step in terms:
            reach = step * digit.size
            if outer % reach or within % reach >= step:
                raise Irregular
            pick(outer // reach, emit.number(within // reach))
            pattern.digits.append(digit)
            outer, within = step, within % step
        pick(outer, emit.number(within))
        return span

    def _tile(self, type: dtype, piece: Piece, digits: Sequence[Digit]) -> Tile:
        if piece.handle is None:
            return self.emit.assemble(
                self._widen(element_name(type), piece, ()), type, _ir_shape((), piece.box), digits
            )
        labels = [*map(whole, piece.lanes), *digits]
        return self.emit.assemble(piece.handle, type, _ir_shape(piece.lanes, piece.box), labels)

    def _widen(self, elem: str, piece: Piece, lanes: Axes) -> int:
        """The IR value of a piece that fills its source, with these lanes."""
        emit, shape = self.emit, _ir_shape(lanes, piece.box)
        if piece.handle is None:
            return emit.reshape(emit.builder.number(elem, 0), elem, [], shape)
        old = _ir_shape(piece.lanes, piece.box)
        if piece.lanes == lanes or not old:
            return emit.reshape(piece.handle, elem, old, shape)
        narrow = [axis.extent if axis in piece.lanes else 1 for axis in lanes] + shape[len(lanes) :]
        return emit.op("broadcast", [emit.reshape(piece.handle, elem, old, narrow)], elem, shape)

    def _pieces(self, view: Buffer) -> dict[Box, Piece]:
        root, everything = view.root, full(view.shape)
        if root not in self.contents:
            return {everything: Piece(everything, everything, None)}
        shape, pieces = self.contents[root]
        if shape == view.shape:
            return pieces
        elem = element_name(root.dtype)
        old = self._join(elem, pieces.values(), full(shape))
        shapes = _ir_shape(old.lanes, old.box), _ir_shape(old.lanes, everything)
        handle = None if old.handle is None else self.emit.reshape(old.handle, elem, *shapes)
        return {everything: Piece(everything, everything, handle, old.lanes)}

    def _fetch(self, view: Buffer, box: Box) -> Piece:
        elem, pieces = element_name(view.root.dtype), self._pieces(view)
        return self._cut(elem, pieces[box], box) if box in pieces else self._join(elem, pieces.values(), box)

    def _join(self, elem: str, candidates: Iterable[Piece], box: Box) -> Piece:
        emit = self.emit
        pieces = [piece for piece in candidates if _overlap(piece.box, box)]
        if len(pieces) == 1:
            return self._cut(elem, pieces[0], box)
        for axis, span in enumerate(box):
            if cuts := sorted({piece.box[axis].start for piece in pieces if piece.box[axis].start > span.start}):
                break
        middle = cuts[len(cuts) // 2]
        spans = range(span.start, middle), range(middle, span.stop)
        halves = [self._join(elem, pieces, _replace(box, axis, part)) for part in spans]
        lanes = union(*(half.lanes for half in halves))
        shape = _ir_shape(lanes, box)
        position = len(lanes) + sum(len(earlier) > 1 for earlier in box[:axis])
        handles = [
            emit.reshape(
                self._widen(elem, half, lanes),
                elem,
                _ir_shape(lanes, half.box),
                [*shape[:position], len(half.box[axis]), *shape[position + 1 :]],
            )
            for half in halves
        ]
        return Piece(box, box, emit.op({"concat": {"axis": position}}, handles, elem, shape), lanes)

    def _cut(self, elem: str, piece: Piece, box: Box) -> Piece:
        handle, shape = piece.handle, _ir_shape(piece.lanes, piece.source)
        if handle is None:
            return Piece(box, box, None)
        long = [(have, want) for have, want in zip(piece.source, box, strict=True) if len(have) > 1]
        for position, (have, want) in enumerate(long, len(piece.lanes)):
            if have != want:
                shape[position] = len(want)
                kind = {"slice": {"axis": position, "start": want.start - have.start}}
                handle = self.emit.op(kind, [handle], elem, shape)
        return Piece(box, box, self.emit.reshape(handle, elem, shape, _ir_shape(piece.lanes, box)), piece.lanes)

    def _put(self, view: Buffer, new: Piece) -> None:
        pieces = {} if math.prod(map(len, new.box)) == view.size else dict(self._pieces(view))
        for piece in () if new.box in pieces else list(pieces.values()):
            if (common := _overlap(piece.box, new.box)) is not None:
                rest = pieces.pop(piece.box).box
                for axis, span in enumerate(common):
                    for side in range(rest[axis].start, span.start), range(span.stop, rest[axis].stop):
                        if side:
                            box = _replace(rest, axis, side)
                            pieces[box] = piece._replace(box=box)
                    rest = _replace(rest, axis, span)
        self.contents[view.root] = Contents(view.shape, pieces | {new.box: new})

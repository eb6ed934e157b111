"""Accesses to buffers in global and shared memory. None of them can leave its buffer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ... import knobs
from .._trace.buffers import Buffer
from .._trace.dtypes import BOOL, INT8, INT32, INT64, UINT8, dtype, int_range
from .arithmetic import Arithmetic, as_affine
from .ordering import Ordering
from .values import MAX_RANK, Affine, Axes, Axis, Digit, Tile, Value, element_name, shape_of, split_axis, union, whole

_ATOMICS = {"add": ("add", "add"), "max": ("max_s", "max_u"), "min": ("min_s", "min_u")}
_ATOMICS |= {name: (name, name) for name in ("and", "or", "xor", "exchange")}


class Site(NamedTuple):
    """One element of a buffer for each point of the indices' axes."""

    buffer: Buffer
    base: int
    shape: Sequence[Value]
    strides: Sequence[Value]
    indices: Sequence[Value]

    @property
    def axes(self) -> Axes:
        return union(*(index.axes for index in self.indices))


def stored_type(type: dtype) -> dtype:
    return INT8 if type is BOOL else UINT8 if type.bits < 8 else type


class Memory:
    def __init__(self, emit: Arithmetic) -> None:
        self.emit, self.builder = emit, emit.builder
        self.ordering = Ordering(emit.builder)
        #: Checked mode reports an access outside an on-chip buffer, so no guard may hide it.
        self.checked = knobs._mode.check

    def load(self, site: Site, conditions: Sequence[Value], fill: Value | None = None) -> Value:
        emit, type = self.emit, site.buffer.dtype
        if site.buffer.space == "global":
            self.ordering.before(site.buffer, "read")
        # Every access is guarded, so a condition that would widen the load can be left out.
        if site.buffer.root.address is None and not self.checked:
            conditions = [condition for condition in conditions if set(condition.axes) <= set(site.axes)]
        if type.bits < 8:
            return self._load_packed(site, conditions)
        stored = stored_type(type)
        other = emit.zero(stored) if fill is None else emit.tile(emit.cast(emit.cast(fill, type), stored))
        if not conditions and (block := self._block(site)):
            clipped, operands, digits = block
            shape = [digit.size for digit in digits]
            kind = {"block_load": {"clipped": clipped, "access": {}}}
            handle = emit.op(kind, [site.base, other.handle, *operands], element_name(stored), shape)
            return emit.cast(emit.assemble(handle, stored, shape, digits), type)
        axes = union(site.axes, *(condition.axes for condition in conditions))
        operands = [self._pointers(site, axes), self._mask(site, conditions, axes), emit.spread(other, axes)]
        return emit.cast(
            Tile(emit.op({"load": {}}, operands, element_name(stored), shape_of(axes)), stored, axes), type
        )

    def store(self, site: Site, value: Value, conditions: Sequence[Value]) -> None:
        emit = self.emit
        if site.buffer.space == "global":
            self.ordering.before(site.buffer, "write")
        axes = union(site.axes, value.axes, *(condition.axes for condition in conditions))
        if value.dtype.bits < 8:
            return self._store_packed(site, value, conditions)
        value = emit.cast(value, stored_type(value.dtype))
        if conditions or axes != site.axes or not self._store_block(site, value, None):
            operands = [self._pointers(site, axes), emit.spread(value, axes), self._mask(site, conditions, axes)]
            self.builder.emit({"store": {}}, operands)

    def atomic(
        self, name: str, order: str, site: Site, value: Value, conditions: Sequence[Value], axes: Axes, used: bool
    ) -> Value:
        """Updates memory once for each point of `axes`. The result is the old values, if they are `used`."""
        type = value.dtype
        if type is BOOL or type.bits < 8 or (type.is_float() and type.bits < 16):
            raise NotImplementedError(f"there are no atomics on {type}")
        # The back end orders a scalar atomic with the whole program's accesses, but a tile's only with its thread's.
        if axes and order in ("release", "acq_rel") and self.ordering.pending:
            self.ordering.barrier()
        self.ordering.before(site.buffer, "write" if used or name == "exchange" else name)
        if type.is_float() and name in ("min", "max"):
            old = self._float_extreme(name, order, site, value, conditions, axes)
        else:
            old = self._atomic(name, order, site, value, conditions, axes, used)
        if axes and order in ("acquire", "acq_rel"):
            self.ordering.barrier()
        return old

    def _atomic(
        self, name: str, order: str, site: Site, value: Value, conditions: Sequence[Value], axes: Axes, used: bool
    ) -> Value:
        emit, type = self.emit, value.dtype
        op = "fadd" if type.is_float() and name == "add" else _ATOMICS[name][not type.is_int()]
        is_plain = not used and not conditions and order == "relaxed" and axes == site.axes and name != "exchange"
        if is_plain and self._store_block(site, value, op):
            return value
        if is_plain and (ordered := self._in_memory_order(site, value)):
            site, value = ordered
            axes = site.axes
        scope = "device" if site.buffer.space == "global" else "program"
        operands = [self._pointers(site, axes), emit.spread(value, axes), self._mask(site, conditions, axes)]
        kind = {"atomic": {"op": op, "order": order, "scope": scope}}
        return Tile(emit.op(kind, operands, element_name(type), shape_of(axes)), type, axes)

    def _in_memory_order(self, site: Site, value: Value) -> tuple[Site, Value] | None:
        """The same access over new axes, one for each run of addresses, if a layout has interleaved the old ones.

        The back end looks for neighbours along a whole axis, and would find none.
        """
        emit, type = self.emit, self._offset_type(site)
        offset = self.offset(site, type)
        if site.buffer.space != "global" or not isinstance(offset, Affine) or self._guards(site):
            return None
        digits = sorted(offset.terms, key=lambda digit: -offset.terms[digit])
        every = [digit for axis in site.axes for digit in split_axis(axis, digits) or ()]
        if set(every) != set(digits) or not len(site.axes) < len(digits) <= MAX_RANK:
            return None
        runs: list[tuple[int, int]] = []
        for digit in digits:
            step = offset.terms[digit]
            size = runs.pop()[0] if runs and runs[-1][1] == step * digit.size else 1
            runs.append((size * digit.size, step))
        axes = tuple(emit.axis(size) for size, _ in runs)
        position = Affine(offset.base, {whole(axis): step for axis, (_, step) in zip(axes, runs, strict=True)})
        sizes, elem = [digit.size for digit in digits], element_name(value.dtype)
        handle = emit.reshape(emit.label(emit.tile(value), digits), elem, sizes, shape_of(axes))
        limit = emit.number(int_range(type)[1] - 1, type)
        return Site(site.buffer, site.base, [limit], [emit.number(1)], [position]), Tile(handle, value.dtype, axes)

    def _float_extreme(
        self, name: str, order: str, site: Site, value: Value, conditions: Sequence[Value], axes: Axes
    ) -> Value:
        """Floats with a clear sign are ordered as signed integers, and the others in reverse as unsigned ones."""
        emit, type = self.emit, value.dtype
        signed, unsigned = (emit.reinterpret(value, dtype(f"{kind}{type.bits}")) for kind in ("int", "uint"))
        negative, positive = emit.binary("lt", signed, 0), emit.binary("le", emit.number(0, signed.dtype), signed)
        first = self._atomic(name, order, site, signed, [*conditions, positive], axes, True)
        opposite = "min" if name == "max" else "max"
        second = self._atomic(opposite, order, site, unsigned, [*conditions, negative], axes, True)
        return emit.select(negative, emit.reinterpret(second, type), emit.reinterpret(first, type))

    def _bytes_of(self, site: Site, conditions: Sequence[Value]) -> tuple[Site, Value, list[Value]]:
        """For packed elements: the bytes that hold them, their shifts there, and when they are accessed."""
        emit, bits = self.emit, site.buffer.dtype.bits
        offset = self.offset(site, self._offset_type(site))
        as_bytes = Buffer((), UINT8, site.buffer.scope(), root=site.buffer.root)
        limit = emit.number(int_range(offset.dtype)[1], offset.dtype)
        byte = Site(as_bytes, site.base, [limit], [emit.number(1)], [emit.binary("floordiv", offset, 8 // bits)])
        shift = emit.cast(emit.binary("mul", emit.binary("floormod", offset, 8 // bits), bits), UINT8)
        return byte, shift, [*conditions, *self._guards(site), emit.number(1, BOOL)]

    def _load_packed(self, site: Site, conditions: Sequence[Value]) -> Value:
        byte, shift, conditions = self._bytes_of(site, conditions)
        axes = union(site.axes, *(condition.axes for condition in conditions))
        emit = self.emit
        operands = [self._pointers(byte, axes), self._mask(byte, conditions, axes), emit.spread(emit.zero(UINT8), axes)]
        loaded = Tile(emit.op({"load": {}}, operands, "i8", shape_of(axes)), UINT8, axes)
        return emit.from_bits(emit.binary("shr", loaded, shift), site.buffer.dtype)

    def _store_packed(self, site: Site, value: Value, conditions: Sequence[Value]) -> None:
        """Neighbours share a byte. Unless they are stored together, each clears and sets its own bits atomically."""
        emit, tile, ones = self.emit, self.emit.tile(value), (1 << value.dtype.bits) - 1
        neighbours = self._neighbours(site, conditions)
        byte, shift, conditions = self._bytes_of(site, conditions)
        axes = union(site.axes, value.axes, *(condition.axes for condition in conditions))
        bits = emit.binary("shl", emit.binary("and", Tile(tile.handle, UINT8, tile.axes), ones), shift)
        if neighbours is not None:
            mask = self._mask(byte, [*conditions, emit.binary("eq", shift, 0)], axes)
            whole_bytes = emit.spread(emit.share("or", bits, neighbours), axes)
            self.builder.emit({"store": {}}, [self._pointers(byte, axes), whole_bytes, mask])
            return
        keep = emit.binary("xor", emit.binary("shl", emit.number(ones, UINT8), shift), 255)
        for name, operand in (("and", keep), ("or", bits)):
            self.ordering.barrier()
            self.atomic(name, "relaxed", byte, operand, conditions, axes, False)

    def _neighbours(self, site: Site, conditions: Sequence[Value]) -> Digit | None:
        """The digit that counts the elements of a byte, if the access covers whole bytes."""
        count, last = 8 // site.buffer.dtype.bits, site.indices[-1] if site.indices else None
        if not isinstance(last, Affine) or len(last.terms) != 1 or self.emit.constant(site.strides[-1]) != 1:
            return None
        [(digit, step)] = last.terms.items()
        numbers = (last.base, site.shape[-1], *site.strides[:-1])
        is_aligned = digit.size % count == 0 and all(self.emit.tile(number).multiple % count == 0 for number in numbers)
        is_alone = not any(digit.axis in other.axes for other in (*site.indices[:-1], *conditions))
        return digit._replace(size=count) if step == 1 and digit.unit == 1 and is_aligned and is_alone else None

    def _inside(self, index: Value, size: Value) -> list[Value]:
        emit, type = self.emit, INT64 if INT64 in (index.dtype, size.dtype) else INT32
        index, size = emit.cast(index, type), emit.cast(size, type)
        tests = emit.binary("le", emit.number(0, type), index), emit.binary("lt", index, size)
        return [test for test in tests if emit.constant(test) != 1]

    def _guards(self, site: Site) -> list[Value]:
        buffer, root = site.buffer, site.buffer.root
        if buffer.space != "global" and buffer.shape:
            # As in CUDA, an index may run over into the next row.
            reach = buffer.size if buffer.is_contiguous else root.size * root.dtype.bits // buffer.dtype.bits
            return [] if self.checked else self._inside(self.offset(site, INT32), self.emit.number(reach))
        return [
            test for index, size in zip(site.indices, site.shape, strict=True) for test in self._inside(index, size)
        ]

    def _mask(self, site: Site, conditions: Sequence[Value], axes: Axes) -> int:
        return self.emit.spread(self.emit.all_of([*conditions, *self._guards(site)]), axes)

    def offset(self, site: Site, type: dtype) -> Value:
        emit = self.emit
        total: Value = emit.number(0, type)
        for index, stride in zip(site.indices, site.strides, strict=True):
            total = emit.binary("add", total, emit.binary("mul", emit.cast(index, type), emit.cast(stride, type)))
        return total

    def _offset_type(self, site: Site) -> dtype:
        reach = sum(
            size.bounds[1] * max(map(abs, step.bounds)) for size, step in zip(site.shape, site.strides, strict=True)
        )
        return INT32 if reach < 2**31 else INT64

    def _pointers(self, site: Site, axes: Axes) -> int:
        """The part of the address that is the same for every element is added first."""
        emit, type = self.emit, self._offset_type(site)
        elem = "ptr" if site.buffer.space == "global" else "shared_ptr"
        scale = {"ptr_add": {"scale": site.buffer.dtype.bytes}}
        fixed = site._replace(indices=[emit.number(0) if index.axes else index for index in site.indices])
        pointer = emit.op(scale, [site.base, emit.tile(self.offset(fixed, type)).handle], elem, [])
        moving = site._replace(indices=[index if index.axes else emit.number(0) for index in site.indices])
        operands = [emit.spread(Tile(pointer, INT64), axes, elem), emit.spread(self.offset(moving, type), axes)]
        return emit.op(scale, operands, elem, shape_of(axes))

    def _block(self, site: Site) -> tuple[int, list[int], list[Digit]] | None:
        """A block access's clipped axes, its operands and the digits of its tile, if the indices make a box."""
        emit = self.emit
        if site.buffer.space != "global" or not site.axes or len(site.indices) > MAX_RANK:
            return None
        origin, digits, clipped = [], [], 0
        for position, (index, size) in enumerate(zip(site.indices, site.shape, strict=True)):
            affine = as_affine(index)
            if affine is None or len(affine.terms) > 1:
                return None
            digit, step = next(iter(affine.terms.items()), (whole(Axis(0, 1)), 1))
            if step != 1 or digit != whole(digit.axis) or (digit.size > 1 and digit in digits):
                return None
            origin.append(affine.base)
            digits.append(digit)
            clipped |= (index.bounds[0] < 0 or index.bounds[1] >= size.bounds[0]) << position
        return clipped, [emit.tile(value).handle for value in (*site.shape, *site.strides, *origin)], digits

    def _store_block(self, site: Site, value: Value, combine: str | None) -> bool:
        if not (block := self._block(site)):
            return False
        clipped, operands, digits = block
        kind = {"block_store": {"clipped": clipped, "access": {}, "combine": combine}}
        self.builder.emit(kind, [site.base, self.emit.label(self.emit.tile(value), digits), *operands])
        return True

"""Block pointers and tensor descriptors: rectangles of a strided array that is described by scalars."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, NamedTuple

from ._arithmetic import as_index
from ._convert import as_tensor, convert, expand, reshaped
from ._session import choice, current, must_use_result, operation
from ._shapes import coordinates
from ._structure import Record
from ._tensor import Shape, emit, emit_effect, number, static_axis, static_int, static_shape, tensor
from ._types import block_type, dtype, int1, int8, int64, pointer_type

_PADDINGS = {None: 0, "": 0, "zero": 0, "nan": float("nan")}


def _items(values: Any) -> tuple[Any, ...]:
    return values if isinstance(values, tuple) else (values,)


def _scalars(values: Any, what: str, block_shape: Shape) -> tuple[tensor, ...]:
    """One int32 or int64 for each axis."""
    items = [as_index(value, f"each of the {what}") for value in _items(values)]
    if len(items) != len(block_shape):
        raise ValueError(f"a block of shape {list(block_shape)} needs {len(block_shape)} {what}, not {len(items)}")
    if any(item.numel != 1 for item in items):
        raise TypeError(f"the {what} must be scalars, not {items}")
    return tuple(reshaped(item, ()) for item in items)


class _Window(Record):
    """What block pointers and descriptors share."""

    def __init__(self, base: Any, shape: Any, strides: Any, block_shape: Any) -> None:
        if not isinstance(base, tensor) or not base.dtype.is_ptr() or base.shape:
            raise TypeError(f"the base must be one pointer, not {base!r}")
        self.base = base
        self.block_shape = static_shape(_items(block_shape))
        if not self.block_shape:
            raise ValueError("a block needs at least one axis")
        self.shape = _scalars(shape, "extents", self.block_shape)
        self.strides = tuple(convert(stride, int64) for stride in _scalars(strides, "strides", self.block_shape))

    @property
    def block_type(self) -> block_type:
        return block_type(self.base.dtype.element_ty, self.block_shape)

    @property
    def _stored(self) -> dtype:
        element = self.base.dtype.element_ty
        return int8 if element == int1 else element

    def _fill(self, padding: str | None) -> tensor:
        fill = choice("padding_option", padding, _PADDINGS)
        if fill != 0 and not self._stored.is_floating():
            raise ValueError(f"the padding cannot be NaN in a block of {self._stored}")
        return number(fill, self._stored)

    def _read(self, origin: tuple[tensor, ...], clipped: int, padding: str | None, access: dict[str, Any]) -> tensor:
        operands = [self.base, self._fill(padding), *self.shape, *self.strides, *origin]
        tile = emit({"block_load": {"clipped": clipped, "access": access}}, operands, self._stored, self.block_shape)
        return convert(tile, self.base.dtype.element_ty)

    def _write(
        self, origin: tuple[tensor, ...], value: Any, clipped: int, access: dict[str, Any], combine: str | None = None
    ) -> None:
        if self.base.dtype.is_const():
            raise TypeError("cannot store through a const pointer")
        value = as_tensor(value)
        if value.shape not in ((), self.block_shape):
            raise ValueError(f"the block has shape {list(self.block_shape)}, but the stored value is {value}")
        tile = expand(convert(value, self._stored), self.block_shape)
        kind = {"block_store": {"clipped": clipped, "access": access, "combine": combine}}
        emit_effect(kind, [self.base, tile, *self.shape, *self.strides, *origin])


class BlockPointer(_Window):
    """A rectangle at `offsets` in an array, made by `make_block_ptr`."""

    def __init__(self, base: Any, shape: Any, strides: Any, offsets: Any, block_shape: Any) -> None:
        super().__init__(base, shape, strides, block_shape)
        self.shape = tuple(convert(extent, int64) for extent in self.shape)
        self.offsets = _scalars(offsets, "offsets", self.block_shape)

    @property
    def dtype(self) -> pointer_type:
        return pointer_type(self.block_type)

    type = dtype

    def __repr__(self) -> str:
        return str(self.dtype)

    def _clipped(self, boundary_check: Any) -> int:
        axes = _items(() if boundary_check is None else boundary_check)
        return sum({1 << static_axis(axis, len(self.block_shape)) for axis in axes})

    def _load(self, boundary_check: Any, padding: str, access: dict[str, Any]) -> tensor:
        return self._read(self.offsets, self._clipped(boundary_check), padding, access)

    def _store(self, value: Any, boundary_check: Any, access: dict[str, Any]) -> None:
        self._write(self.offsets, value, self._clipped(boundary_check), access)


@operation
def make_block_ptr(base: Any, shape: Any, strides: Any, offsets: Any, block_shape: Any, order: Any) -> BlockPointer:
    """A pointer to the block at `offsets` in an array. The strides, not `order`, decide how it is accessed."""
    pointer = BlockPointer(base, shape, strides, offsets, block_shape)
    axes = [static_int(axis, "each axis in `order`") for axis in _items(order)]
    if sorted(axes) != list(range(len(pointer.block_shape))):
        raise ValueError(f"`order` is {axes}, not a permutation of the axes of a block {list(pointer.block_shape)}")
    return pointer


@must_use_result("it gives a new block pointer, and leaves its operand as it was")
@operation
def advance(base: BlockPointer, offsets: Any) -> BlockPointer:
    """A new block pointer that is `offsets` further on."""
    if not isinstance(base, BlockPointer):
        raise TypeError(f"only a block pointer can be advanced, not {base!r}")
    steps = _scalars(offsets, "offsets", base.block_shape)
    return base._replace(offsets=tuple(offset + step for offset, step in zip(base.offsets, steps, strict=True)))


BlockPointer.advance = advance  # type: ignore[attr-defined]


class tensor_descriptor(_Window):
    """An array that is read and written in blocks. Outside its shape, loads give padding and stores are dropped."""

    def __init__(self, base: Any, shape: Any, strides: Any, block_shape: Any, padding: str) -> None:
        super().__init__(base, shape, strides, block_shape)
        self._fill(padding)
        self.padding = padding

    @property
    def dtype(self) -> Any:
        return self.base.dtype.element_ty

    @property
    def type(self) -> SimpleNamespace:
        return SimpleNamespace(block_type=self.block_type)

    def __repr__(self) -> str:
        return f"tensor_descriptor<{self.dtype}{list(self.block_shape)}>"

    @property
    def _clipped(self) -> int:
        return (1 << len(self.block_shape)) - 1 if current().options.clip_descriptors else 0

    @operation
    def load(self, offsets: Any) -> tensor:
        """The block whose first element is at `offsets`."""
        return self._read(_scalars(offsets, "offsets", self.block_shape), self._clipped, self.padding, {})

    @operation
    def store(self, offsets: Any, value: Any) -> None:
        """Writes the block whose first element is at `offsets`."""
        self._write(_scalars(offsets, "offsets", self.block_shape), value, self._clipped, {})

    def _reduce(self, name: str, offsets: Any, value: Any) -> None:
        from ._atomics import direct_op, update

        origin, op = _scalars(offsets, "offsets", self.block_shape), direct_op(name, self._stored)
        if op is not None:
            self._write(origin, value, self._clipped, {}, op)
            return
        if self._stored.primitive_bitwidth != 16:
            raise TypeError(f"a descriptor has no `atomic_{name}` of {self._stored}; use `tl.atomic_{name}`")
        indices = [start + coordinates(self.block_shape, axis) for axis, start in enumerate(origin)]
        pointers, mask = self._elements(indices)
        update(name, pointers, value, mask, "relaxed", None)

    def _elements(self, indices: list[tensor]) -> tuple[tensor, Any]:
        """The pointers to the elements with these indices, and the mask of those inside the shape."""
        pointers, mask = self.base, as_tensor(True)
        for index, extent, stride in zip(indices, self.shape, self.strides, strict=True):
            pointers = pointers + index * stride
            if self._clipped:
                mask = mask & (index >= 0) & (index < extent)
        return pointers, mask

    def _rows(self, rows: Any, column: Any) -> tuple[tensor, Any]:
        rows = as_index(rows, "each row's index")
        if len(self.block_shape) != 2 or self.block_shape[0] != 1 or len(rows.shape) != 1:
            raise ValueError(f"rows need blocks of shape [1, N] and a rank-1 tile of indices, not {self} and {rows}")
        return self._elements([rows[:, None], as_index(column, "the column") + coordinates(self.block_shape, 1)])

    @operation
    def gather(self, x_offsets: Any, y_offset: Any) -> tensor:
        """One block of shape `[1, N]` from each of the rows `x_offsets`, starting at column `y_offset`."""
        from ._memory import load

        return load(*self._rows(x_offsets, y_offset), self._fill(self.padding))

    @operation
    def scatter(self, value: Any, x_offsets: Any, y_offset: Any) -> None:
        """Writes what `gather` reads."""
        pointers, mask = self._rows(x_offsets, y_offset)
        pointers.store(value, mask)


def _reducing_store(name: str) -> Any:
    def atomic(self: tensor_descriptor, offsets: Any, value: Any) -> None:
        """Combines `value` with the block at `offsets`, element by element, as relaxed atomics."""
        self._reduce(name, offsets, value)

    return operation(atomic)


for _name in ("add", "min", "max", "and", "or", "xor"):
    setattr(tensor_descriptor, f"atomic_{_name}", _reducing_store(_name))


class tensor_descriptor_argument(NamedTuple):
    """The type of a descriptor that the host passes, as a base, int32 extents and all but the last int64 strides."""

    dtype: Any
    block_shape: Shape
    padding: str = "zero"


@operation
def make_tensor_descriptor(
    base: Any, shape: Any, strides: Any, block_shape: Any, padding_option: str = "zero"
) -> tensor_descriptor:
    """Describes an array, to be read and written in blocks. Any strides and alignment are legal."""
    return tensor_descriptor(base, shape, strides, block_shape, padding_option)


def _descriptor(desc: Any) -> tensor_descriptor:
    if not isinstance(desc, tensor_descriptor):
        raise TypeError(f"expected a tensor descriptor, not {desc!r}")
    return desc


@operation
def load_tensor_descriptor(desc: tensor_descriptor, offsets: Any) -> tensor:
    """`desc.load(offsets)`."""
    return _descriptor(desc).load(offsets)


@operation
def store_tensor_descriptor(desc: tensor_descriptor, offsets: Any, value: Any) -> None:
    """`desc.store(offsets, value)`."""
    _descriptor(desc).store(offsets, value)

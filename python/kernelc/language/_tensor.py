"""Run-time values, and the making of ops that give them."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from . import _types
from ._many_axes import IR_RANK, emit_on_views
from ._session import Function, active
from ._types import block_type, dtype

Shape = tuple[int, ...]

MAX_ELEMENTS = 1 << 20
MAX_RANK = 32


class tensor:
    """A scalar or a tile whose value is known only at run time.

    Its operators and most of its methods are the language's functions, which attach themselves with `method`.
    """

    __slots__ = ("dtype", "handle", "shape")
    # NumPy's scalars must leave `scalar * tensor` to the tensor.
    __array_ufunc__ = None

    def __init__(self, handle: int, dtype: _types.dtype, shape: Shape = ()) -> None:
        self.handle = handle
        self.dtype: Any = dtype
        self.shape = shape

    @property
    def type(self) -> Any:
        return block_type(self.dtype, self.shape) if self.shape else self.dtype

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> tensor:
        return self.trans()

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape) if self.shape else ''}"

    def __hash__(self) -> int:
        return self.handle

    def __index__(self) -> int:
        known = known_int(self)
        if known is None:
            raise TypeError(f"this needs an integer that is known at compile time, not a run-time {self}")
        return known

    def __bool__(self) -> bool:
        return self.__index__() != 0

    def __iter__(self) -> Iterator[tensor]:
        if not self.shape:
            raise TypeError(f"the scalar {self} has no items")
        return (self[index] for index in range(self.shape[0]))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"the scalar {self} has no length")
        return self.shape[0]

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, index: Any) -> tensor: ...
        def __neg__(self) -> tensor: ...
        def __invert__(self) -> tensor: ...
        def _binary(self, other: Any) -> tensor: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _binary
        __floordiv__ = __mod__ = __and__ = __or__ = __xor__ = __lshift__ = __rlshift__ = __rshift__ = _binary
        __lt__ = __le__ = __gt__ = __ge__ = _binary
        __eq__: Any
        __ne__: Any


def method(function: Function) -> Function:
    """Makes a function of the language a method of `tensor` too."""
    setattr(tensor, function.__name__, function)
    return function


def emit(kind: Any, operands: Sequence[tensor], ty: dtype, shape: Shape) -> tensor:
    """Adds an op with one result."""
    if len(shape) > IR_RANK:
        return tensor(emit_on_views(active.get().builder, kind, operands, ty._ir, shape), ty, shape)
    return tensor(active.get().builder.op(kind, [operand.handle for operand in operands], ty._ir, shape), ty, shape)


def emit_effect(kind: Any, operands: Sequence[tensor] = ()) -> None:
    """Adds an op with no result."""
    active.get().builder.emit(kind, [operand.handle for operand in operands])


def number(value: bool | int | float, ty: dtype) -> tensor:
    """A scalar constant. An integer wraps into the type."""
    return tensor(active.get().builder.number(ty._ir, value), ty)


def known_int(value: Any) -> int | None:
    """The value of a Python integer, or of an integer scalar that turns out to be a constant."""
    if not isinstance(value, tensor):
        return operator.index(value) if hasattr(type(value), "__index__") else None
    if value.shape or not value.dtype.is_int():
        return None
    bits = active.get().builder.constant(value.handle)
    if bits is None or bits <= value.dtype.get_int_max_value():
        return bits
    return bits - (1 << value.dtype.int_bitwidth)


def static_int(value: Any, what: str) -> int:
    known = known_int(value)
    if known is None:
        given = f"a run-time {value}; annotate it `tl.constexpr`" if isinstance(value, tensor) else repr(value)
        raise TypeError(f"{what} must be an integer that is known at compile time, not {given}")
    return known


def static_shape(shape: Any) -> Shape:
    if not isinstance(shape, tuple):
        raise TypeError(f"a shape must be a tuple or a list, not {shape!r}")
    extents = tuple(static_int(extent, "each extent of a shape") for extent in shape)
    if any(extent < 1 for extent in extents):
        raise ValueError(f"the extents of a tile must be positive, but its shape is {list(extents)}")
    if len(extents) > MAX_RANK:
        raise ValueError(f"a tile has at most {MAX_RANK} axes, but its shape is {list(extents)}")
    if math.prod(extents) > MAX_ELEMENTS:
        raise ValueError(f"a tile has at most {MAX_ELEMENTS} elements, but {list(extents)} has {math.prod(extents)}")
    return extents


def static_axis(axis: Any, rank: int) -> int:
    """An axis counted from the front, given one that may count from the back."""
    known = static_int(axis, "an axis")
    if not -rank <= known < rank:
        raise ValueError(f"invalid axis {known}: the tile has {rank} {'axis' if rank == 1 else 'axes'}")
    return known % rank


def static_dtype(ty: Any) -> dtype:
    if not isinstance(ty, dtype) or ty == _types.void:
        raise TypeError(f"expected a dtype such as tl.float32, not {ty!r}")
    return ty.scalar


def replaced(shape: Shape, axis: int, *extents: int) -> Shape:
    """`shape` with `extents`, of which there may be none, in place of one axis."""
    return (*shape[:axis], *extents, *shape[axis + 1 :])

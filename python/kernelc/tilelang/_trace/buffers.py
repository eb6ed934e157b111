"""Buffers, and rectangular regions of them."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .dtypes import INT32, INT64, dtype
from .expressions import Const, Load, PrimExpr, Var, Vector, cast, expression, lanewise, limits, plain, select
from .polynomials import difference
from .widening import is_long, widened

#: A size: Python's integer if it is known while tracing.
Extent = Any

_SCOPES = {
    "": "global",
    "global": "global",
    "shared": "shared",
    "shared.dyn": "shared",
    "local.fragment": "fragment",
    "local.reducer": "fragment",
    "local": "local",
    "local.var": "local",
}


def extent(value: Any) -> Extent:
    if isinstance(value, PrimExpr) and not isinstance(value, Const) and not value.dtype.is_float():
        return value
    if isinstance(value, numbers.Integral) or (isinstance(value, Const) and not value.dtype.is_float()):
        return int(value)
    raise TypeError(f"a size must be an integer, not {value!r}")


def extents(values: Any) -> tuple[Extent, ...]:
    return tuple(map(extent, values if isinstance(values, Iterable) else (values,)))


def row_major(shape: Sequence[Extent]) -> tuple[Extent, ...]:
    return tuple(plain(math.prod(shape[axis + 1 :])) for axis in range(len(shape)))


def index(value: Any) -> PrimExpr:
    result = expression(value)
    if result.dtype.is_float() or isinstance(result, Vector):
        raise TypeError(f"an index must be an integer, not {result.dtype}")
    return cast(result, INT64 if result.dtype.bits == 64 else INT32)


class Buffer:
    """An array in global or shared memory, or in registers.

    `space` is `global`, `shared`, `fragment` (spread over the program's threads) or `local` (one for each thread).
    A view has the buffer whose storage it shares as its `root`. The elements of a vector type are reached
    through `scalars`, a view whose last axis is the lanes.
    """

    def __init__(self, shape: Any, type: Any, scope: str, strides: Any = None, root: Buffer | None = None) -> None:
        self.shape, self.dtype, self._scope = extents(shape), dtype(type), scope
        self._space, self._name = _SCOPES.get(scope, scope), ""
        self.strides = extents(strides) if strides else row_major(self.shape)
        if len(self.strides) != len(self.shape):
            raise ValueError(f"a buffer of shape {self.shape} cannot have the strides {self.strides}")
        if any(isinstance(size, int) and size < 0 for size in self.shape):
            raise ValueError(f"a buffer cannot have the shape {self.shape}")
        self.is_contiguous = not strides or all(
            difference(given, dense) == 0 for given, dense in zip(self.strides, row_major(self.shape), strict=True)
        )
        self.root: Buffer = root or self
        self.scalars: Buffer = self
        if (lanes := self.dtype.lanes) > 1:
            strides = (*(stride * lanes for stride in self.strides), 1)
            self.scalars = Buffer((*self.shape, lanes), self.dtype.scalar, scope, strides, self.root)
            if root is None and self._space != "global":
                self.root = self.scalars.root = self.scalars
        #: Where a global buffer that is no parameter starts.
        self.address: PrimExpr | None = None
        #: The operator with which a reducer combines its updates.
        self.reducer: str | None = None

    @property
    def space(self) -> str:
        return self.root._space

    @space.setter
    def space(self, space: str) -> None:
        self.root._space = space

    @property
    def name(self) -> str:
        return self.root._name

    @name.setter
    def name(self, name: str) -> None:
        self.root._name = name

    def scope(self) -> str:
        return self._scope

    @property
    def data(self) -> Storage:
        return Storage(self)

    @property
    def size(self) -> Extent:
        return plain(math.prod(self.shape))

    def as_passed(self) -> Buffer:
        """The tensor that a caller gives for it. The lanes of a vector type lie along the last axis."""
        if (lanes := self.dtype.lanes) == 1:
            return self
        *outer, last = self.shape or (1,)
        *steps, step = self.strides or (1,)
        if difference(step, 1) != 0:
            raise NotImplementedError(f"the last axis of `{self.name}`, a tensor of vectors, must be contiguous")
        return Buffer((*outer, last * lanes), self.dtype.scalar, "global", (*(each * lanes for each in steps), 1))

    def access_ptr(self, *args: Any, **kwargs: Any) -> PrimExpr:
        raise NotImplementedError("access_ptr is not supported: kernelc has no raw pointers")

    def __getitem__(self, key: Any) -> Any:
        keys = tuple(key) if isinstance(key, tuple | list) else (key,)
        if not self.shape and len(keys) == 1 and plain(keys[0]) == 0:
            keys = ()
        if len(keys) != len(self.shape):
            raise IndexError(f"`{self.name}` has {len(self.shape)} axes, but {len(keys)} indices were given")
        if self.scalars is not self:
            part = self.scalars[(*keys, slice(None))]
            return part if any(isinstance(key, slice) for key in keys) else part.as_vector()
        if any(isinstance(key, Vector) for key in keys):
            return lanewise(lambda *lane: self[lane])(*map(_wrapped, keys, self.shape))
        if not any(isinstance(key, slice) for key in keys):
            return Load(self, tuple(map(_position, keys, self.shape)))
        spans = [_span(key, size) for key, size in zip(keys, self.shape, strict=True)]
        return Region(self, tuple(start for start, _ in spans), tuple(length for _, length in spans))

    def __setitem__(self, key: Any, value: Any) -> None:
        from .tiles import assign

        assign(self[key], value)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, PrimExpr | numbers.Real):
            raise TypeError(f"the buffer `{self.name}` cannot be compared with a number: compare an element of it")
        return self is other

    __hash__ = object.__hash__

    def __iter__(self) -> Any:
        raise TypeError(f"the buffer `{self.name}` cannot be iterated: loop over its indices")

    def __repr__(self) -> str:
        return f"{self.name or 'buffer'}: {self.dtype}{list(self.shape)} in {self.space}"


class Storage(NamedTuple):
    """A buffer's `data`, from which another can be declared."""

    buffer: Buffer


def _position(key: Any, size: Extent) -> PrimExpr:
    """An index that is sure to be negative counts from the end."""
    at = index(key)
    if limits(at)[1] < 0:
        at = index(at + size)
    if not is_long(size):
        return at
    return widened(cast(key, INT64) if expression(key).dtype.is_uint() else at)


def _wrapped(key: Any, size: Extent) -> Any:
    """So does any negative lane of a vector of indices."""
    return select(key < 0, key + size, key) if isinstance(key, Vector) else key


def _span(key: Any, size: Extent) -> tuple[PrimExpr, Extent]:
    if not isinstance(key, slice):
        return _position(key, size), 1
    if key.step is not None and difference(key.step, 1) != 0:
        raise ValueError("a slice of a buffer cannot have a step")
    start = _position(0 if key.start is None else key.start, size)
    stop = index(size) if key.stop is None else _position(key.stop, size)
    length = difference(stop, start)
    return start, stop - start if length is None else max(length, 0)


class Region:
    """The elements of a buffer from `origin`, over `shape`."""

    def __init__(self, buffer: Buffer, origin: tuple[PrimExpr, ...], shape: tuple[Extent, ...]) -> None:
        self.buffer, self.origin, self.shape, self.dtype = buffer, origin, shape, buffer.dtype

    @property
    def long_axes(self) -> list[int]:
        """The axes whose extent is not 1."""
        return [axis for axis, size in enumerate(self.shape) if not (isinstance(size, int) and size == 1)]

    @property
    def squeezed(self) -> tuple[Extent, ...]:
        return tuple(self.shape[axis] for axis in self.long_axes)

    def at(self, offsets: Sequence[Any], axes: Sequence[int] | None = None) -> Load:
        """The element at these offsets along `axes`, which are by default the long ones."""
        moved = dict(zip(self.long_axes if axes is None else axes, offsets, strict=True))
        return Load(self.buffer, tuple(start + moved.get(axis, 0) for axis, start in enumerate(self.origin)))

    def as_vector(self) -> Vector:
        if len(self.squeezed) != 1 or not isinstance(self.squeezed[0], int):
            raise TypeError(f"expected a number or an expression, not the slice {self}")
        return Vector([self.at([lane]) for lane in range(self.squeezed[0])])

    def __repr__(self) -> str:
        return f"{self.buffer.name}{list(self.shape)}"


def element(value: Any) -> Load | None:
    """The element that `value` is, or was read from."""
    while isinstance(value, Var) and value.definition is not None:
        value = value.definition
    return value if isinstance(value, Load) else None


def region(value: Any, like: Sequence[Extent] = ()) -> Region:
    """A buffer or a slice as it is. An element is the origin of a region whose last extents are `like`."""
    if isinstance(value, Region):
        return value
    if isinstance(value, Buffer):
        return Region(value.scalars, (Const(0, INT32),) * len(value.scalars.shape), value.scalars.shape)
    first = element(value)
    if first is None:
        raise TypeError(f"expected a buffer, a slice or an element of one, not {value!r}")
    rank = len(first.indices)
    if len(like) > rank:
        like = [size for size in like if not (isinstance(size, int) and size == 1)]
    if len(like) > rank:
        raise ValueError(f"`{first.buffer.name}` has too few axes for a tile of shape {list(like)}")
    return Region(first.buffer, first.indices, (1,) * (rank - len(like)) + tuple(like))

"""Making index tiles, and rearranging the elements of tiles."""

from __future__ import annotations

import math
from typing import Any

from ._convert import as_tensor, convert, expand, expand_all, reshaped
from ._promotion import promote
from ._session import operation
from ._tensor import Shape, emit, method, replaced, static_axis, static_int, static_shape, tensor
from ._types import int32, int64


def _grid_axis(axis: Any) -> int:
    known = static_int(axis, "the grid's axis")
    if known not in (0, 1, 2):
        raise ValueError(f"the grid's axis must be 0, 1 or 2, not {known}")
    return known


@operation
def program_id(axis: int) -> tensor:
    """This program's index along an axis of the grid."""
    return emit({"program_id": _grid_axis(axis)}, [], int32, ())


@operation
def num_programs(axis: int) -> tensor:
    """The grid's extent along an axis."""
    return emit({"num_programs": _grid_axis(axis)}, [], int32, ())


@operation
def arange(start: int, end: int) -> tensor:
    """The int32 tile `start, start + 1, ..., end - 1`."""
    start, end = static_int(start, "the start of `arange`"), static_int(end, "the end of `arange`")
    if end <= start:
        raise ValueError(f"the end of `arange` must be above its start, but they are {start} and {end}")
    if start < int32.get_int_min_value() or end - 1 > int32.get_int_max_value():
        raise ValueError(f"`arange` gives int32, which cannot hold {start} to {end}")
    return emit("iota", [], int32, static_shape((end - start,))) + start


def coordinates(shape: Shape, axis: int) -> tensor:
    """Each element's index along `axis`, in a tile whose other extents are 1."""
    return reshaped(arange(0, shape[axis]), replaced((1,) * len(shape), axis, shape[axis]))


def _spread(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The items of `f(x, 2, 3)` or of `f(x, (2, 3))`."""
    return arguments[0] if len(arguments) == 1 and isinstance(arguments[0], tuple) else arguments


@operation
def broadcast(input: Any, other: Any) -> tuple[tensor, ...]:
    """Both values, broadcast to one shape."""
    return tuple(expand_all(as_tensor(input), as_tensor(other)))


@method
@operation
def broadcast_to(input: Any, *shape: Any) -> tensor:
    """Repeats `input` along its axes of extent 1, and along new axes in front."""
    return expand(as_tensor(input), static_shape(_spread(shape)))


@method
@operation
def reshape(input: Any, *shape: Any, can_reorder: bool = False) -> tensor:
    """The same elements in row-major order, in another shape. One extent may be -1."""
    input = as_tensor(input)
    extents = [static_int(extent, "each extent of a shape") for extent in _spread(shape)]
    others = -math.prod(extents)
    if extents.count(-1) == 1 and others > 0 and input.numel % others == 0:
        extents[extents.index(-1)] = input.numel // others
    if math.prod(extents) != input.numel:
        raise ValueError(f"cannot reshape {input}, which has {input.numel} elements, to the shape {extents}")
    return reshaped(input, static_shape(tuple(extents)))


@method
@operation
def view(input: Any, *shape: Any, _semantic: Any = None) -> tensor:
    """An older name of `reshape`."""
    return reshape(input, *shape)


@method
@operation
def ravel(x: Any, can_reorder: bool = False) -> tensor:
    """The elements in row-major order, along one axis."""
    return reshape(x, -1)


@method
@operation
def item(input: Any) -> tensor:
    """The only element of a tile, as a scalar."""
    return reshape(input, ())


@method
@operation
def expand_dims(input: Any, axis: Any) -> tensor:
    """Adds axes of extent 1, at these positions of the result."""
    input, axes = as_tensor(input), axis if isinstance(axis, tuple) else (axis,)
    rank = len(input.shape) + len(axes)
    new = {static_axis(axis, rank) for axis in axes}
    if len(new) != len(axes):
        raise ValueError(f"`expand_dims` was given duplicate axes: {list(axes)}")
    old = iter(input.shape)
    return reshaped(input, static_shape(tuple(1 if axis in new else next(old) for axis in range(rank))))


@method
@operation
def permute(input: Any, *dims: Any) -> tensor:
    """Reorders the axes: axis `i` of the result is axis `dims[i]` of `input`."""
    input = as_tensor(input)
    order = [static_axis(axis, len(input.shape)) for axis in _spread(dims)]
    if sorted(order) != list(range(len(input.shape))):
        raise ValueError(f"{order} is not a permutation of the axes of {input}")
    if not order:
        return input
    return emit({"transpose": {"order": order}}, [input], input.dtype, tuple(input.shape[axis] for axis in order))


@method
@operation
def trans(input: Any, *dims: Any) -> tensor:
    """As `permute`, but with no `dims` it swaps the last two axes."""
    if _spread(dims):
        return permute(input, *dims)
    rank = len(as_tensor(input).shape)
    if rank < 2:
        raise ValueError(f"a transpose needs at least two axes, but {input} has {rank}")
    return permute(input, *range(rank - 2), rank - 1, rank - 2)


def concatenated(first: tensor, second: tensor, axis: int) -> tensor:
    shape = static_shape(replaced(first.shape, axis, first.shape[axis] + second.shape[axis]))
    return emit({"concat": {"axis": axis}}, [first, second], first.dtype, shape)


def sliced(value: tensor, axis: int, start: int, length: int) -> tensor:
    return emit({"slice": {"axis": axis, "start": start}}, [value], value.dtype, replaced(value.shape, axis, length))


@operation
def cat(input: Any, other: Any, can_reorder: bool = False, dim: int = 0) -> tensor:
    """Two tiles end to end along `dim`. The order is always kept."""
    input, other = promote(input, other)
    axis = static_axis(dim, len(input.shape))
    if len(input.shape) != len(other.shape) or replaced(input.shape, axis) != replaced(other.shape, axis):
        raise ValueError(f"the shapes of {input} and {other} may differ only along axis {axis}")
    return concatenated(input, other, axis)


@operation
def join(a: Any, b: Any) -> tensor:
    """Pairs the elements of two values along a new last axis of extent 2."""
    if isinstance(a, tensor) and isinstance(b, tensor) and a.dtype._ir == b.dtype._ir:
        b = convert(b, a.dtype)
    a, b = expand_all(*promote(a, b))
    return concatenated(expand_dims(a, -1), expand_dims(b, -1), len(a.shape))


@method
@operation
def split(a: Any) -> tuple[tensor, ...]:
    """Undoes `join`: the two halves along the last axis, whose extent must be 2."""
    a = as_tensor(a)
    if a.shape[-1:] != (2,):
        raise ValueError(f"`split` needs a last axis of extent 2, but was given {a}")
    return tuple(reshaped(sliced(a, len(a.shape) - 1, half, 1), a.shape[:-1]) for half in (0, 1))


@operation
def interleave(a: Any, b: Any) -> tensor:
    """Alternates the elements of two tiles along their last axis."""
    pairs = join(a, b)
    return reshape(pairs, *pairs.shape[:-2], -1)


@method
@operation
def gather(src: Any, index: Any, axis: int) -> tensor:
    """The elements of `src` whose coordinate along `axis` is `index`. An index out of range gives zero."""
    src, index = as_tensor(src), as_tensor(index)
    axis = static_axis(axis, len(src.shape))
    if not index.dtype.is_int():
        raise TypeError(f"the indices of `gather` must be integers, not {index.dtype}")
    if len(index.shape) != len(src.shape) or replaced(index.shape, axis) != replaced(src.shape, axis):
        raise ValueError(f"the shapes of {src} and its indices {index} may differ only along axis {axis}")
    if index.dtype.int_bitwidth == 64:
        # Truncating alone would bring a huge index into range.
        index = convert(index, int64)
        index = emit("select", expand_all((index >> 31) == 0, index, as_tensor(-1).to(int64)), int64, index.shape)
    return emit({"gather": {"axis": axis}}, [src, convert(index, int32)], src.dtype, index.shape)


@method
@operation
def flip(x: Any, dim: int | None = None) -> tensor:
    """Reverses a tile along `dim`, which is the last axis by default."""
    x = as_tensor(x)
    axis = static_axis(-1 if dim is None else dim, len(x.shape))
    return gather(x, expand(x.shape[axis] - 1 - coordinates(x.shape, axis), x.shape), axis)

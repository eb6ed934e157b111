"""Reductions and scans."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from ._arithmetic import maximum, minimum, where, widen_bfloat16
from ._convert import as_tensor, convert, expand, expand_all, reshaped
from ._many_axes import IR_RANK, around
from ._session import current, operation
from ._shapes import coordinates
from ._tensor import Shape, method, replaced, static_axis, static_dtype, tensor
from ._types import dtype, float32, int32, uint32

Combine = Callable[..., Any]


def _combined(kind: Any, tiles: Sequence[tensor], combine: Combine, shape: Shape) -> list[tensor]:
    """A `Reduce` or `Scan`, whose region is built by calling `combine` on scalars."""
    if len(tiles[0].shape) > IR_RANK:
        ((name, fields),) = kind.items()
        view = around(tiles[0].shape, fields["axis"])
        views, view = [reshaped(tile, view) for tile in tiles], view if name == "scan" else replaced(view, 1)
        return [reshaped(tile, shape) for tile in _combined({name: fields | {"axis": 1}}, views, combine, view)]
    builder, types = current().builder, [tile.dtype for tile in tiles]
    params = builder.open_region([(ty._ir, ()) for ty in types * 2], False)
    result = combine(*map(tensor, params, types * 2))
    results = [as_tensor(value) for value in (result if isinstance(result, tuple) else (result,))]
    if [(value.dtype._ir, value.shape) for value in results] != [(ty._ir, ()) for ty in types]:
        raise TypeError(f"the combine function must return {', '.join(map(str, types))}, but it returns {result}")
    region = builder.close_region([value.handle for value in results])
    handles = builder.emit(kind, [tile.handle for tile in tiles], [(ty._ir, shape) for ty in types], [region])
    return [tensor(handle, ty, shape) for handle, ty in zip(handles, types, strict=True)]


def _tiles(input: Any) -> list[tensor]:
    values = input if isinstance(input, tuple) else (input,)
    if not values:
        raise ValueError("there is nothing to combine in an empty tuple")
    return expand_all(*map(as_tensor, values))


def reduced(input: Any, axis: Any, combine: Combine, keep_dims: bool) -> Any:
    """`reduce`, with a Python function to combine scalars."""
    tiles = _tiles(input)
    shape = tiles[0].shape
    if axis is None:
        # Flattening moves no element between threads unless the tile is padded.
        if shape and tiles[0].numel.bit_count() == 1:
            tiles = [reshaped(tile, (tile.numel,)) for tile in tiles]
        while tiles[0].shape:
            tiles = _combined({"reduce": {"axis": 0}}, tiles, combine, tiles[0].shape[1:])
        kept = (1,) * len(shape)
    else:
        axis = static_axis(axis, len(shape))
        tiles = _combined({"reduce": {"axis": axis}}, tiles, combine, replaced(shape, axis))
        kept = replaced(shape, axis, 1)
    if keep_dims:
        tiles = [reshaped(tile, kept) for tile in tiles]
    return tuple(tiles) if isinstance(input, tuple) else tiles[0]


def _scanned(input: Any, axis: Any, combine: Combine, reverse: bool) -> Any:
    tiles = _tiles(input)
    kind = {"scan": {"axis": static_axis(axis, len(tiles[0].shape)), "reverse": bool(reverse)}}
    tiles = _combined(kind, tiles, combine, tiles[0].shape)
    return tuple(tiles) if isinstance(input, tuple) else tiles[0]


def _inlined(function: Any) -> Combine:
    return lambda *scalars: current().call(function, scalars, {})


@method
@operation
def reduce(input: Any, axis: int | None, combine_fn: Any, keep_dims: bool = False) -> Any:
    """Combines the elements along `axis`, or all of them, with an associative and commutative `@jit` function.

    For a tuple of tiles, the function takes the scalars of two partial results and returns a tuple.
    """
    return reduced(input, axis, _inlined(combine_fn), keep_dims)


@method
@operation
def associative_scan(input: Any, axis: int, combine_fn: Any, reverse: bool = False) -> Any:
    """The inclusive prefixes along `axis`, under an associative `@jit` function that takes the earlier part first."""
    return _scanned(input, axis, _inlined(combine_fn), reverse)


def _summand(input: Any, ty: dtype | None) -> tensor:
    input = as_tensor(input)
    if ty is not None:
        return convert(input, static_dtype(ty))
    if input.dtype.is_int() and input.dtype.int_bitwidth < 32:
        return convert(input, int32 if input.dtype.is_int_signed() else uint32)
    return input


@method
@operation
def sum(input: Any, axis: int | None = None, keep_dims: bool = False, dtype: dtype | None = None) -> tensor:
    """The sum along `axis`, or of everything, in `dtype`. By default narrow integers are summed in 32 bits."""
    return reduced(_summand(input, dtype), axis, operator.add, keep_dims)


@method
@operation
def xor_sum(input: Any, axis: int | None = None, keep_dims: bool = False) -> tensor:
    """The exclusive or of integers along `axis`, or of all."""
    return reduced(input, axis, operator.xor, keep_dims)


@method
@operation
def reduce_or(input: Any, axis: int | None, keep_dims: bool = False) -> tensor:
    """The bitwise or of integers along `axis`."""
    return reduced(input, axis, operator.or_, keep_dims)


@method
@operation
def cumsum(input: Any, axis: int = 0, reverse: bool = False, dtype: dtype | None = None) -> tensor:
    """The running sums along `axis`, in `dtype`. By default bf16 and narrow integers are summed in 32 bits."""
    return _scanned(_summand(widen_bfloat16(input), dtype), axis, operator.add, reverse)


@method
@operation
def cumprod(input: Any, axis: int = 0, reverse: bool = False) -> tensor:
    """The running products along `axis`. bf16 is multiplied in fp32."""
    return _scanned(widen_bfloat16(input), axis, operator.mul, reverse)


def at_least_32_bits(input: Any) -> tensor:
    input = as_tensor(input)
    if input.dtype.primitive_bitwidth >= 32:
        return input
    return convert(input, float32 if input.dtype.is_floating() else int32)


def _extreme_and_index(input: Any, axis: Any, better: Combine, keep_dims: bool) -> tuple[tensor, tensor]:
    input = widen_bfloat16(input)
    if axis is None:
        index = reshaped(coordinates((input.numel,), 0), input.shape)
    else:
        index = expand(coordinates(input.shape, static_axis(axis, len(input.shape))), input.shape)

    # Two plain reductions take half the work of one on pairs.
    best = reduced(input, axis, better, keep_dims=True)
    first = reduced(where(input == best, index, input.numel), axis, minimum, keep_dims)
    # Only NaN equals nothing.
    return reshaped(best, first.shape), where(first == input.numel, 0, first)


@method
@operation
def max(
    input: Any,
    axis: int | None = None,
    return_indices: bool = False,
    return_indices_tie_break_left: bool = True,
    keep_dims: bool = False,
) -> Any:
    """The largest element along `axis`, or of all, skipping NaN. `return_indices` adds its lowest index."""
    if return_indices:
        return _extreme_and_index(input, axis, maximum, keep_dims)
    return reduced(at_least_32_bits(input), axis, maximum, keep_dims)


@method
@operation
def min(
    input: Any,
    axis: int | None = None,
    return_indices: bool = False,
    return_indices_tie_break_left: bool = True,
    keep_dims: bool = False,
) -> Any:
    """The smallest element along `axis`, or of all, skipping NaN. `return_indices` adds its lowest index."""
    if return_indices:
        return _extreme_and_index(input, axis, minimum, keep_dims)
    return reduced(at_least_32_bits(input), axis, minimum, keep_dims)


@method
@operation
def argmax(input: Any, axis: int | None, tie_break_left: bool = True, keep_dims: bool = False) -> tensor:
    """The lowest index of the largest element along `axis`, skipping NaN."""
    return _extreme_and_index(input, axis, maximum, keep_dims)[1]


@method
@operation
def argmin(input: Any, axis: int | None, tie_break_left: bool = True, keep_dims: bool = False) -> tensor:
    """The lowest index of the smallest element along `axis`, skipping NaN."""
    return _extreme_and_index(input, axis, minimum, keep_dims)[1]

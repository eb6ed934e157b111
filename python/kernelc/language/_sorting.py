"""Sorting, by bitonic networks on integer keys that order as the values do.

An element finds its partner by a reduction over an axis of extent 2, which a GPU does with shuffles or in registers.
On a CPU the network is a loop around a gather instead, so that its code does not grow with the tile.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from ._arithmetic import maximum, minimum, where
from ._convert import as_tensor, convert, expand, full, reinterpret, reshaped
from ._many_axes import held_shape
from ._reductions import at_least_32_bits, reduced
from ._session import current, operation
from ._shapes import concatenated, coordinates, gather, sliced
from ._tensor import method, number, replaced, static_axis, static_int, tensor
from ._types import dtype, float8e4b8, float8e5b16, get_int_dtype, int32

# A tile cannot shrink in a loop, so on a CPU the first halvings of `topk`, which save the most work, come before it.
_UNROLLED_HALVINGS = 2
#: Their only NaN has the bits of -0, so it gets a key beyond those of a byte.
_NAN_AS_NEGATIVE_ZERO = (float8e4b8, float8e5b16)


def _mirror_negatives(bits: tensor) -> tensor:
    """Maps sign and magnitude to two's complement order, and back."""
    return bits ^ ((bits >> (bits.dtype.int_bitwidth - 1)) & bits.dtype.get_int_max_value())


def _keys(x: tensor, descending: bool) -> tensor:
    if x.dtype.is_ptr():
        raise TypeError(f"cannot sort {x}")
    if x.dtype.is_floating():
        bits = reinterpret(x, get_int_dtype(x.dtype.primitive_bitwidth, signed=True))
        if x.dtype in _NAN_AS_NEGATIVE_ZERO:
            keys = where(bits == -128, 128, convert(_mirror_negatives(bits), int32))
            return ~keys if descending else keys
        bits = where(x != x, bits & bits.dtype.get_int_max_value(), bits)
        x = _mirror_negatives(bits)
    keys = convert(x, int32) if x.dtype.int_bitwidth < 32 else x
    return ~keys if descending else keys


def _values(keys: tensor, ty: dtype, descending: bool) -> tensor:
    keys = ~keys if descending else keys
    if ty.is_int():
        return convert(keys, ty)
    if ty in _NAN_AS_NEGATIVE_ZERO:
        keys = where(keys == 128, -1, keys)
    return reinterpret(_mirror_negatives(convert(keys, get_int_dtype(ty.primitive_bitwidth, signed=True))), ty)


def _paired(keys: tensor, axis: int, distance: int) -> tensor:
    """A view whose middle axis holds the elements that are `distance` apart."""
    inner = distance * math.prod(keys.shape[axis + 1 :])
    return reshaped(keys, (keys.numel // (2 * inner), 2, inner))


def _on_cpu() -> bool:
    return bool(current().options.machine.backend == "cpu")


def _repeated(count: int, step: Callable[..., list[tensor]], *initial: tensor) -> list[tensor]:
    """A run-time loop that applies `step` to its own results."""

    def like_initial(handles: list[int]) -> list[tensor]:
        return [tensor(handle, like.dtype, like.shape) for handle, like in zip(handles, initial, strict=True)]

    builder, types = current().builder, [(value.dtype._ir, held_shape(value.shape)) for value in initial]
    _, *carried = builder.open_region([(int32._ir, ()), *types], True)
    region = builder.close_region([value.handle for value in step(*like_initial(carried))])
    operands = [value.handle for value in (number(count, int32), *initial)]
    return like_initial(builder.emit({"for": {}}, operands, types, [region]))


def _along(keys: tensor, axis: int, positions: tensor) -> tensor:
    return gather(keys, expand(positions, keys.shape), axis)


def _exchange(keys: tensor, partner: tensor, axis: int, distance: int | tensor, run: int | tensor) -> tensor:
    position = coordinates(keys.shape, axis)
    takes_smaller = ((position & distance) == 0) == ((position & run) == 0)
    return where(takes_smaller, minimum(keys, partner), maximum(keys, partner))


def _merge(keys: tensor, axis: int, first: int, last: int) -> tensor:
    """Sorts each bitonic run of `first` elements, upward and downward in turn, then twice as many, to `last`."""
    runs = [1 << power for power in range(first.bit_length() - 1, last.bit_length())]
    stages = [(run >> halvings, run) for run in runs for halvings in range(1, run.bit_length())]
    if stages and _on_cpu():

        def stage(keys: tensor, distance: tensor, run: tensor) -> list[tensor]:
            partner, is_last = _along(keys, axis, coordinates(keys.shape, axis) ^ distance), distance == 1
            following = [where(is_last, run, distance >> 1), where(is_last, run << 1, run)]
            return [_exchange(keys, partner, axis, distance, run), *following]

        return _repeated(len(stages), stage, keys, number(first // 2, int32), number(first, int32))[0]
    for distance, run in stages:
        pairs = _paired(keys, axis, distance)
        partner = reshaped(pairs ^ reduced(pairs, 1, operator.xor, keep_dims=True), keys.shape)
        keys = _exchange(keys, partner, axis, distance, run)
    return keys


def _power_of_two_from(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _smallest(keys: tensor, axis: int, count: int) -> tensor:
    """The `count` smallest keys along `axis`, in order."""
    if missing := _power_of_two_from(keys.shape[axis]) - keys.shape[axis]:
        padding = full(replaced(keys.shape, axis, missing), keys.dtype.get_int_max_value(), keys.dtype)
        keys = concatenated(keys, padding, axis)
    run = _power_of_two_from(count)
    keys = _merge(keys, axis, 2, run)
    # Of an upward and a downward run, the elementwise minima are the smaller half, and are bitonic.
    halvings = (keys.shape[axis] // run).bit_length() - 1
    unrolled = min(halvings, _UNROLLED_HALVINGS) if _on_cpu() else halvings
    for _ in range(unrolled):
        halved = replaced(keys.shape, axis, keys.shape[axis] // 2)
        minima = reshaped(reduced(_paired(keys, axis, run), 1, minimum, keep_dims=False), halved)
        keys = _merge(minima, axis, run, run)

    def halve_at_the_front(keys: tensor) -> list[tensor]:
        position = coordinates(keys.shape, axis)
        lower = position + (position & -run)
        return [_merge(minimum(_along(keys, axis, lower), _along(keys, axis, lower + run)), axis, run, run)]

    if unrolled < halvings:
        keys = _repeated(halvings - unrolled, halve_at_the_front, keys)[0]
    return sliced(keys, axis, 0, count)


def _axis(x: tensor, dim: int | None) -> int:
    return static_axis(-1 if dim is None else dim, len(x.shape))


@method
@operation
def sort(x: Any, dim: int | None = None, descending: bool = False) -> tensor:
    """Sorts along `dim`, which is the last axis by default. NaN counts as the largest value."""
    x = as_tensor(x)
    axis = _axis(x, dim)
    return _values(_smallest(_keys(x, descending), axis, x.shape[axis]), x.dtype, descending)


@operation
def topk(x: Any, k: int, dim: int | None = None, descending: bool = True) -> tensor:
    """The first `k` elements that `sort` would give: by default the largest, in descending order.

    Unless it takes them all, it widens narrow types as `max` does.
    """
    x, k = as_tensor(x), static_int(k, "`k`")
    axis = _axis(x, dim)
    if not 1 <= k <= x.shape[axis]:
        raise ValueError(f"`k` must be from 1 to {x.shape[axis]} for axis {axis} of {x}, not {k}")
    x = at_least_32_bits(x) if k < x.shape[axis] else x
    return _values(_smallest(_keys(x, descending), axis, k), x.dtype, descending)


@operation
def bitonic_merge(x: Any, dim: int | None = None, descending: bool = False) -> tensor:
    """`sort`, in fewer steps, for elements that rise and then fall along `dim`, or the reverse."""
    x = as_tensor(x)
    axis = _axis(x, dim)
    if x.shape[axis].bit_count() != 1:
        return sort(x, axis, descending)
    return _values(_merge(_keys(x, descending), axis, x.shape[axis], x.shape[axis]), x.dtype, descending)

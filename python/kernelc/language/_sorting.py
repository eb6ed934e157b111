"""Sorting, by bitonic networks on integer keys that order as the values do.

An element finds its partner by a reduction over an axis of extent 2, which a GPU does with shuffles or in registers.
"""

from __future__ import annotations

import math
import operator
from typing import Any

from ._arithmetic import maximum, minimum, where
from ._convert import as_tensor, convert, full, reinterpret, reshaped
from ._reductions import at_least_32_bits, reduced
from ._session import operation
from ._shapes import concatenated, coordinates, sliced
from ._tensor import method, replaced, static_axis, static_int, tensor
from ._types import dtype, get_int_dtype, int32


def _mirror_negatives(bits: tensor) -> tensor:
    """Maps sign and magnitude to two's complement order, and back."""
    return bits ^ ((bits >> (bits.dtype.int_bitwidth - 1)) & bits.dtype.get_int_max_value())


def _keys(x: tensor, descending: bool) -> tensor:
    if x.dtype.is_ptr():
        raise TypeError(f"cannot sort {x}")
    if x.dtype.is_floating():
        bits = reinterpret(x, get_int_dtype(x.dtype.primitive_bitwidth, signed=True))
        if not x.dtype.is_fp8():
            bits = where(x != x, bits & bits.dtype.get_int_max_value(), bits)
        x = _mirror_negatives(bits)
    keys = convert(x, int32) if x.dtype.int_bitwidth < 32 else x
    return ~keys if descending else keys


def _values(keys: tensor, ty: dtype, descending: bool) -> tensor:
    keys = ~keys if descending else keys
    if ty.is_int():
        return convert(keys, ty)
    return reinterpret(_mirror_negatives(convert(keys, get_int_dtype(ty.primitive_bitwidth, signed=True))), ty)


def _paired(keys: tensor, axis: int, distance: int) -> tensor:
    """A view whose middle axis holds the elements that are `distance` apart."""
    inner = distance * math.prod(keys.shape[axis + 1 :])
    return reshaped(keys, (keys.numel // (2 * inner), 2, inner))


def _merge(keys: tensor, axis: int, run: int) -> tensor:
    """Sorts each bitonic run of `run` elements, upward and downward in turn."""
    position = coordinates(keys.shape, axis)
    for distance in (run >> halvings for halvings in range(1, run.bit_length())):
        pairs = _paired(keys, axis, distance)
        partner = reshaped(pairs ^ reduced(pairs, 1, operator.xor, keep_dims=True), keys.shape)
        takes_smaller = ((position & distance) == 0) == ((position & run) == 0)
        keys = where(takes_smaller, minimum(keys, partner), maximum(keys, partner))
    return keys


def _power_of_two_from(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _smallest(keys: tensor, axis: int, count: int) -> tensor:
    """The `count` smallest keys along `axis`, in order."""
    if missing := _power_of_two_from(keys.shape[axis]) - keys.shape[axis]:
        padding = full(replaced(keys.shape, axis, missing), keys.dtype.get_int_max_value(), keys.dtype)
        keys = concatenated(keys, padding, axis)
    run = _power_of_two_from(count)
    for doublings in range(1, run.bit_length()):
        keys = _merge(keys, axis, 1 << doublings)
    # Of an upward and a downward run, the elementwise minima are the smaller half, and are bitonic.
    while keys.shape[axis] > run:
        halved = replaced(keys.shape, axis, keys.shape[axis] // 2)
        keys = _merge(reshaped(reduced(_paired(keys, axis, run), 1, minimum, keep_dims=False), halved), axis, run)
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
    return _values(_merge(_keys(x, descending), axis, x.shape[axis]), x.dtype, descending)

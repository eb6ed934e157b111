"""`tile[...]`: new axes, slices with compile-time bounds, and single indices, which may be run-time values."""

from __future__ import annotations

from typing import Any

from ._arithmetic import as_index, where
from ._constexpr import unwrap
from ._convert import expand, reshaped
from ._shapes import coordinates, gather, sliced
from ._tensor import known_int, method, replaced, static_int, static_shape, tensor


@method
def __getitem__(value: tensor, key: Any, _semantic: Any = None) -> tensor:
    key = unwrap(key)
    shape: list[int] = []
    axis = 0
    for item in _one_for_each_axis(value, key if isinstance(key, tuple) else (key,)):
        if item is None:
            shape.append(1)
            continue
        if isinstance(item, slice):
            value = _take_slice(value, axis, item)
            shape.append(value.shape[axis])
        else:
            value = _take_one(value, axis, item)
        axis += 1
    return reshaped(value, static_shape(tuple(shape)))


def _one_for_each_axis(value: tensor, items: tuple[Any, ...]) -> list[Any]:
    """Spells out `...`, and the axes that are left off the end."""
    ellipses = [position for position, item in enumerate(items) if item is ...]
    if len(ellipses) > 1:
        raise IndexError("an index can hold only one `...`")
    listed = [item for item in items if item is not ...]
    missing = len(value.shape) - sum(item is not None for item in listed)
    if missing < 0:
        # Triton ignores `:`, so kernels write `scalar[:, None]`.
        if not all(item is None or _is_whole(item) for item in listed):
            raise IndexError(f"too many indices for {value}")
        return _without_surplus(listed, len(value.shape))
    position = ellipses[0] if ellipses else len(listed)
    return [*listed[:position], *[slice(None)] * missing, *listed[position:]]


def _is_whole(item: Any) -> bool:
    return isinstance(item, slice) and item.start is None and item.stop is None and item.step is None


def _without_surplus(items: list[Any], rank: int) -> list[Any]:
    kept = []
    for item in items:
        if item is None or rank > 0:
            kept.append(item)
            rank -= item is not None
    return kept


def _take_slice(value: tensor, axis: int, item: slice) -> tensor:
    if _is_whole(item):
        return value
    given = map(unwrap, (item.start, item.stop, item.step))
    bounds = [None if bound is None else static_int(bound, "each bound of a slice") for bound in given]
    taken = range(value.shape[axis])[slice(*bounds)]
    if not taken:
        raise IndexError(f"the slice takes nothing from axis {axis} of {value}, and a tile cannot be empty")
    if taken.step == 1:
        return sliced(value, axis, taken.start, len(taken))
    shape = replaced(value.shape, axis, len(taken))
    return gather(value, expand(taken.start + taken.step * coordinates(shape, axis), shape), axis)


def _take_one(value: tensor, axis: int, index: Any) -> tensor:
    """Leaves the axis in place, with extent 1."""
    extent, known = value.shape[axis], known_int(index)
    if known is not None and -extent <= known < extent:
        return sliced(value, axis, known % extent, 1)
    if not isinstance(index, tensor):
        problem = "is not an integer" if known is None else f"is out of range for axis {axis} of {value}"
        raise IndexError(f"the index {index!r} {problem}")
    if index.shape:
        raise IndexError(f"an index must be a scalar, not {index}; `tl.gather` takes a tile of indices")
    index = as_index(index, "an index")
    return gather(value, expand(where(index < 0, index + extent, index), replaced(value.shape, axis, 1)), axis)

"""Tiles with more axes than the IR has, such as the hypercubes of sorting networks.

The IR holds such a tile along one axis, in row-major order. An op that names axes gets a view with only those.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

IR_RANK = 8

Shape = tuple[int, ...]


def held_shape(shape: Shape) -> Shape:
    """The shape of the IR's value for a tile."""
    return shape if len(shape) <= IR_RANK else (math.prod(shape),)


def around(shape: Shape, axis: int) -> Shape:
    """Three axes: all before `axis`, that one, and all after it."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def emit_on_views(builder: Any, kind: Any, operands: Sequence[Any], element: str, shape: Shape) -> int:
    """Adds an op whose result has more than `IR_RANK` axes."""

    def view(handle: int, shape: Shape, element: str = element) -> int:
        return builder.op("reshape", [handle], element, shape)

    name, fields = next(iter(kind.items())) if isinstance(kind, dict) else (kind, {})
    handles = [operand.handle for operand in operands]
    if name in ("slice", "concat", "gather"):
        views = [view(it.handle, around(it.shape, fields["axis"]), it.dtype._ir) for it in operands]
        handle = builder.op({name: fields | {"axis": 1}}, views, element, around(shape, fields["axis"]))
    elif name == "broadcast":
        handle, old = handles[0], operands[0].shape
        for grows, run in itertools.groupby(range(len(shape)), lambda axis: old[axis] != shape[axis]):
            if grows:
                axes = list(run)
                before, after = math.prod(shape[: axes[0]]), math.prod(old[axes[-1] + 1 :])
                extent = math.prod(shape[axis] for axis in axes)
                handle = builder.op(kind, [view(handle, (before, 1, after))], element, (before, extent, after))
    elif name == "transpose":
        handle, old, rest = handles[0], operands[0].shape, list(range(len(shape)))
        for position, axis in enumerate(fields["order"]):
            if at := rest.index(axis):
                done, (passed, moved, after) = math.prod(shape[:position]), around(tuple(old[it] for it in rest), at)
                swap, source = {"transpose": {"order": [0, 2, 1, 3]}}, view(handle, (done, passed, moved, after))
                handle = builder.op(swap, [source], element, (done, moved, passed, after))
            rest.remove(axis)
    elif name in ("dot", "block_load"):
        raise ValueError(f"a dot or a block has at most {IR_RANK} axes, but this one's shape is {list(shape)}")
    else:
        return builder.op(kind, handles, element, held_shape(shape))
    return view(handle, held_shape(shape))

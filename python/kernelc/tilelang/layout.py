"""Layouts. kernelc chooses those of shared buffers and fragments itself, so only a global tensor's has an effect."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ._trace.buffers import Buffer, extents, index
from ._trace.expressions import PrimExpr, Var, walk
from ._trace.host import evaluate

__all__ = [
    "Fragment",
    "Layout",
    "make_full_bank_swizzled_layout",
    "make_half_bank_swizzled_layout",
    "make_linear_layout",
    "make_quarter_bank_swizzled_layout",
    "make_swizzled_layout",
    "make_wgmma_swizzled_layout",
]

_MOST_POINTS = 1 << 20


class _Placement(NamedTuple):
    inputs: Sequence[Var]
    outputs: Sequence[PrimExpr]
    output_shape: Sequence[Any]


class Layout:
    """Maps the indices of a buffer of `shape` to those of its storage."""

    def __init__(self, shape: Any, forward_fn: Callable[..., Any]) -> None:
        self._shape, self._forward = extents(shape), forward_fn

    def get_input_shape(self) -> list[Any]:
        return list(self._shape)

    def get_output_shape(self) -> list[Any]:
        return list(self._placement().output_shape)

    def _placement(self) -> _Placement:
        inputs = [Var("") for _ in self._shape]
        mapped = self._forward(*inputs)
        outputs = [index(part) for part in (mapped if isinstance(mapped, Sequence) else [mapped])]
        sizes = dict(zip(map(id, inputs), self._shape, strict=True))
        return _Placement(inputs, outputs, [_reach(output, sizes) for output in outputs])


def _reach(output: PrimExpr, sizes: dict[int, Any]) -> Any:
    """One more than the greatest value of `output`."""
    if id(output) in sizes:
        return sizes[id(output)]
    used = [id(node) for node in walk(output) if id(node) in sizes]
    if not all(isinstance(sizes[var], int) for var in used) or math.prod(sizes[var] for var in used) > _MOST_POINTS:
        raise NotImplementedError("a global tensor's layout can only rearrange axes of a small constant extent")
    points = (dict(zip(used, point, strict=True)) for point in itertools.product(*(range(sizes[var]) for var in used)))
    return 1 + max(_at(output, point) for point in points)


def _at(output: PrimExpr, point: dict[int, int]) -> int:
    return evaluate(output, lambda var: point[id(var)])


class Fragment:
    """Which thread holds each element of a fragment."""

    def __init__(self, shape: Any, *args: Any, **kwargs: Any) -> None:
        self._shape = extents(shape)

    def get_input_shape(self) -> list[Any]:
        return list(self._shape)


def make_linear_layout(buffer: Buffer, *args: Any, **kwargs: Any) -> Layout:
    """Leaves a buffer's layout to the compiler, as all of the swizzled layouts do."""
    return Layout(buffer.shape, lambda *indices: indices)


make_swizzled_layout = make_wgmma_swizzled_layout = make_linear_layout
make_full_bank_swizzled_layout = make_half_bank_swizzled_layout = make_quarter_bank_swizzled_layout = make_linear_layout

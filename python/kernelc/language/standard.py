"""The names of `triton.language.standard`: functions that are made of simpler ones."""

from __future__ import annotations

from typing import Any

from . import math
from ._arithmetic import add, cdiv, maximum, minimum, mul
from ._convert import as_tensor, zeros, zeros_like
from ._reductions import argmax, argmin, cumprod, cumsum, max, min, reduce_or, sum, xor_sum
from ._session import operation
from ._shapes import flip, interleave, ravel
from ._sorting import bitonic_merge, sort, topk
from ._tensor import method, tensor

__all__ = [
    "argmax",
    "argmin",
    "bitonic_merge",
    "cdiv",
    "cumprod",
    "cumsum",
    "flip",
    "interleave",
    "max",
    "min",
    "ravel",
    "reduce_or",
    "sigmoid",
    "softmax",
    "sort",
    "sum",
    "swizzle2d",
    "topk",
    "xor_sum",
    "zeros",
    "zeros_like",
]


@method
@operation
def sigmoid(x: Any) -> tensor:
    """`1 / (1 + exp(-x))`."""
    return math._in_floats("sigmoid", x, lambda wide: 1 / (1 + math.exp(-wide)))


@method
@operation
def softmax(x: Any, dim: int | None = None, keep_dims: bool = False, ieee_rounding: bool = False) -> tensor:
    """`exp(x)`, scaled so that it sums to one along `dim`, which is the first axis by default."""
    axis = 0 if dim is None else dim
    weights = math.exp(x - max(x, axis, keep_dims=True))
    return math.fdiv(weights, sum(weights, axis, keep_dims=True), ieee_rounding)


@operation
def swizzle2d(i: Any, j: Any, size_i: Any, size_j: Any, size_g: Any) -> tuple[tensor, tensor]:
    """Moves the row-major position `(i, j)` to where a walk down the columns of bands of `size_g` rows would be."""
    position, per_band = as_tensor(i * size_j + j), size_g * size_j
    top, within = position // per_band * size_g, position % per_band
    height = minimum(size_i - top, size_g)
    return top + within % height, within // height


# Private in Triton, but libraries import them.
_sum_combine, _prod_combine, _elementwise_max, _elementwise_min = add, mul, maximum, minimum


@operation
def _log2(i: int) -> int:
    return (int(i) or 1).bit_length() - 1


@operation
def _is_power_of_two(i: int) -> bool:
    return i > 0 and i.bit_count() == 1

"""Elementwise mathematics. Types narrower than fp32 are computed in fp32, and integers give fp32."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ._convert import as_tensor, convert, elementwise
from ._promotion import common_type, promote
from ._session import operation
from ._tensor import method, tensor
from ._types import float32, float64

__all__ = [
    "abs",
    "ceil",
    "cos",
    "div_rn",
    "erf",
    "exp",
    "exp2",
    "fdiv",
    "floor",
    "fma",
    "log",
    "log2",
    "rsqrt",
    "sin",
    "sqrt",
    "sqrt_rn",
    "umulhi",
]


def _in_floats(name: str, x: Any, compute: Callable[[tensor], tensor]) -> tensor:
    x = as_tensor(x)
    if x.dtype.is_ptr():
        raise TypeError(f"`{name}` is not defined on {x.dtype}")
    result = compute(x if x.dtype == float64 else convert(x, float32))
    return convert(result, x.dtype) if x.dtype.is_floating() else result


def _unary(op: str, x: Any) -> tensor:
    return _in_floats(op, x, lambda wide: elementwise({"unary": op}, wide.dtype, wide))


@method
@operation
def exp(x: Any) -> tensor:
    """e to the power `x`."""
    return _unary("exp", x)


@method
@operation
def exp2(x: Any) -> tensor:
    """2 to the power `x`."""
    return _unary("exp2", x)


@method
@operation
def log(x: Any) -> tensor:
    """The natural logarithm."""
    return _unary("log", x)


@method
@operation
def log2(x: Any) -> tensor:
    """The logarithm to base 2."""
    return _unary("log2", x)


@method
@operation
def sin(x: Any) -> tensor:
    """The sine."""
    return _unary("sin", x)


@method
@operation
def cos(x: Any) -> tensor:
    """The cosine."""
    return _unary("cos", x)


@method
@operation
def erf(x: Any) -> tensor:
    """The error function."""
    return _unary("erf", x)


@method
@operation
def sqrt(x: Any) -> tensor:
    """The square root, which in fp32 may be 2 ulp off."""
    x = as_tensor(x)
    return _unary("sqrt" if x.dtype == float64 else "sqrt_approx", x)


@method
@operation
def sqrt_rn(x: Any) -> tensor:
    """The correctly rounded square root."""
    return _unary("sqrt", x)


@method
@operation
def rsqrt(x: Any) -> tensor:
    """One over the square root."""
    return _unary("rsqrt", x)


@method
@operation
def floor(x: Any) -> tensor:
    """The largest whole number that is not above `x`."""
    return _unary("floor", x)


@method
@operation
def ceil(x: Any) -> tensor:
    """The smallest whole number that is not below `x`."""
    return _unary("ceil", x)


@method
@operation
def abs(x: Any) -> tensor:
    """The absolute value. The most negative integer stays as it is."""
    x = as_tensor(x)
    if x.dtype.is_int_unsigned():
        return x
    return elementwise({"unary": "fabs" if x.dtype.is_floating() else "abs"}, x.dtype, x)


tensor.__abs__ = abs  # type: ignore[attr-defined]


def _divided(x: Any, y: Any, exactly: bool) -> tensor:
    x, y = promote(x, y)
    if not x.dtype.is_floating():
        raise TypeError(f"this function divides floats, not {x.dtype}")
    return elementwise({"binary": "fdiv"}, x.dtype, x, y) if exactly else convert(x / y, x.dtype)


@operation
def fdiv(x: Any, y: Any, ieee_rounding: bool = False) -> tensor:
    """`x / y` in the floats' own type, correctly rounded if `ieee_rounding` is set."""
    return _divided(x, y, ieee_rounding)


@operation
def div_rn(x: Any, y: Any) -> tensor:
    """`x / y` on floats, correctly rounded."""
    return _divided(x, y, exactly=True)


@operation
def fma(x: Any, y: Any, z: Any) -> tensor:
    """`x * y + z`, rounded once."""
    x, y, z = map(as_tensor, (x, y, z))
    ty = common_type(common_type(x.dtype, y.dtype), z.dtype)
    x, y, z = (convert(operand, ty) for operand in (x, y, z))
    return elementwise("fma", ty, x, y, z) if ty.is_floating() else x * y + z


@operation
def umulhi(x: Any, y: Any) -> tensor:
    """The upper half of the full product of two integers, read as unsigned."""
    x, y = promote(as_tensor(x), as_tensor(y))
    if not x.dtype.is_int():
        raise TypeError(f"`umulhi` multiplies integers, not {x.dtype}")
    return elementwise({"binary": "mul_hi_u"}, x.dtype, x, y)

"""Scalar functions."""

from __future__ import annotations

import builtins
import functools
import math
import sys
from collections.abc import Callable
from typing import Any

from .._trace import expressions
from .._trace.dtypes import BOOL, FLOAT32, INT32, common_type, dtype, int_range
from .._trace.expressions import (
    Const,
    Op,
    PrimExpr,
    binary,
    cast,
    ceildiv,
    expression,
    lanewise,
    negation,
    plain,
    power,
    select,
)

_LARGEST = {
    "float16": 65504.0,
    "bfloat16": 3.3895313892515355e38,
    "float32": 3.4028234663852886e38,
    "float64": sys.float_info.max,
    "float8_e4m3": 448.0,
    "float8_e4m3fn": 448.0,
    "float8_e4m3fnuz": 240.0,
    "float8_e5m2": 57344.0,
    "float8_e5m2fnuz": 57344.0,
    "float4_e2m1fn": 6.0,
}


def _float(value: Any) -> PrimExpr:
    x = expression(value)
    return x if x.dtype.is_float() else cast(x, FLOAT32)


def _binary(name: str) -> Callable[..., Any]:
    return lambda a, b: plain(binary(name, a, b))


def _unary(name: str) -> Callable[..., PrimExpr]:
    return lambda x: Op(name, (_float(x),), _float(x).dtype)


def _rounding(name: str, fold: Callable[[float], int]) -> Callable[..., PrimExpr]:
    def apply(value: Any) -> PrimExpr:
        x = expression(value)
        if isinstance(x, Const) and x.dtype.bits >= 32 and math.isfinite(x.value):
            return Const(fold(x.value), x.dtype)
        return Op(name, (x,), x.dtype) if x.dtype.is_float() else x

    return apply


def _library(name: str) -> Callable[..., PrimExpr]:
    def apply(*operands: Any) -> PrimExpr:
        type = functools.reduce(common_type, (expression(operand).dtype for operand in operands))
        type = type if type.is_float() else FLOAT32
        return Op("libdevice", tuple(cast(operand, type) for operand in operands), type, name)

    return apply


def nextafter(x1: Any, x2: Any) -> PrimExpr:
    x = _float(x1)
    toward = cast(x2, x.dtype)
    if x.dtype.bits >= 32:
        return _library("nextafter")(x, toward)
    # The next float32 would round back to `x`.
    if x.dtype.bits != 16:
        raise NotImplementedError(f"T.nextafter is not defined on {x.dtype}")
    bits = expressions.reinterpret(x, "uint16") + select((x < toward) == (x > 0), 1, -1)
    bits = select(x == 0, select(toward < 0, 0x8001, 1), bits)
    stepped = expressions.reinterpret(cast(bits, "uint16"), x.dtype)
    return select((x < toward) | (x > toward), stepped, select(x == toward, toward, x + toward))


def ldexp(x1: Any, x2: Any) -> PrimExpr:
    x = _float(x1)
    wide, name = (x.dtype, "__nv_ldexp") if x.dtype.bits == 64 else (FLOAT32, "__nv_ldexpf")
    return cast(Op("rounded", (cast(x, wide), cast(x2, INT32)), wide, name), x.dtype)


def _bitwise(name: str) -> Callable[..., PrimExpr]:
    def apply(value: Any) -> PrimExpr:
        x = expression(value)
        if x.dtype.is_float():
            raise TypeError(f"{name} takes an integer, not {x.dtype}")
        return cast(Op(name, (x,), x.dtype), INT32)

    return apply


def _extreme(name: str) -> Callable[..., Any]:
    return lambda *values: plain(functools.reduce(functools.partial(binary, name), values))


def div(a: Any, b: Any) -> Any:
    """C's division: integers round toward zero."""
    return binary("div" if expression(a).dtype.is_float() or expression(b).dtype.is_float() else "truncdiv", a, b)


def clamp(dst: Any, min_val: Any, max_val: Any) -> PrimExpr:
    return binary("min", binary("max", dst, min_val), max_val)


def round(x: Any, rounding_mode: str = "ties-to-even") -> PrimExpr:
    if rounding_mode not in ("ties-to-even", "ties-away-from-zero"):
        raise ValueError(f"rounding_mode must be ties-to-even or ties-away-from-zero, not {rounding_mode!r}")
    is_even = rounding_mode == "ties-to-even" or not expression(x).dtype.is_float()
    return FUNCTIONS["nearbyint"](x) if is_even else _library("round")(x)


def fma(x: Any, y: Any, z: Any) -> PrimExpr:
    type = _float(expression(x) * y + z).dtype
    return Op("fma", tuple(cast(value, type) for value in (x, y, z)), type)


def _rounded(name: str, count: int) -> Callable[..., PrimExpr]:
    """An operation that is never approximated or fused, and that takes a rounding mode after its operands."""

    def apply(*args: Any, rounding_mode: str = "rn") -> PrimExpr:
        operands, (mode,) = [_float(arg) for arg in args[:count]], args[count:] or (rounding_mode,)
        type = functools.reduce(common_type, (operand.dtype for operand in operands))
        if mode not in ("rn", "rz", "ru", "rd"):
            raise ValueError(f"rounding_mode must be rn, rz, ru or rd, not {mode!r}")
        if type.bits < 32 and mode != "rn":
            raise NotImplementedError(f"arithmetic on {type} can only round to nearest")
        wide = type if type.bits == 64 else FLOAT32
        stem = ("fma" if type.bits == 64 else "fmaf") if name == "fma" else ("d" if type.bits == 64 else "f") + name
        return cast(
            Op("rounded", tuple(cast(operand, wide) for operand in operands), wide, f"__nv_{stem}_{mode}"), type
        )

    return apply


def _type_and_value(first: Any, second: Any) -> tuple[Any, Any]:
    """The two dialects give these in different orders."""
    return (first, second) if isinstance(first, str) else (second, first)


def reinterpret(first: Any = None, second: Any = None, *, dtype: Any = None, value: Any = None) -> PrimExpr:
    """The same bits as another type."""
    given = [part for part in (first, second, dtype, value) if part is not None]
    type, x = _type_and_value(*given)
    return expressions.reinterpret(x, type)


_dtype = dtype


def _cast(value: Any, dtype: Any, round: str = "", sat: bool = True, rbits: Any = None) -> PrimExpr:
    if round or not sat:
        raise NotImplementedError("T.cast takes no rounding or saturation mode: it rounds to nearest, and saturates")
    return cast(value, dtype)


def const(value: Any, dtype: Any = None) -> PrimExpr:
    return expression(value) if dtype is None else cast(value, dtype)


def _limit(type: Any, greatest: bool) -> Const:
    type = dtype(type)
    return Const(_LARGEST[type] * (1 if greatest else -1) if type.is_float() else int_range(type)[greatest], type)


def infinity(dtype: Any) -> PrimExpr:
    # Converting to an 8-bit float saturates.
    return reinterpret(cast(0x7C, "uint8"), dtype) if _dtype(dtype) == "float8_e5m2" else cast(math.inf, dtype)


def isinf(x: Any) -> PrimExpr:
    return abs(cast(x, FLOAT32) if _float(x).dtype.bits < 32 else _float(x)) == math.inf


def log2(x: Any) -> PrimExpr:
    value = _float(x)
    if isinstance(value, Const) and value.value > 0:
        return Const(math.log2(value.value), value.dtype)
    return Op("log2", (value,), value.dtype)


#: Every function of this module, by its name in the language.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _unary(name) for name in ("exp", "exp2", "log", "sin", "cos", "tanh", "erf", "sqrt", "rsqrt")},
    **{name: _library(name) for name in ("tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh")},
    **{name: _library(name) for name in ("exp10", "expm1", "log10", "log1p", "atan2", "hypot")},
    **{name: _binary(name) for name in ("floordiv", "floormod", "truncdiv", "truncmod")},
    **{f"bitwise_{name}": _binary(name) for name in ("and", "or", "xor")},
    **{function.__name__: function for function in (div, clamp, round, fma, infinity, isinf, ldexp, log2, nextafter)},
    **{f"ieee_{name}": _rounded(name, 2) for name in ("add", "sub", "mul")},
    "ieee_fdiv": _rounded("div", 2),
    "ieee_fmaf": _rounded("fma", 3),
    "ieee_frcp": _rounded("rcp", 1),
    "ieee_fsqrt": _rounded("sqrt", 1),
    "ieee_frsqrt": lambda x: cast(Op("rounded", (cast(x, FLOAT32),), FLOAT32, "__nv_frsqrt_rn"), _float(x).dtype),
    "fast_rcp": lambda x: 1 / _float(x),
    "floor": _rounding("floor", math.floor),
    "ceil": _rounding("ceil", math.ceil),
    "trunc": _rounding("round_zero", math.trunc),
    "nearbyint": _rounding("round_even", builtins.round),
    "popcount": _bitwise("popcount"),
    "clz": _bitwise("leading_zeros"),
    "shift_left": _binary("shl"),
    "shift_right": _binary("shr"),
    "bitwise_not": lambda x: ~expression(x),
    "min": _extreme("min"),
    "max": _extreme("max"),
    "abs": lambda x: abs(expression(x)),
    "pow": power,
    "fmod": lambda a, b: binary("truncmod", a, b),
    "copysign": lambda a, b: Op("copysign", (_float(a), cast(b, _float(a).dtype)), _float(a).dtype),
    "sigmoid": lambda x: 1 / (1 + FUNCTIONS["exp"](-_float(x))),
    "isnan": lambda x: binary("ne", x, x),
    "isfinite": lambda x: binary("eq", x, x) & ~isinf(x),
    "if_then_else": select,
    "Select": select,
    "And": lambda a, b: cast(a, BOOL) & cast(b, BOOL),
    "Or": lambda a, b: cast(a, BOOL) | cast(b, BOOL),
    "Not": negation,
    "all": lambda *tests: functools.reduce(FUNCTIONS["And"], tests, True),
    "any": lambda *tests: functools.reduce(FUNCTIONS["Or"], tests, False),
    "likely": lambda condition: condition,
    "align_up": lambda x, y: ceildiv(x, y) * y,
    "__ffs": lambda x: FUNCTIONS["popcount"](x ^ (x - x.dtype(1))) * cast(x != 0, INT32),
    "max_value": lambda dtype: _limit(dtype, True),
    "min_value": lambda dtype: _limit(dtype, False),
    "IntImm": lambda dtype, value: cast(value, dtype),
    "FloatImm": lambda dtype, value: cast(value, dtype),
}
# CUDA's approximate forms, for which the accurate ones serve.
FUNCTIONS |= {f"__{name}": FUNCTIONS[name] for name in ("exp", "exp10", "log", "log2", "log10", "sin", "cos", "tan")}
FUNCTIONS |= {"Min": FUNCTIONS["min"], "Max": FUNCTIONS["max"], "fabs": FUNCTIONS["abs"]}
FUNCTIONS |= {"indexdiv": _binary("floordiv"), "indexmod": _binary("floormod"), "power": power, "pow_of_int": power}
FUNCTIONS |= {f"{name}2": _binary(name) for name in ("add", "sub", "mul", "max", "min")}
FUNCTIONS |= {"fma2": fma, "abs2": FUNCTIONS["abs"]}
FUNCTIONS = {name: lanewise(function) for name, function in FUNCTIONS.items()}
FUNCTIONS |= {"reinterpret": reinterpret, "cast": _cast, "Cast": lambda dtype, value: cast(value, dtype)}

"""The functions of NVIDIA's libdevice, on both machines.

Those that the IR can express become its ops. The others are calls, by the name that libdevice has for the argument
types. Floats narrower than fp32 are computed in fp32.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .. import math
from .._arithmetic import clamp, where
from .._convert import as_tensor, convert, elementwise, reinterpret
from .._promotion import common_type
from .._session import operation
from .._tensor import tensor
from .._types import dtype, float32, float64, get_int_dtype, int32, int64, uint32, uint64

__all__: list[str] = []

_MODES = ("rn", "rz", "rd", "ru")


def _export(name: str, function: Callable[..., tensor]) -> None:
    def exported(*args: Any) -> tensor:
        return function(*args)

    exported.__name__ = exported.__qualname__ = name
    exported.__doc__ = f"libdevice's `{name}`."
    globals()[name] = operation(exported)
    __all__.append(name)


def _call(symbol: str, result: dtype, *operands: tensor) -> tensor:
    return elementwise({"libdevice": {"name": f"__nv_{symbol}"}}, result, *operands)


def _unary(op: str) -> Callable[[tensor], tensor]:
    return lambda x: elementwise({"unary": op}, x.dtype, x)


def _binary(op: str) -> Callable[[tensor, tensor], tensor]:
    return lambda x, y: elementwise({"binary": op}, x.dtype, x, y)


def _check_count(name: str, args: tuple[Any, ...], count: int) -> None:
    if len(args) != count:
        raise TypeError(f"`{name}` takes {count} argument{'s' * (count != 1)}, not {len(args)}")


def _float_type(name: str, args: Any) -> dtype:
    ty = functools.reduce(common_type, (as_tensor(arg).dtype for arg in args))
    if ty.is_ptr():
        raise TypeError(f"`{name}` is not defined on {ty}")
    return ty if ty.is_floating() else float32


def _on_floats(name: str, letters: str, compute: Callable[..., tensor]) -> None:
    """`letters` has an `f` for each float parameter and an `i` for each int32. The floats are all fp32 or all fp64."""

    def function(*args: Any) -> tensor:
        _check_count(name, args, len(letters))
        ty = _float_type(name, [arg for arg, letter in zip(args, letters, strict=True) if letter == "f"])
        wide = float64 if ty == float64 else float32
        result = compute(
            *(convert(arg, wide if letter == "f" else int32) for arg, letter in zip(args, letters, strict=True))
        )
        return convert(result, ty) if result.dtype == wide else result

    _export(name, function)


def _float_call(name: str, letters: str, single: str = "", double: str = "", result: dtype | None = None) -> None:
    def compute(*operands: tensor) -> tensor:
        ty = operands[letters.index("f")].dtype
        return _call((double or name) if ty == float64 else (single or f"{name}f"), result or ty, *operands)

    _on_floats(name, letters, compute)


def _fixed(name: str, parameters: tuple[dtype, ...], compute: Callable[..., tensor]) -> None:
    def function(*args: Any) -> tensor:
        _check_count(name, args, len(parameters))
        return compute(*map(convert, args, parameters))

    _export(name, function)


def _fixed_call(name: str, parameters: tuple[dtype, ...], result: dtype) -> None:
    _fixed(name, parameters, functools.partial(_call, name, result))


def _on_integers(name: str, count: int, compute: Callable[..., tensor]) -> None:
    """The arguments are given one integer type of at least 32 bits."""

    def function(*args: Any) -> tensor:
        _check_count(name, args, count)
        ty = functools.reduce(common_type, (as_tensor(arg).dtype for arg in args[:2]))
        if not ty.is_int():
            raise TypeError(f"`{name}` takes integers, not {ty}")
        return compute(*(convert(arg, ty if ty.int_bitwidth >= 32 else int32) for arg in args))

    _export(name, function)


def _bits(x: tensor) -> tensor:
    return reinterpret(x, get_int_dtype(x.dtype.primitive_bitwidth, signed=True))


def _pow(base: Any, exponent: Any) -> tensor:
    base, exponent = as_tensor(base), as_tensor(exponent)
    ty = _float_type("pow", (base, exponent))
    wide, suffix = (float64, "") if ty == float64 else (float32, "f")
    return convert(_call(f"pow{suffix}", wide, convert(base, wide), convert(exponent, wide)), ty)


def _round(x: tensor) -> tensor:
    """Halves go away from zero."""
    whole = _unary("round_zero")(x)
    return where(math.abs(x - whole) >= 0.5, whole + _binary("copy_sign")(convert(1, x.dtype), x), whole)


def _low_24(x: tensor) -> tensor:
    return (x << 8) >> 8


def _byte_perm(low: tensor, high: tensor, picks: tensor) -> tensor:
    pool = (convert(high, uint64) << 32) | convert(low, uint64)
    chosen = [((pool >> (((picks >> (4 * byte)) & 7) * 8)) & 255) << (8 * byte) for byte in range(4)]
    return convert(functools.reduce(_binary("or"), chosen), int32)


def _define_floats() -> None:
    ops = {"floor": "floor", "ceil": "ceil", "trunc": "round_zero", "rint": "round_even", "nearbyint": "round_even"}
    ops |= {name: name for name in ("sqrt", "rsqrt", "exp2", "log", "log2", "sin", "cos", "tanh", "erf")}
    for name, op in (ops | {"sqrt_rn": "sqrt"}).items():
        _on_floats(name, "f", _unary(op))
    for name, op in {"copysign": "copy_sign", "fmod": "frem", "div_rn": "fdiv"}.items():
        _on_floats(name, "ff", _binary(op))
    _on_floats("fma", "fff", math.fma)
    _on_floats("fma_rn", "fff", math.fma)
    _on_floats("rcp_rn", "f", lambda x: math.div_rn(1, x))
    _on_floats("round", "f", _round)
    _on_floats("llround", "f", lambda x: convert(_round(x), int64))
    _on_floats("llrint", "f", lambda x: convert(_unary("round_even")(x), int64))
    _on_floats("isnan", "f", lambda x: x != x)
    _on_floats("isinf", "f", lambda x: math.abs(x) == float("inf"))
    _on_floats("signbit", "f", lambda x: convert(_bits(x) < 0, int32))
    for name in ("finitef", "isfinited"):
        _on_floats(name, "f", lambda x: math.abs(x) < float("inf"))
    _on_floats("saturatef", "f", lambda x: clamp(x, 0.0, 1.0))
    _export("abs", math.abs)
    _export("pow", _pow)

    calls = {
        "f": "acos acosh asin asinh atan atanh cbrt cosh cospi cyl_bessel_i0 cyl_bessel_i1 erfc erfcinv erfcx erfinv "
        "exp exp10 expm1 j0 j1 lgamma log10 log1p logb normcdf normcdfinv rcbrt sinh sinpi tan tgamma y0 y1",
        "ff": "atan2 fdim hypot nextafter remainder rhypot",
        "fff": "norm3d rnorm3d",
        "ffff": "norm4d rnorm4d",
        "fi": "ldexp scalbn",
        "if": "jn yn",
    }
    for letters, names in calls.items():
        for name in names.split():
            _float_call(name, letters)
    _float_call("ilogb", "f", result=int32)
    _fixed_call("rcp64h", (float64,), float64)
    _fixed("rsqrt_rn", (float32,), functools.partial(_call, "frsqrt_rn", float32))


def _define_fast_floats() -> None:
    """Each may be less accurate than the function without `fast_`, and need not be."""
    _on_floats("fast_expf", "f", math.exp)
    _on_floats("fast_exp10f", "f", lambda x: math.exp2(x * 3.321928094887362))
    _on_floats("fast_log10f", "f", lambda x: math.log2(x) * 0.3010299956639812)
    _on_floats("fast_powf", "ff", lambda x, y: math.exp2(y * math.log2(x)))
    _on_floats("fast_dividef", "ff", math.fdiv)
    _on_floats("fast_tanf", "f", lambda x: math.sin(x) / math.cos(x))
    for name in ("sin", "cos", "log", "log2", "tanh"):
        _on_floats(f"fast_{name}f", "f", _unary(name))


def _define_rounding_modes() -> None:
    for mode in _MODES:
        for name, letters in {"add": "ff", "sub": "ff", "mul": "ff", "div": "ff", "rcp": "f", "sqrt": "f"}.items():
            if f"{name}_{mode}" not in __all__:
                _float_call(f"{name}_{mode}", letters, f"f{name}_{mode}", f"d{name}_{mode}")
        if mode != "rn":
            _float_call(f"fma_{mode}", "fff", f"fmaf_{mode}")


def _define_conversions() -> None:
    floats = {"float": float32, "double": float64}
    integers = {"int": int32, "uint": uint32, "ll": int64, "ull": uint64}

    def to_integer(rounding: str, ty: dtype, x: tensor) -> tensor:
        return _bits(convert(_unary(rounding)(x), ty))

    for float_name, float_type in floats.items():
        for integer_name, integer_type in integers.items():
            for mode, rounding in zip(_MODES, ("round_even", "round_zero", "floor", "ceil"), strict=True):
                compute = functools.partial(to_integer, rounding, integer_type)
                _fixed(f"{float_name}2{integer_name}_{mode}", (float_type,), compute)
            name = f"{integer_name}2{float_name}"
            _fixed(f"{name}_rn", (integer_type,), functools.partial(convert, to=float_type))
            if integer_type.int_bitwidth >= float_type.primitive_bitwidth:
                for mode in _MODES[1:]:
                    _fixed_call(f"{name}_{mode}", (integer_type,), float_type)
    _fixed("double2float_rn", (float64,), lambda x: convert(x, float32))
    _fixed("double2float_rz", (float64,), lambda x: convert(x, float32, toward_zero=True))
    _fixed_call("double2float_rd", (float64,), float32)
    _fixed_call("double2float_ru", (float64,), float32)

    for name, ty in {"int_as_float": int32, "uint_as_float": uint32}.items():
        _fixed(name, (ty,), lambda x: reinterpret(x, float32))
    for name, ty in {"float_as_int": float32, "float_as_uint": float32, "double_as_longlong": float64}.items():
        _fixed(name, (ty,), _bits)
    _fixed("longlong_as_double", (int64,), lambda x: reinterpret(x, float64))
    _fixed("double2loint", (float64,), lambda x: convert(_bits(x), int32))
    _fixed("double2hiint", (float64,), lambda x: convert(_bits(x) >> 32, int32))
    _fixed(
        "hiloint2double", (int32, uint32), lambda high, low: reinterpret((convert(high, int64) << 32) | low, float64)
    )


def _define_integers() -> None:
    _on_integers("clz", 1, lambda x: convert(_unary("leading_zeros")(x), int32))
    _on_integers("popc", 1, lambda x: convert(_unary("popcount")(x), int32))
    _on_integers("ffs", 1, lambda x: convert(x.dtype.int_bitwidth - _unary("leading_zeros")(x & -x), int32))
    _on_integers("brev", 1, _unary("reverse_bits"))
    _on_integers("mulhi", 2, lambda x, y: _binary("mul_hi_s" if x.dtype.is_int_signed() else "mul_hi_u")(x, y))
    _on_integers("mul24", 2, lambda x, y: _low_24(x) * _low_24(y))
    _on_integers("hadd", 2, lambda x, y: (x & y) + ((x ^ y) >> 1))
    _on_integers("rhadd", 2, lambda x, y: (x | y) - ((x ^ y) >> 1))
    _on_integers("sad", 3, lambda x, y, z: where(x < y, y - x, x - y) + z)
    _fixed("byte_perm", (uint32, uint32, uint32), _byte_perm)


_define_floats()
_define_fast_floats()
_define_rounding_modes()
_define_conversions()
_define_integers()

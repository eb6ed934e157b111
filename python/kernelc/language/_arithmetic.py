"""The operators of tensors, and the elementwise functions that choose between operands."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

from ._constexpr import unwrap
from ._convert import as_tensor, convert, elementwise, expand, is_number
from ._promotion import promote
from ._session import operation
from ._tensor import emit, known_int, method, number, tensor
from ._types import bfloat16, dtype, float32, float64, int1, int32, int64, uint64

Binary = Callable[[Any, Any], tensor]


class PropagateNan(enum.Enum):
    """Whether `minimum`, `maximum` and `clamp` skip a NaN operand or give NaN."""

    NONE = 0
    ALL = 1


def _by_type(symbol: str, ty: dtype, signed: str | None, unsigned: str | None, floating: str | None) -> str:
    op = floating if ty.is_floating() else signed if ty.is_int_signed() else unsigned
    if op is None or ty.is_ptr():
        raise TypeError(f"`{symbol}` is not defined on {ty}")
    return op


def _operator(symbol: str, signed: str, unsigned: str, floating: str | None, dividing: bool = False) -> Binary:
    def apply(left: Any, right: Any) -> tensor:
        left, right = promote(left, right, dividing)
        return elementwise(
            {"binary": _by_type(symbol, left.dtype, signed, unsigned, floating)}, left.dtype, left, right
        )

    return apply


_add_numbers = _operator("+", "add", "add", "fadd")
_subtract_numbers = _operator("-", "sub", "sub", "fsub")
_multiply = _operator("*", "mul", "mul", "fmul")
_floor_divide = _operator("//", "div_s", "div_u", None, dividing=True)
_remainder = _operator("%", "rem_s", "rem_u", "frem", dividing=True)
_and = _operator("&", "and", "and", None)
_or = _operator("|", "or", "or", None)
_xor = _operator("^", "xor", "xor", None)
_shift_left = _operator("<<", "shl", "shl", None)


def _is_pointer(value: Any) -> bool:
    return isinstance(value, tensor) and value.dtype.is_ptr()


def as_index(value: Any, what: str) -> tensor:
    """An integer as int32 or int64, whichever holds its value."""
    value = as_tensor(value)
    if not value.dtype.is_int():
        raise TypeError(f"{what} must be an integer, not {value.dtype}")
    return convert(value, int32 if value.dtype.get_int_max_value() <= int32.get_int_max_value() else int64)


def _advance(pointer: tensor, offset: tensor) -> tensor:
    scale = max(pointer.dtype.element_ty.scalar.itemsize, 1)
    return elementwise({"ptr_add": {"scale": scale}}, pointer.dtype, pointer, offset)


def _add(left: Any, right: Any) -> tensor:
    if _is_pointer(right):
        left, right = right, left
    return _advance(left, as_index(right, "a pointer's offset")) if _is_pointer(left) else _add_numbers(left, right)


def _subtract(left: Any, right: Any) -> tensor:
    return (
        _advance(left, -as_index(right, "a pointer's offset")) if _is_pointer(left) else _subtract_numbers(left, right)
    )


def _divide(left: Any, right: Any) -> tensor:
    left, right = promote(left, right, dividing=True)
    if left.dtype.is_int():
        left, right = convert(left, float32), convert(right, float32)
    op = _by_type("/", left.dtype, None, None, "fdiv_approx" if left.dtype == float32 else "fdiv")
    return elementwise({"binary": op}, left.dtype, left, right)


def _shift_right(left: Any, right: Any) -> tensor:
    op = "shr_s" if (left if isinstance(left, tensor) else right).dtype.is_int_signed() else "shr_u"
    left, right = promote(left, right)
    return elementwise({"binary": _by_type(">>", left.dtype, op, op, None)}, left.dtype, left, right)


def _power(base: Any, exponent: Any) -> tensor:
    count = None if isinstance(exponent, tensor) else known_int(exponent)
    if count is not None and (count >= 0 or base.dtype.is_floating()):
        base, _ = promote(base, 1)
        if base.dtype.is_floating() and base.dtype.primitive_bitwidth < 32:
            # A narrow float would round at each step, and overflow before a reciprocal.
            return convert(_power(convert(base, float32), count), base.dtype)
        result, square = None, base
        for position, bit in enumerate(reversed(f"{abs(count):b}")):
            square = square * square if position else square
            if bit == "1":
                result = square if result is None else result * square
        result = expand(number(1, base.dtype), base.shape) if result is None else result
        return result if count >= 0 else convert(1 / result, base.dtype)
    base, exponent = promote(base, exponent)
    if not base.dtype.is_floating():
        raise TypeError("an integer's exponent must be a constant that is not negative; cast the base to a float")
    wide, name = (float64, "__nv_pow") if base.dtype == float64 else (float32, "__nv_powf")
    power = elementwise({"libdevice": {"name": name}}, wide, convert(base, wide), convert(exponent, wide))
    return convert(power, base.dtype)


def _comparison(signed: str, unsigned: str, floating: str, swapped: bool = False) -> Binary:
    def apply(left: Any, right: Any) -> tensor:
        left, right = (convert(side, uint64) if _is_pointer(side) else as_tensor(side) for side in (left, right))
        left, right = promote(right, left) if swapped else promote(left, right)
        return elementwise({"compare": _by_type("<", left.dtype, signed, unsigned, floating)}, int1, left, right)

    return apply


def _attach(name: str, function: Binary, reflects: bool = True) -> None:
    def forward(self: tensor, other: Any, _semantic: Any = None) -> tensor:
        other = other if isinstance(other, tensor) else unwrap(other)
        return function(self, other) if isinstance(other, tensor) or is_number(other) else NotImplemented

    def reflected(self: tensor, other: Any, _semantic: Any = None) -> tensor:
        other = unwrap(other)
        return function(other, self) if is_number(other) else NotImplemented

    setattr(tensor, f"__{name}__", forward)
    if reflects:
        setattr(tensor, f"__r{name}__", reflected)


_attach("add", _add)
_attach("sub", _subtract)
_attach("mul", _multiply)
_attach("truediv", _divide)
_attach("floordiv", _floor_divide)
_attach("mod", _remainder)
_attach("pow", _power)
_attach("and", _and)
_attach("or", _or)
_attach("xor", _xor)
_attach("lshift", _shift_left)
_attach("rshift", _shift_right)
_attach("eq", _comparison("eq", "eq", "feq"), reflects=False)
_attach("ne", _comparison("ne", "ne", "fne"), reflects=False)
_attach("lt", _comparison("lt_s", "lt_u", "flt"), reflects=False)
_attach("le", _comparison("le_s", "le_u", "fle"), reflects=False)
_attach("gt", _comparison("lt_s", "lt_u", "flt", swapped=True), reflects=False)
_attach("ge", _comparison("le_s", "le_u", "fle", swapped=True), reflects=False)


@method
def __pos__(value: tensor) -> tensor:
    return value


@method
def __neg__(value: tensor) -> tensor:
    return _subtract_numbers(number(0, value.dtype), value)


@method
def __invert__(value: tensor) -> tensor:
    op = _by_type("~", value.dtype, "xor", "xor", None)
    return elementwise({"binary": op}, value.dtype, value, number(-1, value.dtype))


@method
@operation
def logical_and(x: Any, y: Any) -> tensor:
    return convert(x, int1) & convert(y, int1)


@method
@operation
def logical_or(x: Any, y: Any) -> tensor:
    return convert(x, int1) | convert(y, int1)


@operation
def add(x: Any, y: Any, sanitize_overflow: bool = True) -> tensor:
    """`x + y`."""
    return _add(x, y)


@operation
def sub(x: Any, y: Any, sanitize_overflow: bool = True) -> tensor:
    """`x - y`."""
    return _subtract(x, y)


@operation
def mul(x: Any, y: Any, sanitize_overflow: bool = True) -> tensor:
    """`x * y`."""
    return _multiply(x, y)


@operation
def where(condition: Any, x: Any, y: Any) -> tensor:
    """`x` where `condition` is not zero, and `y` elsewhere. Both are always computed."""
    x, y = promote(x, y)
    return elementwise("select", x.dtype, convert(condition, int1), x, y)


def _extreme(name: str, x: Any, y: Any, propagate_nan: PropagateNan) -> tensor:
    if not isinstance(propagate_nan, PropagateNan):
        raise TypeError(f"propagate_nan must be tl.PropagateNan.NONE or tl.PropagateNan.ALL, not {propagate_nan!r}")
    x, y = promote(widen_bfloat16(x), widen_bfloat16(y))
    floating = f"f{name}_nan" if propagate_nan is PropagateNan.ALL else f"f{name}"
    return elementwise({"binary": _by_type(name, x.dtype, f"{name}_s", f"{name}_u", floating)}, x.dtype, x, y)


def widen_bfloat16(value: Any) -> tensor:
    value = as_tensor(value)
    return emit({"cast": "float"}, [value], float32, value.shape) if value.dtype == bfloat16 else value


@operation
def minimum(x: Any, y: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    """The smaller of each pair of elements."""
    return _extreme("min", x, y, propagate_nan)


@operation
def maximum(x: Any, y: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    """The larger of each pair of elements."""
    return _extreme("max", x, y, propagate_nan)


@operation
def clamp(x: Any, min: Any, max: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    """`x`, limited to the range from `min` to `max`."""
    return _extreme("min", _extreme("max", x, min, propagate_nan), max, propagate_nan)


@method
@operation
def cdiv(x: Any, div: Any) -> tensor:
    """`x / div` rounded up, for integers that are not negative."""
    return as_tensor((x + (div - 1)) // div)

"""The type in which two operands are combined.

A Python number that is used directly as an operand is weak: it takes the tensor's type if its kind (bool, integer,
float) is no higher.
"""

from __future__ import annotations

from typing import Any

from ._convert import constant, convert, type_of
from ._tensor import tensor
from ._types import bfloat16, dtype, float16, float32, float64


def wider_integer(left: dtype, right: dtype) -> dtype:
    """The wider type, or the unsigned one at equal width."""
    return max(left, right, key=lambda ty: (ty.int_bitwidth, ty.is_int_unsigned()))


def common_type(left: dtype, right: dtype) -> dtype:
    if left == right:
        return left
    if left.is_ptr() or right.is_ptr():
        raise TypeError(f"{left} and {right} have no common type")
    if left.is_int() and right.is_int():
        return wider_integer(left, right)
    for ty in (float64, float32, float16):
        if ty in (left, right):
            return ty
    return float16 if left.is_fp8() and right.is_fp8() else float32


def promote(left: Any, right: Any, dividing: bool = False) -> tuple[tensor, tensor]:
    """Both operands in their common type. Their shapes stay."""
    left_type, right_type = type_of(left), type_of(right)
    ty = _weak_type(left, right, left_type, right_type)
    if ty is None:
        ty = common_type(left_type, right_type)
        if dividing and ty.is_int() and left_type.is_int_signed() != right_type.is_int_signed():
            raise TypeError(f"cannot divide {left_type} by {right_type}: their signedness differs, so cast one of them")
    if dividing and ty in (float16, bfloat16) and ty in (left_type, right_type):
        ty = float32
    return _operand(left, ty), _operand(right, ty)


def _weak_type(left: Any, right: Any, left_type: dtype, right_type: dtype) -> dtype | None:
    if isinstance(left, tensor) == isinstance(right, tensor):
        return None
    strong, weak = (left_type, right_type) if isinstance(left, tensor) else (right_type, left_type)
    return strong if not strong.is_ptr() and weak.kind().value <= strong.kind().value else None


def _operand(value: Any, ty: dtype) -> tensor:
    if isinstance(value, tensor):
        return convert(value, ty)
    if ty.is_int() and not ty.get_int_min_value() <= value <= ty.get_int_max_value():
        raise ValueError(f"the constant {value} is out of range for {ty}; cast the tensor or the constant")
    return constant(value, ty)

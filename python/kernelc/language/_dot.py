"""Matrix products."""

from __future__ import annotations

from typing import Any

from ._convert import as_tensor, convert, expand
from ._session import choice, current, operation
from ._shapes import sliced
from ._tensor import Shape, emit, method, number, static_dtype, static_int, tensor
from ._types import bfloat16, dtype, float16, float32, float64, int32

#: Each emulation by bf16 is served by the cheapest precision that is at least as good.
_PRECISIONS = {"tf32": "tf32", "tf32x3": "tf32x3", "ieee": "ieee", "bf16x3": "tf32x3", "bf16x6": "ieee"}
#: How many products of fp8 one tensor-core instruction sums.
_FP8_INSTRUCTION_DEPTH = 32


def product_shape(left: tensor, right: tensor) -> Shape:
    if len(left.shape) < 2 or len(left.shape) != len(right.shape):
        raise ValueError(f"cannot multiply {left} by {right}: they need the same number of axes, and at least two")
    if left.shape[:-2] != right.shape[:-2]:
        raise ValueError(f"cannot multiply {left} by {right}: their batch axes differ")
    if left.shape[-1] != right.shape[-2]:
        inner = f"the first has {left.shape[-1]} columns and the second {right.shape[-2]} rows"
        raise ValueError(f"cannot multiply {left} by {right}: {inner}")
    return (*left.shape[:-1], right.shape[-1])


def _result_type(operand: dtype, requested: dtype) -> dtype:
    if operand.is_int():
        return operand if operand.int_bitwidth == 64 else int32
    if requested == bfloat16:
        raise TypeError("a dot cannot accumulate in bf16: leave `out_dtype` as fp32 and cast the result")
    if operand in (float32, float64, bfloat16):
        return float64 if operand == float64 else float32
    if requested not in (float16, float32):
        raise TypeError(f"a dot of {operand} accumulates in fp32 or fp16, not in {requested}")
    return requested


def _precision(input_precision: str | None, allow_tf32: bool | None) -> str:
    if input_precision is not None and allow_tf32 is not None:
        raise ValueError("give `input_precision` or `allow_tf32`, not both")
    if input_precision is None:
        default = current().options.default_dot_input_precision
        input_precision = "ieee" if allow_tf32 is not None and not allow_tf32 and default == "tf32" else default
    return choice("input_precision", str(input_precision).lower(), _PRECISIONS)


@operation
def dot(
    input: Any,
    other: Any,
    acc: Any = None,
    input_precision: str | None = None,
    allow_tf32: bool | None = None,
    max_num_imprecise_acc: int | None = None,
    out_dtype: dtype | None = None,
) -> tensor:
    """`acc + input @ other` over the last two axes, for any extents.

    The result is fp32, int32 for integers, fp64 for fp64, or fp16 on request. `input_precision` says how far fp32
    operands may be rounded: `"tf32"` (the default), `"tf32x3"` or `"ieee"`. Tensor cores may sum fp8 products with
    less precision than fp32's, and `max_num_imprecise_acc` says how many at most are summed in that way.
    """
    left, right = as_tensor(input), as_tensor(other)
    shape, operand = product_shape(left, right), left.dtype
    if operand != right.dtype and not (operand.is_fp8() and right.dtype.is_fp8()):
        raise TypeError(f"cannot multiply {left} by {right}: both operands must have the same dtype")
    if operand.is_ptr():
        raise TypeError(f"cannot multiply {left} by {right}: they are pointers")
    acc = None if acc is None else as_tensor(acc)
    requested = static_dtype(out_dtype) if out_dtype is not None else float32 if acc is None else acc.dtype
    result = _result_type(operand, requested)
    if operand.is_int_unsigned():
        left, right = convert(left, result), convert(right, result)
    if acc is None:
        acc = expand(number(0, result), shape)
    elif acc.shape != shape or acc.dtype != result:
        raise TypeError(f"{input} times {other} gives {result}{list(shape)}, but the accumulator is {acc}")
    precision = _precision(input_precision, allow_tf32)
    if operand.is_fp8() and result == float32 and max_num_imprecise_acc is not None:
        return _in_parts(left, right, acc, static_int(max_num_imprecise_acc, "`max_num_imprecise_acc`"))
    return _product(left, right, acc, precision if operand == float32 else "ieee")


def _product(left: tensor, right: tensor, acc: tensor, precision: str = "ieee") -> tensor:
    return emit({"dot": {"precision": precision}}, [left, right, acc], acc.dtype, acc.shape)


def _in_parts(left: tensor, right: tensor, acc: tensor, most: int) -> tensor:
    """An fp8 dot whose sum returns to fp32 after at most `most` products."""
    if most < _FP8_INSTRUCTION_DEPTH:
        # Every fp8 value is an fp16 value, and those are summed in fp32.
        return _product(convert(left, float16), convert(right, float16), acc)
    depth, axis, step = left.shape[-1], len(left.shape) - 1, most - most % _FP8_INSTRUCTION_DEPTH
    zero = expand(number(0, float32), acc.shape)
    if depth <= most:
        return acc + _product(left, right, zero)
    for start in range(0, depth, step):
        length = min(step, depth - start)
        acc = acc + _product(sliced(left, axis, start, length), sliced(right, axis - 1, start, length), zero)
    return acc


@method
def __matmul__(left: tensor, right: Any) -> tensor:
    return dot(left, right)

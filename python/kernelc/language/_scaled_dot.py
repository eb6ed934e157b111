"""Matrix products of block-scaled (microscaling) operands, which are decoded to 16-bit floats."""

from __future__ import annotations

from typing import Any

from ._arithmetic import where
from ._convert import as_tensor, convert, expand, reinterpret, reshaped
from ._dot import dot
from ._session import choice, operation
from ._shapes import interleave, trans
from ._tensor import static_dtype, tensor
from ._types import bfloat16, dtype, float8e4nv, float8e5, float16, float32, uint8, uint16, uint32

_FORMATS = {"e2m1": uint8, "e4m3": float8e4nv, "e5m2": float8e5, "bf16": bfloat16, "fp16": float16}


def _from_e2m1(code: tensor) -> tensor:
    """The fp32 value of a 4-bit float. Its bits, placed in an fp16, are the value divided by 2 ** 14."""
    code = convert(code, uint16)
    return convert(reinterpret(((code & 7) << 9) | ((code & 8) << 12), float16), float32) * 2.0**14


def _decoded(operand: tensor, format: str, packed_along_rows: bool) -> tensor:
    ty = choice("an operand's format", format, _FORMATS)
    if operand.dtype != ty and not (operand.dtype.is_int() and operand.dtype.int_bitwidth == ty.primitive_bitwidth):
        raise TypeError(f"an operand in the format {format!r} must be {ty} or an integer of its width, not {operand}")
    operand = reinterpret(operand, ty)
    if format != "e2m1":
        return operand
    operand = operand if packed_along_rows else trans(operand)
    values = interleave(_from_e2m1(operand & 15), _from_e2m1(operand >> 4))
    return values if packed_along_rows else trans(values)


def _factors(scale: tensor, fast_math: bool) -> tensor:
    """The fp32 value of each scale. An integer holds a biased exponent, and 255 is NaN."""
    if scale.dtype.is_floating():
        return convert(scale, float32)
    exponent = convert(reinterpret(scale, uint8), uint32)
    factors = reinterpret(where(exponent == 0, 1 << 22, exponent << 23), float32)
    return factors if fast_math else where(exponent == 255, float("nan"), factors)


def _scaled(values: tensor, scale: Any, fast_math: bool, is_left: bool) -> tensor:
    if scale is None:
        return values
    *batch, outer, inner = values.shape if is_left else (*values.shape[:-2], *values.shape[:-3:-1])
    if scale.shape[:-1] != (*batch, outer) or inner % scale.shape[-1]:
        wanted = ", ".join(map(str, (*batch, outer)))
        raise ValueError(f"an operand with K = {inner} needs scales of shape [{wanted}, K / group], not {scale}")
    groups = reshaped(_factors(scale, fast_math), (*scale.shape, 1))
    factors = reshaped(expand(groups, (*scale.shape, inner // scale.shape[-1])), (*batch, outer, inner))
    return convert(values, float32) * (factors if is_left else trans(factors))


@operation
def dot_scaled(
    lhs: Any,
    lhs_scale: Any,
    lhs_format: str,
    rhs: Any,
    rhs_scale: Any,
    rhs_format: str,
    acc: Any = None,
    fast_math: bool = False,
    lhs_k_pack: bool = True,
    rhs_k_pack: bool = True,
    out_dtype: dtype = float32,
) -> tensor:
    """`acc + lhs @ rhs`, where groups of elements along K share a scale.

    The scales have shapes `[M, K / group]` and `[N, K / group]`, or are `None`. A format is `"e2m1"` (two to a byte,
    low half first), `"e4m3"`, `"e5m2"`, `"bf16"` or `"fp16"`.
    """
    lhs, rhs = as_tensor(lhs), as_tensor(rhs)
    if len(lhs.shape) < 2 or len(rhs.shape) < 2:
        raise ValueError(f"cannot multiply {lhs} by {rhs}: both need at least two axes")
    ty = float16 if "fp16" in (lhs_format, rhs_format) else bfloat16
    left = _scaled(_decoded(lhs, lhs_format, lhs_k_pack), lhs_scale, fast_math, is_left=True)
    right = _scaled(_decoded(rhs, rhs_format, not rhs_k_pack), rhs_scale, fast_math, is_left=False)
    product = dot(convert(left, ty), convert(right, ty), None if acc is None else convert(acc, float32))
    return convert(product, static_dtype(out_dtype))

"""Turning Python numbers into tensors, casting, and broadcasting."""

from __future__ import annotations

import numbers
from typing import Any

from ._session import choice, operation
from ._tensor import Shape, emit, method, number, static_dtype, static_shape, tensor
from ._types import dtype, float32, float64, get_int_dtype, int1, int32, int64, uint32, uint64

_SMALLEST_NORMAL_FP32 = 2.0**-126
_LARGEST_FP32 = (2 - 2.0**-23) * 2.0**127


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | numbers.Real)


def type_of(value: Any) -> dtype:
    """The element type of a tensor, or the type that a Python number has on its own."""
    if isinstance(value, tensor):
        return value.dtype
    if isinstance(value, bool):
        return int1
    if isinstance(value, int | numbers.Integral):
        for ty in (int32, uint32, int64, uint64):
            if ty.get_int_min_value() <= int(value) <= ty.get_int_max_value():
                return ty
        raise ValueError(f"the integer {value} does not fit in 64 bits")
    if is_number(value):
        size = abs(value)
        return float64 if 0 < size < _SMALLEST_NORMAL_FP32 or _LARGEST_FP32 < size < float("inf") else float32
    raise TypeError(f"expected a tensor or a number, not {value!r}")


def as_tensor(value: Any) -> tensor:
    return value if isinstance(value, tensor) else number(value, type_of(value))


def convert(value: Any, to: dtype, toward_zero: bool = False) -> tensor:
    """The same number, or the nearest, in another type."""
    value = as_tensor(value)
    source = value.dtype
    if source == to:
        return value

    def step(op: str, operand: tensor = value, ty: dtype = to) -> tensor:
        return emit({"cast": op}, [operand], ty, value.shape)

    if source.is_ptr():
        if to.is_ptr():
            return tensor(value.handle, to, value.shape)
        if to not in (int1, int64, uint64):
            raise TypeError(f"a pointer converts to another pointer, a 64-bit integer or a bool, not to {to}")
        return convert(step("ptr_to_int", ty=uint64), to)
    if to.is_ptr():
        if not source.is_int():
            raise TypeError(f"{source} cannot be converted to {to}")
        return step("int_to_ptr", convert(value, uint64))
    if to.is_bool():
        zero = expand(number(0, source), value.shape)
        return emit({"compare": "fne" if source.is_floating() else "ne"}, [value, zero], int1, value.shape)
    if source.is_floating():
        if to.is_floating():
            return step("float_toward_zero" if toward_zero else "float")
        # As on a GPU, an 8-bit result is the low byte of a 16-bit one.
        wide = get_int_dtype(max(to.int_bitwidth, 16), to.is_int_signed())
        return convert(step("float_to_signed" if to.is_int_signed() else "float_to_unsigned", ty=wide), to)
    if to.is_floating():
        direct = float32 if to.is_fp8() else to
        operand = convert(value, uint32) if source.is_bool() else value
        return convert(step("signed_to_float" if source.is_int_signed() else "unsigned_to_float", operand, direct), to)
    if to.int_bitwidth == source.int_bitwidth:
        return tensor(value.handle, to, value.shape)
    return step("trunc" if to.int_bitwidth < source.int_bitwidth else "sext" if source.is_int_signed() else "zext")


def reinterpret(value: tensor, to: dtype) -> tensor:
    """The same bits in another type."""
    source = value.dtype
    if source.is_ptr() or to.is_ptr():
        return convert(value, to)
    if source.primitive_bitwidth != to.primitive_bitwidth:
        widths = f"{source} has {source.primitive_bitwidth} bits and {to} has {to.primitive_bitwidth}"
        raise TypeError(f"a bitcast needs types of one width, but {widths}")
    if source._ir == to._ir:
        return tensor(value.handle, to, value.shape)
    return emit({"cast": "bitcast"}, [value], to, value.shape)


def constant(value: Any, ty: dtype) -> tensor:
    """A Python number in `ty`, without a detour through the type that it has on its own."""
    if ty.is_bool():
        return number(bool(value), ty)
    type_of(value)
    exact = ty.is_floating() or isinstance(value, int | numbers.Integral)
    return number(value, ty) if exact else convert(number(value, float64), ty)


def common_shape(*values: tensor) -> Shape:
    """The shape that all the values broadcast to."""
    shape = values[0].shape
    for value in values[1:]:
        if value.shape == shape or not value.shape:
            continue
        rank = max(len(shape), len(value.shape))
        pairs = list(zip(_padded(shape, rank), _padded(value.shape, rank), strict=True))
        if any(left != right and 1 not in (left, right) for left, right in pairs):
            raise ValueError(f"the shapes {list(shape)} and {list(value.shape)} cannot be broadcast together")
        shape = tuple(map(max, pairs))
    return shape


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def reshaped(value: tensor, shape: Shape) -> tensor:
    if value.shape == shape:
        return value
    return emit("reshape" if value.shape else "splat", [value], value.dtype, shape)


def expand(value: tensor, shape: Shape, what: str = "a tile") -> tensor:
    """Broadcasts `value` to `shape`."""
    if value.shape == shape:
        return value
    if not value.shape:
        return emit("splat", [value], value.dtype, shape)
    padded = _padded(value.shape, len(shape))
    if len(padded) > len(shape) or any(old not in (1, new) for old, new in zip(padded, shape, strict=True)):
        raise ValueError(f"{what} of shape {list(value.shape)} cannot be broadcast to the shape {list(shape)}")
    return emit("broadcast", [reshaped(value, padded)], value.dtype, shape)


def expand_all(*values: tensor) -> list[tensor]:
    shape = common_shape(*values)
    return [expand(value, shape) for value in values]


def elementwise(kind: Any, ty: dtype, *operands: tensor) -> tensor:
    """An op on operands that are first broadcast to one shape."""
    expanded = expand_all(*operands)
    return emit(kind, expanded, ty, expanded[0].shape)


@operation
def to_tensor(x: Any) -> tensor:
    """A Python number as a run-time scalar."""
    return as_tensor(x)


@method
@operation
def cast(input: Any, dtype: dtype, fp_downcast_rounding: str | None = None, bitcast: bool = False) -> tensor:
    """Converts to `dtype`, or with `bitcast` reads the same bits as it.

    A float narrows to nearest even (`"rtne"`) or toward zero (`"rtz"`), as `fp_downcast_rounding` says.
    """
    input, dtype = as_tensor(input), static_dtype(dtype)
    if bitcast:
        return reinterpret(input, dtype)
    toward_zero = choice("fp_downcast_rounding", fp_downcast_rounding, {None: False, "rtne": False, "rtz": True})
    floats = input.dtype.is_floating() and dtype.is_floating()
    narrows = floats and dtype.primitive_bitwidth < input.dtype.primitive_bitwidth
    if fp_downcast_rounding is not None and not narrows and input.dtype != dtype:
        raise ValueError(f"fp_downcast_rounding is for casts that narrow a float, not for {input.dtype} to {dtype}")
    return convert(input, dtype, toward_zero)


tensor.to = cast  # type: ignore[attr-defined]


@operation
def full(shape: Any, value: Any, dtype: dtype) -> tensor:
    """A tile with `value` in every element."""
    shape, dtype = static_shape(shape), static_dtype(dtype)
    if not isinstance(value, tensor):
        return expand(constant(value, dtype), shape)
    if value.numel != 1:
        raise ValueError(f"a tile can only be filled with a scalar, not with {value}")
    return expand(convert(reshaped(value, ()), dtype), shape)


@operation
def zeros(shape: Any, dtype: dtype) -> tensor:
    """A tile of zeros."""
    return full(shape, 0, dtype)


@operation
def zeros_like(input: Any) -> tensor:
    """Zeros with the shape and type of `input`."""
    input = as_tensor(input)
    return full(input.shape, 0, input.dtype)

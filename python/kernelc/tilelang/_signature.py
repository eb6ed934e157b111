"""Checks a call's arguments against a traced function's parameters, and reads its symbolic sizes from them."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from ._lower import sizes_in
from ._trace.buffers import Buffer, row_major
from ._trace.dtypes import HANDLE, dtype, int_range
from ._trace.expressions import Size, Var, evaluate
from ._trace.functions import Parameter


def per_byte(type: dtype) -> int:
    """How many elements share a byte of a tensor."""
    return max(8 // (type.bits * type.lanes), 1)


def geometry(name: str, tensor: Any, type: dtype) -> tuple[list[int], list[int]]:
    """A tensor's shape and strides, in elements of `type`."""
    if not hasattr(tensor, "shape") or not hasattr(tensor, "dtype"):
        raise TypeError(f"argument '{name}' must be a tensor, not {tensor.__class__.__name__}")
    shape = [int(size) for size in tensor.shape]
    if callable(getattr(tensor, "stride", None)):
        strides = list(tensor.stride())
    elif hasattr(tensor, "itemsize") and getattr(tensor, "strides", None) is not None:
        if any(stride % tensor.itemsize for stride in tensor.strides):
            raise ValueError(f"argument '{name}' has strides that are not whole elements")
        strides = [stride // tensor.itemsize for stride in tensor.strides]
    else:
        strides = list(row_major(shape))
    if (packed := per_byte(type)) > 1 and shape:
        shape[-1] *= packed
        strides[:-1] = [stride * packed for stride in strides[:-1]]
    return shape, strides


def _check_dtype(name: str, tensor: Any, wanted: dtype) -> None:
    found = str(tensor.dtype).rpartition(".")[2]
    accepted = {
        "float8_e4m3": ("float8_e4m3fn",),
        "tfloat32": ("float32",),
        "handle": ("int64", "uint64"),
        "bool": ("bool", "int8", "uint8"),
    }.get(wanted, ("int8", "uint8", f"{wanted}_x2") if wanted.bits < 8 else (str(wanted),))
    if found not in accepted:
        raise TypeError(f"argument '{name}' must be a tensor of {wanted}, not of {found}")


def value_of(size: Any, sizes: Mapping[Any, Any]) -> Any:
    """`sizes` has the symbolic sizes by name, and the scalar parameters by id."""

    def known(var: Var) -> Any:
        key = var.name if isinstance(var, Size) else id(var)
        if key not in sizes:
            raise ValueError(f"`{var}` is needed to launch the kernel, but no argument gives it a value")
        return sizes[key]

    try:
        return evaluate(size, known)
    except LookupError as error:
        raise ValueError(str(error)) from None


def bind(params: Mapping[str, Parameter], arguments: Mapping[str, Any]) -> dict[Any, Any]:
    """The values of the sizes and scalar parameters. It refuses an argument that does not suit its parameter."""
    sizes: dict[Any, Any] = {}
    #: An argument's name, what of it is compared, the declared value and the actual one.
    facts: list[tuple[str, str, Any, int]] = []
    for name, value in arguments.items():
        param = params[name]
        if isinstance(param, Buffer) and value is not None:
            shape, strides = geometry(name, value, param.dtype)
            _check_dtype(name, value, param.dtype)
            if len(shape) != len(param.shape):
                raise ValueError(f"argument '{name}' must have the shape {list(param.shape)}, not {shape}")
            facts += [(name, f"extent {axis}", param.shape[axis], length) for axis, length in enumerate(shape)]
            for axis, stride in enumerate(strides):
                # A stride that is never stepped along says nothing, unless a size has to be read from it.
                if (shape[axis] > 1 and 0 not in shape) or param.strides != row_major(param.shape):
                    is_idle = shape[axis] == 1 or 0 in shape
                    facts.append((name, "" if is_idle else f"stride {axis}", param.strides[axis], stride))
        elif isinstance(param, Var) and param.dtype is not HANDLE:
            if not isinstance(value, numbers.Real if param.dtype.is_float() else numbers.Integral):
                raise TypeError(f"argument '{name}' must be a number of type {param.dtype}, not {value!r}")
            sizes[param.name if isinstance(param, Size) else id(param)] = value
    for name, what, declared, actual in sorted(facts, key=lambda fact: (not isinstance(fact[2], Size), not fact[1])):
        unknown = {size.name: size for size in sizes_in(declared) if size.name not in sizes}
        if len(unknown) == 1:
            [size] = unknown.values()
            sizes[size.name] = _solve(declared, size.name, actual, sizes)
            if not 0 <= sizes[size.name] <= int_range(size.dtype)[1]:
                raise ValueError(f"argument '{name}' makes {size} {sizes[size.name]}, which is no size of {size.dtype}")
        if what and (expected := value_of(declared, sizes)) != actual:
            meaning = "" if isinstance(declared, int) else f" ({declared})"
            raise ValueError(f"argument '{name}': {what} must be {expected}{meaning}, not {actual}")
    # A size that only absent tensors have is zero.
    for absent in (params[name] for name, value in arguments.items() if value is None):
        if isinstance(absent, Buffer):
            sizes = {size.name: 0 for size in sizes_in(*absent.shape, *absent.strides)} | sizes
    return sizes


def _solve(declared: Any, name: str, actual: int, sizes: Mapping[Any, Any]) -> int:
    """The size that makes `declared` equal `actual`, if it is linear in that size. The caller checks the answer."""
    start, further = (value_of(declared, {**sizes, name: guess}) for guess in (1, 2))
    return 1 + (actual - start) // (further - start) if further != start else actual


def allocation(buffer: Buffer, sizes: Mapping[Any, Any]) -> tuple[Sequence[int], Sequence[int] | None]:
    """The shape of a new tensor for `buffer`, and its strides unless it is contiguous."""
    shape = [value_of(size, sizes) for size in buffer.shape]
    if shape:
        shape[-1] = -(-shape[-1] // per_byte(buffer.dtype))
    if buffer.strides == row_major(buffer.shape):
        return shape, None
    return shape, [value_of(stride, sizes) for stride in buffer.strides]

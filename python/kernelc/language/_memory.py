"""Loads and stores through pointers."""

from __future__ import annotations

from typing import Any

from ._blocks import BlockPointer
from ._convert import as_tensor, common_shape, convert, expand, reshaped
from ._session import choice, operation
from ._tensor import Shape, emit, emit_effect, method, number, tensor
from ._types import dtype, int1, int8

_LOAD_CACHES = {"": "default", ".ca": "ca", ".cg": "cg", ".cs": "cs", ".cv": "cv"}
_STORE_CACHES = {"": "default", ".wb": "wb", ".cg": "cg", ".cs": "cs", ".wt": "wt"}
_EVICTIONS = {"": "normal", "evict_normal": "normal", "evict_first": "first", "evict_last": "last"}


def _access(caches: dict[str, str], cache: str | None, eviction: str | None, volatile: bool) -> dict[str, Any]:
    return {
        "cache": choice("cache_modifier", cache or "", caches),
        "eviction": choice("eviction_policy", eviction or "", _EVICTIONS),
        "volatile": bool(volatile),
    }


def stored_type(pointer: Any, writing: bool) -> dtype:
    """The type that memory holds behind `pointer`, where a bool is a byte."""
    if not isinstance(pointer, tensor) or not pointer.dtype.is_ptr():
        raise TypeError(f"expected a pointer, not {pointer!r}")
    if writing and pointer.dtype.is_const():
        raise TypeError("cannot store through a const pointer")
    element = pointer.dtype.element_ty.scalar
    return int8 if element == int1 else element


def as_mask(mask: Any) -> tensor:
    mask = as_tensor(True if mask is None else mask)
    if not mask.dtype.is_int():
        raise TypeError(f"a mask must be a bool or an integer, not {mask.dtype}")
    return convert(mask, int1)


def fitted(value: tensor, shape: Shape, what: str) -> tensor:
    """Broadcasts an operand of a store to the shape of its pointers."""
    return reshaped(value, ()) if not shape and value.numel == 1 else expand(value, shape, what)


@operation
def load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    padding_option: str = "",
    cache_modifier: str = "",
    eviction_policy: str = "",
    volatile: bool = False,
) -> tensor:
    """Reads memory through pointers, giving `other` (by default zero) where `mask` is false.

    A block pointer takes no mask. It gives `padding_option` outside its shape, on the axes in `boundary_check`.
    """
    access = _access(_LOAD_CACHES, cache_modifier, eviction_policy, volatile)
    if isinstance(pointer, BlockPointer):
        if mask is not None or other is not None:
            raise ValueError("a load through a block pointer takes `boundary_check`, not `mask` or `other`")
        return pointer._load(boundary_check, padding_option, access)
    stored = stored_type(pointer, writing=False)
    if boundary_check or padding_option:
        raise ValueError("`boundary_check` and `padding_option` are for block pointers; use `mask` and `other`")
    if mask is None and other is not None:
        raise ValueError("`other` cannot be given without `mask`")
    mask, other = as_mask(mask), number(0, stored) if other is None else convert(other, stored)
    shape = common_shape(pointer, mask, other)
    operands = [expand(operand, shape) for operand in (pointer, mask, other)]
    return convert(emit({"load": access}, operands, stored, shape), pointer.dtype.element_ty.scalar)


@method
@operation
def store(
    pointer: Any,
    value: Any,
    mask: Any = None,
    boundary_check: Any = (),
    cache_modifier: str = "",
    eviction_policy: str = "",
) -> None:
    """Writes `value`, converted to the pointee's type, where `mask` is true.

    A block pointer takes no mask. It drops what is outside its shape, on the axes in `boundary_check`.
    """
    access = _access(_STORE_CACHES, cache_modifier, eviction_policy, False)
    if isinstance(pointer, BlockPointer):
        if mask is not None:
            raise ValueError("a store through a block pointer takes `boundary_check`, not `mask`")
        pointer._store(value, boundary_check, access)
        return
    stored = stored_type(pointer, writing=True)
    if boundary_check:
        raise ValueError("`boundary_check` is for block pointers; use `mask`")
    value = fitted(convert(value, stored), pointer.shape, "the stored value")
    emit_effect({"store": access}, [pointer, value, fitted(as_mask(mask), pointer.shape, "the mask")])


BlockPointer.store = store  # type: ignore[attr-defined]


@operation
def debug_barrier() -> None:
    """Makes all of this program's earlier memory accesses happen before its later ones."""
    emit_effect("barrier")

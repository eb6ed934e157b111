"""Atomic updates of memory, and the histogram that is built from them."""

from __future__ import annotations

from typing import Any

from ._arithmetic import as_index, where
from ._convert import as_tensor, convert, expand, expand_all, reinterpret
from ._memory import as_mask, load, store, stored_type
from ._session import choice, operation
from ._shapes import arange
from ._tensor import emit, method, static_int, tensor
from ._types import SHARED_ADDRESS_SPACE, dtype, get_int_dtype, int32, pointer_type

_ORDERS = {None: "acq_rel", "acq_rel": "acq_rel", "acquire": "acquire", "release": "release", "relaxed": "relaxed"}
_SCOPES = {None: "device", "gpu": "device", "cta": "program", "sys": "system"}


def _ordering(sem: str | None, scope: str | None) -> dict[str, str]:
    return {"order": choice("sem", sem or None, _ORDERS), "scope": choice("scope", scope or None, _SCOPES)}


def direct_op(name: str, ty: dtype) -> str | None:
    """The IR's atomic for this update of this type, or `None` for the minimum or maximum of floats."""
    if ty.primitive_bitwidth < (16 if ty.is_floating() else 32):
        raise TypeError(
            f"`atomic_{name}` is not defined on {ty}: it needs an integer of 32 bits or a float of 16, or more"
        )
    if name == "xchg":
        return "exchange"
    if ty.is_ptr() or (ty.is_floating() and name in ("and", "or", "xor")):
        raise TypeError(f"`atomic_{name}` is not defined on {ty}")
    if name in ("min", "max"):
        return None if ty.is_floating() else f"{name}_{'s' if ty.is_int_signed() else 'u'}"
    return "fadd" if ty.is_floating() else name


def update(name: str, pointer: Any, value: Any, mask: Any, sem: str | None, scope: str | None) -> tensor:
    stored, ordering = stored_type(pointer, writing=True), _ordering(sem, scope)
    pointer, value, mask = expand_all(pointer, convert(value, stored), as_mask(mask))

    def atomic(op: str, operand: tensor, lanes: tensor) -> tensor:
        return emit({"atomic": {"op": op, **ordering}}, [pointer, operand, lanes], operand.dtype, pointer.shape)

    if op := direct_op(name, stored):
        return atomic(op, value, mask)
    # Floats that are not negative order as signed integers, and negative ones in reverse as unsigned integers.
    bits = reinterpret(value, get_int_dtype(stored.primitive_bitwidth, signed=True))
    negative = bits < 0
    old_if_positive = atomic(f"{name}_s", bits, mask & ~negative)
    old_if_negative = atomic("min_u" if name == "max" else "max_u", bits, mask & negative)
    return reinterpret(where(negative, old_if_negative, old_if_positive), stored)


def _atomic(public_name: str, name: str, meaning: str) -> Any:
    def atomic(pointer: Any, val: Any, mask: Any = None, sem: str | None = None, scope: str | None = None) -> tensor:
        return update(name, pointer, val, mask, sem, scope)

    atomic.__name__ = atomic.__qualname__ = public_name
    atomic.__doc__ = f"Atomically replaces each element by {meaning}. Returns the old values, or zero where masked."
    return method(operation(atomic))


atomic_add = _atomic("atomic_add", "add", "its sum with `val`")
atomic_max = _atomic("atomic_max", "max", "the larger of it and `val`")
atomic_min = _atomic("atomic_min", "min", "the smaller of it and `val`")
atomic_and = _atomic("atomic_and", "and", "its bitwise and with `val`")
atomic_or = _atomic("atomic_or", "or", "its bitwise or with `val`")
atomic_xor = _atomic("atomic_xor", "xor", "its exclusive or with `val`")
atomic_xchg = _atomic("atomic_xchg", "xchg", "`val`")


@method
@operation
def atomic_cas(
    pointer: Any, cmp: Any, val: Any, sem: str | None = None, scope: str | None = None, mask: Any = None
) -> tensor:
    """Atomically replaces each element that has the bits of `cmp` by `val`. Returns the old values."""
    stored = stored_type(pointer, writing=True)
    if stored.primitive_bitwidth < 16:
        raise TypeError(f"`atomic_cas` is not defined on {stored}: it needs at least 16 bits")
    operands = expand_all(pointer, convert(cmp, stored), convert(val, stored), as_mask(mask))
    return emit({"compare_exchange": _ordering(sem, scope)}, operands, stored, operands[0].shape)


@method
@operation
def histogram(input: Any, num_bins: int, mask: Any = None) -> tensor:
    """How many of the integers in `input` equal each of 0 to `num_bins - 1`, not counting where `mask` is false."""
    values, bins = as_index(input, "each value of a histogram"), arange(0, static_int(num_bins, "`num_bins`"))
    counted = expand(as_mask(mask), values.shape, "the mask") & (values >= 0) & (values < bins.numel)
    counts = emit({"alloc": {"bytes": 4 * bins.numel}}, [], pointer_type(int32, SHARED_ADDRESS_SPACE), ())
    store(counts + bins, 0)
    update("add", counts + convert(values, int32), as_tensor(1), counted, "relaxed", "cta")
    return load(counts + bins)

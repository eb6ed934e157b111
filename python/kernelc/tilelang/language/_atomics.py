"""Atomics on elements, vectors and tiles."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._trace.buffers import element, region
from .._trace.expressions import Load, Op, PrimExpr, Vector, cast, lanes_of
from .._trace.polynomials import difference
from .._trace.recorder import recorder
from .._trace.statements import Effect
from .._trace.tiles import each, paired, placed, transfer

_ORDERS = {None: "relaxed", "relaxed": "relaxed", "consume": "acquire", "acquire": "acquire", "release": "release"}
_ORDERS |= {"acq_rel": "acq_rel", "seq_cst": "acq_rel"}


def _update(name: str, target: Load, value: Any, order: str | None) -> PrimExpr:
    if order not in _ORDERS:
        raise ValueError(f"memory_order must be one of {', '.join(filter(None, _ORDERS))}, not {order!r}")
    return Op(
        "atomic", (cast(value, target.dtype), *target.indices), target.dtype, (name, _ORDERS[order], target.buffer)
    )


def _atomic(name: str) -> Callable[..., Any]:
    def run(dst: Any, value: Any, memory_order: str | None = None, return_prev: bool = False, **hints: Any) -> Any:
        """Updates an element once for each thread or parallel iteration, or a tile once."""

        def update(target: Load, operand: Any) -> None:
            recorder().add(Effect("evaluate", (_update(name, target, operand, memory_order),)))

        if isinstance(value, Vector):
            targets = dst if isinstance(dst, Vector) else region(dst, (len(value.args),)).as_vector()
            lanes = zip(targets.args, lanes_of(value, len(targets.args)), strict=True)
            old = [run(target, lane, memory_order, return_prev) for target, lane in lanes]
            return Vector(old) if return_prev else None
        is_scalar = isinstance(value, PrimExpr | int | float)
        if is_scalar and (target := element(dst)) is not None:
            return _update(name, target, value, memory_order) if return_prev else update(target, value)
        if return_prev:
            raise ValueError("return_prev needs a single element")
        # An element is the origin of a tile, but a name that was given one is its value.
        if is_scalar and (not isinstance(value, Load) or difference(value.buffer.size, 1) == 0):
            part, value = placed(region(dst)), recorder().once(value)
            return transfer(part, part, lambda target, _: update(target, value), is_atomic=True)
        return transfer(*paired(value, dst), update, is_atomic=True)

    run.__name__ = f"atomic_{name}"
    return run


atomic_add, atomic_max, atomic_min, atomic_and, atomic_or, atomic_xor = map(
    _atomic, ("add", "max", "min", "and", "or", "xor")
)


def _add_neighbours(count: int, dst: Any, value: Any, return_prev: bool = False) -> Any:
    if isinstance(value, Vector):
        return atomic_add(dst, value, return_prev=return_prev)
    if isinstance(dst, Vector):
        return atomic_add(dst, region(value, (count,)).as_vector(), return_prev=return_prev)
    target, source = region(dst, (count,)), region(value, (count,))
    if not target.squeezed == source.squeezed == (count,):
        raise ValueError(f"T.atomic_addx{count} takes {count} elements, not {source} and {target}")
    if return_prev:
        return atomic_add(target, source.as_vector(), return_prev=True)
    with each((count,), per_thread=True) as offsets:
        return atomic_add(target.at(offsets), source.at(offsets))


atomic_addx2, atomic_addx4 = functools.partial(_add_neighbours, 2), functools.partial(_add_neighbours, 4)


def atomic_load(src: Any, memory_order: str = "seq_cst") -> PrimExpr:
    target = region(src).at(())
    if target.dtype.is_float():
        return _update("add", target, -0.0, memory_order)
    return _update("or", target, 0, memory_order)


def atomic_store(dst: Any, src: Any, memory_order: str = "seq_cst") -> None:
    recorder().add(Effect("evaluate", (_update("exchange", region(dst).at(()), src, memory_order),)))

"""Indices into an axis of 2^31 elements or more, which programs compute from int32 variables all the same."""

from __future__ import annotations

from .dtypes import INT32, INT64, int_range
from .expressions import Op, PrimExpr, Var, cast, is_pure, select, walk

_INDEX_ARITHMETIC = ("add", "sub", "mul", "floordiv", "floormod", "truncdiv", "truncmod", "min", "max", "shl")


def is_long(size: PrimExpr | int) -> bool:
    """Whether an axis may have more elements than an int32 can count."""
    return size.dtype.bits == 64 if isinstance(size, PrimExpr) else size > int_range(INT32)[1]


def is_position(value: PrimExpr) -> bool:
    """Whether it is computed from loop variables, sizes and parameters, and from no data."""
    pending, seen = [value], set()
    while pending:
        if not is_pure(root := pending.pop()):
            return False
        for node in walk(root):
            if isinstance(node, Var) and node.definition is not None and id(node) not in seen:
                seen.add(id(node))
                pending.append(node.definition)
    return True


def widened(value: PrimExpr) -> PrimExpr:
    """An integer as an int64, with its int32 arithmetic done in 64 bits so that it does not wrap."""
    done: dict[int, PrimExpr] = {}

    def widen(node: PrimExpr) -> PrimExpr:
        if id(node) not in done:
            done[id(node)] = cast(rebuilt(node) if node.dtype in (INT32, INT64) else node, INT64)
        return done[id(node)]

    def rebuilt(node: PrimExpr) -> PrimExpr:
        if isinstance(node, Var) and node.definition is not None and is_pure(node.definition):
            return widen(node.definition)
        if isinstance(node, Op) and node.name in _INDEX_ARITHMETIC:
            return Op(node.name, tuple(map(widen, node.args)), INT64)
        if isinstance(node, Op) and node.name == "select":
            return select(node.args[0], *map(widen, node.args[1:]))
        if isinstance(node, Op) and node.name == "cast" and node.args[0].dtype is INT32:
            return widen(node.args[0])
        return node

    return widen(value)

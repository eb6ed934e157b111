"""Tells when two integer expressions differ by a constant, by expanding both into sums of products."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any

from .dtypes import INT32, INT64
from .expressions import Const, Load, Op, PrimExpr, Size, Var, expression, walk

#: A sum of products: each key is the sorted names of a term's factors.
_Polynomial = Mapping[tuple[str, ...], int]
#: A product with more terms than this is left as one factor.
_MOST_TERMS = 64


def _polynomial(value: PrimExpr, binding: Var | None = None) -> _Polynomial:
    """`binding` is the variable that was given `value` earlier, when its loads may have read something else."""
    if binding is not None and not isinstance(value, Const | Var):
        return _expand(value, binding)
    if value._terms is None:
        value._terms = _expand(value, None)
    return value._terms


def _expand(value: PrimExpr, binding: Var | None) -> _Polynomial:
    if isinstance(value, Const):
        return {(repr(value),): 1} if value.dtype.is_float() else {(): value.value} if value.value else {}
    if isinstance(value, Var):
        if value.definition is None:
            return {(value.name if isinstance(value, Size) else str(id(value)),): 1}
        # A large definition may share its nodes, and would be expanded once for each path to them.
        is_small = sum(len(node.args) for node in walk(value.definition)) <= _MOST_TERMS // 2
        return _polynomial(value.definition, value) if is_small else {(str(id(value)),): 1}
    if isinstance(value, Op) and not value.dtype.is_float():
        if value.name == "cast" and value.args[0].dtype is INT32 and value.dtype is INT64:
            return _polynomial(value.args[0], binding)
        if value.name in ("add", "sub", "mul"):
            a, b = (_polynomial(arg, binding).items() for arg in value.args)
            if value.name == "mul":
                terms = [(tuple(sorted(p + q)), m * n) for p, m in a for q, n in b]
            else:
                terms = [*a, *((q, n if value.name == "add" else -n) for q, n in b)]
            total: dict[tuple[str, ...], int] = {}
            for factors, coefficient in terms:
                total[factors] = total.get(factors, 0) + coefficient
            if value.name != "mul" or len(total) <= _MOST_TERMS:
                return {factors: coefficient for factors, coefficient in total.items() if coefficient}
    if isinstance(value, Op) and value.name == "atomic":
        return {(str(id(value)),): 1}
    if isinstance(value, Load):
        head: Any = id(value.buffer), id(binding)
    else:
        head = getattr(value, "name", ""), getattr(value, "detail", "")
    text = repr((head, value.dtype, [sorted(_polynomial(arg, binding).items()) for arg in value.args]))
    return {(hashlib.blake2b(text.encode(), digest_size=16).hexdigest(),): 1}


def difference(a: Any, b: Any) -> int | None:
    """`a - b`, if that is the same whatever the variables hold."""
    terms = _polynomial(Op("sub", (expression(a), expression(b)), INT64))
    return terms.get((), 0) if terms.keys() <= {()} else None

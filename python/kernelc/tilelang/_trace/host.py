"""Evaluates expressions in Python, for what must be known before a kernel is compiled."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from .expressions import FOLDS, Const, Op, PrimExpr, Var


def evaluate(value: PrimExpr | int, known: Callable[[Var], Any]) -> Any:
    """The value of an integer expression on the host, where nothing overflows."""
    if not isinstance(value, PrimExpr):
        return value
    if isinstance(value, Const):
        return value.value
    if isinstance(value, Var):
        return known(value) if value.definition is None else evaluate(value.definition, known)
    if isinstance(value, Op):
        args = [evaluate(arg, known) for arg in value.args]
        if value.name in FOLDS:
            return FOLDS[value.name](*args)
        if value.name == "select":
            return args[1] if args[0] else args[2]
        if value.name == "cast":
            return float(args[0]) if value.dtype.is_float() else int(args[0])
        if value.name in _HOST_FUNCTIONS:
            return _HOST_FUNCTIONS[value.name](*args)
    raise LookupError(f"`{value}` is not known before the kernel runs")


_HOST_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "div": operator.truediv,
    "abs": abs,
    "ceil": math.ceil,
    "floor": math.floor,
    "log2": math.log2,
}

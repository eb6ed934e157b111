"""Recognises stores that combine a value into their own target."""

from __future__ import annotations

from typing import NamedTuple

from .._trace.buffers import Buffer
from .._trace.expressions import Load, Op, PrimExpr
from .._trace.statements import Block, Store, descendants
from .analysis import is_same_index, reads, usage_of

_OPERATORS = ("add", "max", "min", "and", "or", "xor")


class Update(NamedTuple):
    operator: str
    operand: PrimExpr


def accumulation(statement: Store) -> Update | None:
    """What the statement combines into its own target, if that is what it does."""
    value = statement.value
    if isinstance(value, Op) and value.name == "cast":
        value = value.args[0]
    return _update_of(statement.target, value)


def _update_of(target: Load, value: PrimExpr) -> Update | None:
    if isinstance(value, Op) and value.name == "sub" and not reads(value.args[1], target.buffer):
        value = Op("add", (value.args[0], -value.args[1]), value.dtype)
    if not (isinstance(value, Op) and value.name in _OPERATORS):
        return None
    for own, other in (value.args, value.args[::-1]):
        old = own.args[0] if isinstance(own, Op) and own.name == "cast" else own
        is_own = isinstance(old, Load) and old.buffer is target.buffer
        if is_own and all(map(is_same_index, old.args, target.indices)):
            return Update(value.name, other)
    # Only a plain fragment can be updated in order. Elsewhere `x + a + b` adds `a + b`.
    is_ordered = target.buffer.space == "fragment" and not target.buffer.root.reducer
    for own, other in () if is_ordered else (value.args, value.args[::-1]):
        if reads(own, target.buffer) and (inner := _update_of(target, own)) and inner.operator == value.name:
            return Update(value.name, Op(value.name, (inner.operand, other), value.dtype))
    return None


def only_accumulates(body: Block, root: Buffer) -> bool:
    """Whether `body` does nothing with `root` but combine values into it with one operator, which needs no order."""
    operators = set()
    for statement in descendants(body):
        if root not in usage_of(statement).touched():
            continue
        if not isinstance(statement, Store) or statement.target.buffer.root is not root:
            return False
        if (update := accumulation(statement)) is None or reads(update.operand, root):
            return False
        operators.add(update.operator)
    return len(operators) <= 1

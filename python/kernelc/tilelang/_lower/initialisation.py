"""For checked mode: asserts that each element of a local buffer is written before it is read.

A local buffer has no address, so a second one beside it says which elements have been written.
"""

from __future__ import annotations

import functools
from dataclasses import replace

from .._trace.buffers import Buffer
from .._trace.dtypes import BOOL
from .._trace.expressions import Const, Load, Op, PrimExpr, binary, expression, has_effect, select, walk
from .._trace.statements import Block, Declare, Effect, For, If, Parallel, Statement, Store, While, descendants

_TRUE = expression(True)


def with_initialisation_checks(body: Block) -> Block:
    """`body` is normalized."""
    flags: dict[Buffer, Buffer] = {}
    untracked = set()
    for statement in descendants(body):
        for node in walk(*_operands(statement), *statement.targets()):
            if isinstance(node, Load) and (root := node.buffer.root).scope() == "local":
                flag = flags.setdefault(root, Buffer(root.shape, BOOL, "local"))
                flags.setdefault(node.buffer, Buffer(node.buffer.shape, BOOL, "local", root=flag))
                if node.buffer.size != root.size:
                    untracked.add(root)
        if not isinstance(statement, Store) or any(map(has_effect, statement.target.indices)):
            untracked.update(target.buffer.root for target in statement.targets())
    tracked = {buffer: flag for buffer, flag in flags.items() if buffer.root not in untracked}
    return _checked(body, tracked) if tracked else body


def _operands(statement: Statement) -> list[PrimExpr]:
    return [value for value in statement.operands() if isinstance(value, PrimExpr)]


def _checked(block: Block, flags: dict[Buffer, Buffer]) -> Block:
    result: Block = []
    for statement in block:
        trace, operands = statement.trace, _operands(statement)
        read = {node.buffer.root: None for node in walk(*operands) if isinstance(node, Load) and node.buffer in flags}
        for root in () if any(map(has_effect, operands)) else read:
            text = f"this reads an element of `{root.name}` before anything has written it"
            result.append(Effect("assert", (_all_written(operands, root, flags),), text, trace=trace))
        if isinstance(statement, Store) and (flag := flags.get(statement.target.buffer)):
            # First, since the store may change what its indices read.
            result.append(Store(Load(flag, statement.target.indices), _TRUE, trace=trace))
        elif isinstance(statement, Declare) and statement.buffer in flags:
            result.append(Declare(flags[statement.buffer], trace=trace))
        elif isinstance(statement, If):
            then, otherwise = (_checked(arm, flags) for arm in statement.blocks())
            statement = replace(statement, then=then, otherwise=otherwise)
        elif isinstance(statement, For | While | Parallel):
            statement = replace(statement, body=_checked(statement.body, flags))
        result.append(statement)
    return result


def _all_written(values: list[PrimExpr], root: Buffer, flags: dict[Buffer, Buffer]) -> PrimExpr:
    """Whether the elements of `root` that decide these values have been written."""

    def both(first: PrimExpr, second: PrimExpr) -> PrimExpr:
        return first if second is _TRUE else second if first is _TRUE else binary("and", first, second)

    def written(node: PrimExpr) -> PrimExpr:
        if isinstance(node, Load):
            own = Load(flags[node.buffer], node.indices) if node.buffer.root is root else _TRUE
            return functools.reduce(both, map(written, node.indices), own)
        if not isinstance(node, Op):
            return _TRUE
        first, *rest = list(map(written, node.args)) or [_TRUE]
        is_lazy = node.name == "select" or (node.name in ("and", "or") and node.dtype is BOOL)
        if not is_lazy or all(isinstance(part, Const) for part in rest):
            return functools.reduce(both, rest, first)
        arms = {"select": rest, "and": [*rest, _TRUE], "or": [_TRUE, *rest]}[node.name]
        return both(first, select(node.args[0], *arms))

    return functools.reduce(both, map(written, values), _TRUE)

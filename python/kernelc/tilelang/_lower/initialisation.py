"""For checked mode: asserts that each element of a local buffer is written before it is read.

A local buffer has no address, so a second one beside it says which elements have been written.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Container
from dataclasses import replace

from .._trace.buffers import Buffer
from .._trace.dtypes import BOOL
from .._trace.expressions import Const, Load, Op, PrimExpr, binary, expression, has_effect, only_reads, select, walk
from .._trace.statements import Block, Declare, Effect, For, If, Parallel, Statement, Store, While, descendants
from .analysis import atomic_target

_TRUE = expression(True)


def with_initialisation_checks(body: Block, laid_out: Container[Buffer]) -> Block:
    """`body` is normalized. The tensors that are `laid_out` have guards of their own."""
    body = _without_dropped_reads(body, laid_out)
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


def _without_dropped_reads(block: Block, laid_out: Container[Buffer]) -> Block:
    """What is bound for an element outside its tensor is dropped, so it need not have been written."""
    result: Block = []
    for statement in block:
        if isinstance(statement, If):
            then, otherwise = (_without_dropped_reads(arm, laid_out) for arm in statement.blocks())
            statement = replace(statement, then=then, otherwise=otherwise)
        elif isinstance(statement, For | While | Parallel):
            statement = replace(statement, body=_without_dropped_reads(statement.body, laid_out))
        elif (target := _tensor_element(statement)) is not None and target.buffer not in laid_out:
            tests = [(at >= 0) & (at < size) for at, size in zip(target.indices, target.buffer.shape, strict=True)]
            statement = If(functools.reduce(operator.and_, tests, _TRUE), [statement], trace=statement.trace)
        result.append(statement)
    return result


def _tensor_element(statement: Statement) -> Load | None:
    """The element of a tensor that `statement` changes, if it takes on-chip values there and does nothing else."""
    target, operands = None, _operands(statement)
    if isinstance(statement, Store):
        target = statement.target
    elif isinstance(statement, Effect) and statement.name == "evaluate":
        target, operands = atomic_target(operands[0]), list(operands[0].args)
    if target is None or target.buffer.space != "global" or not all(map(only_reads, operands)):
        return None
    is_on_chip = (isinstance(node, Load) and node.buffer.space != "global" for node in walk(*operands))
    return target if any(is_on_chip) else None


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

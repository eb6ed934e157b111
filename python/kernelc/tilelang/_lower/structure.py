"""Rewrites a kernel's statements into fewer forms.

Afterwards there is no jump, the condition of a `While` is a variable, and each parallel loop has
constant extents.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._trace.dtypes import BOOL
from .._trace.expressions import Const, Load, Op, PrimExpr, Var, binary, cast, ceildiv, expression, walk
from .._trace.recorder import variable
from .._trace.statements import (
    Block,
    Effect,
    For,
    If,
    Launch,
    Let,
    Parallel,
    Statement,
    Store,
    Trace,
    While,
    descendants,
)

#: For each thread: the most elements of a parallel loop over global memory, and those of one chunk of a longer loop.
_MOST_ELEMENTS, _CHUNK_ELEMENTS = 256, 16


def normalized(launch: Launch) -> Block:
    return _without_jumps(_block(launch.body, launch.thread_count), None, launch.trace)


def _block(block: Block, threads: int) -> Block:
    return [new for statement in block for new in _statement(statement, threads)]


def _statement(statement: Statement, threads: int) -> Block:
    trace, blocks = statement.trace, [_block(inner, threads) for inner in statement.blocks()]
    if isinstance(statement, If):
        return [replace(statement, then=blocks[0], otherwise=blocks[1])]
    if isinstance(statement, For):
        return _returning(blocks[0], lambda body: _counted(replace(statement, body=body)), trace)
    if isinstance(statement, While):
        return _returning(blocks[1], lambda body: _repeated(blocks[0], statement.condition, body, [], trace), trace)
    if isinstance(statement, Parallel):
        return _parallel(replace(statement, body=blocks[0]), threads)
    return [statement]


def _set(target: Load, value: Any, trace: Trace) -> Statement:
    return Store(target, cast(value, target.dtype), trace=trace)


_JUMPS = ("break", "continue", "return")


def _is_jump(statement: Statement) -> bool:
    return isinstance(statement, Effect) and statement.name in _JUMPS


def _jumps(block: Block) -> set[str]:
    """The kinds of jump that leave this body. Inner loops have none left."""
    return {s.name for s in descendants(block) if isinstance(s, Effect) and _is_jump(s)}


def _without_jumps(body: Block, again: Load | None, trace: Trace) -> Block:
    """A jump clears a flag that guards the rest of the body, and `break` clears `again` too."""
    if not _jumps(body):
        return body
    running = variable(BOOL)

    def guarded(block: Block) -> Block:
        for at, statement in enumerate(block):
            if isinstance(statement, Effect) and _is_jump(statement):
                flags = [running, again] if statement.name == "break" and again is not None else [running]
                return [*block[:at], *(_set(flag, False, statement.trace) for flag in flags)]
            if isinstance(statement, If) and _jumps([statement]):
                then, otherwise, rest = statement.then, statement.otherwise, block[at + 1 :]
                # After an arm that always jumps, the rest belongs to the other arm and needs no flag.
                if any(map(_is_jump, then)):
                    otherwise, rest = [*otherwise, *rest], []
                elif any(map(_is_jump, otherwise)):
                    then, rest = [*then, *rest], []
                branch = replace(statement, then=guarded(then), otherwise=guarded(otherwise))
                return [*block[:at], branch, *([If(running, guarded(rest), trace=statement.trace)] if rest else [])]
        return block

    result = guarded(body)
    if any(isinstance(statement, If) and statement.condition is running for statement in descendants(result)):
        return [_set(running, True, trace), *result]
    return _without_stores(result, running)


def _without_stores(block: Block, flag: Load) -> Block:
    return [
        replace(s, then=_without_stores(s.then, flag), otherwise=_without_stores(s.otherwise, flag))
        if isinstance(s, If)
        else s
        for s in block
        if not (isinstance(s, Store) and s.target is flag)
    ]


def _returning(body: Block, loop: Callable[[Block], Block], trace: Trace) -> Block:
    """The `loop` over `body`. A `return` in it breaks, and is made again after the loop."""
    if "return" not in _jumps(body):
        return loop(body)
    returned = variable(BOOL)

    def breaking(block: Block) -> Block:
        result: Block = []
        for s in block:
            if isinstance(s, Effect) and s.name == "return":
                result += [_set(returned, True, s.trace), Effect("break", trace=s.trace)]
            else:
                result.append(
                    replace(s, then=breaking(s.then), otherwise=breaking(s.otherwise)) if isinstance(s, If) else s
                )
        return result

    again = If(returned, [Effect("return", trace=trace)], trace=trace)
    return [_set(returned, False, trace), *loop(breaking(body)), again]


def _repeated(head: Block, condition: PrimExpr, body: Block, step: Block, trace: Trace) -> Block:
    again = variable(BOOL)
    test = [*head, _set(again, condition, trace)]
    tail = [If(again, [*step, *test], trace=trace)] if "break" in _jumps(body) else [*step, *test]
    return [*test, While(again, [], [*_without_jumps(body, again, trace), *tail], trace=trace)]


def _counted(loop: For) -> Block:
    trace = loop.trace
    if "break" not in _jumps(loop.body):
        return [replace(loop, body=_without_jumps(loop.body, None, trace))]
    counter = variable(loop.var.dtype)
    body = [Let(loop.var, counter, trace=trace), *loop.body]
    return [
        _set(counter, 0, trace),
        *_repeated([], counter < loop.count, body, [_set(counter, counter + 1, trace)], trace),
    ]


def _upper_limit(value: Any) -> int | None:
    """The constant that `value` is the minimum of."""
    if isinstance(value, Const):
        return value.value
    if isinstance(value, Var) and value.definition is not None:
        return _upper_limit(value.definition)
    if isinstance(value, Op) and value.name == "min":
        return min((limit for arg in value.args if (limit := _upper_limit(arg)) is not None), default=None)
    return None


def _touches_only_global(block: Block) -> bool:
    roots = (expression(value) for s in descendants(block) for value in (*s.operands(), *s.targets()))
    return all(node.buffer.space in ("global", "local") for node in walk(*roots) if isinstance(node, Load))


def _fit_fragments(vars: list[Var], shape: list[Any], body: Block) -> None:
    """TileLang sizes a fragment by the loop that fills it, so programs get away with declaring it too short."""
    for statement in body:
        if isinstance(statement, Store) and statement.target.indices:
            buffer, first = statement.target.buffer, statement.target.indices[0]
            for var, size in zip(vars, shape, strict=True):
                is_known = isinstance(size, int) and isinstance(buffer.shape[0], int)
                if var is first and is_known and buffer.space == "fragment" and buffer.root is buffer:
                    buffer.shape = (max(buffer.shape[0], size), *buffer.shape[1:])


def _parallel(loop: Parallel, threads: int) -> Block:
    trace = loop.trace
    if leaving := sorted(_jumps(loop.body) - {"continue"}):
        return [Effect("unsupported", text=f"`{leaving[0]}` cannot leave a parallel loop", trace=trace)]
    vars, shape, body = list(loop.vars), list(loop.shape), _without_jumps(loop.body, None, trace)
    if len(body) == 1 and isinstance(guard := body[0], If) and not guard.otherwise:
        # A guard `i < constant` around the whole body shortens the loop, so that it may fit a smaller buffer.
        test = guard.condition
        if isinstance(test, Op) and test.name == "lt" and isinstance(test.args[1], Const):
            for at, var in enumerate(vars):
                if var is test.args[0] and isinstance(shape[at], int):
                    shape[at], body = min(shape[at], test.args[1].value), guard.then
    if any(isinstance(size, int) and size <= 0 for size in shape):
        return []
    _fit_fragments(vars, shape, body)
    limits = [size if isinstance(size, int) else _upper_limit(size) for size in shape]
    is_long = math.prod(limit or 1 for limit in limits) > threads * _MOST_ELEMENTS and _touches_only_global(body)
    room = 1 if loop.per_thread else threads * _CHUNK_ELEMENTS
    outer: list[For] = []
    for at in reversed(range(len(shape))):
        var, size, limit = vars[at], shape[at], limits[at]
        whole = limit is not None and limit > 0 and (not is_long or limit <= room)
        shape[at] = chunk = limit if limit is not None and whole else 1 << max(room, 1).bit_length() - 1
        room //= chunk
        if whole and isinstance(size, int):
            continue
        vars[at], turn = Var(var.name), Var("")
        if not whole:
            outer.append(For(turn, ceildiv(size, chunk), trace=trace))
        position = vars[at] if whole else turn * chunk + vars[at]
        body = [Let(var, position, trace=trace), If(binary("lt", var, size), body, trace=trace)]
    result: Statement = replace(loop, vars=tuple(vars), shape=tuple(shape), body=body)
    for chunks in outer:
        result = replace(chunks, body=[result])
    return [result]

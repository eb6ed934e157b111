"""Splits a kernel where its whole grid synchronises, so that its programs need not all run at once.

A loop around such a barrier is unrolled, and a branch or a parallel loop is cut in two. What a program has on chip, and
still needs, waits in global memory for the next phase.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._trace.buffers import Buffer
from .._trace.dtypes import BOOL
from .._trace.expressions import Const, Load, PrimExpr, Var, binary, is_pure, plain, walk
from .._trace.host import evaluate
from .._trace.recorder import variable
from .._trace.statements import (
    Block,
    Declare,
    Effect,
    For,
    If,
    Launch,
    Let,
    Parallel,
    Statement,
    Store,
    Trace,
    descendants,
)
from .analysis import Usage, analyzed, buffers_in, usage_of
from .structure import normalized

#: The most launches that one loop becomes.
MOST_PHASES = 256

#: The variables of the enclosing parallel loops, with their extents.
_Around = Sequence[tuple[Var, int]]


def split(launch: Launch, workspace: list[Buffer]) -> list[Launch]:
    """The phases of `launch`. The memory that they need is added to `workspace`."""
    if not _has_boundary(launch.body):
        return [launch]
    phases = _self_contained(_segments(normalized(launch), {}, ()), ())
    body = [statement for phase in phases for statement in phase]
    varying = analyzed(body, launch.thread, launch.thread_count).varying
    private = {statement.buffer for statement in descendants(body) if isinstance(statement, Declare)}
    usages = list(map(_usage, phases))
    for buffer in _usage(body).changed():
        if buffer.space == "global" or buffer in private:
            continue
        changes = [at for at, usage in enumerate(usages) if buffer in usage.changed()]
        touches = [at for at, usage in enumerate(usages) if at in changes or buffer in usage.reads]
        last_read = max((at for at in touches if buffer in usages[at].reads | usages[at].atomics), default=0)
        if last_read <= changes[0]:
            continue
        threads = [(launch.thread, launch.thread_count)] * (buffer in varying)
        copies = [(var, plain(binary("max", size, 0))) for var, size in zip(launch.program, launch.grid, strict=True)]
        place, counts = zip(*copies, *threads, strict=True)
        saved = Buffer((*counts, *buffer.shape), buffer.dtype, "global")
        workspace.append(saved)
        saved.name = f"saved {len(workspace)}"
        for at in touches:
            if changes[0] < at <= last_read:
                phases[at].insert(0, _copy(buffer, saved, place, True, launch.trace))
            if at in changes and at < last_read:
                phases[at].append(_copy(buffer, saved, place, False, launch.trace))
    return [replace(launch, body=phase) for phase in phases]


def _is_boundary(statement: Statement) -> bool:
    return isinstance(statement, Effect) and statement.name == "sync_grid"


def _has_boundary(block: Block) -> bool:
    return any(map(_is_boundary, descendants(block)))


def _usage(block: Block) -> Usage:
    total = Usage()
    for statement in descendants(block):
        total.add(usage_of(statement))
    return total


def _copy(buffer: Buffer, saved: Buffer, place: Sequence[Any], restore: bool, trace: Trace) -> Statement:
    point = tuple(Var("") for _ in buffer.shape)
    own, kept = buffer[point], saved[(*place, *point)]
    store = Store(own, kept, trace=trace) if restore else Store(kept, own, trace=trace)
    return Parallel(point, buffer.shape, [store], per_thread=buffer.space == "local", trace=trace)


def _segments(block: Block, turns: Mapping[int, int], around: _Around) -> list[Block]:
    """`block`, cut at its barriers. `turns` has the values of the unrolled loops' variables, by id.

    A statement that cannot be cut keeps its barrier, which the translator refuses.
    """
    segments: list[Block] = [[]]
    for statement in block:
        parts: list[Block] | None = None
        if _is_boundary(statement):
            parts = [[], []]
        elif isinstance(statement, For) and _has_boundary(statement.body):
            parts = _unrolled(statement, turns, around)
        elif isinstance(statement, If) and _has_boundary([statement]):
            parts = _cut_branch(statement, turns, around)
        elif isinstance(statement, Parallel) and _has_boundary(statement.body):
            parts = _cut_parallel(statement, turns, around)
        first, *rest = parts or [[statement]]
        segments[-1] += first
        segments += rest
    return segments


def _known(value: Any, turns: Mapping[int, int]) -> int | None:
    try:
        return evaluate(value, lambda var: turns[id(var)])
    except (LookupError, ArithmeticError, ValueError):
        return None


def _unrolled(loop: For, turns: Mapping[int, int], around: _Around) -> list[Block] | None:
    count = _known(loop.count, turns)
    if count is None or count > MOST_PHASES:
        return None
    segments: list[Block] = [[]]
    for turn in range(count):
        first, *rest = _segments(loop.body, {**turns, id(loop.var): turn}, around)
        segments[-1] += [Let(loop.var, Const(turn, loop.var.dtype), trace=loop.trace), *first]
        segments += rest
        if len(segments) > MOST_PHASES + 1:
            return None
    return segments


def _cut_branch(branch: If, turns: Mapping[int, int], around: _Around) -> list[Block]:
    """The grid waits whichever arm is taken."""
    if (taken := _known(branch.condition, turns)) is not None:
        return _segments(branch.then if taken else branch.otherwise, turns, around)
    test, trace = Var("", BOOL), branch.trace
    arms = (_self_contained(_segments(arm, turns, around), around) for arm in branch.blocks())
    segments: list[Block] = [
        [If(test, then or [], otherwise or [], trace=trace)] for then, otherwise in itertools.zip_longest(*arms)
    ]
    segments[0].insert(0, Let(test, branch.condition, trace=trace))
    return segments


def _cut_parallel(loop: Parallel, turns: Mapping[int, int], around: _Around) -> list[Block] | None:
    inner = [*around, *zip(loop.vars, loop.shape, strict=True)]
    segments = _self_contained(_segments(loop.body, turns, inner), inner)
    # An iteration's own variables would not survive the cut.
    usages = itertools.combinations(map(_usage, segments), 2)
    if loop.per_thread or any(own.space == "local" and own in later.reads for a, later in usages for own in a.writes):
        return None
    return [[replace(loop, body=segment)] if segment else [] for segment in segments]


def _self_contained(segments: Sequence[Block], around: _Around) -> list[Block]:
    """Starts each segment by binding again the earlier ones' variables that it uses. A value that cannot be computed
    again is kept in a buffer."""
    result: list[Block] = []
    #: Each binding so far, with the segment that has it.
    earlier: list[tuple[Let, Block]] = []
    kept: dict[tuple[int, int], Let] = {}
    for segment in segments:
        needed, again = _free_variables(segment), []
        for let, home in reversed(earlier):
            if id(let.var) not in needed:
                continue
            needed.remove(id(let.var))
            if not is_pure(let.value):
                # The last binding of a variable in a segment is the one that later segments see.
                if (key := (id(let), id(home))) not in kept:
                    kept[key] = replace(let, value=(place := _keeper(let.var, around)))
                    home.append(Store(place, let.var, trace=let.trace))
                let = kept[key]
            needed |= _free_variables([let])
            again.append(let)
        result.append([*reversed(again), *segment])
        earlier += [(let, result[-1]) for let in segment if isinstance(let, Let)]
    return result


def _keeper(var: Var, around: _Around) -> Load:
    if not around:
        return variable(var.dtype)
    indices, shape = zip(*around, strict=True)
    return Buffer(shape, var.dtype, "local.fragment")[indices]


def _free_variables(block: Block) -> set[int]:
    """The ids of the variables that `block` uses before it binds them, its tensors' addresses and sizes included."""
    free: set[int] = set()
    for statement in reversed(block):
        if isinstance(statement, Let):
            free.discard(id(statement.var))
        for inner in statement.blocks():
            free |= _free_variables(inner)
        values = [*statement.operands()]
        for buffer in buffers_in(statement):
            values += [buffer.root.address, *buffer.shape, *buffer.strides]
        nodes = walk(*(value for value in values if isinstance(value, PrimExpr)))
        free.update(id(node) for node in nodes if isinstance(node, Var))
    return free

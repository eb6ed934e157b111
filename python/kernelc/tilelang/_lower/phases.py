"""Splits a kernel where its whole grid synchronises, so that its programs need not all run at once.

What a program has on chip, and still needs, waits in global memory for the next phase.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._trace.buffers import Buffer
from .._trace.expressions import Load, Op, PrimExpr, Var, binary, plain, walk
from .._trace.statements import Block, Effect, Launch, Let, Parallel, Statement, Store, Trace
from .analysis import Usage, analyzed
from .structure import normalized


def _is_boundary(statement: Statement) -> bool:
    return isinstance(statement, Effect) and statement.name == "sync_grid"


def _copy(buffer: Buffer, saved: Buffer, place: Sequence[Any], restore: bool, trace: Trace) -> Statement:
    point = tuple(Var("") for _ in buffer.shape)
    own, kept = buffer[point], saved[(*place, *point)]
    store = Store(own, kept, trace=trace) if restore else Store(kept, own, trace=trace)
    return Parallel(point, buffer.shape, [store], per_thread=buffer.space == "local", trace=trace)


def split(launch: Launch, workspace: list[Buffer]) -> list[Launch]:
    """The phases of `launch`. The memory that they need is added to `workspace`."""
    if not any(map(_is_boundary, launch.body)):
        return [launch]
    body = normalized(launch)
    analysis = analyzed(body, launch.thread, launch.thread_count)

    def allocate(value: Buffer | Var) -> tuple[Buffer, tuple[PrimExpr, ...]]:
        """Room for every program's copy of `value`, and the indices of this one's."""
        varies = (value if isinstance(value, Buffer) else id(value)) in analysis.varying
        copies = [plain(binary("max", size, 0)) for size in launch.grid] + [launch.thread_count] * varies
        workspace.append(Buffer((*copies, *getattr(value, "shape", ())), value.dtype, "global"))
        workspace[-1].name = f"saved {len(workspace)}"
        return workspace[-1], (*launch.program, *[launch.thread] * varies)

    def usage(block: Block) -> Usage:
        total = Usage()
        for statement in block:
            total.add(analysis.usage[statement])
        return total

    phases: list[Block] = [[]]
    #: The statements that give the earlier phases' variables their values again.
    bindings: Block = []
    stored: set[int] = set()
    start = 0
    for at, statement in enumerate(body):
        if not _is_boundary(statement):
            phases[-1].append(statement)
            continue
        earlier, later, trace = usage(body[:at]), usage(body[at:]), statement.trace
        for let in (let for let in body[start:at] if isinstance(let, Let)):
            nodes = list(walk(let.value))
            if any(isinstance(n, Load) or id(n) in stored or (isinstance(n, Op) and n.name == "atomic") for n in nodes):
                stored.add(id(let.var))
                if id(let.var) in later.vars:
                    saved, place = allocate(let.var)
                    phases[-1].append(Store(saved[place], let.var, trace=trace))
                    bindings.append(replace(let, value=saved[place]))
            else:
                bindings.append(let)
        phases.append([*bindings])
        start = at
        for buffer in earlier.writes | earlier.atomics:
            if buffer.space != "global" and (buffer in later.reads or buffer in later.atomics):
                saved, place = allocate(buffer)
                phases[-2].append(_copy(buffer, saved, place, False, trace))
                phases[-1].append(_copy(buffer, saved, place, True, trace))
    return [replace(launch, body=phase) for phase in phases]

"""What must be known of a kernel before its statements are translated in order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from .._trace.buffers import Buffer
from .._trace.expressions import Load, Op, PrimExpr, Var, walk
from .._trace.polynomials import difference
from .._trace.statements import (
    Block,
    Declare,
    Effect,
    For,
    If,
    Let,
    Parallel,
    Statement,
    Store,
    TileOp,
    While,
    descendants,
)
from .._trace.widening import is_long


def _nodes(values: Iterable[Any]) -> Iterator[PrimExpr]:
    return walk(*(value for value in values if isinstance(value, PrimExpr)))


def atomic_target(node: PrimExpr) -> Load | None:
    """The element that `node` updates, if it is an atomic."""
    if not isinstance(node, Op) or node.name != "atomic":
        return None
    return Load(node.detail[2], node.args[1:])


class Usage:
    """What a statement touches, with everything nested in it. Buffers are roots, in order of appearance."""

    def __init__(self) -> None:
        self.reads: dict[Buffer, None] = {}
        self.writes: dict[Buffer, None] = {}
        self.atomics: dict[Buffer, None] = {}
        self.vars: dict[int, None] = {}

    def add(self, other: Usage) -> None:
        for name, found in vars(other).items():
            getattr(self, name).update(found)

    def changed(self) -> dict[Buffer, None]:
        return self.writes | self.atomics

    def touched(self) -> dict[Buffer, None]:
        return self.reads | self.changed()


def usage_of(statement: Statement) -> Usage:
    """What `statement` touches by itself."""
    usage = Usage()
    for node in _nodes(statement.operands()):
        if isinstance(node, Load):
            usage.reads[node.buffer.root] = None
        elif isinstance(node, Var):
            usage.vars[id(node)] = None
        elif (target := atomic_target(node)) is not None:
            usage.atomics[target.buffer.root] = None
    usage.writes.update((target.buffer.root, None) for target in statement.targets())
    if isinstance(statement, Declare):
        usage.writes[statement.buffer] = None
    return usage


def buffers_in(statement: Statement) -> Iterator[Buffer]:
    """The buffers and views through which `statement` itself reaches memory."""
    for node in _nodes([*statement.operands(), *statement.targets()]):
        if (element := node if isinstance(node, Load) else atomic_target(node)) is not None:
            yield element.buffer


def reads(value: PrimExpr, buffer: Buffer) -> bool:
    return any(isinstance(node, Load) and node.buffer.root is buffer.root for node in walk(value))


def _dependents(var: Var, body: Block) -> set[int]:
    """The variables in `body` that are computed from `var`, or count up to something that is."""
    found = {id(var)}
    for statement in descendants(body):
        if isinstance(statement, Let | For) and any(id(node) in found for node in _nodes(statement.operands())):
            found.add(id(statement.var))
    return found


def shuffles_by(var: Var, body: Block) -> bool:
    """Whether a shuffle in `body` chooses its lanes by `var`."""
    nodes = _nodes(value for statement in descendants(body) for value in statement.operands())
    operands = [node.args[1] for node in nodes if isinstance(node, Op) and node.name == "shuffle"]
    return bool(operands) and not _dependents(var, body).isdisjoint(map(id, walk(*operands)))


def exchanges(body: Block) -> bool:
    """Whether threads pass values to each other in `body` without going through memory."""
    nodes = _nodes(value for statement in descendants(body) for value in statement.operands())
    return any(isinstance(node, Op) and node.name in ("shuffle", "vote", "match", "all_reduce") for node in nodes)


def indexed_by(var: Var, body: Block, stores_only: bool = False) -> list[Buffer]:
    """The buffers that `body` accesses at positions that depend on `var`."""
    dependents = _dependents(var, body)
    roots = [root for s in descendants(body) for root in (*(() if stores_only else s.operands()), *s.targets())]
    loads = [node for node in (roots if stores_only else _nodes(roots)) if isinstance(node, Load)]
    return [load.buffer.root for load in loads if any(id(node) in dependents for node in walk(*load.indices))]


class Analysis:
    def __init__(self, body: Block, thread: Var, threads: int) -> None:
        self.usage: dict[Statement, Usage] = {}
        self._own: dict[Statement, Usage] = {}
        self.total = self._summarize(body)
        #: What each variable is bound to, by its id.
        self.definitions = {id(let.var): let.value for let in descendants(body) if isinstance(let, Let)}
        #: The ids of the loops' variables.
        self.counters = {id(loop.var) for loop in descendants(body) if isinstance(loop, For)}
        self.counters |= {id(var) for loop in descendants(body) if isinstance(loop, Parallel) for var in loop.vars}
        #: The buffers that a `gemm` reads or writes.
        self.multiplied = {
            part.buffer.root
            for statement in descendants(body)
            if isinstance(statement, TileOp) and statement.name == "gemm"
            for part in (*statement.inputs, statement.output)
        }
        #: Whether it indexes an axis whose positions need 64 bits.
        self.has_long_axis = any(
            is_long(size)
            for statement in descendants(body)
            for buffer in buffers_in(statement)
            for size in buffer.shape
        )
        #: The parallel loops that each thread runs whole, and those whose iterations are dealt to the threads in turn
        #: because it matters which thread runs which. In the others, an iteration belongs to no particular thread.
        self.per_thread: set[Parallel] = set()
        self.dealt: set[Parallel] = set()
        for loop in descendants(body):
            if isinstance(loop, Parallel) and (loop.per_thread or self._fills_local(loop)):
                self.per_thread.add(loop)
        self._live_before(body, frozenset())
        #: The ids of the variables, and the local buffers, that may differ between threads.
        self.varying: set[Any] = {id(thread)}
        known = -1
        while threads > 1 and known != len(self.varying) + len(self.dealt):
            known = len(self.varying) + len(self.dealt)
            self._propagate(body, False, False)

    def _summarize(self, block: Block) -> Usage:
        total = Usage()
        for statement in block:
            self._own[statement] = usage_of(statement)
            self.usage[statement] = usage = Usage()
            usage.add(self._own[statement])
            for inner in statement.blocks():
                usage.add(self._summarize(inner))
            total.add(usage)
        return total

    def _fills_local(self, loop: Parallel) -> bool:
        written = [buffer for buffer in self.usage[loop].writes if buffer.space == "local"]
        if not written:
            return False
        declared = {statement.buffer for statement in descendants(loop.body) if isinstance(statement, Declare)}
        if any(buffer.scope() == "local.fragment" and buffer not in declared for buffer in written):
            return True
        filled = (buffer for var in loop.vars for buffer in indexed_by(var, loop.body, stores_only=True))
        return any(buffer.space == "local" and buffer.size > 1 and buffer not in declared for buffer in filled)

    def _live_before(self, block: Block, live: frozenset[Buffer]) -> frozenset[Buffer]:
        """The local buffers that may be read before they are overwritten. A parallel loop that leaves one of them to
        a later iteration or statement is dealt."""
        for statement in reversed(block):
            if isinstance(statement, If):
                live = self._live_before(statement.then, live) | self._live_before(statement.otherwise, live)
            elif isinstance(statement, For | While | Parallel):
                if not any(
                    buffer.space == "local" for buffer in (*self.usage[statement].writes, *self.usage[statement].reads)
                ):
                    continue
                if isinstance(statement, While):
                    live |= frozenset(self._own[statement].reads)
                entry = self._live_before(statement.body, live)
                if not entry <= live:
                    live |= entry
                    self._live_before(statement.body, live)
                is_shared = isinstance(statement, Parallel) and statement not in self.per_thread
                if is_shared and isinstance(statement, Parallel) and live & self.usage[statement].writes.keys():
                    self.dealt.add(statement)
            elif isinstance(statement, Declare):
                live -= {statement.buffer}
            elif isinstance(statement, Store) and _is_everything(statement.target):
                live -= {statement.target.buffer.root}
            live |= {buffer for buffer in self._own[statement].reads if buffer.space == "local"}
        return live

    def _mentions_varying(self, usage: Usage) -> bool:
        return not (self.varying.isdisjoint(usage.vars) and self.varying.isdisjoint(usage.reads))

    def varies(self, values: Iterable[PrimExpr]) -> bool:
        """Whether any of them may differ between threads."""
        return self._mentions_varying(usage_of(Effect("evaluate", tuple(values))))

    def repeats_atomics(self, loop: Parallel) -> bool:
        """Whether it was written to be shared, but every thread would make the same atomics in it."""
        if loop.per_thread or loop not in self.per_thread:
            return False
        nodes = _nodes(value for statement in descendants(loop.body) for value in statement.operands())
        return any(atomic_target(node) is not None and not self.varies([node]) for node in nodes)

    def counts_threads(self, block: Block) -> bool:
        """Whether `block` has an atomic that each thread makes."""
        return any(
            self._own[statement].atomics or any(map(self.counts_threads, statement.blocks()))
            for statement in block
            if not isinstance(statement, Parallel) or statement in self.per_thread
        )

    def _propagate(self, block: Block, divergent: bool, in_parallel: bool) -> None:
        for statement in block:
            own = self._own[statement]
            varies = self._mentions_varying(own) or (not in_parallel and _is_per_thread(statement))
            if isinstance(statement, Let | For) and varies:
                self.varying.add(id(statement.var))
            if varies or divergent:
                self.varying.update(buffer for buffer in own.writes if buffer.space == "local")
            inner_divergent, inner_parallel = divergent or varies, in_parallel
            if isinstance(statement, Parallel) and statement not in self.per_thread and not in_parallel:
                usage = self.usage[statement]
                if self._mentions_varying(usage) or not self.varying.isdisjoint(usage.writes):
                    self.dealt.add(statement)
                if statement in self.dealt:
                    self.varying.update(map(id, statement.vars))
                inner_divergent, inner_parallel = statement in self.dealt, statement not in self.dealt
            for inner in statement.blocks():
                self._propagate(inner, inner_divergent, inner_parallel)

    def thread_stores(self, block: Block, branch: Block | None = None) -> Iterator[tuple[Buffer, bool]]:
        """The fragments in which threads may leave different values outside T.Parallel, and whether their indices
        differ too. `branch` is the innermost block that only some of the threads run."""
        for statement in block:
            varies = self._mentions_varying(self._own[statement]) or _is_per_thread(statement)
            if isinstance(statement, Store) and (buffer := statement.target.buffer.root).space == "fragment":
                if varies or (branch is not None and not self._is_confined(buffer, branch)):
                    yield buffer, self.varies(statement.target.indices)
            elif not isinstance(statement, Parallel) or statement.per_thread:
                for inner in statement.blocks():
                    yield from self.thread_stores(inner, inner if varies else branch)

    def _is_confined(self, buffer: Buffer, block: Block) -> bool:
        return {statement for statement, own in self._own.items() if buffer in own.reads} <= set(descendants(block))


def analyzed(body: Block, thread: Var, threads: int) -> Analysis:
    """Each thread has its own copy of a fragment that is indexed outside T.Parallel. Where the copies may differ, the
    fragment becomes a local buffer."""
    while True:
        analysis = Analysis(body, thread, threads)
        stores = list(analysis.thread_stores(body)) if threads > 1 else []
        spread = {buffer for buffer, by_thread in stores if by_thread and buffer.size >= threads} | analysis.multiplied
        copied = [buffer for buffer, _ in stores if buffer not in spread and buffer.reducer is None]
        if not copied:
            return analysis
        for buffer in copied:
            buffer.space = "local"


def _is_everything(element: Load) -> bool:
    root = element.buffer.root
    return difference(root.size, 1) == 0 and element.dtype.bits == root.dtype.bits


def _is_per_thread(statement: Statement) -> bool:
    """Whether it has an operation whose result differs between threads even when its operands do not."""
    names = ("atomic", "vote", "match", "all_reduce")
    return any(isinstance(node, Op) and node.name in names for node in _nodes(statement.operands()))


def is_independent(body: Block) -> bool:
    """Whether `body` is straight-line code that touches each buffer it assigns at one position only."""
    statements = list(descendants(body))
    if not all(isinstance(statement, Let | Store | If | Effect) for statement in statements):
        return False
    targets = [target for statement in statements for target in statement.targets()]
    nodes = list(_nodes(value for statement in statements for value in statement.operands()))
    if any(isinstance(node, Op) and node.name == "atomic" for node in nodes):
        return len(statements) - sum(isinstance(statement, Let | If) for statement in statements) == 1 and not targets
    return all(
        other.buffer is target.buffer and all(map(is_same_index, other.indices, target.indices))
        for target in targets
        for other in (*targets, *nodes)
        if isinstance(other, Load) and other.buffer.root is target.buffer.root
    )


def is_same_index(a: PrimExpr, b: PrimExpr) -> bool:
    return a is b or difference(a, b) == 0

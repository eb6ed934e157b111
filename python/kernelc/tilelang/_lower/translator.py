"""Translates statements.

All threads advance together, one statement at a time. A branch or loop on which they agree is the IR's own; one on
which they differ is a mask.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .._trace.buffers import row_major
from .._trace.dtypes import INT32
from .._trace.expressions import Var
from .._trace.statements import Declare, Effect, For, If, Let, Parallel, Statement, Store, TileOp, While, descendants
from . import tile_ops
from .analysis import indexed_by, is_independent, shuffles_by
from .effects import Effects
from .registers import Carried, full
from .stores import Stores
from .values import Tile, Value, element_name, union

#: The most copies of a loop's body that unrolling makes, counting the loops around it.
_UNROLLED_BODIES = 1024
#: The most iterations of a loop that is unrolled only because it indexes a tile.
_UNROLLED_OVER_TILES = 8
_LONGEST_VECTOR = 256


class Translator(Stores, Effects):
    #: How many copies of the current statement unrolling is making.
    copies = 1

    def run(self, block: Sequence[Statement]) -> None:
        for statement in block:
            if statement.trace:
                self.builder.locate(statement.trace)
            _HANDLERS[type(statement)](self, statement)

    def scoped(self, block: Sequence[Statement], bindings: Sequence[tuple[Var, Value]] = ()) -> None:
        outer = self.values
        self.values = outer | {id(var): value for var, value in bindings}
        self.run(block)
        self.values = outer

    def _let(self, statement: Let) -> None:
        self.values[id(statement.var)] = self.evaluate(statement.value)

    def _declare(self, statement: Declare) -> None:
        self.registers.forget(statement.buffer)

    def _carried(self, statement: Statement) -> list[Carried]:
        """The register buffers that `statement` writes."""
        carried = []
        for buffer in self.analysis.usage[statement].writes:
            if buffer.space != "global" and self._in_registers(buffer, ()):
                is_uniform = self.shared_axes is None and buffer not in self.analysis.varying
                boxes = self.choices.partitions.get((statement, buffer)) or [full(buffer.shape)]
                carried.append(Carried(buffer, () if buffer.space != "local" or is_uniform else self.lanes, boxes))
        return carried

    def _close(self, statement: Statement, carried: Sequence[Carried]) -> int:
        """Ends a region that yields the carried buffers."""
        for buffer, _, _ in carried:
            if buffer.space == "local" and len(boxes := self.registers.partition(buffer)) > 1:
                self.choices.partitions.setdefault((statement, buffer), boxes)
        return self.builder.close_region(self.registers.carried_values(carried))

    def _choose(self, statement: Statement, test: Tile, arms: Sequence[Callable[[], None]]) -> None:
        """The IR's `if`."""
        registers, ordering, carried = self.registers, self.memory.ordering, self._carried(statement)
        before, pending, after, regions = registers.contents, ordering.pending, ordering.pending, []
        for arm in arms:
            registers.contents, ordering.pending = dict(before), pending
            self.builder.open_region([], False)
            arm()
            regions.append(self._close(statement, carried))
            after |= ordering.pending
        registers.contents, ordering.pending = before, after
        self.builder.locate(statement.trace)
        registers.adopt(carried, self.builder.emit("if", [test.handle], registers.carried_types(carried), regions))

    def _if(self, statement: If) -> None:
        emit = self.emit
        parts = self.conjuncts(statement.condition)
        test = emit.all_of(parts)
        if (taken := emit.constant(test)) is not None:
            self.scoped(statement.then if taken else statement.otherwise)
        elif not test.axes and self.shared_axes is None and not self.vector_loops:
            arms = (lambda: self.scoped(statement.then)), (lambda: self.scoped(statement.otherwise))
            self._choose(statement, test, arms)
        else:
            outer = self.divergence
            for block, conditions in ((statement.then, parts), (statement.otherwise, [emit.binary("xor", test, 1)])):
                self.divergence = (*outer, (statement.condition, block is statement.then))
                with self.where(conditions):
                    self.scoped(block)
            self.divergence = outer

    def _together(self, statement: Statement, work: Callable[[], None]) -> None:
        """Does work that threads share. Those that are here do all of it, however few they are."""
        if not self.conditions or self.shared_axes is not None:
            return work()
        outer, self.conditions = self.conditions, []
        self._choose(statement, self.emit.any_of(self.emit.all_of(outer)), (work, lambda: None))
        self.conditions = outer

    def _tile_op(self, op: TileOp) -> None:
        if op.output.buffer.space == "local" or self.analysis.varies(op.output.origin):
            tile_ops.translate(self, op)
        else:
            self._together(op, lambda: tile_ops.translate(self, op))

    @contextmanager
    def _iterating(self, loop: Statement, carried: Sequence[Carried], params: Sequence[int]) -> Iterator[None]:
        registers, ordering = self.registers, self.memory.ordering
        before, pending = registers.contents, ordering.pending
        registers.contents = dict(before)
        registers.adopt(carried, params)
        self.serial_loops.append(loop)
        yield
        self.serial_loops.pop()
        registers.contents = before
        ordering.pending |= pending

    def _loop_body(self, loop: Statement, carried: Sequence[Carried], body: Callable[[], None]) -> int:
        """Fills and ends the region of one iteration."""
        start = len(self.memory.ordering.history)
        body()
        self.builder.locate(loop.trace)
        self.memory.ordering.before_repeating(start)
        return self._close(loop, carried)

    def _repeat(self, loop: Statement, count: Value, body: Callable[[Value], None], stages: int | None = 1) -> None:
        """The IR's `for`, up to the greatest of the counts."""
        emit, registers, carried = self.emit, self.registers, self._carried(loop)
        turns = emit.binary("max", count, 0) if count.bounds[0] < 0 else count
        if count.axes:
            turns = emit.select(emit.all_of(self.conditions), turns, emit.number(0, count.dtype))
        operands = [emit.reduce("max", turns, turns.axes).handle, *registers.carried_values(carried)]
        types = registers.carried_types(carried)
        handle, *params = self.builder.open_region([(element_name(count.dtype), []), *types], True)
        turn = Tile(handle, count.dtype, (), (0, max(count.bounds[1] - 1, 0)))
        with self._iterating(loop, carried, params), self.where([emit.binary("lt", turn, count)] if count.axes else []):
            region = self._loop_body(loop, carried, lambda: body(turn))
        registers.adopt(carried, self.builder.emit({"for": {"stages": stages}}, operands, types, [region]))

    def _count(self, loop: Statement, count: Value, body: Callable[[Value], None], unroll: bool) -> None:
        turns = self.emit.constant(count)
        if turns is not None and (turns <= 1 or (unroll and turns * self.copies <= _UNROLLED_BODIES)):
            outer, self.copies = self.copies, self.copies * max(turns, 1)
            for turn in range(turns):
                body(self.emit.number(turn, count.dtype))
            self.copies = outer
        else:
            stages = loop.stages if isinstance(loop, For) else 0
            # With one stage TileLang still overlaps the copies with the rest, so a depth below two is the back end's.
            self._repeat(loop, count, body, {0: 1, 1: None}.get(stages, stages))

    def _for(self, loop: For) -> None:
        count = self.emit.cast(self.evaluate(loop.count), loop.var.dtype)
        turns = self.emit.constant(count)
        if turns is not None and 1 < turns <= _LONGEST_VECTOR and self._fills_only_locals(loop):
            return self._vector(loop, [loop.var], [turns])
        unroll = turns is not None and turns > 1 and (loop.unroll or self._gains_by_unrolling(loop, turns))
        self._count(loop, count, lambda turn: self.scoped(loop.body, [(loop.var, turn)]), unroll)

    def _fills_only_locals(self, loop: For) -> bool:
        """Whether the loop could have been a `T.vectorized`, with no other thread able to tell."""
        usage = self.analysis.usage[loop]
        if loop in self.choices.serial or usage.atomics or not usage.writes or loop.var.dtype is not INT32:
            return False
        is_local = all(buffer.space == "local" and buffer.size > 1 for buffer in usage.writes)
        return (
            is_local
            and not any(isinstance(inner, Effect) for inner in descendants(loop.body))
            and is_independent(loop.body)
        )

    def _gains_by_unrolling(self, loop: For, turns: int) -> bool:
        """Registers can only be indexed by constants, and a shuffle is fast if its distance is one."""
        if turns * self.copies > _UNROLLED_BODIES:
            return False
        if turns <= _UNROLLED_OVER_TILES and shuffles_by(loop.var, loop.body):
            return True
        buffers = [buffer for buffer in indexed_by(loop.var, loop.body) if buffer not in self.choices.in_memory]
        spaces = {buffer.space for buffer in buffers}
        return "local" in spaces or (turns * self.copies <= _UNROLLED_OVER_TILES and not spaces <= {"global"})

    def _while(self, loop: While) -> None:
        emit, registers, carried = self.emit, self.registers, self._carried(loop)
        operands, types = registers.carried_values(carried), registers.carried_types(carried)
        with self._iterating(loop, carried, self.builder.open_region(types, True)):
            test = emit.all_of([*self.conditions, self.evaluate(loop.condition)])
            regions = [self.builder.close_region([emit.any_of(test).handle])]
        with self._iterating(loop, carried, self.builder.open_region(types, True)):
            again = self.evaluate(loop.condition)
            with self.where([again] if again.axes else []):
                regions.append(self._loop_body(loop, carried, lambda: self.scoped(loop.body)))
        registers.adopt(carried, self.builder.emit("while", operands, types, regions))

    def _parallel(self, loop: Parallel) -> None:
        # Inside another parallel loop, one that carries a variable is its iteration's own.
        is_own = self.dealing or (self.shared_axes is not None and loop in self.analysis.dealt)
        if self.thread.extent > 1 and not self.divergence and self.analysis.repeats_atomics(loop):
            raise NotImplementedError(
                "every thread runs all of a T.Parallel that fills its own buffer: move the atomic to another loop"
            )
        if loop in self.analysis.per_thread or is_own:
            self._per_thread(loop)
        elif loop in self.analysis.dealt:
            self._dealt(loop)
        else:
            self._together(loop, lambda: self._shared(loop))

    def _shared(self, loop: Parallel) -> None:
        emit, outer, outer_vars = self.emit, self.shared_axes, self.shared_vars
        extents = list(zip(loop.vars, loop.shape, strict=True))
        ordered = [(var, size) for var, size in extents if id(var) in self.choices.ordered]
        free = [(loop, var, emit.axis(size)) for var, size in extents if id(var) not in self.choices.ordered]
        axes, bindings = union(axis for _, _, axis in free), [(var, emit.index(axis)) for _, var, axis in free]
        self.shared_axes, self.shared_vars = union(outer or (), axes), (*outer_vars, *free)
        count = emit.number(math.prod(size for _, size in ordered))
        self._count(loop, count, lambda turn: self.scoped(loop.body, bindings + self._point(ordered, turn)), False)
        self.shared_axes, self.shared_vars = outer, outer_vars
        self.registers.forget_lanes(axes)

    def _per_thread(self, loop: Parallel) -> None:
        """The loop is an axis of its own if its iterations are independent, and otherwise runs in order."""
        if loop in self.analysis.per_thread and loop not in self.choices.serial and is_independent(loop.body):
            self._vector(loop, loop.vars, loop.shape)
        else:
            count = self.emit.number(math.prod(loop.shape))
            self._count(loop, count, lambda turn: self._iteration(loop, turn), unroll=True)

    def _vector(self, loop: For | Parallel, vars: Sequence[Var], shape: Sequence[int]) -> None:
        axes = [self.emit.axis(size) for size in shape]
        self.vector_loops.append((loop, union(axes)))
        self.scoped(loop.body, list(zip(vars, map(self.emit.index, axes), strict=True)))
        self.vector_loops.pop()

    def _point(self, extents: Sequence[tuple[Var, int]], number: Value) -> list[tuple[Var, Value]]:
        """The variables' values at a row-major position."""
        emit, steps = self.emit, row_major([size for _, size in extents])
        return [
            (var, emit.binary("floormod", emit.binary("floordiv", number, step), size))
            for (var, size), step in zip(extents, steps, strict=True)
        ]

    def _iteration(self, loop: Parallel, number: Value) -> None:
        self.scoped(loop.body, self._point(list(zip(loop.vars, loop.shape, strict=True)), number))

    def _dealt(self, loop: Parallel) -> None:
        """The threads that are here take the iterations in turn."""
        emit, total, here = self.emit, math.prod(loop.shape), self.emit.all_of(self.conditions)
        rank: Value = emit.index(self.thread)
        threads: Value = emit.number(self.thread.extent)
        if self.thread in here.axes:
            ones = emit.cast(here, INT32)
            rank = emit.binary("sub", emit.scan("add", ones, self.thread, False), 1)
            threads = emit.binary("max", emit.reduce("add", ones, [self.thread]), 1)

        def round_of(turn: Value) -> None:
            number = emit.binary("add", emit.binary("mul", turn, threads), rank)
            with self.where([emit.binary("lt", number, total)]):
                self._iteration(loop, number)

        def alone(number: Value) -> None:
            with self.where([emit.binary("eq", emit.binary("floormod", number, threads), rank)]):
                self._iteration(loop, number)

        self.dealing = loop
        if loop in self.choices.serial:
            self._count(loop, emit.number(total), alone, unroll=False)
        else:
            rounds = emit.binary("floordiv", emit.binary("add", threads, total - 1), threads)
            self._count(loop, rounds, round_of, unroll=False)
        self.dealing = None


_HANDLERS: dict[type, Callable[[Translator, Any], None]] = {
    Let: Translator._let,
    Declare: Translator._declare,
    Store: Translator._store,
    Effect: Translator._effect,
    If: Translator._if,
    For: Translator._for,
    While: Translator._while,
    Parallel: Translator._parallel,
    TileOp: Translator._tile_op,
}

"""Translates statements.

All threads advance together, one statement at a time. A branch or loop on which they agree is the IR's own; one on
which they differ is a mask.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .._trace import host
from .._trace.buffers import Buffer, row_major
from .._trace.dtypes import FLOAT32, INT32
from .._trace.expressions import Load, Op, PrimExpr, Var
from .._trace.statements import (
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
from . import tile_ops
from .analysis import indexed_by, is_independent, reads, shuffles_by
from .collisions import Iterations
from .evaluator import Evaluator, Retry
from .phases import MOST_PHASES
from .registers import Carried, full
from .updates import accumulation, only_accumulates
from .values import Axes, Axis, Tile, Value, element_name, is_plain, repeats_along, union

#: The most copies of a loop's body that unrolling makes, counting the loops around it.
_UNROLLED_BODIES = 1024
#: The most iterations of a loop that is unrolled only because it indexes a tile.
_UNROLLED_OVER_TILES = 8
_LONGEST_VECTOR = 256


class Translator(Evaluator):
    #: How many copies of the current statement unrolling is making.
    copies = 1
    #: The enclosing parallel loop whose iterations are dealt to the threads.
    dealing: Parallel | None = None
    #: The enclosing shared loops' variables, each with its loop and its axis.
    shared_vars: tuple[tuple[Parallel, Var, Axis], ...] = ()
    #: The enclosing branches on which threads differ, each with whether this is its first arm.
    divergence: tuple[tuple[PrimExpr, bool], ...] = ()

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

    def _store(self, statement: Store) -> None:
        """Iterations of a parallel loop that update one element give what running them in order would."""
        buffer, root = statement.target.buffer, statement.target.buffer.root
        indices = [self.evaluate(index) for index in statement.target.indices]
        if buffer.space == "local":
            return self.write(buffer, indices, self.evaluate(statement.value))
        is_alone = root.reducer and self.shared_axes is None
        by_thread = self.dealing or (is_alone and (self.divergence or self.analysis.varies(statement.operands())))
        repeated = repeats_along(indices, union([self.thread] if by_thread else self.shared_axes or ()))
        if buffer.space == "fragment" and self.dealing:
            self._deal_in_order(self.dealing, statement.target)
        if self._combine(statement, indices, repeated):
            return
        value = self.evaluate(statement.value)
        if (
            is_alone
            and not self.dealing
            and self.thread in repeated
            and self.thread in value.axes
            and self._present() > 1
        ):
            raise NotImplementedError("threads can change a reducer only by one statement such as `total[i] += value`")
        if buffer.space == "fragment" and any(
            root in self.analysis.usage[loop].reads for loop, _, _ in self.shared_vars
        ):
            self._take_turns(root, value, union(repeated, self._meeting(statement, indices)))
        self.write(buffer, indices, value)

    def _combine(self, statement: Store, indices: Sequence[Value], repeated: Sequence[Axis]) -> bool:
        """Makes the store, if it is an update that several iterations or threads may make to one element."""
        buffer, update = statement.target.buffer, accumulation(statement)
        is_counted = buffer.space == "fragment" and bool(self.dealing or buffer.root.reducer)
        takes_turns = buffer.space == "fragment" and not is_counted
        if update is None or (takes_turns and reads(update.operand, buffer)):
            return False
        # A tensor's run-time strides are meant to keep its elements apart, and atomics would make it slow.
        meeting = () if is_counted else self._meeting(statement, indices, any_sizes=buffer.space != "global")
        if not (repeated or meeting or is_counted):
            return False
        operand = self.evaluate(update.operand)
        if takes_turns:
            self._take_turns(buffer.root, operand, union(repeated, meeting))
        self._accumulate(buffer, indices, update.operator, operand, repeated, meeting)
        return True

    def _meeting(self, store: Store, indices: Sequence[Value], any_sizes: bool = False) -> Axes:
        """The axes of the indices that have no regular pattern, if iterations reach one element through them."""
        irregular = union(*(index.axes for index in indices if not is_plain(index)))
        if not irregular:
            return ()
        # The variables of shared loops that the indices leave out are axes, which `repeats_along` finds.
        others, conditions = ([store.value], self.divergence) if self.dealing else ([], ())
        return irregular if self._iterations().collide(store.target.indices, others, conditions, any_sizes) else ()

    def _iterations(self) -> Iterations:
        extents = [(var, axis.extent) for _, var, axis in self.shared_vars]
        if self.dealing:
            extents += zip(self.dealing.vars, self.dealing.shape, strict=True)
        return Iterations(extents, self.analysis, self.launch)

    def _take_turns(self, root: Buffer, value: Value, repeated: Axes) -> None:
        """Puts iterations in order if they leave different values in an element that their loop also looks at."""
        differing = union(value.axes, *(test.axes for test in self.conditions))
        for loop, var, axis in self.shared_vars:
            if axis in repeated and axis in differing and self._looks_at(loop, root):
                self.choices.ordered.add(id(var))
                raise Retry

    def _deal_in_order(self, loop: Parallel, target: Load) -> None:
        """The same, for a loop whose iterations are dealt."""
        may_need_order = loop not in self.choices.serial and self._looks_at(loop, target.buffer.root)
        if may_need_order and self._iterations().collide(target.indices, loop.vars, self.divergence):
            self._needs_order(loop)

    def _looks_at(self, loop: Parallel, root: Buffer) -> bool:
        return root in self.analysis.usage[loop].reads and not only_accumulates(loop.body, root)

    def _accumulate(
        self,
        buffer: Buffer,
        indices: Sequence[Value],
        name: str,
        value: Value,
        repeated: Sequence[Axis],
        meeting: Axes,
    ) -> None:
        emit, is_reducer = self.emit, buffer.root.reducer is not None
        self.check_vector_loops(indices)
        covered = union(*(index.axes for index in indices))
        across = [test for test in self.conditions if not set(test.axes) <= set(covered)]
        spare = [axis for axis in repeated if axis not in covered]
        if not is_reducer and not across and set(value.axes) <= set(covered):
            # In TileLang, iterations that all make the same update race to make it once.
            spare = []
        differing = union(value.axes, *(test.axes for test in self.conditions))
        is_scattered = (is_reducer or self.dealing) and any(isinstance(index, Tile) and index.axes for index in indices)
        overlapping = {*repeats_along(indices, covered), *meeting}
        collides = is_scattered or overlapping & set(covered if is_reducer else differing)
        value = emit.select(emit.all_of(across), value, emit.identity(name, value.dtype))
        value = emit.reduce(name, value, [axis for axis in union(spare, value.axes) if axis not in covered])
        outer, self.conditions = self.conditions, [test for test in self.conditions if test not in across]
        if collides:
            axes = union(covered, *(test.axes for test in self.conditions))
            self.update(name, "relaxed", buffer, indices, emit.cast(value, buffer.dtype), axes, used=False)
        else:
            old = emit.cast(self.read(buffer, indices), value.dtype)
            self.write(buffer, indices, emit.binary(name, old, value))
        self.conditions = outer

    def _effect(self, statement: Effect) -> None:
        emit, name = self.emit, statement.name
        if name == "unsupported":
            raise NotImplementedError(statement.text)
        if name == "sync_grid":
            raise NotImplementedError(
                f"a loop around T.sync_grid needs a constant count, no `break`, and at most {MOST_PHASES} barriers in "
                "all; a parallel one cannot keep a variable across it"
            )
        if name == "uniform":
            if self.shared_axes is not None or self.analysis.varies(statement.args):
                raise NotImplementedError(statement.text)
        elif name == "barrier":
            self._check_participants(statement)
            self.memory.ordering.barrier()
        elif name == "evaluate":
            [value] = statement.args
            if isinstance(value, Op) and value.name == "atomic":
                self.atomic(value, used=False)
            else:
                self.evaluate(value)
        elif name == "assert":
            self.builder.emit(
                {"assert": {"message": statement.text}}, [self.truth(self.evaluate(statement.args[0])).handle]
            )
        elif name == "assume":
            if not (promise := self.truth(self.evaluate(statement.args[0]))).axes:
                self.builder.emit("assume", [promise.handle])
        else:
            values = [self.evaluate(arg) for arg in statement.args]
            values = [emit.cast(v, FLOAT32) if v.dtype.is_float() and v.dtype.bits < 32 else v for v in values]
            signed = sum(value.dtype.is_int() << at for at, value in enumerate(values))
            self._print({"print": {"prefix": statement.text, "hex": False, "signed": signed}}, values)

    def _print(self, kind: Any, values: Sequence[Value]) -> None:
        emit, mask = self.emit, self.emit.all_of(self.conditions)
        axes = union(mask.axes, *(value.axes for value in values))
        if emit.constant(mask) == 1:
            self.builder.emit(kind, [emit.spread(value, axes) for value in values])
            return
        # The IR prints whole tiles, so a loop visits the elements.
        flat = emit.axis(math.prod(axis.extent for axis in axes))
        count = emit.number(flat.extent).handle
        [turn] = self.builder.open_region([("i32", [])], True)

        def pick(value: Value) -> int:
            elem, shape = element_name(value.dtype), [axis.extent for axis in axes]
            if not axes:
                return emit.tile(value).handle
            table = Tile(emit.reshape(emit.spread(value, axes), elem, shape, [flat.extent]), value.dtype, (flat,))
            return emit.gather(table, flat, Tile(turn, INT32)).handle

        test, *operands = map(pick, (mask, *values))
        arms = []
        for taken in (True, False):
            self.builder.open_region([], False)
            if taken:
                self.builder.emit(kind, operands)
            arms.append(self.builder.close_region([]))
        self.builder.emit("if", [test], [], arms)
        self.builder.emit({"for": {}}, [count], [], [self.builder.close_region([])])

    def _present(self) -> int:
        """The most threads that can be here."""

        def arrives(thread: int) -> bool:
            def known(var: Var) -> int:
                return {id(self.launch.thread): thread}[id(var)]

            for condition, taken in self.divergence:
                try:
                    if bool(host.evaluate(condition, known)) != taken:
                        return False
                except (LookupError, ArithmeticError):
                    continue
            return True

        return sum(map(arrives, range(self.thread.extent)))

    def _check_participants(self, barrier: Effect) -> None:
        """Threads that wait for others which are in a different branch would need to run out of step."""
        if self.divergence and barrier.args:
            expected = self.emit.constant(self.evaluate(barrier.args[0])) or 0
            if 0 < self._present() < expected:
                raise NotImplementedError(
                    "this T.sync_threads waits for threads in another branch, and kernelc has no manual warp roles"
                )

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

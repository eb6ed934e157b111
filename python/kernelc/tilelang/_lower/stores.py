"""Translates assignments to elements, which several threads or iterations may make to the same one."""

from __future__ import annotations

from collections.abc import Sequence

from .._trace.buffers import Buffer
from .._trace.expressions import Load, Var
from .._trace.statements import Parallel, Store
from .analysis import reads
from .collisions import Iterations
from .evaluator import Evaluator, Retry
from .updates import accumulation, only_accumulates
from .values import Axes, Axis, Tile, Value, is_plain, repeats_along, union


class Stores(Evaluator):
    #: The enclosing parallel loop whose iterations are dealt to the threads.
    dealing: Parallel | None = None
    #: The enclosing shared loops' variables, each with its loop and its axis.
    shared_vars: tuple[tuple[Parallel, Var, Axis], ...] = ()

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

"""Translates the statements that write no buffer: barriers, assertions, promises and printing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._trace.dtypes import FLOAT32, INT32
from .._trace.expressions import Op
from .._trace.statements import Effect
from .evaluator import Evaluator
from .phases import MOST_PHASES
from .values import Tile, Value, element_name, union


class Effects(Evaluator):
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

    def _check_participants(self, barrier: Effect) -> None:
        """Threads that wait for others which are in a different branch would need to run out of step."""
        if self.divergence and barrier.args:
            expected = self.emit.constant(self.evaluate(barrier.args[0])) or 0
            if 0 < self._present() < expected:
                raise NotImplementedError(
                    "this T.sync_threads waits for threads in another branch, and kernelc has no manual warp roles"
                )

"""Finds iterations of parallel loops that reach one element, by computing all their indices when compiling."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from .._trace.buffers import row_major
from .._trace.dtypes import int_range
from .._trace.expressions import FOLDS, Const, Load, Op, PrimExpr, Var, walk
from .._trace.statements import Launch
from .analysis import Analysis

#: The values that are tried for a run-time scalar in an index, as for `k` in `(i + k) // 3`.
_SAMPLES = (0, 1, 2, 3, 7)

_OPERATIONS: dict[str, Callable[..., int]] = {
    **FOLDS,
    "cast": int,
    "abs": abs,
    "select": lambda test, a, b: a if test else b,
}
#: The values of nodes, by id, in every iteration.
_Columns = dict[int, list[int]]


class Iterations:
    def __init__(self, extents: Sequence[tuple[Var, int]], analysis: Analysis, launch: Launch) -> None:
        self._extents, self._definitions = {id(var): size for var, size in extents if size > 1}, analysis.definitions
        self._thread, self._counters = launch.thread, analysis.counters | set(map(id, launch.program))

    def collide(
        self,
        indices: Sequence[PrimExpr],
        others: Sequence[PrimExpr] = (),
        conditions: Sequence[tuple[PrimExpr, bool]] = (),
        any_sizes: bool = False,
    ) -> bool:
        """Whether two iterations are found to have the same indices. Those that are read from memory never are.

        Only the loop variables that the arguments mention count, and only the iterations in which each condition may
        have the value that it is paired with. Other loops' variables and the program's indices are given some small
        values, and with `any_sizes` so are all other scalars.
        """
        if any(n is self._thread or (isinstance(n, Load) and n.buffer.space == "local") for n in self._nodes(indices)):
            return False
        moving = [self._moving_part(index) for index in indices if self._variables([index])]
        variables = self._variables([*moving, *others, *(test for test, _ in conditions)])
        if set(variables) <= set(map(id, moving)):
            return False
        shape = [self._extents[var] for var in variables]
        count = math.prod(shape)
        points = {
            var: [at // step % size for at in range(count)]
            for var, size, step in zip(variables, shape, row_major(shape), strict=True)
        }
        runs = [True] * count
        for test, arm in conditions:
            if (column := self._column(test, dict(points), count)) is not None:
                runs = [here and bool(holds) == arm for here, holds in zip(runs, column, strict=True)]
        scalars = {id(node) for node in self._nodes(moving) if self._is_scalar(node)}
        if not (any_sizes or scalars <= self._counters):
            return False
        for sample in _SAMPLES if scalars else _SAMPLES[:1]:
            known = points | {at: [sample if at in self._counters else max(sample, 1)] * count for at in scalars}
            columns = [column for index in moving if (column := self._column(index, known, count))]
            elements = list(itertools.compress(zip([0] * count, *columns, strict=True), runs))
            if len(columns) == len(moving) and len(set(elements)) < len(elements):
                return True
        return False

    def _is_scalar(self, node: PrimExpr) -> bool:
        """Whether it is a run-time value that the iterations share."""
        return isinstance(node, Var | Load) and id(node) not in self._definitions and not self._variables([node])

    def _nodes(self, values: Sequence[PrimExpr]) -> Iterator[PrimExpr]:
        pending, seen = list(values), set()
        while pending:
            for node in walk(pending.pop()):
                yield node
                if id(node) in self._definitions and id(node) not in seen:
                    seen.add(id(node))
                    pending.append(self._definitions[id(node)])

    def _variables(self, values: Sequence[PrimExpr]) -> list[int]:
        found = set(map(id, self._nodes(values)))
        return [var for var in self._extents if var in found]

    def _moving_part(self, index: PrimExpr, depth: int = 8) -> PrimExpr:
        """`index` without the terms that are the same in every iteration."""
        while id(index) in self._definitions:
            index = self._definitions[id(index)]
        if not (isinstance(index, Op) and index.name in ("add", "sub") and depth):
            return index
        parts = [self._moving_part(arg, depth - 1) for arg in index.args if self._variables([arg])]
        return parts[0] if len(parts) == 1 else Op(index.name, tuple(parts), index.dtype)

    def _column(self, value: PrimExpr, known: _Columns, count: int) -> list[int] | None:
        """`value` in each iteration, if it follows from what is `known`."""

        def column(node: PrimExpr) -> list[int]:
            if id(node) not in known:
                known[id(node)] = computed(node)
            return known[id(node)]

        def computed(node: PrimExpr) -> list[int]:
            if id(node) in self._definitions:
                return column(self._definitions[id(node)])
            if isinstance(node, Const):
                return [node.value] * count
            if not isinstance(node, Op) or any(part.dtype.is_float() for part in (node, *node.args)):
                raise LookupError
            return _applied(node, [column(arg) for arg in node.args])

        try:
            return column(value)
        except (LookupError, ZeroDivisionError):
            return None


def _applied(node: Op, args: Sequence[list[int]]) -> list[int]:
    if node.name in ("shl", "shr") and not 0 <= min(args[1]) <= max(args[1]) < node.dtype.bits:
        raise LookupError
    least, most = int_range(node.dtype)
    return [(number - least) % (most - least + 1) + least for number in map(_OPERATIONS[node.name], *args)]

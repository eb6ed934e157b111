"""What a rewritten function calls in place of Python's own assignments and control flow."""

from __future__ import annotations

import builtins
import copy
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, KeysView
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from numbers import Real
from typing import Any

from ...language._constexpr import tuple_like
from .bindings import Bindings
from .buffers import Buffer, Region
from .containers import Attributes, Items
from .dtypes import BOOL, dtype
from .expressions import Const, PrimExpr, Var, Vector, binary, cast, has_effect, is_pure, negation, plain, select
from .loops import Loop, ThreadLoop, counted
from .recorder import Recorder, Variable, is_unnamed
from .statements import Block, Effect, For, If, Launch, Let, While, descendants

Thunk = Callable[[], Any]


def _is_runtime(value: Any) -> bool:
    if isinstance(value, Buffer | Region | Vector):
        raise TypeError(f"a condition must be a scalar, not `{value}`")
    return isinstance(value, PrimExpr) and not isinstance(value, Const)


def _can_end(loop: While) -> bool:
    exits = (isinstance(s, Effect) and s.name in ("break", "return", "assert") for s in descendants(loop.body))
    return bool(loop.head) or not is_pure(loop.condition) or any(exits)


class Branch:
    """An `if`. Both arms are traced unless the condition is a Python value."""

    def __init__(self, recorder: Recorder, condition: Any) -> None:
        self.recorder = recorder
        self.statement = recorder.add(If(cast(condition, BOOL))) if _is_runtime(condition) else None
        self.known = self.statement is None and bool(condition)

    def may_be(self, taken: bool) -> bool:
        return self.statement is not None or self.known == taken

    def arm(self, taken: bool) -> AbstractContextManager[None]:
        if self.statement is None:
            return nullcontext()
        return self.recorder.inside(self.statement, self.statement.then if taken else self.statement.otherwise)


class Scope:
    """The names of one call of a traced function."""

    def __init__(self, recorder: Recorder, file: str, function: str) -> None:
        self.recorder, self.file, self.function = recorder, file, function
        self.depth = len(recorder.open)
        self.bindings = Bindings(recorder)
        #: For each enclosing loop: None if it is a run-time loop, or else how many blocks were open around it.
        self.loops: list[int | None] = []
        #: Gives a parameter the type that the body declares for it.
        self.declarations: dict[str, Callable[[Any], Any]] = {}

    def locate(self, line: int, column: int) -> None:
        self.recorder.places[-1] = (self.file, self.function, line, column)

    def read(self, name: str, value: Any) -> Any:
        return self.bindings.read(name, value)

    def freeze(self, value: Any, name: str = "") -> Any:
        """`value` as it is now, whatever is stored later."""
        if is_unnamed(value):
            return value
        if type(value) is list:
            # Its elements are read where they are used, but an atomic among them must run once.
            value[:] = map(self.once, value)
        if type(value) is dict:
            value.update({key: self.once(part) for key, part in value.items() if isinstance(part, PrimExpr)})
        if isinstance(value, PrimExpr):
            return plain(self.recorder.snapshot(value, name))
        if isinstance(value, Region):
            shape = (size if isinstance(size, int) else self.recorder.snapshot(size) for size in value.shape)
            return Region(value.buffer, tuple(map(self.recorder.snapshot, value.origin)), tuple(shape))
        if type(value) is tuple or (isinstance(value, tuple) and hasattr(value, "_make")):
            parts = tuple(map(self.freeze, value))
            return value if all(map(operator.is_, parts, value)) else tuple_like(value, parts)
        return value

    def once(self, key: Any) -> Any:
        """A value that is to be used more than once, as the indices of `x[key] += ...` are."""
        return self.recorder.once(key)

    def unpack(self, value: Any) -> Any:
        # A kernel with one grid axis gives one variable, which can also be unpacked.
        return (value,) if isinstance(value, Var) else tuple(map(self.freeze, value))

    def bind(self, name: str, value: Any) -> Any:
        variable = self.bindings.latest(name)
        if isinstance(variable, Variable) and isinstance(value, PrimExpr | Real) and not is_unnamed(value):
            self.recorder.store(variable, value)
            return variable
        return self.rebind(name, value)

    def bind_item(self, name: str, value: Any) -> Any:
        """For the target of a `for`."""
        return self.rebind(name, value, is_loop_variable=self.loops[-1] is None)

    def rebind(self, name: str, value: Any, is_loop_variable: bool = False) -> Any:
        value = self.freeze(value.index if isinstance(value, ThreadLoop) else value, name)
        if isinstance(value, Variable):
            # A list may hold it too, and give it to other names.
            value = copy.copy(value)
            value.named = True
        named = value.buffer if isinstance(value, Variable) else value
        if isinstance(named, Buffer | Var) and not named.name:
            named.name = name
        self.bindings.assign(name, value, is_loop_variable)
        return value

    def share(self, name: str, value: Thunk) -> None:
        """For `nonlocal`: assigning to an enclosing function's variable stores."""
        with suppress(NameError):
            if isinstance(variable := value(), Variable):
                self.bindings.assign(name, variable)

    def items(self, holder: Any, text: str) -> Any:
        return Items(self.recorder, text, holder) if isinstance(holder, list | dict) else holder

    def attributes(self, holder: Any, text: str) -> Items:
        return Items(self.recorder, text, Attributes(holder))

    def annotated(self, value: Any, annotation: Thunk) -> Any:
        if not isinstance(value, PrimExpr | Real) or is_unnamed(value):
            return value
        try:
            type = annotation()
        except NameError:
            # Python does not evaluate such annotations, so they may name what only a type checker imports.
            return value
        return cast(value, type) if isinstance(type, dtype) else value

    def awaits_type(self, name: str) -> bool:
        return name in self.declarations

    def declare(self, name: str, annotation: Thunk) -> Any:
        return self.declarations[name](annotation())

    def discard(self, value: Any) -> None:
        if isinstance(value, PrimExpr) and has_effect(value):
            for lane in value.args if isinstance(value, Vector) else [value]:
                self.recorder.add(Effect("evaluate", (lane,)))

    def check(self, condition: Any, message: Thunk) -> None:
        if _is_runtime(condition):
            self.recorder.add(Effect("assert", (cast(condition, BOOL),), str(message())))
        elif not condition:
            raise AssertionError(message())

    def result(self, value: Any) -> Any:
        if any(not isinstance(owner, Launch | None) for owner, _ in self.recorder.open[self.depth :]):
            raise NotImplementedError("`return` cannot be inside a run-time loop or branch")
        return value

    def branch(self, condition: Any) -> Branch:
        return Branch(self.recorder, condition)

    def matched(self, subject: Any) -> Any:
        if isinstance(subject, PrimExpr) and _is_runtime(subject):
            raise NotImplementedError("`match` takes a Python value: test a run-time one with `if`")
        return subject

    def chain(self) -> ExitStack:
        return ExitStack()

    def range(self, function: Any, *args: Any) -> Any:
        if function is not builtins.range or self.recorder.launch is None:
            return function(*args)
        if not 1 <= len(args) <= 3:
            raise TypeError(f"range takes 1 to 3 arguments, not {len(args)}")
        start, stop, step = (*args, None, None)[:3]
        return counted(start, stop, step)

    @contextmanager
    def _looping(self, at_runtime: bool) -> Iterator[None]:
        self.loops.append(None if at_runtime else len(self.recorder.open))
        try:
            yield
        finally:
            self.loops.pop()

    @contextmanager
    def loop(self, source: Any) -> Iterator[Iterable[Any]]:
        with self._looping(isinstance(source, Loop)):
            if isinstance(source, Loop):
                with source as variables:
                    yield (variables,)
            else:
                yield source

    @contextmanager
    def repeat(self, test: Thunk, endless: bool) -> Iterator[Iterable[Any]]:
        head: Block = []
        with self.recorder.inside(None, head):
            condition = test()
        if endless or _is_runtime(condition):
            loop = self.recorder.add(While(cast(condition, BOOL), head))
            with self._looping(True), self.recorder.inside(loop, loop.body):
                yield (None,)
            if not _can_end(loop) and not self.recorder.is_preliminary:
                self.recorder.places[-1] = loop.trace[-1]
                raise ValueError("this `while` would never end: a variable that changes is made with T.alloc_var")
            return

        def turns(holds: Any) -> Iterator[None]:
            for _ in builtins.range(1 << 16):
                if not holds:
                    return
                yield None
                holds = test()
            raise ValueError("this `while` runs while tracing and does not end: its condition has no T.alloc_var")

        self.recorder.open[-1][1].extend(head)
        with self._looping(False):
            yield turns(condition)

    def loop_else(self) -> None:
        if self.loops[-1] is None:
            raise NotImplementedError("a run-time loop cannot have an `else`")

    def jump(self, name: str) -> bool:
        """Whether Python itself is to `break` or `continue`."""
        if self.loops[-1] is None:
            self.recorder.add(Effect(name))
            return False
        if any(isinstance(owner, If | For | While) for owner, _ in self.recorder.open[self.loops[-1] :]):
            raise NotImplementedError(f"a loop over a Python sequence cannot `{name}` on a run-time condition")
        return True

    def _lazily(self, arm: Thunk) -> Any:
        """An operand that is evaluated only if needed, so it must not record any effect."""
        block = self.recorder.open[-1][1]
        before = len(block)
        value = arm()
        for statement in block[before:]:
            if not isinstance(statement, Let) or has_effect(statement.value):
                raise NotImplementedError("a macro with effects cannot be an operand of a run-time `and`, `or` or `if`")
        return value

    def both(self, first: Any, rest: Thunk) -> Any:
        if not _is_runtime(first):
            return first and rest()
        second = cast(self._lazily(rest), BOOL)
        return select(first, second, False) if has_effect(second) else binary("and", cast(first, BOOL), second)

    def either(self, first: Any, rest: Thunk) -> Any:
        if not isinstance(first, PrimExpr) or not _is_runtime(first):
            return first or rest()
        second = cast(self._lazily(rest), BOOL)
        return select(first, True, second) if has_effect(second) else binary("or", cast(first, BOOL), second)

    def negate(self, value: Any) -> Any:
        return negation(value) if _is_runtime(value) else not value

    def contains(self, value: Any, members: Any) -> Any:
        is_listed = isinstance(members, tuple | list | set | frozenset | dict | KeysView)
        if is_listed or (isinstance(members, range) and isinstance(value, PrimExpr)):
            everything = (value, *members)
            if all(isinstance(part, PrimExpr | Real) for part in everything) and any(map(_is_runtime, everything)):
                return functools.reduce(operator.or_, (binary("eq", value, member) for member in members), False)
        return value in members

    def choose(self, condition: Any, if_true: Thunk, if_false: Thunk) -> Any:
        if not _is_runtime(condition):
            return if_true() if condition else if_false()
        return select(condition, self._lazily(if_true), self._lazily(if_false))

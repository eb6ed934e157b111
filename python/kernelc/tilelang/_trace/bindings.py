"""What each name holds. Tracing runs both arms of a branch and a loop's body once, so Python's own variable has
whatever was assigned last, even where the kernel may not have run that assignment."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from numbers import Real
from typing import Any, NamedTuple

from .expressions import Const, Size
from .recorder import Recorder, Variable
from .statements import Block, For, If, Launch, Statement, While

_ADVICE = "a variable that changes is made with T.alloc_var"

#: The loops' bodies and branches' arms around a statement, outermost first, each with its owner.
_Path = tuple[tuple[Statement, Block], ...]


class _Binding(NamedTuple):
    value: Any
    path: _Path
    #: A run-time loop's own variable hides the name's earlier value only inside that loop.
    is_loop_variable: bool


def is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(map(is_same, a, b))
    if isinstance(a, Const | Size):
        return a.dtype is b.dtype and repr(a) == repr(b)
    return isinstance(a, Real | str) and a == b


def _is_within(inner: _Path, outer: _Path) -> bool:
    return not outer or (len(inner) >= len(outer) and inner[len(outer) - 1][1] is outer[-1][1])


def _are_in_opposite_arms(a: _Path, b: _Path) -> bool:
    pairs = zip(a, b, strict=False)
    return any(
        isinstance(owner, If) and owner is other and arm is not theirs for (owner, arm), (other, theirs) in pairs
    )


class Bindings:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        #: For each name, the assignments that no later one is sure to have replaced, oldest first.
        self._assignments: dict[str, list[_Binding]] = {}
        #: For each name, the assignment that was last read, and where.
        self._last_read: dict[str, tuple[_Binding, _Path]] = {}

    def _here(self) -> _Path:
        return tuple((owner, block) for owner, block in self._recorder.open if owner and not isinstance(owner, Launch))

    def _reaching(self, name: str, here: _Path) -> Iterator[_Binding]:
        """The assignments that may be the latest when the kernel gets here, newest first."""
        for binding in reversed(self._assignments.get(name, [])):
            if _is_within(here, binding.path):
                yield binding
                return
            if not binding.is_loop_variable and not _are_in_opposite_arms(here, binding.path):
                yield binding

    def latest(self, name: str) -> Any:
        return next((binding.value for binding in self._reaching(name, self._here())), None)

    def read(self, name: str, last_assigned: Any) -> Any:
        """The name's value, which must not depend on the path that the kernel took."""
        here = self._here()
        reaching = list(self._reaching(name, here))
        # A nested function may have assigned it since.
        if not reaching or self._assignments[name][-1].value is not last_assigned:
            if reaching and isinstance(reaching[0].value, Variable) and not isinstance(last_assigned, Variable):
                raise NameError(f"a plain function assigned `{name}`, which does not store to it: make that a T.macro")
            return last_assigned
        first = reaching[0].value
        if not all(is_same(first, other.value) for other in reaching) and not self._recorder.is_preliminary:
            raise NameError(
                f"`{name}` was assigned inside a run-time loop or branch, so it has no value here: {_ADVICE}"
            )
        self._last_read[name] = reaching[0], here
        return first

    def assign(self, name: str, value: Any, is_loop_variable: bool = False) -> None:
        here = self._here()
        old = next(self._reaching(name, here), None)
        if old and not is_loop_variable and self._looks_carried(name, old, here) and not is_same(value, old.value):
            file, _, line, _ = self._recorder.places[-1]
            warnings.warn_explicit(f"the next iteration will not see this `{name}`: {_ADVICE}", UserWarning, file, line)
        assignments = self._assignments.setdefault(name, [])
        while assignments and _is_within(assignments[-1].path, here):
            assignments.pop()
        assignments.append(_Binding(value, here, is_loop_variable))

    def _looks_carried(self, name: str, old: _Binding, here: _Path) -> bool:
        """Whether a serial loop that is still open has read the value that the name had before it."""
        read, there = self._last_read.get(name, (None, ()))
        loops = (
            owner
            for (owner, _), (still, _) in zip(there, here, strict=False)
            if owner is still and isinstance(owner, For | While)
        )
        return read is old and any(all(loop is not owner for owner, _ in old.path) for loop in loops)

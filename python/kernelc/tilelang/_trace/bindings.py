"""Which names have one value. Tracing runs both arms of a branch and a loop's body once, so Python's own variable
holds whatever was assigned last, even where the kernel may not have run that assignment."""

from __future__ import annotations

import warnings
from numbers import Real
from typing import Any, NamedTuple

from .expressions import Const, Size
from .recorder import Recorder
from .statements import Block, For, Launch, Statement, While


class _Binding(NamedTuple):
    value: Any
    #: The loops' bodies and branches' arms around the assignment, outermost first.
    blocks: tuple[Block, ...]


def _is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(map(_is_same, a, b))
    if isinstance(a, Const | Size):
        return a.dtype is b.dtype and repr(a) == repr(b)
    return isinstance(a, Real | str) and a == b


def _is_within(inner: tuple[Block, ...], outer: tuple[Block, ...]) -> bool:
    return not outer or (len(inner) >= len(outer) and inner[len(outer) - 1] is outer[-1])


class Bindings:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        #: For each name, the assignments that no later one is sure to have replaced, oldest first.
        self._reaching: dict[str, list[_Binding]] = {}
        #: For each name, what was open where it was last read.
        self._last_read: dict[str, list[tuple[Statement | None, Block]]] = {}

    def _blocks(self) -> tuple[Block, ...]:
        return tuple(block for owner, block in self._recorder.open if not isinstance(owner, Launch | None))

    def assign(self, name: str, value: Any) -> None:
        blocks, reaching = self._blocks(), self._reaching.setdefault(name, [])
        if reaching and self._looks_carried(name, reaching[-1]) and not _is_same(value, reaching[-1].value):
            file, _, line, _ = self._recorder.places[-1]
            advice = "a variable that changes is made with T.alloc_var"
            warnings.warn_explicit(f"the next iteration will not see this `{name}`: {advice}", UserWarning, file, line)
        while reaching and _is_within(reaching[-1].blocks, blocks):
            reaching.pop()
        reaching.append(_Binding(value, blocks))

    def _looks_carried(self, name: str, old: _Binding) -> bool:
        """Whether a serial loop that is still open has read the value that the name had before it."""
        return any(
            isinstance(owner, For | While) and owner is still and not any(block is outer for outer in old.blocks)
            for (owner, block), (still, _) in zip(self._last_read.get(name, ()), self._recorder.open, strict=False)
        )

    def read(self, name: str) -> None:
        if self._is_ambiguous(name) and not self._recorder.is_preliminary:
            raise NameError(
                f"`{name}` was assigned inside a run-time loop or branch, so it has no value here: "
                "a variable that changes is made with T.alloc_var"
            )
        self._last_read[name] = list(self._recorder.open)

    def _is_ambiguous(self, name: str) -> bool:
        """Whether its value here depends on the path that the kernel took."""
        reaching = self._reaching.get(name, [])
        if len(reaching) < 2:
            return False
        here = self._blocks()
        for value, blocks in reversed(reaching):
            if not _is_same(value, reaching[-1].value):
                return True
            if _is_within(here, blocks):
                break
        return False

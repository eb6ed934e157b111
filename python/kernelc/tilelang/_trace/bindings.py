"""Which names have one value. Tracing runs both arms of a branch and a loop's body once, so Python's own variable
holds whatever was assigned last, even where the kernel may not have run that assignment."""

from __future__ import annotations

from numbers import Real
from typing import Any, NamedTuple

from .expressions import Const, Size
from .recorder import Recorder
from .statements import Block, Launch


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

    def _blocks(self) -> tuple[Block, ...]:
        return tuple(block for owner, block in self._recorder.open if not isinstance(owner, Launch | None))

    def assign(self, name: str, value: Any) -> None:
        blocks, reaching = self._blocks(), self._reaching.setdefault(name, [])
        while reaching and _is_within(reaching[-1].blocks, blocks):
            reaching.pop()
        reaching.append(_Binding(value, blocks))

    def is_ambiguous(self, name: str) -> bool:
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

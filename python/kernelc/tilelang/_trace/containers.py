"""Assignments to an item of a Python list or dict, or to an attribute, which follow the rules of those to a name."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from numbers import Real
from typing import Any, NoReturn

from .bindings import is_same
from .buffers import Buffer, Region
from .expressions import PrimExpr, Var, expression
from .recorder import Recorder, Variable, is_unnamed


class _Unknown:
    """Replaces a buffer or a tuple that depends on the path that the kernel took."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __getitem__(self, *_: Any) -> NoReturn:
        raise NameError(f"`{self._text}` was assigned inside a run-time loop or branch, so it has no value here")

    __setitem__ = __len__ = __eq__ = __getitem__

    def __repr__(self) -> str:
        return f"`{self._text}`, which was assigned inside a run-time loop or branch"


def _assign(traced: Recorder, text: str, get: Callable[[], Any], put: Callable[[Any], None], value: Any) -> None:
    try:
        old = get()
    except (LookupError, AttributeError):
        old = None
    is_scalar = isinstance(value, PrimExpr | Real)
    if is_scalar and isinstance(old, Variable) and is_unnamed(old) and not is_unnamed(value):
        traced.store(old, value)
        return
    put(traced.once(value) if is_scalar else value)
    if is_scalar and isinstance(old, PrimExpr | Real) and not is_same(old, value):
        # The kernel may not run this assignment, or may repeat it. A variable that has no value cannot be compiled.
        traced.after_region(lambda: put(Var(text, expression(value).dtype)))
    elif (
        isinstance(value, Buffer | Region | tuple)
        and isinstance(old, type(value) | _Unknown)
        and not is_same(old, value)
    ):
        traced.after_region(lambda: put(_Unknown(text)))


class Items:
    """Stands for a list or dict on the left of an assignment, which `text` spells."""

    def __init__(self, traced: Recorder, text: str, holder: Any) -> None:
        self._assign, self._holder = functools.partial(_assign, traced, text), holder

    def __getitem__(self, key: Any) -> Any:
        return self._holder[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._assign(lambda: self._holder[key], functools.partial(operator.setitem, self._holder, key), value)


class Attributes:
    """Stands for any object on the left of an assignment. Its items are that object's attributes."""

    def __init__(self, holder: Any) -> None:
        self._holder = holder

    def __getitem__(self, name: str) -> Any:
        return getattr(self._holder, name)

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self._holder, name, value)

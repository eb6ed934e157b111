"""`breakpoint()` and `print` in checked mode, where a running kernel hands its values to Python."""

from __future__ import annotations

import builtins
import functools
import importlib.util
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ._constexpr import tuple_like
from ._session import current
from ._tensor import emit_effect, tensor


class _Stop(NamedTuple):
    values: tuple[Any, ...]
    action: Callable[[tuple[int, ...], tuple[Any, ...]], None]
    """Takes the program's ids, and the values with arrays in place of their tensors."""

    def reach(self, program: tuple[int, ...], elements: list[list[Any]]) -> None:
        self.action(program, _filled(self.values, iter(elements)))


stops: list[_Stop] = []
"""Indexed by the number in an `inspect` op."""
_stops_lock = threading.Lock()


def _stop(values: tuple[Any, ...], action: Callable[[tuple[int, ...], tuple[Any, ...]], None]) -> None:
    with _stops_lock:
        number = len(stops)
        stops.append(_Stop(values, action))
    emit_effect({"inspect": number}, list(_tensors(values)))


def _tensors(value: Any) -> Iterator[tensor]:
    if isinstance(value, tensor):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from _tensors(item)


def _filled(value: Any, elements: Iterator[list[Any]]) -> Any:
    if isinstance(value, tuple):
        return tuple_like(value, [_filled(item, elements) for item in value])
    return _array(value, next(elements)) if isinstance(value, tensor) else value


def _array(like: tensor, elements: list[Any]) -> Any:
    """A number for a scalar. For a tile, a NumPy array, or nested lists where there is no NumPy."""
    ty = like.dtype
    if ty.is_floating():
        name = f"float{max(ty.primitive_bitwidth, 32)}"
    elif ty.is_ptr():
        name = "uint64"
    elif ty.int_bitwidth == 1:
        name, elements = "bool", list(map(bool, elements))
    else:
        name, largest = str(ty), ty.get_int_max_value()
        elements = [bits - (1 << ty.int_bitwidth) if bits > largest else bits for bits in elements]
    if like.shape and importlib.util.find_spec("numpy"):
        return importlib.import_module("numpy").array(elements, name).reshape(like.shape)
    for extent in reversed(like.shape):
        elements = [elements[start : start + extent] for start in range(0, len(elements), extent)]
    return elements[0]


def print_values(*values: Any, **options: Any) -> None:
    """Python's own `print`, each time that a program gets here."""
    _stop(values, lambda _, filled: print(*filled, **options))


def pause(variables: dict[str, Any]) -> None:
    """Python's own `breakpoint()`, in a frame that has the kernel's line and variables."""
    file, function, line, _ = current().builder.trace()[-1]
    code = compile("\n" * (line - 1) + "__breakpoint__()", file, "exec").replace(co_name=function)
    _stop(tuple(variables.values()), functools.partial(_enter, code, list(variables)))


def _enter(code: Any, names: list[str], program: tuple[int, ...], values: tuple[Any, ...]) -> None:
    exec(code, {"__breakpoint__": builtins.breakpoint, "program_id": program}, dict(zip(names, values, strict=True)))

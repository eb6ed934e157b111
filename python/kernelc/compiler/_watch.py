"""Finds the variables that a kernel was built from, so that a launch can notice when one has been rebound."""

from collections.abc import Iterable, Iterator
from types import CellType, FunctionType, ModuleType
from typing import Any

from ..language import constexpr, dtype
from ..language._dependencies import _names_in, is_library
from ..language._source import ConstexprFunction, JITCallable
from ._build import Group

Watch = tuple[dict[str, Any] | CellType, str | None, Any]
"""A namespace and a name in it, or a closure's cell; and the value there."""

_READABLE = (constexpr, dtype, JITCallable, FunctionType, type, int, float, str, tuple, type(None))


def watched(roots: Iterable[Any]) -> list[Watch]:
    """Covers the source and outer variables of every function that `roots` lead to."""
    watches: dict[tuple[int, str | None], Watch] = {}
    pending, seen = list(roots), {}
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, constexpr | Group):
            pending.append(value.value if isinstance(value, constexpr) else value.members)
        elif isinstance(value, tuple | list):
            pending.extend(value)
        elif isinstance(value, ConstexprFunction):
            pending.append(value.fn)
        elif isinstance(value, JITCallable | FunctionType) and not _is_ours(value.__module__):
            for watch in _watches_of(value):
                watches[id(watch[0]), watch[1]] = watch
                pending.append(watch[2])
    return list(watches.values())


def _watches_of(function: JITCallable | FunctionType) -> Iterator[Watch]:
    if isinstance(function, JITCallable):
        yield vars(function), "_src", function._src
        plain, paths = function.fn, _paths_read(function)
    else:
        plain, paths = function, {(name,) for name in (*function.__code__.co_names, *function.__code__.co_freevars)}
    cells = dict(zip(plain.__code__.co_freevars, plain.__closure__ or (), strict=True))
    for name, *attributes in paths:
        watch: Watch
        if name in cells and cells[name] != CellType():
            watch = cells[name], None, cells[name].cell_contents
        elif name in plain.__globals__:
            watch = plain.__globals__, name, plain.__globals__[name]
        else:
            continue
        for attribute in attributes:
            module = watch[2]
            if not isinstance(module, ModuleType) or _is_ours(module.__name__) or attribute not in vars(module):
                break
            watch = vars(module), attribute, vars(module)[attribute]
        if isinstance(watch[2], _READABLE) and not (isinstance(watch[2], FunctionType) and is_library(watch[2])):
            yield watch


def _is_ours(module: str | None) -> bool:
    return str(module).partition(".")[0] in ("kernelc", "triton")


def _paths_read(function: JITCallable) -> set[tuple[str, ...]]:
    """A script's variables often have the names of its kernel's own, which are left out."""
    definition, paths = vars(function).get("_paths_read", (None, None))
    if definition is not function._definition:
        paths, assigned = _names_in(function)
        paths = {path for path in paths if path[0] not in assigned}
        vars(function)["_paths_read"] = function._definition, paths
    return paths

"""Finds the variables that a kernel was built from, so that a launch can notice when one has been rebound.

Compile-time code is Python, so this goes by names. A module, class, object or dict that the kernel leads to is watched
under each attribute name and string that occurs in any function that it leads to.
"""

import functools
import sys
from collections.abc import Iterable
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from ..language import constexpr
from ..language._dependencies import _names_in, _nested_code
from ..language._source import ConstexprFunction, JITCallable
from ._build import Group

Watch = tuple[Any, str, Any]
"""A dict and a key, or another object and the name of an attribute; and the value there."""

_OURS = {"kernelc", "triton"}
# Their own variables are state that changes as a program runs, and none of a kernel's business.
_LIBRARIES = {*_OURS, "torch", "numpy", *sys.stdlib_module_names}
# Python reads these without their being named.
_IMPLIED = {"__init__", "__post_init__", "__call__", "__getitem__", "__wrapped__"}
_MISSING = object()


class _Reads(NamedTuple):
    variables: set[str]
    members: set[str]


def watched(roots: Iterable[Any]) -> list[Watch]:
    """Covers the source and outer variables of every function that `roots` lead to."""
    search = _Search(list(roots))
    while search.pending:
        search.visit_pending()
        search.look_up_members()
    return list(search.watches.values())


class _Search:
    def __init__(self, pending: list[Any]) -> None:
        self.pending = pending
        self.watches: dict[tuple[int, str], Watch] = {}
        # Holding each object keeps its id from being reused.
        self._seen: dict[int, Any] = {}
        self._namespaces: list[Any] = []
        self._members = set(_IMPLIED)

    def visit_pending(self) -> None:
        while self.pending:
            value = self.pending.pop()
            if id(value) not in self._seen:
                self._seen[id(value)] = value
                self._visit(value)

    def look_up_members(self) -> None:
        for holder in self._namespaces:
            if isinstance(holder, type):
                self._look_up_in_class(holder)
                continue
            names = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
            for name in self._members.intersection(names):
                self._watch(names, name, names[name])

    def _look_up_in_class(self, cls: type) -> None:
        for base in (base for base in cls.__mro__ if not _is_library(base.__module__)):
            for name in self._members.intersection(vars(base)):
                if id(member := vars(base)[name]) not in self._seen:
                    self.pending.append(member)
                # A class method is a new object each time, and so would always seem rebound.
                if (value := getattr(cls, name, _MISSING)) is not _MISSING and value is getattr(cls, name):
                    self._watch(cls, name, value)

    def _watch(self, holder: Any, name: str, value: Any) -> None:
        if (id(holder), name) not in self.watches:
            self.watches[id(holder), name] = holder, name, value
            self.pending.append(value)

    def _visit(self, value: Any) -> None:
        if isinstance(value, JITCallable | FunctionType) and not isinstance(value, ConstexprFunction):
            self._visit_function(value)
        elif isinstance(value, constexpr):
            self.pending.append(value.value)
        elif isinstance(value, Group):
            self.pending.append(value.members)
        elif isinstance(value, ConstexprFunction):
            self.pending.append(value.fn)
        elif isinstance(value, staticmethod | classmethod | MethodType):
            self.pending += value.__func__, getattr(value, "__self__", None)
        elif isinstance(value, property):
            self.pending.append(value.fget)
        elif isinstance(value, functools.partial):
            self.pending += value.func, value.args, value.keywords
        elif isinstance(value, ModuleType | type):
            if not _is_library(value.__name__ if isinstance(value, ModuleType) else value.__module__):
                self._namespaces.append(value)
        else:
            self._visit_data(value)

    def _visit_data(self, value: Any) -> None:
        kind = type(value)
        if isinstance(value, tuple | list | dict):
            self.pending += value.values() if isinstance(value, dict) else value
        # A wrapper such as `functools.cache`'s is of a library's type, but leads to the user's function.
        is_wrapper = callable(value) and "__wrapped__" in getattr(value, "__dict__", ())
        if isinstance(value, dict | SimpleNamespace) or is_wrapper or not _is_library(kind.__module__):
            self._namespaces.append(value)
            self.pending.append(kind)

    def _visit_function(self, function: JITCallable | FunctionType) -> None:
        if _is_library(function.__module__, _OURS if isinstance(function, JITCallable) else _LIBRARIES):
            return
        if isinstance(function, JITCallable):
            self._watch(vars(function), "_src", function._src)
            plain, reads = function.fn, _reads_of_text(function)
        else:
            plain, reads = function, _reads_of_code(function)
        self._members |= reads.members
        self.pending += plain.__defaults__, tuple((plain.__kwdefaults__ or {}).values())
        cells = dict(zip(plain.__code__.co_freevars, plain.__closure__ or (), strict=True))
        for name in reads.variables:
            if name in cells and cells[name] != CellType():
                self._watch(cells[name], "cell_contents", cells[name].cell_contents)
            elif name in plain.__globals__:
                self._watch(plain.__globals__, name, plain.__globals__[name])


def _is_library(module: str | None, packages: set[str] = _LIBRARIES) -> bool:
    return str(module).partition(".")[0] in packages


def _reads_of_text(function: JITCallable) -> _Reads:
    """A script's variables often have the names of its kernel's own, which are left out."""
    import ast

    definition, reads = vars(function).get("_reads", (None, None))
    if definition is not function._definition:
        paths, assigned = _names_in(function)
        nodes = [node for statement in function._definition.body for node in ast.walk(statement)]
        members = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        members |= {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
        reads = _Reads({path[0] for path in paths} - assigned, members)
        vars(function)["_reads"] = function._definition, reads
    return reads


def _reads_of_code(function: FunctionType) -> _Reads:
    import dis

    reads = _Reads(set(function.__code__.co_freevars), set())
    for code in _nested_code(function.__code__):
        for instruction in dis.get_instructions(code):
            if instruction.opname == "LOAD_GLOBAL":
                reads.variables.add(instruction.argval)
            elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_CONST") and type(instruction.argval) is str:
                reads.members.add(instruction.argval)
    return reads

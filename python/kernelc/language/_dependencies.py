"""What a kernel's code depends on besides its arguments: its text, its callees and the globals that they read."""

from __future__ import annotations

import enum
import sys
import types
from collections.abc import Iterator
from typing import Any

from ._constexpr import constexpr
from ._source import ConstexprFunction, JITCallable
from ._types import dtype

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, type(...))


def digest(function: JITCallable) -> tuple[str, dict[tuple[str, int], tuple[Any, dict[str, Any]]]]:
    """The function's cache key, and the module-level values that went into it."""
    import hashlib

    survey = _Survey()
    return hashlib.sha256(survey.describe(function).encode(errors="surrogatepass")).hexdigest(), survey.used


def fingerprint(value: Any) -> str:
    """Text that is the same, in any process, for compile-time values that give the same code."""
    return value.cache_key if isinstance(value, JITCallable) else _Survey().describe(value)


def is_library(value: Any) -> bool:
    """Whether a function or class belongs to kernelc or to Python, so that its name says what it does."""
    package = str(getattr(value, "__module__", "")).partition(".")[0]
    return package in ("kernelc", "triton") or package in sys.stdlib_module_names


class _Survey:
    def __init__(self) -> None:
        self.used: dict[tuple[str, int], tuple[Any, dict[str, Any]]] = {}
        # Holding each object keeps its id from being reused.
        self._seen: dict[int, tuple[int, Any]] = {}

    def describe(self, value: Any) -> str:
        if isinstance(value, constexpr):
            return self.describe(value.value)
        if isinstance(value, enum.Enum):
            return f"{type(value).__qualname__}.{value.name}={self.describe(value.value)}"
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, dtype):
            return value.name
        if isinstance(value, types.ModuleType):
            return f"module {value.__name__}"
        if isinstance(value, tuple) and type(value) is tuple:
            return f"({','.join(map(self.describe, value))})"
        if id(value) in self._seen:
            return f"#{self._seen[id(value)][0]}"
        self._seen[id(value)] = len(self._seen), value
        return self._describe_once(value)

    def _describe_once(self, value: Any) -> str:
        if isinstance(value, ConstexprFunction):
            return self.describe(value.fn)
        if isinstance(value, JITCallable):
            return self._kernel(value)
        if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType) and is_library(value):
            return f"{value.__module__}.{value.__qualname__}"
        if isinstance(value, types.FunctionType):
            return self._python_function(value)
        if isinstance(value, type):
            members = {name: member for name, member in vars(value).items() if not name.startswith("__")}
            members["__init__"] = vars(value).get("__init__")
            return f"class {value.__qualname__}{self.describe((value.__bases__, members))}"
        if isinstance(value, tuple | list):
            return self.describe((type(value), tuple(value)))
        if isinstance(value, dict):
            return self.describe(tuple(value.items()))
        if isinstance(value, set | frozenset):
            return f"{{{','.join(sorted(map(fingerprint, value)))}}}"
        if isinstance(value, types.MethodType):
            return self.describe((value.__func__, value.__self__))
        if isinstance(value, staticmethod | classmethod | property):
            return self.describe(value.fget if isinstance(value, property) else value.__func__)
        if type(value).__repr__ is object.__repr__:
            slots = {name: getattr(value, name, None) for name in getattr(value, "__slots__", ())}
            return self.describe((type(value), getattr(value, "__dict__", slots)))
        return f"{type(value).__qualname__} {value!r} {self.describe(getattr(value, '__dict__', None))}"

    def _kernel(self, function: JITCallable) -> str:
        captured = function._captured()
        parts = [function.src, function.file, str(function._position), self._defaults(function.fn)]
        paths, assigned = _names_in(function)
        for name, *attributes in sorted(paths):
            scope = captured if name in captured else function.__globals__
            if name not in scope:
                continue
            value = scope[name]
            is_marked = isinstance(value, constexpr | dtype | JITCallable)
            # A script's variables often have the names of its kernels' variables.
            if name in assigned and not is_marked and not isinstance(value, types.ModuleType):
                continue
            if is_marked and scope is not captured:
                self.used[name, id(scope)] = value, scope
            while attributes and isinstance(value, types.ModuleType):
                value = getattr(value, attributes.pop(0), None)
            parts.append(f"{name}={self.describe(value)}")
        return "\0".join(parts)

    def _defaults(self, function: Any) -> str:
        return self.describe((function.__defaults__, function.__kwdefaults__))

    def _python_function(self, function: types.FunctionType) -> str:
        parts = [self._defaults(function)]
        for code in _nested_code(function.__code__):
            constants = tuple(constant for constant in code.co_consts if not isinstance(constant, types.CodeType))
            parts.append(self.describe((code.co_code, code.co_names, constants)))
            for name in code.co_names:
                value = function.__globals__.get(name)
                parts.append(self.describe(value))
                if isinstance(value, types.ModuleType) and value.__name__.partition(".")[0] != "kernelc":
                    parts += [self.describe(vars(value).get(attribute)) for attribute in code.co_names]
        for cell in function.__closure__ or ():
            parts.append("" if cell == types.CellType() else self.describe(cell.cell_contents))
        return "\0".join(parts)


def _nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested_code(constant)


def _names_in(function: JITCallable) -> tuple[set[tuple[str, ...]], set[str]]:
    """The dotted names that the body reads, except from parameters, and the names that it assigns."""
    import ast

    definition = function._definition
    parameters = {node.arg for node in ast.walk(definition.args) if isinstance(node, ast.arg)}
    paths: set[tuple[str, ...]] = set()
    assigned: set[str] = set()
    pending: list[ast.AST] = list(definition.body)
    while pending:
        node, attributes = pending.pop(), []
        while isinstance(node, ast.Attribute):
            attributes.append(node.attr)
            node = node.value
        if not isinstance(node, ast.Name):
            pending.extend(ast.iter_child_nodes(node))
        elif not isinstance(node.ctx, ast.Load):
            assigned.add(node.id)
        elif node.id not in parameters:
            paths.add((node.id, *reversed(attributes)))
    return paths, assigned

"""What Triton's language tells the walker: how values are looked up, called, tested and carried."""

from __future__ import annotations

import functools
import os
import types
from collections.abc import Mapping
from typing import Any

from .. import _native
from . import _builtins, _inspection, _loops, _structure
from ._arithmetic import PropagateNan, where
from ._constexpr import constexpr, tuple_like, unwrap
from ._convert import as_tensor, cast, convert, is_number, reshaped, to_tensor
from ._debugging import device_assert
from ._dependencies import is_library
from ._session import COMPILER_KEYWORDS, is_builtin
from ._source import ConstexprFunction, JITCallable
from ._tensor import tensor
from ._types import dtype, int1

MAX_CALL_DEPTH = 64
MAX_CALLS = 16_384


class _Method:
    """A `@jit` method of an aggregate, with its instance."""

    def __init__(self, function: JITCallable, instance: Any) -> None:
        self.__func__, self.__self__ = function, instance


class _Semantic:
    """The little of Triton's compiler that a library's built-in function can use."""

    to_tensor, cast = staticmethod(to_tensor), staticmethod(cast)

    def __init__(self, options: Any) -> None:
        self.builder = types.SimpleNamespace(options=options)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"`{name}` is part of Triton's own compiler; call the function of `tl` that does its job")


class Dialect:
    """One compilation. The walker calls the methods below, with the builder's location already set."""

    def __init__(self, builder: Any, options: Any) -> None:
        self.builder, self.options = builder, options
        #: The functions whose bodies are being built, outermost first. An error leaves the list as it was.
        self.stack: list[JITCallable] = []
        self._calls = 0
        #: The latest result of a `must_use_result` function, and what to say if it is dropped.
        self._precious: tuple[Any, str] | None = None

    def inline(self, function: JITCallable, arguments: Mapping[str, Any]) -> Any:
        if len(self.stack) == MAX_CALL_DEPTH:
            raise RecursionError(f"calls nest more than {MAX_CALL_DEPTH} deep; recursion must end at compile time")
        self._calls += 1
        if self._calls > MAX_CALLS:
            raise ValueError(f"the kernel inlines more than {MAX_CALLS} calls")
        lookup = functools.partial(_outer_name, function._captured(), function.__globals__)
        syntax = function._syntax
        self.stack.append(function)
        result = _native.inline(self.builder, syntax, arguments, lookup, self)
        self.stack.pop()
        return result

    def call(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if isinstance(callee, types.MethodType | _Method):
            callee, args = callee.__func__, (callee.__self__, *args)
        result = self._call(callee, args, kwargs)
        if (advice := getattr(callee, "_must_use_result", None)) is None:
            self._precious = None
        else:
            self._precious = result, f"the result of `{callee.__name__}` is not used{advice and ': '}{advice}"
        return result

    def discard(self, value: Any) -> None:
        if self._precious is not None and self._precious[0] is value:
            raise ValueError(self._precious[1])

    def _call(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if isinstance(callee, types.FunctionType) and hasattr(callee, "_from_kernel"):
            return callee._from_kernel(*args, **kwargs)
        if isinstance(callee, JITCallable) and not isinstance(callee, ConstexprFunction):
            return self.inline(callee, _bind(callee, args, kwargs))
        if is_builtin(callee):
            return unwrap(self._call_foreign_builtin(callee, args, kwargs))
        if isinstance(callee, type | types.BuiltinFunctionType):
            callee = _builtins.CALLS.get(callee, callee)
        if not callable(callee):
            raise TypeError(f"{callee!r} cannot be called in a kernel")
        return unwrap(callee(*args, **kwargs))

    def _call_foreign_builtin(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        import inspect

        parameters = inspect.signature(callee).parameters
        compiler = {name: _Semantic(self.options) for name in COMPILER_KEYWORDS if name in parameters}
        return callee(*map(_marked, args), **{name: _marked(value) for name, value in kwargs.items()}, **compiler)

    def attribute(self, value: Any, name: str) -> Any:
        try:
            found = getattr(value, name)
        except AttributeError:
            # Triton wraps compile-time values and tuples, and kernels use the wrappers' attributes.
            if name == "type":
                return _structure.flatten(value, [])
            if name in ("value", "values") and not isinstance(value, tensor | types.ModuleType):
                return value
            if is_number(value) and hasattr(tensor, name):
                return getattr(as_tensor(value), name)
            raise
        if isinstance(found, JITCallable) and isinstance(value, _structure.Record) and name not in vars(value):
            is_static = any(isinstance(vars(cls).get(name), staticmethod) for cls in type(value).__mro__)
            return found if is_static else _Method(found, value)
        return unwrap(found)

    def subscript(self, value: Any, index: Any) -> Any:
        if is_number(value):
            value = as_tensor(value)
        return unwrap(value[index])

    def assigned(self, value: Any, annotation: Any = None) -> Any:
        stays = annotation is constexpr or (isinstance(annotation, str) and annotation.endswith("constexpr"))
        return value if stays else _structure.materialize(value)

    def is_run_time(self, value: Any) -> bool:
        return isinstance(value, tensor)

    def condition(self, value: Any) -> int:
        if isinstance(value, _loops.condition):
            value = value.condition
        if not isinstance(value, tensor):
            return self.builder.number("bool", bool(value))
        if value.numel != 1:
            raise TypeError(f"a condition must be a scalar, not {value}; `tl.where` chooses element by element")
        return convert(reshaped(value, ()), int1).handle

    def logical(self, is_and: bool, left: tensor, right: tensor) -> tensor:
        if left.dtype == int1 and right.dtype == int1:
            return left & right if is_and else left | right
        return where(left, right, left) if is_and else where(left, left, right)

    def logical_not(self, value: Any) -> Any:
        return ~convert(value, int1) if isinstance(value, tensor) else not value

    def assertion(self, test: Any, message: Any) -> None:
        device_assert(test if isinstance(test, tensor) else bool(test), message or "")

    def missing_result(self) -> None:
        device_assert(as_tensor(False), f"`{self.stack[-1].__name__}` ended without returning a value")

    def pause(self, variables: dict[str, Any]) -> None:
        if self.options.check:
            _inspection.pause(variables)

    def iterate(self, value: Any) -> _loops.CountedLoop | tuple[Any, ...]:
        return _loops.CountedLoop(value) if isinstance(value, _loops.range) else self.unroll(value)

    def unroll(self, value: Any) -> tuple[Any, ...]:
        return unwrap(tuple(value))

    def flatten(self, value: Any) -> tuple[Any, list[int]]:
        handles: list[int] = []
        return _structure.flatten(value, handles), handles

    def rebuild(self, layout: Any, handles: list[int]) -> Any:
        return _structure.rebuild(layout, iter(handles))

    def unify(self, first: Any, second: Any) -> tuple[Any, Any]:
        return _structure.unify(first, second)


def _bind(function: JITCallable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    try:
        bound = function.signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"in the call of `{function.__name__}`: {error}") from None
    bound.apply_defaults()
    return {name: unwrap(value) for name, value in bound.arguments.items()}


def _marked(value: Any) -> Any:
    """`value` as Triton hands it to a built-in function."""
    if isinstance(value, tuple):
        return tuple_like(value, map(_marked, value))
    return value if isinstance(value, tensor | dtype | _structure.Record | JITCallable) else constexpr(value)


def _outer_name(captured: dict[str, Any], module: dict[str, Any], name: str) -> Any:
    scope = captured if name in captured else module
    if name not in scope:
        if name not in _builtins.NAMES:
            raise NameError(f"`{name}` is not defined")
        return _builtins.NAMES[name]
    value = scope[name]
    if isinstance(value, types.FunctionType) and not is_library(value) and not is_builtin(value):
        raise TypeError(f"`{name}` is a plain Python function; decorate it with `@jit` or `@constexpr_function`")
    # A variable could change after the kernel is compiled, and the kernel would not notice.
    fixed = isinstance(value, types.ModuleType | constexpr | dtype | PropagateNan | JITCallable) or callable(value)
    if not fixed and os.environ.get("TRITON_ALLOW_NON_CONSTEXPR_GLOBALS") != "1":
        raise NameError(f"a kernel cannot read the outer variable `{name}`; define it as `{name} = tl.constexpr(...)`")
    return unwrap(value)

"""The kernel that this thread is compiling, and the decorator of the functions that add to it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from ._constexpr import unwrap

if TYPE_CHECKING:
    from ._dialect import Dialect

Function = TypeVar("Function", bound=Callable[..., Any])

active: ContextVar[Dialect] = ContextVar("kernelc.language.active")

#: Triton's built-in functions hand each other their compiler under these names, and so do libraries that extend it.
COMPILER_KEYWORDS = ("_semantic", "_builder", "_generator")


def current() -> Dialect:
    try:
        return active.get()
    except LookupError:
        raise ValueError("the functions of kernelc.language can only be called inside a @jit function") from None


def operation(function: Function) -> Function:
    """Makes `function` part of the language. It receives tensors and plain Python values, with lists as tuples."""

    @functools.wraps(function)
    def from_python(*args: Any, **kwargs: Any) -> Any:
        current()
        named = {name: unwrap(value) for name, value in kwargs.items() if name not in COMPILER_KEYWORDS}
        return function(*map(unwrap, args), **named)

    from_python.__dict__.update(__triton_builtin__=True, _from_kernel=function)
    return from_python  # type: ignore[return-value]


def builtin(function: Function) -> Function:
    """Marks a library's Python function for kernels to call while they compile, with constants in `constexpr`."""
    function.__dict__["__triton_builtin__"] = True
    return function


def is_builtin(function: Any) -> bool:
    return getattr(function, "__triton_builtin__", False)


def must_use_result(function: Any, advice: str = "") -> Any:
    """Makes it an error for a kernel to drop the function's result. Given a text, it is a decorator that adds it."""
    if isinstance(function, str):
        return functools.partial(must_use_result, advice=function)
    function._must_use_result = advice
    return function


def choice(what: str, given: Any, options: dict[Any, Any]) -> Any:
    """The meaning of one of an argument's legal values."""
    if given not in options:
        legal = ", ".join(repr(option) for option in options if option)
        raise ValueError(f"{what} must be one of {legal}, not {given!r}")
    return options[given]

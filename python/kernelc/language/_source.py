"""The text of a kernel, and what its names refer to."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import _native
from ._constexpr import constexpr, unwrap
from ._errors import CompilationError

if TYPE_CHECKING:
    import ast
    import inspect


def _format_value(value: Any, spec: str | None, conversion: int) -> str:
    convert = {-1: lambda same: same, ord("s"): str, ord("r"): repr, ord("a"): ascii}[conversion]
    return format(convert(value), spec or "")


#: What the walker calls for each of Python's operators, by the name of its `ast` class.
_OPERATORS = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "MatMult": operator.matmul,
    "Div": operator.truediv,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "Pow": operator.pow,
    "LShift": operator.lshift,
    "RShift": operator.rshift,
    "BitAnd": operator.and_,
    "BitOr": operator.or_,
    "BitXor": operator.xor,
    "UAdd": operator.pos,
    "USub": operator.neg,
    "Invert": operator.invert,
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "Is": operator.is_,
    "IsNot": operator.is_not,
    "In": lambda item, items: item in items,
    "NotIn": lambda item, items: item not in items,
    "Slice": slice,
    "JoinedStr": lambda *parts: "".join(parts),
    "FormattedValue": _format_value,
}


class JITCallable:
    """A Python function that kernels use by its text, which is read when it is first needed."""

    #: How often any function's `src` has been assigned, which may change the keys of its callers.
    _edits = 0

    def __init__(self, fn: Callable[..., Any]) -> None:
        if not hasattr(fn, "__code__"):
            raise TypeError(f"a kernel must be a Python function, not {fn!r}")
        self.fn: Any = fn
        self.__name__: str = fn.__name__
        self.__qualname__: str = fn.__qualname__
        self.__module__ = fn.__module__
        self.__doc__ = fn.__doc__
        self.__globals__: dict[str, Any] = fn.__globals__
        self.file: str = fn.__code__.co_filename
        self._src: str | None = None
        self._cache_key: str | None = None
        self._keyed_at = 0
        #: The globals that this function and its callees read, as of `cache_key`.
        self.used_global_vals: dict[tuple[str, int], tuple[Any, dict[str, Any]]] = {}
        # The file may be edited, or the notebook's cell replaced, before the first launch.
        self._file_lines = _lines_of(fn)

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        import inspect

        return inspect.signature(self.fn, follow_wrapped=False)

    @property
    def src(self) -> str:
        """The text from `def` on, without its indentation. Assigning to it changes what is compiled."""
        return self._original[0] if self._src is None else self._src

    @src.setter
    def src(self, text: str) -> None:
        self._src = text
        JITCallable._edits += 1
        self.__dict__.pop("_definition", None)
        self.__dict__.pop("_syntax", None)
        self._source_changed()

    def _unsafe_update_src(self, text: str) -> None:
        self.src = text

    def _source_changed(self) -> None:
        """Lets a subclass drop what it compiled from the earlier text."""

    @property
    def starting_line_number(self) -> int:
        """The line of `def` in the file."""
        return self._position[0]

    @property
    def cache_key(self) -> str:
        """A digest of the text and place of this function and its callees, and of the globals that they read."""
        rebound = (scope.get(name) is not value for (name, _), (value, scope) in self.used_global_vals.items())
        if self._cache_key is None or self._keyed_at != JITCallable._edits or any(rebound):
            from ._dependencies import digest

            self._keyed_at = JITCallable._edits
            self._cache_key, self.used_global_vals = digest(self)
        return self._cache_key

    def parse(self) -> ast.Module:
        import ast

        try:
            return ast.parse(self.src)
        except SyntaxError as error:
            line, indent = self._position
            place = (self.file, self.__name__, line + (error.lineno or 1) - 1, indent + (error.offset or 1) - 1)
            raise CompilationError(error.msg, [place], [self.line_text(place[2])]) from None

    def get_capture_scope(self) -> dict[str, Any]:
        """The variables outside the function that it can see."""
        captured = self._captured()
        return self.__globals__ | captured if captured else self.__globals__

    def line_text(self, line: int) -> str:
        """The text that is compiled at this line of the file."""
        first, indent = self._position
        lines = self.src.split("\n")
        return " " * indent + lines[line - first] if 0 <= line - first < len(lines) else ""

    def _captured(self) -> dict[str, Any]:
        captured = {}
        for name, cell in zip(self.fn.__code__.co_freevars, self.fn.__closure__ or (), strict=True):
            try:
                captured[name] = cell.cell_contents
            except ValueError:  # The enclosing function has not assigned it yet.
                continue
        return captured

    @functools.cached_property
    def _original(self) -> tuple[str, int, int]:
        """The text in the file, the line where it starts and the indentation that it lost."""
        import inspect

        decorated = self.fn.__code__.co_firstlineno - 1
        heading = re.compile(rf"([ \t\f]*)def\s+{re.escape(self.fn.__code__.co_name)}\b")
        for start in range(decorated, len(self._file_lines)):
            if found := heading.match(self._file_lines[start]):
                lines = inspect.getblock(self._file_lines[start:])
                return "".join(line.removeprefix(found[1]) for line in lines), start + 1, len(found[1])
        raise CompilationError(
            f"the source of `{self.__name__}` cannot be read from {self.file}. Define the kernel with `def`, in a file "
            "or a notebook's cell, or assign its text to `.src`"
        )

    @functools.cached_property
    def _position(self) -> tuple[int, int]:
        try:
            return self._original[1:]
        except CompilationError:
            return self.fn.__code__.co_firstlineno, 0

    @functools.cached_property
    def _definition(self) -> ast.FunctionDef:
        import ast

        body = self.parse().body
        if len(body) != 1 or not isinstance(body[0], ast.FunctionDef):
            raise CompilationError(f"the source of `{self.__name__}` must be one `def`")
        return body[0]

    @functools.cached_property
    def _syntax(self) -> Any:
        return _native.Syntax(self._definition, self.src, self.file, *self._position, _OPERATORS)


def _lines_of(fn: Any) -> list[str]:
    import linecache

    file = fn.__code__.co_filename
    linecache.checkcache(file)
    if lines := linecache.getlines(file, fn.__globals__):
        return lines
    import inspect

    try:  # From Python 3.13 on, this finds what was typed at the prompt.
        return inspect.findsource(fn.__code__)[0]
    except OSError:
        return []


class ConstexprFunction(JITCallable):
    """A function that a kernel calls at compile time, as ordinary Python."""

    def __call__(self, *args: Any, _semantic: Any = None, **kwargs: Any) -> Any:
        # `cdiv` is one of these, and is called for every launch.
        # `torch.compile` traces it too, and cannot follow `constexpr in map(type, args)`.
        for arg in args:
            if isinstance(arg, constexpr):
                break
        else:
            if not kwargs:
                return self.fn(*args)
        return self.fn(*map(unwrap, args), **{name: unwrap(value) for name, value in kwargs.items()})

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else functools.partial(self, instance)


def constexpr_function(fn: Callable[..., Any]) -> ConstexprFunction:
    """Lets kernels call `fn` on compile-time values. Its result is a compile-time value too."""
    return ConstexprFunction(fn)

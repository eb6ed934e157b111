"""Python's built-in names, as kernels see them."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable
from typing import Any

from . import _loops
from ._arithmetic import PropagateNan, maximum, minimum
from ._constexpr import constexpr, unwrap
from ._convert import convert
from ._debugging import device_print
from ._inspection import print_values
from ._session import current
from ._structure import Record
from ._tensor import tensor
from ._types import float32, int1, int32


class tuple(builtins.tuple[Any, ...]):
    """The class of tuples and lists in a kernel, where both are Python's own tuples."""

    def __new__(cls, args: Any = (), type: Any = None) -> Any:
        return builtins.tuple(map(unwrap, args))


def _extreme(on_constants: Callable[..., Any], on_tensors: Callable[..., tensor]) -> Callable[..., Any]:
    def extreme(*values: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> Any:
        if len(values) == 1 and not isinstance(values[0], tensor):
            values = builtins.tuple(values[0])
        if len(values) == 1 and isinstance(values[0], tensor) and values[0].shape:
            raise TypeError(
                f"Python's `{on_constants.__name__}` takes several values; `tl.{on_constants.__name__}` reduces"
            )
        if not any(isinstance(value, tensor) for value in values):
            return on_constants(values)
        return functools.reduce(functools.partial(on_tensors, propagate_nan=propagate_nan), values)

    return extreme


def _conversion(on_constants: type, on_tensors: Callable[[tensor], tensor]) -> Callable[..., Any]:
    return lambda *args: on_tensors(*args) if args and isinstance(args[0], tensor) else on_constants(*args)


def _isinstance(value: Any, classes: Any) -> bool:
    if isinstance(classes, builtins.tuple):
        return any(_isinstance(value, cls) for cls in classes)
    if classes is constexpr:
        return not isinstance(value, tensor | Record | builtins.tuple)
    return isinstance(value, builtins.tuple if classes in (tuple, list) else classes)


def _print(*values: Any, **options: Any) -> None:
    (print_values if current().options.check else device_print)(*values, **options)


def _getattr(value: Any, name: str, *default: Any) -> Any:
    try:
        return current().attribute(value, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


#: The names that need no import. They are Python's own objects, so that `isinstance(x, int)` works.
NAMES = {
    name: getattr(builtins, name)
    for name in [
        "abs",
        "all",
        "any",
        "bool",
        "breakpoint",
        "divmod",
        "enumerate",
        "float",
        "getattr",
        "hasattr",
        "int",
        "isinstance",
        "len",
        "list",
        "max",
        "min",
        "pow",
        "print",
        "range",
        "reversed",
        "round",
        "slice",
        "sorted",
        "str",
        "sum",
        "tuple",
        "type",
        "zip",
    ]
}

#: What a call of some of them does instead.
CALLS: dict[Any, Callable[..., Any]] = {
    range: _loops.range,
    print: _print,
    min: _extreme(min, minimum),
    max: _extreme(max, maximum),
    bool: _conversion(bool, lambda value: convert(value, int1)),
    int: _conversion(
        int, lambda value: value if value.dtype.is_int() and value.dtype != int1 else convert(value, int32)
    ),
    float: _conversion(float, lambda value: value if value.dtype.is_floating() else convert(value, float32)),
    isinstance: _isinstance,
    getattr: _getattr,
    # An iterator would be used up the first time that its loop is built.
    reversed: lambda items: builtins.tuple(items)[::-1],
    enumerate: lambda *args, **kwargs: builtins.tuple(enumerate(*args, **kwargs)),
    zip: lambda *items, strict=False: builtins.tuple(zip(*items, strict=strict)),
}

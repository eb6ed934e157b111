"""Compile-time values.

Inside a kernel they are plain Python objects, with lists as tuples. `constexpr` only marks them on the way in: as an
annotation, around a global, or around an argument.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any


class constexpr:
    """A value that is known when the kernel is compiled."""

    def __init__(self, value: Any) -> None:
        self.value: Any = value.value if isinstance(value, constexpr) else value

    @property
    def type(self) -> constexpr_type:
        return constexpr_type(self.value)

    def __class_getitem__(cls, item: Any) -> Any:
        return cls

    def __repr__(self) -> str:
        return f"constexpr[{self.value}]"

    def __hash__(self) -> int:
        return hash(unwrap(self.value))

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.value)

    def __getitem__(self, index: Any) -> Any:
        return self.value[unwrap(index)]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.value(*args, **kwargs)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def _lifted(function: Callable[..., Any], reflected: bool = False) -> Callable[..., constexpr]:
    def method(*operands: Any) -> constexpr:
        values = [operand.value if isinstance(operand, constexpr) else operand for operand in operands]
        return constexpr(function(*(reversed(values) if reflected else values)))

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"):
    setattr(constexpr, f"__{_name}__", _lifted(getattr(operator, f"__{_name}__")))
    setattr(constexpr, f"__r{_name}__", _lifted(getattr(operator, f"__{_name}__"), reflected=True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "invert"):
    setattr(constexpr, f"__{_name}__", _lifted(getattr(operator, _name)))


class constexpr_type:
    """The type of one compile-time value. Two are equal only if their values cannot be told apart."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, constexpr_type):
            return NotImplemented
        if type(self.value) is not type(other.value):
            return False
        if isinstance(self.value, float):
            return self.value.hex() == other.value.hex()
        return self.value is other.value or bool(self.value == other.value)

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        return f"constexpr[{self.value}]"


def tuple_like(model: Any, items: Iterable[Any]) -> tuple[Any, ...]:
    """A tuple of `items`, with the field names of `model` if that is a named tuple or its class."""
    return model._make(items) if hasattr(model, "_fields") else tuple(items)


def unwrap(value: Any) -> Any:
    """`value` as a kernel sees it."""
    if isinstance(value, constexpr):
        value = value.value
    if isinstance(value, tuple | list):
        return tuple_like(value, map(unwrap, value))
    return value

"""Taking values apart into IR values and a layout, so that loops and branches can carry them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ._constexpr import constexpr_type, tuple_like, unwrap
from ._convert import as_tensor, is_number
from ._tensor import tensor
from ._types import block_type


class Record:
    """An immutable value with named fields, which may be of any kind."""

    def _replace(self, **fields: Any) -> Any:
        return _record(type(self), vars(self) | fields)


def _record(cls: Any, fields: dict[str, Any]) -> Any:
    record = object.__new__(cls)
    vars(record).update(fields)
    return record


class tuple_type:
    """The layout of a tuple or a record: its class, and the layouts of its parts."""

    def __init__(self, types: Any, fields: Any = None, cls: type = tuple) -> None:
        self.types, self.fields, self.cls = list(types), fields, cls

    def __eq__(self, other: object) -> bool:
        if isinstance(other, constexpr_type):
            other = flatten(other.value, [])
        return isinstance(other, tuple_type) and vars(self) == vars(other)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.types)

    def __getitem__(self, index: int) -> Any:
        return self.types[index]

    def __repr__(self) -> str:
        return f"{'' if self.cls is tuple else self.cls.__name__}({', '.join(map(str, self.types))})"


def flatten(value: Any, handles: list[int]) -> Any:
    """Returns the layout of `value`, and adds its IR values to `handles`."""
    if isinstance(value, tensor):
        handles.append(value.handle)
        return value.type
    if isinstance(value, tuple):
        return tuple_type([flatten(item, handles) for item in value], getattr(value, "_fields", None), type(value))
    if isinstance(value, Record):
        fields = vars(value)
        return tuple_type([flatten(unwrap(field), handles) for field in fields.values()], tuple(fields), type(value))
    return constexpr_type(value)


def rebuild(layout: Any, handles: Iterator[int]) -> Any:
    if isinstance(layout, constexpr_type):
        return layout.value
    if isinstance(layout, tuple_type):
        parts = [rebuild(part, handles) for part in layout.types]
        if issubclass(layout.cls, Record):
            return _record(layout.cls, dict(zip(layout.fields, parts, strict=True)))
        return tuple_like(layout.cls, parts)
    return tensor(next(handles), layout.scalar, layout.shape if isinstance(layout, block_type) else ())


def materialize(value: Any) -> Any:
    """Turns the numbers in `value` into run-time scalars, as a plain assignment does."""
    if isinstance(value, tensor):
        return value
    if isinstance(value, tuple):
        return tuple_like(value, map(materialize, value))
    return as_tensor(value) if is_number(value) else value


def unify(first: Any, second: Any) -> tuple[Any, Any]:
    """Both values, with the numbers in which they differ turned into run-time scalars."""
    if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
        pairs = [unify(*pair) for pair in zip(first, second, strict=True)]
        return tuple_like(first, (pair[0] for pair in pairs)), tuple_like(second, (pair[1] for pair in pairs))
    if is_number(first) and constexpr_type(first) == constexpr_type(second):
        return first, second
    return materialize(first), materialize(second)

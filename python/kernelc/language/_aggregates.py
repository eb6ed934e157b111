"""Classes whose instances kernels can make, pass and carry through loops."""

from __future__ import annotations

from typing import Any

from ._structure import Record


def aggregate(cls: type) -> type:
    """Makes `cls` a record of its annotated fields. Its `__init__` is ordinary Python, and its methods are `@jit`."""
    fields = list(cls.__annotations__)

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        if cls.__init__ is object.__init__:  # type: ignore[misc]
            vars(self).update(zip(fields, args, strict=False), **kwargs)
        else:
            cls.__init__(self, *args, **kwargs)  # type: ignore[misc]
        if set(vars(self)) != set(fields):
            raise TypeError(f"a {cls.__name__} must be given exactly the fields {fields}, not {list(vars(self))}")
        # One order makes the layouts of two instances comparable.
        self.__dict__ = {name: vars(self)[name] for name in fields}

    members = {"__init__": __init__, "__module__": cls.__module__, "__qualname__": cls.__qualname__}
    return type(cls.__name__, (cls, Record), {**members, "__doc__": cls.__doc__, "__triton_builtin__": True})

"""The element types."""

from typing import Any as _Any

from .._trace.dtypes import NAMES as _all_dtypes
from .._trace.dtypes import _spelling, dtype

__all__ = ["_all_dtypes", "dtype"]


def _torch_names() -> dict[_Any, str]:
    import torch

    members = (value for value in vars(torch).values() if isinstance(value, torch.dtype))
    return {member: name for member in members if (name := _spelling(member))}


def __getattr__(name: str) -> _Any:
    if name == "_TORCH_DTYPE_TO_STR":
        return _torch_names()
    if name in _all_dtypes:
        return dtype(name)
    raise AttributeError(f"there is no dtype called {name!r}")

"""The element types."""

from .._trace.dtypes import NAMES as _all_dtypes
from .._trace.dtypes import dtype

__all__ = ["_all_dtypes", "dtype"]


def __getattr__(name: str) -> dtype:
    if name in _all_dtypes:
        return dtype(name)
    raise AttributeError(f"there is no dtype called {name!r}")

"""The element types."""

from ..dtypes import __getattr__, _all_dtypes, dtype

__all__ = ["__getattr__", "_all_dtypes", "dtype"]

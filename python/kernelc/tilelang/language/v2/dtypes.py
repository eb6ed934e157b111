"""The element types."""

from ..dtypes import __getattr__, _all_dtypes, dtype  # noqa: F401

__all__ = ["_all_dtypes", "dtype"]

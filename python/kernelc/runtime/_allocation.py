"""Triton's hook for the scratch memory of tensor descriptors."""

from collections.abc import Callable
from typing import Any


def set_allocator(allocator: Callable[[int, int, int | None], Any] | None) -> None:
    """Accepts an allocator and never calls it: descriptors need no memory, as the launcher passes them by value."""
    if allocator is not None and not callable(allocator):
        raise TypeError(f"an allocator is a function of a size, an alignment and a stream, not {allocator!r}")

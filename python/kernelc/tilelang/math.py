"""Integer helpers for sizes."""

from typing import Any

__all__ = ["cdiv", "next_power_of_2"]


def cdiv(a: Any, b: Any) -> Any:
    return (a + b - 1) // b


def next_power_of_2(x: int) -> int:
    return 1 << max(int(x) - 1, 0).bit_length()

"""The 8-bit floats of NVIDIA's GPUs."""

from typing import Any

from .._trace.dtypes import dtype

__all__ = ["determine_fp8_type", "determine_torch_fp8_type"]


def determine_fp8_type(fp8_format: str = "e4m3") -> dtype:
    if fp8_format not in ("e4m3", "e5m2"):
        raise ValueError(f"an 8-bit float is e4m3 or e5m2, not {fp8_format!r}")
    return dtype("float8_e4m3fn" if fp8_format == "e4m3" else "float8_e5m2")


def determine_torch_fp8_type(fp8_format: str = "e4m3") -> Any:
    return determine_fp8_type(fp8_format).as_torch()

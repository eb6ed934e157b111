"""What the kernel is being compiled for."""

from __future__ import annotations

from typing import Any

from ._session import active

__all__ = ["cuda_capability_geq", "current_target", "is_cuda", "is_hip", "is_hip_cdna3", "is_hip_cdna4"]


def current_target() -> Any:
    """The target of the kernel that is being compiled, or else that of the current device."""
    if dialect := active.get(None):
        return dialect.options.target
    from ..runtime import driver

    return driver.active.get_current_target()


def is_cuda() -> bool:
    return current_target().backend == "cuda"


def cuda_capability_geq(major: int, minor: int = 0) -> bool:
    return is_cuda() and bool(current_target().arch >= major * 10 + minor)


def is_hip() -> bool:
    return False


is_hip_cdna3 = is_hip_cdna4 = is_hip

"""The CUDA driver, where Triton keeps it."""

import os

from ... import _native
from ..driver import CudaDriver

__all__ = ["CudaDriver", "libcuda_dirs"]


def libcuda_dirs() -> list[str]:
    """The directory of the driver's library, if there is one."""
    _native.device_count()  # Loads it.
    with open("/proc/self/maps") as maps:
        return sorted({os.path.dirname(line[line.index("/") :]) for line in maps if "/libcuda.so" in line})

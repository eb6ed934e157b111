"""The machines that kernels are compiled for."""

from typing import NamedTuple

from .compiler import BaseBackend
from .driver import CpuDriver, CudaDriver, DriverBase

__all__ = ["Backend", "BaseBackend", "DriverBase", "backends"]


class Backend(NamedTuple):
    compiler: type[BaseBackend]
    driver: type[DriverBase]


backends = {"nvidia": Backend(BaseBackend, CudaDriver), "cpu": Backend(BaseBackend, CpuDriver)}

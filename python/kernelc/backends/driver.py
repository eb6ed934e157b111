"""The questions that libraries ask about the machine that kernels run on."""

import sys
from collections.abc import Callable
from typing import Any

from .. import _native, knobs
from .compiler import GPUTarget

__all__ = ["CpuDriver", "CudaDriver", "DriverBase"]


def _has_gpu() -> bool:
    """PyTorch remembers the answer in its forked compile workers, where the driver can no longer be started."""
    torch: Any = sys.modules.get("torch")
    return (hasattr(torch, "cuda") and torch.cuda.is_available()) or _native.device_count() > 0


class DriverBase:
    """It only reports: a kernel runs wherever its tensors are, whichever driver is active."""

    @classmethod
    def is_active(cls) -> bool:
        """Whether this is where a kernel without tensors runs."""
        return (cls is CudaDriver) == (not knobs._mode.on_host and _has_gpu())

    @property
    def utils(self) -> "DriverBase":
        return self

    def get_benchmarker(self) -> Callable[..., Any]:
        from ..testing import do_bench

        return do_bench


class CudaDriver(DriverBase):
    def get_current_device(self) -> int:
        from ..runtime._arguments import current_gpu

        return current_gpu()

    def set_current_device(self, device: int) -> None:
        self.get_device_interface().set_device(device)

    def get_current_stream(self, device: int | None = None) -> int:
        from ..runtime._arguments import current_stream

        return current_stream(self.get_current_device() if device is None else device)

    def get_device_properties(self, device: int) -> dict[str, Any]:
        return _native.device_properties(device)

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return divmod(
            self.get_device_properties(self.get_current_device() if device is None else device)["capability"], 10
        )

    def get_current_target(self) -> GPUTarget:
        major, minor = self.get_device_capability()
        return GPUTarget("cuda", 10 * major + minor, 32)

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cuda", self.get_current_device())

    def get_device_interface(self) -> Any:
        import torch

        return torch.cuda

    def get_empty_cache_for_benchmark(self) -> Any:
        import torch

        return torch.empty(64 << 20, dtype=torch.int32, device="cuda")

    def clear_cache(self, cache: Any) -> None:
        cache.zero_()


class CpuDriver(DriverBase):
    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_device_properties(self, device: int) -> dict[str, Any]:
        """Each thread counts as a multiprocessor, and the limits that a CPU lacks are those of a Hopper card."""
        limits = {"max_shared_mem": 232_448, "max_num_regs": 65_536, "warpSize": 32}
        return {"name": _native.cpu_name(), "multiprocessor_count": _native.cpu_thread_count(), **limits}

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cpu", 0, 1)

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def get_device_interface(self) -> Any:
        import torch

        return torch.cpu

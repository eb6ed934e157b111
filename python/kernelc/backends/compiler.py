"""How Triton's interfaces name a machine, and ask about its compiler."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .. import _native, knobs

__all__ = ["BaseBackend", "GPUTarget"]


@dataclass(frozen=True)
class GPUTarget:
    """`GPUTarget("cuda", 90, 32)` is a Hopper card, and `GPUTarget("cpu", 0, 1)` this machine's processor."""

    backend: str
    arch: int | str
    warp_size: int


class BaseBackend:
    """The compiler for one target."""

    def __init__(self, target: GPUTarget) -> None:
        self.target = target

    def hash(self) -> str:
        """Changes with anything, besides a kernel and its options, that can change the code."""
        return f"kernelc-{_native.build_id().hex()}-{self.target}-{tuple(knobs._mode)}"

    def parse_options(self, options: Mapping[str, Any]) -> Any:
        from ..compiler._options import machine_for, parse_options

        return parse_options(options, machine_for(self.target))

"""How Triton's interfaces name a machine."""

from dataclasses import dataclass

__all__ = ["GPUTarget"]


@dataclass(frozen=True)
class GPUTarget:
    """`GPUTarget("cuda", 90, 32)` is a Hopper card, and `GPUTarget("cpu", 0, 1)` this machine's processor."""

    backend: str
    arch: int | str
    warp_size: int

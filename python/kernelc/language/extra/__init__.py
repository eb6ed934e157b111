"""Functions beyond the core language: libdevice's mathematics, and what only NVIDIA's GPUs have."""

from . import cuda, libdevice

__all__ = ["cuda", "libdevice"]

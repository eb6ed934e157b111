"""A compiler for Triton and TileLang tile kernels, for NVIDIA GPUs and CPUs."""

from ._native import __version__

__all__ = ["__version__"]

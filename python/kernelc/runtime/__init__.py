"""Launching kernels."""

from ..errors import OutOfResources
from ._legacy import build_kernel, launch_kernel
from ._tensors import MockTensor, TensorWrapper, reinterpret
from .jit import JITFunction, KernelInterface

__all__ = [
    "JITFunction",
    "KernelInterface",
    "MockTensor",
    "OutOfResources",
    "TensorWrapper",
    "build_kernel",
    "launch_kernel",
    "reinterpret",
]

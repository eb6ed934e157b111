"""A compiler for Triton and TileLang tile kernels, for NVIDIA GPUs and CPUs."""

from . import knobs, language, runtime, tools
from ._native import __version__
from .compiler import CompiledKernel
from .errors import CompilationError, KernelError, OutOfResources, TritonError
from .language._source import constexpr_function
from .runtime import JITFunction, KernelInterface, MockTensor, TensorWrapper, reinterpret
from .runtime._allocation import set_allocator
from .runtime.jit import jit

__all__ = [
    "CompilationError",
    "CompiledKernel",
    "JITFunction",
    "KernelError",
    "KernelInterface",
    "MockTensor",
    "OutOfResources",
    "TensorWrapper",
    "TritonError",
    "__version__",
    "cdiv",
    "constexpr_function",
    "jit",
    "knobs",
    "language",
    "next_power_of_2",
    "reinterpret",
    "runtime",
    "set_allocator",
    "tools",
]


@constexpr_function
def cdiv(x: int, y: int) -> int:
    """`x / y`, rounded up."""
    return (x + y - 1) // y


@constexpr_function
def next_power_of_2(n: int) -> int:
    """The least power of two that is at least `n`, or 0 if `n` is not positive."""
    return 1 << int(n - 1).bit_length() if n > 0 else 0

"""A compiler for Triton and TileLang tile kernels, for NVIDIA GPUs and CPUs."""

from . import backends, compiler, errors, knobs, language, runtime, testing, tools
from ._export import export
from ._native import __version__
from .compiler import CompiledKernel, compile
from .errors import CompilationError, InterpreterError, KernelError, OutOfResources, TritonError
from .language._session import must_use_result
from .language._source import constexpr_function
from .runtime import Config, JITFunction, KernelInterface, MockTensor, TensorWrapper, autotune, heuristics, reinterpret
from .runtime._allocation import set_allocator
from .runtime._async_compile import AsyncCompileMode, FutureKernel
from .runtime.jit import jit

__all__ = [
    "AsyncCompileMode",
    "CompilationError",
    "CompiledKernel",
    "Config",
    "FutureKernel",
    "InterpreterError",
    "JITFunction",
    "KernelError",
    "KernelInterface",
    "MockTensor",
    "OutOfResources",
    "TensorWrapper",
    "TritonError",
    "__version__",
    "autotune",
    "backends",
    "cdiv",
    "compile",
    "compiler",
    "constexpr_function",
    "errors",
    "export",
    "heuristics",
    "jit",
    "knobs",
    "language",
    "must_use_result",
    "next_power_of_2",
    "reinterpret",
    "runtime",
    "set_allocator",
    "testing",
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

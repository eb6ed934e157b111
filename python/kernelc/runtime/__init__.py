"""Launching and tuning kernels."""

from ..errors import InterpreterError, OutOfResources
from . import errors
from ._legacy import build_kernel, launch_kernel
from ._tensors import MockTensor, TensorWrapper, reinterpret
from .autotuner import Autotuner, Config, Heuristics, autotune, heuristics
from .driver import driver
from .jit import JITFunction, KernelInterface

__all__ = [
    "Autotuner",
    "Config",
    "Heuristics",
    "InterpreterError",
    "JITFunction",
    "KernelInterface",
    "MockTensor",
    "OutOfResources",
    "TensorWrapper",
    "autotune",
    "build_kernel",
    "driver",
    "errors",
    "heuristics",
    "launch_kernel",
    "reinterpret",
]


def __getattr__(name: str) -> object:
    """`cache` is slow to import and rarely wanted."""
    if name not in ("cache", "interpreter"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import importlib

    return importlib.import_module(f"{__name__}.{name}")

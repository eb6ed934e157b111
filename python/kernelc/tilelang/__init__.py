"""TileLang, on kernelc's compiler."""

import importlib
from typing import Any

from . import _modules, language, layout, math
from ._jit import JITImpl, compile, jit, par_compile
from ._kernel import JITKernel
from .layout import Fragment, Layout
from .math import cdiv, next_power_of_2
from .transform import PassConfigKey
from .utils.tensor import TensorSupplyType

__all__ = [
    "Fragment",
    "JITImpl",
    "JITKernel",
    "Layout",
    "PassConfigKey",
    "TensorSupplyType",
    "cdiv",
    "compile",
    "disable_cache",
    "enable_cache",
    "jit",
    "language",
    "layout",
    "math",
    "next_power_of_2",
    "par_compile",
    "set_log_level",
]

_modules.register(__name__)

#: The names whose modules are imported on first use.
_LATER = {"autotune": "autotuner", "Profiler": "profiler", "DataType": "tvm"}
_MODULES = ("autotuner", "profiler", "testing", "tvm")


def disable_cache() -> None:
    """TileLang programs call this to avoid stale code. kernelc's cache is keyed on the code, so it stays on."""


enable_cache = disable_cache


def set_log_level(level: Any) -> None:
    """kernelc logs nothing unless `KERNELC_LOG_COMPILES` is set."""


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _LATER:
        return getattr(importlib.import_module(f"{__name__}.{_LATER[name]}"), name)
    raise AttributeError(f"kernelc's TileLang has no tilelang.{name}")

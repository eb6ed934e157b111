"""TileLang, on kernelc's compiler."""

import importlib as _importlib
import typing as _typing

from . import _modules, language, layout, math, transform, utils
from ._jit import JITImpl, compile, jit, par_compile
from ._kernel import JITKernel
from .language import dtypes
from .layout import Fragment, Layout
from .math import cdiv, next_power_of_2
from .transform import PassConfigKey
from .utils.tensor import TensorSupplyType

__all__ = [
    "DataType",
    "Fragment",
    "JITImpl",
    "JITKernel",
    "Layout",
    "PassConfigKey",
    "Profiler",
    "TensorSupplyType",
    "autotune",
    "autotuner",
    "cdiv",
    "compile",
    "disable_cache",
    "dtypes",
    "enable_cache",
    "jit",
    "language",
    "layout",
    "math",
    "next_power_of_2",
    "par_compile",
    "profiler",
    "set_log_level",
    "testing",
    "transform",
    "tvm",
    "utils",
]

_modules.register(__name__)

#: The names whose modules are imported on first use.
_LATER = {"autotune": "autotuner", "Profiler": "profiler", "DataType": "tvm"}
_MODULES = ("autotuner", "profiler", "testing", "tvm")


def disable_cache() -> None:
    """TileLang programs call this to avoid stale code. kernelc's cache is keyed on the code, so it stays on."""


enable_cache = disable_cache


def set_log_level(level: object) -> None:
    """kernelc logs nothing unless `KERNELC_LOG_COMPILES` is set."""


def __getattr__(name: str) -> _typing.Any:
    if name in _MODULES:
        return _importlib.import_module(f"{__name__}.{name}")
    if name in _LATER:
        return getattr(_importlib.import_module(f"{__name__}.{_LATER[name]}"), name)
    raise AttributeError(f"kernelc's TileLang has no tilelang.{name}")

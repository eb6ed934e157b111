"""Scalar expressions, under TVM's names."""

from typing import Any

from .._trace.buffers import Buffer
from .._trace.expressions import PrimExpr, Var, ceildiv
from .._trace.functions import PrimFunc
from ..language._cuda import call_extern
from ..language._math import FUNCTIONS as _FUNCTIONS
from ..language._math import const

__all__ = ["Buffer", "PrimExpr", "PrimFunc", "Var", "call_extern", "ceildiv", "const"]
#: It has a submodule, which is made without a file.
__path__: list[str] = []


def __getattr__(name: str) -> Any:
    if name not in _FUNCTIONS:
        raise AttributeError(f"kernelc's stand-in for TVM has no tir.{name}")
    return _FUNCTIONS[name]

"""The few names of TVM that TileLang programs use. Under `compat` it is also `tvm`, unless a real one is installed."""

import sys as _sys

from .. import _modules
from .._trace.dtypes import dtype as DataType
from . import te, testing, tir
from . import tir as tirx

__all__ = ["DataType", "te", "testing", "tir", "tirx"]

_sys.modules[f"{__name__}.tirx"] = tirx
_VISITORS = _modules.lacking("TVM statements to visit", "ir_transform", "post_order_visit")
_modules.register(
    __name__, {"ir": {"PrimExpr": tir.PrimExpr}, "tir.stmt_functor": _VISITORS, "tirx.stmt_functor": _VISITORS}
)

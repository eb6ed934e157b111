"""The few names of TVM that TileLang programs use. Under `compat` it is also `tvm`, unless a real one is installed."""

from .._trace.dtypes import dtype as DataType
from . import te, tir
from . import tir as tirx

__all__ = ["DataType", "te", "tir", "tirx"]

"""CUDA's built-in functions, which programs reach through `T.call_extern`. Other external code is refused."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from .._trace.dtypes import FLOAT32, INT32, UINT32, dtype
from .._trace.expressions import PrimExpr, cast, reinterpret, select
from . import _threads
from ._math import FUNCTIONS

_MATH = "exp exp2 exp10 expm1 log log2 log10 log1p sin cos tan tanh erf sqrt rsqrt floor ceil trunc fabs pow fma"
_NARROW = {"half": dtype("float16"), "bfloat16": dtype("bfloat16")}


def _on(type: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: function(*(cast(arg, type) for arg in args))


def _narrowed(type: dtype, mode: str, value: Any) -> PrimExpr:
    """A float32 in 16 bits. A directed rounding is the nearest one, moved a step if that went the wrong way."""
    x = cast(value, FLOAT32)
    nearest = cast(x, type)
    if mode == "rn":
        return nearest
    back, bits = cast(nearest, FLOAT32), cast(reinterpret(nearest, "uint16"), INT32)
    is_wrong = {"rz": abs(back) > abs(x), "rd": back > x, "ru": back < x}[mode]
    return reinterpret(cast(select(is_wrong, select(abs(back) > abs(x), bits - 1, bits + 1), bits), "uint16"), type)


def _mask_first(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda mask, *args: function(*args, mask=mask)


_BUILT_IN: dict[str, Callable[..., Any]] = {
    **{f"{name}f": _on(FLOAT32, FUNCTIONS[name]) for name in _MATH.split()},
    **{f"__{name}f": _on(FLOAT32, FUNCTIONS[name]) for name in ("exp", "exp10", "log", "log2", "log10", "sin", "cos")},
    **{f"__shfl_{name}_sync": _mask_first(getattr(_threads, f"shfl_{name}")) for name in ("xor", "up", "down")},
    **{
        f"__{name}_sync": _mask_first(getattr(_threads, f"{name}_sync"))
        for name in ("shfl", "ballot", "any", "all", "match_any")
    },
    "fmaxf": _on(FLOAT32, FUNCTIONS["max"]),
    "fminf": _on(FLOAT32, FUNCTIONS["min"]),
    "__fdividef": _on(FLOAT32, FUNCTIONS["div"]),
    "__popc": _on(UINT32, FUNCTIONS["popcount"]),
    "__clz": _on(UINT32, FUNCTIONS["clz"]),
    "__ffs": _on(UINT32, FUNCTIONS["__ffs"]),
    "__float_as_int": _on(FLOAT32, lambda x: reinterpret(x, INT32)),
    "__float_as_uint": _on(FLOAT32, lambda x: reinterpret(x, UINT32)),
    "__int_as_float": _on(INT32, lambda x: reinterpret(x, FLOAT32)),
    "__uint_as_float": _on(UINT32, lambda x: reinterpret(x, FLOAT32)),
    "__activemask": _threads.activemask,
    "__syncwarp": _threads.sync_warp,
    "__syncthreads": _threads.sync_threads,
}


def call_extern(*args: Any, dtype: Any = None) -> Any:
    """Calls one of CUDA's built-in functions. The result's type comes first, unless it is given as `dtype`."""
    type, name, *operands = args if dtype is None else (dtype, *args)
    if conversion := re.fullmatch(r"__float2(half|bfloat16)_(r[nzdu])", str(name)):
        return cast(_narrowed(_NARROW[conversion[1]], conversion[2], *operands), type)
    if name not in _BUILT_IN:
        raise NotImplementedError(f"T.call_extern is not supported: kernelc has no external C, such as `{name}`")
    result = _BUILT_IN[name](*operands)
    return None if result is None else cast(result, type)

"""The parts of TileLang that kernelc lacks. Using one stops the trace, and compiling that function fails there."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

_FAMILIES = {
    "manual warp roles": r"ws|ws_op|WarpSpecialize|WS\w+|annotate_ws_schedule|shuffle_elect|\w*TileScheduler",
    "manual barriers": r"\w*barrier\w*|tvm_storage_sync",
    "manual asynchronous copies": r"tma_\w+|create_tma_descriptor|cp_async\w*",
    "manual tensor-core instructions": r"\w*wgmma\w*|ptx_\w+|mma_\w+|tvm_mfma\w*|tvm_mma\w*",
    "Blackwell instructions": r"\w*tcgen05\w*|\w*tmem\w*|clc_\w+|\w*blockscaled\w*",
    "clusters": r"\w*[cC]luster\w*",
    "external C": r"call_intrin|call_packed|import_source|CUDASourceCodeKernel",
    "raw pointers": r"address_of|access_ptr|tvm_access_ptr|type_annotation",
    "search for a set bit": r"__fns",
    "TVM script": r"s?block\w*|launch_thread|env_thread|match_buffer|decl_buffer|reads|writes|axis",
}


def refusal(name: str) -> Callable[..., Any] | None:
    """A stand-in for `T.name` that refuses to be called, if TileLang has such a name."""
    family = next((family for family, names in _FAMILIES.items() if re.fullmatch(names, name)), None)
    if family is None:
        return None

    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"T.{name} is not supported: kernelc has no {family}")

    return refuse

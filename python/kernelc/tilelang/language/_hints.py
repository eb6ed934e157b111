"""Annotations. Most are advice for TileLang's own schedule, which changes no result."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from .._trace.buffers import Buffer
from .._trace.expressions import cast
from .._trace.recorder import launch, recorder
from ..layout import Layout

#: The annotations that have no effect on kernelc's code.
IGNORED = (
    "annotate_consumer_reg_alloc",
    "annotate_l2_hit_ratio",
    "annotate_min_blocks_per_sm",
    "annotate_producer_reg_dealloc",
    "annotate_restrict_buffers",
    "dec_max_nreg",
    "disable_warp_group_reg_alloc",
    "fence_proxy_async",
    "func_attr",
    "inc_max_nreg",
    "no_set_max_nreg",
    "pdl_sync",
    "pdl_trigger",
    "set_max_nreg",
    # `T.async_copy` and `T.wgmma_gemm` have finished when they return.
    "ptx_commit_group",
    "ptx_wait_group",
    "wait_wgmma",
    "warpgroup_arrive",
    "warpgroup_commit_batch",
    "warpgroup_fence_operand",
    "warpgroup_wait",
)


def ignore(*args: Any, **kwargs: Any) -> None:
    """Advice that kernelc does not need."""


def use_swizzle(panel_size: int, order: str = "row", enable: bool = True) -> None:
    """Runs the programs in panels of this many rows or columns, so that they share the cache."""
    if order not in ("row", "col", "column") or int(panel_size) < 1:
        raise ValueError(f"T.use_swizzle takes a positive size and 'row' or 'column', not {panel_size} and {order!r}")
    launch().swizzle = (int(panel_size), order == "row") if enable else None


def annotate_layout(layout_map: Mapping[Buffer, Any]) -> None:
    """Places the elements of global tensors as their layouts say. kernelc lays out the other buffers itself."""
    for buffer, layout in layout_map.items():
        if buffer.space == "global":
            _refuse_vectors(buffer)
            launch().layouts[buffer] = (
                layout if isinstance(layout, Layout) else Layout(buffer.shape, layout)
            )._placement()


def annotate_safe_value(safe_value_map: Mapping[Buffer, Any]) -> None:
    """Sets what reading outside a tensor gives."""
    for buffer, value in safe_value_map.items():
        if buffer.dtype.bits < 8:
            raise NotImplementedError(f"a read outside a tensor of {buffer.dtype} can only give zero")
        _refuse_vectors(buffer)
        launch().fills[buffer] = cast(value, buffer.dtype)


def _refuse_vectors(buffer: Buffer) -> None:
    if buffer.dtype.lanes > 1:
        raise NotImplementedError(f"`{buffer.name}` is a tensor of vectors, which takes no layout or safe value")


def annotate_pass_configs(configs: Mapping[str, Any]) -> None:
    recorder().pass_configs.update(configs)


def annotate_compile_flags(flags: str | Iterable[str]) -> None:
    """Of nvcc's flags, `--fmad=false` has an effect here."""
    recorder().compile_flags = [flags] if isinstance(flags, str) else list(flags)

"""TileLang's language, which programs import as `T`."""

# ruff: noqa: F401

import types as _types
import typing as _typing

from .._trace.dtypes import NAMES as _DTYPES
from .._trace.dtypes import dtype
from .._trace.expressions import PrimExpr, Var, ceildiv
from .._trace.functions import PrimFunc, Ref, macro, prim_func
from ..layout import Fragment, Layout
from . import _hints, _math, _missing, _vectors
from ._allocation import (
    Buffer,
    FragmentBuffer,
    LocalBuffer,
    SharedBuffer,
    StridedTensor,
    Tensor,
    alloc_buffer,
    alloc_fragment,
    alloc_global,
    alloc_local,
    alloc_reducer,
    alloc_shared,
    alloc_var,
    const,
    dynamic,
    empty,
    finalize_reducer,
    make_tensor,
    ptr,
    reshape,
    view,
)
from ._atomics import (
    atomic_add,
    atomic_addx2,
    atomic_addx4,
    atomic_and,
    atomic_load,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_store,
    atomic_xor,
)
from ._control import (
    Else,
    If,
    Kernel,
    Parallel,
    Persistent,
    Pipelined,
    Then,
    While,
    assume,
    device_assert,
    evaluate,
    get_block_binding,
    get_block_bindings,
    get_block_extent,
    get_block_extents,
    get_thread_binding,
    get_thread_bindings,
    get_thread_extent,
    get_thread_extents,
    grid,
    index_to_coordinates,
    let,
    loop_break,
    parallel,
    print,
    serial,
    thread_binding,
    unroll,
    vectorized,
)
from ._cuda import call_extern
from ._hints import annotate_compile_flags, annotate_layout, annotate_pass_configs, annotate_safe_value, use_swizzle
from ._random import rng_init, rng_rand, rng_rand_float
from ._sparse import gemm_sp
from ._threads import (
    activemask,
    all_sync,
    any_sync,
    attr,
    ballot_sync,
    comm_reducer,
    get_lane_idx,
    get_warp_group_idx,
    get_warp_idx,
    match_all_sync,
    match_any_sync,
    shfl_down,
    shfl_sync,
    shfl_up,
    shfl_xor,
    sync_grid,
    sync_threads,
    sync_warp,
    syncthreads_and,
    syncthreads_count,
    syncthreads_or,
    thread_return,
    tvm_thread_allreduce,
    tvm_warp_shuffle,
    tvm_warp_shuffle_down,
    tvm_warp_shuffle_up,
    warp_reduce_bitand,
    warp_reduce_bitor,
    warp_reduce_max,
    warp_reduce_min,
    warp_reduce_sum,
)
from ._tiles import (
    GemmWarpPolicy,
    all_of,
    any_of,
    clear,
    copy,
    cummax,
    cumsum,
    dp4a,
    fill,
    gemm,
    im2col,
    reduce,
    reduce_absmax,
    reduce_abssum,
    reduce_bitand,
    reduce_bitor,
    reduce_bitxor,
    reduce_max,
    reduce_min,
    reduce_sum,
    reducer_init,
    reducer_update,
    transpose,
)
from ._vectors import Broadcast, Ramp, Shuffle, extract_lane

Serial, Unroll, Vectorized = serial, unroll, vectorized
ballot, c2d_im2col, cdiv, symbolic = ballot_sync, im2col, ceildiv, dynamic
gemm_v1 = gemm_v2 = wgmma_gemm = gemm
wgmma_gemm_sp = gemm_sp
async_copy, call_pure_extern, inline = copy, call_extern, macro
get_warp_idx_sync, make_tensor_from_addr, sync_global = get_warp_idx, make_tensor, sync_grid

globals().update(_math.FUNCTIONS | _vectors.FUNCTIONS)
globals().update(dict.fromkeys(_hints.IGNORED, _hints.ignore))
globals().update({name: dtype(name) for name in _DTYPES})

__all__ = sorted(
    name for name, value in globals().items() if name[0] != "_" and not isinstance(value, _types.ModuleType)
)


def __getattr__(name: str) -> _typing.Any:
    stand_in = _missing.refusal(name)
    if stand_in is None:
        raise AttributeError(f"kernelc's TileLang has no T.{name}")
    return stand_in

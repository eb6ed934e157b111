"""Barriers, and exchanges between threads."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from .._trace.buffers import region
from .._trace.dtypes import BOOL, INT32, UINT32
from .._trace.expressions import Load, Op, PrimExpr, Var, cast, expression, lanewise, select, walk
from .._trace.polynomials import difference
from .._trace.recorder import launch, recorder
from .._trace.statements import Effect
from ._control import get_thread_binding

_WARP = 32


def sync_threads(barrier_id: Any = None, arrive_count: Any = None) -> None:
    """Barriers are placed automatically, so this is needed only as it would be in CUDA's global memory."""
    recorder().add(Effect("barrier", (expression(launch().thread_count if arrive_count is None else arrive_count),)))


def sync_warp(mask: Any = None) -> None:
    recorder().add(Effect("barrier"))


def sync_grid() -> None:
    """Waits for every program of the kernel."""
    recorder().add(Effect("sync_grid"))


def get_lane_idx(warp_size: int | None = None) -> PrimExpr:
    return launch().thread % (warp_size or _WARP)


def get_warp_idx(warp_size: int | None = None) -> PrimExpr:
    return launch().thread // (warp_size or _WARP)


def get_warp_group_idx(warp_size: int | None = None, warps_per_group: int | None = None) -> PrimExpr:
    return launch().thread // ((warp_size or _WARP) * (warps_per_group or 4))


def _flipped_bits(lane: Any, width: Any) -> PrimExpr | None:
    """The mask, if a source lane is written as the thread's own with some bits flipped."""
    while isinstance(lane, Var) and lane.definition is not None:
        lane = lane.definition
    if not isinstance(lane, Op) or not isinstance(width, int) or any(isinstance(node, Load) for node in walk(lane)):
        return None
    if lane.name == "floormod" and difference(lane.args[1], width) == 0:
        return _flipped_bits(lane.args[0], width)
    thread = launch().thread
    for own, mask in (lane.args, lane.args[::-1]) if lane.name == "xor" else ():
        if 0 in (difference(own, thread), difference(own, thread % width)):
            return mask & width - 1
    return None


@lanewise
def _shuffle(mode: str, value: Any, operand: Any, width: Any = _WARP) -> PrimExpr:
    value = expression(value)
    if mode == "index" and (mask := _flipped_bits(operand, width)) is not None:
        mode, operand = "xor", mask
    return Op("shuffle", (value, cast(operand, INT32), cast(width, INT32)), value.dtype, mode)


def shfl_sync(value: Any, srcLane: Any, width: Any = _WARP, mask: Any = None) -> PrimExpr:
    return _shuffle("index", value, srcLane, width)


def shfl_xor(value: Any, delta: Any, width: Any = _WARP, mask: Any = None) -> PrimExpr:
    return _shuffle("xor", value, delta, width)


def shfl_up(value: Any, delta: Any, width: Any = _WARP, mask: Any = None) -> PrimExpr:
    return _shuffle("up", value, delta, width)


def shfl_down(value: Any, delta: Any, width: Any = _WARP, mask: Any = None) -> PrimExpr:
    return _shuffle("down", value, delta, width)


def _tvm_shuffle(mode: str, mask: Any, value: Any, operand: Any, width: Any, warp_size: Any = _WARP) -> PrimExpr:
    return _shuffle(mode, value, operand, width)


tvm_warp_shuffle, tvm_warp_shuffle_up, tvm_warp_shuffle_down = (
    functools.partial(_tvm_shuffle, mode) for mode in ("index", "up", "down")
)


@lanewise
def _all_reduce(name: str, value: Any, size: int = _WARP, unit: int = 1) -> PrimExpr:
    value = expression(value)
    return Op("all_reduce", (value,), value.dtype, (name, unit, size))


def _warp_reduction(name: str) -> Callable[[Any], PrimExpr]:
    return lambda value: _all_reduce(name, value)


warp_reduce_sum, warp_reduce_max, warp_reduce_min, warp_reduce_bitand, warp_reduce_bitor = map(
    _warp_reduction, ("add", "max", "min", "and", "or")
)


def ballot_sync(predicate: Any, mask: Any = 0xFFFFFFFF) -> PrimExpr:
    return cast(Op("vote", (cast(predicate, BOOL),), UINT32) & cast(mask, UINT32), "uint64")


def match_any_sync(value: Any, mask: Any = 0xFFFFFFFF) -> PrimExpr:
    """The lanes of the warp that have the same value."""
    return Op("match", (expression(value),), UINT32) & cast(mask, UINT32)


def match_all_sync(value: Any, mask: Any = 0xFFFFFFFF) -> PrimExpr:
    """`mask` if its lanes all have the same value, and otherwise zero."""
    agree = match_any_sync(value, mask) == cast(ballot_sync(True, mask), UINT32)
    return select(agree, cast(mask, UINT32), UINT32(0))


def thread_return() -> None:
    """Ends the thread."""
    recorder().add(Effect("return"))


def activemask() -> PrimExpr:
    return ballot_sync(True)


def any_sync(predicate: Any, mask: Any = 0xFFFFFFFF) -> PrimExpr:
    return cast(ballot_sync(predicate, mask) != 0, INT32)


def all_sync(predicate: Any, mask: Any = 0xFFFFFFFF) -> PrimExpr:
    return cast(ballot_sync(~cast(predicate, BOOL), mask) == 0, INT32)


def _program_vote(name: str, predicate: Any) -> PrimExpr:
    sync_threads()
    return _all_reduce(name, cast(cast(predicate, BOOL), INT32), launch().thread_count)


syncthreads_count, syncthreads_and, syncthreads_or = (
    functools.partial(_program_vote, name) for name in ("add", "min", "max")
)


class CommReducer(NamedTuple):
    #: None if the combining function is none of the operators.
    operator: str | None


def comm_reducer(combiner: Callable[..., Any], identity: Sequence[Any]) -> CommReducer:
    if len(identity) != 1:
        return CommReducer(None)
    a, b = (Var("", expression(identity[0]).dtype) for _ in range(2))
    result = combiner(a, b)
    is_plain = isinstance(result, Op) and {*map(id, result.args)} == {id(a), id(b)}
    return CommReducer(
        result.name if is_plain and result.name in ("add", "mul", "max", "min", "and", "or", "xor") else None
    )


@contextmanager
def attr(node: Any, attr_key: str, value: Any) -> Iterator[None]:
    """Names the operator of the `T.tvm_thread_allreduce` calls inside it. Other attributes are hints."""
    traced = recorder()
    outer = traced.reduction
    if isinstance(node, CommReducer):
        traced.reduction = node.operator
    yield
    traced.reduction = outer


def tvm_thread_allreduce(count: Any, value: Any, condition: Any, result: Any, *indices: Any, dtype: Any = None) -> Any:
    """Reduces `value` over the thread axes whose indices are given, into `result`."""
    name, threads = recorder().reduction, launch().threads
    axes = [axis for axis in range(3) if any(difference(index, get_thread_binding(axis)) == 0 for index in indices)]
    if name is None or difference(count, 1) or difference(condition, 1) != 0 or not 0 < len(indices) <= len(axes):
        raise NotImplementedError(
            "T.tvm_thread_allreduce takes one value, thread indices, and +, *, max, min, &, | or ^"
        )
    for axis in axes:
        value = _all_reduce(name, value, threads[axis], math.prod(threads[:axis]))
    recorder().store(region(result).at(()), value)

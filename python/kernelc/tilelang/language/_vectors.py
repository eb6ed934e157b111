"""Making and taking apart vectors, and accessing several elements as words."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .._trace.buffers import Buffer, element, region
from .._trace.dtypes import UINT32
from .._trace.expressions import PrimExpr, Vector, cast, expression, reinterpret, select
from .._trace.recorder import recorder
from ._control import If


def _vector(lanes: Sequence[Any]) -> PrimExpr:
    return Vector([expression(lane) for lane in lanes]) if len(lanes) > 1 else expression(lanes[0])


def _lanes(value: Any) -> Sequence[PrimExpr]:
    value = expression(value)
    return value.args if isinstance(value, Vector) else [value]


def Broadcast(value: Any, lanes: int) -> PrimExpr:
    return _vector([value] * lanes)


def Ramp(base: Any, stride: Any, lanes: int) -> PrimExpr:
    return _vector([expression(base) + lane * stride for lane in range(lanes)])


def Shuffle(vectors: Sequence[Any], indices: Sequence[int]) -> PrimExpr:
    """The lanes at `indices`, counting through all of `vectors`."""
    lanes = [lane for vector in vectors for lane in _lanes(vector)]
    if not all(0 <= int(at) < len(lanes) for at in indices):
        raise IndexError(f"the lanes {list(indices)} are not all among {len(lanes)}")
    return _vector([lanes[int(at)] for at in indices])


def extract_lane(vector: Any, lane: int) -> PrimExpr:
    return Shuffle([vector], [lane])


def _elements(first: Any, bits: int) -> PrimExpr:
    """The elements that fill this many bits from the start of a buffer, a slice or an element."""
    start: Any = first.args[0] if isinstance(first, Vector) else region(first).at((), ())
    *outer, last = start.indices
    return _vector([start.buffer[(*outer, last + at)] for at in range(bits // start.dtype.bits)])


def _load(bits: int, src: Any, pred: Any = None) -> PrimExpr:
    words = reinterpret(_elements(src, bits), UINT32.with_lanes(bits // 32))
    return words if pred is None else select(pred, words, UINT32(0))


def _store(bits: int, dst: Any, value: Any, pred: Any = None) -> None:
    target: Any = _elements(dst, bits)
    with If(True if pred is None else pred):
        recorder().store(target, reinterpret(value, target.dtype))


def _read_only(load_or_buf: Any, index: Any = None) -> PrimExpr:
    if isinstance(load_or_buf, Buffer):
        return load_or_buf[index]
    if element(load_or_buf) is None:
        raise TypeError(f"T.__ldg takes an element of a buffer, not {load_or_buf!r}")
    return load_or_buf


def _pack(low: Any, high: Any) -> PrimExpr:
    return reinterpret(Vector([expression(low), cast(high, expression(low).dtype)]), UINT32)


_WORD_ACCESSES = [*((space, bits) for space in "gs" for bits in (32, 64, 128)), ("g", 256)]
#: The accesses by words, and `pack_b16`, by their names in the language.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"ld{space}{bits}": functools.partial(_load, bits) for space, bits in _WORD_ACCESSES},
    **{f"st{space}{bits}": functools.partial(_store, bits) for space, bits in _WORD_ACCESSES},
    "__ldg": _read_only,
    "pack_b16": _pack,
}

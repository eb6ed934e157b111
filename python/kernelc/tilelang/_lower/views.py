"""Accesses through a view of a local buffer whose elements are not the buffer's own. Registers have no bytes to
address, so each element of the view is cut from those of the buffer, or put together from them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._trace.buffers import Buffer
from .._trace.dtypes import unsigned
from .values import Value

if TYPE_CHECKING:
    from .evaluator import Evaluator


def _words(view: Buffer) -> Buffer:
    """The bits of the buffer's own elements, in one row."""
    root = view.root
    return Buffer((root.size,), unsigned(root.dtype.bits), "local", root=root)


def _field(kernel: Evaluator, view: Buffer, words: Buffer, offset: Value) -> tuple[Value, Value]:
    """The word that holds a narrower element, and that element's shift."""
    emit, count = kernel.emit, words.dtype.bits // view.dtype.bits
    shift = emit.binary("mul", emit.binary("floormod", offset, count), view.dtype.bits)
    return emit.binary("floordiv", offset, count), emit.cast(shift, words.dtype)


def _parts(kernel: Evaluator, view: Buffer, words: Buffer, offset: Value) -> list[tuple[Value, int]]:
    """The words that make up an element that is at least as wide, each with its shift."""
    emit, count = kernel.emit, view.dtype.bits // words.dtype.bits
    return [(emit.binary("add", emit.binary("mul", offset, count), at), at * words.dtype.bits) for at in range(count)]


def read(kernel: Evaluator, view: Buffer, offset: Value) -> Value:
    emit, words, type = kernel.emit, _words(view), unsigned(view.dtype.bits)
    if type.bits < words.dtype.bits:
        at, shift = _field(kernel, view, words, offset)
        return emit.reinterpret(emit.cast(emit.binary("shr", kernel.read(words, [at]), shift), type), view.dtype)
    bits: Value = emit.number(0, type)
    for at, place in _parts(kernel, view, words, offset):
        bits = emit.binary("or", bits, emit.binary("shl", emit.cast(kernel.read(words, [at]), type), place))
    return emit.reinterpret(bits, view.dtype)


def write(kernel: Evaluator, view: Buffer, offset: Value, value: Value) -> None:
    emit, words = kernel.emit, _words(view)
    bits = emit.reinterpret(value, unsigned(view.dtype.bits))
    if view.dtype.bits >= words.dtype.bits:
        for at, place in _parts(kernel, view, words, offset):
            kernel.write(words, [at], emit.binary("shr", bits, place))
        return
    at, shift = _field(kernel, view, words, offset)
    old, ones = kernel.read(words, [at]), emit.number((1 << view.dtype.bits) - 1, words.dtype)
    cleared = emit.binary("xor", old, emit.binary("and", old, emit.binary("shl", ones, shift)))
    kernel.write(words, [at], emit.binary("or", cleared, emit.binary("shl", emit.cast(bits, words.dtype), shift)))

"""Chooses how many threads a GPU runs a program with.

The program's own threads are only an axis of its tiles, so the block may have more. It gets them where the tiles would
not fit the registers otherwise.
"""

from __future__ import annotations

from .._trace.buffers import Buffer
from .._trace.statements import Block, For, TileOp, While, descendants
from .analysis import Analysis

#: The words of tiles that a thread can hold beside its addresses and temporaries, and all of its registers.
_ROOMY, _REGISTERS = 192, 255
_MOST_THREADS = 256
#: A warpgroup's threads, and the rows of a product that it takes.
_WARPGROUP, _ROWS = 128, 64


def _words(buffer: Buffer) -> int:
    return buffer.size * buffer.dtype.bits // 32 if isinstance(buffer.size, int) else 0


def _products(block: Block) -> list[TileOp]:
    return [op for op in descendants(block) if isinstance(op, TileOp) and op.name == "gemm"]


def _held(body: Block, analysis: Analysis) -> int:
    """The most words that are surely in registers at once: a loop's accumulators and the fragments that it carries."""
    most = max((_words(buffer) for buffer in analysis.total.writes if buffer.space == "fragment"), default=0)
    written: set[Buffer] = set()
    for statement in descendants(body):
        usage = analysis.usage[statement]
        if isinstance(statement, For | While):
            carried = {buffer for buffer in written & usage.reads.keys() if buffer.space == "fragment"}
            most = max(most, sum(map(_words, carried | {op.output.buffer.root for op in _products(statement.body)})))
        elif not any(isinstance(inner, For | While) for inner in descendants([statement])):
            written |= usage.writes.keys()
    return most


def block_threads(body: Block, analysis: Analysis, threads: int) -> int:
    held = _held(body, analysis)
    rows = min((op.options["shape"][0] for op in _products(body)), default=_MOST_THREADS)
    while threads < _MOST_THREADS:
        # Warps that split a product's columns exchange their rows through shared memory, which only beats spilling.
        splits_rows = 2 * threads * _ROWS <= rows * _WARPGROUP
        if held <= threads * (_ROOMY if splits_rows else _REGISTERS):
            break
        threads *= 2
    return threads

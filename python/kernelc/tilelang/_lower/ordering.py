"""Places barriers between a program's conflicting accesses to memory.

In TileLang a thread sees its own accesses in order. Which thread touches an element is the back end's choice here, and
may differ between two statements. The back end orders the loads and stores of shared memory itself.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from .._trace.buffers import Buffer


class Access(NamedTuple):
    #: None for all the tensors that are made from addresses, since any two of them may overlap.
    storage: Buffer | None
    #: `read`, `write`, or the operator of an atomic whose order among its like does not matter.
    kind: str


def _storage(buffer: Buffer) -> Buffer | None:
    return buffer.root if buffer.root.address is None else None


class Ordering:
    def __init__(self, builder: Any) -> None:
        self.builder = builder
        #: The accesses since the last barrier, and all that there have been.
        self.pending: frozenset[Access] = frozenset()
        self.history: list[Access] = []
        #: The storage that has been written, and that whose elements may be written by one thread and then another.
        self._written: set[Buffer | None] = set()
        self._rewritten: set[Buffer | None] = set()

    def barrier(self) -> None:
        self.builder.emit("barrier", [])
        self.pending = frozenset()

    def before(self, buffer: Buffer, kind: str) -> None:
        storage = _storage(buffer)
        if any(other.storage is storage and (other.kind != kind or kind == "write") for other in self.pending):
            self.barrier()
        self.history.append(Access(storage, kind))
        self.pending |= {self.history[-1]}
        if kind == "write":
            (self._rewritten if storage in self._written else self._written).add(storage)

    def may_overlap_itself(self, buffer: Buffer) -> None:
        """Notes a store whose next iteration may give an element to another thread."""
        self._rewritten.add(_storage(buffer))

    def before_repeating(self, start: int) -> None:
        """Ends a loop's body, whose accesses are those of `history` from `start`."""
        if any(
            other.storage is storage and (kind != other.kind or (kind == "write" and storage in self._rewritten))
            for storage, kind in set(self.history[start:])
            for other in self.pending
        ):
            self.barrier()

"""Each thread's stream of random numbers: Philox 4x32-10, counted and converted as cuRAND does."""

from __future__ import annotations

import math
from typing import Any

from .._trace.dtypes import BOOL, FLOAT32, FLOAT64, UINT32, dtype
from .._trace.expressions import PrimExpr, cast, select
from .._trace.recorder import launch, recorder, variable
from ._control import Else, If, Then, get_block_binding, get_thread_binding, get_thread_extent
from ._math import FUNCTIONS

_PHILOX = "curandStatePhilox4_32_10_t"
_MULTIPLIERS, _KEY_STEPS, _ROUNDS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85), 10
_UINT64 = dtype("uint64")


def _halves(value: PrimExpr) -> list[PrimExpr]:
    return [recorder().snapshot(cast(part, UINT32)) for part in (value, value >> 32)]


class _Generator:
    def __init__(self) -> None:
        #: `position` counts the words that have been drawn.
        self.seed, self.sequence, self.position = (variable(_UINT64) for _ in range(3))
        #: Normal numbers come in pairs. For each type: whether one is left over, and its value.
        self.spares = {type: (variable(BOOL), variable(type)) for type in (FLOAT32, FLOAT64)}

    def word(self) -> PrimExpr:
        traced = recorder()
        counter, key = [*_halves(self.position >> 2), *_halves(self.sequence)], _halves(self.seed)
        for _ in range(_ROUNDS):
            products = (cast(counter[2 * at], _UINT64) * _UINT64(factor) for at, factor in enumerate(_MULTIPLIERS))
            (low0, high0), (low1, high1) = map(_halves, products)
            counter = [high1 ^ counter[1] ^ key[0], low1, high0 ^ counter[3] ^ key[1], low0]
            key = [traced.snapshot(part + UINT32(step)) for part, step in zip(key, _KEY_STEPS, strict=True)]
        pairs = (select(self.position & 1, counter[at + 1], counter[at]) for at in (2, 0))
        result = traced.snapshot(select(self.position & 2, *pairs))
        traced.store(self.position, self.position + 1)
        return result

    def _fraction(self, type: dtype) -> PrimExpr:
        """A number between 0 and 1, from the middle of one of the intervals that the type's draws can name."""
        if type is FLOAT32:
            return cast(self.word(), type) * 2.0**-32 + 2.0**-33
        low, high = cast(self.word(), _UINT64), cast(self.word(), _UINT64)
        return cast(low ^ high << 21, type) * 2.0**-53 + 2.0**-54

    def uniform(self, type: dtype) -> PrimExpr:
        return self._fraction(type) if type is FLOAT32 else (cast(self.word(), type) + 1) * 2.0**-32

    def normal(self, type: dtype) -> PrimExpr:
        traced, (is_kept, spare), result = recorder(), self.spares[type], variable(type)
        with If(is_kept):
            with Then():
                traced.store(result, spare)
            with Else():
                radius = traced.snapshot(FUNCTIONS["sqrt"](-2 * FUNCTIONS["log"](self._fraction(type))))
                angle = traced.snapshot(self._fraction(type) * math.tau)
                traced.store(result, radius * FUNCTIONS["sin"](angle))
                traced.store(spare, radius * FUNCTIONS["cos"](angle))
        traced.store(is_kept, ~is_kept)
        return traced.snapshot(result)


def rng_init(seed: Any, seq: Any = None, off: Any = 0, generator: str = _PHILOX) -> None:
    """Starts the thread's stream `off` words into the sequence `seq`, by default that of its index in the grid."""
    if generator != _PHILOX:
        raise NotImplementedError(f"the only generator is {_PHILOX}, not {generator}")
    launch()
    traced = recorder()
    state = traced.generator = traced.generator or _Generator()
    traced.store(state.seed, seed)
    traced.store(
        state.sequence, get_thread_binding() + get_block_binding() * get_thread_extent() if seq is None else seq
    )
    traced.store(state.position, off)
    for is_kept, _ in state.spares.values():
        traced.store(is_kept, False)


def _generator() -> _Generator:
    if recorder().generator is None:
        raise ValueError("T.rng_init must come before a kernel's first random number")
    return recorder().generator


def rng_rand() -> PrimExpr:
    """The stream's next `uint32`."""
    return _generator().word()


def rng_rand_float(bit: int = 32, dist: str = "uniform") -> PrimExpr:
    """The stream's next float, which is standard normal, or uniform above 0 and up to 1."""
    if bit not in (32, 64) or dist not in ("uniform", "normal"):
        raise ValueError(f"a random float has 32 or 64 bits and is 'uniform' or 'normal', not {bit} and {dist!r}")
    return getattr(_generator(), dist)(dtype(f"float{bit}"))

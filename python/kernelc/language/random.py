"""Counter-based random numbers (Philox). The same seed and offset give the same bits as in Triton."""

from __future__ import annotations

from typing import Any

from . import math
from ._arithmetic import maximum, where
from ._convert import as_tensor, convert, expand_all, reinterpret
from ._session import operation
from ._tensor import number, static_int, tensor
from ._types import get_int_dtype, uint32, uint64

__all__ = [
    "pair_uniform_to_normal",
    "philox",
    "philox_impl",
    "rand",
    "rand4x",
    "randint",
    "randint4x",
    "randn",
    "randn4x",
    "uint_to_uniform_float",
]

N_ROUNDS_DEFAULT = 10

#: For each word type: the multipliers of counter words 0 and 2, and the increments of the two key words.
_PHILOX = {
    uint32: (0xD2511F53, 0xCD9E8D57, 0x9E3779B9, 0xBB67AE85),
    uint64: (0xD2E7470EE14C6C93, 0xCA5A826395121157, 0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B),
}
#: For each width, the largest factor that keeps the largest signed integer below one.
_UNIT_SCALES = {32: 4.6566127342e-10, 64: 1.0842020432385337e-19}


def _word(value: Any, signed: bool) -> tensor:
    value = as_tensor(value)
    if not value.dtype.is_int() or value.dtype.int_bitwidth < 32:
        raise TypeError(f"random words are integers of 32 or 64 bits, not {value.dtype}")
    return reinterpret(value, get_int_dtype(value.dtype.int_bitwidth, signed))


@operation
def philox_impl(
    c0: Any, c1: Any, c2: Any, c3: Any, k0: Any, k1: Any, n_rounds: int = N_ROUNDS_DEFAULT
) -> tuple[tensor, ...]:
    """Philox on four counter words and two key words, of 32 or 64 bits."""
    word = _word(c0, signed=False).dtype
    c0, c1, c2, c3, k0, k1 = (convert(value, word) for value in (c0, c1, c2, c3, k0, k1))
    factor0, factor2, bump0, bump1 = (number(value, word) for value in _PHILOX[word])
    for _ in range(static_int(n_rounds, "`n_rounds`")):
        c0, c1, c2, c3 = (
            math.umulhi(c2, factor2) ^ c1 ^ k0,
            c2 * factor2,
            math.umulhi(c0, factor0) ^ c3 ^ k1,
            c0 * factor0,
        )
        k0, k1 = k0 + bump0, k1 + bump1
    return tuple(expand_all(c0, c1, c2, c3))


@operation
def philox(seed: Any, c0: Any, c1: Any, c2: Any, c3: Any, n_rounds: int = N_ROUNDS_DEFAULT) -> tuple[tensor, ...]:
    """Four random words from four counter words, with an integer seed as the key."""
    if not as_tensor(seed).dtype.is_int():
        raise TypeError(f"a seed must be an integer, not {seed}")
    key = convert(seed, uint64)
    return philox_impl(c0, c1, c2, c3, key, key >> 32 if _word(c0, signed=False).dtype == uint32 else 0, n_rounds)


@operation
def randint4x(seed: Any, offset: Any, n_rounds: int = N_ROUNDS_DEFAULT) -> tuple[tensor, ...]:
    """Four independent random uint32 for each offset."""
    offset = as_tensor(offset)
    high = offset >> 32 if offset.dtype.primitive_bitwidth > 32 else 0
    return philox(seed, convert(offset, uint32), high, 0, 0, n_rounds)


@operation
def randint(seed: Any, offset: Any, n_rounds: int = N_ROUNDS_DEFAULT) -> tensor:
    """A random uint32 for each offset."""
    return randint4x(seed, offset, n_rounds)[0]


@operation
def uint_to_uniform_float(x: Any) -> tensor:
    """Maps random words to fp32 that is uniform in [0, 1)."""
    x = _word(x, signed=True)
    return where(x < 0, ~x, x) * _UNIT_SCALES[x.dtype.int_bitwidth]


@operation
def rand(seed: Any, offset: Any, n_rounds: int = N_ROUNDS_DEFAULT) -> tensor:
    """A uniform fp32 in [0, 1) for each offset."""
    return uint_to_uniform_float(randint(seed, offset, n_rounds))


@operation
def rand4x(seed: Any, offsets: Any, n_rounds: int = N_ROUNDS_DEFAULT) -> tuple[tensor, ...]:
    """Four independent uniform fp32 in [0, 1) for each offset."""
    return tuple(map(uint_to_uniform_float, randint4x(seed, offsets, n_rounds)))


@operation
def pair_uniform_to_normal(u1: Any, u2: Any) -> tuple[tensor, tensor]:
    """Two standard normal values from two uniform ones, by the Box-Muller transform."""
    radius, angle = math.sqrt(math.log(maximum(u1, 1e-7)) * -2.0), u2 * 6.283185307179586
    return radius * math.cos(angle), radius * math.sin(angle)


@operation
def randn4x(seed: Any, offset: Any, n_rounds: int = N_ROUNDS_DEFAULT) -> tuple[tensor, ...]:
    """Four independent standard normal fp32 for each offset."""
    uniform = rand4x(seed, offset, n_rounds)
    return (*pair_uniform_to_normal(*uniform[:2]), *pair_uniform_to_normal(*uniform[2:]))


@operation
def randn(seed: Any, offset: Any, n_rounds: int = N_ROUNDS_DEFAULT) -> tensor:
    """A standard normal fp32 for each offset."""
    return randn4x(seed, offset, n_rounds)[0]

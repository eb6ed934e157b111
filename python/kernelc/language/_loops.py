"""What `for` and `while` can loop over."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Iterator
from typing import Any

from ._constexpr import unwrap
from ._convert import as_tensor, convert, reshaped
from ._promotion import wider_integer
from ._session import current
from ._tensor import known_int, static_int, tensor
from ._types import get_int_dtype

MAX_UNROLLED = 65_536


def _bounds(first: Any, second: Any, step: Any) -> tuple[Any, Any, Any]:
    first, second, step = map(unwrap, (first, second, step))
    start, end = (0, first) if second is None else (first, second)
    if known_int(step) == 0 and not isinstance(step, tensor):
        raise ValueError("the step of a range cannot be zero")
    return start, end, 1 if step is None else step


def _unrolled(*bounds: int) -> Iterator[int]:
    indices = builtins.range(*bounds)
    if indices[MAX_UNROLLED:]:
        raise ValueError(f"a loop can be unrolled at most {MAX_UNROLLED} times")
    return iter(indices)


class static_range:
    """A range with compile-time bounds. A loop over it is unrolled, and its index is a compile-time value."""

    def __init__(self, arg1: Any, arg2: Any = None, step: Any = None) -> None:
        bounds = (static_int(bound, "each bound of `static_range`") for bound in _bounds(arg1, arg2, step))
        self.start, self.end, self.step = bounds

    def __iter__(self) -> Iterator[int]:
        return _unrolled(self.start, self.end, self.step)


class range:
    """Python's `range`, with advice that never changes what the loop computes.

    `num_stages` is the depth of the loop's pipeline, in place of the kernel's. `loop_unroll_factor` asks for unrolling.
    The other options are accepted and left to the compiler.
    """

    def __init__(
        self,
        arg1: Any,
        arg2: Any = None,
        step: Any = None,
        num_stages: int | None = None,
        loop_unroll_factor: int | None = None,
        disallow_acc_multi_buffer: bool = False,
        flatten: bool = False,
        warp_specialize: bool = False,
        disable_licm: bool = False,
    ) -> None:
        self.start, self.end, self.step = _bounds(arg1, arg2, step)
        self.num_stages, self.loop_unroll_factor = unwrap(num_stages), unwrap(loop_unroll_factor)

    def __iter__(self) -> Iterator[int]:
        bounds = (static_int(bound, "each bound of an unrolled range") for bound in (self.start, self.end, self.step))
        return _unrolled(*bounds)


class condition:
    """The test of a `while`, with advice that is left to the compiler."""

    def __init__(self, arg1: Any, disable_licm: bool = False) -> None:
        self.condition = unwrap(arg1)


class CountedLoop:
    """A range as the walker needs it: a count, and the value that the index has in each iteration."""

    def __init__(self, over: range) -> None:
        bounds = [as_tensor(bound) for bound in (over.start, over.end, over.step)]
        if any(not bound.dtype.is_int() or bound.numel != 1 for bound in bounds):
            raise TypeError(f"the bounds and step of a range must be integer scalars, not {bounds}")
        self._index_type = functools.reduce(wider_integer, (bound.dtype for bound in bounds))
        # With a signed operand, such as a negative step, the count is taken in a type that holds every bound.
        mixed = self._index_type.is_int_unsigned() and any((known_int(bound) or 0) < 0 for bound in bounds)
        signed = mixed or self._index_type.is_int_signed()
        self._counter_type = get_int_dtype(64 if mixed else max(self._index_type.int_bitwidth, 32), signed)
        self._start, end, self._step = (convert(reshaped(bound, ()), self._counter_type) for bound in bounds)
        self.count = [current().builder.trip_count(self._start.handle, end.handle, self._step.handle, signed)]
        advice = {"stages": over.num_stages, "unroll": over.loop_unroll_factor}
        self.hints = {name: max(static_int(value, name), 1) for name, value in advice.items() if value is not None}

    def at(self, iteration: int) -> tensor:
        return convert(self._start + tensor(iteration, self._counter_type) * self._step, self._index_type)

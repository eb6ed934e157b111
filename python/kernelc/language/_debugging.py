"""Printing, assertions, and promises to the compiler."""

from __future__ import annotations

from typing import Any

from ._convert import as_tensor, convert, expand_all, reshaped
from ._many_axes import IR_RANK
from ._session import current, operation
from ._tensor import emit, emit_effect, known_int, static_int, tensor
from ._types import int1


class StaticAssertionError(AssertionError):
    """Becomes a `CompileTimeAssertionFailure` once its place is known."""


@operation
def static_print(*values: Any, sep: str = " ", end: str = "\n", file: Any = None, flush: bool = False) -> None:
    """Prints while the kernel compiles. A run-time value shows its type."""
    print(*values, sep=sep, end=end, file=file, flush=flush)


@operation
def static_assert(cond: Any, msg: str = "") -> None:
    """Stops the compilation unless `cond` is true."""
    if isinstance(cond, tensor):
        cond = known_int(cond)
        if cond is None:
            raise TypeError("the condition of `static_assert` is not known at compile time; use `device_assert`")
    if not cond:
        raise StaticAssertionError(f"static assertion failed: {msg}" if msg else "static assertion failed")


@operation
def device_print(prefix: str, *args: Any, hex: bool = False) -> None:
    """Prints a line for each element of each argument while the kernel runs."""
    if not isinstance(prefix, str):
        raise TypeError(f"the first argument of `device_print` must be a string, not {prefix!r}")
    values = [as_tensor(value) for value in args]
    if values:
        prefix = prefix.rstrip().removesuffix(":") + ": "
    same_shape = len({value.shape for value in values}) <= 1
    for group in [values] if same_shape else [[value] for value in values]:
        signed = sum(value.dtype.is_int_signed() << position for position, value in enumerate(group[:32]))
        emit_effect({"print": {"prefix": prefix, "hex": bool(hex), "signed": signed}}, group)


@operation
def device_assert(cond: Any, msg: str = "", mask: Any = None) -> None:
    """With the `debug` option, stops the kernel unless `cond` is true wherever `mask` is."""
    if not current().options.debug:
        return
    holds = convert(cond, int1)
    if mask is not None:
        holds, checked = expand_all(holds, convert(mask, int1))
        holds = holds | ~checked
    emit_effect({"assert": {"message": str(msg)}}, [holds])


@operation
def assume(cond: Any) -> None:
    """Promises that a scalar condition is true."""
    cond = convert(cond, int1)
    if cond.numel != 1:
        raise TypeError(f"`assume` takes a scalar, not {cond}")
    emit_effect("assume", [reshaped(cond, ())])


def _hint(kind: str, input: Any, values: Any) -> Any:
    if not isinstance(input, tensor) or known_int(input) is not None:
        return input
    numbers = [static_int(value, "a hint") for value in (values if isinstance(values, tuple) else (values,))]
    if len(numbers) != max(len(input.shape), 1) or min(numbers) < 1:
        raise ValueError(f"a hint on {input} takes one positive number for each axis, not {numbers}")
    if len(numbers) > IR_RANK:
        # The IR holds such a tile along one axis, of which the hint says nothing.
        return input
    numbers = [number if number < 1 << 32 else 1 for number in numbers]
    hinted = emit({"hint": {"kind": kind, "values": numbers}}, [input], input.dtype, input.shape)
    # Kernels often drop the result. A promise made under a branch must not reach the code after that branch.
    if current().builder.is_local(input.handle):
        input.handle = hinted.handle
    return hinted


@operation
def multiple_of(input: Any, values: Any) -> Any:
    """Returns `input`, with the promise that each run of consecutive values starts at a multiple of `values`."""
    return _hint("multiple_of", input, values)


@operation
def max_contiguous(input: Any, values: Any) -> Any:
    """Returns `input`, with the promise that each aligned run of `values` elements counts up by one."""
    return _hint("contiguous", input, values)


@operation
def max_constancy(input: Any, values: Any) -> Any:
    """Returns `input`, with the promise that each aligned run of `values` elements is equal."""
    return _hint("constant", input, values)

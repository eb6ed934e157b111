"""The launch plan of a kernel that has none of its own. Its grid is traced, with TileLang's symbolic numbers."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

Grid = str | Sequence[int] | Callable[[dict[str, Any]], Sequence[Any]]

_RULE = "a grid is a formula of the kernel's integers and constants, with integer operators, cdiv, min and max"


def plain_plan(name: str, types: Mapping[str, str], constants: Mapping[str, Any], grid: Grid | None) -> str:
    """One kernel that takes the call's own arguments."""
    from ..tilelang._plan import Plan
    from ..tilelang._trace.expressions import Const, Var, expression

    plan, params, known = Plan(name), [], dict(constants)
    for param_name, type in types.items():
        # All arithmetic is signed and wide, so that it gives what Python's would at a launch.
        is_integer = re.fullmatch(r"[iu](8|16|32|64)", type)
        param = Var(param_name, f"uint{type[1:]}" if is_integer and type[0] == "u" else "int64")
        params.append(param)
        plan.add_param(param_name, param, type)
        known |= {param_name: param.astype("int64")} if is_integer else {}
    try:
        extents = None if grid is None else [expression(extent) for extent in _traced(grid, known)]
        for axis, extent in enumerate(extents or ()):
            if extent.dtype.is_float() or (isinstance(extent, Const) and extent.value < 0):
                raise TypeError(f"axis {axis} cannot be {extent}")
            if not isinstance(extent, Const):
                plan.add_check(extent >= 0, f"axis {axis} of the grid, {extent}, is negative")
        plan.add_step(params, extents)
    except (ArithmeticError, AttributeError, KeyError, NameError, SyntaxError, TypeError) as error:
        # The tracer's advice, after the colon, is for TileLang's kernels.
        cause = f"{error} is neither" if isinstance(error, KeyError) else str(error).partition(": use ")[0]
        raise ValueError(f"{_RULE}: {cause}") from error
    return plan.finish()


def _traced(grid: Grid, known: dict[str, Any]) -> Sequence[Any]:
    from ..tilelang._trace.expressions import binary, ceildiv

    def extreme(op: str) -> Callable[..., Any]:
        return lambda first, *rest: functools.reduce(functools.partial(binary, op), (first, *rest) if rest else first)

    extremes = {"min": extreme("min"), "max": extreme("max")}
    if isinstance(grid, FunctionType):
        # Python's own `min` and `max` would branch on the symbols.
        plain, grid = grid, FunctionType(grid.__code__, extremes | grid.__globals__, closure=grid.__closure__)
        grid.__defaults__, grid.__kwdefaults__ = plain.__defaults__, plain.__kwdefaults__
    if isinstance(grid, str):
        extents = eval(grid, {"__builtins__": {}, "cdiv": ceildiv, **extremes}, known)
    else:
        extents = grid(known) if callable(grid) else grid
    extents = extents if isinstance(extents, Sequence) else [extents]
    if not 1 <= len(extents) <= 3:
        raise TypeError(f"it has {len(extents)} axes, not one to three")
    return extents

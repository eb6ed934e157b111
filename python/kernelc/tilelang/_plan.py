"""Writes a call's launch plan, which the native launcher follows and bundles hold.

The form is that of `Call` in the runtime crate. Its integers are i64s and its floats f64s, whatever their own types.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Sequence
from typing import Any

from ._trace.buffers import Buffer
from ._trace.dtypes import HANDLE, INT64
from ._trace.expressions import Const, Op, PrimExpr, Size, Var, expression

_SCALARS = {"u1": "Bool", "fp16": "F16", "bf16": "BF16", "fp32": "F32", "fp64": "F64"}
_SCALARS |= {"fp8e4nv": "F8E4M3", "fp8e5": "F8E5M2", "fp8e4b8": "F8E4M3Fnuz", "fp8e5b16": "F8E5M2Fnuz"}
_SCALARS |= {"fp8e4b15": "F8E4M3B15", **{f"{sign}{bits}": f"I{bits}" for sign in "iu" for bits in (8, 16, 32, 64)}}
_DIVISIONS = {"floordiv": "floor_div", "floormod": "floor_mod", "truncdiv": "div_s", "truncmod": "rem_s"}
_INTEGER_OPS = {name: name for name in ("add", "sub", "mul", "and", "or", "xor", "shl")} | _DIVISIONS
_INTEGER_OPS |= {"min": "min_s", "max": "max_s", "shr": "shr_s"}
_FLOAT_OPS = {name: f"f{name}" for name in ("add", "sub", "mul", "div", "min", "max")}
_COMPARISONS = {"eq": "eq", "ne": "ne", "lt": "lt_s", "le": "le_s"}
_FUNCTIONS = {"abs": "fabs", "ceil": "ceil", "floor": "floor", "log2": "log2"}
_ZERO = {"Const": 0}

Formula = dict[str, Any]


def _cast(op: str, source: str, result: str, value: Formula) -> Formula:
    return value if source == result else {"Cast": {"op": op, "from": source, "to": result, "value": value}}


def _key(param: Buffer | Var) -> Any:
    return param.name if isinstance(param, Size) else id(param)


class Plan:
    """Add the parameters first. A size that a formula needs and that is not among them is added after them."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._params: list[dict[str, Any]] = []
        self._sources: list[Buffer | Var] = []
        self._positions: dict[Any, int] = {}
        self._checks: list[dict[str, Any]] = []
        self._steps: list[dict[str, Any]] = []

    def add_param(self, name: str, param: Buffer | Var, type_name: str, role: str = "Given") -> None:
        """A handle is a pointer to its caller, and an integer to the kernel."""
        self._positions.setdefault(_key(param), len(self._params))
        self._sources.append(param)
        scalar = (
            "I64" if isinstance(param, Var) and param.dtype is HANDLE else _SCALARS.get(type_name, {"Ptr": "Global"})
        )
        self._params.append({"name": name, "type_name": type_name, "scalar": scalar, "role": role, "tensor": None})

    def position(self, param: Buffer | Var) -> int:
        if _key(param) not in self._positions:
            sign = "u" if param.dtype.is_uint() else "i"
            self.add_param(str(param), param, f"{sign}{param.dtype.bits}", "Size")
        return self._positions[_key(param)]

    def add_check(self, condition: Any, complaint: str, trace: Sequence[Any] = ()) -> None:
        check = {"condition": [self._test(expression(condition)), complaint], "trace": list(trace)}
        if check not in self._checks:
            self._checks.append(check)

    def add_step(self, params: Sequence[Buffer | Var], grid: Sequence[Any] | None) -> None:
        """A kernel's launch. Without a grid it takes the caller's."""
        extents = None
        if grid is not None:
            terms = [self._term(extent) for extent in (*grid, 1, 1, 1)[:3]]
            extents = [[{"Binary": ["max_s", "I64", [formula, _ZERO]]}, text] for formula, text in terms]
        self._steps.append({"arguments": [self.position(param) for param in params], "grid": extents})

    def finish(self) -> str:
        """The plan as JSON."""
        for param, source in zip(self._params, self._sources, strict=True):
            if isinstance(source, Buffer):
                tensor = source.as_passed()
                param["tensor"] = {
                    "dtype": str(tensor.dtype),
                    "element_bits": tensor.dtype.bits,
                    "shape": [self._term(extent) for extent in tensor.shape],
                    "strides": [self._term(stride) for stride in tensor.strides],
                    "is_contiguous": tensor.is_contiguous,
                }
            elif isinstance(source, Size):
                # The kernel's code assumes it.
                fits = (source >= 0) & (source.astype(INT64) <= (1 << source.dtype.bits - 1) - 1)
                self.add_check(fits, f"argument '{param['name']}' must be from 0 to 2^{source.dtype.bits - 1} - 1")
        return json.dumps({"name": self._name, "params": self._params, "checks": self._checks, "steps": self._steps})

    def _term(self, value: Any) -> list[Any]:
        return [self._integer(expression(value)), str(value)]

    def _integer(self, value: PrimExpr) -> Formula:
        formula = self._formula(value)
        return _cast("float_to_signed", "F64", "I64", formula) if value.dtype.is_float() else formula

    def _float(self, value: PrimExpr) -> Formula:
        formula = self._formula(value)
        return formula if value.dtype.is_float() else _cast("signed_to_float", "I64", "F64", formula)

    def _test(self, value: PrimExpr) -> Formula:
        op, type = ("fne", "F64") if value.dtype.is_float() else ("ne", "I64")
        return {"Compare": [op, type, [self._formula(value), _ZERO]]}

    def _formula(self, value: PrimExpr) -> Formula:
        is_float = value.dtype.is_float()
        if isinstance(value, Const):
            return {"Const": struct.unpack("Q", struct.pack("d", value.value))[0] if is_float else value.value % 2**64}
        if isinstance(value, Var) and value.definition is not None:
            return (self._float if is_float else self._integer)(value.definition)
        if isinstance(value, Var):
            position = self.position(value)
            op, wide = ("float", "F64") if is_float else ("sext" if value.dtype.is_int() else "zext", "I64")
            return _cast(op, self._params[position]["scalar"], wide, {"Argument": position})
        if isinstance(value, Op) and (formula := self._operation(value)):
            return formula
        raise ValueError(f"`{value}` is not known before the kernel runs")

    def _operation(self, op: Op) -> Formula | None:
        name, is_float = op.name, op.dtype.is_float()
        convert = self._float if is_float else self._integer
        if name == "cast":
            return convert(op.args[0])
        if name == "select":
            return {"Select": [self._test(op.args[0]), *map(convert, op.args[1:])]}
        if name in _COMPARISONS:
            kind = [f"f{name}", "F64"] if op.args[0].dtype.is_float() else [_COMPARISONS[name], "I64"]
            return _cast("zext", "Bool", "I64", {"Compare": [*kind, [*map(self._formula, op.args)]]})
        if name in _FUNCTIONS and is_float:
            return {"Unary": [_FUNCTIONS[name], self._float(op.args[0])]}
        if name == "abs":
            return {"Binary": ["max_s", "I64", [convert(op.args[0]), convert(-op.args[0].astype(INT64))]]}
        if name in _DIVISIONS and not isinstance(op.args[1], Const):
            self.add_check(op.args[1], f"`{op}` divides by zero")
        ops, type = (_FLOAT_OPS, "F64") if is_float else (_INTEGER_OPS, "I64")
        return {"Binary": [ops[name], type, [*map(convert, op.args)]]} if name in ops else None

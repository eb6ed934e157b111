"""Element types. Each is a string, so it serves wherever its name does."""

from __future__ import annotations

import functools
import re
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from .expressions import PrimExpr

_ALIASES = {
    "short": "int16",
    "int": "int32",
    "uint": "uint32",
    "long": "int64",
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "uint1": "bool",
    "e4m3_float8": "float8_e4m3",
    "e5m2_float8": "float8_e5m2",
}
_SMALL_FLOATS = {
    8: ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"),
    6: ("e2m3fn", "e3m2fn"),
    4: ("e2m1fn",),
}
#: The kind and width of every type that has one lane.
_SCALARS = {
    "bool": ("bool", 8),
    "handle": ("handle", 64),
    "bfloat16": ("float", 16),
    "tfloat32": ("float", 32),
    **{f"{kind}{bits}": (kind, bits) for kind in ("int", "uint") for bits in (2, 4, 8, 16, 32, 64)},
    **{f"float{bits}": ("float", bits) for bits in (16, 32, 64)},
    **{f"float{bits}_{form}": ("float", bits) for bits, forms in _SMALL_FLOATS.items() for form in forms},
}
_LANES = (2, 4, 8, 16, 32, 64)
_TORCH_NAMES = {"float8_e4m3": "float8_e4m3fn", "tfloat32": "float32", "handle": "int64"}

#: Every name that is an attribute of the language.
NAMES = (
    *(alias for alias in _ALIASES if "_" not in alias),
    *_SCALARS,
    *(f"{name}x{lanes}" for name, (kind, _) in _SCALARS.items() if kind not in ("bool", "handle") for lanes in _LANES),
)


def _spelling(value: Any) -> str | None:
    """The canonical name of a dtype of TileLang, PyTorch or NumPy, of a Python number type, or of a name."""
    if isinstance(value, str):
        name = str.__str__(value)
    elif isinstance(value, type):
        name = value.__name__
    elif type(value).__module__.partition(".")[0] in ("torch", "numpy"):
        name = str(value).removeprefix("torch.").replace("_x2", "x2") if "dtype" in type(value).__name__.lower() else ""
    else:
        return None
    name = _ALIASES.get(name, name)
    return name if re.sub(r"x(2|4|8|16|32|64)$", "", name) in _SCALARS else None


class dtype(str):
    """An element type, made from its name, a dtype of PyTorch or NumPy, or `bool`, `int` or `float`."""

    _known: ClassVar[dict[str, dtype]] = {}
    kind: str
    bits: int
    lanes: int

    def __new__(cls, value: Any) -> dtype:
        if isinstance(value, dtype):
            return value
        name = _spelling(value)
        if name is None:
            raise TypeError(f"{value!r} is not a dtype")
        if name not in cls._known:
            self = super().__new__(cls, name)
            scalar, _, lanes = name.partition("x")
            (self.kind, self.bits), self.lanes = _SCALARS[scalar], int(lanes or 1)
            cls._known.setdefault(name, self)
        return cls._known[name]

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return str.__eq__(self, _ALIASES.get(other, other))
        return str.__eq__(self, _spelling(other) or "")

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype, (str(self),)

    def __call__(self, value: Any = None, *others: Any, is_size_var: bool = False) -> PrimExpr:
        """`value` converted to this type, or with no value a new variable. A vector type also takes all its lanes."""
        from .expressions import Var, Vector, cast

        if others:
            if len(others) + 1 != self.lanes:
                raise TypeError(f"{self} cannot be made of {len(others) + 1} values")
            return Vector([cast(lane, self.scalar) for lane in (value, *others)])
        return Var("", self) if value is None else cast(value, self)

    @property
    def bytes(self) -> int:
        return -(-self.bits * self.lanes // 8)

    itemsize = bytes

    @property
    def scalar(self) -> dtype:
        """The type of one lane."""
        return dtype(self.partition("x")[0])

    def with_lanes(self, lanes: int) -> dtype:
        return self.scalar if lanes == 1 else dtype(f"{self.scalar}x{lanes}")

    def is_float(self) -> bool:
        return self.kind == "float"

    def is_int(self) -> bool:
        """Whether it is a signed integer."""
        return self.kind == "int"

    def is_uint(self) -> bool:
        return self.kind == "uint"

    def is_bool(self) -> bool:
        return self.kind == "bool"

    def as_torch(self) -> Any:
        """The dtype of a tensor that holds such elements. Those narrower than a byte are packed into bytes."""
        import torch

        if self.bits < 8:
            return (
                getattr(torch, "float4_e2m1fn_x2", torch.uint8) if self.is_float() else getattr(torch, f"{self.kind}8")
            )
        found = getattr(torch, _TORCH_NAMES.get(self, self), None)
        if not isinstance(found, torch.dtype):
            raise TypeError(f"PyTorch has no dtype for {self}")
        return found


@functools.cache
def int_range(type: dtype) -> tuple[int, int]:
    """The least and greatest values of an integer type."""
    if type.is_bool():
        return 0, 1
    return (-(1 << type.bits - 1), (1 << type.bits - 1) - 1) if type.is_int() else (0, (1 << type.bits) - 1)


def unsigned(bits: int) -> dtype:
    return dtype(f"uint{bits}")


def common_type(left: dtype, right: dtype) -> dtype:
    """The type in which a binary operator works: a float over an integer, then the wider, then the unsigned."""
    if left is right or right.is_bool():
        return left
    if left.is_bool():
        return right
    if left.is_float() != right.is_float():
        return left if left.is_float() else right
    if left.bits != right.bits:
        return left if left.bits > right.bits else right
    if left.is_float():
        return FLOAT32
    return left if left.is_uint() else right


BOOL, HANDLE = dtype("bool"), dtype("handle")
INT8, INT32, INT64 = dtype("int8"), dtype("int32"), dtype("int64")
UINT8, UINT32 = dtype("uint8"), dtype("uint32")
FLOAT32, FLOAT64 = dtype("float32"), dtype("float64")

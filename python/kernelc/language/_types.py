"""The types of run-time values: numbers, pointers and tiles of them."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable
from typing import Any

#: For each float type: its name in the IR, its width, its mantissa's width and its exponent's bias.
_FLOATS = {
    "fp8e4nv": ("f8e4m3", 8, 3, 7),
    "fp8e4b8": ("f8e4m3fnuz", 8, 3, 8),
    "fp8e4b15": ("f8e4m3b15", 8, 3, 15),
    "fp8e5": ("f8e5m2", 8, 2, 15),
    "fp8e5b16": ("f8e5m2fnuz", 8, 2, 16),
    "fp16": ("f16", 16, 10, 15),
    "bf16": ("bf16", 16, 7, 127),
    "fp32": ("f32", 32, 23, 127),
    "fp64": ("f64", 64, 52, 1023),
}

#: PTX's number for memory that belongs to one program.
SHARED_ADDRESS_SPACE = 3


class dtype:
    """The type of a scalar, and the base of the pointer and tile types."""

    SINT_TYPES = ["int8", "int16", "int32", "int64"]  # noqa: RUF012
    UINT_TYPES = ["int1", "uint8", "uint16", "uint32", "uint64"]  # noqa: RUF012
    FP_TYPES = list(_FLOATS)  # noqa: RUF012
    STANDARD_FP_TYPES = ["fp16", "bf16", "fp32", "fp64"]  # noqa: RUF012

    class SIGNEDNESS(enum.Enum):
        SIGNED = 0
        UNSIGNED = 1

    class KIND(enum.Enum):
        BOOLEAN = 0
        INTEGRAL = 1
        FLOATING = 2

    name: str
    primitive_bitwidth: int
    #: The element type's name in the IR.
    _ir: str

    def __init__(self, name: str) -> None:
        self.name = name
        if name in _FLOATS:
            self._ir, self.primitive_bitwidth, self.fp_mantissa_width, self.exponent_bias = _FLOATS[name]
        elif name in self.SINT_TYPES or name in self.UINT_TYPES:
            self.int_bitwidth = self.primitive_bitwidth = int(name.partition("int")[2])
            self.int_signedness = self.SIGNEDNESS.SIGNED if name in self.SINT_TYPES else self.SIGNEDNESS.UNSIGNED
            self._ir = "bool" if name == "int1" else f"i{self.int_bitwidth}"
        elif name == "void":
            self._ir, self.primitive_bitwidth = name, 0
        else:
            raise ValueError(f"no dtype is called {name!r}")

    @property
    def itemsize(self) -> int:
        return self.primitive_bitwidth // 8

    @property
    def scalar(self) -> dtype:
        """The type of one element."""
        return self

    def with_element_ty(self, element_ty: dtype) -> dtype:
        return element_ty

    def is_floating(self) -> bool:
        return self.name in _FLOATS

    def is_standard_floating(self) -> bool:
        return self.name in self.STANDARD_FP_TYPES

    def is_fp8(self) -> bool:
        return self.name.startswith("fp8")

    def is_int_signed(self) -> bool:
        return self.name in self.SINT_TYPES

    def is_int_unsigned(self) -> bool:
        return self.name in self.UINT_TYPES

    def is_int(self) -> bool:
        return self.name in self.SINT_TYPES or self.name in self.UINT_TYPES

    def is_bool(self) -> bool:
        return self.name == "int1"

    def is_block(self) -> bool:
        return False

    def is_ptr(self) -> bool:
        return False

    def is_const(self) -> bool:
        return False

    @staticmethod
    def is_dtype(name: str) -> bool:
        return name in _BY_NAME

    def kind(self) -> dtype.KIND:
        return self.KIND.BOOLEAN if self.is_bool() else self.KIND.INTEGRAL if self.is_int() else self.KIND.FLOATING

    def get_int_max_value(self) -> int:
        return (1 << (self.int_bitwidth - self.is_int_signed())) - 1

    def get_int_min_value(self) -> int:
        return -(1 << (self.int_bitwidth - 1)) if self.is_int_signed() else 0

    def codegen_name(self) -> str:
        """Its name in `kernelc.language`."""
        return self.name.replace("fp", "float", 1).replace("bf", "bfloat", 1)

    def mangle(self) -> str:
        """Its name in a signature, such as `i32` or `fp16`."""
        return f"{self.name[0]}{self.int_bitwidth}" if self.is_int() else self.name

    @property
    def cache_key_part(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return self is other or self.name == other.name if isinstance(other, dtype) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        # PyTorch writes this into the modules that it generates, which import `triton`.
        return f"triton.language.{self.codegen_name()}"


class pointer_type(dtype):
    """A pointer to `element_ty`. Nothing can be stored through a `const` one."""

    def __init__(self, element_ty: dtype, address_space: int = 1, const: bool = False) -> None:
        element_ty = getattr(element_ty, "value", element_ty)
        if not isinstance(element_ty, dtype):
            raise TypeError(f"a pointer points to a dtype, not to {element_ty!r}")
        self.element_ty, self.address_space, self.const = element_ty, address_space, const
        shared = address_space == SHARED_ADDRESS_SPACE
        self.name = f"{'const_' if const else ''}{'shared_' if shared else ''}pointer<{element_ty}>"
        self._ir, self.primitive_bitwidth = "shared_ptr" if shared else "ptr", 64

    def is_ptr(self) -> bool:
        return True

    def is_const(self) -> bool:
        return self.const

    def mangle(self) -> str:
        return f"*{'k' if self.const else ''}{self.element_ty.mangle()}"

    def __repr__(self) -> str:
        return self.name


class block_type(dtype):
    """A tile of `element_ty`."""

    def __init__(self, element_ty: dtype, shape: Iterable[int]) -> None:
        self.element_ty, self.shape = element_ty, tuple(int(extent) for extent in shape)
        self.numel = math.prod(self.shape)
        self.name = f"<{list(self.shape)}, {element_ty}>"

    @property
    def scalar(self) -> dtype:
        return self.element_ty

    @property
    def nbytes(self) -> int:
        return self.numel * self.element_ty.itemsize

    def is_block(self) -> bool:
        return True

    def get_block_shapes(self) -> tuple[int, ...]:
        return self.shape

    def with_element_ty(self, element_ty: dtype) -> dtype:
        return block_type(element_ty, self.shape)

    def __repr__(self) -> str:
        return self.name


class const:
    """The annotation of a pointer parameter that is only read."""


_BY_NAME = {name: dtype(name) for name in [*dtype.SINT_TYPES, *dtype.UINT_TYPES, *_FLOATS, "void"]}
_BY_SIGNATURE = {ty.mangle(): ty for ty in _BY_NAME.values()} | {"u1": _BY_NAME["int1"], "B": _BY_NAME["int1"]}


def _is_named(name: str) -> Any:
    return lambda self: self.name == name


for _name in _BY_NAME:
    setattr(dtype, f"is_{_name}", _is_named(_name))

void = _BY_NAME["void"]
int1 = _BY_NAME["int1"]
int8 = _BY_NAME["int8"]
int16 = _BY_NAME["int16"]
int32 = _BY_NAME["int32"]
int64 = _BY_NAME["int64"]
uint8 = _BY_NAME["uint8"]
uint16 = _BY_NAME["uint16"]
uint32 = _BY_NAME["uint32"]
uint64 = _BY_NAME["uint64"]
float8e4nv = _BY_NAME["fp8e4nv"]
float8e4b8 = _BY_NAME["fp8e4b8"]
float8e4b15 = _BY_NAME["fp8e4b15"]
float8e5 = _BY_NAME["fp8e5"]
float8e5b16 = _BY_NAME["fp8e5b16"]
float16 = _BY_NAME["fp16"]
bfloat16 = _BY_NAME["bf16"]
float32 = _BY_NAME["fp32"]
float64 = _BY_NAME["fp64"]
pi32_t = pointer_type(int32)


def get_int_dtype(bitwidth: int, signed: bool) -> dtype:
    """The integer type of this width and sign."""
    name = "int1" if bitwidth == 1 else f"{'' if signed else 'u'}int{int(bitwidth)}"
    if name not in _BY_NAME:
        raise ValueError(f"no integer type has {bitwidth} bits")
    return _BY_NAME[name]


def parse_type(text: str) -> dtype:
    """The type that a signature spells as `i32`, `*fp16` or, for a const pointer, `*kfp16`."""
    if text.startswith("*"):
        is_const = text.startswith("*k")
        return pointer_type(parse_type(text[1 + is_const :]), const=is_const)
    if text not in _BY_SIGNATURE:
        raise ValueError(f"{text!r} is not a type; the types are {', '.join(_BY_SIGNATURE)} and pointers like *fp32")
    return _BY_SIGNATURE[text]

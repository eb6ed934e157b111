"""Elementwise operations. They track integers' ranges, and keep indices affine for as long as they can."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._trace.dtypes import BOOL, FLOAT32, INT32, INT64, UINT8, dtype, int_range
from .._trace.expressions import COMPARISONS, FOLDS
from .values import (
    CODED_FLOATS,
    Affine,
    Axis,
    Bounds,
    Digit,
    Emitter,
    Tile,
    Value,
    element_name,
    shape_of,
    split_axis,
    union,
)

#: The IR's op for signed integers, unsigned ones and floats.
_BINARY = {
    "add": ("add", "add", "fadd"),
    "sub": ("sub", "sub", "fsub"),
    "mul": ("mul", "mul", "fmul"),
    "div": (None, None, "fdiv"),
    "floordiv": ("floor_div", "div_u", None),
    "floormod": ("floor_mod", "rem_u", None),
    "truncdiv": ("div_s", "div_u", None),
    "truncmod": ("rem_s", "rem_u", "frem"),
    "min": ("min_s", "min_u", "fmin"),
    "max": ("max_s", "max_u", "fmax"),
    "min_nan": ("min_s", "min_u", "fmin_nan"),
    "max_nan": ("max_s", "max_u", "fmax_nan"),
    "and": ("and", "and", None),
    "or": ("or", "or", None),
    "xor": ("xor", "xor", None),
    "shl": ("shl", "shl", None),
    "shr": ("shr_s", "shr_u", None),
    "copysign": (None, None, "copy_sign"),
    "eq": ("eq", "eq", "feq"),
    "ne": ("ne", "ne", "fne"),
    "lt": ("lt_s", "lt_u", "flt"),
    "le": ("le_s", "le_u", "fle"),
}
_DIVISIONS = ("floordiv", "floormod", "truncdiv", "truncmod")
_FP4_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


def _bounds(name: str, a: Bounds, b: Bounds) -> Bounds | None:
    if name in ("add", "sub", "mul", "min", "max") or (
        (name in ("floordiv", "truncdiv") and b[0] > 0) or (name in ("shl", "shr") and 0 <= b[0] <= b[1] < 64)
    ):
        corners = [FOLDS[name](x, y) for x in a for y in b]
        return min(corners), max(corners)
    if b[0] > 0 and (name == "floormod" or (name == "truncmod" and a[0] >= 0)):
        return 0, min(b[1] - 1, a[1]) if a[0] >= 0 else b[1] - 1
    if name == "and" and (a[0] >= 0 or b[0] >= 0):
        return 0, min(high for low, high in (a, b) if low >= 0)
    if name in ("or", "xor") and a[0] >= 0 and b[0] >= 0:
        return 0, (1 << max(a[1], b[1]).bit_length()) - 1
    return None


def _decided(name: str, a: Bounds, b: Bounds) -> bool | None:
    """The result of a comparison, if the ranges of its operands settle it."""
    if name in ("eq", "ne"):
        return name == "ne" if a[1] < b[0] or b[1] < a[0] else None
    return True if FOLDS[name](a[1], b[0]) else None if FOLDS[name](a[0], b[1]) else False


def _fits(bounds: Bounds, type: dtype) -> bool:
    least, most = int_range(type)
    return least <= bounds[0] and bounds[1] <= most


class Arithmetic(Emitter):
    def __init__(self, builder: Any, fast_math: bool) -> None:
        super().__init__(builder)
        self.fast_math = fast_math

    def literal(self, value: Any, type: dtype) -> Tile:
        if type in CODED_FLOATS:
            return self.tile(self.cast(self.number(value, FLOAT32), type))
        return self.number(value, type)

    def binary(self, name: str, a: Value, b: Value | int) -> Value:
        type = a.dtype
        b = self.number(b, type) if isinstance(b, int) else b
        if type.is_float():
            return self._float_binary(name, a, b)
        if type.bits < 8:
            wide = self.binary(name, self.cast(a, INT32), self.cast(b, INT32))
            return wide if name in COMPARISONS else self.cast(wide, type)
        left, right = self.constant(a), self.constant(b)
        if left is not None and right is not None and name in COMPARISONS:
            return self.number(int(FOLDS[name](left, right)), BOOL)
        if name in COMPARISONS:
            if (answer := _decided(name, a.bounds, b.bounds)) is not None:
                return self.number(int(answer), BOOL)
            return self.apply({"compare": _BINARY[name][not type.is_int()]}, BOOL, a, b)
        bounds = _bounds(name, a.bounds, b.bounds)
        if left is not None and right is not None and name in FOLDS and (bounds or name in ("and", "or", "xor")):
            bounds = (FOLDS[name](left, right),) * 2
        if bounds and not _fits(bounds, type):
            bounds = None
        if bounds and bounds[0] == bounds[1]:
            return self.number(bounds[0], type)
        if (isinstance(a, Affine) or isinstance(b, Affine)) and (affine := self._affine(name, a, b)):
            return affine
        signed = type.is_int() and not (name in _DIVISIONS and a.bounds[0] >= 0 and b.bounds[0] > 0)
        result = self.apply({"binary": _BINARY[name][not signed]}, type, a, b)
        multiple = 1
        if name == "floormod" and bounds and right and isinstance(a, Tile):
            multiple = math.gcd(a.multiple, right)
            bounds = (0, bounds[1] // multiple * multiple)
        elif name == "floordiv" and right and isinstance(a, Tile) and a.multiple % right == 0:
            multiple = abs(a.multiple // right) if bounds else 1
        elif isinstance(a, Tile) and isinstance(b, Tile) and name in ("add", "sub", "mul"):
            multiple = a.multiple * b.multiple if name == "mul" else math.gcd(a.multiple, b.multiple)
            # Wrapping keeps only the powers of two.
            multiple = multiple if bounds else min(multiple & -multiple, 1 << type.bits - 2)
        return result._replace(known=bounds, multiple=multiple)

    def _float_binary(self, name: str, a: Value, b: Value) -> Value:
        type = a.dtype
        if type.bits <= 8 or (type.bits == 16 and name in ("div", "truncmod")):
            wide = self._float_binary(name, self.cast(a, FLOAT32), self.cast(b, FLOAT32))
            return wide if name in COMPARISONS else self.cast(wide, type)
        if name in COMPARISONS:
            return self.apply({"compare": _BINARY[name][2]}, BOOL, a, b)
        is_approximate = name == "div" and self.fast_math and type.bits == 32
        return self.apply({"binary": "fdiv_approx" if is_approximate else _BINARY[name][2]}, type, a, b)

    def _affine(self, name: str, a: Value, b: Value) -> Value | None:
        left, right = as_affine(a), as_affine(b)
        if left is None or right is None:
            return None
        if name in ("add", "sub"):
            terms = dict(left.terms)
            for digit, step in right.terms.items():
                terms[digit] = FOLDS[name](terms.get(digit, 0), step)
            return self._sum(self.binary(name, left.base, right.base), terms)
        if name == "mul" and not left.terms:
            left, right = right, left
        factor = self.constant(right)
        if factor is None:
            return None
        if name in ("shl", "shr") and 0 <= factor < 31:
            name, factor = "mul" if name == "shl" else "floordiv", 1 << factor
        elif name == "and" and factor > 0 and factor & (factor + 1) == 0:
            name, factor = "floormod", factor + 1
        if name == "mul":
            terms = {digit: step * factor for digit, step in left.terms.items()}
            fits = all(abs(step) < 2**31 for step in terms.values())
            return self._sum(self.binary("mul", left.base, factor), terms) if fits else None
        if name in _DIVISIONS and factor > 0 and (name.startswith("floor") or left.bounds[0] >= 0):
            parts = self._divide(left, factor)
            return parts and parts[name.endswith("mod")]
        return None

    def _sum(self, base: Value, terms: dict[Digit, int]) -> Value:
        terms = {digit: step for digit, step in terms.items() if step}
        if not terms:
            return base
        # A sum that is sure to wrap, as `i << 28` may be meant to, is no longer linear.
        total, start = Affine(self.tile(base), terms), self.constant(base) or 0
        return total if _fits((start + total.reach[0], start + total.reach[1]), base.dtype) else self.tile(total)

    def _divide(self, value: Affine, divisor: int) -> tuple[Value, Value] | None:
        """The quotient and remainder, if each digit can be given to one of them or split between them."""
        high: dict[Digit, int] = {}
        low: dict[Digit, int] = {}
        for digit, step in value.terms.items():
            ratio = divisor // step
            if step % divisor == 0:
                high[digit] = high.get(digit, 0) + step // divisor
                continue
            if step > 0 and divisor % step == 0 and digit.size > ratio and digit.size % ratio == 0:
                upper = Digit(digit.axis, digit.unit * ratio, digit.size // ratio)
                high[upper] = high.get(upper, 0) + 1
                digit = digit._replace(size=ratio)
            low[digit] = low.get(digit, 0) + step
        exact = value.base.multiple % divisor == 0
        rest = self.number(0, value.dtype) if exact else self.binary("floormod", value.base, divisor)
        remainder = self._sum(rest, low)
        if remainder.bounds[0] < 0 or remainder.bounds[1] >= divisor:
            return None
        return self._sum(self.binary("floordiv", value.base, divisor), high), remainder

    def unary(self, name: str, value: Value) -> Value:
        type = value.dtype
        if name == "abs" and type.is_int() and type.bits < 8:
            return self.cast(self.unary(name, self.cast(value, INT32)), type)
        if not type.is_float():
            return self.apply({"unary": name}, type, value) if name != "abs" or type.is_int() else value
        if type.bits <= 8 or (type.bits == 16 and name not in ("neg", "abs")):
            return self.cast(self.unary(name, self.cast(value, FLOAT32)), type)
        if name == "sqrt" and self.fast_math and type.bits == 32:
            name = "sqrt_approx"
        return self.apply({"unary": {"neg": "fneg", "abs": "fabs"}.get(name, name)}, type, value)

    def libdevice(self, name: str, operands: Sequence[Value]) -> Value:
        type = operands[0].dtype
        if type.bits == 64:
            return self.apply({"libdevice": {"name": f"__nv_{name}"}}, type, *operands)
        wide = [self.cast(operand, FLOAT32) for operand in operands]
        return self.cast(self.apply({"libdevice": {"name": f"__nv_{name}f"}}, FLOAT32, *wide), type)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        if (taken := self.constant(condition)) is not None:
            return a if taken else b
        result = self.apply("select", a.dtype, condition, a, b)
        if a.dtype.is_float():
            return result
        return result._replace(known=(min(a.bounds[0], b.bounds[0]), max(a.bounds[1], b.bounds[1])))

    def all_of(self, conditions: Sequence[Value]) -> Tile:
        result: Value = self.number(1, BOOL)
        for condition in conditions:
            result = self.binary("and", result, condition)
        return self.tile(result)

    def cast(self, value: Value, type: dtype) -> Value:
        source = value.dtype
        if source is type:
            return value
        if type.lanes > 1:
            raise NotImplementedError(f"kernelc cannot compute with {type}")
        if type is BOOL:
            return self.binary("ne", value, self.literal(0, source))
        if source in CODED_FLOATS:
            return self.cast(self._decode(value), type)
        if type in CODED_FLOATS:
            return self._encode(self.cast(value, FLOAT32), type)
        if not source.is_float() and not type.is_float():
            return self._resize(value, type)
        if source.is_float() and type.is_float():
            return self.apply({"cast": "float"}, type, value)
        real, integer = (source, type) if source.is_float() else (type, source)
        if real.bits == 8 or integer.bits < 8:
            return self.cast(self.cast(value, FLOAT32 if real.bits == 8 else INT32), type)
        if type.is_float():
            return self.apply({"cast": "signed_to_float" if source.is_int() else "unsigned_to_float"}, type, value)
        return self.apply({"cast": "float_to_signed" if type.is_int() else "float_to_unsigned"}, type, value)

    def _resize(self, value: Value, type: dtype) -> Value:
        source, fits = value.dtype, _fits(value.bounds, type)
        if fits and (number := self.constant(value)) is not None:
            return self.number(number, type)
        if isinstance(value, Affine) and type in (INT32, INT64) and fits:
            return Affine(self.tile(self._resize(value.base, type)), value.terms)
        tile = self.tile(value)
        old, new = 1 if source is BOOL else max(source.bits, 8), max(type.bits, 8)
        if old != new:
            tile = self.apply({"cast": "trunc" if new < old else "sext" if source.is_int() else "zext"}, type, tile)
        if type.bits < 8 and not fits:
            spare = self.number(8 - type.bits, UINT8)
            tile = self.apply({"binary": "shl"}, type, tile, spare)
            tile = self.apply({"binary": "shr_s" if type.is_int() else "shr_u"}, type, tile, spare)
        multiple = value.multiple if fits and isinstance(value, Tile) else 1
        return Tile(tile.handle, type, tile.axes, value.bounds if fits else None, multiple)

    def reinterpret(self, value: Value, type: dtype) -> Value:
        tile = self.tile(value)
        if tile.dtype.bits * tile.dtype.lanes != type.bits * type.lanes:
            raise TypeError(f"{tile.dtype} cannot be reinterpreted as {type}, whose width differs")
        if BOOL in (tile.dtype, type):
            return self.cast(tile, type)
        if element_name(tile.dtype) != element_name(type):
            return self.apply({"cast": "bitcast"}, type, tile)
        if type.bits < 8:
            return self.from_bits(Tile(tile.handle, UINT8, tile.axes), type)
        return Tile(tile.handle, type, tile.axes)

    def from_bits(self, byte: Value, type: dtype) -> Tile:
        """The element, narrower than a byte, in the low bits of `byte`."""
        tile = self.tile(self._resize(byte, dtype(f"uint{type.bits}") if type.is_float() else type))
        return Tile(tile.handle, type, tile.axes)

    def _decode(self, value: Value) -> Value:
        tile = self.tile(value)
        bits = self.cast(Tile(tile.handle, UINT8, tile.axes), INT32)
        if tile.dtype.bits == 8:
            # A power of two, whose least is a subnormal float32 and whose greatest code is NaN.
            power = self.binary("max", self.binary("shl", bits, 23), 1 << 22)
            return self.reinterpret(self.select(self.binary("eq", bits, 255), self.number(0x7FC00000), power), FLOAT32)
        magnitude = self.binary("shl", self.binary("and", bits, 7), 22)
        sign = self.binary("shl", self.binary("and", bits, 8), 28)
        # Read as a float32, the code has the right digits and the wrong bias.
        tiny = self.reinterpret(self.binary("or", magnitude, sign), FLOAT32)
        return self.binary("mul", tiny, self.number(2.0**126, FLOAT32))

    def _encode(self, value: Value, type: dtype) -> Tile:
        bits = self.reinterpret(value, INT32)
        magnitude = self.binary("and", bits, 0x7FFFFFFF)
        if type.bits == 8:
            # Up to the next power of two, and saturating, as CUDA converts scales.
            code = self.binary("min", self.binary("shr", self.binary("add", magnitude, 0x7FFFFF), 23), 254)
            code = self.select(self.binary("le", magnitude, 1 << 22), self.number(0), code)
            code = self.select(self.binary("ne", value, value), self.number(255), code)
        else:
            code, size = self.binary("and", self.binary("shr", bits, 28), 8), self.reinterpret(magnitude, FLOAT32)
            for below in range(7):
                middle = self.number((_FP4_MAGNITUDES[below] + _FP4_MAGNITUDES[below + 1]) / 2, FLOAT32)
                code = self.binary(
                    "add", code, self.cast(self.binary("le" if below % 2 else "lt", middle, size), INT32)
                )
        tile = self.tile(self.cast(code, UINT8))
        return Tile(tile.handle, type, tile.axes)

    def identity(self, name: str, type: dtype) -> Tile:
        """The value that the operator `name` leaves others unchanged with."""
        if name in ("min", "max"):
            limits = (-math.inf, math.inf) if type.is_float() else int_range(type)
            return self.number(limits[name == "min"], type)
        return self.tile(self.cast(self.number({"and": -1, "mul": 1}.get(name, 0)), type))

    def _combiner(self, name: str, type: dtype) -> int:
        a, b = self.builder.open_region([(element_name(type), [])] * 2, False)
        return self.builder.close_region([self.tile(self.binary(name, Tile(a, type), Tile(b, type))).handle])

    def reduce(self, name: str, value: Value, axes: Sequence[Axis]) -> Tile:
        """Combines `value` along `axes`, counting it once for each position along those that it lacks."""
        tile, elem = self.tile(value), element_name(value.dtype)
        for axis in reversed(union(axes)):
            every = union(tile.axes, [axis])
            rest = tuple(other for other in every if other != axis)
            operand, kind = self.spread(tile, every), {"reduce": {"axis": every.index(axis)}}
            [handle] = self.builder.emit(kind, [operand], [(elem, shape_of(rest))], [self._combiner(name, tile.dtype)])
            tile = Tile(handle, tile.dtype, rest)
        return tile

    def share(self, name: str, value: Value, digit: Digit) -> Value:
        """Gives each element the combination of all that differ from it only in `digit`."""
        if digit.size == 1:
            return value
        labels = [part for axis in union(value.axes, [digit.axis]) for part in split_axis(axis, [digit]) or ()]
        axes = tuple(self.axis(part.size) for part in labels)
        parts = Tile(self.label(self.tile(value), labels), value.dtype, axes)
        total = self.reduce(name, parts, [axes[labels.index(digit)]])
        labels.remove(digit)
        return self.assemble(total.handle, total.dtype, [part.size for part in labels], labels)

    def scan(self, name: str, value: Value, axis: Axis, reverse: bool) -> Value:
        if axis.extent == 1:
            return value
        axes = union(value.axes, [axis])
        operand, kind = self.spread(value, axes), {"scan": {"axis": axes.index(axis), "reverse": reverse}}
        types = [(element_name(value.dtype), shape_of(axes))]
        return Tile(
            self.builder.emit(kind, [operand], types, [self._combiner(name, value.dtype)])[0], value.dtype, axes
        )

    def any_of(self, condition: Value) -> Tile:
        return self.reduce("or", condition, condition.axes)


def as_affine(value: Value) -> Affine | None:
    if isinstance(value, Affine):
        return value
    return None if value.axes else Affine(value, {})

"""Scalar expressions: small immutable trees, which also describe shapes and grids outside any kernel."""

from __future__ import annotations

import functools
import math
import numbers
import operator
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .dtypes import BOOL, FLOAT32, INT32, INT64, common_type, dtype, int_range, unsigned

if TYPE_CHECKING:
    from .buffers import Buffer

Number = int | float
_UNLIMITED: tuple[Number, Number] = -math.inf, math.inf


def _truncdiv(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


#: What the binary operators do to Python's integers.
FOLDS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "floormod": operator.mod,
    "truncdiv": _truncdiv,
    "truncmod": lambda a, b: a - b * _truncdiv(a, b),
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
}
COMPARISONS = ("eq", "ne", "lt", "le")
_INTEGER_ONLY = {"floordiv": "//", "floormod": "%", "truncdiv": "truncdiv", "and": "&", "or": "|", "xor": "^"}
_INTEGER_ONLY |= {"shl": "<<", "shr": ">>"}


def _operator(name: str, swapped: bool = False) -> Callable[[PrimExpr, Any], Any]:
    def apply(self: PrimExpr, other: Any) -> Any:
        if not isinstance(other, PrimExpr | numbers.Real):
            return NotImplemented
        return binary(name, other, self) if swapped else binary(name, self, other)

    return apply


class PrimExpr:
    """A scalar that the kernel computes."""

    dtype: dtype
    args: tuple[PrimExpr, ...] = ()
    __array_ufunc__ = None
    #: Its expansion as a polynomial, once that has been asked for.
    _terms: Mapping[tuple[str, ...], int] | None = None

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("floormod"), _operator("floormod", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")
    __hash__ = object.__hash__

    def __neg__(self) -> PrimExpr:
        if isinstance(self, Const):
            return Const(-self.value, self.dtype)
        return Op("neg", (self,), self.dtype) if self.dtype.is_float() else binary("sub", Const(0, self.dtype), self)

    def __pos__(self) -> PrimExpr:
        return self

    def __invert__(self) -> PrimExpr:
        return binary("xor", self, Const(-1, self.dtype))

    def __abs__(self) -> PrimExpr:
        return Const(abs(self.value), self.dtype) if isinstance(self, Const) else Op("abs", (self,), self.dtype)

    def __pow__(self, exponent: Any) -> PrimExpr:
        return power(self, exponent)

    def __rpow__(self, base: Any) -> PrimExpr:
        return power(base, self)

    def __bool__(self) -> bool:
        from .polynomials import difference

        # Python compares the members of shapes and the keys of dicts with `==`.
        if isinstance(self, Op) and self.name in ("eq", "ne") and is_launch_constant(self):
            return (difference(*self.args) == 0) == (self.name == "eq")
        raise TypeError(
            f"`{self}` is known only when the kernel runs, so plain Python cannot branch on it: "
            "use T.if_then_else, or make the function a T.macro"
        )

    def astype(self, type: Any) -> PrimExpr:
        return cast(self, type)


class Const(PrimExpr):
    def __init__(self, value: Number, type: dtype) -> None:
        self.dtype = type
        self.value: Any = float(value)
        if not type.is_float():
            least, most = int_range(type)
            self.value = (int(value) - least) % (most - least + 1) + least

    def __bool__(self) -> bool:
        return bool(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        return repr(self.value)


class Var(PrimExpr):
    """A parameter, a size, a loop index, or a name for the value that `definition` had when it was bound."""

    def __init__(self, name: str, dtype: Any = INT32, definition: PrimExpr | None = None) -> None:
        self.name, self.dtype, self.definition = name, _as_dtype(dtype), definition
        #: Its least and greatest values, as far as tracing knows them.
        self.limits = _UNLIMITED if definition is None else limits(definition)

    def __repr__(self) -> str:
        return self.name or "_"


def counter(count: Any = None, type: dtype = INT32) -> Var:
    """A variable that runs from zero below `count`."""
    var = Var("", type)
    var.limits = 0, count - 1 if isinstance(count, int) and count > 1 else math.inf
    return var


class Size(Var):
    """A number that a launch reads from a tensor's shape or strides. Sizes of one name are the same size."""


class Load(PrimExpr):
    """An element of a buffer, read when the statement that holds it runs."""

    def __init__(self, buffer: Buffer, indices: tuple[PrimExpr, ...]) -> None:
        self.buffer, self.args, self.dtype = buffer, indices, buffer.dtype

    @property
    def indices(self) -> tuple[PrimExpr, ...]:
        return self.args

    def __repr__(self) -> str:
        return f"{self.buffer.name}[{', '.join(map(repr, self.args))}]"


class Op(PrimExpr):
    """Any other operation. `detail` holds what it takes besides expressions."""

    def __init__(self, name: str, args: tuple[PrimExpr, ...], type: dtype, detail: Any = None) -> None:
        self.name, self.args, self.dtype, self.detail = name, args, type, detail

    def __repr__(self) -> str:
        signs = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}
        if self.name in signs:
            return f"({self.args[0]} {signs[self.name]} {self.args[1]})"
        return f"{self.dtype if self.name == 'cast' else self.name}({', '.join(map(repr, self.args))})"


class Vector(PrimExpr):
    """A value of a type such as `float16x2`. It exists only while tracing: statements record its lanes."""

    def __init__(self, lanes: Sequence[PrimExpr]) -> None:
        self.args = tuple(lanes)
        # Comparisons give lanes of `bool`, which has no vector types.
        self.dtype = BOOL if lanes[0].dtype is BOOL else lanes[0].dtype.with_lanes(len(lanes))

    def __neg__(self) -> PrimExpr:
        return Vector([-lane for lane in self.args])

    def __abs__(self) -> PrimExpr:
        return Vector([abs(lane) for lane in self.args])

    def __repr__(self) -> str:
        return f"{self.dtype}{self.args}"


_as_dtype = dtype


def lanes_of(value: Any, count: int) -> Sequence[Any]:
    """The lanes of a vector. Anything else is repeated."""
    if not isinstance(value, Vector):
        return [value] * count
    if len(value.args) != count:
        raise TypeError(f"a vector of {len(value.args)} lanes cannot be used as one of {count}")
    return value.args


def lanewise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Extends a function of scalars to vectors."""

    @functools.wraps(function)
    def apply(*args: Any, **kwargs: Any) -> Any:
        for arg in args:
            if isinstance(arg, Vector):
                columns = zip(*(lanes_of(other, len(arg.args)) for other in args), strict=True)
                return Vector([expression(function(*column, **kwargs)) for column in columns])
        return function(*args, **kwargs)

    return apply


def expression(value: Any) -> PrimExpr:
    """Python's numbers are int32 and float32, or int64 and uint64 where they must be."""
    if isinstance(value, PrimExpr):
        return value
    if isinstance(value, bool):
        return Const(value, BOOL)
    if isinstance(value, numbers.Integral):
        number = int(value)
        if not -(2**63) <= number < 2**64:
            raise OverflowError(f"{number} does not fit 64 bits")
        return Const(number, INT32 if -(2**31) <= number < 2**31 else INT64 if number < 2**63 else dtype("uint64"))
    if isinstance(value, numbers.Real):
        return Const(float(value), FLOAT32)
    if hasattr(value, "as_vector"):
        return value.as_vector()
    raise TypeError(f"expected a number or an expression, not {value!r}")


def plain(value: Any) -> Any:
    """An int32 or boolean constant as Python's own, and anything else unchanged."""
    if isinstance(value, Const) and value.dtype in (INT32, BOOL):
        return bool(value.value) if value.dtype is BOOL else value.value
    return value


def cast(value: Any, type: Any) -> PrimExpr:
    source, type = expression(value), dtype(type)
    if type.lanes > 1 or isinstance(source, Vector):
        count = len(source.args) if type is BOOL else type.lanes
        if type.lanes == 1 and type is not BOOL:
            raise TypeError(f"{source.dtype} is a vector, so it cannot be converted to {type}")
        return Vector([cast(lane, type.scalar) for lane in lanes_of(source, count)])
    if source.dtype is type:
        return source
    if type is BOOL:
        return binary("ne", source, Const(0, source.dtype))
    # A narrow float's constant is not rounded until it is compiled, so it cannot be converted here.
    if isinstance(source, Const) and (source.dtype.bits >= 32 or not source.dtype.is_float()):
        least, most = (-math.inf, math.inf) if type.is_float() or not source.dtype.is_float() else int_range(type)
        if type.is_float() or least <= source.value <= most:
            return Const(source.value, type)
    return Op("cast", (source,), type)


def reinterpret(value: Any, type: Any) -> PrimExpr:
    """The same bits as another type. The first lane of a vector has the lowest."""
    source, type = expression(value), dtype(type)
    if source.dtype.bits * source.dtype.lanes != type.bits * type.lanes:
        raise TypeError(f"{source.dtype} cannot be reinterpreted as {type}, whose width differs")
    lanes = lanes_of(source, source.dtype.lanes)
    if (old := source.dtype.bits) != (new := type.bits):
        word, lanes = unsigned(max(old, new)), [reinterpret(lane, unsigned(old)) for lane in lanes]
        if old > new:
            lanes = [cast(lane >> Const(at, word), unsigned(new)) for lane in lanes for at in range(0, old, new)]
        else:
            parts = [cast(lane, word) << Const(at * old % new, word) for at, lane in enumerate(lanes)]
            groups = (parts[at : at + new // old] for at in range(0, len(parts), new // old))
            lanes = [functools.reduce(operator.or_, group) for group in groups]
    lanes = [lane if lane.dtype is type.scalar else Op("reinterpret", (lane,), type.scalar) for lane in lanes]
    return Vector(lanes) if type.lanes > 1 else lanes[0]


def _round_to_float32(value: float) -> float:
    try:
        return struct.unpack("f", struct.pack("f", value))[0]
    except OverflowError:
        return math.copysign(math.inf, value)


def binary(name: str, left: Any, right: Any) -> PrimExpr:
    a, b = expression(left), expression(right)
    if isinstance(a, Vector) or isinstance(b, Vector):
        return lanewise(binary)(name, a, b)
    type = common_type(a.dtype, b.dtype)
    if type.is_float() and name in _INTEGER_ONLY:
        raise TypeError(f"`{_INTEGER_ONLY[name]}` takes integers, not {a.dtype} and {b.dtype}")
    if name == "div" and not type.is_float():
        raise TypeError("`/` does not take two integers: use `//`, or cast one of them to a float")
    if type is BOOL and name not in ("and", "or", "xor", "eq", "ne"):
        type = INT32
    a, b, result = cast(a, type), cast(b, type), BOOL if name in COMPARISONS else type
    if isinstance(a, Const) and isinstance(b, Const):
        if not type.is_float():
            if b.value == 0 and name.endswith(("div", "mod")):
                raise ZeroDivisionError("integer division by zero")
            if name not in ("shl", "shr") or 0 <= b.value < type.bits:
                return Const(FOLDS[name](a.value, b.value), result)
        elif type.bits >= 32 and name in ("add", "sub", "mul", "div", *COMPARISONS) and (name != "div" or b.value):
            rounded = _round_to_float32 if type.bits == 32 else float
            fold = operator.truediv if name == "div" else FOLDS[name]
            return Const(rounded(fold(rounded(a.value), rounded(b.value))), result)
    if not type.is_float():
        neutral = 1 if name in ("mul", "floordiv") else 0 if name in ("add", "sub") else None
        if isinstance(b, Const) and b.value == neutral:
            return a
        if isinstance(a, Const) and a.value == neutral and name in ("add", "mul"):
            return b
    return Op(name, (a, b), result)


def select(condition: Any, if_true: Any, if_false: Any) -> PrimExpr:
    """One of two values. Only the chosen one has its effects."""
    test, a, b = cast(condition, BOOL), expression(if_true), expression(if_false)
    if any(isinstance(operand, Vector) for operand in (test, a, b)):
        return lanewise(select)(test, a, b)
    type = common_type(a.dtype, b.dtype)
    if isinstance(test, Const):
        return cast(a if test.value else b, type)
    return Op("select", (test, cast(a, type), cast(b, type)), type)


def negation(condition: Any) -> PrimExpr:
    return ~cast(condition, BOOL)


def power(base: Any, exponent: Any) -> PrimExpr:
    x, y = expression(base), expression(exponent)
    if isinstance(x, Vector) or isinstance(y, Vector):
        return lanewise(power)(x, y)
    if isinstance(y, Const) and not y.dtype.is_float() and 0 <= y.value <= 64:
        if y.value < 2:
            return x if y.value else Const(1, x.dtype)
        root = power(x, y.value // 2)
        return root * root * x if y.value % 2 else root * root
    type = common_type(x.dtype, y.dtype)
    type = type if type.is_float() else FLOAT32
    return Op("libdevice", (cast(x, type), cast(y, type)), type, "pow")


def ceildiv(a: Any, b: Any) -> Any:
    return plain((expression(a) + (expression(b) - 1)) // b)


def walk(*roots: PrimExpr) -> Iterator[PrimExpr]:
    """Every node once, without looking into the definitions of variables."""
    pending, seen = list(roots), set()
    while pending:
        node = pending.pop()
        if id(node) not in seen:
            seen.add(id(node))
            pending.extend(node.args)
            yield node


def limits(value: PrimExpr, depth: int = 6) -> tuple[Number, Number]:
    """The least and greatest values of a sum of multiples of loop variables."""
    if isinstance(value, Const):
        return value.value, value.value
    if isinstance(value, Var):
        return value.limits
    if not (isinstance(value, Op) and value.name in ("add", "sub", "mul") and value.dtype.is_int() and depth):
        return _UNLIMITED
    (a, b), (c, d) = (limits(arg, depth - 1) for arg in value.args)
    if value.name != "mul":
        return (a + c, b + d) if value.name == "add" else (a - d, b - c)
    corners = [x and y and x * y for x in (a, b) for y in (c, d)]
    return min(corners), max(corners)


def has_effect(value: PrimExpr) -> bool:
    return any(isinstance(node, Op) and node.name == "atomic" for node in walk(value))


#: The operations whose result depends on when they run, or on which threads run them.
_OF_THE_MOMENT = ("atomic", "vote", "match", "all_reduce", "shuffle")


def is_launch_constant(value: PrimExpr) -> bool:
    nodes = walk(value)
    return all(isinstance(n, Const | Size) or (isinstance(n, Op) and n.name not in _OF_THE_MOMENT) for n in nodes)


def only_reads(value: PrimExpr) -> bool:
    """Whether leaving it out changes nothing for other threads or in memory."""
    return not any(isinstance(node, Op) and node.name in _OF_THE_MOMENT for node in walk(value))


def is_pure(value: PrimExpr) -> bool:
    """Whether evaluating it again, with the same values of its variables, gives the same."""
    return not any(isinstance(n, Load) or (isinstance(n, Op) and n.name in _OF_THE_MOMENT) for n in walk(value))

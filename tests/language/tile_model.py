"""The language's values and operators as documented, on NumPy, for running a kernel's source as Python.

What the language refuses, or leaves to the target, raises `TypeError`.
"""

import operator
from types import SimpleNamespace

import numpy as np

_NUMBERS = [f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32, 64)]
DTYPES = {"int1": np.dtype(bool)} | {name: np.dtype(name) for name in _NUMBERS if name != "float8"}
_KINDS = {"b": 0, "i": 1, "u": 1, "f": 2}


def strong(value):
    """A number with the type that it has on its own."""
    if isinstance(value, Tile):
        return value
    return Tile(np.array(value, {bool: bool, int: np.int32, float: np.float32}[type(value)]))


def promoted(left, right):
    for tile, number in (left, right), (right, left):
        if not isinstance(number, Tile) and _KINDS[strong(number).dtype.kind] <= _KINDS[tile.dtype.kind]:
            if tile.dtype.kind in "iu" and not np.iinfo(tile.dtype).min <= number <= np.iinfo(tile.dtype).max:
                raise TypeError("the constant does not fit")
            return [side.data if side is tile else np.array(side, tile.dtype) for side in (left, right)]
    sides = strong(left), strong(right)
    widest = max((side.dtype for side in sides), key=lambda ty: (_KINDS[ty.kind], ty.itemsize, ty.kind == "u"))
    return [side.data.astype(widest) for side in sides]


def _remainder(a, b):
    return np.fmod(a, np.where(b == 0, np.ones_like(b), b))


def _quotient(a, b):
    return (a - _remainder(a, b)) // np.where(b == 0, np.ones_like(b), b)


def _operator(function, kinds, divides=False):
    def apply(left, right):
        tiles = [side.dtype.kind for side in (left, right) if isinstance(side, Tile)]
        a, b = promoted(left, right)
        if a.dtype.kind not in kinds or (divides and set(tiles) != {a.dtype.kind}):
            raise TypeError("the operator does not take these")
        return Tile(function(a, b))

    return apply, lambda right, left: apply(left, right)


def _comparison(function):
    return lambda left, right: Tile(function(*promoted(strong(left), strong(right))))


class Tile:
    def __init__(self, data):
        self.data = np.asarray(data)
        self.dtype, self.shape = self.data.dtype, self.data.shape

    __add__, __radd__ = _operator(operator.add, "iuf")
    __sub__, __rsub__ = _operator(operator.sub, "iuf")
    __mul__, __rmul__ = _operator(operator.mul, "iuf")
    __floordiv__, __rfloordiv__ = _operator(_quotient, "iu", divides=True)
    __mod__, __rmod__ = _operator(_remainder, "iu", divides=True)
    __and__, __rand__ = _operator(operator.and_, "biu")
    __or__, __ror__ = _operator(operator.or_, "biu")
    __xor__, __rxor__ = _operator(operator.xor, "biu")
    __lshift__, __rshift__ = (_operator(shift, "iu")[0] for shift in (operator.lshift, operator.rshift))
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = (
        _comparison(getattr(operator, name)) for name in ("lt", "le", "gt", "ge", "eq", "ne")
    )

    def __neg__(self):
        return Tile(np.zeros((), self.dtype)) - self

    def __invert__(self):
        return Tile(~self.data)

    def __bool__(self):
        return bool(self.data)

    def __getitem__(self, key):
        return Tile(self.data[key])

    def to(self, dtype):
        return Tile(self.data.astype(dtype))


def _integers(tile):
    if tile.dtype.kind not in "iu":
        raise TypeError("the order of a sum of floats is the target's")
    return tile.data


def _sum(function):
    def apply(tile, axis, **options):
        return Tile(function(_integers(tile), axis, f"{tile.dtype.kind}{max(tile.dtype.itemsize, 4)}", **options))

    return apply


def _max(tile, axis, keep_dims):
    return Tile(
        _integers(tile).max(axis, keepdims=keep_dims).astype(tile.dtype if tile.dtype.itemsize >= 4 else np.int32)
    )


def counting(*bounds):
    return map(strong, range(*(int(strong(bound).data) for bound in bounds)))


tl = SimpleNamespace(
    **DTYPES,
    where=lambda test, a, b: Tile(np.where(test.data != 0, *promoted(a, b))),
    minimum=_comparison(np.fmin),
    maximum=_comparison(np.fmax),
    abs=lambda tile: Tile(np.abs(tile.data)),
    sum=lambda tile, axis, keep_dims: _sum(np.sum)(tile, axis, keepdims=keep_dims),
    max=_max,
    cumsum=_sum(np.cumsum),
    flip=lambda tile, axis: Tile(np.flip(tile.data, axis)),
    broadcast_to=lambda tile, shape: Tile(np.broadcast_to(tile.data, shape)),
    static_range=range,
    static_assert=lambda holds: None,
)

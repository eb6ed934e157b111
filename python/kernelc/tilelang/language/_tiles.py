"""Operations on whole tiles."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable
from typing import Any

from .._trace import statements
from .._trace.buffers import Buffer, Region, element, region
from .._trace.dtypes import BOOL, INT32, int_range
from .._trace.expressions import PrimExpr, binary, cast, select
from .._trace.polynomials import difference
from .._trace.recorder import recorder
from .._trace.statements import TileOp
from .._trace.tiles import assign, each, paired, placed, transfer
from ._allocation import alloc_local


class GemmWarpPolicy(enum.IntEnum):
    """How TileLang splits a product between warps. kernelc chooses that itself."""

    Square = 0
    FullRow = 1
    FullCol = 2


def copy(src: Any, dst: Any, coalesced_width: Any = None, disable_tma: bool = False, **hints: Any) -> None:
    """Copies and converts a tile. An element stands for the tile that starts there."""
    if element(src) is not None and (target := element(dst)) is not None:
        recorder().store(target, src)
    else:
        source, destination = paired(src, dst)
        transfer(_apart(source, destination), destination, recorder().store)


def _apart(source: Region, target: Region) -> Region:
    """`source`, or a copy of it if a thread's stores to `target` could change it before it is read."""
    if source.buffer.root is not target.buffer.root or source.buffer.space != "local":
        return source
    spare = region(alloc_local(source.shape, source.dtype))
    transfer(source, spare, recorder().store)
    return spare


def transpose(src: Any, dst: Any, annotations: Any = None) -> None:
    """Copies a tile with its last two axes swapped."""
    target = placed(region(dst))
    source = _apart(placed(region(src)), target)
    axes, last = source.long_axes, len(source.shape) - 1
    order = [axes.index(axis) for axis in (*range(last - 1), last, last - 1) if axis in axes]
    *outer, rows, columns = (1, 1, *source.squeezed)
    is_literal = target.shape == (*source.shape[:-2], *source.shape[:-3:-1])
    if len(axes) > 1 and not is_literal and (*outer[2:], columns, rows) == target.squeezed:
        # The matrix of a slice such as `x[:, head, :]` lies along its long axes.
        order = [*range(len(axes) - 2), len(axes) - 1, len(axes) - 2]
    if tuple(source.squeezed[at] for at in order) != target.squeezed:
        raise ValueError(f"{target} is not the shape of {source} transposed")
    with each(source.squeezed, source, target) as offsets:
        recorder().store(target.at([offsets[at] for at in order]), source.at(offsets))


def fill(buffer: Any, value: Any, annotations: Any = None) -> None:
    assign(region(buffer), value)


def clear(buffer: Any, annotations: Any = None) -> None:
    fill(buffer, 0)


def im2col(
    img: Buffer, col: Any, nhw_step: Any, c_step: Any, kernel: int, stride: int, dilation: int, pad: int, **hints: Any
) -> None:
    """Copies one tile of the matrix whose rows are the windows of an NHWC image."""
    target, (_, height, width, channels) = region(col), img.shape
    rows, columns = ((size + 2 * pad - dilation * (kernel - 1) - 1) // stride + 1 for size in (height, width))
    with each(target.shape, target) as (i, j):
        window, tap = nhw_step * target.shape[0] + i, c_step * target.shape[1] + j
        y = window // columns % rows * stride + tap // (kernel * channels) * dilation - pad
        x = window % columns * stride + tap // channels % kernel * dilation - pad
        pixel = img[window // (rows * columns), y, x, tap % channels]
        recorder().store(target.at((i, j), (0, 1)), select(tap < kernel * kernel * channels, pixel, img.dtype(0)))


def matrix(value: Any, name: str, transposed: bool = False) -> tuple[Region, Any, Any]:
    """A region, with its rows and columns."""
    first = element(value)
    part = region(value, first.buffer.shape[-2:] if first is not None else ())
    shape = part.squeezed if len(part.squeezed) == 2 else part.shape[-2:]
    if len(shape) != 2 or len(part.squeezed) > 2 or math.prod(shape) != math.prod(part.shape):
        raise ValueError(f"{name} of a product must be a matrix, not {part}")
    return part, *(shape[::-1] if transposed else shape)


def gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    k_pack: int = 1,
    wg_wait: int = 0,
    mbar: Any = None,
    annotations: Any = None,
) -> None:
    """Adds the product of two tiles into `C`."""
    (a, m, k), (b, depth, n) = matrix(A, "A", transpose_A), matrix(B, "B", transpose_B)
    c, rows, columns = matrix(C, "C")
    if any(difference(*pair) != 0 for pair in ((m, rows), (k, depth), (n, columns))):
        raise ValueError(f"T.gemm cannot multiply {m}x{k} by {depth}x{n} into {rows}x{columns}")
    if isinstance(clear_accum, PrimExpr):
        branch = recorder().add(statements.If(cast(clear_accum, BOOL)))
        with recorder().inside(branch, branch.then):
            clear(c)
        clear_accum = False
    options = {"shape": (m, k, n), "transpose_a": bool(transpose_A), "transpose_b": bool(transpose_B)}
    recorder().add(TileOp("gemm", (a, b), c, not clear_accum, options))


def _axis(part: Region, dim: int) -> int:
    if not -len(part.shape) <= dim < len(part.shape):
        raise ValueError(f"{part} has no axis {dim}")
    return dim % len(part.shape)


_REDUCTIONS = {"sum": "add", "max": "max", "min": "min", "abssum": "add", "absmax": "max"}
_REDUCTIONS |= {"bitand": "and", "bitor": "or", "bitxor": "xor"}


def reduce(
    buffer: Any,
    out: Any,
    reduce_type: str,
    dim: int = -1,
    clear: bool = True,
    batch: int = 1,
    nan_propagate: bool = False,
    annotations: Any = None,
) -> None:
    """Reduces an axis into `out`, combined with what that holds unless `clear`."""
    if reduce_type not in _REDUCTIONS:
        raise ValueError(f"a reduction must be one of {', '.join(_REDUCTIONS)}, not {reduce_type!r}")
    source, name = region(buffer), _REDUCTIONS[reduce_type]
    axis = _axis(source, dim)
    rest = Region(source.buffer, source.origin, (*source.shape[:axis], 1, *source.shape[axis + 1 :]))
    target = region(out, rest.squeezed)
    if target.squeezed != rest.squeezed:
        raise ValueError(f"reducing axis {axis} of {source} does not give the shape of {target}")
    if name in ("and", "or", "xor") and target.dtype.is_float():
        raise TypeError(f"reduce_{reduce_type} takes integers, not {target.dtype}")
    if nan_propagate and name in ("max", "min"):
        name += "_nan"
    options = {"operator": name, "axis": axis, "absolute": reduce_type.startswith("abs")}
    recorder().add(TileOp("reduce", (source,), target, not clear, options))


def _reduction(kind: str) -> Callable[..., None]:
    def run(buffer: Any, out: Any, dim: int = -1, clear: bool = True, *args: Any, **kwargs: Any) -> None:
        reduce(buffer, out, kind, dim, clear, *args, **kwargs)

    run.__name__, run.__doc__ = f"reduce_{kind}", reduce.__doc__
    return run


reduce_sum, reduce_max, reduce_min, reduce_abssum, reduce_absmax, reduce_bitand, reduce_bitor, reduce_bitxor = map(
    _reduction, _REDUCTIONS
)


def _scan(name: str, src: Any, dst: Any, dim: int, reverse: bool) -> None:
    source = region(src)
    target = source if dst is None else region(dst, source.shape)
    if target.squeezed != source.squeezed:
        raise ValueError(f"the shapes of {source} and {target} differ")
    options = {"operator": name, "axis": _axis(source, dim), "reverse": bool(reverse)}
    recorder().add(TileOp("scan", (source,), target, False, options))


def cumsum(src: Any, dst: Any = None, dim: int = 0, reverse: bool = False, annotations: Any = None) -> None:
    """Inclusive prefix sums along an axis, in place unless there is a `dst`."""
    _scan("add", src, dst, dim, reverse)


def cummax(src: Any, dst: Any = None, dim: int = 0, reverse: bool = False, annotations: Any = None) -> None:
    _scan("max", src, dst, dim, reverse)


def reducer_init(reducer: Buffer, init: Any = None) -> None:
    """Sets a reducer to `init`, or to what its operator leaves others unchanged with."""
    least, most = (-math.inf, math.inf) if reducer.dtype.is_float() else int_range(reducer.dtype)
    fill(reducer, {"max": least, "min": most, "and": -1}.get(reducer.reducer or "", 0) if init is None else init)


def reducer_update(target: Any, value: Any) -> None:
    place = element(target)
    if place is None or place.buffer.root.reducer is None:
        raise TypeError("T.reducer_update takes an element of a buffer from T.alloc_reducer")
    recorder().store(place, binary(place.buffer.root.reducer, place, cast(value, place.dtype)))


def _over_elements(name: str, buffer: Any) -> PrimExpr:
    part = region(buffer)
    if not all(isinstance(size, int) for size in part.shape):
        raise ValueError(f"the shape of {part} must be constants")
    points: list[tuple[int, ...]] = [()]
    for size in part.squeezed:
        points = [(*point, at) for point in points for at in range(size)]
    terms = [cast(part.at(point), BOOL) for point in points]
    while len(terms) > 1:
        terms = [
            functools.reduce(functools.partial(binary, name), terms[at : at + 2]) for at in range(0, len(terms), 2)
        ]
    return terms[0]


def any_of(buffer: Any) -> PrimExpr:
    return _over_elements("or", buffer)


def all_of(buffer: Any) -> PrimExpr:
    return _over_elements("and", buffer)


def dp4a(A: Any, B: Any, C: Any) -> None:
    """Adds the products of the four bytes from `A` and from `B` into `C`."""
    a, b, total = region(A, (4,)), region(B, (4,)), region(C).at(())
    if (a.dtype, b.dtype, total.dtype) != ("int8", "int8", "int32"):
        raise TypeError(f"T.dp4a takes int8, int8 and int32, not {a.dtype}, {b.dtype} and {total.dtype}")
    recorder().store(total, total + sum(cast(a.at([at]), INT32) * cast(b.at([at]), INT32) for at in range(4)))

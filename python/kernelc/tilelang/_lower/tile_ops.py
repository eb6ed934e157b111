"""Translates `gemm`, reductions and scans."""

from __future__ import annotations

from collections.abc import Sequence

from .._trace.buffers import Region
from .._trace.dtypes import BOOL, FLOAT32, INT8, INT32, INT64, common_type, dtype, unsigned
from .._trace.statements import TileOp
from .evaluator import Evaluator
from .values import CODED_FLOATS, Axis, Value, element_name, shape_of, whole


def translate(kernel: Evaluator, op: TileOp) -> None:
    for part in (*op.inputs, op.output):
        if not all(isinstance(size, int) and size > 0 for size in part.shape):
            raise ValueError(f"the shape of `{part}` must be positive constants")
    {"gemm": _gemm, "reduce": _reduce, "scan": _scan}[op.name](kernel, op)


def _indices(kernel: Evaluator, part: Region, axes: Sequence[Axis]) -> list[Value]:
    """`axes` run over the region's long axes, leaving out those of extent 1."""
    emit = kernel.emit
    moved = dict(zip(part.long_axes, (axis for axis in axes if axis.extent > 1), strict=True))
    starts = [kernel.evaluate(start) for start in part.origin]
    return [
        emit.binary("add", start, emit.cast(emit.index(moved[at]), start.dtype)) if at in moved else start
        for at, start in enumerate(starts)
    ]


def _read(kernel: Evaluator, part: Region, axes: Sequence[Axis]) -> Value:
    return kernel.read(part.buffer, _indices(kernel, part, axes))


def _operand_type(a: dtype, b: dtype) -> dtype | None:
    """The type that both operands of a product must take, if they cannot stay as they are."""
    if a in CODED_FLOATS or b in CODED_FLOATS:
        return dtype("bfloat16")
    if a.is_float() and b.is_float() and (a is b or a.bits == b.bits == 8):
        return None
    if a.is_float() or b.is_float():
        return common_type(a, b)
    if max(a.bits, b.bits) == 64:
        return INT64
    return INT8 if all(type.bits < 8 or type is INT8 for type in (a, b)) else INT32


def _gemm(kernel: Evaluator, op: TileOp) -> None:
    emit, options = kernel.emit, op.options
    m, k, n = map(emit.axis, options["shape"])
    a = _read(kernel, op.inputs[0], (k, m) if options["transpose_a"] else (m, k))
    b = _read(kernel, op.inputs[1], (n, k) if options["transpose_b"] else (k, n))
    if (type := _operand_type(a.dtype, b.dtype)) is not None:
        a, b = emit.cast(a, type), emit.cast(b, type)
    total = op.output.dtype
    if total.is_float() != a.dtype.is_float() or total.bits < max(a.dtype.bits, 16) or total == "bfloat16":
        total = a.dtype if a.dtype.bits == 64 else FLOAT32 if a.dtype.is_float() else INT32
    start = emit.cast(_read(kernel, op.output, (m, n)), total) if op.accumulates else emit.zero(total)
    if not {*a.axes, *b.axes, *start.axes} <= {m, k, n}:
        raise NotImplementedError("the operands of T.gemm must be the same for all threads and parallel iterations")
    operands = [emit.spread(a, (m, k)), emit.spread(b, (k, n)), emit.spread(start, (m, n))]
    handle = emit.op({"dot": {"precision": "tf32"}}, operands, element_name(total), shape_of((m, n)))
    product = emit.assemble(handle, total, shape_of((m, n)), [whole(m), whole(n)])
    kernel.write(op.output.buffer, _indices(kernel, op.output, (m, n)), product)


def _operator(op: TileOp) -> str:
    """A sum of booleans is true if any is, as in C."""
    return "or" if op.options["operator"] == "add" and op.output.dtype is BOOL else op.options["operator"]


def _reduce(kernel: Evaluator, op: TileOp) -> None:
    emit, name = kernel.emit, _operator(op)
    axes = [emit.axis(size) for size in op.inputs[0].shape]
    value = _read(kernel, op.inputs[0], axes)
    if op.options["absolute"] and op.output.dtype.is_uint():
        # Converting first would lose the sign. The magnitude of the least integer fits its unsigned type.
        value = emit.unary("abs", value)
        value = emit.cast(value, unsigned(value.dtype.bits)) if value.dtype.is_int() else value
    value = emit.cast(value, op.output.dtype)
    if op.options["absolute"]:
        value = emit.unary("abs", value)
    result: Value = emit.reduce(name, value, [axes.pop(op.options["axis"])])
    if op.accumulates:
        result = emit.binary(name, _read(kernel, op.output, axes), result)
    kernel.write(op.output.buffer, _indices(kernel, op.output, axes), result)


def _scan_type(operator: str, source: dtype, result: dtype) -> dtype:
    """TileLang converts a scan's results. Converting its operands is as good unless that loses part of them."""
    is_truncated = source.is_float() and not result.is_float()
    is_narrowed = result.bits < source.bits or is_truncated or (source, result) == ("float16", "bfloat16")
    # Wrapping keeps the sums of integers, and rounding keeps the order of numbers.
    is_harmless = (operator == "add") != (source.is_float() or result.is_float())
    return source if is_narrowed and not is_harmless and result is not BOOL else result


def _scan(kernel: Evaluator, op: TileOp) -> None:
    emit, options = kernel.emit, op.options
    axes = [emit.axis(size) for size in op.inputs[0].shape]
    type = _scan_type(options["operator"], op.inputs[0].dtype, op.output.dtype)
    value = emit.cast(_read(kernel, op.inputs[0], axes), type)
    result = emit.scan(_operator(op), value, axes[options["axis"]], options["reverse"])
    kernel.write(op.output.buffer, _indices(kernel, op.output, axes), result)

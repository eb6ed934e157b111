"""Declaring tensors and sizes, and allocating buffers."""

from __future__ import annotations

import math
import re
from typing import Any

from .._trace import buffers
from .._trace.buffers import Storage
from .._trace.dtypes import FLOAT32, HANDLE, INT32
from .._trace.expressions import PrimExpr, Size, Var, expression
from .._trace.polynomials import difference
from .._trace.recorder import Variable, VectorVariable, active, recorder, settled
from .._trace.statements import Declare, Parallel
from .._trace.tiles import assign

_MOST_TILE_ELEMENTS, _MOST_LOCAL_ELEMENTS = 1 << 20, 1 << 15


class _BufferType:
    """What `T.Tensor` is: it makes a buffer when called or subscripted, and matches buffers in `isinstance`."""

    def __init__(self, scope: str) -> None:
        self._scope = scope

    def __call__(
        self, shape: Any, dtype: Any = FLOAT32, data: Any = None, strides: Any = None, scope: str | None = None
    ) -> buffers.Buffer:
        if data is not None:
            return make_tensor(data, shape, dtype, strides)
        return buffers.Buffer(shape, dtype, scope or self._scope, strides)

    def __getitem__(self, key: Any) -> buffers.Buffer:
        has_dtype = isinstance(key, tuple) and len(key) == 2 and not isinstance(key[1], int | PrimExpr)
        return self(*key) if has_dtype else self(key)

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, buffers.Buffer)

    def __or__(self, other: Any) -> _BufferType:
        return self

    def from_ptr(self, pointer: Any, shape: Any, dtype: Any = FLOAT32, strides: Any = None) -> buffers.Buffer:
        return make_tensor(pointer, shape, dtype, strides)


Tensor = Buffer = _BufferType("global")
SharedBuffer = _BufferType("shared")
FragmentBuffer = _BufferType("local.fragment")
LocalBuffer = _BufferType("local")


class _StridedTensorType:
    def __call__(self, shape: Any, strides: Any, dtype: Any = FLOAT32) -> buffers.Buffer:
        return buffers.Buffer(shape, dtype, "global", strides)

    def __getitem__(self, key: tuple[Any, ...]) -> buffers.Buffer:
        return self(*key)


StridedTensor = _StridedTensorType()


class _Pointer(str):
    """`T.ptr`: as an annotation, a parameter that is an address; as a dtype, that of a table of addresses."""

    _parameter_type = HANDLE

    def __call__(self, dtype: Any = None, storage_scope: str = "global") -> Var:
        return Var("", HANDLE)


ptr = _Pointer("handle")


def _bits(buffer: buffers.Buffer) -> Any:
    """From a buffer's start to the end of its last element."""
    if buffer.is_contiguous:
        span = math.prod(buffer.shape)
    else:
        span = 1 + sum((size - 1) * stride for size, stride in zip(buffer.shape, buffer.strides, strict=True))
    return span * buffer.dtype.bits * buffer.dtype.lanes


def _settled(sizes: Any) -> list[Any]:
    """Each access evaluates a buffer's extents and strides, so they must not read what may change."""
    return [*map(settled, buffers.extents(sizes))]


def make_tensor(ptr: Any, shape: Any, dtype: Any = FLOAT32, strides: Any = None) -> buffers.Buffer:
    """A tensor at an address, or over another buffer's `data`."""
    strides = _settled(strides) if strides else None
    if isinstance(ptr, Storage):
        shape = _settled(shape)
        alias, root = buffers.Buffer(shape, dtype, ptr.buffer.scope(), strides, ptr.buffer.root), ptr.buffer.root
        if root.space != "global" and (difference(_bits(alias), _bits(root)) or 0) > 0:
            raise ValueError(f"{alias.dtype}{list(alias.shape)} does not fit the storage of {root}")
        return alias
    buffer = buffers.Buffer(
        [recorder().snapshot(buffers.index(size)) for size in buffers.extents(shape)], dtype, "global", strides
    )
    buffer.address = recorder().snapshot(buffers.index(ptr))
    return buffer


def _names(text: str) -> list[str]:
    return re.split(r"[\s,]+", text.strip(", "))


def dynamic(name: str, dtype: Any = INT32) -> Any:
    """A size that each launch reads from its tensors. Several names give a tuple."""
    sizes = tuple(Size(part, dtype) for part in _names(name))
    return sizes[0] if len(sizes) == 1 else sizes


def const(name: str, dtype: Any = INT32) -> Any:
    """A size that is read from the tensors and compiled in. Several names give a tuple."""
    traced = active.get()
    if traced is None or traced.constants is None:
        raise RuntimeError("T.const belongs in the body of a kernel that tilelang.jit decorates")
    sizes = tuple(traced.constants.setdefault(part, Size(part, dtype)) for part in _names(name))
    return sizes[0] if len(sizes) == 1 else sizes


def empty(*shape: Any, dtype: Any = FLOAT32) -> buffers.Buffer:
    """A tensor that each launch allocates and the function returns."""
    if len(shape) == 2 and not isinstance(shape[1], int | PrimExpr):
        return empty(shape[0], dtype=shape[1])
    buffer = buffers.Buffer(shape[0] if len(shape) == 1 else shape, dtype, "global")
    recorder().outputs.append(buffer)
    return buffer


def alloc_buffer(shape: Any, dtype: Any = FLOAT32, scope: str = "global") -> buffers.Buffer:
    traced, buffer = recorder(), buffers.Buffer(shape, dtype, scope)
    limit = _MOST_LOCAL_ELEMENTS if buffer.space == "local" else _MOST_TILE_ELEMENTS
    if buffer.space != "global" and isinstance(buffer.size, int) and buffer.size > limit:
        raise ValueError(f"a {buffer.space} buffer has at most {limit} elements, not {buffer.size}")
    if buffer.space == "global":
        traced.workspace.append(buffer)
    elif buffer.space != "shared" and any(isinstance(owner, Parallel) for owner, _ in traced.open):
        buffer.space = "local"
        traced.add(Declare(buffer.root))
    return buffer


def alloc_shared(shape: Any, dtype: Any, scope: str = "shared.dyn") -> buffers.Buffer:
    return alloc_buffer(shape, dtype, scope)


def alloc_fragment(shape: Any, dtype: Any, scope: str = "local.fragment") -> buffers.Buffer:
    return alloc_buffer(shape, dtype, scope)


def alloc_local(shape: Any, dtype: Any, scope: str = "local") -> buffers.Buffer:
    return alloc_buffer(shape, dtype, scope)


def alloc_global(shape: Any, dtype: Any, scope: str = "global") -> buffers.Buffer:
    """Uninitialised global memory that lasts for one launch of the function."""
    return alloc_buffer(shape, dtype, scope)


def alloc_var(dtype: Any, *args: Any, scope: str = "local.var", init: Any = None) -> Variable:
    """A mutable scalar of each thread. Without `init` it is zero when the kernel starts."""
    for given in args:
        if not isinstance(given, str):
            init = given
    buffer = alloc_buffer((1,), dtype, "local.var")
    variable = Variable(buffer) if buffer.dtype.lanes == 1 else VectorVariable(buffer)
    if init is not None:
        recorder().store(variable, init)
    return variable


def alloc_reducer(shape: Any, dtype: Any, op: str = "sum", replication: str | None = None) -> buffers.Buffer:
    """A fragment that many iterations of a parallel loop may update with `op`."""
    operators = {"sum": "add", "max": "max", "min": "min", "bitand": "and", "bitor": "or", "bitxor": "xor"}
    if op not in operators:
        raise ValueError(f"a reducer's op must be one of {', '.join(operators)}, not {op!r}")
    buffer = alloc_buffer(shape, dtype, "local.fragment")
    buffer.reducer = operators[op]
    return buffer


def finalize_reducer(reducer: buffers.Buffer, dst: Any = None, batch: int = 1, annotations: Any = None) -> None:
    """A reducer's updates are combined as they are made, so this only copies it to `dst`."""
    if dst is not None:
        assign(buffers.region(dst, reducer.shape), reducer)


def view(src: buffers.Buffer, shape: Any = None, dtype: Any = None) -> buffers.Buffer:
    """The same storage with another shape or element type."""
    if not src.is_contiguous:
        raise ValueError(f"`{src.name}` is not contiguous, so it has no other shape")
    shape = src.shape if shape is None else _settled(shape)
    result = buffers.Buffer(shape, dtype or src.dtype, src.scope(), root=src.root)
    old, new = _bits(src), _bits(result)
    if excess := difference(old, new):
        raise ValueError(f"a view of {src} must have as many bits, which {result.dtype}{list(result.shape)} has not")
    if excess is None and (traced := active.get()) is not None:
        traced.check_at_launch(expression(new) <= old, f"the view {result.dtype}{list(result.shape)} fits {src}")
    return result


def reshape(src: buffers.Buffer, shape: Any) -> buffers.Buffer:
    return view(src, shape)

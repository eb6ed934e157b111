"""The names of `triton.language.core`. Those in `__all__` are in `triton.language` too."""

import builtins

from . import _aggregates, _convert, _external, _indexing, _session, _shapes, _types  # noqa: F401 (`_indexing` adds methods)
from ._arithmetic import PropagateNan, add, clamp, maximum, minimum, mul, sub, where
from ._atomics import (
    atomic_add,
    atomic_and,
    atomic_cas,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_xchg,
    atomic_xor,
    histogram,
)
from ._blocks import (
    advance,
    load_tensor_descriptor,
    make_block_ptr,
    make_tensor_descriptor,
    store_tensor_descriptor,
    tensor_descriptor,
)
from ._builtins import tuple
from ._constexpr import constexpr, constexpr_type, unwrap
from ._convert import cast, full
from ._debugging import (
    assume,
    device_assert,
    device_print,
    max_constancy,
    max_contiguous,
    multiple_of,
    static_assert,
    static_print,
)
from ._dot import dot
from ._external import inline_asm_elementwise, map_elementwise
from ._loops import condition, range, static_range
from ._memory import debug_barrier, load, store
from ._reductions import associative_scan, reduce
from ._scaled_dot import dot_scaled
from ._shapes import (
    arange,
    broadcast,
    broadcast_to,
    cat,
    expand_dims,
    gather,
    join,
    num_programs,
    permute,
    program_id,
    reshape,
    split,
    trans,
    view,
)
from ._structure import tuple_type
from ._tensor import MAX_ELEMENTS, tensor
from ._types import (
    bfloat16,
    block_type,
    const,
    dtype,
    float8e4b8,
    float8e4b15,
    float8e4nv,
    float8e5,
    float8e5b16,
    float16,
    float32,
    float64,
    int1,
    int8,
    int16,
    int32,
    int64,
    pi32_t,
    pointer_type,
    uint8,
    uint16,
    uint32,
    uint64,
    void,
)

__all__ = [
    "TRITON_MAX_TENSOR_NUMEL",
    "PropagateNan",
    "add",
    "advance",
    "arange",
    "associative_scan",
    "assume",
    "atomic_add",
    "atomic_and",
    "atomic_cas",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_xchg",
    "atomic_xor",
    "bfloat16",
    "block_type",
    "broadcast",
    "broadcast_to",
    "cast",
    "cat",
    "clamp",
    "condition",
    "const",
    "constexpr",
    "constexpr_type",
    "debug_barrier",
    "device_assert",
    "device_print",
    "dot",
    "dot_scaled",
    "dtype",
    "expand_dims",
    "float8e4b8",
    "float8e4b15",
    "float8e4nv",
    "float8e5",
    "float8e5b16",
    "float16",
    "float32",
    "float64",
    "full",
    "gather",
    "histogram",
    "inline_asm_elementwise",
    "int1",
    "int8",
    "int16",
    "int32",
    "int64",
    "join",
    "load",
    "load_tensor_descriptor",
    "make_block_ptr",
    "make_tensor_descriptor",
    "map_elementwise",
    "max_constancy",
    "max_contiguous",
    "maximum",
    "minimum",
    "mul",
    "multiple_of",
    "num_programs",
    "permute",
    "pi32_t",
    "pointer_type",
    "program_id",
    "range",
    "reduce",
    "reshape",
    "slice",
    "split",
    "static_assert",
    "static_print",
    "static_range",
    "store",
    "store_tensor_descriptor",
    "sub",
    "tensor",
    "tensor_descriptor",
    "trans",
    "tuple",
    "tuple_type",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "view",
    "void",
    "where",
]

TRITON_MAX_TENSOR_NUMEL = MAX_ELEMENTS
slice = builtins.slice

# For libraries that extend the language.
CONSTEXPR_0 = constexpr(0)
builtin = extern = _session.builtin
extern_elementwise = _external.extern_elementwise
get_int_dtype = _types.get_int_dtype
is_builtin = _session.is_builtin
item = _shapes.item
must_use_result = _session.must_use_result
tensor_descriptor_base = tensor_descriptor
to_tensor = _convert.to_tensor

# Private in Triton, but libraries import them.
_unwrap_if_constexpr = _constexpr_to_value = unwrap
_aggregate = _aggregates.aggregate

"""The names of `triton.language.core`."""

import builtins

from . import _indexing  # noqa: F401 (it gives tensors their subscripts)
from ._aggregates import aggregate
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
from ._convert import cast, full, to_tensor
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
from ._external import extern_elementwise, inline_asm_elementwise, map_elementwise
from ._loops import condition, range, static_range
from ._memory import debug_barrier, load, store
from ._reductions import associative_scan, reduce
from ._scaled_dot import dot_scaled
from ._session import builtin, is_builtin
from ._shapes import (
    arange,
    broadcast,
    broadcast_to,
    cat,
    expand_dims,
    gather,
    item,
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
    get_int_dtype,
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
    "CONSTEXPR_0",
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
    "builtin",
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
    "extern",
    "extern_elementwise",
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
    "get_int_dtype",
    "histogram",
    "inline_asm_elementwise",
    "int1",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_builtin",
    "item",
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
    "to_tensor",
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
CONSTEXPR_0 = constexpr(0)
slice = builtins.slice
extern = builtin

# Private in Triton, but libraries import them.
_unwrap_if_constexpr = _constexpr_to_value = unwrap
_aggregate = aggregate

"""Products whose left operand has 2:4 sparsity. It is expanded in registers, and multiplied as a dense one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._trace.buffers import Region
from .._trace.dtypes import NAMES, UINT32, dtype
from .._trace.expressions import Load, PrimExpr, cast, select
from .._trace.recorder import recorder
from .._trace.statements import Effect
from .._trace.tiles import each, placed
from ._allocation import alloc_fragment
from ._tiles import GemmWarpPolicy, gemm, matrix

#: For each element type: how many elements of a group are kept, and how many the group has.
GROUPS = {
    type: (1, 2) if type.bits == 32 else (2, 4)
    for type in map(dtype, NAMES)
    if type.lanes == 1 and type.bits in ((8, 16, 32) if type.is_float() else (8,)) and not type.is_bool()
}
#: A group's metadata is two positions of two bits each. A 32-bit element counts as two halves.
_GROUP_BITS = 4


def get_e_factor(a_dtype: Any, meta_dtype: Any) -> int:
    """How many columns of the dense matrix one element of the metadata describes."""
    values, metadata = dtype(a_dtype), dtype(meta_dtype)
    if values not in GROUPS:
        raise TypeError(f"a sparse matrix holds 8-bit integers or floats of 8 to 32 bits, not {values}")
    if not (metadata.is_int() or metadata.is_uint()) or metadata.bits not in (8, 16, 32) or metadata.lanes > 1:
        raise TypeError(f"a sparse matrix's metadata holds integers of 8 to 32 bits, not {metadata}")
    return metadata.bits // _GROUP_BITS * GROUPS[values][1]


def get_e_replicate_factor(a_dtype: Any) -> int:
    """How many neighbouring threads hold the same metadata in NVIDIA's instruction."""
    return 2 if dtype(a_dtype).bits > 8 else 1


def _reader(part: Region, transposed: bool) -> Callable[[Any, Any], PrimExpr]:
    """The element of a matrix at a row and column."""
    rank = len(part.shape)
    axes = part.long_axes if len(part.long_axes) == 2 else [rank - 2, rank - 1]
    return lambda row, column: part.at((column, row) if transposed else (row, column), axes)


def gemm_sp(
    A_sparse: Any,
    E: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_E: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    k_pack: int = 1,
    wg_wait: int = 0,
    annotations: Any = None,
) -> None:
    """`T.gemm` of a matrix that is given as the kept half of each row, `A_sparse`, and their positions, `E`."""
    values, rows, half = matrix(A_sparse, "A_sparse", transpose_A)
    metadata, *described = matrix(E, "E", transpose_E)
    if not all(isinstance(size, int) for size in (rows, half, *described)):
        raise ValueError(f"the shapes of {values} and {metadata} must be constants")
    span = get_e_factor(values.dtype, metadata.dtype)
    if (described[0], described[1] * span) != (rows, 2 * half):
        raise ValueError(f"{metadata} does not describe a {rows}x{2 * half} matrix: an element covers {span} columns")
    (kept, group), values, metadata = GROUPS[values.dtype], placed(values), placed(metadata)
    # The threads share the expansion, which would mix operands that differ between them.
    firsts = tuple(Load(part.buffer, part.origin) for part in (values, metadata))
    recorder().add(Effect("uniform", firsts, "the operands of T.gemm_sp must be the same for all threads"))
    value_at, word_at = _reader(values, transpose_A), _reader(metadata, transpose_E)
    dense = alloc_fragment((rows, 2 * half), values.dtype)
    dense.name = values.buffer.name
    with each((rows, 2 * half // span, span // group, group)) as (row, word, nibble, position):
        number = word * (span // group) + nibble
        bits = cast(word_at(row, word), UINT32) >> (nibble * _GROUP_BITS)
        value = values.dtype(0)
        for slot in range(kept):
            is_here = ((bits >> 2 * slot) & 3) == position * (4 // group)
            value = select(is_here, value_at(row, number * kept + slot), value)
        recorder().store(dense[row, number * group + position], value)
    gemm(dense, B, C, transpose_B=transpose_B, clear_accum=clear_accum)

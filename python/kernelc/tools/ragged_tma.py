"""Descriptors of arrays that are a run of batches of unequal length. An access stays within its batch."""

from collections.abc import Sequence
from typing import Any

from ..language._blocks import _descriptor, tensor_descriptor
from ..language._session import operation
from ..language._tensor import replaced, static_axis, tensor
from .tensor_descriptor import TensorDescriptor

__all__ = ["atomic_add_ragged", "create_ragged_descriptor", "load_ragged", "store_ragged"]


def create_ragged_descriptor(T: Any, block_shape: Sequence[int], ragged_dim: int = 0) -> TensorDescriptor:
    """Describes `T`, whose batches lie end to end along `ragged_dim`, for the other functions here."""
    rank = len(T.shape)
    if not -rank <= ragged_dim < rank or ragged_dim % rank == rank - 1:
        raise ValueError(f"ragged_dim must be one of the {rank} axes, but not the last; it is {ragged_dim}")
    return TensorDescriptor.from_tensor(T, list(block_shape))


def _batch(descriptor: Any, offset: Any, size: Any, ragged_dim: int) -> tensor_descriptor:
    whole = _descriptor(descriptor)
    axis = static_axis(ragged_dim, len(whole.shape))
    base, shape = whole.base + offset * whole.strides[axis], replaced(whole.shape, axis, size)  # type: ignore[arg-type]
    return tensor_descriptor(base, shape, whole.strides, whole.block_shape, whole.padding)


@operation
def load_ragged(TMA: Any, batch_offset: Any, batch_size: Any, coords: Any, ragged_dim: int = 0) -> tensor:
    """The block at `coords` in the batch of `batch_size` rows from `batch_offset`, with zeros outside the batch."""
    return _batch(TMA, batch_offset, batch_size, ragged_dim).load(coords)


@operation
def store_ragged(TMA: Any, batch_offset: Any, batch_size: Any, coords: Any, data: Any, ragged_dim: int = 0) -> None:
    """Writes what `load_ragged` reads."""
    batch = _batch(TMA, batch_offset, batch_size, ragged_dim)
    batch.store(coords, data.reshape(batch.block_shape))


@operation
def atomic_add_ragged(
    TMA: Any, batch_offset: Any, batch_size: Any, coords: Any, data: Any, ragged_dim: int = 0
) -> None:
    """Adds `data` to what `load_ragged` reads."""
    batch = _batch(TMA, batch_offset, batch_size, ragged_dim)
    batch.atomic_add(coords, data.reshape(batch.block_shape))  # type: ignore[attr-defined]

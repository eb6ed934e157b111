"""What a launch in checked mode asks of Python."""

import gc
import sys
from collections.abc import Sequence
from typing import Any

from ..language._inspection import stops


def byte_span(tensor: Any) -> tuple[int, int] | None:
    """Where a tensor's lowest element starts and its highest ends, in bytes from its address, if it says."""
    try:
        if hasattr(tensor, "element_size"):
            size = tensor.element_size()
            strides = [stride * size for stride in tensor.stride()]
        else:
            size, strides = tensor.itemsize, tensor.strides
        reaches = [(extent - 1) * stride for extent, stride in zip(tensor.shape, strides, strict=True)]
    except (AttributeError, RuntimeError, TypeError):
        # A launch needs only an address and a dtype, and wrappers and nested tensors offer little more.
        return None
    if 0 in tensor.shape:
        return 0, 0
    start, end = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + size
    # A storage can be shrunk under its tensors.
    if (storage := _storage_span(tensor)) and storage[0] <= tensor.data_ptr():
        end = max(start, min(end, storage[1] - tensor.data_ptr()))
    return start, end


def _storage_span(tensor: Any) -> tuple[int, int] | None:
    """`None` for what is no PyTorch tensor, or is one with no memory of its own, such as a sparse or functional one."""
    try:
        storage = tensor.untyped_storage()
        return (start, start + storage.nbytes()) if (start := storage.data_ptr()) else None
    except (AttributeError, RuntimeError):
        return None


def allocations(device: int | None) -> list[tuple[int, int]]:
    """The start and end of the storage of each PyTorch tensor that is alive on a GPU, or on the CPU for `None`."""
    torch = sys.modules.get("torch")
    if torch is None:
        return []
    place = torch.device("cpu") if device is None else torch.device("cuda", device)
    tensors = [found for found in gc.get_objects() if type(found) in (torch.Tensor, torch.nn.Parameter)]
    return [span for tensor in tensors if tensor.device == place and (span := _storage_span(tensor))]


def inspect(number: int, program: Sequence[int], elements: list[list[Any]]) -> None:
    stops[number].reach(tuple(program), elements)

"""What a launch in checked mode asks of Python."""

import gc
import sys
from collections.abc import Sequence
from typing import Any

from ..language._inspection import stops


def byte_span(tensor: Any) -> tuple[int, int] | None:
    """Where a tensor's lowest element starts and its highest ends, in bytes from its address, if it says."""
    if hasattr(tensor, "stride") and hasattr(tensor, "element_size"):
        size = tensor.element_size()
        strides = [stride * size for stride in tensor.stride()]
    elif hasattr(tensor, "strides") and hasattr(tensor, "itemsize"):
        size, strides = tensor.itemsize, tensor.strides
    else:
        return None
    if 0 in tensor.shape:
        return 0, 0
    reaches = [(extent - 1) * stride for extent, stride in zip(tensor.shape, strides, strict=True)]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + size


def allocations(device: int | None) -> list[tuple[int, int]]:
    """The start and end of the storage of each PyTorch tensor that is alive on a GPU, or on the CPU for `None`."""
    torch = sys.modules.get("torch")
    if torch is None:
        return []
    place = torch.device("cpu") if device is None else torch.device("cuda", device)
    tensors = [found for found in gc.get_objects() if type(found) in (torch.Tensor, torch.nn.Parameter)]
    storages = [
        tensor.untyped_storage() for tensor in tensors if tensor.device == place and torch._C._has_storage(tensor)
    ]
    return [(storage.data_ptr(), storage.data_ptr() + storage.nbytes()) for storage in storages]


def inspect(number: int, program: Sequence[int], elements: list[list[Any]]) -> None:
    stops[number].reach(tuple(program), elements)

"""What the native launcher asks Python about the arguments that it cannot read itself."""

import numbers
import sys
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import Any

from .. import _native, knobs
from ..compiler._options import HOST
from ..language import constexpr, dtype
from ..language._source import JITCallable
from ..tools.tensor_descriptor import TensorDescriptor
from ._tensors import MockTensor, type_name

_DLPACK_GPUS = (2, 13)


class Passing(IntEnum):
    CONSTANT = 0
    WRAPPED = 1
    BOOL = 2
    INT = 3
    FLOAT = 4
    DESCRIPTOR = 5
    NUMPY = 6
    OTHER = 7


def passing(kind: type) -> Passing:
    """How the values of a type are passed. The launcher asks once for each type."""
    numpy = sys.modules.get("numpy")
    classes: list[tuple[Any, Passing]] = [
        (constexpr, Passing.WRAPPED),
        ((str, dtype, JITCallable), Passing.CONSTANT),
        ((bool, numpy.bool_) if numpy else bool, Passing.BOOL),
        (numbers.Integral, Passing.INT),
        (numbers.Real, Passing.FLOAT),
        (TensorDescriptor, Passing.DESCRIPTOR),
        (numpy.ndarray if numpy else (), Passing.NUMPY),
    ]
    return next((how for bases, how in classes if issubclass(kind, bases)), Passing.OTHER)


def read_tensor(tensor: Any) -> tuple[int, str, int | None, bool, Any]:
    """Its address, element type and device; whether it is read-only; and an object that keeps it alive."""
    if isinstance(tensor, MockTensor):
        return 0, _element(tensor), None, False, None
    if hasattr(tensor, "data_ptr") and hasattr(tensor, "dtype"):
        device = getattr(tensor, "device", None)
        if device is None:
            return tensor.data_ptr(), _element(tensor), default_device(), False, None
        if device.type not in ("cpu", "cuda", "meta"):
            raise ValueError(f"the tensor is on {device}, which is neither the CPU nor an NVIDIA GPU")
        if getattr(tensor, "is_sparse", False):
            raise TypeError("kernels cannot use a sparse tensor")
        address = tensor.data_ptr()
        if device.type == "meta" or (not address and 0 not in tensor.shape):
            return 0, _element(tensor), None, False, None
        return address, _element(tensor), HOST if device.type == "cpu" else device.index, False, None
    if passing(type(tensor)) == Passing.NUMPY:
        return tensor.ctypes.data, _element(tensor), HOST, not tensor.flags.writeable, None
    if hasattr(tensor, "__dlpack__"):
        capsule = _export(tensor)
        return *_native.read_dlpack(capsule), capsule
    raise TypeError(f"a kernel cannot take a {type(tensor).__name__}, unless the parameter is a tl.constexpr")


def _element(tensor: Any) -> str:
    name = type_name(tensor.dtype)
    if name is None:
        raise TypeError(f"kernels cannot use tensors of {tensor.dtype}")
    return name


def _export(tensor: Any) -> Any:
    kind, index = tensor.__dlpack_device__()
    # The producer makes its pending work visible to this stream. DLPack calls the default one 1.
    stream = {"stream": current_stream(index) or 1} if kind in _DLPACK_GPUS else {}
    try:
        return tensor.__dlpack__(**stream, max_version=(1, 0))
    except TypeError:
        return tensor.__dlpack__(**stream)


def _torch_with_cuda() -> Any:
    torch: Any = sys.modules.get("torch")
    return torch if hasattr(torch, "cuda") and torch.cuda.is_initialized() else None


def current_stream(device: int) -> int:
    torch = _torch_with_cuda()
    return torch._C._cuda_getCurrentRawStream(device) if torch else 0


def current_gpu() -> int:
    torch = _torch_with_cuda()
    return torch.cuda.current_device() if torch else 0


def default_device() -> int:
    """Where a kernel with no tensor runs: on the current GPU, unless there is none or it is to be simulated."""
    return HOST if knobs._mode.on_host or not _native.device_count() else current_gpu()


def device_of(values: Iterable[Any]) -> int:
    """Where a kernel with these arguments runs."""
    devices = list(_devices(values))
    return max(devices) if devices else default_device()


def _devices(values: Iterable[Any]) -> Iterator[int]:
    for value in values:
        value = value.base if isinstance(value, TensorDescriptor) else value
        if isinstance(value, tuple):
            yield from _devices(value)
        elif hasattr(value, "data_ptr") or hasattr(value, "__dlpack__"):
            device = read_tensor(value)[2]
            yield from () if device is None else (device,)

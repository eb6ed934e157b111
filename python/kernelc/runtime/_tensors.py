"""Stand-ins for tensors, and the names of element types."""

from collections.abc import Sequence
from typing import Any

_SPELLINGS = {
    "u1": ("bool", "int1", "uint1", "i1"),
    "fp16": ("float16", "half"),
    "bf16": ("bfloat16",),
    "fp32": ("float32", "float"),
    "fp64": ("float64", "double"),
    "fp8e4nv": ("float8e4nv", "float8_e4m3fn"),
    "fp8e5": ("float8e5", "float8_e5m2"),
    "fp8e4b8": ("float8e4b8", "float8_e4m3fnuz"),
    "fp8e5b16": ("float8e5b16", "float8_e5m2fnuz"),
    "fp8e4b15": ("float8e4b15",),
    **{f"i{bits}": (f"int{bits}",) for bits in (8, 16, 32, 64)},
    **{f"u{bits}": (f"uint{bits}",) for bits in (8, 16, 32, 64)},
}
_TYPE_NAMES = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in (name, *spellings)}


def type_name(dtype: Any) -> str | None:
    """The signature's name for a dtype of kernelc, PyTorch or NumPy, or for its text."""
    return _TYPE_NAMES.get(str(dtype).rpartition(".")[2])


class MockTensor:
    """Takes a tensor's place in `warmup`: aligned, of this dtype, and without memory."""

    def __init__(self, dtype: Any, shape: Sequence[int] = (1,)) -> None:
        self.dtype, self.shape = dtype, shape

    @staticmethod
    def wrap_dtype(argument: Any) -> Any:
        kind = type(argument)
        is_foreign = kind.__module__.partition(".")[0] in ("torch", "numpy") and kind.__name__.lower().endswith("dtype")
        return MockTensor(argument) if is_foreign else argument

    def stride(self) -> tuple[int, ...]:
        strides = [1]
        for extent in reversed(self.shape[1:]):
            strides.insert(0, strides[0] * extent)
        return tuple(strides)

    @staticmethod
    def data_ptr() -> int:
        return 0


class TensorWrapper:
    """A PyTorch tensor's memory, which kernels see as elements of another dtype."""

    def __init__(self, base: Any, dtype: Any) -> None:
        self.base, self.dtype = base, dtype

    def __getattr__(self, name: str) -> Any:
        if name in ("data", "data_ptr", "device", "element_size", "numel", "shape", "size", "stride"):
            return getattr(self.base, name)
        raise AttributeError(name)

    def cpu(self) -> "TensorWrapper":
        return TensorWrapper(self.base.cpu(), self.dtype)

    def to(self, device: Any) -> "TensorWrapper":
        return TensorWrapper(self.base.to(device), self.dtype)

    def clone(self) -> "TensorWrapper":
        return TensorWrapper(self.base.clone(), self.dtype)

    def new_empty(self, sizes: Sequence[int]) -> "TensorWrapper":
        return TensorWrapper(self.base.new_empty(sizes), self.dtype)

    def copy_(self, other: "TensorWrapper") -> None:
        self.base.copy_(other.base)

    def __repr__(self) -> str:
        return f"TensorWrapper[{self.dtype}]({self.base})"


def reinterpret(tensor: Any, dtype: Any) -> Any:
    """The same memory, as elements of `dtype`."""
    base = tensor.base if isinstance(tensor, TensorWrapper) else tensor
    if not hasattr(base, "data_ptr"):
        raise TypeError(f"cannot reinterpret a {type(tensor).__name__}")
    return base if type_name(base.dtype) == type_name(dtype) else TensorWrapper(base, dtype)

"""A tensor descriptor that is made on the host and passed to a kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

__all__ = ["TensorDescriptor"]


@dataclass
class TensorDescriptor:
    """A view of `base` that a kernel loads and stores in blocks. Strides are in elements, and the last must be 1."""

    base: Any
    shape: Sequence[int]
    strides: Sequence[int]
    block_shape: Sequence[int]
    padding: str = "zero"
    """What a load gives outside the shape: `zero` or `nan`."""

    def __post_init__(self) -> None:
        if not 1 <= len(self.shape) <= 5:
            raise ValueError(f"a descriptor has 1 to 5 axes, not {len(self.shape)}")
        if not len(self.shape) == len(self.strides) == len(self.block_shape):
            sizes = f"shape {list(self.shape)}, strides {list(self.strides)} and block shape {list(self.block_shape)}"
            raise ValueError(f"{sizes} differ in rank")
        if self.strides[-1] != 1:
            raise ValueError(f"a descriptor's last stride must be 1, not {self.strides[-1]}")
        if self.padding not in ("zero", "nan"):
            raise ValueError(f"padding must be 'zero' or 'nan', not {self.padding!r}")

    @staticmethod
    def from_tensor(tensor: Any, block_shape: Sequence[int], padding: str = "zero") -> "TensorDescriptor":
        """Describes the whole of a PyTorch tensor or a NumPy array."""
        strides = tensor.stride() if hasattr(tensor, "stride") else [step // tensor.itemsize for step in tensor.strides]
        return TensorDescriptor(tensor, tensor.shape, strides, block_shape, padding)

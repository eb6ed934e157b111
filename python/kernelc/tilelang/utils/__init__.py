"""Helpers for programs that test kernels."""

from .tensor import TensorSupplyType, map_torch_type, torch_assert_close

__all__ = ["TensorSupplyType", "map_torch_type", "torch_assert_close"]

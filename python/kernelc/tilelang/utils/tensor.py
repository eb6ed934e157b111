"""Making tensors for a kernel, and comparing its results. These need PyTorch."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

from ...compiler._options import HOST
from ...runtime._arguments import default_device
from .._trace.dtypes import dtype

__all__ = ["TensorSupplyType", "get_tensor_supply", "map_torch_type", "torch_assert_close"]


class TensorSupplyType(enum.Enum):
    """What generated inputs hold. `Auto` is `Uniform` for floats of 16 bits or more, and otherwise `Integer`."""

    Integer = 1
    Uniform = 2
    Normal = 3
    Randn = 4
    Zero = 5
    One = 6
    Auto = 7


def map_torch_type(intype: Any) -> Any:
    return dtype(intype).as_torch()


def get_tensor_supply(supply_type: TensorSupplyType = TensorSupplyType.Integer) -> Callable[[Any], Any]:
    """A function that makes a tensor on the default device for one of a kernel's `params`."""

    def supply(param: Any) -> Any:
        import torch

        if param.shape is None or not all(isinstance(size, int) for size in param.shape):
            raise ValueError("inputs can only be generated for tensors of constant shapes: pass input_tensors")
        type, shape, kind = dtype(param.dtype), list(param.shape), supply_type
        device = "cpu" if (index := default_device()) == HOST else f"cuda:{index}"
        if type.bits < 8:
            packed = [*shape[:-1], shape[-1] * type.bits // 8]
            return torch.randint(0, 256, packed, dtype=torch.uint8, device=device).view(type.as_torch())
        if kind is TensorSupplyType.Auto:
            kind = TensorSupplyType.Uniform if type.is_float() and type.bits > 8 else TensorSupplyType.Integer
        values = torch.empty(shape, device=device)
        if kind is TensorSupplyType.Integer:
            values.random_(-2 if type.is_int() or type.is_float() else 0, 2 if type.is_bool() else 3)
        elif kind is TensorSupplyType.Uniform:
            values.uniform_(-1, 1)
        elif kind in (TensorSupplyType.Normal, TensorSupplyType.Randn):
            values.normal_(-1 if kind is TensorSupplyType.Normal else 0, 1)
        else:
            values.fill_(int(kind is TensorSupplyType.One))
        return values.to(type.as_torch())

    return supply


def torch_assert_close(
    tensor_a: Any,
    tensor_b: Any,
    rtol: float = 1e-2,
    atol: float = 1e-3,
    max_mismatched_ratio: float = 0.001,
    verbose: bool = False,
    equal_nan: bool = True,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    base_name: str = "LHS",
    ref_name: str = "RHS",
) -> bool:
    """Raises `AssertionError` if more than this share of the elements are further apart than the tolerances."""
    import torch

    checks = {"shape": True, "device": check_device, "dtype": check_dtype, "layout": check_layout}
    for name in (name for name, wanted in checks.items() if wanted):
        if getattr(tensor_a, name) != getattr(tensor_b, name):
            raise AssertionError(f"the {name}s differ: {getattr(tensor_a, name)} and {getattr(tensor_b, name)}")
    if check_stride and tensor_a.stride() != tensor_b.stride():
        raise AssertionError(f"the strides differ: {tensor_a.stride()} and {tensor_b.stride()}")
    is_narrow = all(tensor.is_floating_point() and tensor.element_size() <= 4 for tensor in (tensor_a, tensor_b))
    a, b = (
        tensor.to(tensor_a.device, torch.float32 if is_narrow else torch.float64) for tensor in (tensor_a, tensor_b)
    )
    wrong = ~torch.isclose(a, b, rtol=rtol, atol=atol, equal_nan=equal_nan)
    count, allowed = int(wrong.sum()), int(a.numel() * max_mismatched_ratio)
    summary = f"{count} of {a.numel()} elements differ by more than rtol={rtol}, atol={atol}; {allowed} may"
    if verbose:
        print(summary)
    if count > allowed:
        at = tuple(int(part) for part in torch.unravel_index(wrong.flatten().byte().argmax(), a.shape))
        raise AssertionError(f"{summary}. The first is at {at}: {base_name} has {a[at]}, {ref_name} has {b[at]}")
    return True

"""The interface of Triton's 2022 compiler, which older tests use."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..compiler import CompiledKernel
from ..compiler._options import HOST
from ._tensors import type_name
from .jit import JITFunction


@dataclass(frozen=True)
class BuiltKernel:
    function: JITFunction
    constants: Mapping[str, Any]
    options: Mapping[str, int]


def build_kernel(
    fn: JITFunction,
    signature: str,
    constants: Mapping[str, Any] | None = None,
    num_warps: int = 4,
    num_stages: int = 3,
    device: Any = None,
) -> BuiltKernel:
    """Fixes a kernel's scalar types, constants and options. It is compiled when launched, for that launch's device.

    `signature` lists the types of the parameters that are not constants, such as `"*fp32,i32"`.
    """
    constants = dict(constants or {})
    if unknown := constants.keys() - fn.arg_names:
        raise TypeError(f"{fn.__name__}() has no parameter named {min(unknown)}")
    function: JITFunction = JITFunction(fn.fn, debug=fn.debug)
    function.src, function.params = fn.src, [copy.copy(param) for param in fn.params]
    types = (text.strip() for text in signature.split(",") if text.strip())
    for param in function.params:
        param.is_constexpr |= param.name in constants
        if not param.is_constexpr and (text := next(types, None)):
            if not type_name(text.lstrip("*")):
                raise ValueError(f"there is no type {text}")
            # A tensor is always read as its own dtype.
            param.annotation_type = "" if text.startswith("*") else type_name(text) or ""
    return BuiltKernel(function, constants, {"num_warps": num_warps, "num_stages": num_stages})


def launch_kernel(kernel: BuiltKernel, grid: Any, device: int | str, *args: Any, **kwargs: Any) -> CompiledKernel:
    """Launches on the GPU with index `device`, or on the CPU if that is `"cpu"`."""
    if device != "cpu" and not (isinstance(device, int) and device >= 0):
        raise ValueError(f"device must be a GPU's index or 'cpu', not {device!r}")
    function = kernel.function
    given = dict(zip(function.arg_names, args, strict=False)) | kwargs
    for name, value in kernel.constants.items():
        if name in given and given[name] != value:
            raise ValueError(f"the kernel was built with {name}={value!r}, not {given[name]!r}")
    rest = {name: value for name, value in {**kernel.options, **kernel.constants}.items() if name not in given}
    return function._binder.launch(function, grid, args, kwargs | rest, HOST if device == "cpu" else int(device))

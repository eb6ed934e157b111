"""Adapts the two places where PyTorch relies on Triton's internals.

It finds out which tensors a kernel writes by reading Triton's own IR. Without that it warns and assumes that every
tensor is written, which costs copies, so kernelc's answer takes the place of that function. And its C++ wrappers launch
a saved cubin by Triton's conventions, without the launch plan's guards, so saving one is refused.
"""

import functools
import importlib.machinery
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from ..backends.compiler import GPUTarget
from ..compiler._build import ArgumentType, Descriptor, build_kernel
from ..compiler._options import machine_for, parse_options
from ..language import constexpr
from ..runtime import Autotuner
from ..runtime._tensors import type_name


def install() -> None:
    for name, patch in _PATCHES.items():
        if name in sys.modules:
            patch(sys.modules[name])
    sys.meta_path.insert(0, _PatchOnImport)


class _PatchOnImport(importlib.machinery.SourceFileLoader):
    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in _PATCHES else None
        if spec and type(spec.loader) is importlib.machinery.SourceFileLoader:
            spec.loader = cls(name, spec.loader.path)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _PATCHES[module.__name__](module)


def _refuse_saved_kernels(module: Any) -> None:
    def refuse(*_: Any) -> None:
        raise NotImplementedError(
            "kernelc does not support AOTInductor or cpp_wrapper, which launch a cubin themselves"
        )

    module.CachingAutotuner.save_gpu_kernel = refuse


def _report_accesses(module: Any) -> None:
    def accesses(kernel: Any, arguments: Mapping[str, Any], tma_descriptor_metadata: Mapping[str, Any]) -> Any:
        from torch._inductor.dependencies import ReadWrites, StarDep
        from torch._inductor.ir import TensorBox

        read = [name for name, value in arguments.items() if isinstance(value, module.Tensor | TensorBox)]
        written = _written(kernel, arguments, tma_descriptor_metadata)
        reads, writes = (module.OrderedSet(map(StarDep, names)) for names in (read, written))
        found = ReadWrites(reads=reads, writes=writes, index_exprs=module.OrderedSet())
        return module.TensorAccesses(found, can_fuse_epilogue=False)

    # PyTorch 2.11 has the first, and later releases the second.
    for name, ours in [("identify_mutated_tensors", _written), ("identify_accessed_tensors", accesses)]:
        if hasattr(module, name):
            setattr(module, name, functools.partial(_or_else, ours, getattr(module, name)))


_PATCHES = {
    "torch._higher_order_ops.triton_kernel_wrap": _report_accesses,
    "torch._inductor.runtime.triton_heuristics": _refuse_saved_kernels,
}


def _or_else(ours: Any, theirs: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return ours(*args, **kwargs)
    except Exception:
        # PyTorch's own version explains itself and assumes the worst.
        return theirs(*args, **kwargs)


def _written(kernel: Any, arguments: Mapping[str, Any], tma_descriptor_metadata: Mapping[str, Any]) -> list[str]:
    choices = [config.kwargs for config in kernel.configs] if isinstance(kernel, Autotuner) else [{}]
    function = kernel.fn if isinstance(kernel, Autotuner) else kernel
    devices = {getattr(getattr(value, "device", None), "type", None) for value in arguments.values()}
    target = None if "cuda" in devices else GPUTarget("cpu", 0, 1)
    written = set()
    for choice in choices:
        values = {**arguments, **choice}
        types = {
            param.name: _type_of(param, values.get(param.name, param.default), tma_descriptor_metadata.get(param.name))
            for param in function.params
        }
        built = build_kernel(function, types, parse_options({}, machine_for(target)))
        written |= {
            name for name, is_written in zip(built.param_names, built.written_params(), strict=True) if is_written
        }
    return [name for name in function.arg_names if name in written]


def _type_of(param: Any, value: Any, descriptor: Any) -> ArgumentType:
    if param.is_constexpr and type(value).__module__.startswith(("torch", "sympy")):
        raise TypeError("a symbolic constant could choose any branch")
    if param.is_constexpr or isinstance(value, str | constexpr | None):
        return constexpr(value)
    if hasattr(value, "dtype"):
        element = type_name(value.dtype) or ""
        # PyTorch describes a descriptor as ("stable", (block_shape,)).
        return Descriptor(element, tuple(descriptor[1][0]), "zero") if descriptor else f"*{element}"
    if isinstance(value, tuple | list):
        raise TypeError("PyTorch does not follow tensors into tuples")
    kind = type(value).__name__.lower()
    return param.annotation_type or ("fp32" if "float" in kind else "u1" if "bool" in kind else "i32")

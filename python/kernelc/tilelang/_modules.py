"""TileLang's small outlying modules, which programs import a name or two from."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from .. import _native
from ..compiler._options import HOST, device_properties, machine_of
from ..runtime._arguments import default_device
from . import utils  # noqa: F401 (two of its modules are made below)
from ._jit import jit
from ._kernel import BaseKernelAdapter, KernelParam
from .language import GemmWarpPolicy, _sparse
from .layout import make_swizzled_layout


def get_num_sms(device_id: int = 0) -> int:
    """The multiprocessors of a GPU, or the threads that kernels use where there is none."""
    if default_device() == HOST:
        return _native.cpu_thread_count()
    return device_properties(device_id)["multiprocessor_count"]


def get_target_compute_version(target: Any = None) -> str:
    """The default device's compute capability, such as `9.0`. A CPU's is `0.0`."""
    return "{}.{}".format(*divmod(machine_of(default_device()).arch, 10))


def determine_target(target: Any = "auto", return_object: bool = False) -> Any:
    """A kernel runs where its tensors are, so a target is only a name."""
    return ("llvm" if default_device() == HOST else "cuda") if target == "auto" else target


def get_current_device() -> int | str:
    """The default device, as PyTorch names it."""
    return "cpu" if (index := default_device()) == HOST else index


def parse_compute_version(compute_version: str) -> tuple[int, int]:
    major, minor = compute_version.split(".")[:2]
    return int(major), int(minor.rstrip("af"))


def lacking(family: str, *names: str) -> dict[str, Callable[..., Any]]:
    """Names that can be imported, as programs do for options that they leave off, but not used."""

    def stand_in(name: str) -> Callable[..., Any]:
        def refuse(*args: Any, **kwargs: Any) -> Any:
            raise NotImplementedError(f"{name} is not supported: kernelc has no {family}")

        return refuse

    return {name: stand_in(name) for name in names}


_ROLLER = "generator of tuning hints"
_MMA = "manual tensor-core instructions"
_MMA_LAYOUTS = {"make_mma_swizzle_layout": make_swizzled_layout, **lacking(_MMA, "get_swizzle_layout")}
_EMITTERS = lacking(
    _MMA, "TensorCoreIntrinEmitter", "TensorCoreIntrinEmitterWithLadderTransform", "INT4TensorCoreIntrinEmitter"
)
_MEMBERS: dict[str, dict[str, Any]] = {
    "backend.target": {"determine_target": determine_target},
    "carver.arch": lacking(_ROLLER, "CUDA", "CDNA"),
    "carver.arch.driver": {"get_num_sms": get_num_sms},
    "carver.roller.rasterization": lacking(_ROLLER, "NoRasterization"),
    "carver.template": lacking(_ROLLER, "MatmulTemplate"),
    "contrib.nvcc": {
        "get_target_compute_version": get_target_compute_version,
        "parse_compute_version": parse_compute_version,
    },
    "cuda.intrinsics": _MMA_LAYOUTS | _EMITTERS,
    "cuda.intrinsics.layout.mma_layout": _MMA_LAYOUTS,
    "cuda.intrinsics.macro.mma_macro_generator": _EMITTERS,
    "cuda.intrinsics.sparse_layout": {
        "GROUP_CONFIG": _sparse.GROUPS,
        "get_e_factor": _sparse.get_e_factor,
        "get_e_replicate_factor": _sparse.get_e_replicate_factor,
    },
    "engine.callback": lacking("CUDA source to edit", "register_cuda_postproc_callback"),
    "engine.param": {"KernelParam": KernelParam},
    "intrinsics": _MMA_LAYOUTS | _EMITTERS,
    "intrinsics.mma_macro_generator": _EMITTERS,
    "jit.adapter.base": {"BaseKernelAdapter": BaseKernelAdapter},
    "primitives.gemm.base": {"GemmWarpPolicy": GemmWarpPolicy},
    "tileop.base": {"GemmWarpPolicy": GemmWarpPolicy},
    "utils.device": {"get_current_device": get_current_device},
    "utils.target": {"determine_target": determine_target},
}


class _JitPackage(ModuleType):
    """`tilelang.jit` is also a package, and importing from that may put it in the decorator's place."""

    __call__ = staticmethod(jit)


def _module(name: str) -> ModuleType:
    if name not in sys.modules:
        parent, _, own = name.rpartition(".")
        sys.modules[name] = module = (_JitPackage if own == "jit" else ModuleType)(name)
        module.__path__ = []
        vars(_module(parent)).setdefault(own, module)
    return sys.modules[name]


def register(package: str, modules: Mapping[str, Mapping[str, Any]] = _MEMBERS) -> None:
    for name, members in modules.items():
        vars(_module(f"{package}.{name}")).update(members)

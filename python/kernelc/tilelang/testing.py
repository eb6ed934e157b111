"""Helpers for pytest files."""

from __future__ import annotations

import operator
import random
import sys
from collections.abc import Callable
from typing import Any

from ..compiler._options import machine_of
from ..runtime._arguments import default_device
from .utils.tensor import torch_assert_close

__all__ = [
    "main",
    "requires_cuda",
    "requires_cuda_compute_version",
    "requires_llvm",
    "requires_metal",
    "requires_package",
    "requires_rocm",
    "set_random_seed",
    "torch_assert_close",
]

Decorator = Callable[[Any], Any]


def main() -> None:
    """Runs pytest on the calling file, and exits with its status."""
    import pytest

    sys.exit(pytest.main([sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))


def set_random_seed(seed: int = 42) -> None:
    import numpy
    import torch

    random.seed(seed)
    numpy.random.seed(seed)
    torch.manual_seed(seed)


def _requires(holds: bool, what: str) -> Decorator:
    import pytest

    return pytest.mark.skipif(not holds, reason=f"needs {what}")


def requires_cuda(test: Any) -> Any:
    return _requires(machine_of(default_device()).backend == "cuda", "an NVIDIA GPU")(test)


def requires_cuda_compute_version(major_version: int, minor_version: int = 0, mode: str = "ge") -> Decorator:
    machine = machine_of(default_device())
    holds = machine.backend == "cuda" and getattr(operator, mode)(machine.arch, 10 * major_version + minor_version)
    return _requires(holds, f"a compute capability {mode} {major_version}.{minor_version}")


def requires_package(*packages: str) -> Decorator:
    from importlib.util import find_spec

    return _requires(all(map(find_spec, packages)), ", ".join(packages))


def requires_llvm(test: Any) -> Any:
    return test


def requires_rocm(test: Any) -> Any:
    return _requires(False, "an AMD GPU")(test)


def requires_metal(test: Any) -> Any:
    return _requires(False, "an Apple GPU")(test)


def __getattr__(name: str) -> Any:
    stem, _, mode = name.rpartition("_")
    if stem == "requires_cuda_compute_version" and mode in ("eq", "ge", "gt", "le", "lt"):
        return lambda major_version, minor_version=0: requires_cuda_compute_version(major_version, minor_version, mode)
    if name in ("requires_cdna", "requires_gfx950", "requires_cuda_or_cdna"):
        return requires_cuda if "cuda" in name else requires_rocm
    raise AttributeError(f"kernelc's TileLang has no testing.{name}")

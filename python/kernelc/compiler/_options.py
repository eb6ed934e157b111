"""Launch options, and the machine that they and the settings choose."""

import functools
import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from .. import _native, knobs
from ..backends.compiler import GPUTarget
from ..language import constexpr

HOST = -1
"""The device number of the CPU."""


class Machine(NamedTuple):
    backend: str
    """cuda, cpu, simulator, interpreter or mlir."""
    arch: int = 0
    """The card's compute capability."""
    lowering: int = 0
    """The capability whose features the code may use."""
    shared_bytes: int | None = None
    """The most that a block can have, or `None` for what such cards have."""
    processor: str = "cpu"
    """For the CPU back end, another processor's name, such as `aarch64`."""

    @property
    def target(self) -> GPUTarget:
        """The machine as a kernel sees it."""
        return GPUTarget("cuda", self.lowering, 32) if self.lowering else GPUTarget("cpu", 0, 1)


device_properties = functools.cache(_native.device_properties)


def machine_of(device: int) -> Machine:
    mode = knobs._mode
    if device != HOST:
        properties = device_properties(device)
        arch = properties["capability"]
        lowering = min(arch, int(mode.lowering[3:])) if mode.lowering else arch
        return Machine("interpreter" if mode.check else "cuda", arch, lowering, properties["max_shared_mem"])
    if mode.interpret or mode.check:
        return Machine("interpreter")
    if mode.mlir:
        return Machine("mlir")
    if mode.simulate:
        arch = int(mode.simulate[3:])
        return Machine("simulator", arch, arch)
    return Machine("cpu")


def machine_for(target: GPUTarget | None) -> Machine:
    """`None` means the device where a kernel without tensors would run."""
    from ..runtime._arguments import default_device

    if target is None:
        return machine_of(default_device())
    if target.backend == "cpu":
        return machine_of(HOST)
    if target.backend != "cuda":
        raise ValueError(f"kernelc compiles for cuda and cpu, not {target.backend}")
    # Asking the driver would start it, which a compile worker that is about to fork cannot afford.
    arch = int(target.arch)
    lowering = min(arch, int(knobs._mode.lowering[3:])) if knobs._mode.lowering else arch
    return Machine("cuda", arch, lowering)


@dataclass(frozen=True)
class Options:
    machine: Machine
    num_warps: int = 4
    num_stages: int = 3
    num_ctas: int = 1
    maxnreg: int | None = None
    debug: bool = False
    sanitize_overflow: bool = True
    clip_descriptors: bool = True
    enable_fp_fusion: bool = True
    enable_reflect_ftz: bool = True
    default_dot_input_precision: str = "tf32"
    launch_cooperative_grid: bool = False
    launch_pdl: bool = False
    line_info: bool = True
    check: bool = False
    disabled: tuple[str, ...] = ()

    @property
    def target(self) -> GPUTarget:
        return self.machine.target

    def public(self) -> dict[str, Any]:
        """Those that a launch can name."""
        return {name: value for name, value in vars(self).items() if name in OPTION_NAMES}


_COUNTS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
_SWITCHES = (
    "debug",
    "sanitize_overflow",
    "clip_descriptors",
    "enable_fp_fusion",
    "enable_reflect_ftz",
    "launch_cooperative_grid",
    "launch_pdl",
)
# Triton's options that tune its own pipeline, or AMD's, and change no result beyond rounding.
_IGNORED = (
    "extern_libs",
    "instrumentation_mode",
    "kpack",
    "matrix_instr_nonkdim",
    "max_num_imprecise_acc_default",
    "ptx_options",
    "ptx_version",
    "waves_per_eu",
)
OPTION_NAMES = (*_COUNTS, *_SWITCHES, "default_dot_input_precision", "arch", "ir_override", *_IGNORED)
SHARED_NAMES = _COUNTS
"""A constexpr parameter with one of these names sets the option too."""


def parse_options(given: Mapping[str, Any], machine: Machine) -> Options:
    """Takes the options among `given`. `None` means the default."""
    mode = knobs._mode
    values = {name: value.value if isinstance(value, constexpr) else value for name, value in given.items()}
    values = {name: value for name, value in values.items() if value is not None}
    if "ir_override" in values:
        raise ValueError("ir_override takes Triton's own IR, which kernelc does not read")
    if "arch" in values and machine.lowering:
        machine = machine._replace(lowering=min(machine.lowering, int(re.sub(r"\D", "", str(values["arch"])))))
    chosen: dict[str, Any] = {
        "clip_descriptors": mode.clip_descriptors,
        "enable_fp_fusion": mode.fp_fusion,
        "default_dot_input_precision": values.get("default_dot_input_precision") or mode.fp32_default or "tf32",
    }
    chosen |= {name: _count(name, values[name]) for name in _COUNTS if name in values}
    chosen |= {name: _switch(name, values[name]) for name in _SWITCHES if name in values}
    chosen["debug"] = mode.debug or mode.check or chosen.get("debug", False)
    check = mode.check and machine.backend == "interpreter"
    return Options(machine, line_info=mode.line_info, check=check, disabled=mode.disabled, **chosen)


class _WarpCountError(ValueError, AssertionError):
    """Triton's is an assertion, and its callers catch that."""


def _switch(name: str, value: Any) -> bool:
    # Any text would count as true, "off" included.
    if isinstance(value, str):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _count(name: str, value: Any) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if not (0 if name == "num_stages" else 1) <= count < 1 << 16:
        raise ValueError(f"{name} cannot be {count}")
    if name == "num_warps" and count & (count - 1):
        raise _WarpCountError(f"num_warps must be a power of 2, not {count}")
    return count

"""One compiled variant of a kernel."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from .. import _native
from ..language import constexpr
from ._build import ArgumentType, native_values
from ._options import Options

if TYPE_CHECKING:
    from ..runtime.jit import JITFunction

__all__ = ["CompiledKernel"]

_LOWERED_STAGES = {"lowered": "lowered", "llir": "llvm"}
_GPU_STAGES = {**_LOWERED_STAGES, "ptx": "assembly", "cubin": None}
_STAGES: dict[str, Mapping[str, str | None]] = {
    "cuda": _GPU_STAGES,
    "simulator": _GPU_STAGES,
    "cpu": {**_LOWERED_STAGES, "asm": "assembly", "object": None},
    "interpreter": {},
}
_TRITON_STAGES = {"ttir": "tile", "ttgir": "lowered"}


class _Stages(Mapping[str, Any]):
    """The text or bytes of each stage of compilation, made when first asked for."""

    def __init__(self, variant: "_native.Variant", backend: str) -> None:
        self._variant = variant
        self._stages = {"source": "source", "tile": "tile", "mlir": "mlir", **_STAGES[backend]}
        self._made: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        name = _TRITON_STAGES.get(name, name)
        if name not in self._made:
            stage = self._stages[name]
            self._made[name] = self._variant.listing(stage) if stage else self._variant.binary()
        return self._made[name]

    def __contains__(self, name: Any) -> bool:
        return _TRITON_STAGES.get(name, name) in self._stages

    def __iter__(self) -> Iterator[str]:
        return iter(self._stages)

    def __len__(self) -> int:
        return len(self._stages)


class CompiledKernel:
    """What a launch or `warmup` returns. `kernel[grid](*args)` launches it again, with every argument by position."""

    def __init__(
        self,
        function: "JITFunction",
        types: Mapping[str, ArgumentType],
        options: Options,
        kernel: "_native.Kernel",
        variant: "_native.Variant",
        device: int | None,
    ) -> None:
        self._function, self._types, self._options = function, types, options
        self._kernel, self._variant, self._device = kernel, variant, device
        self.name: str = variant.name
        self.asm: Mapping[str, Any] = _Stages(variant, options.machine.backend)

    @functools.cached_property
    def hash(self) -> str:
        """Covers everything that decides the code."""
        return self._variant.key

    @functools.cached_property
    def metadata(self) -> SimpleNamespace:
        """The launch options, with `name`, `hash`, `target`, `shared` (bytes) and the `num_stages` that fitted."""
        options = {
            field.name: getattr(self._options, field.name) for field in fields(Options) if field.name != "machine"
        }
        found = {"name": self.name, "hash": self.hash, "target": self._options.target}
        found |= {"shared": self._variant.scratch_bytes, "num_stages": self._variant.stages}
        return SimpleNamespace(**options | found)

    @functools.cached_property
    def _resources(self) -> tuple[int, int]:
        if self._options.machine.backend == "cuda" and self._device is not None and not self._variant.resources():
            self._variant.load(self._device)
        return self._variant.resources() or (0, 0)

    @property
    def n_regs(self) -> int:
        """The registers of one GPU thread."""
        return self._resources[0]

    @property
    def n_spills(self) -> int:
        """The 32-bit words that one GPU thread spills."""
        return self._resources[1] // 4

    def __getitem__(self, grid: Sequence[int]) -> Callable[..., None]:
        def launch(*args: Any, stream: int | None = None) -> None:
            self._kernel.launch(self._variant, grid, self._native_arguments(args), stream)

        return launch

    def _native_arguments(self, args: Sequence[Any]) -> tuple[Any, ...]:
        """Takes all of the arguments, or all but the compile-time ones."""
        for types in self._argument_lists:
            if len(types) == len(args):
                return tuple(native for pair in zip(types, args, strict=True) for native in native_values(*pair))
        raise TypeError(f"{self.name}() takes {len(self._types)} arguments but {len(args)} were given")

    @functools.cached_property
    def _argument_lists(self) -> list[list[ArgumentType]]:
        types = list(self._types.values())
        return [
            types,
            [type for type, param in zip(types, self._function.params, strict=True) if not param.is_constexpr],
            [type for type in types if not isinstance(type, constexpr)],
        ]

    def __repr__(self) -> str:
        return f"<CompiledKernel {self.name} for {self._options.machine.backend}>"

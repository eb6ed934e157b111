"""Compiled kernels, and compiling one from a signature instead of from arguments."""

import functools
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from .. import knobs
from ..backends.compiler import BaseBackend, GPUTarget
from ..errors import OutOfResources
from ..language import constexpr
from ..language._types import parse_type
from ._build import (
    ArgumentType,
    Code,
    Descriptor,
    Group,
    build_kernel,
    describe,
    example_argument,
    native_types,
    native_values,
    spell,
)
from ._options import machine_for, parse_options

if TYPE_CHECKING:
    from .._explain import Explanation
    from ..runtime.jit import JITFunction

__all__ = ["ASTSource", "CompiledKernel", "OutOfResources", "compile", "make_backend"]

_LOWERED_STAGES = {"lowered": "lowered", "llir": "llvm"}
_GPU_STAGES = {**_LOWERED_STAGES, "ptx": "assembly", "cubin": None}
_STAGES: dict[str, Mapping[str, str | None]] = {
    "cuda": _GPU_STAGES,
    "simulator": _GPU_STAGES,
    "cpu": {**_LOWERED_STAGES, "asm": "assembly", "object": None},
    "interpreter": {},
    "mlir": {"llir": "llvm", "object": None},
}
_TRITON_STAGES = {"ttir": "tile", "ttgir": "lowered"}

_Path = tuple[int, ...]
"""A parameter's position, then positions in the tuples that it holds."""


class ASTSource:
    """A jit function with a type for each parameter.

    `signature` maps names to types such as `*fp32`, `i32`, `tensordesc<fp16[64, 64]>`, `constexpr`, or tuples of them.
    `constexprs` has the constants by name or path, and `attrs` has `[["tt.divisibility", 16]]` for a path.
    """

    def __init__(
        self,
        fn: "JITFunction",
        signature: Mapping[str, Any],
        constexprs: Mapping[Any, Any] | None = None,
        attrs: Mapping[_Path, Any] | None = None,
    ) -> None:
        self.fn, self.name, self.signature, self.attrs = fn, fn.__name__, signature, attrs or {}
        constexprs = constexprs or {}
        if unknown := [
            name for name in (*signature, *constexprs) if not isinstance(name, tuple) and name not in fn.arg_names
        ]:
            raise TypeError(f"{self.name}() has no parameter named {unknown[0]!r}")
        self.constants = {
            (fn.arg_names.index(at),) if isinstance(at, str) else at: value for at, value in constexprs.items()
        }

    def _types(self) -> dict[str, ArgumentType]:
        def type_at(path: _Path, spelt: Any) -> ArgumentType:
            param = self.fn.params[path[0]]
            if path in self.constants:
                return constexpr(self.constants[path])
            if isinstance(spelt, tuple):
                return Group(type(spelt), tuple(type_at((*path, at), member) for at, member in enumerate(spelt)))
            if spelt in (None, "constexpr"):
                if not param.has_default:
                    raise TypeError(f"{self.name}() has neither a type nor a value for '{param.name}'")
                return constexpr(param.default)
            if found := re.fullmatch(r"tensordesc<(\w+)\[([\d, ]+)\]>", spelt):
                return Descriptor(found[1], tuple(map(int, found[2].split(","))), "zero")
            return spelt

        return {name: type_at((num,), self.signature.get(name)) for num, name in enumerate(self.fn.arg_names)}

    def _example_arguments(self, argument: ArgumentType, path: _Path) -> Iterator[int]:
        """Native arguments that are aligned as `attrs` promises, and no better."""
        if isinstance(argument, Group):
            for at, member in enumerate(argument.members):
                yield from self._example_arguments(member, (*path, at))
        elif isinstance(argument, Descriptor):
            yield from (0 for _ in native_types(argument))
        elif isinstance(argument, str):
            least = max(1, parse_type(argument.lstrip("*k")).primitive_bitwidth // 8) if argument[0] == "*" else 1
            yield example_argument(dict(self.attrs.get(path, ())).get("tt.divisibility", least))


class _Stages(Mapping[str, Any]):
    """The text or bytes of each stage of compilation, made when first asked for."""

    def __init__(self, code: Code) -> None:
        self._code = code
        self._stages = {"source": "source", "tile": "tile", "mlir": "mlir", **_STAGES[code.options.machine.backend]}
        self._made: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        name = _TRITON_STAGES.get(name, name)
        if name not in self._made:
            stage, variant = self._stages[name], self._code.variant
            self._made[name] = variant.listing(stage) if stage else variant.binary()
        return self._made[name]

    def __contains__(self, name: Any) -> bool:
        return _TRITON_STAGES.get(name, name) in self._stages

    def __iter__(self) -> Iterator[str]:
        return iter(self._stages)

    def __len__(self) -> int:
        return len(self._stages)


class CompiledKernel:
    """What a launch or `warmup` returns. `kernel[grid](*args)` launches it again, with every argument by position.

    Arguments that break the alignment that it was compiled for get another variant rather than a wrong result.
    """

    #: The `CUfunction`, once `_init_handles` has loaded it.
    function: int | None = None
    module = packed_metadata = None

    def __init__(self, function: "JITFunction", types: Mapping[str, ArgumentType], code: Code) -> None:
        self._jit_function, self._types, self._code = function, types, code
        self.name: str = code.variant.name
        self.asm: Mapping[str, Any] = _Stages(code)

    @functools.cached_property
    def hash(self) -> str:
        """Covers everything that decides the code."""
        return self._code.variant.key

    @functools.cached_property
    def src(self) -> ASTSource:
        constants = {name: type.value for name, type in self._types.items() if isinstance(type, constexpr)}
        return ASTSource(self._jit_function, {name: spell(type) for name, type in self._types.items()}, constants)

    @functools.cached_property
    def metadata(self) -> "_Metadata":
        """The launch options, with `name`, `hash`, `target`, `shared` (bytes) and the `num_stages` that fitted."""
        options, variant = self._code.options, self._code.variant
        found = {"name": self.name, "hash": self.hash, "target": options.target, "shared": variant.scratch_bytes}
        return _Metadata(**options.public() | found | {"num_stages": variant.stages})

    @property
    def n_regs(self) -> int:
        """The registers of one GPU thread."""
        return self._resources[0]

    @property
    def n_spills(self) -> int:
        """The 32-bit words that one GPU thread spills."""
        return self._resources[1] // 4

    @functools.cached_property
    def _resources(self) -> tuple[int, int]:
        if (found := self._code.variant.resources()) is None:
            self._init_handles()
        return found or self._code.variant.resources() or (0, 0)

    def explain(self) -> "Explanation":
        """What the compiler did with each line of this GPU kernel, and why. Print it, or take its `html()`."""
        from .._explain import Explanation

        return Explanation([self._code], tilelang=False)

    def _init_handles(self) -> None:
        """Loads GPU code onto the current device now, instead of at its first launch."""
        from ..runtime._arguments import current_gpu

        # PyTorch unpickles a kernel with `run` cleared, and expects this to bring it back.
        vars(self).pop("run", None)
        if self._code.options.machine.backend == "cuda":
            self.function = self._code.variant.load(current_gpu())

    def __getitem__(self, grid: Sequence[int]) -> Callable[..., None]:
        def launch(*args: Any, stream: int | None = None) -> None:
            hooks = knobs.runtime.launch_enter_hook, knobs.runtime.launch_exit_hook
            self._launch(grid, stream, self.launch_metadata(grid, stream, *args), *hooks, args)

        return launch

    def run(
        self,
        x: int,
        y: int,
        z: int,
        stream: int | None,
        _function: Any,
        _packed: Any,
        metadata: Any,
        enter: Any,
        exit: Any,
        *args: Any,
    ) -> None:
        """Triton's lowest-level launch, which PyTorch calls."""
        self._launch((x, y, z), stream, metadata, enter, exit, args)

    def _launch(
        self, grid: Sequence[int], stream: int | None, metadata: Any, enter: Any, exit: Any, args: tuple[Any, ...]
    ) -> None:
        flatten = self._flatteners.get(len(args))
        if flatten is None:
            raise TypeError(f"{self.name}() takes {len(self._types)} arguments but {len(args)} were given")
        if enter:
            enter(metadata)
        self._code.kernel.launch(self._code.variant, grid, flatten(args), stream)
        if exit:
            exit(metadata)

    def launch_metadata(self, grid: Sequence[int], stream: int | None, *args: Any) -> "_LaunchMetadata | None":
        """What the launch hooks receive, if there are any."""
        if not knobs._has_launch_hooks:
            return None
        facts = {"name": self.name, "function": self.function, "stream": stream}
        if own_facts := self._jit_function.launch_metadata:
            facts |= own_facts(grid, self.metadata, dict(zip(self._types, args, strict=False)))
        return _LaunchMetadata(facts)

    @functools.cached_property
    def _flatteners(self) -> dict[int, Callable[[tuple[Any, ...]], tuple[Any, ...]]]:
        """By the number of arguments, which may be all of them or leave out the compile-time ones."""
        types = list(self._types.values())
        declared = [
            type for type, param in zip(types, self._jit_function.params, strict=True) if not param.is_constexpr
        ]
        run_time = [type for type in types if not isinstance(type, constexpr)]
        return {len(expected): _flattener(expected) for expected in (run_time, declared, types)}

    def __repr__(self) -> str:
        return f"<CompiledKernel {self.name} for {self._code.options.machine.backend}>"


class _Metadata(SimpleNamespace):
    def _asdict(self) -> dict[str, Any]:
        """Triton's metadata is a named tuple."""
        return dict(vars(self))


class _LaunchMetadata(dict[str, Any]):
    def get(self, *key_and_default: Any) -> Any:
        """With no key, everything, as Triton's hooks expect."""
        return super().get(*key_and_default) if key_and_default else self


def _flattener(types: Sequence[ArgumentType]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    plain = [position for position, type in enumerate(types) if isinstance(type, str)]
    if len(plain) > 1 and not any(isinstance(type, Group | Descriptor) for type in types):
        return operator.itemgetter(*plain)
    return functools.partial(_flatten, Group(tuple, tuple(types)))


def _flatten(types: Group, args: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(native_values(types, args))


def make_backend(target: GPUTarget) -> BaseBackend:
    return BaseBackend(target)


def compile(
    src: ASTSource, target: GPUTarget | None = None, options: Mapping[str, Any] | None = None
) -> CompiledKernel:
    """Compiles for `target`, which need not be present. The default is the current GPU, or else the CPU."""
    if not isinstance(src, ASTSource):
        raise TypeError("compile takes an ASTSource; kernelc does not read Triton's own IR")
    knobs.refresh_knobs()
    types, chosen = src._types(), parse_options({"debug": src.fn.debug, **(options or {})}, machine_for(target))
    kernel = build_kernel(src.fn, types, chosen, describe(types))
    examples = [bits for num, type in enumerate(types.values()) for bits in src._example_arguments(type, (num,))]
    compiled = CompiledKernel(src.fn, types, Code(kernel, kernel.variant(examples), chosen))
    compiled.src = src
    return compiled

"""What a jit function has built for one kind of call, and how the log and Triton's hooks hear of its compiles."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from .. import _native, knobs
from ..compiler._build import ArgumentType, Code, describe, spell
from ..compiler._options import Options
from ..compiler.compiler import CompiledKernel
from ..language import constexpr

if TYPE_CHECKING:
    from .jit import JITFunction


@dataclass(eq=False)
class Build:
    """One combination of types, constants, options and device. The native launcher calls it with each new variant."""

    function: "JITFunction"
    types: Mapping[str, ArgumentType]
    ones: Sequence[int]
    """The native positions of the integers that were compiled in as the constant 1."""
    passed_types: Mapping[str, ArgumentType]
    """`types`, but with those integers as they were passed."""
    passed_options: Mapping[str, Any]
    options: Options
    device: int
    kernel: "_native.Kernel"

    def __call__(self, variant: "_native.Variant") -> CompiledKernel:
        if knobs.compilation.log:
            self._log(variant)
        compiled = CompiledKernel(self.function, self.types, Code(self.kernel, variant, self.options))
        if hook := knobs.runtime.jit_post_compile_hook:
            from ._preloading import examples_of

            self.report(hook, examples_of(self.kernel.types, variant), is_warmup=False, was_cached=variant.was_cached)
        return compiled

    def report(self, hook: Any, arguments: Sequence[int], is_warmup: bool, was_cached: bool = False) -> Any:
        """Calls one of Triton's compile hooks about the variant for these native arguments."""
        from ._preloading import serialize_specialization_data

        function, data = self.function, serialize_specialization_data(self, arguments)
        signature = {name: spell(type) for name, type in self.types.items()}
        constants = {(at,): type.value for at, type in enumerate(self.types.values()) if isinstance(type, constexpr)}
        key = data or str((signature, constants))
        facts = {"key": key, "signature": signature, "constants": constants, "device": self.device}
        return hook(
            key=key,
            repr=f"{function.__qualname__}({', '.join(f'{name}: {type}' for name, type in signature.items())})",
            fn=SimpleNamespace(module=function.module, name=function.__qualname__, jit_function=function),
            compile=facts | self.options.public() | {"specialization_data": data, "is_warmup": is_warmup},
            is_manual_warmup=is_warmup,
            already_compiled=was_cached,
        )

    def _log(self, variant: "_native.Variant") -> None:
        """Says what sets a new variant apart from the function's previous one."""
        function, facts = self.function, describe(self.types)
        for name, (divisor, is_one, at_most) in zip(self.kernel.param_names, variant.assumptions, strict=True):
            known = [
                facts.get(name),
                is_one and "= 1",
                divisor > 1 and f"divisible by {divisor}",
                at_most and f"<= {at_most}",
            ]
            facts[name] = " ".join(map(str, filter(None, known)))
        facts |= vars(self.options) | {"source": function.cache_key[:8]}
        previous, vars(function)["_logged"] = vars(function).get("_logged"), facts
        changes = [
            f"{name}: {previous.get(name)} -> {fact}"
            for name, fact in facts.items()
            if previous and previous.get(name) != fact
        ]
        action = "loaded from the disk cache" if variant.was_cached else "compiled"
        reason = "first use" if previous is None else "; ".join(changes) or "a variable that it reads was rebound"
        print(f"kernelc: {function.__name__} {action} ({reason})", file=sys.stderr)

"""From a jit function and the types of its arguments to a native kernel."""

import functools
import sys
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _native, knobs
from ..language import constexpr
from ..language._blocks import tensor_descriptor_argument
from ..language._compile import build_function
from ..language._types import parse_type
from ._options import Options

if TYPE_CHECKING:
    from ..runtime.jit import JITFunction


class Descriptor(NamedTuple):
    """The type of a host `TensorDescriptor` argument."""

    element: str
    block_shape: tuple[int, ...]
    padding: str


class Group(NamedTuple):
    """The type of a tuple argument, which may be a named one."""

    kind: type
    members: tuple["ArgumentType", ...]


ArgumentType = str | constexpr | Descriptor | Group
"""A string is the type of a run-time scalar or pointer, such as `*fp32`."""


def _for_front_end(type: ArgumentType) -> Any:
    if isinstance(type, Group):
        members = map(_for_front_end, type.members)
        return type.kind._make(members) if hasattr(type.kind, "_make") else tuple(members)
    if isinstance(type, Descriptor):
        return tensor_descriptor_argument(parse_type(type.element), type.block_shape, type.padding)
    return parse_type(type) if isinstance(type, str) else type


def native_types(type: ArgumentType) -> Iterator[str]:
    """The types of the native parameters that an argument becomes."""
    if isinstance(type, Group):
        for member in type.members:
            yield from native_types(member)
    elif isinstance(type, Descriptor):
        rank = len(type.block_shape)
        yield from (f"*{type.element}", *["i32"] * rank, *["i64"] * (rank - 1))
    elif isinstance(type, str):
        yield type


def native_values(type: ArgumentType, value: Any) -> Iterator[Any]:
    """A value for each of `native_types`."""
    if isinstance(type, Group):
        for member, part in zip(type.members, value, strict=True):
            yield from native_values(member, part)
    elif isinstance(type, Descriptor):
        if tuple(value.block_shape) != type.block_shape or value.padding != type.padding or value.strides[-1] != 1:
            raise ValueError(f"the kernel was compiled for another descriptor: {type}")
        yield from (value.base, *value.shape, *value.strides[:-1])
    elif isinstance(type, str):
        yield value


def spell(type: ArgumentType) -> Any:
    """As in one of Triton's signatures."""
    if isinstance(type, Group):
        return tuple(map(spell, type.members))
    if isinstance(type, Descriptor):
        return f"tensordesc<{type.element}{list(type.block_shape)}>"
    return type if isinstance(type, str) else "constexpr"


@functools.cache
def _find_nvidia_packages() -> None:
    _native.add_package_directories([entry or "." for entry in sys.path if isinstance(entry, str)])


def describe(types: Mapping[str, ArgumentType]) -> dict[str, str]:
    """Each parameter's type or value, for the log."""
    return {name: repr(type.value) if isinstance(type, constexpr) else str(spell(type)) for name, type in types.items()}


def build_kernel(
    function: "JITFunction",
    types: Mapping[str, ArgumentType],
    options: Options,
    subject: Mapping[str, str] | None = None,
) -> "_native.Kernel":
    ir = build_function(function, {name: _for_front_end(type) for name, type in types.items()}, options)
    params = [(type, param._specialize) for param in function.params for type in native_types(types[param.name])]
    native, specialize = [type for type, _ in params], [how for _, how in params]
    constants = {name: type.value for name, type in types.items() if isinstance(type, constexpr)}
    specialization = SimpleNamespace(signature={name: spell(type) for name, type in types.items()}, constants=constants)
    return _kernel(ir, native, specialize, options, function.repr(specialization), subject)


def _kernel(
    ir: Any,
    native: list[str],
    specialize: list[str],
    options: Options,
    name: str | None = None,
    subject: Mapping[str, str] | None = None,
) -> "_native.Kernel":
    """With a `subject`, which describes its parameters, its variants appear in the log of compiles."""
    log = None
    if subject is not None and knobs.compilation.log:
        log = ", ".join(f"{param}: {fact}" for param, fact in subject.items())
    _find_nvidia_packages()
    cache = None if knobs.compilation.always_compile else knobs.cache._open()
    return _native.Kernel(ir, native, specialize, options, cache, knobs.cache.only, name, log)


def example_argument(divisor: int, is_one: bool = False, at_most: int | None = None) -> int:
    """A native argument of which this much can be said, and no more."""
    return 1 if is_one else divisor * ((at_most or 1 << 30) // divisor - 1 | 1)


class Code:
    """A variant and its kernel. It pickles as tile IR, and comes back through the disk cache when it is next used."""

    def __init__(self, kernel: "_native.Kernel", variant: "_native.Variant", options: Options) -> None:
        self.kernel, self.variant, self.options = kernel, variant, options

    def __getstate__(self) -> dict[str, Any]:
        if "_recipe" not in vars(self):
            examples = [example_argument(*known) for known in self.variant.assumptions]
            self._recipe = self.kernel.source, self.kernel.types, self.kernel.specialize, examples
        return {"options": self.options, "_recipe": self._recipe}

    def __getattr__(self, name: str) -> Any:
        if name not in ("kernel", "variant"):
            raise AttributeError(name)
        source, types, specialize, examples = self._recipe
        kernel = _kernel(source, types, specialize, self.options)
        self.kernel, self.variant = kernel, kernel.variant(examples)
        return getattr(self, name)

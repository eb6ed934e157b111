"""`JITFunction.device_caches`: the kernels that the native launcher holds, as Triton presents them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _native
from ..backends.compiler import BaseBackend, GPUTarget
from ..compiler._options import HOST, machine_of
from ..compiler.compiler import CompiledKernel
from ..language import constexpr
from ..language._dependencies import fingerprint
from ..tools.tensor_descriptor import TensorDescriptor
from ._arguments import Passing, default_device, passing, read_tensor

if TYPE_CHECKING:
    from .jit import JITFunction

#: No access gains from a larger divisor.
_ALIGNMENT = 16


class _Kernels(Mapping[str, CompiledKernel]):
    """The compiled kernels of one device, by their `hash`."""

    def __init__(self, function: "JITFunction", device: int) -> None:
        self._programs, self._device = function._binder.programs, device

    def _own(self) -> dict[bytes, "_native.Program"]:
        programs = list(self._programs.items())
        return {key: it for key, it in programs if not isinstance(it, bool) and it.wrap.device == self._device}

    def _by_hash(self) -> dict[str, CompiledKernel]:
        return {kernel.hash: kernel for program in self._own().values() for kernel in list(program.compiled.values())}

    def __getitem__(self, hash: str) -> CompiledKernel:
        return self._by_hash()[hash]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_hash())

    def __len__(self) -> int:
        return len(self._by_hash())

    def clear(self) -> None:
        for key in self._own():
            self._programs.pop(key, None)


class _DeviceCache(NamedTuple):
    kernel_cache: _Kernels
    kernel_key_cache: dict[Any, str]
    target: GPUTarget
    backend: BaseBackend
    binder: Callable[..., tuple[dict[str, Any], list[Any], dict[str, Any]]]


class DeviceCaches(Mapping[int | str, _DeviceCache]):
    """By a GPU's index, or `"cpu"`. Where there is no GPU, the driver calls the CPU 0, and so that is the CPU too."""

    def __init__(self, function: "JITFunction") -> None:
        self._function = function

    def __getitem__(self, device: int | str) -> _DeviceCache:
        if device != "cpu" and not isinstance(device, int):
            raise KeyError(device)
        number = HOST if isinstance(device, str) or default_device() == HOST else device
        target = machine_of(number).target
        return _DeviceCache(_Kernels(self._function, number), {}, target, BaseBackend(target), self._bind)

    def __iter__(self) -> Iterator[int | str]:
        programs = list(self._function._binder.programs.values())
        devices = sorted({program.wrap.device for program in programs if not isinstance(program, bool)})
        return ("cpu" if device == HOST else device for device in devices)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def clear(self) -> None:
        self._function._binder.programs.clear()

    def _bind(self, *args: Any, **kwargs: Any) -> tuple[dict[str, Any], list[Any], dict[str, Any]]:
        """The arguments by name, a class for each, and the options."""
        function = self._function
        options = {name: kwargs.pop(name) for name in list(kwargs) if name not in function.arg_names}
        bound = function.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        pairs = zip(function.params, bound.arguments.values(), strict=True)
        classes = [_class_of(constexpr(value) if param.is_constexpr else value) for param, value in pairs]
        return dict(bound.arguments), classes, options


def _class_of(value: Any) -> tuple[Any, Any]:
    if isinstance(value, tuple):
        return "tuple", tuple(map(_class_of, value))
    if isinstance(value, TensorDescriptor):
        return ("tensordesc", *value.block_shape, value.padding), _class_of((value.base, *value.shape, *value.strides))
    match Passing.CONSTANT if value is None else passing(type(value)):
        case Passing.CONSTANT | Passing.WRAPPED:
            return "constexpr", constexpr(value).value
        case Passing.BOOL:
            return "u1", None
        case Passing.FLOAT:
            return "fp32", None
        case Passing.INT:
            name = "i32" if -(1 << 31) <= value < 1 << 31 else "i64" if value < 1 << 63 else "u64"
            return name, "one" if value == 1 else math.gcd(value, _ALIGNMENT)
    address, element, *_ = read_tensor(value)
    return f"*{element}", math.gcd(address, _ALIGNMENT)


def compute_cache_key(kernel_key_cache: Any, specialization: Sequence[Any], options: Mapping[str, Any]) -> str:
    """Equal for two results of a `binder` whose calls have the same types, constants, alignments and options."""
    return fingerprint((tuple(specialization), sorted(options.items())))

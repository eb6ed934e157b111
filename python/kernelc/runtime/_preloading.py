"""Specialisation data: a call in JSON, with each argument reduced to what decides its code. `preload` repeats it.

Functions, classes and members of enumerations are stored by name, and are found again only in modules that are already
imported, so reading the data runs no code.
"""

import enum
import functools
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from .. import _native
from ..compiler._build import ArgumentType, Descriptor, Group, example_argument
from ..compiler._options import HOST
from ..language import constexpr, dtype
from ..language._constexpr import tuple_like
from ..language._types import parse_type
from ..tools.tensor_descriptor import TensorDescriptor
from ._arguments import current_gpu

if TYPE_CHECKING:
    from ._builds import Build
    from .jit import JITFunction

_FORMAT = 1
_PAGE = 4096
#: An integer argument gets one of these types by its size.
_LEAST = {"i64": 1 << 32, "u64": 1 << 63}


def examples_of(types: Sequence[str], variant: "_native.Variant") -> list[int]:
    """Native arguments that choose `variant`."""
    examples = []
    for type, (divisor, is_one, at_most) in zip(map(parse_type, types), variant.assumptions, strict=True):
        if element := getattr(type, "element_ty", None):
            divisor = max(divisor, element.itemsize)
        elif type.is_int() and type.int_bitwidth < 32:
            at_most = at_most or type.get_int_max_value()
        examples.append(example_argument(divisor, is_one, at_most))
    return examples


def serialize_specialization_data(build: "Build", arguments: Sequence[int]) -> str | None:
    """`None` if a compile-time value has no name by which another process could find it."""
    bits = list(arguments)
    for position in build.ones:
        bits.insert(position, 1)
    function, remaining = build.function, iter(bits)
    try:
        passed = {
            param.name: _argument(build.passed_types[param.name], remaining, bool(param.annotation_type))
            for param in function.params
        }
        options = {name: _constant(value) for name, value in build.passed_options.items() if name not in passed}
    except LookupError:
        return None
    device = "cpu" if build.device == HOST else "cuda"
    return json.dumps({"format": _FORMAT, "name": _name(function), "device": device, "arguments": passed | options})


def stored_call(function: "JITFunction", data: str) -> dict[str, Any]:
    """Keyword arguments with which `function` compiles as `data` describes. The tensors among them have no memory."""
    try:
        stored = json.loads(data)
        if stored["format"] != _FORMAT:
            raise ValueError(f"its format is {stored['format']}, and this kernelc reads format {_FORMAT}")
        if stored["name"] != _name(function):
            raise RuntimeError(f"the specialization data is for {stored['name']}, not {_name(function)}")
        device = SimpleNamespace(type=stored["device"], index=None if stored["device"] == "cpu" else current_gpu())
        return {name: _value(value, device) for name, value in stored["arguments"].items()}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"cannot read the specialization data: {error!r}") from None


def _argument(type: ArgumentType, bits: Iterator[int], is_annotated: bool = False) -> Any:
    if isinstance(type, constexpr):
        return {"constexpr": _constant(type.value)}
    if isinstance(type, Group):
        return _tuple(type.kind, [_argument(member, bits) for member in type.members])
    if isinstance(type, Descriptor):
        base, rank = _argument(f"*{type.element}", bits), len(type.block_shape)
        shape, strides = [next(bits) for _ in range(rank)], [next(bits) for _ in range(rank - 1)]
        return {"descriptor": base, "geometry": [shape, [*strides, 1], type.block_shape, type.padding]}
    value = next(bits)
    if type.startswith("*"):
        return {"tensor": type.lstrip("*k"), "address": _PAGE + value % _PAGE}
    scalar = parse_type(type)
    if scalar.is_floating() or scalar.is_bool():
        return 0.0 if scalar.is_floating() else bool(value)
    if value > scalar.get_int_max_value():
        return value - (1 << scalar.int_bitwidth)
    return value if is_annotated else value | _LEAST.get(type, 0)


def _tuple(kind: type, members: list[Any]) -> Any:
    return {"tuple": members, "class": _findable(kind) if hasattr(kind, "_fields") else None}


def _constant(value: Any) -> Any:
    if isinstance(value, constexpr):
        return {"constexpr": _constant(value.value)}
    if type(value) in (type(None), bool, int, float, str):
        return value
    if isinstance(value, list):
        return list(map(_constant, value))
    if isinstance(value, tuple):
        return _tuple(type(value), list(map(_constant, value)))
    if isinstance(value, Mapping):
        return {"dict": _constant(list(value.items()))}
    if isinstance(value, dtype) and not value.is_block():
        return {"dtype": value.mangle()}
    if isinstance(value, enum.Enum):
        return {"object": f"{_findable(type(value))}.{value.name}"}
    return {"object": _findable(value)}


def _value(stored: Any, device: Any) -> Any:
    match stored:
        case [*items]:
            return [_value(item, device) for item in items]
        case {"constexpr": value}:
            return constexpr(_value(value, device))
        case {"tuple": members, "class": kind}:
            return tuple_like(kind and _find(kind), _value(members, device))
        case {"dict": items}:
            return dict(_value(items, device))
        case {"dtype": name}:
            return parse_type(name)
        case {"object": name}:
            return _find(name)
        case {"tensor": element, "address": address}:
            return _Tensor(element, address, device)
        case {"descriptor": base, "geometry": geometry}:
            return TensorDescriptor(_value(base, device), *geometry)
        case {}:
            raise ValueError(f"no value is stored as {stored}")
    return stored


class _Tensor:
    def __init__(self, dtype: str, address: int, device: Any) -> None:
        self.dtype, self.device, self.data_ptr = dtype, device, lambda: address


def _name(value: Any) -> str:
    return f"{getattr(value, '__module__', None)}:{getattr(value, '__qualname__', None)}"


def _findable(value: Any) -> str:
    if _find(name := _name(value)) is not value:
        raise LookupError(f"{name} is another object")
    return name


def _find(name: str) -> Any:
    module, _, path = name.partition(":")
    try:
        return functools.reduce(getattr, path.split("."), sys.modules[module])
    except (KeyError, AttributeError):
        raise LookupError(f"no imported module has {name}") from None

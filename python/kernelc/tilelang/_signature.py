"""A traced function's parameters: what each takes, and the launch plan that checks and sizes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..runtime._tensors import type_name
from ._lower import Program, sizes_in
from ._plan import Plan
from ._trace.buffers import Buffer, row_major
from ._trace.dtypes import HANDLE, dtype
from ._trace.expressions import Size, Var
from ._trace.functions import PrimFunc
from ._trace.host import evaluate


def _storage(name: str, tensor: Any) -> tuple[list[int], list[int]]:
    if not hasattr(tensor, "shape") or not hasattr(tensor, "dtype"):
        raise TypeError(f"argument '{name}' must be a tensor, not {tensor.__class__.__name__}")
    shape = [int(size) for size in tensor.shape]
    if callable(getattr(tensor, "stride", None)):
        strides = list(tensor.stride())
    elif hasattr(tensor, "itemsize") and getattr(tensor, "strides", None) is not None:
        if any(stride % tensor.itemsize for stride in tensor.strides):
            raise ValueError(f"argument '{name}' has strides that are not whole elements")
        strides = [stride // tensor.itemsize for stride in tensor.strides]
    else:
        strides = list(row_major(shape))
    return shape, strides


def geometry(name: str, tensor: Any, type: dtype) -> tuple[list[int], list[int]]:
    """A tensor's shape and strides, in elements of `type`."""
    shape, strides = _storage(name, tensor)
    if shape:
        per_byte = max(8 // type.bits, 1)
        shape[-1] = shape[-1] * per_byte // type.lanes
        strides[:-1] = [stride * per_byte // type.lanes for stride in strides[:-1]]
    return shape, strides


def storage_names(wanted: dtype) -> tuple[str, ...]:
    """The dtypes of the tensors that may hold such elements."""
    packed = ("int8", "uint8") if wanted.is_int() else ("uint8", "int8")
    return {
        "float8_e4m3": ("float8_e4m3fn",),
        "tfloat32": ("float32",),
        "handle": ("int64", "uint64"),
        "bool": ("bool", "int8", "uint8"),
    }.get(wanted, (*packed, f"{wanted}_x2") if wanted.bits < 8 else (str(wanted),))


def checked_geometry(name: str, tensor: Any, wanted: dtype) -> tuple[list[int], list[int]]:
    """The shape and strides of a tensor's storage, which must be able to hold `wanted`."""
    found = _storage(name, tensor)
    if (held := str(tensor.dtype).rpartition(".")[2]) not in storage_names(wanted):
        raise TypeError(f"argument '{name}' must be a tensor of {wanted}, not of {held}")
    return found


def native_type(param: Buffer | Var) -> str:
    """The type of a kernel's parameter. Elements that have none are bytes."""
    type = param.dtype.scalar if isinstance(param, Buffer) else param.dtype
    name = "i64" if type is HANDLE else type_name({"float8_e4m3": "fp8e4nv", "tfloat32": "fp32"}.get(type, type))
    return f"*{name or 'u8'}" if isinstance(param, Buffer) else name or "u8"


def _caller_type(param: Buffer | Var) -> str:
    return "*void" if isinstance(param, Var) and param.dtype is HANDLE else native_type(param)


class Signature:
    """A call's parameters are the function's own, then its workspaces, then the sizes that its tensors give."""

    def __init__(self, function: PrimFunc, outputs: Sequence[int]) -> None:
        self._name = function.__name__
        self._params = [(name, param) for name, param in function._params.items() if param is not None]
        self._params += [(buffer.name or "workspace", buffer) for buffer in function._workspace]
        position = {id(param): at for at, (_, param) in enumerate(self._params)}
        buffers: list[Any] = [*(function.params[at] for at in outputs), *function._workspace]
        #: The outputs in order and then the workspaces, with their positions.
        self.allocated: list[tuple[int, Buffer]] = [(position[id(buffer)], buffer) for buffer in buffers]
        #: The arguments, as the native caller reads them.
        self.inputs: list[tuple[str, int, str | None, list[str] | None]] = []
        for name, param in (entry for at, entry in enumerate(function._params.items()) if at not in outputs):
            accepted = storage_names(param.dtype.scalar) if isinstance(param, Buffer) else None
            elements = None if accepted is None else [*filter(None, map(type_name, accepted))]
            type = None if param is None else _caller_type(param)
            self.inputs.append((name, position.get(id(param), 0), type, elements))

    def plan(self, program: Program) -> str:
        plan, allocated = Plan(self._name), dict(self.allocated)
        for at, (name, param) in enumerate(self._params):
            plan.add_param(name, param, _caller_type(param), "Allocated" if at in allocated else "Given")
        # C passes the sizes too, in the order that they first appear.
        for buffer in (param for _, param in self._params if isinstance(param, Buffer)):
            for extent in (*buffer.shape, *buffer.strides):
                for size in sorted(sizes_in(extent), key=str):
                    plan.position(size)
        for check in program.checks:
            plan.add_check(check.args[0], f"the arguments break an assertion: {check.text}", check.trace)
        for kernel in program.kernels:
            plan.add_step(kernel.params, kernel.grid)
        return plan.finish()


def value_of(size: Any, sizes: Mapping[Any, Any]) -> Any:
    """`sizes` has the symbolic sizes by name, and the scalar parameters by id."""

    def known(var: Var) -> Any:
        key = var.name if isinstance(var, Size) else id(var)
        if key not in sizes:
            raise ValueError(f"`{var}` is needed to launch the kernel, but no argument gives it a value")
        return sizes[key]

    try:
        return evaluate(size, known)
    except LookupError as error:
        raise ValueError(str(error)) from None

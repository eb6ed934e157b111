"""A traced function, compiled and callable."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _native, knobs
from ..compiler._build import Code, _kernel
from ..compiler._options import HOST, machine_of, parse_options
from ..compiler.compiler import _Stages
from ..errors import ExecutionError
from ..runtime._arguments import default_device, read_tensor
from ..runtime._tensors import type_name
from . import _signature
from ._lower import Program, lower
from ._trace.buffers import Buffer
from ._trace.dtypes import HANDLE, dtype
from ._trace.expressions import Size, Var
from ._trace.functions import PrimFunc
from .transform import PassConfigKey

if TYPE_CHECKING:
    from .._explain import Explanation
    from .profiler import Profiler

#: How many different calls a kernel remembers the checks of.
REMEMBERED_CALLS = 1024
_call_key = _native.call_key


class KernelParam(NamedTuple):
    """A parameter's element type and shape. A scalar's shape is None."""

    dtype: dtype
    shape: Sequence[Any] | None

    def torch_dtype(self) -> Any:
        return self.dtype.as_torch()


class _Step(NamedTuple):
    """One kernel's launch. `pick` takes its arguments from the call's, followed by the plan's own values."""

    launch: Callable[..., None]
    variant: Any
    grid: tuple[int, ...]
    pick: Callable[[Sequence[Any]], tuple[Any, ...]]


class _Plan(NamedTuple):
    """What a call does, once its arguments are known to be right."""

    allocations: Sequence[Callable[[], Any]]
    sizes: Sequence[int]
    #: The arguments that the native launcher cannot read as they are.
    conversions: Sequence[tuple[int, Callable[[Any], Any]]]
    steps: Sequence[_Step]


def picker(keys: Sequence[Any]) -> Callable[[Any], tuple[Any, ...]]:
    """A function that gives the tuple of these items of a list or dict."""
    return operator.itemgetter(*keys) if len(keys) > 1 else lambda items: tuple(items[key] for key in keys)


def _native_type(param: Buffer | Var) -> str:
    type = param.dtype
    name = "i64" if type is HANDLE else type_name({"float8_e4m3": "fp8e4nv", "tfloat32": "fp32"}.get(type, type))
    return f"*{name or 'u8'}" if isinstance(param, Buffer) else name or "u8"


def _address(value: Any) -> int:
    return 0 if value is None else value if isinstance(value, int) else read_tensor(value)[0]


def _as_bytes(tensor: Any) -> Any:
    return tensor.view(sys.modules["torch"].uint8 if hasattr(tensor, "data_ptr") else "uint8")


def _allocator(buffer: Buffer, sizes: Mapping[Any, Any], device: int, use_numpy: bool) -> Callable[[], Any]:
    shape, strides = _signature.allocation(buffer, sizes)
    if use_numpy and strides is None:
        import numpy

        return functools.partial(numpy.empty, shape, str(buffer.dtype))
    import torch

    options = {"dtype": buffer.dtype.as_torch(), "device": torch.device("cpu" if device == HOST else f"cuda:{device}")}
    if strides is None:
        return functools.partial(torch.empty, shape, **options)
    return functools.partial(torch.empty_strided, shape, strides, **options)


class JITKernel:
    """Call it with an argument for each parameter that is not an output. It runs where its tensors are."""

    def __init__(
        self,
        func: PrimFunc,
        out_idx: int | Sequence[int] | None = None,
        execution_backend: Any = None,
        target: Any = None,
        target_host: Any = None,
        verbose: Any = None,
        pass_configs: Mapping[str, Any] | None = None,
        compile_flags: Any = None,
    ) -> None:
        if not isinstance(func, PrimFunc):
            raise TypeError(f"a kernel is compiled from a T.prim_func, not from {func!r}")
        self.prim_func = func
        self.pass_configs = {**func.attrs["tilelang_pass_configs"], **(pass_configs or {})}
        names = list(func._params)
        chosen = func.attrs.get("tilelang_out_idx", out_idx)
        self.out_idx: list[int] = []
        for at in [] if chosen is None else [chosen] if isinstance(chosen, int) else chosen:
            if not -len(names) <= at < len(names) or not isinstance(func.params[at], Buffer):
                raise ValueError(f"out_idx {at} is not a tensor parameter of {func.__name__}({', '.join(names)})")
            self.out_idx.append(at % len(names))
        self._inputs = [name for at, name in enumerate(names) if at not in self.out_idx]
        self._allocated: list[Any] = [*(func.params[at] for at in self.out_idx), *func._workspace]
        self._on_host = str(target).split(" ")[0] in ("c", "llvm", "cpu")
        flags = "".join(compile_flags or ())
        self._fast_math = bool(self.pass_configs.get(PassConfigKey.TL_ENABLE_FAST_MATH)) or "use_fast_math" in flags
        self._lowered: dict[bool, Program] = {}
        self._compiled: dict[Any, list[Any]] = {}
        self._plans: dict[Any, _Plan] = {}
        self._latest: dict[Any, list[Code]] = {}
        #: What autotuning found.
        self.latency: float | None = None
        self.config: dict[str, Any] | None = None
        self.ref_latency: float | None = None
        knobs.refresh_knobs()
        self._lower()

    def _lower(self) -> Program:
        """The tile IR, which differs in checked mode."""
        check = knobs._mode.check
        if check not in self._lowered:
            self._lowered[check] = lower(self.prim_func, self._fast_math)
        return self._lowered[check]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            args = self._positional(args, kwargs)
        key = _call_key(args, None, False) or (knobs._mode, *map(self._facts, args))
        plan = self._plans.get(key)
        if plan is None:
            if len(self._plans) >= REMEMBERED_CALLS:
                self._plans.clear()
            plan = self._plans[key] = self._plan(args)
        allocations, sizes, conversions, steps = plan
        outputs = [allocate() for allocate in allocations] if allocations else []
        values = [*args, *outputs, *sizes]
        for at, convert in conversions:
            values[at] = convert(values[at])
        for launch, variant, grid, pick in steps:
            launch(variant, grid, pick(values), None)
        count = len(self.out_idx)
        return outputs[0] if count == 1 else outputs[:count] or None

    @staticmethod
    def _facts(argument: Any) -> Any:
        """Everything about an argument that a plan depends on."""
        if argument is None or isinstance(argument, int):
            return argument, type(argument)
        if not hasattr(argument, "shape"):
            return type(argument)
        stride = argument.stride() if hasattr(argument, "stride") else getattr(argument, "strides", None)
        value = argument.item() if not argument.shape and not hasattr(argument, "data_ptr") else None
        return tuple(argument.shape), stride, argument.dtype, str(getattr(argument, "device", "")), value

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        rest = self._inputs[len(args) :]
        if kwargs.keys() != set(rest):
            raise TypeError(f"{self.prim_func.__name__}() needs {rest} after its positional arguments, not {[*kwargs]}")
        return (*args, *(kwargs[name] for name in rest))

    def _default_device(self) -> int:
        return HOST if self._on_host else default_device()

    def _device_of(self, arguments: Mapping[str, Any]) -> int:
        """Pinned host memory may join a GPU's tensors; the native launcher checks that it is pinned."""
        tensors = {name: value for name, value in arguments.items() if hasattr(value, "shape")}
        devices = {}
        for name, tensor in tensors.items():
            param = self.prim_func._params[name]
            if isinstance(param, Buffer) or (param is not None and param.dtype is HANDLE):
                devices[name] = read_tensor(tensor if type_name(tensor.dtype) else _as_bytes(tensor))[2]
                if devices[name] is None:
                    raise ValueError(f"argument '{name}' has no memory, so nothing can be launched on it")
        return max(devices.values(), default=self._default_device())  # type: ignore[type-var, return-value]

    def _plan(self, args: Sequence[Any]) -> _Plan:
        function = self.prim_func
        if len(args) != len(self._inputs):
            wanted = f"{len(self._inputs)} arguments ({', '.join(self._inputs)})"
            raise TypeError(f"{function.__name__}() takes {wanted} but {len(args)} were given")
        arguments = dict(zip(self._inputs, args, strict=True))
        sizes = _signature.bind(function._params, arguments)
        for check in self._lower().checks:
            if not _signature.value_of(check.args[0], sizes):
                raise ExecutionError(f"the arguments break an assertion: {check.text}", check.trace)
        device = self._device_of(arguments)
        use_numpy = any(type(arg).__module__ == "numpy" and hasattr(arg, "shape") and arg.shape for arg in args)
        allocations = [_allocator(buffer, sizes, device, use_numpy) for buffer in self._allocated]
        params = [*(function._params[name] for name in self._inputs), *self._allocated]
        position = {id(param): at for at, param in enumerate(params)}
        conversions: dict[int, Callable[[Any], Any]] = {}
        extra: list[int] = []
        steps = []
        latest = []
        for kernel, (native, options) in zip(self._lower().kernels, self._programs(device), strict=True):
            bits = []
            for param in kernel.params:
                if id(param) not in position:
                    position[id(param)] = len(params) + len(extra)
                    extra.append(_signature.value_of(param, sizes))
                at = position[id(param)]
                if isinstance(param, Buffer):
                    if at < len(args) and args[at] is None:
                        raise TypeError(f"argument '{param.name}' must be a tensor, since the kernel uses it")
                    if _native_type(param) == "*u8" and param.dtype != "uint8":
                        conversions[at] = _as_bytes
                elif param.dtype is HANDLE:
                    conversions[at] = _address
                number = sizes.get(param.name if isinstance(param, Size) else id(param), 0)
                bits.append(0 if param.dtype.is_float() else int(number) & (1 << param.dtype.bits) - 1)
            grid = tuple(max(_signature.value_of(size, sizes), 0) for size in kernel.grid)
            latest.append(Code(native, native.variant(bits), options))
            positions = [position[id(param)] for param in kernel.params]
            steps.append(_Step(native.launch, latest[-1].variant, grid, picker(positions)))
        self._latest[knobs._mode] = latest
        return _Plan(allocations, extra, list(conversions.items()), steps)

    def _programs(self, device: int) -> list[Any]:
        """The native kernels for a device, with their options."""
        key = (knobs._mode, device)
        if key not in self._compiled:
            built = []
            for kernel in self._lower().kernels:
                warps = 1 << (-(-kernel.threads // 32) - 1).bit_length()
                options = parse_options({"num_warps": warps, "num_stages": 2}, machine_of(device))
                types = [_native_type(param) for param in kernel.params]
                built.append((_kernel(kernel.function, types, [], options), options))
            self._compiled[key] = built
        return self._compiled[key]

    def _variants(self) -> list[Code]:
        """The code of the latest new call; before any, that for aligned tensors on the default device."""
        if knobs._mode not in self._latest:
            built = self._programs(self._default_device())
            self._latest[knobs._mode] = [
                Code(native, native.variant([0] * len(native.types)), options) for native, options in built
            ]
        return self._latest[knobs._mode]

    @property
    def asm(self) -> list[Mapping[str, Any]]:
        """For each `T.Kernel`, the text or bytes of each stage of its compilation."""
        return [_Stages(code) for code in self._variants()]

    def explain(self) -> Explanation:
        """What the compiler did with each line of this GPU kernel, and why. Print it, or take its `html()`."""
        from .._explain import Explanation

        return Explanation(self._variants(), tilelang=True)

    def get_kernel_source(self, kernel_only: bool = True) -> str:
        """The generated code: PTX for a GPU, and assembly for a CPU."""
        return "\n".join(stages[next(s for s in ("ptx", "asm", "source") if s in stages)] for stages in self.asm)

    kernel_source = property(get_kernel_source)

    def show_source(self, which: str = "kernel") -> None:
        print(self.get_kernel_source())

    @property
    def params(self) -> list[KernelParam]:
        return [
            KernelParam(HANDLE if param is None else param.dtype, param.shape if isinstance(param, Buffer) else None)
            for param in self.prim_func.params
        ]

    def get_profiler(self, tensor_supply_type: Any = None) -> Profiler:
        from .profiler import Profiler

        return Profiler(self, tensor_supply_type)

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        return self.get_profiler().run_once(func)

    def get_tuner_result(self) -> dict[str, Any]:
        if self.config is None:
            raise ValueError("this kernel did not come from autotuning")
        return {"latency": self.latency, "config": self.config, "ref_latency": self.ref_latency}

    def __repr__(self) -> str:
        return f"<JITKernel {self.prim_func.__name__}({', '.join(self._inputs)})>"

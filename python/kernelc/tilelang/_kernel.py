"""A traced function, compiled and callable."""

from __future__ import annotations

import functools
import operator
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _native, knobs
from ..compiler._build import Code, _kernel
from ..compiler._options import HOST, Options, machine_of, parse_options
from ..compiler.compiler import _Stages
from ..runtime._arguments import default_device
from ..runtime._tensors import type_name
from ._lower import Program, lower
from ._signature import Signature, checked_geometry, native_type, storage_names
from ._trace.buffers import Buffer
from ._trace.dtypes import HANDLE, dtype
from ._trace.functions import PrimFunc
from .transform import PassConfigKey

if TYPE_CHECKING:
    from .._explain import Explanation
    from .profiler import Profiler

#: How many different calls a function remembers the kernels of.
REMEMBERED_CALLS = 1024
_call_key = _native.call_key


class KernelParam(NamedTuple):
    """A parameter's element type and shape. A scalar's shape is None."""

    dtype: dtype
    shape: Sequence[Any] | None

    def torch_dtype(self) -> Any:
        return self.dtype.as_torch()


def picker(keys: Sequence[Any]) -> Callable[[Any], tuple[Any, ...]]:
    """A function that gives the tuple of these items of a list or dict."""
    return operator.itemgetter(*keys) if len(keys) > 1 else lambda items: tuple(items[key] for key in keys)


def _allocator(buffer: Buffer, device: int, for_numpy: bool) -> Callable[..., Any]:
    """A function of the shape, and of the strides unless the buffer is contiguous."""
    is_contiguous = buffer.is_contiguous
    if for_numpy and is_contiguous:
        import numpy

        name = storage_names(buffer.dtype)[0]
        try:
            return functools.partial(numpy.empty, dtype=numpy.dtype(name))
        except TypeError:
            raise TypeError(f"NumPy has no {name} for an output until ml_dtypes is imported") from None
    import torch

    options = {"dtype": buffer.dtype.as_torch(), "device": torch.device("cpu" if device == HOST else f"cuda:{device}")}
    return functools.partial(torch.empty if is_contiguous else torch.empty_strided, **options)


def _fp_fusion(*flags: str | Iterable[str] | None) -> bool | None:
    """False if the last `--fmad` among these flags of nvcc's forbids fusing a multiply and an add."""
    text = " ".join(group if isinstance(group, str) else " ".join(group or ()) for group in flags)
    return False if re.findall(r"-fmad[= ]+(true|false)", text)[-1:] == ["false"] else None


class BaseKernelAdapter:
    """Finds a function's outputs. It has TileLang's names because libraries wrap that step to mend TileLang's."""

    def __init__(self, func: PrimFunc) -> None:
        self._func = func

    def _legalize_result_idx(self, result_idx: int | Iterable[int] | None) -> list[int]:
        func, count, positions = self._func, len(self._func.params), []
        for at in [] if result_idx is None else result_idx if isinstance(result_idx, Iterable) else [result_idx]:
            if not -count <= at < count or not isinstance(func.params[at], Buffer):
                names = ", ".join(func._params)
                raise ValueError(f"out_idx {at} is not a tensor parameter of {func.__name__}({names})")
            positions.append(int(at) % count)
        return positions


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
        if out_idx is not None and "tilelang_out_idx" in func.attrs:
            raise ValueError(f"{func.__name__} names its own outputs, so it takes no out_idx")
        self.out_idx = BaseKernelAdapter(func)._legalize_result_idx(func.attrs.get("tilelang_out_idx", out_idx))
        self._inputs = [name for at, name in enumerate(names) if at not in self.out_idx]
        self._signature = Signature(func, self.out_idx)
        self._caller = _native.Caller(func.__name__, self._signature.inputs)
        self._on_host = str(target).split(" ")[0] in ("c", "llvm", "cpu")
        flags = "".join(compile_flags or ())
        self._fast_math = bool(self.pass_configs.get(PassConfigKey.TL_ENABLE_FAST_MATH)) or "use_fast_math" in flags
        given = self.pass_configs.get(PassConfigKey.TL_DEVICE_COMPILE_FLAGS), func.attrs["tilelang_compile_flags"]
        self._fp_fusion = _fp_fusion(*given, compile_flags)
        self._lowered: dict[bool, Program] = {}
        self._compiled: dict[Any, list[Any]] = {}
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
            self._lowered[check] = lower(self.prim_func, self._fast_math, self._on_host)
        return self._lowered[check]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._caller.call(self, self._positional(args, kwargs) if kwargs else args)

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        rest = self._inputs[len(args) :]
        if kwargs.keys() != set(rest):
            raise TypeError(f"{self.prim_func.__name__}() needs {rest} after its positional arguments, not {[*kwargs]}")
        return (*args, *(kwargs[name] for name in rest))

    def _default_device(self) -> int:
        return HOST if self._on_host else default_device()

    def _read_tensor(self, name: str, value: Any) -> tuple[list[int], list[int]]:
        """The shape and strides of an argument that the native caller cannot read, or would refuse."""
        param = self.prim_func._params[name]
        assert isinstance(param, Buffer)
        return checked_geometry(name, value, param.dtype.scalar)

    @staticmethod
    def _readable(tensor: Any) -> Any:
        """The tensor, as bytes if the native caller has no type for its elements."""
        if not hasattr(tensor, "dtype") or type_name(tensor.dtype):
            return tensor
        return tensor.view(sys.modules["torch"].uint8 if hasattr(tensor, "data_ptr") else "uint8")

    def _plan(self) -> str:
        return self._signature.plan(self._lower())

    def _prepare(self, device: int, for_numpy: bool) -> _native.Prepared:
        """What the native caller needs for a device, under today's settings."""
        allocators = [
            (at, _allocator(buffer.as_passed(), device, for_numpy)) for at, buffer in self._signature.allocated
        ]
        kernels = [kernel for kernel, _ in self._programs(device)]
        return _native.Prepared(self._plan(), kernels, allocators, len(self.out_idx))

    def _kernels(self, options_for: Callable[..., Options]) -> list[tuple[_native.Kernel, Options]]:
        """The native kernels with their options. `options_for` takes those that the function itself chooses."""
        built = []
        subject = {
            name: f"{dtype}[{', '.join(map(str, shape))}]" if shape is not None else str(dtype)
            for name, (dtype, shape) in zip(self.prim_func._params, self.params, strict=True)
        }
        for kernel in self._lower().kernels:
            warps = 1 << (-(-kernel.threads // 32) - 1).bit_length()
            options = options_for(num_warps=warps, num_stages=2, enable_fp_fusion=self._fp_fusion)
            types = [native_type(param) for param in kernel.params]
            built.append((_kernel(kernel.function, types, [], options, subject=subject), options))
        return built

    def _programs(self, device: int) -> list[tuple[_native.Kernel, Options]]:
        key = (knobs._mode, device)
        if key not in self._compiled:
            self._compiled[key] = self._kernels(lambda **own: parse_options(own, machine_of(device)))
        return self._compiled[key]

    def _variants(self) -> list[Code]:
        """The code of the latest call; before any, that for aligned tensors on the default device."""
        device, variants = self._caller.latest() or (self._default_device(), None)
        return [
            Code(native, variants[at] if variants else native.variant([0] * len(native.types)), options)
            for at, (native, options) in enumerate(self._programs(device))
        ]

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
        passed = (param.as_passed() if isinstance(param, Buffer) else param for param in self.prim_func.params)
        return [
            KernelParam(HANDLE if param is None else param.dtype, param.shape if isinstance(param, Buffer) else None)
            for param in passed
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

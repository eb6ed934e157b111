"""`@jit`: a Python function that is compiled for its arguments and launched over a grid."""

import functools
import inspect
import re
from collections.abc import Callable, Collection, Mapping
from types import MethodType
from typing import Any, Generic, TypeVar, overload

from .. import _native, knobs
from ..compiler._build import ArgumentType, Descriptor, Group, build_kernel
from ..compiler._options import OPTION_NAMES, SHARED_NAMES, Options, machine_of, parse_options
from ..compiler._watch import watched
from ..errors import CompilationError
from ..language import constexpr, pointer_type
from ..language._source import ConstexprFunction, JITCallable, constexpr_function
from ..tools.tensor_descriptor import TensorDescriptor
from ._async_compile import active_mode
from ._builds import Build
from ._tensors import MockTensor, TensorWrapper, reinterpret, type_name

__all__ = [
    "ConstexprFunction",
    "JITCallable",
    "JITFunction",
    "KernelInterface",
    "KernelParam",
    "MockTensor",
    "TensorWrapper",
    "constexpr_function",
    "jit",
    "reinterpret",
]

T = TypeVar("T")

_Leaf = tuple[str, bool, int] | None
"""An argument or member of a tuple: its type, whether it is read-only, and its native position; or a constant."""


class KernelInterface(Generic[T]):
    """Anything that is launched as `kernel[grid](*args, **kwargs)`."""

    def run(self, *args: Any, **kwargs: Any) -> Any:
        """Takes `grid` and `warmup` by keyword, beside the kernel's arguments."""
        raise NotImplementedError(f"{type(self).__name__} must define run")

    def warmup(self, *args: Any, grid: Any = None, **kwargs: Any) -> Any:
        """Compiles without launching. A dtype may stand for a tensor."""
        return self.run(*map(MockTensor.wrap_dtype, args), grid=grid, warmup=True, **kwargs)

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return functools.partial(self.run, grid=grid, warmup=False)


class KernelParam:
    """One parameter of a jit function."""

    def __init__(
        self, num: int, param: inspect.Parameter, do_not_specialize: bool, do_not_specialize_on_alignment: bool
    ) -> None:
        self.num, self.name, self.default = num, param.name, param.default
        self.has_default = param.default is not param.empty
        self.do_not_specialize, self.do_not_specialize_on_alignment = do_not_specialize, do_not_specialize_on_alignment
        annotation = "" if param.annotation is param.empty else param.annotation
        self.annotation: str = annotation.__name__ if isinstance(annotation, type) else str(annotation)
        self.is_constexpr = "constexpr" in self.annotation
        self.is_const = not self.is_constexpr and bool(re.search(r"\bconst\b|^\*k", self.annotation))
        self.annotation_type = "" if self.is_constexpr else _annotated_type(annotation, self.annotation)

    @property
    def _specialize(self) -> str:
        return "never" if self.do_not_specialize else "on_one" if self.do_not_specialize_on_alignment else "fully"


def _annotated_type(annotation: Any, text: str) -> str:
    """The type that an annotation fixes, if any. A plain `int` fixes none, so that it widens rather than wraps."""
    if isinstance(annotation, pointer_type):
        text = f"*{annotation.element_ty}"
    elif found := re.fullmatch(r"(?:\w+\.)*pointer_type\((.*)\)|(?:const )?(.*)\*|\*k?(.*)", text):
        text = f"*{found[found.lastindex or 0]}"
    name = type_name(text.lstrip("*"))
    return "" if name is None else f"*{name}" if text.startswith("*") else name


class JITFunction(JITCallable, KernelInterface[T]):
    """A kernel, or a function that kernels call."""

    def __init__(
        self,
        fn: Callable[..., Any],
        version: Any = None,
        do_not_specialize: Collection[int | str] | None = None,
        do_not_specialize_on_alignment: Collection[int | str] | None = None,
        debug: bool | None = None,
        noinline: bool | None = None,
        repr: Callable[[Any], str] | None = None,
        launch_metadata: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(fn)
        self.module, self.version, self.debug, self.noinline = fn.__module__, version, debug, noinline
        self._repr, self.launch_metadata = repr, launch_metadata
        self.do_not_specialize = general = do_not_specialize or []
        self.do_not_specialize_on_alignment = unaligned = do_not_specialize_on_alignment or []
        self.params = [
            KernelParam(num, param, num in general or name in general, num in unaligned or name in unaligned)
            for num, (name, param) in enumerate(self.signature.parameters.items())
        ]
        self.arg_names = [param.name for param in self.params]
        self.constexprs = [param.num for param in self.params if param.is_constexpr]
        self.pre_run_hooks: list[Callable[..., Any]] = []

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        plain_run, bind = self._shortcut
        if knobs._has_hooks or self.pre_run_hooks or self.run != plain_run:
            return KernelInterface.__getitem__(self, grid)
        return bind(grid)

    def run(self, *args: Any, grid: Any, warmup: bool = False, **kwargs: Any) -> Any:
        for hook in self.pre_run_hooks:
            hook(*args, **kwargs)
        if not (warmup or knobs._has_hooks):
            return self._binder.launch(self, grid, args, kwargs)
        program, arguments = self._binder.prepare(self, args, kwargs)
        is_asked = knobs.runtime.jit_cache_hook and not program.is_ready(arguments)
        if is_asked and program.wrap.report(knobs.runtime.jit_cache_hook, arguments, warmup):
            return None
        if warmup:
            mode = active_mode.get()
            return mode._submit(program, arguments) if mode else program.compile(arguments)
        kernel = program.compile(arguments)
        given = dict(zip(self.arg_names, args, strict=False), **kwargs)
        values = {param.name: given.get(param.name, param.default) for param in self.params}
        kernel[grid(values) if callable(grid) else grid](*values.values())
        return kernel

    def preload(self, specialization_data: str) -> Any:
        """Compiles for the call that a compile hook described, in this process or an earlier one."""
        from ._preloading import stored_call

        return self.run(grid=None, warmup=True, **stored_call(self, specialization_data))

    @property
    def device_caches(self) -> Any:
        """`device_caches[device][0]` holds the compiled kernels of a device. Both can be cleared."""
        from ._device_caches import DeviceCaches

        return DeviceCaches(self)

    def is_gluon(self) -> bool:
        return False

    def add_pre_run_hook(self, hook: Callable[..., Any]) -> None:
        """Has `hook(*args, **kwargs)` called before every launch."""
        self.pre_run_hooks.append(hook)

    def repr(self, specialization: Any) -> str:
        """The compiled kernel's name, given its `signature` and `constants` by parameter name."""
        return self._repr(specialization) if self._repr else self.__name__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(
            f"{self.__name__} is a jit function: launch it as {self.__name__}[grid](...), or call it from a kernel"
        )

    def __repr__(self) -> str:
        return f"JITFunction({self.module}:{self.__qualname__})"

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("_binder", "_shortcut", "_syntax", "_logged")
        }

    @functools.cached_property
    def _binder(self) -> "_native.Binder":
        knobs.refresh_knobs()
        params = [(param.name, param.is_constexpr, param.annotation_type or None) for param in self.params]
        defaults = {param.name: param.default for param in self.params if param.has_default}
        return _native.Binder(self.__name__, params, defaults, OPTION_NAMES)

    @functools.cached_property
    def _shortcut(self) -> tuple[MethodType, Callable[[Any], Callable[..., Any]]]:
        """`run` as it is until someone wraps it, and the native function that stands in for it."""
        return MethodType(_plain_run, self), _native.launcher(self._binder, self)

    def _build(self, values: Mapping[str, Any], leaves: list[_Leaf], device: int) -> "_native.Program":
        """The native launcher calls this for arguments that it has no program for."""
        shared = [
            name
            for name in SHARED_NAMES
            if name in self.arg_names and self.params[self.arg_names.index(name)].is_constexpr
        ]
        given = {name: value for name, value in values.items() if name not in self.arg_names or name in shared}
        options = parse_options({"debug": self.debug} | given, machine_of(device))
        types, ones = self._types_of(values, leaves, fold_ones=False)
        passed_types = types
        try:
            kernel = build_kernel(self, types, options)
        except CompilationError:
            # Triton makes a constexpr of an integer argument that equals 1, and some kernels rely on that.
            types, ones = self._types_of(values, leaves, fold_ones=True)
            if not ones or (kernel := _build_if_possible(self, types, options)) is None:
                raise
        written = kernel.written_params() if any(leaf and leaf[1] for leaf in leaves) else []
        for _, read_only, position in filter(None, leaves):
            if read_only and written[index := position - sum(one < position for one in ones)]:
                raise ValueError(f"argument '{kernel.param_names[index]}' is read-only, but the kernel writes to it")
        build = Build(self, types, ones, passed_types, given, options, device, kernel)
        return _native.Program(kernel, ones, watched([self, *types.values()]), build)

    def _types_of(
        self, values: Mapping[str, Any], leaves: list[_Leaf], fold_ones: bool
    ) -> tuple[dict[str, ArgumentType], list[int]]:
        """Each parameter's type, and the native positions of the integers that were made constants."""
        remaining, ones = iter(leaves), []

        def type_of(value: Any, param: KernelParam) -> ArgumentType:
            if isinstance(value, tuple):
                return Group(type(value), tuple(type_of(member, param) for member in value))
            if (leaf := next(remaining)) is None:
                return constexpr(value)
            name, _, position = leaf
            if isinstance(value, TensorDescriptor):
                return Descriptor(name[1:], tuple(map(int, value.block_shape)), value.padding)
            if fold_ones and name == "i32" and value == 1 and not param.do_not_specialize:
                ones.append(position)
                return constexpr(1)
            return f"*k{name[1:]}" if param.is_const and name.startswith("*") else name

        return {
            param.name: constexpr(values[param.name]) if param.is_constexpr else type_of(values[param.name], param)
            for param in self.params
        }, ones


def _build_if_possible(function: JITFunction, types: Mapping[str, ArgumentType], options: Options) -> Any:
    try:
        return build_kernel(function, types, options)
    except CompilationError:
        return None


def __getattr__(name: str) -> Any:
    """Two of Triton's internals that inference servers reach for, and that most programs need not import."""
    if name == "compute_cache_key":
        from ._device_caches import compute_cache_key

        return compute_cache_key
    if name == "serialize_specialization_data":
        from ._preloading import serialize_specialization_data

        return serialize_specialization_data
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


_plain_run = JITFunction.run


@overload
def jit(fn: Callable[..., T]) -> JITFunction[T]: ...
@overload
def jit(
    *,
    version: Any = None,
    repr: Callable[[Any], str] | None = None,
    launch_metadata: Callable[..., Any] | None = None,
    do_not_specialize: Collection[int | str] | None = None,
    do_not_specialize_on_alignment: Collection[int | str] | None = None,
    debug: bool | None = None,
    noinline: bool | None = None,
) -> Callable[[Callable[..., T]], JITFunction[T]]: ...
def jit(
    fn: Callable[..., T] | None = None,
    *,
    version: Any = None,
    repr: Callable[[Any], str] | None = None,
    launch_metadata: Callable[..., Any] | None = None,
    do_not_specialize: Collection[int | str] | None = None,
    do_not_specialize_on_alignment: Collection[int | str] | None = None,
    debug: bool | None = None,
    noinline: bool | None = None,
) -> Any:
    """Makes a function a kernel."""

    def decorate(fn: Callable[..., T]) -> JITFunction[T]:
        if not callable(fn):
            raise TypeError(f"jit takes a function, not {fn!r}")
        return JITFunction(
            fn, version, do_not_specialize, do_not_specialize_on_alignment, debug, noinline, repr, launch_metadata
        )

    return decorate if fn is None else decorate(fn)

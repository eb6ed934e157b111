"""`tilelang.jit` and `tilelang.compile`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..errors import CompilationError, KernelError
from ._kernel import REMEMBERED_CALLS, JITKernel, _call_key, picker
from ._signature import geometry
from ._trace.buffers import Buffer
from ._trace.expressions import Size
from ._trace.functions import PrimFunc, Tracing, annotations_of, parameter
from ._trace.rewrite import rewritten

_ABSENT = inspect.Parameter.empty


def compile(func: PrimFunc, out_idx: int | Sequence[int] | None = None, *args: Any, **options: Any) -> JITKernel:
    """Compiles a traced function. `out_idx` names the parameters that a call allocates and returns."""
    return JITKernel(func, out_idx, *args, **options)


def par_compile(funcs: Iterable[PrimFunc], *args: Any, num_workers: Any = None, **options: Any) -> list[JITKernel]:
    return [compile(func, *args, **options) for func in funcs]


def frozen(value: Any) -> Any:
    """A key for a compile-time argument. Equal numbers of different types trace differently, so they differ."""
    kind = type(value)
    if kind is int or kind is str or value is None:
        return value
    if isinstance(value, list | tuple):
        return kind, *map(frozen, value)
    if isinstance(value, dict):
        return kind, *((frozen(key), frozen(item)) for key, item in value.items())
    if isinstance(value, Size):
        return kind, value.name, value.dtype
    if isinstance(value, Buffer):
        return kind, frozen(value.shape), frozen(value.strides), value.dtype
    if isinstance(value, float):
        return kind, value.hex()
    return kind, frozenset(value) if isinstance(value, set) else value


class _Template(NamedTuple):
    """What a kernel in the eager style is for one set of compile-time arguments."""

    #: For each `T.const`: the places where a tensor gives it, as a parameter, its type, 0 or 1 for an extent or a
    #: stride, and an axis.
    sources: dict[str, list[tuple[str, Any, int, int]]]
    kernels: dict[tuple[int, ...], JITKernel]


class JITImpl:
    """A function under `tilelang.jit`.

    A factory returns a `T.prim_func`, and calling it gives the kernel. A function in the eager style is the kernel's
    own body, and calling it launches that. Either is compiled once for each set of compile-time arguments.
    """

    def __init__(self, func: Any, options: Mapping[str, Any], around: Mapping[str, Any]) -> None:
        self._options = dict(options)
        if isinstance(traced := func, PrimFunc):
            func = lambda: traced  # noqa: E731
        self.func = func
        if not callable(func):
            raise TypeError(f"tilelang.jit takes a function or a T.prim_func, not {func!r}")
        functools.update_wrapper(self, func)
        self.signature = inspect.signature(func)
        self._annotations = annotations_of(func, around) if inspect.isfunction(func) else {}
        self._kernels: dict[Any, JITKernel] = {}
        #: For a call's key: its kernel, and in the eager style what picks the kernel's arguments from the call's.
        self._calls: dict[bytes | None, tuple[JITKernel, Any]] = {}
        self._templates: dict[Any, _Template] = {}
        self._variations: dict[Any, JITImpl] = {}
        self._defaults = {name: param.default for name, param in self.signature.parameters.items()}
        kinds = {param.kind for param in self.signature.parameters.values()}
        self._is_plain = kinds <= {inspect.Parameter.POSITIONAL_OR_KEYWORD}

    @functools.cached_property
    def _runtime_names(self) -> tuple[str, ...] | None:
        """The parameters that a launch takes, or None for a factory."""
        if not inspect.isfunction(self.func) or self.func.__name__ == "<lambda>":
            return None
        code = self.func.__code__
        if not {"Kernel", "const", "empty"} & {*code.co_names, *code.co_freevars} and "prim_func" in code.co_names:
            return None
        try:
            source = rewritten(code)
        except CompilationError:
            return None
        typed = {name for name, annotation in self._annotations.items() if parameter(name, annotation) is not None}
        has_tensor = any(isinstance(annotation, Buffer) for annotation in self._annotations.values())
        if not (source.launches or source.declared or has_tensor):
            return None
        return tuple(name for name in self._defaults if name in typed or name in source.declared)

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """A value for each parameter, `_ABSENT` where there is none; and the keywords that name no parameter."""
        if not self._is_plain:
            bound = self.signature.bind_partial(*args, **kwargs)
            bound.apply_defaults()
            return self._defaults | bound.arguments, {}
        if len(args) > len(self._defaults):
            raise TypeError(f"{self.func.__name__}() takes {len(self._defaults)} arguments but {len(args)} were given")
        values = dict(zip(self._defaults, args, strict=False))
        extra: dict[str, Any] = {}
        for name, value in kwargs.items():
            if name in values:
                raise TypeError(f"{self.func.__name__}() got multiple values for argument '{name}'")
            (values if name in self._defaults else extra)[name] = value
        return self._defaults | values, extra

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        key = _call_key(args, kwargs, True)
        if (known := self._calls.get(key)) is not None:
            kernel, pick = known
            return kernel if pick is None else kernel(*pick((*args, *kwargs.values())))
        names = self._runtime_names
        if names is None:
            kernel = self._from_factory(args, kwargs)
            self._remember(key, (*args, *kwargs.values()), kernel, None)
            return kernel
        values, extra = self._bind(args, kwargs)
        kernel = self._eager(values, extra)
        for name in names:
            if values[name] is _ABSENT:
                raise TypeError(f"{self.func.__name__}() is missing the argument '{name}'")
        given = [*list(values)[: len(args)], *kwargs]
        if self._is_plain and set(names) <= set(given):
            constants = [value for name, value in values.items() if name not in names]
            self._remember(key, constants, kernel, picker([given.index(name) for name in names]))
        return kernel(*(values[name] for name in names))

    def _remember(self, key: bytes | None, constants: Iterable[Any], kernel: JITKernel, pick: Any) -> None:
        """A key does not tell apart two tensors of one shape, which as compile-time arguments are different."""
        if key is not None and not any(hasattr(value, "__dlpack__") for value in constants):
            if len(self._calls) >= REMEMBERED_CALLS:
                self._calls.clear()
            self._calls[key] = kernel, pick

    def compile(self, *args: Any, **kwargs: Any) -> JITKernel:
        """The kernel, without launching it. In the eager style, keywords can give the sizes in place of tensors."""
        return (
            self._from_factory(args, kwargs) if self._runtime_names is None else self._eager(*self._bind(args, kwargs))
        )

    def get_tir(self, *args: Any, **kwargs: Any) -> PrimFunc:
        return self.func(*args, **kwargs) if self._runtime_names is None else self.compile(*args, **kwargs).prim_func

    def get_kernel_source(self, *args: Any, **kwargs: Any) -> str:
        return self.compile(*args, **kwargs).get_kernel_source()

    def par_compile(self, configs: Iterable[Any], num_workers: Any = None, ignore_error: bool = False) -> list[Any]:
        kernels: list[Any] = []
        for config in configs:
            kernels.append(None)
            with contextlib.suppress(*([KernelError] if ignore_error else [])):
                kernels[-1] = self.compile(**config) if isinstance(config, Mapping) else self.compile(*config)
        return kernels

    def _with(self, pass_configs: Mapping[str, Any]) -> JITImpl:
        """The same function under more settings."""
        merged = {**(self._options.get("pass_configs") or {}), **pass_configs}
        key = frozen(merged)
        if key not in self._variations:
            self._variations[key] = other = JITImpl(self.func, {**self._options, "pass_configs": merged}, {})
            other._annotations = self._annotations
        return self._variations[key]

    def _from_factory(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> JITKernel:
        values, extra = self._bind(args, kwargs)
        key = (*map(frozen, values.values()), frozen(extra))
        kernel = self._kernels.get(key)
        if kernel is None:
            kernel = self._kernels[key] = JITKernel(self.func(*args, **kwargs), **self._options)
        return kernel

    def _eager(self, values: dict[str, Any], extra: Mapping[str, Any]) -> JITKernel:
        names = self._runtime_names or ()
        key = tuple([value is None if name in names else frozen(value) for name, value in values.items()])
        template = self._templates.get(key)
        if template is None:
            template = self._templates[key] = self._template(values)
        if extra and (unknown := extra.keys() - template.sources.keys()):
            raise TypeError(f"{self.func.__name__}() has no parameter or T.const named {', '.join(sorted(unknown))}")
        sizes = tuple([self._size(name, places, values, extra) for name, places in template.sources.items()])
        kernel = template.kernels.get(sizes)
        if kernel is None:
            function = self._tracing(values, dict(zip(template.sources, sizes, strict=True))).finish()
            kernel = template.kernels[sizes] = JITKernel(function, **self._options)
        return kernel

    def _size(self, name: str, places: Sequence[Any], values: Mapping[str, Any], extra: Mapping[str, Any]) -> int:
        if name in extra:
            return operator.index(extra[name])
        for param, type, is_stride, axis in places:
            tensor = values[param]
            if isinstance(tensor, Buffer):
                return (tensor.shape, tensor.strides)[is_stride][axis]
            if tensor is not _ABSENT and tensor is not None:
                numbers = geometry(param, tensor, type)[is_stride]
                if axis >= len(numbers):
                    raise ValueError(f"argument '{param}' has too few axes: {len(numbers)}")
                return numbers[axis]
        if name in values and isinstance(values[name], int):
            return values[name]
        raise TypeError(f"{self.func.__name__}() needs `{name}`: pass a tensor of that extent, or {name}=...")

    def _tracing(self, values: Mapping[str, Any], constants: dict[str, Any]) -> Tracing:
        params = {name: parameter(name, self._annotations.get(name)) for name in self._runtime_names or ()}
        for name, value in values.items():
            if value is _ABSENT and name not in params:
                raise TypeError(f"{self.func.__name__}() is missing the argument '{name}'")
        return Tracing(self.func, values, params, constants)

    def _template(self, values: Mapping[str, Any]) -> _Template:
        """Traces with symbolic constants, as far as is needed to see where their values are."""
        constants: dict[str, Any] = {}
        params, failure = self._tracing(values, constants).parameters()
        sources: dict[str, list[tuple[str, Any, int, int]]] = {name: [] for name in constants}
        for is_stride in (0, 1):
            for name, param in params.items():
                if isinstance(param, Buffer):
                    for axis, size in enumerate((param.shape, param.strides)[is_stride]):
                        if isinstance(size, Size) and size.name in sources:
                            sources[size.name].append((name, param.dtype, is_stride, axis))
        # Plain Python may need a constant's value. If each has a source, the real trace can tell whether that was all.
        if failure is not None and not all(sources.values()):
            raise failure
        return _Template(sources, {})


def jit(func: Any = None, *, debug_root_path: Any = None, **options: Any) -> Any:
    """Makes a kernel of a factory, a `T.prim_func` or a body in the eager style. The options are `compile`'s."""
    inspect.signature(JITKernel).bind(None, **options)
    around = sys._getframe(1).f_locals
    return JITImpl(func, options, around) if func is not None else lambda function: JITImpl(function, options, around)

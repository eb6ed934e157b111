"""Choosing the fastest of a kernel's configurations."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from .. import knobs
from ..errors import AutotunerError, InternalError, NotCachedError, OutOfResources
from ..runtime._arguments import device_of
from ..runtime._stored_times import StoredTimes
from ..runtime._tensors import type_name
from ._jit import _ABSENT, JITImpl, frozen
from ._kernel import REMEMBERED_CALLS, JITKernel, _call_key
from .utils.tensor import TensorSupplyType

__all__ = ["AutoTuner", "AutotuneResult", "autotune", "set_autotune_inputs"]

Config = Mapping[str, Any]

_inputs: ContextVar[Sequence[Any] | None] = ContextVar("kernelc.tilelang.autotune_inputs", default=None)


@contextmanager
def set_autotune_inputs(*inputs: Any) -> Iterator[None]:
    """Has the kernels that are tuned inside it run on these arguments, and not on generated ones."""
    token = _inputs.set(inputs[0] if len(inputs) == 1 and isinstance(inputs[0], list | tuple) else inputs)
    try:
        yield
    finally:
        _inputs.reset(token)


@dataclass
class AutotuneResult:
    latency: float | None
    config: dict[str, Any]
    ref_latency: float | None
    kernel: JITKernel = field(repr=False)


@dataclass(frozen=True)
class _Trial:
    """How each configuration is checked and timed."""

    warmup: float = 25
    rep: float = 100
    supply_type: TensorSupplyType = TensorSupplyType.Auto
    ref_prog: Callable[..., Any] | None = None
    supply_prog: Callable[..., Any] | None = None
    rtol: float = 1e-2
    atol: float = 1e-2
    max_mismatched_ratio: float = 0.01
    skip_check: bool = False
    manual_check_prog: Callable[..., Any] | None = None

    def updated(self, options: Mapping[str, Any]) -> _Trial:
        """TileLang's other options steer its own tuner's timeouts, caches and workers."""
        return replace(self, **{name: value for name, value in options.items() if name in vars(self)})

    def inputs(self, kernel: JITKernel, given: Sequence[Any] | None) -> Sequence[Any]:
        profiler = kernel.get_profiler(self.supply_type)
        if (captured := _inputs.get()) is not None or (self.supply_prog is None and given is not None):
            # A kernel may update its arguments, and the trials must leave the caller's as they are.
            return [_copy(value) for value in (given or () if captured is None else captured)]
        return self.supply_prog(profiler._get_params()) if self.supply_prog else profiler._get_inputs()

    def check(self, kernel: JITKernel, inputs: Sequence[Any]) -> None:
        profiler = kernel.get_profiler(self.supply_type)
        if self.ref_prog is None or self.skip_check:
            return
        if self.manual_check_prog is not None:
            profiler.manual_assert_close(self.ref_prog, inputs, self.manual_check_prog)
        else:
            profiler.assert_allclose(self.ref_prog, inputs, self.atol, self.rtol, self.max_mismatched_ratio)


def _copy(value: Any) -> Any:
    if hasattr(value, "new_empty_strided"):
        return value if 0 in value.stride() else value.new_empty_strided(value.shape, value.stride()).copy_(value)
    return value.copy() if hasattr(value, "copy") else value


def _compiled(build: Callable[[Config], JITKernel], config: Config) -> JITKernel | Exception:
    try:
        kernel = build(config)
        kernel._variants()
    except (InternalError, NotCachedError):
        raise
    except Exception as error:
        # A factory may refuse a configuration in any way. If all are refused, the first reason is raised.
        return error
    return kernel


def _outline(value: Any) -> Any:
    return (tuple(map(int, value.shape)), str(value.dtype)) if hasattr(value, "__dlpack__") else value


def _problem(function: JITImpl, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """What is being tuned, in the user's own terms."""
    try:
        source = inspect.getsource(function.func)
    except (OSError, TypeError):
        source = function.func.__name__
    return source, [*map(_outline, args)], {name: _outline(value) for name, value in kwargs.items()}


def _latency(problem: Any, kernel: JITKernel, config: Config, inputs: Sequence[Any], trial: _Trial) -> float:
    """A time that an earlier process measured, if that was of the same kernel on arguments of the same shapes."""
    problem, code = ("tilelang", problem, [*map(_outline, inputs)]), [it.variant.key for it in kernel._variants()]
    device = device_of(value for value in inputs if type_name(getattr(value, "dtype", "")))
    times = StoredTimes(device, problem, code) if knobs.autotuning.cache else None
    if times and (stored := times.load(config)):
        return stored[0]
    if knobs.cache.only:
        raise NotCachedError(f"{kernel.prim_func.__name__} has not been tuned, and tuning is turned off")
    latency = kernel.get_profiler().do_bench(warmup=trial.warmup, rep=trial.rep, input_tensors=inputs)
    if times:
        times.store(config, [latency])
    return latency


def _tune(
    function: JITImpl,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    configs: Sequence[Config],
    trial: _Trial,
    given: Sequence[Any] | None = None,
) -> AutotuneResult:
    """A configuration that does not compile, or that the reference disagrees with, is passed over."""
    if not configs:
        raise ValueError("there is no configuration to try")
    build, problem = functools.partial(_compile, function, args, kwargs), _problem(function, args, kwargs)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        kernels = list(pool.map(functools.partial(_compiled, build), configs))
    latest: dict[str, Sequence[Any]] = {}

    def inputs(kernel: JITKernel) -> Sequence[Any]:
        if (shapes := repr(kernel.params)) not in latest:
            latest.clear()
            latest[shapes] = trial.inputs(kernel, given)
        return latest[shapes]

    failures: list[tuple[Config, Exception]] = []
    timed: list[tuple[float, Config, JITKernel]] = []
    for config, kernel in zip(configs, kernels, strict=True):
        if isinstance(kernel, Exception):
            failures.append((config, kernel))
            continue
        try:
            timed.append((_latency(problem, kernel, config, inputs(kernel), trial), config, kernel))
        except OutOfResources as error:
            failures.append((config, error))
    for latency, config, kernel in sorted(timed, key=lambda entry: entry[0]):
        if trial.ref_prog is not None:
            # Timing may have changed the arguments.
            latest.clear()
            try:
                trial.check(kernel, inputs(kernel))
            except AssertionError as error:
                failures.append((config, error))
                continue
            kernel.ref_latency = kernel.get_profiler().do_bench(
                trial.ref_prog, trial.warmup, trial.rep, input_tensors=inputs(kernel)
            )
        kernel.latency, kernel.config = latency, dict(config)
        return AutotuneResult(latency, dict(config), kernel.ref_latency, kernel)
    config, cause = failures[0]
    raise AutotunerError(f"all {len(failures)} configurations failed; the first, {config}, with: {cause}") from cause


def _facts(argument: Any) -> Any:
    """Everything about a run-time argument that its best configuration may depend on."""
    if argument is None or isinstance(argument, int):
        return argument, type(argument)
    if not hasattr(argument, "shape"):
        return type(argument)
    stride = argument.stride() if hasattr(argument, "stride") else getattr(argument, "strides", None)
    value = argument.item() if not argument.shape and not hasattr(argument, "data_ptr") else None
    return tuple(argument.shape), stride, argument.dtype, str(getattr(argument, "device", "")), value


def _configured(function: JITImpl, config: Config) -> tuple[JITImpl, dict[str, Any]]:
    """The function under a configuration's pass settings, and the rest of that configuration."""
    arguments = dict(config)
    settings = arguments.pop("pass_configs", None)
    return function._with(settings) if settings else function, arguments


def _compile(function: JITImpl, args: Sequence[Any], kwargs: Mapping[str, Any], config: Config) -> JITKernel:
    function, arguments = _configured(function, config)
    return function.compile(*args, **kwargs, **arguments)


class AutoTuner:
    """Tunes a factory, which takes a configuration as keywords and returns a `T.prim_func`."""

    def __init__(self, fn: Callable[..., Any], configs: Any) -> None:
        self.fn, self.configs = fn, configs
        self._options: dict[str, Any] = {}
        self._trial = _Trial()

    @classmethod
    def from_kernel(cls, kernel: Callable[..., Any], configs: Any) -> AutoTuner:
        return cls(kernel, configs)

    def set_compile_args(self, out_idx: Any = None, **options: Any) -> AutoTuner:
        self._options = {"out_idx": out_idx, **options}
        return self

    def set_profile_args(self, **options: Any) -> AutoTuner:
        self._trial = self._trial.updated(options)
        return self

    def run(self, warmup: float = 25, rep: float = 100, timeout: Any = None, **hints: Any) -> AutotuneResult:
        function = self.fn if isinstance(self.fn, JITImpl) else JITImpl(self.fn, self._options, {})
        configs = list(self.configs() if callable(self.configs) else self.configs)
        return _tune(function, (), {}, configs, replace(self._trial, warmup=warmup, rep=rep))

    __call__ = run


class _Tuned:
    """A jit function that takes its remaining compile-time arguments from the best configuration."""

    def __init__(self, function: JITImpl, configs: Any, options: Mapping[str, Any]) -> None:
        if not isinstance(function, JITImpl):
            raise TypeError("tilelang.autotune goes above tilelang.jit")
        functools.update_wrapper(self, function.func)
        self.jit_impl, self.configs, self._trial = function, configs, _Trial().updated(options)
        self._unkeyed = set(options.get("do_not_specialize") or ())
        self._chosen: dict[Any, Config] = {}
        self._calls: dict[bytes | None, tuple[JITImpl, dict[str, Any]]] = {}

    def _config(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Config:
        function = self.jit_impl
        values, extra = function._bind(args, kwargs)
        names = function._runtime_names or ()
        key = tuple(
            (name, _facts(value) if name in names or hasattr(value, "data_ptr") else frozen(value))
            for name, value in (values | extra).items()
            if name not in self._unkeyed
        )
        if key not in self._chosen:
            configs = list(self.configs(*args, **kwargs) if callable(self.configs) else self.configs)
            given = {*kwargs, *list(values)[: len(args)]}
            # A caller that sets a tunable argument has chosen the configuration.
            if any(name in given for config in configs for name in config):
                self._chosen[key] = {}
            else:
                tensors = [values[name] for name in names]
                inputs = tensors if tensors and not any(value is _ABSENT for value in tensors) else None
                self._chosen[key] = _tune(function, args, kwargs, configs, self._trial, inputs).config
        return self._chosen[key]

    def compile(self, *args: Any, **kwargs: Any) -> JITKernel:
        return _compile(self.jit_impl, args, kwargs, self._config(args, kwargs))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        key = _call_key(args, kwargs, True)
        if (known := self._calls.get(key)) is None:
            known = _configured(self.jit_impl, self._config(args, kwargs))
            if len(self._calls) >= REMEMBERED_CALLS:
                self._calls.clear()
            if key is not None:
                self._calls[key] = known
        return known[0](*args, **kwargs, **known[1])


def autotune(*, configs: Any, **options: Any) -> Callable[[JITImpl], Any]:
    """Tries each of `configs`, which are dicts of a jit function's arguments, the first time that it is called."""
    return lambda function: _Tuned(function, configs, options)

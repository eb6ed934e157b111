"""`@autotune` and `@heuristics`: choosing a kernel's constexpr arguments by measurement or by rule."""

import functools
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .. import knobs
from ..compiler._options import HOST, SHARED_NAMES, machine_of
from ..errors import AutotunerError, CompileTimeAssertionFailure, NotCachedError, OutOfResources, PTXASError
from . import _timing
from ._arguments import device_of
from ._async_compile import AsyncCompileMode, FutureKernel
from ._config import Config
from ._stored_times import StoredTimes
from ._tensors import MockTensor
from .jit import JITFunction, KernelInterface

__all__ = ["Autotuner", "Config", "Heuristics", "OutOfResources", "PTXASError", "autotune", "heuristics"]

_DISQUALIFYING = (OutOfResources, CompileTimeAssertionFailure, PTXASError)
_QUANTILES = (0.5, 0.2, 0.8)
_FAILED = [math.inf] * len(_QUANTILES)
_WARMUP_MS, _MEASURE_MS = 5, 30

_dtype_text = functools.cache(str)


class Autotuner(KernelInterface):
    """Times each configuration the first time that a key is seen, and launches the fastest from then on."""

    def __init__(
        self,
        fn: Any,
        arg_names: Sequence[str],
        configs: Sequence[Config],
        key: Sequence[str],
        reset_to_zero: Sequence[str] | None = None,
        restore_value: Sequence[str] | None = None,
        pre_hook: Callable[..., Any] | None = None,
        post_hook: Callable[..., Any] | None = None,
        prune_configs_by: Mapping[str, Any] | None = None,
        warmup: float | None = None,
        rep: float | None = None,
        use_cuda_graph: bool = False,
        do_bench: Callable[..., Any] | None = None,
        cache_results: bool = False,
    ) -> None:
        self.fn, self.arg_names, self.keys = fn, arg_names, key
        self.configs = configs or [Config({})]
        self.cache: dict[tuple[Any, ...], Config] = {}
        self.cache_results = cache_results or knobs.autotuning.cache
        self.reset_to_zero, self.restore_value = list(reset_to_zero or ()), list(restore_value or ())
        self.restore_copies: dict[str, Any] = {}
        self.pre_hook, self.user_defined_pre_hook = pre_hook or self._save_and_reset, pre_hook is not None
        self.post_hook, self.user_defined_post_hook = post_hook or self._restore, post_hook is not None
        pruning = prune_configs_by or {}
        self.early_config_prune, self.perf_model = pruning.get("early_config_prune"), pruning.get("perf_model")
        self.configs_top_k = pruning.get("top_k", 1.0)
        self.num_warmups, self.num_reps, self.use_cuda_graph, self._do_bench = warmup, rep, use_cuda_graph, do_bench
        self.nargs: dict[str, Any] = {}
        self._tuning = threading.RLock()
        self._device = HOST
        self.base_fn = fn
        while hasattr(self.base_fn, "fn"):
            self.base_fn = self.base_fn.fn

    def run(self, *args: Any, **kwargs: Any) -> Any:
        config = self.configs[0]
        if len(self.configs) > 1:
            key = self._key(args, kwargs)
            if kwargs.get("warmup") and key not in self.cache:
                return self.warmup(*args, **kwargs)[0]
            config = self.cache.get(key) or self._tune(key, args, kwargs)
        self.best_config = config
        chosen = config.all_kwargs()
        if config.pre_hook is not None:
            config.pre_hook(dict(zip(self.arg_names, args, strict=False)) | kwargs | chosen)
        return self.fn.run(*args, **self._merge(kwargs, config, chosen))

    def warmup(self, *args: Any, grid: Any = None, **kwargs: Any) -> list[Any]:
        """Compiles, in parallel, every configuration that survives pruning, and gives those that can run."""
        args = tuple(map(MockTensor.wrap_dtype, args))
        with self._tuning:
            self.nargs = dict(zip(self.arg_names, args, strict=False))
            try:
                outcomes = self._compile(self.prune_configs(kwargs), args, kwargs | {"grid": grid})
            finally:
                self.nargs = {}
        compiled = [outcome for outcome in outcomes if not self._fails(outcome)]
        if not compiled:
            raise outcomes[0]
        return compiled

    def prune_configs(self, kwargs: Mapping[str, Any]) -> list[Config]:
        configs = list(self.configs)
        if self.early_config_prune:
            configs = list(self.early_config_prune(self.configs, self.nargs, **kwargs))
            if not configs:
                raise AutotunerError("early_config_prune left no configuration")
        if model := self.perf_model:
            count = self.configs_top_k
            if isinstance(count, float) and count <= 1:
                count = int(len(self.configs) * count)
            if not isinstance(count, int):
                raise TypeError(f"top_k must be an integer, or a fraction up to 1.0, not {count!r}")
            if len(configs) > count:
                configs.sort(key=lambda config: model(**self.nargs, **self._merge(kwargs, config, config.all_kwargs())))
                del configs[max(count, 1) :]
        return configs

    def do_bench(self, call: Callable[[], Any], quantiles: Sequence[float]) -> Any:
        if self._do_bench is not None:
            return self._do_bench(call, quantiles=quantiles)
        if self.use_cuda_graph and self._device != HOST:
            from ..testing import do_bench_cudagraph

            return do_bench_cudagraph(call, rep=self.num_reps or _MEASURE_MS, quantiles=quantiles)
        times = _timing.sample(call, self._device, self.num_warmups or _WARMUP_MS, self.num_reps or _MEASURE_MS)
        return _timing.summarize(times, quantiles, "all")

    def _key(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        """Triton's key, which subclasses recompute, with a mark for tensors that are not on a GPU."""
        key, positional, on_gpu = [], self.arg_names[: len(args)], False
        for name in self.keys:
            if name in positional:
                key.append(args[positional.index(name)])
            elif name in kwargs and name in self.arg_names:
                key.append(kwargs[name])
        for value in (*args, *kwargs.values()):
            if type(value) is not int and (dtype := getattr(value, "dtype", None)) is not None:
                key.append(_dtype_text(dtype))
                on_gpu = on_gpu or getattr(value, "is_cuda", False)
        if not on_gpu:
            key.append(knobs._mode.simulate or ("interpreter" if knobs._mode.on_host else "cpu"))
        return tuple(key)

    @staticmethod
    def _merge(kwargs: Mapping[str, Any], config: Config, chosen: dict[str, Any]) -> dict[str, Any]:
        merged = {**kwargs, **chosen}
        if len(merged) < len(kwargs) + len(chosen) and (both := kwargs.keys() & config.kwargs.keys()):
            raise ValueError(f"{', '.join(sorted(both))} cannot be both passed and autotuned")
        return merged

    def _tune(self, key: tuple[Any, ...], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Config:
        with self._tuning:
            if key in self.cache:
                return self.cache[key]
            start, self.nargs = time.perf_counter(), dict(zip(self.arg_names, args, strict=False))
            try:
                self._device = device_of([*args, *kwargs.values()])
                self.configs_timings = self._timings(self.prune_configs(kwargs), key, args, kwargs)
                best = _fastest(self.configs_timings)
                # Also where nothing was timed, so that a result does not depend on what is in the cache.
                self.pre_hook(self.nargs | dict(kwargs) | best.all_kwargs(), reset_only=True)
            finally:
                self.nargs = {}
            self.cache[key] = best
            self.bench_time = time.perf_counter() - start
        if knobs.autotuning.print:
            print(f"Autotuned {self.base_fn.__name__} for {key} in {self.bench_time:.2f} s; best config: {best}")
        return best

    def _timings(
        self, configs: list[Config], key: tuple[Any, ...], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> dict[Config, list[float]]:
        # The speed of the simulator says nothing of a GPU's, so there the first configuration that compiles wins.
        backend = machine_of(self._device).backend
        is_timed = self._do_bench is not None or backend in ("cpu", "cuda")
        if backend == "cpu" and set(SHARED_NAMES).isdisjoint(self.arg_names):
            # Warps and stages mean nothing to a CPU.
            configs = list({Config(config.kwargs, pre_hook=config.pre_hook): config for config in configs}.values())
        if len(configs) == 1:
            return {configs[0]: [0.0]}
        if not is_timed:
            works = (config for config in configs if not self._fails(self._compile([config], args, kwargs)[0]))
            return {next(works, configs[0]): [0.0]}

        results = _stored_times(self, key, self.nargs | dict(kwargs)) if self.cache_results else None
        timings = {config: results.load(_identity(config)) if results else [] for config in configs}
        stored = {config: timing for config, timing in timings.items() if timing}
        # Whether a configuration compiles can depend on arguments that are not in the key.
        if stored and not knobs.cache.only:
            best = _fastest(stored)
            if stored[best] == _FAILED or self._fails(self._compile([best], args, kwargs)[0]):
                stored = {}
        pending = [config for config in configs if config not in stored]
        if not pending:
            return timings
        if knobs.cache.only:
            raise NotCachedError(f"{self.base_fn.__name__} has not been tuned for {key}, and tuning is turned off")
        try:
            for done, (config, outcome) in enumerate(zip(pending, self._compile(pending, args, kwargs), strict=True)):
                self._show(f"timing {done + 1} of {len(pending)}")
                timing = _FAILED if self._fails(outcome) else self._bench(*args, config=config, **kwargs)
                timings[config] = [float(part) for part in (timing if isinstance(timing, Sequence) else [timing])]
                if results:
                    results.store(_identity(config), timings[config])
        finally:
            self._show("")
        return timings

    def _compile(self, configs: Sequence[Config], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """A compiled kernel or an exception for each configuration."""
        from concurrent.futures import ThreadPoolExecutor

        outcomes: list[Any] = []
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads, AsyncCompileMode(threads, ignore_errors=True):
            for config in configs:
                merged = self._merge(kwargs, config, config.all_kwargs())
                if config.pre_hook is not None and not any(isinstance(value, MockTensor) for value in args):
                    config.pre_hook(self.nargs | merged)
                try:
                    outcomes.append(self.fn.run(*args, **merged | {"warmup": True}))
                except _DISQUALIFYING as error:
                    outcomes.append(error)
            for done, outcome in enumerate(outcomes):
                self._show(f"compiling {done + 1} of {len(outcomes)}")
                if isinstance(outcome, FutureKernel):
                    outcomes[done] = outcome.future.exception() or outcome.result()
        self._show("")
        return outcomes

    @staticmethod
    def _fails(outcome: Any) -> bool:
        if isinstance(outcome, Exception) and not isinstance(outcome, _DISQUALIFYING):
            raise outcome
        return isinstance(outcome, Exception)

    def _bench(self, *args: Any, config: Config, **kwargs: Any) -> Any:
        merged = self._merge(kwargs, config, config.all_kwargs())
        arguments = self.nargs | merged

        def call() -> None:
            if config.pre_hook is not None:
                config.pre_hook(arguments)
            self.pre_hook(arguments)
            try:
                self.fn.run(*args, **merged)
            except Exception as error:
                self.post_hook(arguments, exception=error)
                raise
            self.post_hook(arguments, exception=None)

        try:
            return self.do_bench(call, quantiles=_QUANTILES)
        except _DISQUALIFYING:
            return _FAILED

    def _save_and_reset(self, arguments: Mapping[str, Any], reset_only: bool = False) -> None:
        for tensor in self._tensors(self.reset_to_zero, arguments).values():
            tensor.detach().zero_() if hasattr(tensor, "zero_") else tensor.fill(0)
        if not reset_only:
            tensors = self._tensors(self.restore_value, arguments)
            self.restore_copies = {name: t.clone() if hasattr(t, "clone") else t.copy() for name, t in tensors.items()}

    def _tensors(self, names: Sequence[str], arguments: Mapping[str, Any]) -> dict[str, Any]:
        if unknown := [name for name in names if name not in self.arg_names]:
            raise AutotunerError(f"{self.base_fn.__name__} has no parameter `{unknown[0]}` to restore or to reset")
        return {name: arguments[name] for name in names if arguments.get(name) is not None}

    def _restore(self, arguments: Mapping[str, Any], exception: Exception | None = None) -> None:
        for name, copy in self.restore_copies.items():
            if hasattr(copy, "copy_"):
                arguments[name].data.copy_(copy.data)
            else:
                arguments[name][...] = copy
        self.restore_copies = {}

    def _show(self, progress: str) -> None:
        if sys.stderr is not None and sys.stderr.isatty():
            text = f"kernelc: autotuning {self.base_fn.__name__}: {progress}" if progress else ""
            print(f"\r{text}\x1b[K", end="", file=sys.stderr, flush=True)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_tuning"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _tuning=threading.RLock())


def _fastest(timings: Mapping[Config, list[float]]) -> Config:
    return min(timings, key=timings.__getitem__)


def _stored_times(tuner: Autotuner, key: tuple[Any, ...], arguments: Mapping[str, Any]) -> StoredTimes:
    function = tuner.fn
    while not isinstance(function, JITFunction):
        function = function.fn
    # A result outlives the program, so it also depends on the constants that the key's author took for granted.
    constants = [(param.name, arguments.get(param.name)) for param in function.params if param.is_constexpr]
    return StoredTimes(tuner._device, (function, key, constants))


def _identity(config: Config) -> Any:
    return sorted(config.all_kwargs().items()), getattr(config.pre_hook, "__qualname__", None)


def autotune(
    configs: Sequence[Config],
    key: Sequence[str],
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    pre_hook: Callable[..., Any] | None = None,
    post_hook: Callable[..., Any] | None = None,
    warmup: float | None = None,
    rep: float | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool = False,
) -> Callable[[Any], Autotuner]:
    """Picks the fastest of `configs` for each value of the arguments named in `key` and each set of tensor dtypes.

    Timing runs the kernel many times on the real arguments. For a kernel that updates a tensor in place, name it in
    `restore_value`, or in `reset_to_zero` if it should start from zero.
    """

    def decorate(fn: Any) -> Autotuner:
        return Autotuner(
            fn,
            fn.arg_names,
            configs,
            key,
            reset_to_zero,
            restore_value,
            pre_hook,
            post_hook,
            prune_configs_by,
            warmup,
            rep,
            use_cuda_graph,
            do_bench,
            cache_results,
        )

    return decorate


class Heuristics(KernelInterface):
    """Computes some arguments from the others at each launch."""

    def __init__(
        self, fn: Any, arg_names: Sequence[str], values: Mapping[str, Callable[[dict[str, Any]], Any]]
    ) -> None:
        self.fn, self.arg_names, self.values = fn, arg_names, values

    def run(self, *args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(self.arg_names, args, strict=False), **kwargs)
        for name, rule in self.values.items():
            arguments[name] = kwargs[name] = rule(arguments)
        return self.fn.run(*args, **kwargs)


def heuristics(values: Mapping[str, Callable[[dict[str, Any]], Any]]) -> Callable[[Any], Heuristics]:
    """Sets each named argument to its function's result. The functions get the arguments so far, by name."""
    return lambda fn: Heuristics(fn, fn.arg_names, values)

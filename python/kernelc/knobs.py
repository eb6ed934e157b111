"""Settings, each with its environment variable. Assign to one, or change several for a while with `scope()`.

    with kernelc.knobs.runtime.scope():
        kernelc.knobs.runtime.simulate = "sm_90"

A warm launch reads no variables: the ones that choose code are read at import, when a kernel is first launched, when
a setting is assigned, and by `refresh_knobs()`.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, Self, TypeVar

from . import _native

__all__ = ["HookChain", "autotuning", "cache", "compilation", "language", "nvidia", "refresh_knobs", "runtime"]

_T = TypeVar("_T")


class _Knob(Generic[_T]):
    """Takes the value assigned to it, or else that of the first of its variables that is set, or else its default."""

    def __init__(self, parse: Callable[[Any], _T], default: _T, *variables: str) -> None:
        self.parse, self.default, self.variables = parse, default, variables

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, group: Any, owner: type | None = None) -> _T:
        if group is None:
            return self  # type: ignore[return-value]
        if self.name in vars(group):
            return vars(group)[self.name]
        for variable in self.variables:
            if text := os.environ.get(variable):
                try:
                    return self.parse(text)
                except ValueError as error:
                    raise ValueError(f"{variable}: {error}") from None
        return self.default

    def __set__(self, group: Any, value: _T) -> None:
        vars(group)[self.name] = self.default if value is None else self.parse(value)
        refresh_knobs()

    def __delete__(self, group: Any) -> None:
        vars(group).pop(self.name, None)
        refresh_knobs()


def _switch(value: Any) -> bool:
    word = str(value).lower()
    if word not in ("1", "true", "on", "yes", "y", "0", "false", "off", "no", "n"):
        raise ValueError(f"expected 0 or 1, not {value!r}")
    return word in ("1", "true", "on", "yes", "y")


def _one_of(*choices: str) -> Callable[[Any], str | None]:
    def parse(value: Any) -> str:
        if value not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}, not {value!r}")
        return value

    return parse


def _size(value: Any) -> int:
    if not 0 <= int(value) < 1 << 40:
        raise ValueError(f"{value} is not a size in MiB")
    return int(value)


def _any(value: Any) -> Any:
    return value


def _absent(value: Any) -> Any:
    if value:
        raise ValueError("this setting is for Triton's own compiler, and kernelc has nothing like it")
    return value


def _triton_architecture(value: Any) -> str:
    if not (str(value).startswith("sm") and str(value)[2:].isdecimal()):
        raise ValueError(f"expected a name such as sm80, not {value!r}")
    return value


_architecture = _one_of("sm_80", "sm_89", "sm_90")


class HookChain:
    """Functions that are called in turn, or with `reversed` from last to first."""

    def __init__(self, reversed: bool = False) -> None:
        self.calls: list[Callable[..., Any]] = []
        self.reversed = reversed

    def add(self, func: Callable[..., Any]) -> None:
        if func not in self.calls:
            self.calls.append(func)
            refresh_knobs()

    def remove(self, func: Callable[..., Any]) -> None:
        if func in self.calls:
            self.calls.remove(func)
            refresh_knobs()

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        for hook in self.calls[:: -1 if self.reversed else 1]:
            hook(*args, **kwargs)

    def __bool__(self) -> bool:
        return bool(self.calls)


class _Group:
    @contextmanager
    def scope(self) -> Iterator[Self]:
        """Undoes, on leaving, every assignment to this group's settings. Settings belong to the whole process."""
        before = dict(vars(self))
        try:
            yield self
        finally:
            vars(self).clear()
            vars(self).update(before)
            refresh_knobs()

    def reset(self) -> Self:
        """Undoes every assignment to this group's settings."""
        vars(self).clear()
        refresh_knobs()
        return self


class _Runtime(_Group):
    simulate = _Knob(_architecture, None, "KERNELC_SIMULATE")
    interpret = _Knob(_switch, False, "KERNELC_INTERPRET")
    check = _Knob(_switch, False, "KERNELC_CHECK", "TRITON_INTERPRET")
    mlir = _Knob(_switch, False, "KERNELC_MLIR")
    debug = _Knob(_switch, False, "KERNELC_DEBUG", "TRITON_DEBUG")
    override_arch = _Knob(_triton_architecture, None, "TRITON_OVERRIDE_ARCH")
    launch_enter_hook: _Knob[Any] = _Knob(_any, HookChain())
    launch_exit_hook: _Knob[Any] = _Knob(_any, HookChain(reversed=True))
    jit_cache_hook: _Knob[Any] = _Knob(_any, None)
    jit_post_compile_hook: _Knob[Any] = _Knob(_any, None)
    add_stages_inspection_hook: _Knob[Any] = _Knob(_absent, None)


class _Language(_Group):
    clip_descriptors = _Knob(_switch, True, "KERNELC_CLIP_DESCRIPTORS")
    fp32_default = _Knob(_one_of("ieee", "tf32", "tf32x3"), None, "KERNELC_F32_DEFAULT", "TRITON_F32_DEFAULT")
    default_fp_fusion = _Knob(_switch, True, "KERNELC_DEFAULT_FP_FUSION", "TRITON_DEFAULT_FP_FUSION")


class _Compilation(_Group):
    disable_line_info = _Knob(_switch, False, "KERNELC_DISABLE_LINE_INFO", "TRITON_DISABLE_LINE_INFO")
    always_compile = _Knob(_switch, False, "KERNELC_ALWAYS_COMPILE", "TRITON_ALWAYS_COMPILE")
    instrumentation_mode = _Knob(_absent, "")
    log = _Knob(_switch, False, "KERNELC_LOG_COMPILES")


class _Nvidia(_Group):
    lowering = _Knob(_architecture, None, "KERNELC_GPU_LOWERING")
    disable = _Knob(str, "", "KERNELC_DISABLE")


class _Autotuning(_Group):
    cache = _Knob(_switch, True, "KERNELC_CACHE_AUTOTUNING", "TRITON_CACHE_AUTOTUNING")
    print = _Knob(_switch, False, "KERNELC_PRINT_AUTOTUNING", "TRITON_PRINT_AUTOTUNING")


class _Cache(_Group):
    dir: _Knob[str | None] = _Knob(os.fspath, None, "KERNELC_CACHE_DIR")
    size_mb = _Knob(_size, 2048, "KERNELC_CACHE_SIZE_MB")
    only = _Knob(_switch, False, "KERNELC_CACHE_ONLY")

    def _directory(self) -> str:
        parent = os.environ.get("TRITON_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        return os.path.abspath(os.path.expanduser(self.dir or os.path.join(parent, "kernelc")))

    def _open(self) -> "_native.Cache":
        return _native.Cache(self._directory(), self.size_mb << 20)


runtime = _Runtime()
language = _Language()
compilation = _Compilation()
nvidia = _Nvidia()
autotuning = _Autotuning()
cache = _Cache()


class _Mode(NamedTuple):
    """The settings that choose code, as last read."""

    simulate: str | None
    interpret: bool
    check: bool
    mlir: bool
    debug: bool
    clip_descriptors: bool
    fp32_default: str | None
    fp_fusion: bool
    line_info: bool
    lowering: str | None
    disabled: tuple[str, ...]

    @property
    def on_host(self) -> bool:
        """Kernels without tensors stay off the GPU."""
        return bool(self.simulate or self.interpret or self.check)


_mode: _Mode
_mode_numbers: dict[_Mode, int] = {}
_has_launch_hooks = False
_has_hooks = False


def refresh_knobs() -> None:
    """Reads the environment again."""
    global _mode, _has_launch_hooks, _has_hooks
    _has_launch_hooks = bool(runtime.launch_enter_hook or runtime.launch_exit_hook)
    _has_hooks = _has_launch_hooks or bool(runtime.jit_cache_hook)
    _mode = _Mode(
        runtime.simulate,
        runtime.interpret,
        runtime.check,
        runtime.mlir,
        runtime.debug,
        language.clip_descriptors,
        language.fp32_default,
        language.default_fp_fusion,
        not compilation.disable_line_info,
        nvidia.lowering or (runtime.override_arch and f"sm_{runtime.override_arch[2:]}"),
        tuple(nvidia.disable.replace(",", " ").split()),
    )
    _native.set_mode(_mode_numbers.setdefault(_mode, len(_mode_numbers)), _mode.check)


refresh_knobs()

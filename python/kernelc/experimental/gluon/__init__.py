"""Gluon, Triton's lower-level language, which kernelc does not compile.

Every name and submodule can be imported and every kernel defined, as libraries do whether or not they go on to use
Gluon. Launching such a kernel raises.
"""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from ...errors import UnsupportedLanguageConstruct
from ...language import constexpr
from ...language._source import constexpr_function
from ...runtime.jit import JITFunction

__all__ = ["constexpr_function", "jit"]


def _refuse(what: str) -> NoReturn:
    raise UnsupportedLanguageConstruct(
        f"{what} is Gluon, which kernelc does not compile. Leave its package on Triton with compat.install(only=[...])"
    )


class GluonJITFunction(JITFunction):
    def is_gluon(self) -> bool:
        return True

    def _build(self, *_: Any) -> NoReturn:
        _refuse(self.__name__)


def jit(fn: Callable[..., Any] | None = None, **options: Any) -> Any:
    return GluonJITFunction(fn, **options) if fn else lambda fn: GluonJITFunction(fn, **options)


class _Absent(ModuleType):
    """Stands for any module, class or function."""

    def __getattr__(self, name: str) -> Any:
        return _member(self.__name__, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # A decorator runs at import, and a layout is often a module's constant.
        return args[0] if len(args) == 1 and not isinstance(args[0], _Absent) and callable(args[0]) else self

    def __mro_entries__(self, bases: Any) -> tuple[()]:
        return ()

    def __or__(self, other: Any) -> Any:
        return self

    __ror__ = __or__


def _member(parent: str, name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return {"constexpr": constexpr, "jit": jit}.get(name) or _Absent(f"{parent}.{name}")


def __getattr__(name: str) -> Any:
    return _member(__name__, name)


class _Finder:
    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, cls, is_package=True) if name.startswith(f"{__name__}.") else None  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> ModuleType:
        return _Absent(spec.name)

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        """There is no code to run."""


sys.meta_path.append(_Finder)

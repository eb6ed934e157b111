"""The settings of TileLang's passes."""

from typing import TypeVar

__all__ = ["PassConfigKey", "simplify_prim_func"]

_F = TypeVar("_F")


def simplify_prim_func(func: _F) -> _F:
    """Gives the factory back: kernelc simplifies every kernel when it compiles it."""
    return func


class _Keys(type):
    def __getattr__(cls, name: str) -> str:
        family, _, setting = name.partition("_")
        if family not in ("TL", "TIR") or not setting.isupper():
            raise AttributeError(f"there is no PassConfigKey.{name}")
        return f"{family}.{setting}".lower()


class PassConfigKey(metaclass=_Keys):
    """The keys of `pass_configs`. Only these have an effect: any other `TL_` or `TIR_` name is accepted."""

    TL_DEVICE_COMPILE_FLAGS = "tl.device_compile_flags"
    TL_ENABLE_FAST_MATH = "tl.enable_fast_math"

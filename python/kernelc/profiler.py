"""The annotations of Proton, Triton's profiler, which kernelc does not have.

Annotated code runs as it does under Triton while no session is open: the annotations do nothing. Opening one raises.
"""

from contextlib import ContextDecorator
from typing import Any, NoReturn, Self

__all__ = ["activate", "deactivate", "enter_scope", "exit_scope", "finalize", "scope", "start"]


def start(*args: Any, **kwargs: Any) -> NoReturn:
    """Raises, as there is no profiler."""
    raise NotImplementedError("kernelc does not have Triton's profiler, Proton; use torch.profiler or Nsight")


class scope(ContextDecorator):
    """Names a stretch of host code, as a context manager or a decorator."""

    def __init__(self, name: str, metrics: Any = None) -> None:
        self.name, self.metrics = name, metrics

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        """No session is open."""


def _without_a_session(*args: Any, **kwargs: Any) -> None:
    """Does nothing, as no session is open."""


activate = deactivate = enter_scope = exit_scope = finalize = _without_a_session

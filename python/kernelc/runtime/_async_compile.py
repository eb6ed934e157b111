"""Compiling many kernels at once."""

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self

from ..compiler.compiler import CompiledKernel

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

active_mode: "ContextVar[AsyncCompileMode | None]" = ContextVar("async_compile_mode", default=None)


class FutureKernel:
    """A kernel that is being compiled."""

    def __init__(self, future: "Future[CompiledKernel]") -> None:
        self.future = future

    def result(self) -> CompiledKernel:
        return self.future.result()

    def __getitem__(self, grid: Any) -> Any:
        return self.result()[grid]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.result(), name)


class AsyncCompileMode:
    """Within it, `warmup` builds tile IR, hands the rest to `executor`'s threads and gives a `FutureKernel`.

    Leaving waits for them all, and raises the first error unless `ignore_errors`.
    """

    def __init__(self, executor: "Executor", *, ignore_errors: bool = False) -> None:
        self.executor, self.ignore_errors = executor, ignore_errors
        self._kernels: dict[Any, FutureKernel] = {}

    def _submit(self, program: Any, arguments: list[int]) -> FutureKernel:
        key = (program, *arguments)
        if key not in self._kernels:
            self._kernels[key] = FutureKernel(self.executor.submit(program.compile, arguments))
        return self._kernels[key]

    def __enter__(self) -> Self:
        self._token = active_mode.set(self)
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        active_mode.reset(self._token)
        for kernel in self._kernels.values():
            if error is not None:
                kernel.future.cancel()
            elif kernel.future.exception() and not self.ignore_errors:
                kernel.result()

"""The exceptions that kernelc raises. Wrong arguments raise Python's own `TypeError`, `ValueError` and the like."""

from collections.abc import Sequence
from typing import Any

from .language._errors import (
    CompilationError,
    CompileTimeAssertionFailure,
    KernelError,
    Place,
    UnsupportedLanguageConstruct,
)

__all__ = [
    "AutotunerError",
    "CompilationError",
    "CompileTimeAssertionFailure",
    "DriverError",
    "ExecutionError",
    "InternalError",
    "InterpreterError",
    "KernelError",
    "NotCachedError",
    "OutOfResources",
    "PTXASError",
    "TritonError",
    "UnsupportedLanguageConstruct",
]


class OutOfResources(KernelError):
    """The kernel needs more of something than the machine has."""

    def __init__(self, required: int, limit: int, name: str) -> None:
        super().__init__(required, limit, name)
        self.required, self.limit, self.name = required, limit, name

    def __str__(self) -> str:
        return (
            f"out of resource: {self.name}. The kernel needs {self.required}, and the limit is {self.limit}. "
            "Smaller tiles or fewer warps may fit."
        )


class PTXASError(KernelError):
    """NVIDIA's assembler refused the PTX, most likely because of inline assembly."""


class ExecutionError(KernelError, RuntimeError):
    """A kernel stopped while running on the host: an assertion failed, or the interpreter caught a fault."""

    def __init__(self, message: str, trace: Sequence[Place] = ()) -> None:
        super().__init__(str(CompilationError(message, trace)))
        self.error_message, self.trace = message, list(trace)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.error_message, self.trace)


class DriverError(KernelError, RuntimeError):
    """The CUDA driver is missing, or reported an error."""


class NotCachedError(KernelError, RuntimeError):
    """A kernel needs compiling or tuning, which `knobs.cache.only` forbids."""


class AutotunerError(KernelError):
    """The autotuner has no configuration to choose."""


class InternalError(KernelError, RuntimeError):
    """A fault in kernelc itself."""


TritonError = KernelError
InterpreterError = ExecutionError

"""The compiler's exceptions, where Triton keeps them."""

from ..errors import CompilationError, CompileTimeAssertionFailure

__all__ = ["CompilationError", "CompileTimeAssertionFailure"]

"""Compiled kernels."""

from ..errors import CompilationError
from . import errors
from .compiler import ASTSource, CompiledKernel, compile, make_backend

__all__ = ["ASTSource", "CompilationError", "CompiledKernel", "compile", "errors", "make_backend"]

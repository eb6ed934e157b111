"""Compiled kernels."""

from ..errors import CompilationError
from .compiler import CompiledKernel

__all__ = ["CompilationError", "CompiledKernel"]

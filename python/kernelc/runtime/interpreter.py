"""A name that PyTorch imports."""

__all__ = ["InterpretedFunction"]


class InterpretedFunction:
    """What Triton's `jit` returns when interpreting. Ours is a `JITFunction` even then, so this has no instances."""

"""Where Triton keeps its native module."""

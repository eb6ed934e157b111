"""The marks of TVM's that TileLang programs put on their tests."""

from ..testing import requires_cuda, requires_package

__all__ = ["requires_cuda", "requires_package"]

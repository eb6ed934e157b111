"""The language of `@jit` kernels. It is what `triton.language` is, and is usually imported as `tl`."""

from . import core, extra, math, random, standard, target_info
from .core import *  # noqa: F403
from .math import *  # noqa: F403
from .random import *  # noqa: F403
from .standard import *  # noqa: F403

__all__ = ["core", "extra", "math", "random", "standard", "target_info"]
__all__ += core.__all__
__all__ += math.__all__
__all__ += random.__all__
__all__ += standard.__all__

"""The GPU's special registers, and the size of a program."""

from ..._external import inline_asm_elementwise
from ..._session import current, operation
from ..._tensor import tensor
from ..._types import int32, int64

__all__ = ["globaltimer", "num_threads", "num_warps", "smid"]


@operation
def globaltimer() -> tensor:
    """The GPU's clock, in nanoseconds."""
    return inline_asm_elementwise("mov.u64 $0, %globaltimer;", "=l", (), int64, is_pure=False, pack=1)


@operation
def smid() -> tensor:
    """The index of the multiprocessor that runs this program."""
    return inline_asm_elementwise("mov.u32 $0, %smid;", "=r", (), int32, is_pure=False, pack=1)


@operation
def num_warps() -> int:
    """The kernel's `num_warps`."""
    return current().options.num_warps


@operation
def num_threads() -> int:
    """32 for each warp."""
    return 32 * num_warps()

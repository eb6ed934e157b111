"""Programmatic dependent launch. Where kernels cannot overlap, both functions rightly do nothing."""

from ..._external import inline_asm_elementwise
from ..._session import current, operation
from ...target_info import cuda_capability_geq

__all__ = ["gdc_launch_dependents", "gdc_wait"]


def _control(instruction: str) -> None:
    options = current().options
    if options.launch_pdl and options.machine.backend == "cuda" and cuda_capability_geq(9):
        inline_asm_elementwise(f"griddepcontrol.{instruction};", "", (), (), is_pure=False, pack=1)


@operation
def gdc_wait() -> None:
    """Waits until the kernel before this one has finished and its writes are visible."""
    _control("wait")


@operation
def gdc_launch_dependents() -> None:
    """Lets the next kernel start, once every program has called this or ended."""
    _control("launch_dependents")

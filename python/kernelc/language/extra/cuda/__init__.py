"""What only NVIDIA's GPUs have."""

from . import libdevice
from .gdc import gdc_launch_dependents, gdc_wait
from .utils import globaltimer, num_threads, num_warps, smid

__all__ = ["gdc_launch_dependents", "gdc_wait", "globaltimer", "libdevice", "num_threads", "num_warps", "smid"]

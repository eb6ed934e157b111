"""The functions of `kernelc.language.extra.libdevice`, under their other name."""

from .. import libdevice

__all__ = libdevice.__all__
globals().update({name: getattr(libdevice, name) for name in __all__})

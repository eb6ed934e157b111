"""The times that autotuning measures, kept in the disk cache.

Each time is two entries. One is keyed on the exact code, which only this build can name. The other is keyed on what
the user wrote, for later releases: its key and its text are format 1, and must stay readable.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from .. import _native, knobs
from ..compiler._options import HOST, device_properties

_FORMAT = "autotuning 1"
_SETTINGS = ("debug", "disabled", "fp32_default", "interpret", "lowering", "mlir", "simulate")


class StoredTimes:
    """The times of one problem's configurations on one model of device.

    `problem` is made of sources and arguments. `code` is anything else that tells this build's kernels apart.
    """

    def __init__(self, device: int, problem: Any, code: Any = None) -> None:
        settings = {name: value for name in _SETTINGS if (value := getattr(knobs._mode, name))}
        self._build, self._cache, machine = _native.build_id().hex(), knobs.cache._open(), _machine(device)
        self._lasting = _spelling((_FORMAT, machine, settings, problem))
        self._exact = _fingerprint((self._build, machine, tuple(knobs._mode), problem, code))

    def load(self, config: Any) -> list[float]:
        """Nothing, if the configuration has not been timed."""
        exact, lasting = self._keys(config)
        if words := self._read(exact):
            return [float(word) for word in words]
        build, *words = self._read(lasting) or [self._build]
        # This build would have found its own time above, so that one was of other code.
        if build == self._build:
            return []
        timing = [float(word) for word in words]
        self.store(config, timing)
        return timing

    def store(self, config: Any, timing: Sequence[float]) -> None:
        (exact, lasting), text = self._keys(config), " ".join(map(repr, timing))
        self._cache.store(exact, text.encode())
        # What does not compile today may do so in a later release.
        if all(map(math.isfinite, timing)):
            self._cache.store(lasting, f"{self._build} {text}".encode())

    def _keys(self, config: Any) -> tuple[str, str]:
        return ascii(self._exact + _fingerprint(config)), ascii(self._lasting + _spelling(config))

    def _read(self, key: str) -> list[str]:
        return (self._cache.load(key) or b"").decode().split()


def _machine(device: int) -> tuple[str, int]:
    if device == HOST:
        return _native.cpu_name(), _native.cpu_thread_count()
    return device_properties(device)["name"], device_properties(device)["multiprocessor_count"]


def _fingerprint(value: Any) -> str:
    from ..language._dependencies import fingerprint

    return fingerprint(value)


def _spelling(value: Any) -> str:
    """Text that is the same in any process and, for the usual kinds of value, in any release."""
    from ..language import constexpr, dtype
    from ..language._source import JITCallable

    if isinstance(value, constexpr):
        return _spelling(value.value)
    if type(value) in (type(None), bool, int, float):
        return repr(value)
    if isinstance(value, str):
        return str.__repr__(value)
    if isinstance(value, dtype):
        return value.name
    if isinstance(value, JITCallable):
        return repr(value.src)
    if isinstance(value, tuple | list):
        return f"({','.join(map(_spelling, value))})"
    if isinstance(value, Mapping):
        return f"{{{','.join(sorted(map(_spelling, value.items())))}}}"
    return _fingerprint(value)

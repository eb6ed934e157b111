"""The times that autotuning measures, kept in the disk cache."""

from collections.abc import Sequence
from typing import Any

from .. import _native, knobs
from ..compiler._options import HOST, device_properties

_FORMAT = "autotuning 1"


class StoredTimes:
    """The times of one problem's configurations on one model of device, each an entry of its own."""

    def __init__(self, device: int, problem: Sequence[Any]) -> None:
        from ..language._dependencies import fingerprint

        if device == HOST:
            machine = (_native.cpu_name(), _native.cpu_thread_count())
        else:
            machine = device_properties(device)["name"], device_properties(device)["multiprocessor_count"]
        self._prefix = fingerprint(((_FORMAT, _native.build_id().hex(), machine, tuple(knobs._mode)), *problem))
        self._fingerprint, self._cache = fingerprint, knobs.cache._open()

    def _key(self, config: Any) -> str:
        return ascii(self._prefix + self._fingerprint(config))

    def load(self, config: Any) -> list[float]:
        """Nothing, if the configuration has not been timed."""
        return [float(word) for word in (self._cache.load(self._key(config)) or b"").split()]

    def store(self, config: Any, timing: Sequence[float]) -> None:
        self._cache.store(self._key(config), " ".join(map(repr, timing)).encode())

"""The parts of Triton's cache module that other libraries use for files of their own."""

import base64
import contextlib
import os
import tempfile

from .. import _native, knobs

__all__ = ["FileCacheManager", "get_cache_manager", "triton_key"]


def triton_key() -> str:
    """Differs between any two builds of kernelc."""
    return f"kernelc-{_native.__version__}-{_native.build_id().hex()}"


def _base32(key: str) -> str:
    return base64.b32encode(bytes.fromhex(key)).decode().rstrip("=")


class FileCacheManager:
    """A folder beside the cache for one key. kernelc keeps nothing there, and neither trims nor clears it."""

    def __init__(self, key: str) -> None:
        self.key, self.cache_dir = key, os.path.join(knobs.cache._directory(), "files", key)

    def has_file(self, filename: str) -> bool:
        return os.path.exists(os.path.join(self.cache_dir, filename))

    def get_file(self, filename: str) -> str | None:
        return os.path.join(self.cache_dir, filename) if self.has_file(filename) else None

    def put(self, data: object, filename: str, binary: bool = True) -> str:
        """Writes the file whole or not at all, and gives its path."""
        os.makedirs(self.cache_dir, mode=0o700, exist_ok=True)
        handle, partial = tempfile.mkstemp(dir=self.cache_dir)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(data if isinstance(data, bytes) else str(data).encode())
            os.replace(partial, path := os.path.join(self.cache_dir, filename))
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.remove(partial)
        return path


def get_cache_manager(key: str) -> FileCacheManager:
    return FileCacheManager(_base32(key))

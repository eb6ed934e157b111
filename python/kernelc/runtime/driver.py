"""`driver.active` describes the GPU if there is one, and otherwise the CPU."""

from typing import Any

from ..backends import DriverBase, backends

__all__ = ["driver"]


class DriverConfig:
    def __init__(self) -> None:
        self._chosen: DriverBase | None = None
        self._drivers = [backend.driver() for backend in backends.values()]

    @property
    def default(self) -> Any:
        return next(driver for driver in self._drivers if driver.is_active())

    @property
    def active(self) -> Any:
        return self._chosen or self.default

    def set_active(self, driver: DriverBase) -> None:
        self._chosen = driver

    def reset_active(self) -> None:
        self._chosen = None


driver = DriverConfig()

"""One choice of a kernel's tunable parameters."""

from collections.abc import Callable
from typing import Any


class Config:
    """Values for some constexpr parameters, with launch options. `pre_hook(arguments)` runs before each launch."""

    def __init__(
        self,
        kwargs: dict[str, Any],
        num_warps: int = 4,
        num_stages: int = 3,
        num_ctas: int = 1,
        maxnreg: int | None = None,
        pre_hook: Callable[[dict[str, Any]], Any] | None = None,
        ir_override: str | None = None,
    ) -> None:
        self.kwargs, self.num_warps, self.num_stages, self.num_ctas = kwargs, num_warps, num_stages, num_ctas
        self.maxnreg, self.pre_hook, self.ir_override = maxnreg, pre_hook, ir_override

    def all_kwargs(self) -> dict[str, Any]:
        """The keyword arguments that it adds to a launch."""
        kwargs = self.kwargs.copy()
        for name in ("num_warps", "num_ctas", "num_stages", "maxnreg", "ir_override"):
            if (value := getattr(self, name)) is not None:
                kwargs[name] = value
        return kwargs

    def __str__(self) -> str:
        options = {name: getattr(self, name) for name in ("num_warps", "num_ctas", "num_stages", "maxnreg")}
        return ", ".join(f"{name}: {value}" for name, value in (self.kwargs | options).items())

    def __repr__(self) -> str:
        return f"Config({self})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and (self.all_kwargs(), self.pre_hook) == (other.all_kwargs(), other.pre_hook)

    def __hash__(self) -> int:
        values = self.all_kwargs().items()
        return hash(frozenset((name, value) for name, value in values if isinstance(value, int | str)))

"""Timing kernels, and checking them against a reference."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ._signature import value_of
from .utils.tensor import TensorSupplyType, get_tensor_supply, torch_assert_close

if TYPE_CHECKING:
    from ._kernel import JITKernel

__all__ = ["Profiler", "TensorSupplyType", "do_bench"]


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    _n_warmup: int = 0,
    _n_repeat: int = 0,
    quantiles: Sequence[float] | None = None,
    fast_flush: bool = True,
    backend: str = "event",
    return_mode: str = "mean",
    **hints: Any,
) -> Any:
    """The milliseconds that `fn` takes, over about `rep` milliseconds of calls. Every `backend` times the same way."""
    from ..testing import do_bench

    return do_bench(fn, warmup=warmup, rep=rep, quantiles=quantiles, return_mode=return_mode)


def _as_list(results: Any) -> list[Any]:
    return [] if results is None else list(results) if isinstance(results, list | tuple) else [results]


class Profiler:
    """Runs a kernel on generated inputs, or on `input_tensors`."""

    def __init__(self, kernel: JITKernel, supply_type: TensorSupplyType | None = None) -> None:
        self.func, self.params, self.result_idx = kernel, kernel.params, kernel.out_idx
        self.supply_type = supply_type or TensorSupplyType.Auto
        self.supply = get_tensor_supply(self.supply_type)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.func(*args, **kwargs)

    def _get_params(self, with_output: bool = False) -> list[Any]:
        return [param for at, param in enumerate(self.params) if with_output or at not in self.result_idx]

    def _get_inputs(
        self, with_output: bool = False, dynamic_symbolic_constraints: Mapping[str, int] | None = None
    ) -> Any:
        params, sizes = self._get_params(with_output), dynamic_symbolic_constraints
        if sizes:
            params = [param._replace(shape=[value_of(size, sizes) for size in param.shape]) for param in params]
        return [self.supply(param) for param in params]

    def _results(self, reference: Callable[..., Any], input_tensors: Any) -> tuple[list[Any], list[Any]]:
        inputs = self._get_inputs() if input_tensors is None else input_tensors
        expected = _as_list(reference(*inputs))
        found = _as_list(self.func(*inputs))
        if len(found) != len(expected):
            raise AssertionError(f"the kernel returns {len(found)} tensors, and the reference {len(expected)}")
        return found, expected

    def assert_allclose(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        atol: float = 1e-2,
        rtol: float = 1e-2,
        max_mismatched_ratio: float = 0.01,
    ) -> None:
        for found, expected in zip(*self._results(reference_program, input_tensors), strict=True):
            if expected is not None:
                names: dict[str, Any] = {"base_name": "the kernel", "ref_name": "the reference"}
                torch_assert_close(found, expected, rtol, atol, max_mismatched_ratio, check_dtype=False, **names)

    def manual_assert_close(
        self, reference_program: Callable[..., Any], input_tensors: Any = None, manual_check_prog: Any = None
    ) -> None:
        manual_check_prog(*self._results(reference_program, input_tensors))

    def assert_consistent(self, repeat: int = 10) -> None:
        """Checks that repeated runs agree, as they may not if the kernel has a race."""
        inputs = self._get_inputs()
        for _ in range(repeat):
            self.assert_allclose(self.func, inputs, atol=1e-8, rtol=1e-5, max_mismatched_ratio=0)

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        return (func or self.func)(*self._get_inputs())

    def do_bench(
        self,
        func: Callable[..., Any] | None = None,
        warmup: float = 25,
        rep: float = 100,
        n_warmup: int = 0,
        n_repeat: int = 0,
        input_tensors: Sequence[Any] | None = None,
        backend: str = "event",
        quantiles: Sequence[float] | None = None,
        return_mode: str = "mean",
        dynamic_symbolic_constraints: Mapping[str, int] | None = None,
        **hints: Any,
    ) -> Any:
        """The milliseconds that the kernel takes, or that `func` takes on the same inputs."""
        inputs = self._get_inputs(False, dynamic_symbolic_constraints) if input_tensors is None else input_tensors
        run = functools.partial(func or self.func, *inputs)
        return do_bench(run, warmup, rep, quantiles=quantiles, return_mode=return_mode)

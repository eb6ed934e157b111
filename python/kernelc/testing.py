"""Timing kernels, comparing results and plotting benchmarks. Times are in milliseconds."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .compiler._options import device_properties
from .runtime import _timing
from .runtime._arguments import default_device
from .runtime._tensors import type_name

__all__ = [
    "Benchmark",
    "Mark",
    "assert_close",
    "do_bench",
    "do_bench_cudagraph",
    "get_dram_gbps",
    "get_max_simd_tflops",
    "get_max_tensorcore_tflops",
    "nvsmi",
    "perf_report",
]


def _forget_gradients(tensors: Iterable[Any] | None) -> None:
    for tensor in tensors or ():
        tensor.grad = None


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Iterable[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """Times `fn` for about `rep` ms, after `warmup` ms. With a GPU, each call starts from an empty L2 cache.

    It gives the `quantiles` if asked, and otherwise the `min`, `max`, `mean`, `median` or `all` of the times.
    """
    times = _timing.sample(fn, default_device(), warmup, rep, lambda: _forget_gradients(grad_to_none))
    return _timing.summarize(times, quantiles, return_mode)


def do_bench_cudagraph(
    fn: Callable[[], Any],
    rep: float = 20,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Iterable[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """As `do_bench`, but replays a CUDA graph of `rep` ms of calls, which leaves out the cost of launching."""
    import torch

    def mean_time(run: Callable[[], Any], calls: int) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        run()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / calls

    def repeat(calls: int) -> None:
        for _ in range(calls):
            _forget_gradients(grad_to_none)
            fn()

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        repeat(1)
        calls = max(1, min(10_000, int(rep / max(mean_time(lambda: repeat(5), 5), 1e-3))))
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            repeat(calls)
        return _timing.summarize([mean_time(graph.replay, calls) for _ in range(10)], quantiles, return_mode)


def assert_close(x: Any, y: Any, atol: Any = None, rtol: Any = None, err_msg: str = "") -> None:
    """Compares tensors, arrays or numbers. A tolerance may be a function of the dtype; `atol` defaults to 0.01."""
    import numpy

    def as_array(value: Any) -> Any:
        if hasattr(value, "detach"):
            value = (value.double() if value.is_floating_point() else value).detach().cpu()
        return numpy.asarray(value)

    def tolerance(value: Any, default: float) -> float:
        return default if value is None else value(getattr(x, "dtype", None)) if callable(value) else value

    numpy.testing.assert_allclose(
        as_array(x), as_array(y), atol=tolerance(atol, 1e-2), rtol=tolerance(rtol, 0), equal_nan=True, err_msg=err_msg
    )


@dataclass
class Benchmark:
    """A table for `perf_report`: a row for each of `x_vals`, and a column for each of `line_vals`."""

    x_names: Sequence[str]
    x_vals: Sequence[Any]
    line_arg: str
    line_vals: Sequence[Any]
    line_names: Sequence[str]
    plot_name: str
    args: Mapping[str, Any]
    xlabel: str = ""
    ylabel: str = ""
    x_log: bool = False
    y_log: bool = False
    styles: Sequence[tuple[str, str]] | None = None


_Row = tuple[tuple[Any, ...], list[tuple[Any, Any, Any]]]
"""The x values, and each line's figure with its lower and upper bound, which may be `None`."""


class Mark:
    """A function to be measured over some `Benchmark`s."""

    def __init__(self, fn: Callable[..., Any], benchmarks: Benchmark | Sequence[Benchmark]) -> None:
        self.fn, self.benchmarks = fn, benchmarks

    def run(
        self,
        show_plots: bool = False,
        print_data: bool = False,
        save_path: str = "",
        return_df: bool = False,
        diff_col: bool = False,
        save_precision: int = 6,
        **kwargs: Any,
    ) -> Any:
        """Plots need matplotlib, and `return_df` pandas. `save_path` is a folder for a CSV file and a plot of each."""
        frames = []
        is_single = isinstance(self.benchmarks, Benchmark)
        for bench in [self.benchmarks] if isinstance(self.benchmarks, Benchmark) else self.benchmarks:
            rows = [self._measure(bench, x, kwargs) for x in bench.x_vals]
            heads = [
                *bench.x_names,
                *(f"{name} ({bench.ylabel})" if bench.ylabel else name for name in bench.line_names),
            ]
            table = [[*xs, *(figure for figure, _, _ in lines)] for xs, lines in rows]
            if diff_col and len(bench.line_names) == 2:
                heads, table = [*heads, "Diff"], [[*row, row[-1] - row[-2]] for row in table]
            cells = [
                heads,
                *([f"{c:.{save_precision}f}" if isinstance(c, float) else str(c) for c in row] for row in table),
            ]
            if print_data:
                widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
                print(f"{bench.plot_name}:", *("  ".join(map(str.rjust, row, widths)) for row in cells), sep="\n")
            if save_path:
                import csv

                os.makedirs(save_path, exist_ok=True)
                with open(os.path.join(save_path, f"{bench.plot_name}.csv"), "w", newline="") as file:
                    csv.writer(file).writerows(cells)
            if bench.plot_name and (show_plots or save_path):
                _plot(bench, rows, show_plots, save_path)
            if return_df:
                import pandas

                frames.append(pandas.DataFrame(table, columns=heads))
        return (frames[0] if is_single else frames) if return_df else None

    def _measure(self, bench: Benchmark, x: Any, kwargs: Mapping[str, Any]) -> _Row:
        xs = tuple(x) if isinstance(x, list | tuple) else (x,) * len(bench.x_names)
        if len(xs) != len(bench.x_names):
            raise ValueError(f"expected a value for each of {bench.x_names}, not {x}")
        arguments = {**dict(zip(bench.x_names, xs, strict=True)), **bench.args, **kwargs}
        results = (self.fn(**arguments, **{bench.line_arg: line}) for line in bench.line_vals)
        return xs, [tuple(result) if isinstance(result, list | tuple) else (result, None, None) for result in results]


def _plot(bench: Benchmark, rows: Sequence[_Row], show: bool, folder: str) -> None:
    try:
        from matplotlib import pyplot
    except ImportError:
        import warnings

        warnings.warn(f"{bench.plot_name} was not plotted, because matplotlib is not installed", stacklevel=3)
        return
    figure, axes = pyplot.subplots()
    positions = [xs[0] for xs, _ in rows]
    for index, name in enumerate(bench.line_names):
        middle, low, high = zip(*(lines[index] for _, lines in rows), strict=True)
        color, style = bench.styles[index] if bench.styles else (None, None)
        (line,) = axes.plot(positions, middle, label=name, color=color, linestyle=style)
        if None not in low + high:
            axes.fill_between(positions, low, high, alpha=0.15, color=line.get_color())
    axes.set(xlabel=bench.xlabel or bench.x_names[0], ylabel=bench.ylabel, title=bench.plot_name)
    axes.set(**{scale: "log" for scale, is_log in (("xscale", bench.x_log), ("yscale", bench.y_log)) if is_log})
    axes.legend()
    if folder:
        figure.savefig(os.path.join(folder, f"{bench.plot_name}.png"))
    if show:
        pyplot.show()
    pyplot.close(figure)


def perf_report(benchmarks: Benchmark | Sequence[Benchmark]) -> Callable[[Callable[..., Any]], Mark]:
    """Decorates a function that gives one figure, or a figure and its two bounds. `.run()` then fills the tables."""
    return lambda fn: Mark(fn, benchmarks)


def nvsmi(attrs: Iterable[str]) -> list[int]:
    """Integer properties of the first GPU, by the names that `nvidia-smi --query-gpu` gives them."""
    import subprocess

    command = ["nvidia-smi", "--id=0", f"--query-gpu={','.join(attrs)}", "--format=csv,noheader,nounits"]
    return [int(word) for word in subprocess.check_output(command, text=True).split(",")]


def _properties(device: int | None) -> dict[str, Any]:
    return device_properties(max(default_device(), 0) if device is None else device)


def get_dram_gbps(device: int | None = None) -> float:
    """The GPU's nominal memory bandwidth in GB/s."""
    properties = _properties(device)
    return 2 * properties["mem_clock_rate"] * properties["mem_bus_width"] / 8 / 1e6


def get_max_tensorcore_tflops(dtype: Any, clock_rate: float, device: int | None = None) -> float:
    """The dense peak of an A100's multiprocessors, as many as this GPU has, at a clock in kHz: Triton's estimate."""
    per_cycle = {"fp32": 1024, "i32": 1024, "fp16": 2048, "bf16": 2048, "i16": 2048, "i8": 4096}
    return _peak(per_cycle | {"fp8e4nv": 4096, "fp8e5": 4096, "fp8e4b15": 4096}, dtype, clock_rate, device)


def get_max_simd_tflops(dtype: Any, clock_rate: float, device: int | None = None) -> float:
    """As `get_max_tensorcore_tflops`, without the tensor cores."""
    return _peak({"fp32": 128, "fp16": 256, "bf16": 256}, dtype, clock_rate, device)


def _peak(per_cycle: Mapping[str, int], dtype: Any, clock_khz: float, device: int | None) -> float:
    if (name := type_name(dtype) or "") not in per_cycle:
        raise ValueError(f"no peak is known for {dtype}")
    return _properties(device)["multiprocessor_count"] * per_cycle[name] * clock_khz / 1e9

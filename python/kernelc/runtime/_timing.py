"""Timing a function that launches kernels. Times are in milliseconds."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .. import _native
from ..compiler._options import HOST

_FLUSH_BYTES = 256 << 20


def summarize(times: Sequence[float], quantiles: Iterable[float] | None, mode: str) -> Any:
    ordered = sorted(times)

    def quantile(fraction: float) -> float:
        if not 0 <= fraction <= 1:
            raise ValueError(f"a quantile is between 0 and 1, not {fraction}")
        position = fraction * (len(ordered) - 1)
        below, above = ordered[math.floor(position)], ordered[math.ceil(position)]
        return below + (above - below) * (position % 1)

    if quantiles is not None:
        found = [quantile(fraction) for fraction in quantiles]
        return found[0] if len(found) == 1 else found
    summaries = {"min": ordered[0], "max": ordered[-1], "mean": sum(times) / len(times), "median": quantile(0.5)}
    if mode != "all" and mode not in summaries:
        raise ValueError(f"return_mode must be min, max, mean, median or all, not {mode!r}")
    return summaries.get(mode, list(times))


def sample(
    call: Callable[[], Any], device: int, warmup: float, budget: float, prepare: Callable[[], Any] = lambda: None
) -> list[float]:
    """The times of separate calls, as many as fit `budget` after `warmup`. `prepare` runs untimed before each."""
    torch = sys.modules.get("torch")
    if device == HOST or torch is None or not torch.cuda.is_available():
        return _sample(lambda count: [_wall_time(call, device, prepare) for _ in range(count)], warmup, budget)
    with torch.cuda.device(device):
        # Clearing this empties the L2 cache, and keeps the GPU busy while the host queues the call.
        flush = torch.empty(_FLUSH_BYTES // 4, dtype=torch.int32, device="cuda")

        def measure(count: int) -> list[float]:
            events = [
                (torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in range(count)
            ]
            for start, end in events:
                prepare()
                flush.zero_()
                start.record()
                call()
                end.record()
            torch.cuda.synchronize()
            return [start.elapsed_time(end) for start, end in events]

        return _sample(measure, warmup, budget)


def _sample(measure: Callable[[int], list[float]], warmup: float, budget: float) -> list[float]:
    measure(1)  # This one may compile.
    start = time.perf_counter()
    measure(2)
    each = max((time.perf_counter() - start) * 1e3 / 2, 1e-3)
    measure(max(0, int(warmup / each) - 2))
    return measure(max(1, int(budget / each)))


def _wall_time(call: Callable[[], Any], device: int, prepare: Callable[[], Any]) -> float:
    prepare()
    start = time.perf_counter()
    call()
    if device != HOST:
        _native.synchronize(device)
    return (time.perf_counter() - start) * 1e3

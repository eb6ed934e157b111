"""Autotuning, heuristics and the benchmarking helpers."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from runtime_kernels import add, fresh

import kernelc
import kernelc.language as tl
from kernelc import Config, knobs


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path):
    with knobs.cache.scope():
        knobs.cache.dir = tmp_path
        yield


def blocks(*sizes, **options):
    return [Config({"BLOCK": size}, **options) for size in sizes]


def grid(meta):
    return (kernelc.cdiv(meta["n"], meta["BLOCK"]),)


@kernelc.jit
def increment(x, total, n, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK != 8, "not this one")
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + index, tl.load(x + index, index < n) + 1, index < n)
    tl.store(total + index, tl.load(total + index, index < n) + 2, index < n)


class Stopwatch:
    """Reports `abs(BLOCK - best)` as each configuration's time."""

    def __init__(self, best):
        self.best, self.timed = best, []

    def tuner(self, *sizes, **options):
        def note(arguments, reset_only=False):
            self.block = arguments["BLOCK"]

        return kernelc.autotune(blocks(*sizes), ["n"], pre_hook=note, do_bench=self, **options)(fresh(add))

    def __call__(self, call, quantiles):
        call()
        self.timed.append(self.block)
        return [abs(self.block - self.best)] * len(quantiles)


def test_tuning_leaves_one_launch_of_effects(device):
    tuned = kernelc.autotune(blocks(8, 32, 64), ["n"], restore_value=["x"], reset_to_zero=["total"])(increment)
    x, total = torch.zeros(2, 100, device=device)
    tuned[grid](x, total, 100)
    assert (x == 1).all() and (total == 2).all()
    assert tuned.best_config.kwargs["BLOCK"] != 8


@pytest.mark.parametrize("configs", [blocks(32, 64), blocks(32) + blocks(32, num_warps=2)], ids=["stored", "alike"])
def test_the_first_launch_is_reset_even_if_nothing_is_timed(device, configs):
    for _ in range(2):
        x, total = torch.zeros(100, device=device), torch.ones(100, device=device, requires_grad=True)
        kernelc.autotune(configs, ["n"], reset_to_zero=["total"])(increment)[grid](x, total, 100)
        assert (total == 2).all()


def test_a_stored_winner_that_no_longer_compiles_is_tuned_again():
    @kernelc.heuristics({"ONLY": lambda arguments: arguments["out"].numel()})
    @kernelc.jit
    def fill(out, BLOCK: tl.constexpr, ONLY: tl.constexpr):
        tl.static_assert(BLOCK == ONLY)
        tl.store(out + tl.arange(0, BLOCK), BLOCK)

    with pytest.raises(kernelc.CompilationError):
        kernelc.autotune(blocks(16, 32), [])(fill)[(1,)](torch.zeros(8))
    for size in (16, 32):
        out = torch.zeros(size)
        kernelc.autotune(blocks(16, 32), [])(fill)[(1,)](out)
        assert (out == size).all()


def test_tuning_on_numpy_arrays():
    tuned = kernelc.autotune(blocks(32, 64), ["n"], restore_value=["x"], reset_to_zero=["total"])(increment)
    x, total = np.zeros((2, 100))
    tuned[grid](x, total, 100)
    assert (x == 1).all() and (total == 2).all()


def test_the_fastest_wins_once_for_each_key_and_dtype():
    watch, x = Stopwatch(best=32), torch.ones(100)
    tuned = watch.tuner(16, 32, 64)
    for tensor, n, timings in [(x, 100, 3), (x, 100, 3), (x, 50, 6), (x.double(), 50, 9)]:
        assert tuned[grid](tensor, tensor, tensor, n).src.constants == {(4,): 32}
        assert len(watch.timed) == timings


def test_results_are_kept_for_each_configuration():
    watch, x = Stopwatch(best=30), torch.ones(100)
    watch.tuner(16, 64)[grid](x, x, x, 100)
    extended = watch.tuner(16, 32, 64)
    extended[grid](x, x, x, 100)
    assert watch.timed == [16, 64, 32] and extended.best_config == Config({"BLOCK": 32})

    knobs.cache.only = True
    watch.tuner(16, 32, 64)[grid](x, x, x, 100)
    with pytest.raises(kernelc.errors.NotCachedError, match="has not been tuned"):
        watch.tuner(16, 32, 64)[grid](x, x, x, 99)


def test_a_cpu_times_no_gpu_options():
    watch, x = Stopwatch(best=32), torch.ones(100)
    tuned = watch.tuner(16, 32)
    tuned.configs += blocks(16, 32, num_warps=8, num_stages=2)
    tuned[grid](x, x, x, 100)
    assert watch.timed == [16, 32]


def test_pruning():
    watch, x = Stopwatch(best=0), torch.ones(100)
    pruning = {
        "early_config_prune": lambda configs, arguments, **_: [
            c for c in configs if c.kwargs["BLOCK"] < arguments["n"]
        ],
        "perf_model": lambda BLOCK, **_: -BLOCK,
        "top_k": 2,
    }
    watch.tuner(16, 32, 64, 128, prune_configs_by=pruning)[grid](x, x, x, 100)
    assert watch.timed == [64, 32]
    with pytest.raises(kernelc.errors.AutotunerError):
        watch.tuner(16, 32, prune_configs_by=pruning)[grid](x, x, x, 1)


def test_mistakes_are_not_mistaken_for_slow_configurations():
    x = torch.ones(100)
    with pytest.raises(kernelc.CompilationError):
        kernelc.autotune(blocks(32, -1), [])(add)[(4,)](x, x, x, 100)
    with pytest.raises(kernelc.CompilationError, match="not this one"):
        kernelc.autotune(blocks(8) + blocks(8, num_warps=2), [])(increment)[grid](x, x, 100)
    with pytest.raises(kernelc.errors.AutotunerError, match="no parameter `output`"):
        kernelc.autotune(blocks(32, 64), [], restore_value=["output"])(add)[grid](x, x, x, 100)
    with pytest.raises(ValueError, match="BLOCK cannot be both"):
        kernelc.autotune(blocks(32, 64), [])(add)[grid](x, x, x, 100, BLOCK=32)


def test_heuristics_nest_either_way(device):
    rule = kernelc.heuristics({"n": lambda arguments: arguments["x"].numel()})
    tune = kernelc.autotune(blocks(32, 64), ["n"])
    x, y = torch.randn(2, 90, device=device)
    for kernel in (rule(tune(add)), tune(rule(add))):
        out = torch.zeros_like(x)
        kernel[grid](x, y, out)
        assert torch.equal(out, x + y)


def test_warmup_compiles_every_configuration():
    x = torch.ones(100)
    compiled = kernelc.autotune(blocks(16, 32), ["n"])(fresh(add)).warmup(x, x, x, 100, grid=grid)
    assert [kernel.src.constants[4,] for kernel in compiled] == [16, 32] and x.sum() == 100


def test_warming_up_through_heuristics_times_nothing():
    watch, x = Stopwatch(best=32), torch.ones(100)
    kernel = kernelc.heuristics({"n": lambda _: 100})(watch.tuner(16, 32))
    assert kernel.warmup(x, x, x, grid=grid).name == "add" and not watch.timed


def test_compiling_in_the_background():
    kernel, x = fresh(add), torch.ones(64)
    with ThreadPoolExecutor(2) as threads, kernelc.AsyncCompileMode(threads):
        futures = [kernel.warmup(x, x, x, 64, block, grid=(1,)) for block in (64, 128)]
    assert [kernel[(1,)](x, x, x, 64, block) for block in (64, 128)] == [future.result() for future in futures]


def test_do_bench():
    # On a GPU it times what the GPU does: here, four million cycles.
    work = (lambda: torch.cuda._sleep(4_000_000)) if torch.cuda.is_available() else lambda: time.sleep(0.002)
    low, middle, high = kernelc.testing.do_bench(work, 1, 20, quantiles=[0, 0.5, 1])
    assert 1 < low <= middle <= high and low < 50


def test_perf_report(tmp_path, capsys):
    table = kernelc.testing.Benchmark(["m", "n"], [2, (3, 4)], "power", [1, 2], ["one", "two"], "", {"scale": 0.5})
    report = kernelc.testing.perf_report(table)(lambda m, n, power, scale: scale * (m * n) ** power)
    report.run(print_data=True, save_path=tmp_path, save_precision=1)
    assert (tmp_path / ".csv").read_text().split() == ["m,n,one,two", "2,2,2.0,8.0", "3,4,6.0,72.0"]
    assert "3  4  6.0  72.0" in capsys.readouterr().out


def test_helpers():
    assert [kernelc.next_power_of_2(n) for n in (0, 1, 2, 3, 1024, 1025)] == [0, 1, 2, 4, 1024, 2048]
    assert [kernelc.cdiv(n, 4) for n in (0, 1, 4, 5)] == [0, 1, 1, 2]
    kernelc.testing.assert_close(torch.ones(2, dtype=torch.bfloat16), np.array([1.005, 1]))
    with pytest.raises(AssertionError):
        kernelc.testing.assert_close(torch.ones(2), np.array([1.02, 1]))

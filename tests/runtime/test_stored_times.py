"""Tuning results outlive the build that measured them.

`samples/tuning-v1` is a cache that holds times for the two kernels here, so their text must not change.
"""

import shutil
from pathlib import Path

import pytest
import torch

import kernelc
import kernelc.language as tl
import kernelc.tilelang as tilelang
import kernelc.tilelang.language as T
from kernelc import _native, knobs
from kernelc.runtime import _stored_times
from kernelc.tilelang.profiler import Profiler

SAMPLE = Path(__file__).with_name("samples") / "tuning-v1"
TIMES = {16: 3.0, 32: 1.0, 64: 2.0}


@pytest.fixture(autouse=True)
def _one_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(_stored_times, "_machine", lambda device: ("a processor", 4))
    with knobs.cache.scope():
        knobs.cache.dir = tmp_path
        yield


def tune_triton(times, step=1):
    """The block that wins, and those that had to be timed."""
    factor = tl.constexpr(step)

    @kernelc.jit
    def count(out, n, KIND: tl.constexpr, BLOCK: tl.constexpr):
        tl.store(out + tl.arange(0, BLOCK), (factor * tl.arange(0, BLOCK)).to(KIND))

    launched, timed = [], []
    configs = [kernelc.Config({"BLOCK": block}, pre_hook=launched.append) for block in times]

    def measure(call, quantiles):
        call()
        timed.append(launched[-1]["BLOCK"])
        return [times[timed[-1]]] * len(quantiles)

    tuned = kernelc.autotune(configs, ["n"], do_bench=measure)(count)
    tuned[(1,)](torch.zeros(64), 64, tl.float32)
    return tuned.best_config.kwargs["BLOCK"], timed


def tune_tilelang(times, step=1):
    @tilelang.jit
    def count(n, kind, block=16):
        @T.prim_func
        def main(out: T.Tensor((n,), kind)):
            with T.Kernel(n // block) as first:
                for i in T.Parallel(block):
                    out[first * block + i] = step * i

        return main.with_attr("block", block)

    timed = []

    def measure(profiler, **options):
        timed.append(profiler.func.prim_func.attrs["block"])
        return times[timed[-1]]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Profiler, "do_bench", measure)
        with tilelang.autotuner.set_autotune_inputs(torch.zeros(64)):
            kernel = tilelang.autotune(configs=[{"block": block} for block in times])(count)(64, T.float32)
    return kernel.prim_func.attrs["block"], timed


LANGUAGES = pytest.mark.parametrize("tune", [tune_triton, tune_tilelang])


@LANGUAGES
def test_format_1_opens(tune, tmp_path):
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    for entry in tmp_path.glob("*/*/*"):
        entry.chmod(0o600)
    assert tune(dict.fromkeys(TIMES, 9.0)) == (32, [])


@LANGUAGES
def test_another_build_takes_the_times_over_until_the_code_changes(tune, monkeypatch):
    assert tune(TIMES) == (32, [16, 32, 64])
    monkeypatch.setattr(_native, "build_id", lambda: b"later")
    assert tune(TIMES | {8: 4.0}) == (32, [8])
    assert tune(TIMES | {64: 0.5}, step=2) == (64, [16, 32, 64])
    assert tune(TIMES) == (32, [])

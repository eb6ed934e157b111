#!/usr/bin/env python3
"""How the CPU back end scales with threads, and how its compile time scales with the tile.

    scaling.py [--only threads|tiles] [--threads 2]

`threads` times `matmul-1k` by the wall clock, and needs an idle machine. `tiles` times cold compiles of the benchmark's
kernels by processor time, with a tile and then with one at least ten times larger. Every result is checked.
"""

import argparse
import os
import sys
import tempfile
import time
from functools import partial
from statistics import harmonic_mean, median

import torch
from run import fastest, load_kernels, race, timer
from workloads import SUITE

WORKLOADS = {name: row for group in SUITE["cpu"].values() for name, row in group.items()}
TILES = {
    "add": ({"BLOCK": 1024}, {"BLOCK": 10240}),
    "transpose": ({"BM": 32, "BN": 32}, {"BM": 128, "BN": 80}),
    "softmax": ({"BLOCK": 1024}, {"BLOCK": 10240}),
    "layer-norm": ({"BLOCK": 1024}, {"BLOCK": 10240}),
    "column-sum": ({"BM": 8, "BN": 64}, {"BM": 20, "BN": 256}),
    "log-sum-exp": ({"BLOCK": 1024}, {"BLOCK": 10240}),
    "matmul-1k": ({"BM": 64, "BN": 64, "BK": 32}, {"BM": 160, "BN": 256, "BK": 128}),
    "attention-64-causal": ({"BM": 32, "BN": 32}, {"BM": 128, "BN": 128}),
    "tilelang-softmax": ({"BM": 1}, {"BM": 16}),
    "tilelang-matmul": ({"BM": 64, "BN": 64, "BK": 32}, {"BM": 256, "BN": 256, "BK": 128}),
    "tilelang-attention": ({"BM": 32, "BN": 32}, {"BM": 128, "BN": 128}),
}


def prepare(name, folder):
    """Gives the workload, and a function that makes its launch from kernels that have never been compiled."""
    make, *arguments = WORKLOADS[name]
    workload, language = make("cpu", *arguments), "tilelang" if name.startswith("tilelang") else "triton"
    return workload, lambda config: partial(workload.launch, load_kernels(language, "kernelc", folder, "cpu"), **config)


def measure_threads(threads, folder):
    workload, fresh_launch = prepare("matmul-1k", folder)
    launches, expected, timers = [fresh_launch(config) for config in workload.configs], workload.reference(), {}

    cores = os.sched_getaffinity(0)

    def on(count, measure):
        torch.set_num_threads(count)
        if count > 1:
            measure()
            return measure()
        # On a shared host cores differ in speed, so one thread takes a turn on each, once the others stop spinning.
        time.sleep(0.3)
        times = []
        for core in sorted(cores)[:threads]:
            os.sched_setaffinity(0, {core})
            measure()  # warms this core's caches
            times.append(measure())
        os.sched_setaffinity(0, cores)
        return harmonic_mean(times)

    for count in (1, threads):
        torch.set_num_threads(count)
        best = fastest([timer(launch, "cpu") for launch in launches])
        workload.out.fill_(float("nan"))
        best()
        workload.check(expected)
        timers["kernelc", count] = partial(on, count, best)
        timers["torch", count] = partial(on, count, timer(partial(workload.formula, *workload.inputs), "cpu"))
    rates = {key: workload.work / seconds / 1e9 for key, seconds in race(timers).items()}
    for name in ("kernelc", "torch"):
        one, many = rates[name, 1], rates[name, threads]
        print(f"matmul-1k, {name:8}{one:5.0f} GFLOP/s on one thread, {many:.0f} on {threads}: {many / one:.2f}x")


def measure_tiles(folder):
    torch.set_num_threads(1)
    for name, tiles in TILES.items():
        workload, fresh_launch = prepare(name, folder)
        expected, rounds = workload.reference(), []
        for _ in range(5):
            rounds.append([])
            for tile in tiles:
                workload.out.fill_(float("nan"))
                launch = fresh_launch(workload.configs[0] | tile)
                rounds[-1].append(processor_seconds(launch) - processor_seconds(launch))
                workload.check(expected)
        small, large = (median(times) * 1e3 for times in zip(*rounds, strict=True))
        print(f"{name:20}{small:5.0f} ms, then {large:4.0f} ms: {large / small:.2f}x", flush=True)


def processor_seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=["threads", "tiles"])
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["KERNELC_CACHE_DIR"] = f"{folder}/cache"
        sys.path.insert(0, folder)
        if args.only != "tiles":
            measure_threads(args.threads, folder)
        if args.only != "threads":
            measure_tiles(folder)


if __name__ == "__main__":
    main()

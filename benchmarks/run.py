#!/usr/bin/env python3
"""Times the same kernel text under kernelc and Triton (or TileLang), beside PyTorch, in one process.

    run.py --device cuda [--only memory,matmul-4k,launch] [--compilers triton] [--json FILE]

Every compiler starts with an empty cache and keeps its fastest tile sizes from one list. Each result is checked
against PyTorch in fp32, before and after timing. The contenders are then timed in alternating rounds (on a GPU
as CUDA graphs, so without launch cost) and the median is reported. A ratio above 1 favours kernelc.
On a CPU, `torch.compile` of PyTorch's formula is a contender in the memory group; it needs a C++ compiler.
Exits 1 if any contender failed or gave a wrong result.
"""

import argparse
import importlib
import importlib.util
import json
import os
import re
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from statistics import geometric_mean, median

import torch
from library import LIBRARY
from workloads import SUITE

ROUNDS = 9
COPIES = count()
clock = time.perf_counter
KERNELC_PACKAGES = {"triton": "kernelc", "tilelang": "kernelc.tilelang"}


def load_kernels(language, compiler, folder, device, file=None):
    """Imports a fresh copy of one language's kernels for the compiler, renamed so that no cache knows them."""
    package, copy = KERNELC_PACKAGES[language] if compiler == "kernelc" else language, next(COPIES)
    text = Path(__file__).with_name(f"kernels_{file or language}.py").read_text()
    text = text.replace(f"import {language}\n", f"import {package} as {language}\n")
    text = text.replace(f"import {language}.language", f"import {package}.language")
    for name in re.findall(r"^def (\w+)\(", text, re.MULTILINE):
        text = text.replace(f"\ndef {name}(", f"\ndef {name}_{copy}(") + f"{name} = {name}_{copy}\n"
    Path(folder, f"kernels_{copy}.py").write_text(text)
    importlib.invalidate_caches()
    kernels = importlib.import_module(f"kernels_{copy}")
    if set_allocator := getattr(getattr(kernels, language), "set_allocator", None):
        set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=device))
    return kernels


def wall(call, device, times=1):
    start = clock()
    for _ in range(times):
        call()
    if device == "cuda":
        torch.cuda.synchronize()
    return (clock() - start) / times


def timer(call, device):
    """Returns a function that measures the seconds one call takes, over a burst of about 20 ms."""
    wall(call, device)
    times = max(1, min(200, int(0.02 / wall(call, device))))
    if device == "cpu":
        return partial(wall, call, device, times)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(times):
            call()

    def measure(_keep_the_module_loaded=call):
        time.sleep(0.05)  # tensor-core bursts draw enough power to slow whoever is timed next
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        return start.elapsed_time(stop) / 1e3 / times

    return measure


def fastest(timers):
    return min(timers, key=lambda measure: min(measure() for _ in range(3)))


def race(timers):
    rounds = [{name: measure() for name, measure in timers.items()} for _ in range(ROUNDS)]
    return {name: median(times[name] for times in rounds) for name in timers}


def measure_workload(workload, compilers, device, torch_compile):
    libraries = workload.libraries or [partial(workload.formula, *workload.inputs)]
    timers = {"torch": fastest([timer(call, device) for call in libraries])}
    compile_ms, failed = {}, {}

    def checked(run, expected):
        workload.out.fill_(float("nan"))
        seconds = wall(run, device)
        workload.check(expected)
        return seconds

    @contextmanager
    def judged(name):
        try:
            yield
        except Exception as error:
            failed[name] = f"{type(error).__name__}: {error}"[:400]

    expected = workload.reference()
    for name, load in compilers.items():
        with judged(name):
            candidates, cold = [], []
            for config in workload.configs:
                call = partial(workload.launch, load(), **config)
                cold.append(max(checked(call, expected) - checked(call, expected), 1e-3))
                candidates.append(timer(call, device))
            timers[name], compile_ms[name] = fastest(candidates), median(cold) * 1e3
    if torch_compile:
        with judged("torch.compile"):
            torch.compiler.reset()
            in_place = torch.compile(lambda out, *inputs: out.copy_(workload.formula(*inputs)), dynamic=False)
            call = partial(in_place, workload.out, *workload.inputs)
            compile_ms["torch.compile"] = (checked(call, expected) - checked(call, expected)) * 1e3
            # It keeps the faster of writing to `out`, as kernelc does, and returning a tensor of its own.
            allocating = partial(
                torch.compile(lambda *x: workload.formula(*x).contiguous(), dynamic=False), *workload.inputs
            )
            timers["torch.compile"] = fastest([timer(call, device), timer(allocating, device)])
    times = race(timers)

    # What was timed must still do the work, on other data.
    first = workload.inputs[0]
    first.copy_(first.float().flip(-1))
    expected = workload.reference()
    for name in compile_ms.keys() & compilers.keys():
        with judged(name):
            checked(timers[name], expected)
    return {
        "rate": {name: workload.work / seconds / 1e9 for name, seconds in times.items() if name not in failed},
        "unit": workload.unit,
        "compile_ms": compile_ms,
        "failed": failed,
    }


def measure_launch(compilers, device):
    """Microseconds per call of a tiny kernel with five arguments, from Python."""
    x, y, out = (torch.randn(128, device=device) for _ in range(3))
    modules = {name: load() for name, load in compilers.items()}
    calls = {name: lambda K=K: K.add[(1,)](x, y, out, 128, BLOCK=128) for name, K in modules.items()}
    calls["torch"] = lambda: torch.add(x, y, out=out)
    for call in calls.values():
        wall(call, device)
    times = race({name: partial(wall, call, device, 3000) for name, call in calls.items()})
    for name, call in calls.items():
        x.normal_()
        call()
        assert torch.equal(out, x + y), f"{name}: wrong result"
    return {name: seconds * 1e6 for name, seconds in times.items()}


def ratios(row):
    rate, cold = row["rate"], row["compile_ms"]
    if "kernelc" not in rate:
        return {}
    found = {f"vs {peer}": rate["kernelc"] / rate[peer] for peer in rate if peer != "kernelc"}
    return found | {f"compile vs {peer}": cold[peer] / cold["kernelc"] for peer in cold if peer != "kernelc"}


def cells(figures, digits):
    return "  ".join(f"{name} {value:.{digits}f}" for name, value in figures.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=SUITE, required=True)
    parser.add_argument(
        "--only",
        default="memory,tensor,tilelang,launch",
        help="groups or workloads, with commas; `library` is a further group",
    )
    parser.add_argument(
        "--compilers", help="default: kernelc; on a CPU, torch.compile; on a GPU, triton and tilelang where installed"
    )
    parser.add_argument("--json", type=Path)
    parser.add_argument("--processor-time", action="store_true", help="one thread, timed so as to suit a busy machine")
    args = parser.parse_args()
    if args.processor_time:
        global clock
        clock = time.process_time
        torch.set_num_threads(1)
    device, only = args.device, set(args.only.split(","))
    suite = SUITE[device] | {"library": LIBRARY[device]}
    if unknown := only - {"launch", *suite, *(name for group in suite.values() for name in group)}:
        parser.error(f"no such group or workload: {', '.join(sorted(unknown))}")

    scratch = tempfile.TemporaryDirectory()
    for name in ("KERNELC", "TRITON", "TILELANG", "TORCHINDUCTOR"):
        os.environ[f"{name}_CACHE_DIR"] = f"{scratch.name}/{name}"
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    sys.path.insert(0, scratch.name)
    peers = (
        [name for name in KERNELC_PACKAGES if importlib.util.find_spec(name)] if device == "cuda" else ["torch.compile"]
    )
    names = args.compilers.split(",") if args.compilers else ["kernelc", *peers]

    def compilers(group):
        language = "tilelang" if group == "tilelang" else "triton"
        return {
            name: partial(load_kernels, language, name, scratch.name, device, "library" if group == "library" else None)
            for name in names
            if name in ("kernelc", language)
        }

    print(torch.cuda.get_device_name() if device == "cuda" else f"CPU, {torch.get_num_threads()} threads")

    report = {"workloads": {}, "groups": {}}
    for group, members in suite.items():
        found = []
        for name, (make, *arguments) in members.items():
            if not only & {group, name}:
                continue
            workload, torch_compile = make(device, *arguments), group == "memory" and "torch.compile" in names
            row = report["workloads"][name] = measure_workload(workload, compilers(group), device, torch_compile)
            found.append(ratios(row))
            print(
                f"{name:23}{row['unit']:8}{cells(row['rate'], 0)} | compile ms: {cells(row['compile_ms'], 0)}"
                f" | {cells(found[-1], 2)} {row['failed'] or ''}",
                flush=True,
            )
        if found and all(found):
            shared = [key for key in found[0] if all(key in row for row in found)]
            report["groups"][group] = {key: geometric_mean([row[key] for row in found]) for key in shared}
            print(f"{group}, geometric mean: {cells(report['groups'][group], 2)}")
    if "launch" in only:
        report["launch_us"] = measure_launch(compilers("launch"), device)
        print(f"launch, microseconds: {cells(report['launch_us'], 2)}")
    if args.json:
        args.json.write_text(json.dumps(report, indent=1))
    return any(row["failed"] for row in report["workloads"].values())


if __name__ == "__main__":
    sys.exit(main())

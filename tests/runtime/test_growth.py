"""Launches leave no memory behind, and compiling costs what the kernel's length suggests. `--full -s` shows figures."""

import itertools
import json

import long_kernels
import pytest
import torch
from runtime_kernels import python, write

import kernelc
import kernelc.language as tl
from kernelc.errors import ExecutionError

LAUNCHES = """
    import os, sys
    import torch
    import kernelc.tilelang.language as T
    from runtime_kernels import add, kernelc, tl

    device, count = sys.argv[1], int(sys.argv[2])
    x = torch.zeros(64, device=device)
    tuned = kernelc.autotune([kernelc.Config({"BLOCK": block}) for block in (64, 128)], key=[])(add)
    size = T.dynamic("size")

    @kernelc.tilelang.compile
    @T.prim_func
    def fill(out: T.Tensor((size,), "float32"), value: T.int32):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(64):
                out[i] = value

    # Tensor objects and numbers keep changing, so that whatever remembers them would grow.
    ways = {
        "jit": lambda n: add[lambda meta: (1,)](x[:], x, x, 64 + n * 16, BLOCK=tl.constexpr(64)),
        "autotuned": lambda n: tuned[(1,)](x, x, x, -n * 16),
        "tilelang": lambda n: fill(x[: 1 + n // 16 % 64], n // 16),
    }

    def resident_after(launch, numbers):
        for n in numbers:
            launch(n)
        x.cpu()
        return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    for name, launch in ways.items():
        before = resident_after(launch, range(5000))
        # Some systems map memory 2 MiB at a time. Such a step comes once, and a leak in every round.
        for start in range(5000, 5000 + 3 * count, count):
            growth = resident_after(launch, range(start, start + count)) - before
            before += growth
            if growth < 5 * count:
                break
        print(name, growth)
"""


@pytest.mark.backends("cpu", "cuda")
def test_a_million_launches_take_under_five_megabytes(tmp_path, device, request):
    count = 1_000_000 if request.config.getoption("--full") else 40_000
    lines = python(write(tmp_path / "launches.py", LAUNCHES), device, count).stdout.splitlines()
    print(f"bytes after {count} launches:", *lines, sep="\n")
    assert len(lines) == 3 and all(int(line.split()[1]) < 5 * count for line in lines)


@pytest.mark.backends("cpu", "sm_90")
def test_ten_times_the_length_costs_at_most_fifteen_times_as_much(backend, request):
    arguments = [20] if request.config.getoption("--full") else [15, "offsets", "updates", "tilelang-branches"]
    variables = {} if backend == "cpu" else {"KERNELC_SIMULATE": backend}
    lines = python(long_kernels.__file__, *arguments, **variables).stdout.splitlines()
    print(*lines, sep="\n")
    steep = [
        (kind, what) for kind, short, long in map(json.loads, lines) for what in short if long[what] > 15 * short[what]
    ]
    assert lines and not steep


@kernelc.jit(debug=True)
def walk(data, out, step, limit):
    program = tl.program_id(0) * 3 + tl.program_id(1)
    pointer, total = data + program, 0
    for i in tl.static_range(400):
        pointer += step ^ i % 2
        total = total * 3 + (tl.load(pointer) ^ step) + i
    tl.device_assert(program < limit, "too far")
    tl.store(out + program, total)


@kernelc.jit
def long_loop(data, out, rounds, limit):
    at = tl.program_id(0) * 40 + tl.arange(0, 40)
    x, total = tl.load(data + at, at < limit, other=1), 0
    for k in range(rounds):
        if k != 1:
            for i in tl.static_range(60):
                x = x * 3 + tl.load(data + at + i + k, at < limit - i, other=i)
                total += tl.sum(x)
    tl.store(out + at, x + total)


def test_values_cross_between_the_pieces_of_a_long_loop():
    data, out = torch.randint(99, (200,), dtype=torch.int32), torch.zeros(2, 40, dtype=torch.int32)
    at = torch.arange(80).view(2, 40)
    x, total = torch.where(at < 75, data[at], 1), 0
    for k, i in itertools.product((0, 2), range(60)):
        x = x * 3 + torch.where(at < 75 - i, data[at + i + k], i)
        total += x.sum(1, keepdim=True, dtype=torch.int32)
    assert "@piece3(" in long_loop[(2,)](data, out, 3, 75).asm["llir"]
    assert torch.equal(out, x + total)


def test_a_long_kernel_runs_each_program_and_reports_an_assertion():
    data, out = torch.randint(99, (1100,), dtype=torch.int32), torch.zeros(6, dtype=torch.int32)
    expected, places = torch.zeros_like(out), torch.arange(6)
    for i in range(400):
        places += 2 ^ i % 2
        expected = expected * 3 + (data[places] ^ 2) + i
    assert "@piece1(" in walk[(2, 3)](data, out, 2, 6).asm["llir"]
    assert torch.equal(out, expected)
    with pytest.raises(ExecutionError, match="too far"):
        walk[(2, 3)](data, out, 2, 4)

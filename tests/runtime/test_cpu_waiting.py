"""Programs that wait for later ones, on a CPU that has fewer threads than the grid has programs."""

import bundles
import pytest
import torch

import kernelc
import kernelc.language as tl
import kernelc.tilelang as tilelang
import kernelc.tilelang.language as T

pytestmark = pytest.mark.backends("cpu")
ROW = 32


@pytest.fixture(params=["jit", "bundle"])
def launch(request, cpu_threads, tmp_path):
    """Launches a kernel whose parameters are a tensor of floats, one of integers, and constants."""

    def from_bundle(kernel, programs, rows, flags, **constants):
        path = tmp_path / "kernel.kcb"
        kernelc.export(kernel, path, signature="*fp32, *i32", constants=constants, targets="cpu", debug=True)
        bundles.Bundle(bundles.build_runtime(tmp_path), path).launch(rows, flags, grid=(programs, 1, 1))

    def from_python(kernel, programs, rows, flags, **constants):
        kernel[(programs,)](rows, flags, **constants, debug=True)

    return from_bundle if request.param == "bundle" else from_python


@kernelc.jit
def meet(arrivals, expected, POLL: tl.constexpr):
    tl.atomic_add(arrivals, 1)
    if POLL == "atomic":
        while tl.atomic_add(arrivals, 0) < expected:
            pass
    elif POLL == "volatile":
        while tl.load(arrivals, volatile=True) < expected:
            pass
    else:
        seen = tl.zeros((64,), tl.int32)
        while tl.max(seen) < expected:
            seen = tl.load(arrivals + tl.arange(0, 64), tl.arange(0, 64) == 0, cache_modifier=".cv")


@kernelc.jit
def add_next_row(rows, arrivals, ROUNDS: tl.constexpr, POLL: tl.constexpr):
    own, count, at = tl.program_id(0), tl.num_programs(0), tl.arange(0, 32)
    for round in range(ROUNDS):
        total = tl.load(rows + own * 32 + at) + tl.load(rows + (own + 1) % count * 32 + at)
        meet(arrivals, (2 * round + 1) * count, POLL)
        tl.store(rows + own * 32 + at, total)
        meet(arrivals, (2 * round + 2) * count, POLL)


@pytest.mark.parametrize(("programs", "poll"), [(1, "atomic"), (132, "atomic"), (7, "volatile"), (20, "tile")])
def test_a_grid_wide_barrier(launch, programs, poll):
    expected = torch.randn(programs, ROW)
    rows, arrivals = expected.clone(), torch.zeros(1, dtype=torch.int32)
    launch(add_next_row, programs, rows, arrivals, ROUNDS=3, POLL=poll)
    for _ in range(3):
        expected = expected + expected.roll(-1, 0)
    assert torch.equal(rows, expected) and arrivals == 6 * programs


@kernelc.jit
def sum_from_the_end(rows, ready, GROUP: tl.constexpr, FAILING: tl.constexpr):
    own, at = tl.program_id(0), tl.arange(0, 32)
    total = tl.load(rows + own * 32 + at)
    tl.device_assert(own != FAILING, "this program fails")
    if (own + 1) % GROUP != 0:
        while tl.atomic_cas(ready + own + 1, 1, 1) == 0:
            pass
        total += tl.load(rows + (own + 1) * 32 + at)
    tl.store(rows + own * 32 + at, total)
    tl.atomic_xchg(ready + own, 1)


@pytest.mark.parametrize(("groups", "group"), [(1, 50), (200, 3)])
def test_each_program_waits_for_the_next(launch, groups, group):
    x = torch.randint(-99, 99, (groups, group, ROW)).float()
    rows, ready = x.clone(), torch.zeros(groups * group, dtype=torch.int32)
    launch(sum_from_the_end, groups * group, rows, ready, GROUP=group, FAILING=-1)
    assert torch.equal(rows, x.flip(1).cumsum(1).flip(1))


def test_a_failed_assertion_ends_the_waits(launch):
    with pytest.raises((kernelc.errors.ExecutionError, bundles.Refusal), match="this program fails"):
        launch(sum_from_the_end, 20, torch.zeros(20, ROW), torch.zeros(20, dtype=torch.int32), GROUP=20, FAILING=11)


def test_a_loop_that_takes_work_from_a_queue_is_not_a_wait(backend):
    @kernelc.jit
    def double(rows, taken, count):
        row = tl.atomic_add(taken, 1)
        while row < count:
            at = rows + row * 32 + tl.arange(0, 32)
            tl.store(at, 2 * tl.load(at))
            row = tl.atomic_add(taken, 1)

    x, flags = torch.randn(500, ROW), torch.zeros(2, dtype=torch.int32)
    rows = x.clone()
    assert "pause" not in double[(8,)](rows, flags, len(x)).asm["lowered"]
    assert torch.equal(rows, 2 * x)
    assert "pause" in sum_from_the_end.warmup(rows, flags, 2, -1, grid=(2,)).asm["lowered"]


def test_a_tilelang_block_waits_for_a_later_one(cpu_threads):
    @T.prim_func
    def count_down(places: T.Tensor((9,), "int32"), turn: T.Tensor((1,), "int32")):
        with T.Kernel(9, threads=1) as block:
            while T.atomic_load(turn[0], memory_order="acquire") != 8 - block:
                pass
            places[block] = turn[0]
            T.atomic_add(turn[0], 1, memory_order="release")

    places = torch.full((9,), -1, dtype=torch.int32)
    tilelang.compile(count_down)(places, torch.zeros(1, dtype=torch.int32))
    assert places.tolist() == list(range(8, -1, -1))

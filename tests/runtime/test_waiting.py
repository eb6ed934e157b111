"""Programs that wait for later ones, on machines that run fewer at once than the grid has."""

import bundles
import pytest
import torch

import kernelc
import kernelc.language as tl
import kernelc.tilelang as tilelang
import kernelc.tilelang.language as T

ROW = 32
on_the_cpu = pytest.mark.backends("cpu")
elsewhere = pytest.mark.backends("interpreter", "checked", "sm_90", "sm_80", "cuda")
barriers = pytest.mark.parametrize(
    ("programs", "poll"), [(1, "atomic"), (132, "atomic"), (7, "volatile"), (20, "tile")]
)
chains = pytest.mark.parametrize(("groups", "group"), [(1, 50), (200, 3)])


def from_python(kernel, programs, rows, flags, **constants):
    kernel[(programs,)](rows, flags, **constants, debug=True)


@pytest.fixture(params=["jit", "bundle"])
def launch(request, cpu_threads, tmp_path):
    """Launches a kernel whose parameters are a tensor of floats, one of integers, and constants."""

    def from_bundle(kernel, programs, rows, flags, **constants):
        path = tmp_path / "kernel.kcb"
        kernelc.export(kernel, path, signature="*fp32, *i32", constants=constants, targets="cpu", debug=True)
        bundles.Bundle(bundles.build_runtime(tmp_path), path).launch(rows, flags, grid=(programs, 1, 1))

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


def check_barrier(launch, device, programs, poll):
    expected = torch.randn(programs, ROW, device=device)
    rows, arrivals = expected.clone(), torch.zeros(1, dtype=torch.int32, device=device)
    launch(add_next_row, programs, rows, arrivals, ROUNDS=3, POLL=poll)
    for _ in range(3):
        expected = expected + expected.roll(-1, 0)
    assert torch.equal(rows, expected) and arrivals == 6 * programs


@on_the_cpu
@barriers
def test_a_grid_wide_barrier_on_the_cpu(launch, programs, poll):
    check_barrier(launch, "cpu", programs, poll)


@elsewhere
@barriers
def test_a_grid_wide_barrier(device, backend, programs, poll):
    # A ".cv" load sees the flag change, but orders nothing.
    if (backend, poll) == ("checked", "tile"):
        with pytest.raises(kernelc.errors.ExecutionError, match="data race on element 0 of `arrivals`"):
            check_barrier(from_python, device, programs, poll)
    else:
        check_barrier(from_python, device, programs, poll)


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


def check_chain(launch, device, groups, group):
    x = torch.randint(-99, 99, (groups, group, ROW), device=device).float()
    rows, ready = x.clone(), torch.zeros(groups * group, dtype=torch.int32, device=device)
    launch(sum_from_the_end, groups * group, rows, ready, GROUP=group, FAILING=-1)
    assert torch.equal(rows, x.flip(1).cumsum(1).flip(1))


@on_the_cpu
@chains
def test_each_program_waits_for_the_next_on_the_cpu(launch, groups, group):
    check_chain(launch, "cpu", groups, group)


@elsewhere
@chains
def test_each_program_waits_for_the_next(device, groups, group):
    check_chain(from_python, device, groups, group)


@on_the_cpu
def test_a_failed_assertion_ends_the_waits(launch):
    with pytest.raises((kernelc.errors.ExecutionError, bundles.Refusal), match="this program fails"):
        launch(sum_from_the_end, 20, torch.zeros(20, ROW), torch.zeros(20, dtype=torch.int32), GROUP=20, FAILING=11)


@on_the_cpu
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


@pytest.mark.backends("cpu", "interpreter", "checked", "sm_90")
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


@kernelc.jit
def pass_back(values, ready, SEM: tl.constexpr):
    own = tl.program_id(0)
    tl.store(values + own, own + 1)
    while tl.atomic_add(ready + own + 1, 0, sem=SEM) == 0:
        pass
    tl.store(values + own, tl.load(values + own) + tl.load(values + own + 1))
    tl.atomic_xchg(ready + own, 1, sem=SEM)


@pytest.mark.backends("checked")
def test_checked_mode_finds_races_between_programs_that_wait(backend):
    values, ready = torch.zeros(6, dtype=torch.int32), torch.tensor([0, 0, 0, 0, 0, 1], dtype=torch.int32)
    with pytest.raises(kernelc.errors.ExecutionError, match="data race on element 4 of `values`"):
        pass_back[(5,)](values.clone(), ready.clone(), "relaxed")
    pass_back[(5,)](values, ready, "acq_rel")
    assert values.tolist() == [15, 14, 12, 9, 5, 0]


@pytest.mark.backends("checked", "interpreter")
@pytest.mark.parametrize(
    ("programs", "others"),
    [(1, "no other program is left"), (9, "all 9 programs that are left wait"), (9000, "no more than 8192 programs")],
)
def test_a_deadlock_is_an_error_at_its_loop(backend, programs, others):
    values, ready = torch.zeros(2, programs + 1, dtype=torch.int32)
    with pytest.raises(
        kernelc.errors.ExecutionError, match=rf"never ends in program \(0, 0, 0\), and {others}"
    ) as info:
        pass_back[(programs,)](values, ready, "acq_rel")
    assert "while tl.atomic_add" in str(info.value)


@pytest.mark.backends("checked", "interpreter")
def test_a_long_loop_is_not_a_deadlock_but_an_endless_one_is(backend):
    @kernelc.jit
    def count(out, flag, step):
        rounds = 0
        while rounds < 1000 and tl.load(flag, volatile=True) == 0:
            rounds += step
        tl.store(out + tl.program_id(0), rounds)

    out, flag = torch.zeros(3, dtype=torch.int32), torch.zeros(1, dtype=torch.int32)
    count[(3,)](out, flag, 3)
    assert out.tolist() == [1002] * 3
    with pytest.raises(kernelc.errors.ExecutionError, match="deadlock"):
        count[(3,)](out, flag, 0)

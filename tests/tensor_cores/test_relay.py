"""Blocks that a persistent grid's last round leaves idle start its programs for the others."""

import pytest
import torch

import kernelc
import kernelc.language as tl
from kernelc import knobs
from lowering import HOPPER, checked, count, poison, small

pytestmark = pytest.mark.backends(*HOPPER)

#: Rings of more than half of the shared memory, so that a block has its multiprocessor to itself.
DEEP = {"num_stages": 6}


@kernelc.jit
def tile(pointer, index, stride=128, COLUMNS: tl.constexpr = 128):
    return pointer + (index * 64 + tl.arange(0, 64)[:, None]) * stride + tl.arange(0, COLUMNS)[None, :]


@kernelc.jit
def products(a, b, out, log, stride, steps, WITH: tl.constexpr):
    own, index, total = tl.program_id(0), 0, 0
    acc, peak = tl.zeros((64, 128), tl.float32), tl.zeros((64,), tl.float16)
    if WITH == "a loaded start":
        acc = tl.load(tile(out, own))
    elif WITH == "a store before":
        tl.atomic_add(log + own, 1, sem="relaxed")
    elif WITH == "a wide variable":
        total = total.to(tl.int64)
    kept = tl.load(tile(a, own, stride, 64))
    for step in range(steps):
        x = tl.load(tile(a + 64 * (index if WITH == "a carried address" else step), own, stride, 64))
        y = tl.load(tile(b, step))
        acc = tl.dot(x, y, acc)
        if WITH == "a tile from before" or WITH == "a tile kept until after":
            acc = tl.dot(kept, y, acc)
        elif WITH == "more variables" or WITH == "a wide variable":
            peak, total = tl.maximum(peak, tl.max(acc, axis=1).to(tl.float16)), (total * 3 + step) % 7
        elif WITH == "a store inside":
            tl.atomic_add(log + own, 1, sem="relaxed")
        index = (index * 2 + 1) % steps
    if WITH == "a second loop":
        for step in range(steps // 2):
            acc = tl.dot(tl.load(tile(a + 64 * step, own, stride, 64)), tl.load(tile(b, step + 1)), -acc)
    elif WITH == "a tile kept until after":
        acc = tl.dot(kept, tl.load(tile(b, 0)), acc)
    tl.atomic_add(log + own, total.to(tl.int32) + 1, sem="relaxed")
    tl.store(tile(out, own), acc + peak[:, None])


def run(device, programs, steps, case="", padding=0, **options):
    stride = 64 * max(steps, 1) + padding
    tensors = (
        small(programs * 64, stride),
        small(max(steps, 1), 64, 128),
        small(programs * 64, 128, dtype=torch.float32),
    )
    log = poison(programs, dtype=torch.int32)
    return checked(device, products, (programs,), *tensors, log, stride, steps, case, **DEEP | options)


def blocks_of(device, paired=False):
    return 3 + paired if device == "cpu" else torch.cuda.get_device_properties(device).multi_processor_count


def steps_on(device, first_legs=1):
    """Enough for a handover to pay, where each idle block has this many to make."""
    return 6 if device == "cpu" else 8 + 16 * first_legs


@pytest.mark.parametrize(
    "case, relayed",
    [
        ("", True),
        ("a loaded start", True),
        ("a tile from before", True),
        ("more variables", True),
        ("a second loop", True),
        ("a store before", False),
        ("a store inside", False),
        ("a carried address", False),
        ("a wide variable", False),
        ("a tile kept until after", False),
    ],
)
def test_which_loops_are_relayed(device, case, relayed):
    code = run(device, blocks_of(device) + 2, steps_on(device), case)
    assert count(code, "block_count") and bool(count(code, "handover")) == relayed


@pytest.mark.parametrize("paired", [False, True])
def test_every_share_of_the_last_round(device, paired):
    blocks, steps = blocks_of(device, paired), steps_on(device, 2)
    for programs in {1, blocks, blocks + 1, blocks + blocks * 2 // 3, 2 * blocks + 2}:
        code = run(device, programs, steps, padding=8 * paired)
        assert count(code, "handover") and bool(count(code, "tensor_load_to_pair")) == paired


@pytest.mark.parametrize("steps", [0, 1, 2, 3])
def test_short_loops(device, steps):
    run(device, blocks_of(device) + 1, steps)


@pytest.mark.parametrize("options", [{"disable": "relay"}, {"num_stages": 3}], ids=str)
def test_no_relay_if_switched_off_or_blocks_share_a_multiprocessor(device, options):
    assert not count(run(device, 4, 3, **options), "handover")


@kernelc.jit
def crowded(a, b, out, steps, HELD: tl.constexpr):
    acc, held = tl.zeros((64, 128), tl.float32), ()
    for index in tl.static_range(HELD):
        held += (tl.load(tile(out, HELD * tl.program_id(0) + index)),)
    for step in range(steps):
        acc = tl.dot(tl.load(tile(a, step, 64, 64)), tl.load(tile(b, step)), acc)
    for index in tl.static_range(HELD):
        acc = acc * 2 + held[index]
    tl.store(tile(out, HELD * tl.program_id(0)), acc)


@pytest.mark.parametrize("held, relayed", [(1, True), (3, False)])
def test_a_relay_needs_registers_to_spare(device, held, relayed):
    tensors = small(3, 64, 64), small(3, 64, 128), small(4 * held, 64, 128, dtype=torch.float32)
    code = checked(device, crowded, (4,), *tensors, 3, held, disable="more-warps", **DEEP)
    assert count(code, "block_count") and bool(count(code, "handover")) == relayed


class Product:
    """Random operands, and the bits that they give with no relay."""

    def __init__(self, steps=64):
        self.programs, self.steps = blocks_of("cuda") * 3 // 2, steps
        self.a = torch.randn(self.programs * 64, 64 * steps, device="cuda").half()
        self.b = torch.randn(steps, 64, 128, device="cuda").half()
        self.log = torch.zeros(self.programs, dtype=torch.int32, device="cuda")
        self.out = torch.empty(self.programs * 64, 128, device="cuda")
        with knobs.nvidia.scope():
            knobs.nvidia.disable = "relay"
            self.launch()
        self.expected = self.out.clone()
        torch.testing.assert_close(self.expected, self.a.float() @ self.b.float().flatten(0, 1), atol=1e-2, rtol=1e-3)
        self.wrong = torch.zeros((), dtype=torch.int64, device="cuda")

    def launch(self):
        self.out.fill_(float("nan"))
        products[(self.programs,)](self.a, self.b, self.out, self.log, 64 * self.steps, self.steps, "", **DEEP)

    def check(self):
        self.launch()
        self.wrong += (self.out != self.expected).sum()


@pytest.mark.gpu
def test_launches_that_overlap_keep_their_own_sums():
    """There are more streams and graphs than workspaces, and the graphs were all captured on one stream."""
    cases, graphs = [Product() for _ in range(12)], []
    for case in cases[:6]:
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1]):
            case.check()
    streams = [torch.cuda.Stream() for _ in cases]
    torch.cuda.synchronize()
    for _ in range(50):
        for stream, work in zip(
            streams, [graph.replay for graph in graphs] + [c.check for c in cases[6:]], strict=True
        ):
            with torch.cuda.stream(stream):
                work()
    torch.cuda.synchronize()
    assert [case.wrong.item() for case in cases] == [0] * len(cases)

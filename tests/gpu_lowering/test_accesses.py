"""The width of accesses, what is known of arguments, and the transformations of loops without dots."""

import re

import pytest
import torch

import kernelc
import kernelc.language as tl
from lowering import GPUS, checked, count, poison, small, widths

pytestmark = pytest.mark.backends(*GPUS)


@kernelc.jit
def copy_rows(x, out, start, stride, step, columns, rows, fill):
    m, n = tl.program_id(0) * 16 + tl.arange(0, 16)[:, None], tl.arange(0, 128)[None, :]
    values = tl.load(x + start + m * stride + n * step, mask=(m < rows) & (n < columns), other=fill)
    tl.store(out + m * 128 + n, values)


@kernelc.jit
def copy_dense_rows(x, out, start, stride, columns, rows, fill):
    copy_rows(x, out, start, stride, 1, columns, rows, fill)


USUAL = {"start": 0, "stride": 144, "step": 1, "columns": 96, "rows": 20, "fill": 7}


def run_copy(device, dtype=torch.float16, **changes):
    tensors = small(32 * 300, dtype=dtype), poison(32, 128).to(dtype)
    return checked(device, copy_rows, (2,), *tensors, *(USUAL | changes).values())


@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.float32, torch.float64], ids=str)
def test_aligned_accesses_are_16_bytes_wide(device, dtype):
    code = run_copy(device, dtype)
    assert widths(code) == widths(code, "vec_store") == {16}


@pytest.mark.parametrize(
    "changes, width",
    [({"stride": 136}, 16), ({"stride": 132}, 8), ({"start": 2}, 4), ({"columns": 95}, 2), ({"step": 2}, 2)],
    ids=str,
)
def test_a_load_is_as_wide_as_its_arguments_allow(device, changes, width):
    assert min(widths(run_copy(device, **changes))) == width


@pytest.mark.parametrize(
    "name, value, recompiles",
    [
        *[("rows", rows, False) for rows in (1, 16, 17)],
        *[("fill", fill, False) for fill in (1, 16)],
        *[(name, 8, False) for name in ("start", "stride", "columns")],
        *[(name, 4, True) for name in ("start", "stride", "columns")],
    ],
)
def test_which_arguments_recompile(device, name, value, recompiles):
    x, out = small(32 * 300).to(device), poison(32, 128).to(device, torch.float16)
    usual = {key: USUAL[key] for key in USUAL if key != "step"}
    first, second = (copy_dense_rows[(2,)](x, out, **arguments) for arguments in (usual, usual | {name: value}))
    assert (first.hash != second.hash) == recompiles


def test_only_a_step_of_one_is_special(device):
    x, out = small(32 * 600).to(device), poison(32, 128).to(device, torch.float16)
    one, three, five = (copy_rows[(2,)](x, out, **USUAL | {"step": step}).hash for step in (1, 3, 5))
    assert one != three == five


@kernelc.jit
def long_row(x, out, length):
    index = tl.arange(0, 4096)
    tl.store(out, tl.sum(tl.load(x + index, mask=index < length, other=1.0)))


def test_the_masked_end_of_a_long_row_has_no_code(device):
    x = small(4096, dtype=torch.float32)

    def loads(length):
        code = checked(device, long_row, (1,), x, poison(1), length)
        return len(re.findall(r"vec_load\(align:16.* : f32\[4\]", code))

    full = loads(4096)
    assert [full - loads(length) for length in (-4, 0, 4, 2560, 2564, 3072, 3076)] == [0, 0, 3, 3, 2, 2, 0]


@kernelc.jit
def rotated(x, out, start, period):
    index = tl.arange(0, 512)
    tl.store(out + index, tl.load(x + 512 + (start + index) % period))


@pytest.mark.parametrize("start, period, width", [(64, 96, 16), (-64, 96, 4), (64, -96, 4), (64, 0, 4), (64, 97, 4)])
def test_a_remainder_is_vectorised_while_nothing_is_negative(device, start, period, width):
    assert min(widths(checked(device, rotated, (1,), torch.randn(1024), poison(512), start, period))) == width


@kernelc.jit
def summed(x, out, first, length, steps, BLOCK: tl.constexpr, HOW: tl.constexpr):
    lane, total, carried = tl.arange(0, BLOCK), tl.zeros((BLOCK,), tl.float32), 0
    for step in tl.range(steps, num_stages=3 if HOW == "staged" else None):
        index = (carried if HOW == "carried index" else step) * BLOCK + lane
        mask = index % 3 < length if HOW == "holes" else first + index < length
        total += tl.load(x + index, mask=mask, volatile=HOW == "volatile")
        carried = (carried * 2 + 1) % 5
    tl.store(out + lane, total)


def run_sum(device, block, how="", first=0, length=1200, steps=5, **options):
    tensors = small(5 * block, dtype=torch.float32), poison(block)
    return checked(device, summed, (1,), *tensors, first, length, steps, block, how, num_warps=1, **options)


@pytest.mark.parametrize("how, prefetches", [("", True), ("carried index", False), ("volatile", False)])
def test_prefetching(device, how, prefetches):
    assert bool(count(run_sum(device, 256, how), "cache_prefetch")) == prefetches


def test_prefetch_switch(device):
    assert not count(run_sum(device, 256, disable="prefetch"), "cache_prefetch")


@pytest.mark.parametrize("steps", [0, 1, 2, 5])
def test_a_loop_that_asks_for_stages(device, steps):
    assert count(run_sum(device, 256, "staged", steps=steps), "copy_async")


@pytest.mark.parametrize(
    "how, first, length, paths",
    [("", 0, 513, 2), ("", 0, 511, 2), ("", 2**31 - 301, 2**31 - 99, 2), ("holes", 0, 1, 1), ("volatile", 0, 513, 1)],
)
def test_whole_tiles_take_a_path_without_masks(device, how, first, length, paths):
    switches = "split-loops,load-early", "split-loops,load-early,unmask"
    loads = [count(run_sum(device, 256, how, first, length, disable=switch), "vec_load") for switch in switches]
    assert loads[0] == paths * loads[1]


@kernelc.jit
def windowed(x, out, start, limit, HOW: tl.constexpr):
    at = tl.arange(0, 256)
    index, odd = start + at, at % 2 == 1
    if HOW == "chained":
        inside = odd & (index >= 0) & (index < limit)
    elif HOW == "reversed":
        inside = (index < limit) & odd & (index >= 0)
    elif HOW == "from one":
        inside = (index >= 1) & (index < limit)
    else:
        inside = (at + start // 2 >= 0) & (index < limit)
    tl.store(out + at, tl.load(x + at, mask=inside, other=9))


@pytest.mark.parametrize("how, merged", [("chained", True), ("reversed", True), ("from one", False), ("apart", False)])
def test_both_ends_of_a_range_take_one_comparison(device, how, merged):
    for start, limit in [(-101, 91), (-101, -5), (3, 0), (2**31 - 101, 2**31 - 1), (-(2**31), 7)]:
        code = checked(device, windowed, (1,), small(256), poison(256), start, limit, how)
        assert bool(count(code, "le_s")) != merged

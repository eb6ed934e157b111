"""Each side of the conditions under which a loop without dots gets stages that it did not ask for."""

import pytest
import torch

import kernelc
import kernelc.language as tl
from lowering import GPUS, checked, count, poison, small

pytestmark = pytest.mark.backends(*GPUS)


@kernelc.jit
def columns(x, scales, out, rows, width, ROWS: tl.constexpr, HOW: tl.constexpr):
    c, total = tl.program_id(0) * 64 + tl.arange(0, 64)[None, :], tl.zeros((ROWS, 64), tl.float32)
    for _ in tl.static_range(2 if HOW == "two passes" else 1):
        for top in tl.range(0, 2 * ROWS if HOW == "brief" else rows, ROWS, num_stages=1 if HOW == "asked" else None):
            r = top + tl.arange(0, ROWS)[:, None]
            tile = tl.load(x + r * width + c, mask=r < rows, other=-1.0 if HOW == "filled" else 0.0)
            if HOW == "scalar load":
                tile *= tl.load(scales + top)
            elif HOW == "reduces":
                tile -= tl.max(tile)
            elif HOW == "writes":
                tl.store(scales + top, 1.0, mask=tl.program_id(0) == 0)
            total += tile
    tl.store(out + c, tl.sum(total, axis=0, keep_dims=True))


def is_staged(device, how="", rows=300, width=128, tile_rows=32, **options):
    arguments = small(rows, width), small(rows), poison(128), rows, width, tile_rows, how
    return count(checked(device, columns, (2,), *arguments, **options), "copy_async") > 0


@pytest.mark.parametrize("rows", [1, 32, 33, 150, 300])
@pytest.mark.parametrize("how", ["", "filled"])
def test_a_loop_that_accumulates(device, how, rows):
    assert is_staged(device, how, rows)


@pytest.mark.parametrize("how", ["two passes", "brief", "asked", "scalar load", "reduces", "writes"])
def test_other_loops(device, how):
    assert not is_staged(device, how)


@pytest.mark.parametrize("options", [{"width": 129}, {"tile_rows": 128}, {"disable": "copy-ahead"}])
def test_other_tiles(device, options):
    assert not is_staged(device, **options)


@kernelc.jit
def summed(x, out, n, OVER_GRID: tl.constexpr):
    total, program = tl.zeros((1024,), tl.float32), tl.program_id(0)
    for start in range(program * 1024, n, 1024 * (tl.num_programs(0) if OVER_GRID else 1)):
        at = start + tl.arange(0, 1024)
        total += tl.load(x + at, mask=at < n, other=0.0)
    tl.store(out + program, tl.sum(total))


@pytest.mark.parametrize("over_grid", [False, True])
def test_one_axis(device, over_grid):
    code = checked(device, summed, (3,), small(30000), torch.full((3,), 0.5), 30000, over_grid)
    assert bool(count(code, "copy_async")) == over_grid

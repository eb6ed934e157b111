"""Each side of the conditions under which rows with ragged or unaligned edges move as vectors."""

import pytest
import torch

import kernelc
import kernelc.language as tl
from lowering import GPUS, checked, count, widths

pytestmark = pytest.mark.backends(*GPUS)


def noise(length, dtype=torch.int16):
    return torch.randint(-100, 100, (length,)).to(dtype)


@kernelc.jit
def rows(x, out, start, stride, n, first, ROWS: tl.constexpr, BLOCK: tl.constexpr, HOW: tl.constexpr):
    r, c = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, BLOCK)[None, :]
    inside, other = c < n, -7
    if HOW == "inclusive":
        inside = c <= n - 1
    elif HOW == "two limits and a row":
        inside = (c < n) & (r != 1) & (c + 3 * first < BLOCK)
    elif HOW == "counted from":
        inside = first + c < first + n
    elif HOW == "unsigned":
        inside = (first + c).to(tl.uint32) < n
    elif HOW == "lower limit":
        inside = (c < n) & (c >= first)
    elif HOW == "triangle":
        inside = c < n - r
    elif HOW == "varying fill":
        other = c % 5
    row = tl.load(x + start + r * stride + c, mask=inside, other=other, volatile=HOW == "volatile")
    tl.store(out + r * BLOCK + c, row)


def load(device, start, stride, n, how="", first=0, tile=(1, 2048), dtype=torch.int16, programs=16, **options):
    """The tensor ends with the last row, so that the simulator sees a read past the mask."""
    total = programs * tile[0]
    x = noise(start + (total - 1) * stride + (tile[1] if first else max(min(n, tile[1]), 1)), dtype)
    out = torch.full((total, tile[1]), 111, dtype=dtype)
    return checked(device, rows, (programs,), x, out, start, stride, n, first, *tile, how, num_warps=1, **options)


def is_shifted(code):
    return count(code, "funnel_shift") > 0


@pytest.mark.parametrize("dtype", [torch.int8, torch.float16])
@pytest.mark.parametrize("n", [-5, 0, 1, 7, 17, 1023, 2033, 2047, 2048, 2051])
def test_rows_at_every_offset(device, n, dtype):
    assert is_shifted(load(device, 3, 2051, n, dtype=dtype))


@pytest.mark.parametrize("tile", [(2, 1024), (1, 1200), (3, 1024)])
def test_other_tiles(device, tile):
    assert is_shifted(load(device, 1, 1203, 1001, tile=tile, programs=4))


@pytest.mark.parametrize("start, stride", [(1, 2051), (0, 2064)])
@pytest.mark.parametrize(
    "how, first, is_wide",
    [
        ("inclusive", 0, True),
        ("two limits and a row", 21, True),
        ("counted from", 5, True),
        ("counted from", 2**31 - 2020, True),
        ("unsigned", 9, True),
        ("unsigned", -13, True),
        ("lower limit", 3, False),
        ("triangle", 0, False),
        ("varying fill", 0, False),
        ("volatile", 0, False),
    ],
)
def test_masks(device, start, stride, how, first, is_wide):
    code = load(device, start, stride, 2001, how, first, tile=(2, 2048), programs=4)
    assert code.count("vec_load(align:16") >= 8 if is_wide else "vec_load(align:2" in code and not is_shifted(code)
    assert is_shifted(code) == (is_wide and start > 0)


@pytest.mark.parametrize(
    "options",
    [{"tile": (1, 512)}, {"tile": (8, 256)}, {"tile": (4, 2048)}, {"dtype": torch.float32}, {"disable": "row-edges"}],
    ids=["little in a thread", "short rows", "much in a thread", "words", "switched off"],
)
def test_other_rows_are_not_shifted(device, options):
    assert not is_shifted(load(device, 1, 2051, 201, programs=2, **options))


@kernelc.jit
def doubled(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < n) * 2, mask=at < n)


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16])
@pytest.mark.parametrize("n", [1, 15, 1025, 3001, 3071])
def test_a_ragged_end(device, n, dtype):
    out = torch.full((n + 32,), 111, dtype=dtype)
    code = checked(device, doubled, (3,), noise(n, dtype), out, n, 1024, num_warps=2)
    assert widths(code) == widths(code, "vec_store") == {dtype.itemsize, 16}


@pytest.mark.parametrize("n, block, dtype, width", [(1001, 256, torch.int16, 2), (1002, 1024, torch.int16, 4)])
def test_ends_that_gain_nothing(device, n, block, dtype, width):
    code = checked(device, doubled, (4,), noise(n, dtype), torch.full((n,), 111, dtype=dtype), n, block)
    assert widths(code) == {width}


@kernelc.jit
def raised_in_place(x, n, BLOCK: tl.constexpr):
    row = x + tl.program_id(0) * n
    for start in range(0, n, BLOCK):
        c = start + tl.arange(0, BLOCK)
        tl.store(row + c, tl.load(row + c, mask=c < n) + 1, mask=c < n)


def test_a_loop_in_place(device):
    assert is_shifted(checked(device, raised_in_place, (8,), noise(8 * 5001), 5001, 2048, num_warps=2))

"""Tensor descriptors and block pointers."""

import pytest
import torch
from tiles import Output, assert_close, name_of, offsets, random

import kernelc
import kernelc.language as tl
from kernelc.tools import ragged_tma
from kernelc.tools.tensor_descriptor import TensorDescriptor


def window(x, origin, block, fill):
    """The block of `x` at `origin`, with `fill` outside."""
    margin = max(*block, *map(abs, origin))
    padded = torch.nn.functional.pad(x.double(), [margin] * 2 * x.dim(), value=fill).to(x.dtype)
    return padded[
        tuple(slice(margin + start, margin + start + size) for start, size in zip(origin, block, strict=True))
    ]


@kernelc.jit
def load_block(x, out, shape, strides, origin, BLOCK: tl.constexpr, PADDING: tl.constexpr):
    tl.store(out + offsets(BLOCK), tl.make_tensor_descriptor(x, shape, strides, BLOCK, PADDING).load(origin))


@kernelc.jit
def store_block(x, out, shape, strides, origin, BLOCK: tl.constexpr):
    tl.store_tensor_descriptor(
        tl.make_tensor_descriptor(out, shape, strides, BLOCK), origin, tl.load(x + offsets(BLOCK))
    )


CASES = [
    ((100,), (64,), (48,), torch.float32),
    ((40, 64), (32, 32), (16, 48), torch.bfloat16),
    ((7, 3), (4, 3), (-2, 1), torch.int8),
    ((5, 6, 16), (2, 4, 8), (4, -1, 8), torch.float16),
    ((2, 3, 4, 5), (2, 2, 3, 3), (1, 0, 2, 3), torch.float64),
    ((2, 3, 2, 3, 8), (1, 2, 2, 2, 8), (1, 2, 0, -1, 0), torch.int32),
]


@pytest.mark.parametrize(("shape", "block", "origin", "dtype"), CASES, ids=name_of)
def test_descriptor_loads_are_padded(device, shape, block, origin, dtype):
    x, out = random(shape, dtype), Output(block, dtype, device)
    padding, fill = ("nan", torch.nan) if dtype.is_floating_point else ("zero", 0)
    load_block[(1,)](x.to(device), out.tensor, shape, x.stride(), origin, block, padding)
    assert_close(out.result(), window(x, origin, block, fill))


@pytest.mark.parametrize(("shape", "block", "origin", "dtype"), CASES, ids=name_of)
def test_descriptor_stores_are_clipped(device, shape, block, origin, dtype):
    x, out = random(block, dtype), Output(shape, dtype, device)
    out.tensor.zero_()
    store_block[(1,)](x.to(device), out.tensor, shape, out.tensor.stride(), origin, block)
    assert_close(out.result(), window(x, [-start for start in origin], shape, 0))


def test_descriptors_take_any_strides_and_may_ignore_their_shape(device):
    x, out = random((9, 12)), Output((4, 5), torch.float32, device)
    load_block[(1,)](x.to(device), out.tensor, (1, 1), (1, 12), (3, 2), (4, 5), "zero", clip_descriptors=False)
    assert_close(out.result(), x.T[3:7, 2:7])


@kernelc.jit
def double_blocks(source, target):
    origin = [tl.program_id(axis) * source.block_shape[axis] for axis in (0, 1)]
    target.store(origin, source.load(origin) * 2 + source.shape[0])


def test_descriptors_from_the_host(device):
    x, out = random((50, 40), torch.float16), Output((50, 40), torch.float16, device)
    double_blocks[(4, 2)](*(TensorDescriptor.from_tensor(tensor, [16, 32]) for tensor in (x.to(device), out.tensor)))
    assert_close(out.result(), x * 2 + 50)


@kernelc.jit
def reduce_blocks(x, out, name: tl.constexpr):
    target = tl.make_tensor_descriptor(out, [5, 12], [12, 1], [8, 16])
    getattr(target, name)([0, 0], tl.load(x + tl.program_id(0) * 128 + offsets((8, 16))))


@pytest.mark.parametrize("dtype", [torch.int32, torch.float16], ids=name_of)
@pytest.mark.parametrize("name", ["add", "max"])
def test_reducing_stores(device, name, dtype):
    x, out = torch.randint(-9, 9, (4, 8, 16)).to(dtype), Output((5, 12), dtype, device)
    out.tensor.copy_(x[3, :5, :12])
    reduce_blocks[(3,)](x.to(device), out.tensor, f"atomic_{name}")
    assert_close(out.result(), (x.sum(0, dtype=dtype) if name == "add" else x.amax(0))[:5, :12])


@kernelc.jit
def move_rows(x, rows, out):
    picks = tl.load(rows + tl.arange(0, 8))
    gathered = tl.make_tensor_descriptor(x, [10, 20], [20, 1], [1, 16]).gather(picks, 8)
    tl.make_tensor_descriptor(out, [8, 16], [16, 1], [1, 16]).scatter(gathered, 7 - tl.arange(0, 8), 0)


def test_descriptors_gather_and_scatter_rows(device):
    x, rows, out = random((10, 20)), torch.tensor([3, 9, 10, 0, 0, 5, 11, 2]), Output((8, 16), torch.float32, device)
    move_rows[(1,)](x.to(device), rows.to(device), out.tensor)
    assert_close(out.result(), window(x, (0, 8), (12, 16), 0)[rows].flip(0))


@kernelc.jit
def transpose_by_blocks(x, out, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    top = tl.program_id(0) * ROWS
    source = tl.make_block_ptr(x, (rows, columns), (columns, 1), (top, 0), (ROWS, COLUMNS), order=(1, 0))
    target = tl.make_block_ptr(out, (rows, columns), (1, rows), (top, 0), (ROWS, COLUMNS), order=(0, 1))
    for _ in range(0, columns, COLUMNS):
        block = tl.load(source, boundary_check=(0, 1), padding_option="nan")
        tl.store(target, block.to(target.dtype.element_ty), boundary_check=(0, 1))
        source, target = tl.advance(source, (0, COLUMNS)), target.advance((0, COLUMNS))


@pytest.mark.parametrize("block", [(16, 32), (3, 7)], ids=name_of)
def test_block_pointers_advance(device, block):
    x, out = random((37, 70)), Output((70, 37), torch.bfloat16, device)
    transpose_by_blocks[(kernelc.cdiv(37, block[0]),)](x.to(device), out.tensor, 37, 70, *block)
    assert_close(out.result(), x.T.bfloat16())


@kernelc.jit
def check_one_axis(x, out):
    source = tl.make_block_ptr(x, (2, 2), (8, 1), (1, -1), (3, 4), order=(1, 0))
    tl.store(out + offsets((3, 4)), tl.load(source, boundary_check=(1,)))


def test_block_pointers_check_only_the_named_axes(device):
    x, out = random((4, 8)), Output((3, 4), torch.float32, device)
    check_one_axis[(1,)](x.to(device), out.tensor)
    assert_close(out.result(), window(x[:, :2], (1, -1), (3, 4), 0))


@kernelc.jit
def copy_batch(source, out, start, size):
    tile = ragged_tma.load_ragged(source, start, size, [1, 0, 0], ragged_dim=1)
    ragged_tma.store_ragged(out, start, size, [0, 0, 0], tile + tl.sum(tile), ragged_dim=1)
    ragged_tma.atomic_add_ragged(out, start, size, [1, 2, 0], tile.reshape(8, 16), ragged_dim=1)


def test_a_ragged_access_stays_in_its_batch(device):
    source, out = torch.randint(100, (2, 2, 20, 16), dtype=torch.int32)
    expected, batch = out.clone(), source[1, 3:8]
    expected[0, 3:8] = batch + batch.sum()
    expected[1, 5:8] += batch[:3]
    out = out.to(device)
    descriptors = [ragged_tma.create_ragged_descriptor(it, [1, 8, 16], 1) for it in (source.to(device), out)]
    copy_batch[(1,)](*descriptors, 3, 5)
    assert_close(out, expected)


@kernelc.must_use_result
@kernelc.jit
def doubled(value):
    return value * 2


@pytest.mark.parametrize("dropped", [None, "advance", "doubled"])
def test_a_result_that_must_be_used(dropped):
    @kernelc.jit
    def kernel(out, DROPPED: tl.constexpr):
        block = tl.make_block_ptr(out, (4,), (1,), (0,), (2,), (0,))
        if DROPPED == "advance":
            block.advance((2,))
        if DROPPED == "doubled":
            doubled(1)
        block.advance((2,)).store(doubled(3))

    out = torch.zeros(4)
    if dropped:
        with pytest.raises(kernelc.CompilationError, match=f"the result of `{dropped}` is not used"):
            kernel[(1,)](out, dropped)
    else:
        kernel[(1,)](out, dropped)
        assert out.tolist() == [0, 0, 6, 6]

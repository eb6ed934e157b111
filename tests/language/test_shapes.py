"""Rearranging, indexing and sorting tiles."""

import pytest
import torch
from tiles import check, name_of, random

import kernelc
import kernelc.language as tl


@kernelc.jit
def rearranged(x):
    flat = x.ravel()
    return x.permute(2, 0, 1), tl.trans(x), flat, flat.reshape(x.shape[::-1]), x.reshape(x.shape[0], -1).T


@pytest.mark.parametrize("shape", [(2, 4, 8), (3, 5, 7), (1, 96, 3), (16, 1, 32)], ids=name_of)
@pytest.mark.parametrize("dtype", [torch.int8, torch.float32], ids=name_of)
def test_permute_and_reshape(device, shape, dtype):
    x = random(shape, dtype)
    check(device, rearranged, [x], [x.permute(2, 0, 1), x.mT, x.ravel(), x.reshape(shape[::-1]), x.flatten(1).T])


@kernelc.jit
def repeated(row, column):
    wide, tall = tl.broadcast(row, column)
    filled = tl.full((2, 3), column[1].item(), tl.float64)
    return (
        wide,
        tall,
        row.broadcast_to(2, 3, 5),
        tl.expand_dims(row, (0, -1)),
        filled,
        tl.arange(-3, 4),
        tl.zeros_like(row),
    )


def test_broadcasting(device):
    row, column = random(5), random((3, 1))
    expected = [row.expand(3, 5), column.expand(3, 5), row.expand(2, 3, 5), row[None, :, None]]
    expected += [column[1].double().expand(2, 3), torch.arange(-3, 4).int(), torch.zeros(5)]
    check(device, repeated, [row, column], expected)


@kernelc.jit
def joined(x, y):
    pairs = tl.join(x, y)
    return pairs, *tl.split(pairs * 2), tl.interleave(x, y), tl.cat(x, y), tl.cat(x, y, dim=-1), tl.flip(x), x.flip(0)


@pytest.mark.parametrize("shape", [(64,), (5,), (8, 16), (3, 10)], ids=name_of)
def test_join_split_cat_and_flip(device, shape):
    x, y = random(shape, torch.float16), random(shape, torch.float16)
    pairs = torch.stack([x, y], -1)
    expected = [pairs, x * 2, y * 2, pairs.flatten(-2), torch.cat([x, y]), torch.cat([x, y], -1), x.flip(-1), x.flip(0)]
    check(device, joined, [x, y], expected)


@kernelc.jit
def gathered(x, index, axis: tl.constexpr):
    return tl.gather(x, index, axis)


@pytest.mark.parametrize(
    ("shape", "axis", "count"), [((40,), 0, 7), ((8, 32), 0, 16), ((5, 9), 1, 70), ((2, 3, 4), 1, 3)], ids=name_of
)
def test_gather_gives_zero_out_of_range(device, shape, axis, count):
    x = random(shape)
    index = torch.randint(-1, shape[axis] + 1, (*shape[:axis], count, *shape[axis + 1 :]))
    index.view(-1)[0] = 2**32
    inside = (index >= 0) & (index < shape[axis])
    check(device, gathered, [x, index], x.gather(axis, index * inside) * inside, axis)


@kernelc.jit
def subscripts(x, i):
    return x[2], x[-1, 3], x[:, 8:32], x[1:, None, ::-3], x[..., 5], x[i], x[:, -i], x[i, i + 1], x[i + 100]


def test_indexing_and_slicing(device):
    x = random((6, 40))
    expected = [
        x[2],
        x[-1, 3],
        x[:, 8:32],
        x.flip(1)[1:, None, ::3],
        x[..., 5],
        x[4],
        x[:, -4],
        x[4, 5],
        torch.zeros(40),
    ]
    check(device, subscripts, [x, torch.tensor(4)], expected)


@kernelc.jit
def ordered(x, axis: tl.constexpr, k: tl.constexpr):
    return tl.sort(x, axis), tl.sort(x, axis, descending=True), tl.topk(x, k, axis)


@pytest.mark.parametrize(
    ("shape", "axis", "k", "dtype"),
    [
        ((64,), 0, 8, torch.float32),
        ((3, 21), 1, 5, torch.bfloat16),
        ((12, 4), 0, 1, torch.int64),
        ((4, 16), -1, 16, torch.uint8),
        ((5, 1), 1, 1, torch.float64),
    ],
    ids=name_of,
)
def test_sort_and_topk(device, shape, axis, k, dtype):
    x = random(shape, dtype)
    if dtype.is_floating_point:
        x.view(-1)[:4] = torch.tensor([torch.nan, -torch.inf, -torch.nan, torch.inf])
    largest = x.topk(k, axis).values.to(torch.float32 if dtype == torch.bfloat16 else dtype)
    expected = [x.sort(axis).values, x.sort(axis, descending=True).values, largest]
    check(device, ordered, [x], expected, axis, k)


@kernelc.jit
def merged(x):
    return tl.bitonic_merge(x), tl.bitonic_merge(x, descending=True)


def test_bitonic_merge(device):
    x = torch.cat([random((2, 5)).sort().values, random((2, 11)).sort(descending=True).values + 10], 1)
    check(device, merged, [x], [x.sort().values, x.sort(descending=True).values])


@kernelc.jit
def swizzled(i, j):
    return tl.swizzle2d(i, j, 5, 3, 2)


def test_swizzle2d_walks_bands_by_column(device):
    walk = [(i, j) for top in (0, 2, 4) for j in range(3) for i in range(top, min(top + 2, 5))]
    check(device, swizzled, [torch.arange(5)[:, None], torch.arange(3)], torch.tensor(walk).reshape(5, 3, 2).unbind(2))


@kernelc.jit
def collatz_steps(n):
    steps = 0
    while n > 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@kernelc.jit
def swap_and_sum(a0, a1):
    return a1, a0, a0 + a1, a0 - a1


@kernelc.jit
def mapped(x):
    return tl.map_elementwise(collatz_steps, x), *tl.map_elementwise(swap_and_sum, x, pack=2)


def test_map_elementwise(device):
    x = torch.tensor([[1, 2, 3, 6], [7, 9, 27, 16]], dtype=torch.int32)
    steps = torch.tensor([[0, 1, 7, 8], [16, 19, 111, 4]], dtype=torch.int32)
    a0, a1 = x[:, ::2], x[:, 1::2]
    check(device, mapped, [x], [steps, *(torch.stack(pair, 2).flatten(1) for pair in [(a1, a0), (a0 + a1, a0 - a1)])])


@kernelc.jit
def on_many_axes(x, SHAPE: tl.constexpr, ORDER: tl.constexpr):
    cube = x.reshape(SHAPE)
    sparse = tl.sum(tl.sum(cube, 1, keep_dims=True), 6, keep_dims=True)
    for _ in range(2):
        cube += sparse
    results = tl.cumsum(cube, 3), cube.permute(ORDER), cube.flip(2), tl.join(*cube.split()[::-1]), tl.argmax(cube, 3)
    return [result.ravel() for result in (*results, tl.sort(cube, 3), tl.multiple_of(2 * cube, [2] * 10))]


def test_more_axes_than_the_ir_has(device):
    shape, order = (2, 2, 2, 4, 1, 2, 2, 2, 2, 2), (9, 0, 3, 2, 1, 4, 8, 6, 7, 5)
    x = random(1024, torch.int16).int()
    cube = x.view(shape) + 2 * x.view(shape).sum((1, 6), keepdim=True)
    results = cube.cumsum(3), cube.permute(order), cube.flip(2), cube.flip(-1), cube.argmax(3)
    results += cube.sort(3).values, 2 * cube
    check(device, on_many_axes, [x], [result.flatten().int() for result in results], shape, order)

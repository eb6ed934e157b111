"""Dots whose operands' offsets, limits, strides or bases come from memory, as with ragged sequences."""

import pytest
import torch

import kernelc
import kernelc.language as tl
from lowering import GPUS, HOPPER, aligned, checked, count, poison, small, tensor_maps


@kernelc.jit
def segments(a, b, starts, lengths, out, stride, steps, HOW: tl.constexpr):
    """`b` always becomes a copy. Each program multiplies one segment of the rows of `a`."""
    m, k, n = tl.arange(0, 64)[:, None], tl.arange(0, 32), tl.arange(0, 16)[None, :]
    start, length = tl.load(starts + tl.program_id(0)), tl.load(lengths + tl.program_id(0))
    acc = tl.zeros((64, 16), tl.float32)
    for step in range(steps):
        column = step * 32 + k[None, :]
        at, mask = (start + m) * stride + column, m < length
        if HOW == "i64 offsets":
            at, mask = (start.to(tl.int64) + m) * stride + column, start.to(tl.int64) + m < start + length
        elif HOW == "inclusive limit":
            mask = m <= length
        elif HOW == "limit on the columns":
            mask &= column < length * 8
        elif HOW == "scalar mask":
            mask &= step != length
        elif HOW == "any limit on the columns":
            mask &= column < length
        elif HOW == "lower limit":
            mask &= m >= 3
        elif HOW == "loaded stride":
            at = m * (start * 8) + column
        if HOW == "block pointer":
            block = tl.make_block_ptr(a + start * stride, (length, 96), (stride, 1), (0, step * 32), (64, 32), (1, 0))
            x = tl.load(block, boundary_check=(0, 1))
        elif HOW == "block pointer at a loaded origin":
            block = tl.make_block_ptr(a, (length, 96), (stride, 1), (start - 9, step * 32), (64, 32), (1, 0))
            x = tl.load(block, boundary_check=(0, 1))
        else:
            x = tl.load(a + at, mask=mask)
        acc = tl.dot(x, tl.load(b + (step * 32 + k[:, None]) * 16 + n), acc)
    tl.store(out + (tl.program_id(0) * 64 + m) * 16 + n, acc)


def maps_used(device, how, stride=96):
    starts, lengths = torch.tensor([[0, 7, 100, 3, 40, 11], [7, 64, 200, 0, -5, 1]], dtype=torch.int32)
    tensors = small(600, 96), small(96, 16), starts, lengths, poison(6, 64, 16)
    return tensor_maps(checked(device, segments, (6,), *tensors, stride, 3, how))


@pytest.mark.backends(*HOPPER)
@pytest.mark.parametrize(
    "how", ["rows", "i64 offsets", "inclusive limit", "limit on the columns", "scalar mask", "block pointer"]
)
def test_a_window_is_copied(device, how):
    assert maps_used(device, how) == 2


@pytest.mark.backends(*HOPPER)
@pytest.mark.parametrize("how", ["lower limit", "loaded stride", "block pointer at a loaded origin"])
def test_other_loads_are_not(device, how):
    assert maps_used(device, how) == 1


@pytest.mark.backends(*HOPPER)
def test_a_limit_inside_a_vector_takes_the_other_version(device):
    maps_used(device, "any limit on the columns")


@pytest.mark.backends(*HOPPER)
@pytest.mark.parametrize("stride", [0, 100])
def test_a_stride_that_no_map_has_takes_other_code(device, stride):
    assert maps_used(device, "rows", stride) < 2


@kernelc.jit
def through_a_table(table, b, out, steps):
    base, stride = tl.load(table).to(tl.pointer_type(tl.float16)), tl.load(table + 1).to(tl.int32)
    m, k, n = tl.arange(0, 64)[:, None], tl.arange(0, 32), tl.arange(0, 16)[None, :]
    rows, acc = base + m * stride + k[None, :], tl.zeros((64, 16), tl.float32)
    for step in range(steps):
        acc = tl.dot(tl.load(rows + step * 32), tl.load(b + (step * 32 + k[:, None]) * 16 + n), acc)
    tl.store(out + m * 16 + n, acc)


@pytest.mark.backends(*GPUS)
@pytest.mark.parametrize("start, stride", [(0, 96), (8, 104), (1, 96), (0, 97)])
@pytest.mark.parametrize("disable", ["", "versions"])
def test_loaded_pointers_are_copied_where_they_turn_out_aligned(device, start, stride, disable):
    a, b, out = aligned(small(64 * 112), device)[start:], small(96, 16).to(device), poison(64, 16).to(device)
    with kernelc.knobs.nvidia.scope():
        kernelc.knobs.nvidia.disable = disable
        compiled = through_a_table[(1,)](torch.tensor([a.data_ptr(), stride], device=device), b, out, 3)
    assert torch.equal(out, a.as_strided((64, 96), (stride, 1)).float() @ b.float())
    assert ("copy_async(bytes:16)" in compiled.asm["lowered"]) == (not disable)


@kernelc.jit
def hinted_in_the_loop(a, b, strides, out, steps):
    m, k, n = tl.arange(0, 64)[:, None], tl.arange(0, 32), tl.arange(0, 16)[None, :]
    rows, acc = a + m * tl.load(strides) + k[None, :], tl.zeros((64, 16), tl.float32)
    for _ in range(steps):
        rows = tl.multiple_of(rows, [16, 16])
        acc = tl.dot(tl.load(rows), tl.load(b + k[:, None] * 16 + n), acc)
        rows += 32
    tl.store(out + m * 16 + n, acc)


@pytest.mark.backends(*GPUS)
def test_a_hint_does_not_keep_pointers_carried(device):
    tensors = small(64, 96), small(32, 16), torch.tensor([96], dtype=torch.int32), poison(64, 16)
    assert count(checked(device, hinted_in_the_loop, (1,), *tensors, 3, disable="versions"), "copy_async")

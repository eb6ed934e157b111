"""Each side of the conditions under which a dot skips the masked-off end of K."""

import pytest
import torch

import kernelc
import kernelc.language as tl
from lowering import HOPPER, checked, count, poison, small

pytestmark = pytest.mark.backends(*HOPPER)


@kernelc.jit
def matmul(a, b, out, K, stride, longer, BM: tl.constexpr, BK: tl.constexpr, HOW: tl.constexpr):
    m, n, acc = tl.arange(0, BM)[:, None], tl.arange(0, 32)[None, :], tl.zeros((BM, 32), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        lhs = tl.load(a + m * stride + k[None, :], mask=k[None, :] < K, other=1.0 if HOW == "filled" else 0.0)
        if HOW == "transposed":
            rhs = tl.load(b + n.T * stride + k[None, :], mask=k[None, :] < K, other=0.0).T
        elif HOW == "one mask":
            rhs = tl.load(b + k[:, None] * 32 + n)
        else:
            rhs = tl.load(b + k[:, None] * 32 + n, mask=k[:, None] < K + longer, other=0.0)
        acc = tl.dot(lhs, rhs, acc)
    tl.store(out + m * 32 + n, acc)


def groups(device, K, how="", stride=200, longer=0, tile=(64, 64), **options):
    arguments = small(tile[0], stride), small(256, 32), poison(tile[0], 32), K, stride, longer, *tile, how
    return count(checked(device, matmul, (1,), *arguments, **options), "wgmma_commit")


@pytest.mark.parametrize("K", [1, 16, 17, 64, 72, 80, 81, 96, 97, 192])
@pytest.mark.parametrize("how", ["", "transposed"])
def test_every_remainder(device, how, K):
    assert groups(device, K, how) == 3


@pytest.mark.parametrize("tile, expected", [((128, 32), 2), ((64, 16), 1), ((64, 48), 2), ((128, 128), 3)])
@pytest.mark.parametrize("switch", ["", "tensor-maps"])
def test_other_tiles(device, tile, expected, switch):
    assert groups(device, 136, tile=tile, disable=switch) == expected


@pytest.mark.parametrize(
    "options", [{"how": "filled"}, {"how": "one mask"}, {"stride": 256}, {"disable": "short-depth"}]
)
def test_other_dots(device, options):
    assert groups(device, 72, **options) == 1


def test_zero_times_infinity_is_not_skipped(device):
    a, b, out = small(64, 200).to(device), small(256, 32).to(device), poison(64, 32).to(device)
    b[110, 3] = float("inf")
    matmul[(1,)](a, b, out, 72, 200, 40, 64, 64, "")
    assert out.isnan().all(dim=0).tolist() == [column == 3 for column in range(32)]
    torch.testing.assert_close(out[:, 4:], a[:, :72].float() @ b[:72, 4:].float(), rtol=0, atol=0)

"""Trains a transformer block with and without `torch.compile`. Run it under `python -m kernelc run`, with a device."""

import copy
import sys

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch._higher_order_ops import triton_kernel_wrap
from torch._inductor.async_compile import AsyncCompile
from triton.language import sigmoid


@triton.jit
def silu(x, out, n, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + index, index < n)
    tl.store(out + index, value * sigmoid(value), index < n)


def with_a_kernel(x):
    out = torch.empty_like(x)
    silu[(triton.cdiv(x.numel(), 128),)](x + 1, out, x.numel(), BLOCK=128)
    return out * 2


class Block(torch.nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.norm, self.qkv = torch.nn.LayerNorm(width), torch.nn.Linear(width, 3 * width)
        self.head = torch.nn.Linear(width, 50)

    def forward(self, x, labels):
        q, k, v = self.qkv(self.norm(x)).chunk(3, -1)
        x = x + torch.softmax(q @ k.mT / 8, -1) @ v
        return F.cross_entropy(self.head(F.gelu(x)).flatten(0, 1), labels.flatten())


def losses(model, x, labels):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(4):
        optimizer.zero_grad()
        (loss := model(x, labels)).backward()
        optimizer.step()
        yield loss.item()


def main(device):
    torch._inductor.config.cpu_backend = "triton"
    # With the workers up, kernels are compiled there and come back pickled.
    AsyncCompile.use_process_pool()
    AsyncCompile.wait_pool_ready()
    torch.manual_seed(0)
    model = Block().to(device)
    x, labels = torch.randn(4, 24, 64, device=device), torch.randint(50, (4, 24), device=device)
    expected = list(losses(copy.deepcopy(model), x, labels))
    torch.testing.assert_close(list(losses(torch.compile(model), x, labels)), expected, rtol=1e-4, atol=0)
    torch.testing.assert_close(torch.compile(with_a_kernel, fullgraph=True)(x), 2 * F.silu(x + 1))
    table = triton_kernel_wrap.kernel_side_table
    call = table.add_kernel(silu), table.add_constant_args({"n": 5, "BLOCK": 8})
    assert triton_kernel_wrap.get_mutated_tensors(*call, {"x": x, "out": x}, {}) == ["out"]


if __name__ == "__main__":
    main(sys.argv[1])

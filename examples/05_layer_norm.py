"""Layer normalisation, forward and backward: calls between functions, atomics, and `torch.autograd`."""

from typing import Any

import torch

import kernelc
import kernelc.language as tl


@kernelc.jit
def normalize(row, inside, columns):
    """A `@jit` function that a kernel calls is inlined, so it costs nothing."""
    centred = tl.where(inside, row - tl.sum(row) / columns, 0)
    scale = tl.rsqrt(tl.sum(centred**2) / columns + 1e-5)
    return centred * scale, scale


@kernelc.jit
def forward_kernel(x, gain, bias, out, columns, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    inside, at = column < columns, tl.program_id(0) * columns + column
    normal, _ = normalize(tl.load(x + at, inside), inside, columns)
    tl.store(out + at, normal * tl.load(gain + column, inside) + tl.load(bias + column, inside), inside)


@kernelc.jit
def backward_kernel(x, gain, d_out, d_x, d_gain, d_bias, rows, columns, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    inside = column < columns
    gains = tl.load(gain + column, inside)
    gain_total, bias_total = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        at = row * columns + column
        normal, scale = normalize(tl.load(x + at, inside), inside, columns)
        incoming = tl.load(d_out + at, inside)
        d_normal = incoming * gains
        along_mean, along_scale = tl.sum(d_normal) / columns, tl.sum(d_normal * normal) / columns
        tl.store(d_x + at, (d_normal - along_mean - normal * along_scale) * scale, inside)
        gain_total += incoming * normal
        bias_total += incoming
    # All programs add to the same two vectors. Each sums its own rows first, so that the atomics are few.
    tl.atomic_add(d_gain + column, gain_total, inside, sem="relaxed")
    tl.atomic_add(d_bias + column, bias_total, inside, sem="relaxed")


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, gain: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        (rows, columns), out = x.shape, torch.empty_like(x)
        forward_kernel[(rows,)](x, gain, bias, out, columns, BLOCK=kernelc.next_power_of_2(columns))
        context.save_for_backward(x, gain)
        return out

    @staticmethod
    def backward(context: Any, d_out: torch.Tensor) -> tuple[torch.Tensor, ...]:
        x, gain = context.saved_tensors
        rows, columns = x.shape
        gradients = torch.empty_like(x), torch.zeros_like(gain), torch.zeros_like(gain)
        block, grid = kernelc.next_power_of_2(columns), (min(kernelc.cdiv(rows, 4), 512),)
        backward_kernel[grid](x, gain, d_out.contiguous(), *gradients, rows, columns, BLOCK=block)
        return gradients


def main(device: str) -> None:
    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in ((18, 300), 300, 300)]
    ours, theirs = LayerNorm.apply(*inputs), torch.nn.functional.layer_norm(inputs[0], (300,), *inputs[1:])
    torch.testing.assert_close(ours, theirs)
    d_out = torch.randn_like(ours)
    torch.testing.assert_close(torch.autograd.grad(ours, inputs, d_out), torch.autograd.grad(theirs, inputs, d_out))
    print(f"layer normalisation and its gradients agree with PyTorch on {device}")


if __name__ == "__main__":
    main("cuda" if torch.cuda.is_available() else "cpu")

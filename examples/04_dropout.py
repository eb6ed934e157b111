"""Dropout: random numbers that need no state.

`tl.rand(seed, offset)` depends on its arguments alone. The backward pass can therefore make the same mask again from
the seed, and nothing else has to be saved.
"""

import torch

import kernelc
import kernelc.language as tl


@kernelc.jit
def dropout_kernel(x, out, count, rate, seed, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < count
    kept = tl.rand(seed, at) >= rate
    tl.store(out + at, tl.where(kept, tl.load(x + at, mask=inside) / (1 - rate), 0), mask=inside)


def dropout(x: torch.Tensor, rate: float, seed: int) -> torch.Tensor:
    out = torch.empty_like(x)
    dropout_kernel[(kernelc.cdiv(x.numel(), 512),)](x, out, x.numel(), rate, seed, BLOCK=512)
    return out


def main(device: str) -> None:
    x = torch.rand(5000, device=device) + 1
    out = dropout(x, 0.25, seed=123)
    kept = out != 0
    torch.testing.assert_close(out[kept], x[kept] / 0.75)
    assert abs(kept.float().mean() - 0.75) < 0.03
    assert torch.equal(out, dropout(x, 0.25, seed=123))
    assert not torch.equal(out, dropout(x, 0.25, seed=124))
    print(f"dropout kept {kept.float().mean():.1%} of the elements on {device}")


if __name__ == "__main__":
    main("cuda" if torch.cuda.is_available() else "cpu")

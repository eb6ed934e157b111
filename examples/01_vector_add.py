"""Vector addition: programs, tiles and masks.

A kernel describes one program, and a launch runs a grid of them. Each program here adds one tile of BLOCK elements.
"""

import torch

import kernelc
import kernelc.language as tl


@kernelc.jit
def add_kernel(x, y, out, count, BLOCK: tl.constexpr):
    # A tensor arrives as a pointer to its first element. A pointer plus a tile of offsets is a tile of pointers.
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    # The last tile may reach past the end, and the mask keeps those elements away from memory.
    inside = at < count
    tl.store(out + at, tl.load(x + at, mask=inside) + tl.load(y + at, mask=inside), mask=inside)


def add(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    # The kernel runs where its tensors are. The first launch compiles it, for these dtypes and this BLOCK.
    add_kernel[(kernelc.cdiv(x.numel(), 1024),)](x, y, out, x.numel(), BLOCK=1024)
    return out


def main(device: str) -> None:
    x, y = torch.randn(2, 10_000, device=device)
    torch.testing.assert_close(add(x, y), x + y)
    print(f"vector addition agrees with PyTorch on {device}")


if __name__ == "__main__":
    main("cuda" if torch.cuda.is_available() else "cpu")

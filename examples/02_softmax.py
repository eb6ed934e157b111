"""Softmax: reductions, and fusing several steps into one pass over memory.

Each program keeps one row on the chip, so the row is read once and written once.
"""

import torch

import kernelc
import kernelc.language as tl


@kernelc.jit
def softmax_kernel(x, out, row_stride, columns, BLOCK: tl.constexpr):
    row, column = tl.program_id(0), tl.arange(0, BLOCK)
    inside = column < columns
    # Minus infinity changes neither the maximum nor, after exp, the sum.
    scores = tl.load(x + row * row_stride + column, mask=inside, other=float("-inf")).to(tl.float32)
    weights = tl.exp(scores - tl.max(scores))
    # A store converts to the tensor's dtype.
    tl.store(out + row * columns + column, weights / tl.sum(weights), mask=inside)


def softmax(x: torch.Tensor) -> torch.Tensor:
    rows, columns = x.shape
    out = x.new_empty(rows, columns)
    # BLOCK could be `columns` itself. Rounding it up lets rows of similar lengths share one compiled kernel.
    softmax_kernel[(rows,)](x, out, x.stride(0), columns, BLOCK=kernelc.next_power_of_2(columns))
    return out


def main(device: str) -> None:
    x = torch.randn(20, 781, device=device, dtype=torch.float16)
    torch.testing.assert_close(softmax(x), x.softmax(1))
    print(f"softmax agrees with PyTorch on {device}")


if __name__ == "__main__":
    main("cuda" if torch.cuda.is_available() else "cpu")

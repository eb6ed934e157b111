"""Runs a fused softmax, checks it against PyTorch and times both, on the GPU if there is one and else on the CPU."""

import time

import torch

import kernelc as triton
import kernelc.language as tl


@triton.jit
def softmax_kernel(x, out, columns, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * columns + column
    row = tl.load(x + at, mask=column < columns, other=float("-inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + at, weights / tl.sum(weights, axis=0), mask=column < columns)


def softmax(x, out):
    rows, columns = x.shape
    softmax_kernel[(rows,)](x, out, columns, BLOCK=triton.next_power_of_2(columns))


def main():
    if torch.cuda.is_available():
        machine, x = torch.cuda.get_device_name(), torch.randn(16384, 4096, device="cuda", dtype=torch.float16)
    else:
        machine, x = f"the CPU, with {torch.get_num_threads()} threads", torch.randn(4096, 1000)
    print(f"Softmax over {x.shape[0]} rows of {x.shape[1]} {x.dtype} on {machine}")

    out, start = torch.full_like(x, float("nan")), time.perf_counter()
    softmax(x, out)
    print(f"First launch, compiling included: {(time.perf_counter() - start) * 1e3:.0f} ms")
    torch.testing.assert_close(out, torch.softmax(x, 1))
    print("The result matches PyTorch's.")

    ours = triton.testing.do_bench(lambda: softmax(x, out), rep=300, return_mode="median")
    theirs = triton.testing.do_bench(lambda: torch.softmax(x, 1, out=out), rep=300, return_mode="median")
    for name, milliseconds in [("kernelc", ours), ("PyTorch", theirs)]:
        print(f"  {name}  {milliseconds:7.3f} ms  {2 * x.nbytes / milliseconds / 1e6:6.0f} GB/s")
    print(f"kernelc runs at {theirs / ours:.2f} times PyTorch's speed.")


if __name__ == "__main__":
    main()

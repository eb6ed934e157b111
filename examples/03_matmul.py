"""Matrix multiplication: tiles of two axes, loops and `tl.dot`, first with pointers and then with descriptors.

Each program computes one tile of the result, adding up the products of tiles along K.
"""

import torch

import kernelc
import kernelc.language as tl


@kernelc.jit
def matmul_kernel(a, b, out, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    # A column of row numbers and a row of column numbers broadcast to a rectangle.
    m = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None]
    n = (tl.program_id(1) * BN + tl.arange(0, BN))[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        # Masked elements load as zero, which adds nothing to the product.
        left = tl.load(a + m * K + k[None, :], mask=(m < M) & (k[None, :] < K))
        right = tl.load(b + k[:, None] * N + n, mask=(k[:, None] < K) & (n < N))
        total = tl.dot(left, right, total)
    tl.store(out + m * N + n, total, mask=(m < M) & (n < N))


@kernelc.jit
def matmul_descriptor_kernel(a, b, out, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    # A descriptor knows its array's shape and strides, so it does the addressing and the masking.
    left = tl.make_tensor_descriptor(a, shape=[M, K], strides=[K, 1], block_shape=[BM, BK])
    right = tl.make_tensor_descriptor(b, shape=[K, N], strides=[N, 1], block_shape=[BK, BN])
    result = tl.make_tensor_descriptor(out, shape=[M, N], strides=[N, 1], block_shape=[BM, BN])
    m, n = tl.program_id(0) * BM, tl.program_id(1) * BN
    total = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        total = tl.dot(left.load([m, k]), right.load([k, n]), total)
    result.store([m, n], total)


def matmul(a: torch.Tensor, b: torch.Tensor, kernel: kernelc.JITFunction = matmul_kernel) -> torch.Tensor:
    (M, K), N = a.shape, b.shape[1]
    out = a.new_empty(M, N)
    grid = kernelc.cdiv(M, 64), kernelc.cdiv(N, 64)
    # On a GPU, `num_stages` iterations' loads are in flight at once.
    kernel[grid](a.contiguous(), b.contiguous(), out, M, N, K, BM=64, BN=64, BK=32, num_stages=3)
    return out


def main(device: str) -> None:
    a, b = torch.randn(100, 80, device=device).half(), torch.randn(80, 72, device=device).half()
    for kernel in (matmul_kernel, matmul_descriptor_kernel):
        torch.testing.assert_close(matmul(a, b, kernel), (a.float() @ b.float()).half())
    print(f"both matrix products agree with PyTorch on {device}")


if __name__ == "__main__":
    main("cuda" if torch.cuda.is_available() else "cpu")

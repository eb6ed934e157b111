"""`nvidia.cublas.CublasLt`, the cuBLAS wrapper that Triton's tutorials and benchmarks compare their kernels with.

It is the caller's reference, which PyTorch computes. No kernel, and nothing else in kernelc, uses it.
"""

from types import SimpleNamespace
from typing import Any

__all__ = ["nvidia"]


class CublasLt:
    """Products of `a[M, K]` and the transpose of `b[N, K]`. PyTorch has a workspace of its own."""

    def __init__(self, workspace: Any) -> None:
        self.workspace = workspace

    def matmul(self, a: Any, b: Any, c: Any) -> None:
        """`c = a @ b.T`."""
        import torch

        _check(a, b, c)
        if a.element_size() == 1:
            c.copy_(_fp8_product(a, b, c.dtype))
        else:
            torch.mm(a, b.T, out=c)

    def gemm(self, a: Any, b: Any, c: Any, d: Any, alpha: float, beta: float) -> None:
        """`d = alpha * (a @ b.T) + beta * c`."""
        import torch

        _check(a, b, d)
        if a.element_size() == 1:
            d.copy_(alpha * _fp8_product(a, b, torch.float32) + beta * c.float())
        else:
            torch.addmm(c, a, b.T, beta=beta, alpha=alpha, out=d)


def _check(a: Any, b: Any, out: Any) -> None:
    if a.dim() != 2 or b.dim() != 2 or a.shape[1] != b.shape[1] or out.shape != (a.shape[0], b.shape[0]):
        shapes = ", ".join(str(list(matrix.shape)) for matrix in (a, b, out))
        raise ValueError(f"the shapes must be [M, K], [N, K] and [M, N], not {shapes}")


def _fp8_product(a: Any, b: Any, dtype: Any) -> Any:
    import torch

    one = torch.ones((), device=a.device)
    return torch._scaled_mm(a, b.T, one, one, out_dtype=dtype)


nvidia = SimpleNamespace(cublas=SimpleNamespace(CublasLt=CublasLt))

"""Kernels to export, and the C runtime through ctypes."""

import ctypes
import struct
import subprocess

import kernelc
import kernelc.language as tl

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"]
LIBRARIES = ["-pthread", "-ldl", "-lm"]
UNREADABLE, DAMAGED, TOO_NEW, WRONG_TARGET, BAD_ARGUMENT, CUDA_FAILED, ASSERTION_FAILED = range(1, 8)
MATMUL_TYPES = "*fp16, *fp16, *fp16, i32, i32, i32, i32, i32:1, i32, i32:1"


@kernelc.jit
def matmul(a, b, out, M, N, K, a_m, a_k, b_k, b_n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None]
    n = (tl.program_id(1) * BN + tl.arange(0, BN))[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        left = tl.load(a + m * a_m + k[None, :] * a_k, mask=(m < M) & (k[None, :] < K))
        right = tl.load(b + k[:, None] * b_k + n * b_n, mask=(k[:, None] < K) & (n < N))
        total = tl.dot(left, right, total)
    tl.store(out + m * N + n, total, mask=(m < M) & (n < N))


def export_matmul(path, targets, **options):
    tile, grid = {"BM": 128, "BN": 128, "BK": 64}, "cdiv(M, BM), cdiv(N, BN)"
    return kernelc.export(matmul, path, signature=MATMUL_TYPES, constants=tile, targets=targets, grid=grid, **options)


def build_runtime(directory):
    """The runtime that came with a bundle in this directory, as a shared library."""
    library = directory / "libkernelc.so"
    subprocess.run(
        ["cc", "-std=c11", *STRICT, "-shared", "-fPIC", directory / "kernelc.c", "-o", library, *LIBRARIES], check=True
    )
    return library


class Refusal(Exception):
    """Its arguments are the status and the cause."""


class Queue(ctypes.Structure):
    _fields_ = (("is_cuda", ctypes.c_int), ("stream", ctypes.c_void_p))


def bits(value):
    """A Python float is an fp32, a negative integer an i32, and a tensor its address."""
    if isinstance(value, float):
        return struct.unpack("I", struct.pack("f", value))[0]
    return value.data_ptr() if hasattr(value, "data_ptr") else value % 2**32 if value < 0 else value


class Bundle:
    def __init__(self, library, path):
        self.runtime, self.handle = ctypes.CDLL(library), ctypes.c_void_p()
        self.runtime.kernelc_error.restype = self.runtime.kernelc_last_variant.restype = ctypes.c_char_p
        self.check(self.runtime.kernelc_open(bytes(path), ctypes.byref(self.handle)))

    def check(self, status):
        if status:
            raise Refusal(status, self.runtime.kernelc_error().decode())

    @staticmethod
    def pack(arguments):
        return (ctypes.c_uint64 * len(arguments))(*map(bits, arguments)), ctypes.c_size_t(len(arguments))

    def launch(self, *arguments, grid=None, stream=None):
        """Gives the variant that ran. It runs on the CPU unless there is a stream."""
        extents, queue = grid and (ctypes.c_uint32 * 3)(*grid), Queue(stream is not None, stream)
        self.check(self.runtime.kernelc_launch(self.handle, queue, extents, *self.pack(arguments)))
        return self.runtime.kernelc_last_variant().decode()

    def tensor_bytes(self, index, *arguments):
        size, index = ctypes.c_uint64(), ctypes.c_size_t(index)
        self.check(self.runtime.kernelc_tensor_bytes(self.handle, index, *self.pack(arguments), ctypes.byref(size)))
        return size.value

    def load(self, stream=None):
        self.check(self.runtime.kernelc_load(self.handle, Queue(stream is not None, stream)))

    def close(self):
        self.runtime.kernelc_close(self.handle)

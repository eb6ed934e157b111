"""Kernels of any length, and what compiling one costs.

`long_kernels.py LENGTH KIND...` prints the processor seconds and MiB of a compile, at that length and ten times it.
"""

import ctypes
import json
import os
import re
import resource
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np

import kernelc
import kernelc.language as tl
import kernelc.tilelang.language as T
from kernelc import knobs, tilelang

TRITON = """
@kernelc.jit
def kernel(data, out, n):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    x, pointers = tl.load(data + at), data + at
    square = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
    m = tl.load(data + square)
{body}
    tl.store(out + at, x)
    tl.store(out + 256 + square, m)
"""
TILELANG = """
@T.prim_func
def kernel(data: T.Tensor((1 << 16, 256), "float32"), out: T.Tensor((1 << 16, 256), "float32"), n: T.int32):
    with T.Kernel(4, threads=128) as block:
        x, total = T.alloc_fragment((4, 256), "float32"), T.alloc_fragment((4,), "float32")
        count = T.alloc_var("int32", init=n)
        T.copy(data[block * 4, 0], x)
{body}
        T.copy(x, out[block * 4, 0])
"""
#: The template, and the statements that are repeated with `{i}` counting up.
KINDS = {
    "arithmetic": (TRITON, "x = x * x + {i}.5"),
    "offsets": (TRITON, "at += n\nx += tl.load(data + at)"),
    "pointers": (TRITON, "pointers += n + {i}\nx += tl.load(pointers, at + {i} < n)"),
    "stores": (TRITON, "tl.store(out + at + {i} * n, x + {i}, at < n)"),
    "updates": (TRITON, "tl.store(pointers, tl.load(pointers + {i}) + 1)"),
    "reductions": (TRITON, "x -= tl.max(x) * {i}"),
    "branches": (TRITON, "if n > {i}:\n    x = x * x + {i}"),
    "loops": (TRITON, "for k in range(n):\n    x += tl.load(pointers + k * {i})"),
    "dots": (TRITON, "m = tl.dot(m, tl.load(data + square + {i} * 1024))"),
    "tilelang-parallel": (TILELANG, "for i, j in T.Parallel(4, 256):\n    x[i, j] = x[i, j] * data[i + {i}, j] + {i}"),
    "tilelang-copies": (TILELANG, "T.copy(x, out[n + {i} * 4, 0])\nT.copy(data[n + {i}, 0], x)"),
    "tilelang-reductions": (
        TILELANG,
        "T.reduce_max(x, total)\nfor i, j in T.Parallel(4, 256):\n    x[i, j] -= total[i] * {i}",
    ),
    "tilelang-branches": (
        TILELANG,
        "if count > {i}:\n    count = count // 2 + {i}\n    for i, j in T.Parallel(4, 256):\n        x[i, j] += count",
    ),
}


def compile_one(kind, length, folder):
    """Gives the compiler's stages."""
    template, statements = KINDS[kind]
    margin, path = " " * (4 if template is TRITON else 8), Path(folder, f"{kind}-{length}.py")
    body = "\n".join(margin + line for i in range(length) for line in statements.format(i=i + 1).split("\n"))
    path.write_text(template.format(body=body))
    kernel, data = runpy.run_path(str(path), {"kernelc": kernelc, "tl": tl, "T": T})["kernel"], np.zeros(16, np.float32)
    stages = kernel.warmup(data, data, 1024, grid=(1,)).asm if template is TRITON else tilelang.compile(kernel).asm[0]
    assert not knobs.runtime.simulate or stages["ptx"]
    return stages


def cost(kind, length, folder):
    """A child starts from this process's memory, and has its own peak. NVIDIA's assembler is not counted."""

    def resident(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    receiver, sender = os.pipe()
    if (child := os.fork()) == 0:
        # Freed memory that is still resident would hide a small kernel's needs.
        ctypes.CDLL(None).malloc_trim(0)
        before = resident("RssAnon")
        compile_one(kind, length, folder)
        os.write(sender, str(resident("VmHWM") - resident("RssFile") - before).encode())
        os._exit(0)
    os.close(sender)
    _, status, usage = os.wait4(child, 0)
    assert status == 0
    with os.fdopen(receiver) as answer:
        return {"seconds": round(usage.ru_utime + usage.ru_stime, 3), "MiB": round(float(answer.read()), 1)}


if __name__ == "__main__":
    knobs.cache.size_mb = 0
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    with tempfile.TemporaryDirectory() as folder:
        compile_one("arithmetic", 1, folder)
        compile_one("tilelang-parallel", 1, folder)
        for kind in sys.argv[2:] or KINDS:
            costs = [cost(kind, int(sys.argv[1]) * factor, folder) for factor in (1, 10)]
            print(json.dumps([kind, *costs]), flush=True)

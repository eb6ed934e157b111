#!/usr/bin/env python3
"""Times the autotuning of 16 matmul configurations from empty caches, under kernelc and, on a GPU, Triton."""

import argparse
import importlib
import importlib.util
import os
import sys
import tempfile
import time
from itertools import product

import torch
from run import load_kernels


def tune(compiler, device, folder):
    """Seconds until the first launch has finished, and the configuration that it chose."""
    package, kernels = importlib.import_module(compiler), load_kernels("triton", compiler, folder, device)
    size, dtype = (4096, torch.float16) if device == "cuda" else (512, torch.float32)
    a, b, out = torch.randn(3, size, size, device=device, dtype=dtype)
    # A process's first kernel also pays for starting the compiler, which is not the tuner's doing.
    kernels.add[(1,)](a, b, out, 128, BLOCK=128)
    configs = [
        package.Config({"BM": rows, "BN": columns, "BK": depth}, num_warps=8 if rows == 128 else 4, num_stages=stages)
        for rows, columns, depth, stages in product((64, 128), (128, 256), (32, 64), (3, 4))
    ]
    matmul = package.autotune(configs, key=["M", "N", "K"])(kernels.matmul)
    start = time.perf_counter()
    launch = matmul[lambda meta: (size // meta["BM"] * size // meta["BN"],)]
    launch(a, b, out, size, size, size, *a.stride(), *b.stride())
    out[0, 0].item()
    seconds = time.perf_counter() - start
    torch.testing.assert_close(out, a @ b, rtol=1e-2, atol=1e-1)
    return seconds, matmul.best_config


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], required=True)
    device = parser.parse_args().device
    compilers = ["kernelc", "triton"] if device == "cuda" and importlib.util.find_spec("triton") else ["kernelc"]
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(
            KERNELC_CACHE_DIR=f"{folder}/ours", TRITON_CACHE_DIR=f"{folder}/theirs", CUDA_CACHE_DISABLE="1"
        )
        sys.path.insert(0, folder)
        for compiler in compilers:
            seconds, best = tune(compiler, device, folder)
            print(f"{compiler:8} {seconds:6.2f} s on {len(os.sched_getaffinity(0))} cores; chose {best}", flush=True)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Times checked mode beside Triton's interpreter, and checks both results.

checked.py [--compilers kernelc,triton]

The figures are seconds of processor time for a second launch.
"""

import argparse
import os
import sys
import tempfile
import time

os.environ["TRITON_INTERPRET"] = "1"

from run import load_kernels
from workloads import add, attention, column_sum, f16, f32, layer_norm, log_sum_exp, matmul, softmax, transpose

# The benchmark's kernels, at sizes that one would debug with.
SUITE = {
    "add": (add, f32, 1 << 18),
    "transpose": (transpose, f32, 512, 512),
    "softmax": (softmax, f32, 128, 1024),
    "layer-norm": (layer_norm, f32, 128, 768),
    "column-sum": (column_sum, f32, 1024, 1024),
    "log-sum-exp": (log_sum_exp, f32, 8, 50257),
    "matmul": (matmul, f16, 500, 512, 256),
    "attention": (attention, f32, 2, 512, 64, True),
}


def seconds(workload, kernels):
    for _ in range(2):
        workload.out.fill_(float("nan"))
        start = time.process_time()
        workload.launch(kernels, **workload.configs[0])
        elapsed = time.process_time() - start
    workload.check(workload.reference())
    return elapsed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compilers", default="kernelc,triton")
    compilers = parser.parse_args().compilers.split(",")
    print(f"{'':20}", *(f"{compiler:>10}" for compiler in compilers))
    with tempfile.TemporaryDirectory() as folder:
        sys.path.insert(0, folder)
        modules = [load_kernels("triton", compiler, folder, "cpu") for compiler in compilers]
        for name, (make, *arguments) in SUITE.items():
            workload, cells = make("cpu", *arguments), []
            for kernels in modules:
                try:
                    cells.append(f"{seconds(workload, kernels):10.3f}")
                except Exception as error:
                    cells.append(f"failed: {error}")
            print(f"{name:20}", *cells, flush=True)


if __name__ == "__main__":
    main()

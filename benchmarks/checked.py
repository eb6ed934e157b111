#!/usr/bin/env python3
"""Times checked mode beside Triton's interpreter on the CPU workloads, and checks both results.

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
from workloads import SUITE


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
        for name, (make, *arguments) in (SUITE["cpu"]["memory"] | SUITE["cpu"]["tensor"]).items():
            workload, cells = make("cpu", *arguments), []
            for kernels in modules:
                try:
                    cells.append(f"{seconds(workload, kernels):10.2f}")
                except Exception as error:
                    cells.append(f"failed: {error}")
            print(f"{name:20}", *cells, flush=True)


if __name__ == "__main__":
    main()

"""Times an exported matmul, launched from C, against the same kernel launched by the JIT. It needs a GPU and `cc`."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import kernelc
import kernelc.compat

HERE = Path(__file__).parent
TILE = {"BM": 128, "BN": 256, "BK": 64}
OPTIONS = {"num_warps": 8, "num_stages": 3}
SHAPES = [(4096, 4096, 4096), (4000, 3000, 2040), (1001, 1003, 1005)]
ROUNDS, LAUNCHES = 15, 20
#: Lets the GPU's clocks recover, so that each side starts from the same state.
PAUSE = 0.03


def time_jit(launch):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    launch()
    start.record()
    for _ in range(LAUNCHES):
        launch()
    end.record()
    torch.cuda.synchronize()
    return start.elapsed_time(end) * 1e3 / LAUNCHES


def compare(matmul, directory, M, N, K):
    """Whether the two agree, with the C side within 2%."""
    a, b, out = (torch.randn(shape, device="cuda").half() for shape in ((M, K), (K, N), (M, N)))
    grid = (kernelc.cdiv(M, TILE["BM"]) * kernelc.cdiv(N, TILE["BN"]),)

    def launch():
        matmul[grid](a, b, out, M, N, K, K, 1, N, 1, **TILE, **OPTIONS)

    launch()
    torch.testing.assert_close(out, (a.double() @ b.double()).half(), atol=1e-2, rtol=2e-3)
    a.cpu().numpy().tofile(directory / "a.bin")
    b.cpu().numpy().tofile(directory / "b.bin")
    command = [directory / "exported", directory, *map(str, (M, N, K))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as program:
        variant, times = program.stdout.readline().strip(), []
        agrees = (directory / "out.bin").read_bytes() == out.cpu().numpy().tobytes()
        for _ in range(ROUNDS):
            time.sleep(PAUSE)
            jit = time_jit(launch)
            time.sleep(PAUSE)
            print(LAUNCHES, file=program.stdin, flush=True)
            times.append((jit, *map(float, program.stdout.readline().split())))
    jit, exported, queueing = map(statistics.median, zip(*times, strict=True))
    print(f"{M}x{N}x{K}: JIT {jit:.1f} us, C {exported:.1f} us, ratio {exported / jit:.3f}, same bits: {agrees}")
    print(f"  {queueing:.1f} us a launch on the host, as {variant}")
    return agrees and exported < 1.02 * jit and program.returncode == 0


def main():
    kernelc.compat.install()
    from kernels_triton import matmul

    with tempfile.TemporaryDirectory() as name:
        directory, target = Path(name), "sm_{}{}".format(*torch.cuda.get_device_capability())
        signature, grid = "*fp16, *fp16, *fp16, i32, i32, i32, i32, i32:1, i32, i32:1", "cdiv(M, BM) * cdiv(N, BN)"
        bundle = directory / "matmul.kcb"
        kernelc.export(matmul, bundle, signature=signature, constants=TILE, targets=target, grid=grid, **OPTIONS)
        sources = [HERE / "exported.c", directory / "kernelc.c"]
        libraries = ["-l:libcuda.so.1", "-pthread", "-ldl", "-lm"]
        subprocess.run(["cc", "-O2", f"-I{directory}", *sources, "-o", directory / "exported", *libraries], check=True)
        passed = [compare(matmul, directory, *shape) for shape in SHAPES]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()

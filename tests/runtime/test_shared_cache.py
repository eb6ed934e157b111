"""Many users of one cold cache all get right results, while other writers die at random."""

import subprocess
import sys

import pytest
from runtime_kernels import environment, python, write

WORKER = """
    import glob, os, random, resource, signal, sys, time
    from concurrent.futures import ThreadPoolExecutor
    import numpy as np
    from runtime_kernels import put_constant

    def work(_=None):
        out = np.zeros(1)
        for value in random.sample(range(1, 33), 32):
            put_constant[(1,)](out, value)
            assert out[0] == value

    def doomed_writer(in_mid_write):
        if (child := os.fork()) == 0:
            if in_mid_write:
                signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                resource.setrlimit(resource.RLIMIT_FSIZE, (random.randrange(1, 500),) * 2)
            work()
            os._exit(0)
        if not in_mid_write:
            time.sleep(random.random() / 20)
            os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (0, -signal.SIGKILL, -signal.SIGXFSZ)

    signal.alarm(400)
    if sys.argv[1] == "victims":
        doomed_writer(True)
        print("the first has died", flush=True)
        # The rest die while the others are writing.
        while not glob.glob(os.environ["KERNELC_CACHE_DIR"] + "/*/*/*"):
            time.sleep(0.01)
        for turn in range(12):
            doomed_writer(turn % 2)
    else:
        with ThreadPoolExecutor(int(sys.argv[1])) as threads:
            list(threads.map(work, range(int(sys.argv[1]))))
        os.write(1, b"right\\n")
"""
TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=8",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
]


@pytest.mark.parametrize(
    "launcher, copies, threads, answers",
    [([], 16, 1, 16), (TORCHRUN, 1, 1, 8), ([], 1, 8, 1)],
    ids=["processes", "ranks", "threads"],
)
def test_a_cold_cache_is_shared(tmp_path, launcher, copies, threads, answers):
    script, cache = write(tmp_path / "worker.py", WORKER), tmp_path / "cache"

    def start(*arguments):
        variables = environment(KERNELC_CACHE_DIR=cache, OMP_NUM_THREADS=1, PYTHONDONTWRITEBYTECODE=1)
        return subprocess.Popen(
            [sys.executable, *map(str, arguments)], env=variables, stdout=subprocess.PIPE, text=True
        )

    victims = start(script, "victims")
    victims.stdout.readline()
    workers = [start(*launcher, script, threads) for _ in range(copies)]
    printed = "".join(worker.communicate(timeout=400)[0] for worker in [*workers, victims])
    assert printed.count("right") == answers and all(worker.returncode == 0 for worker in [*workers, victims])
    assert any(cache.rglob(".partial*")), "no writer died in the middle of an entry"
    python(script, 1, KERNELC_CACHE_DIR=cache, KERNELC_CACHE_ONLY=1)

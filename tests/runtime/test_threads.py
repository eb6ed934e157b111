"""CPU launches beside other threads, PyTorch's pool and forks."""

import threading
import time

import numpy as np
import pytest
import torch
from runtime_kernels import add, python, write

import kernelc
import kernelc.language as tl


def test_a_running_kernel_lets_python_run():
    @kernelc.jit
    def wait_for(flags):
        tl.atomic_xchg(flags, 1)
        while tl.load(flags + 1, volatile=True) == 0:
            pass

    flags = np.zeros(2, np.int32)
    waiter = threading.Thread(target=wait_for[(1,)], args=[flags], daemon=True)
    waiter.start()
    deadline = time.monotonic() + 60
    while waiter.is_alive() and not flags[0] and time.monotonic() < deadline:
        waiter.join(0.01)
    overlapped, flags[1] = flags[0], 1
    waiter.join(60)
    assert overlapped and not waiter.is_alive()


def test_so_does_one_without_a_loop_on_a_large_grid():
    @kernelc.jit
    def count(total):
        tl.atomic_xchg(total + 1, tl.atomic_add(total, 1))

    total, programs, deadline = np.zeros(2, np.int64), 1 << 20, time.monotonic() + 60
    count[(programs,)](total)
    overlapped = False
    while not overlapped and time.monotonic() < deadline:
        counter = threading.Thread(target=count[(programs,)], args=[total])
        counter.start()
        while counter.is_alive():
            overlapped |= int(total[0]) % programs != 0
    assert overlapped


@pytest.mark.parametrize("prelude", ["", "import torch; torch.set_num_threads(3); torch.ones(1 << 20).sum()"])
def test_threads_are_shared_with_torch_and_survive_a_fork(tmp_path, prelude):
    script = f"""
        import os, signal
        import numpy as np
        {prelude}
        from runtime_kernels import add

        def threads_after_launching():
            x, out = np.arange(1 << 20, dtype=np.float32), np.zeros(1 << 20, np.float32)
            add[(1024,)](x, x, out, 1 << 20, 1024)
            assert np.array_equal(out, 2 * x)
            return [open(f"/proc/self/task/{{task}}/comm").read() for task in os.listdir("/proc/self/task")]

        signal.alarm(120)
        before = len(os.listdir("/proc/self/task"))
        assert len(threads_after_launching()) - before == (0 if "torch" in globals() else 2)
        if os.fork() == 0:
            signal.alarm(120)
            os._exit(len(threads_after_launching()))
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 3
    """
    python(write(tmp_path / "script.py", script), OMP_NUM_THREADS=3, OPENBLAS_NUM_THREADS=1)


def test_a_thread_that_flushes_subnormals_changes_no_result():
    x, out = np.full(256, 1e-40, np.float32), np.zeros(256, np.float32)
    assert torch.set_flush_denormal(True)
    try:
        add[(2,)](x, x, out, 256, BLOCK=128)
        still_flushes = (torch.from_numpy(x) * 2).view(torch.int32)[0] == 0
    finally:
        torch.set_flush_denormal(False)
    assert still_flushes and np.array_equal(out, x + x) and out.all()

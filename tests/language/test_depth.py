"""The deepest kernels that the language allows, compiled and run on a thread with a small stack."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import threading
import numpy as np
import kernelc
import kernelc.language as tl

@kernelc.jit
def recurse(x, depth: tl.constexpr):
    if depth == 0:
        return x
    return ((recurse(x, depth - 1) + 1) * 1) + 0

@kernelc.jit
def kernel(p, n):
    at = p + tl.arange(0, 4)
{body}

def main():
    values = np.zeros(4, np.int32)
    compiled = kernel[(1,)](values, 1)
    assert compiled.asm["source"] and compiled.hash
    print(values.tolist())

# Python's own parser recurses, and the stack that it needs is not ours to decide.
kernel.cache_key
threading.stack_size(256 << 10)
thread = threading.Thread(target=main)
thread.start()
thread.join()
"""

BODIES = {
    "expression": ("tl.store(at, n" + " + n" * 390 + ")", 391),
    "calls": ("tl.store(at, recurse(n, 62))", 63),
    "branches": ("if tl.load(p) > 0:\n    return\n" * 199 + "tl.store(at, 7)", 7),
    "chain": (
        "x = n + tl.arange(0, 4) // 4\nfor i in tl.static_range(1000):\n    x = (x ^ n) + 3\n"
        "tl.store(at + x // 9999, x)",
        2001,
    ),
}


@pytest.mark.backends("interpreter", "cpu", "sm_90")
@pytest.mark.parametrize("name", BODIES)
def test_depth_does_not_end_the_process(backend, tmp_path, name):
    body, expected = BODIES[name]
    script = tmp_path / "deep.py"
    script.write_text(SCRIPT.format(body="\n".join(f"    {line}" for line in body.split("\n"))))
    env = os.environ | {"interpreter": {"KERNELC_INTERPRET": "1"}, "sm_90": {"KERNELC_SIMULATE": backend}}.get(
        backend, {}
    )
    ran = subprocess.run([sys.executable, script], env=env, capture_output=True, text=True, timeout=300, check=False)
    assert (ran.returncode, ran.stdout) == (0, f"{[expected] * 4}\n"), ran.stderr[-2000:]

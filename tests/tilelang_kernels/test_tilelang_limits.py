"""Past each limit comes an error that names a line, and not a hang or a bare `RecursionError`."""

import runpy

import pytest
import torch

import kernelc.tilelang.language as T
from kernelc import tilelang
from kernelc.errors import CompilationError

HEAD = """
@T.macro
def recurse(out, depth):
    if depth > 0:
        recurse(out, depth - 1)
    out[0] += 1

@T.prim_func
def kernel(out: T.Tensor((4,), "int32"), n: T.int32):
    with T.Kernel(1, threads=1):
"""


def run(path, body, n=1):
    path.write_text(HEAD + "\n".join(f"        {line}" for line in body.split("\n")))
    out = torch.zeros(4, dtype=torch.int32)
    tilelang.compile(runpy.run_path(str(path), {"T": T})["kernel"])(out, n)
    return out[0].item()


def nest(depth):
    return (
        "".join(f"{' ' * level}for i{level} in T.serial(n):\n" for level in range(depth)) + " " * depth + "out[0] += 1"
    )


BEYOND = {
    "shared": ("T.alloc_shared((1 << 15, 1 << 16), 'float32')", "at most 1048576 elements"),
    "local": ("T.alloc_local((1 << 20,), 'int32')", "at most 32768 elements"),
    "rank": ("T.fill(T.alloc_fragment((2,) * 14, 'int32'), n)", "at most 8 axes"),
    "statements": ("for i in iter(range(1 << 30)):\n    T.sync_threads()", "more than 50000 statements"),
    "macros": ("recurse(out, n)", "nest too deep"),
    "expression": ("out[0] = sum(out[i % 4] for i in list(range(5000)))", "nest too deep"),
    "loops": (nest(12), "move the inner ones into a T.macro"),
}


@pytest.mark.parametrize("name", BEYOND)
def test_a_limit_names_a_line(tmp_path, name):
    body, message = BEYOND[name]
    with pytest.raises(CompilationError, match=rf"limits\.py:\d+:\d+: .*{message}"):
        run(tmp_path / "limits.py", body)


CHAIN = "if n == 0:\n    pass\n" + "".join(f"elif n == {i}:\n    out[0] = {i * i}\n" for i in range(1, 60))


@pytest.mark.parametrize(
    "body, n, expected",
    [(CHAIN + "else:\n    out[0] = -1", n, expected) for n, expected in [(57, 57 * 57), (60, -1)]]
    + [(nest(9), 2, 512), ("recurse(out, 63)", 0, 64)],
    ids=["elif", "else", "loops", "macros"],
)
def test_what_is_within_the_limits_runs(tmp_path, body, n, expected):
    assert run(tmp_path / "limits.py", body, n) == expected

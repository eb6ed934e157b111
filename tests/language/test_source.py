"""Kernels as people keep them, and what their cache keys cover."""

import importlib.util
import linecache

import pytest
import torch
from tiles import check, random

import kernelc
import kernelc.language as tl
from kernelc.errors import CompilationError

HEADER = "import kernelc\nimport kernelc.language as tl\n"

AWKWARD = '''\
class Holder:
\tif True:
\t\t@staticmethod
\t\t@kernelc.jit(
\t\t\tdebug=False,  # def decoy(out):
\t\t)
\t\tdef größe(
\t\t\tout,
\t\t\tWRONG: tl.constexpr = False,
\t\t):
\t\t\t"""Größe
at the margin."""
# 註釋
\t\t\tπ = (3 +
4)
\t\t\ttl.store(out, π if not WRONG else "寬" and nowhere)

kernel = Holder.größe
'''


def load(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    spec = importlib.util.spec_from_file_location("kernels", path)
    module = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def stored_by(kernel, *args):
    out = torch.zeros(1)
    kernel[(1,)](out, *args)
    return out.item()


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_awkward_files(tmp_path, newline, encoding):
    kernel = load(tmp_path / "my kernels.py", (HEADER + AWKWARD).replace("\n", newline), encoding).kernel
    assert kernel.src.startswith("def größe(\n\tout,")
    assert stored_by(kernel) == 7
    with pytest.raises(CompilationError, match=r"my kernels\.py:18:46: `nowhere` is not defined") as caught:
        stored_by(kernel, True)
    assert str(caught.value).endswith("and nowhere)\n" + " " * 47 + "^")


def test_the_text_is_that_of_the_import(tmp_path):
    text = HEADER + "@kernelc.jit\ndef kernel(out):\n    tl.store(out, 1)\n"
    first, second = (load(tmp_path / "edited.py", version).kernel for version in (text, text.replace("1", "222")))
    assert (stored_by(first), stored_by(second)) == (1, 222)


def test_notebook_cells_and_missing_source(monkeypatch):
    text = HEADER + "@kernelc.jit\ndef kernel(out):\n    tl.store(out, 5)\n"
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(text), None, text.splitlines(True), "<cell 1>"))
    cell, lost = {}, {}
    exec(compile(text, "<cell 1>", "exec"), cell)
    exec(compile(text, "<lost>", "exec"), lost)
    assert stored_by(cell["kernel"]) == 5
    with pytest.raises(CompilationError, match="the source of `kernel` cannot be read from <lost>"):
        stored_by(lost["kernel"])
    lost["kernel"].src = "def kernel(out):\n    tl.store(out, 6)"
    assert stored_by(lost["kernel"]) == 6


def test_closures_are_captured():
    def make(value):
        constant = tl.constexpr(value)

        @kernelc.jit
        def kernel(out):
            tl.store(out, constant)

        return kernel

    assert [stored_by(make(value)) for value in (1, 2)] == [1, 2]


PROGRAM = """\
import math
SCALE = tl.constexpr(2)
UNUSED = tl.constexpr(10)
TYPE = tl.float32
offset = 3

def helper(n):
    return n + offset

@kernelc.constexpr_function
def shifted(n):
    return helper(n) << 1

@kernelc.jit
def callee(x, bias=4):
    return x * SCALE + shifted(bias) + math.pi

@kernelc.jit
def kernel(out):
    tl.store(out, callee(5).to(TYPE))
"""


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("constexpr(2)", "constexpr(2.0)", True),
        ("tl.float32", "tl.float16", True),
        ("offset = 3", "offset = 4", True),
        ("n + offset", "n - offset", True),
        ("<< 1", "<< 2", True),
        ("bias=4", "bias=5", True),
        ("x * SCALE", "x + SCALE", True),
        ("constexpr(10)", "constexpr(11)", False),
    ],
)
def test_the_cache_key_covers_what_the_kernel_reads(tmp_path, old, new, matters):
    before = load(tmp_path / "keyed.py", HEADER + PROGRAM).kernel.cache_key
    after = load(tmp_path / "keyed.py", HEADER + PROGRAM.replace(old, new) + "\n").kernel.cache_key
    assert (before != after) == matters


def test_the_cache_key_follows_changes(tmp_path):
    module = load(tmp_path / "changing.py", HEADER + PROGRAM)
    keys = [module.kernel.cache_key]
    module.SCALE = tl.constexpr(7)
    keys.append(module.kernel.cache_key)
    module.callee.src = module.callee.src.replace("+", "-")
    assert len({*keys, module.kernel.cache_key}) == 3


@tl.core.builtin
def times_warps(x, _semantic=None):
    warps = _semantic.cast(_semantic.to_tensor(_semantic.builder.options.num_warps), x.dtype)
    return tl.mul(x, warps, _semantic=_semantic)


@kernelc.jit
def scaled_by_warps(x):
    return times_warps(x)


def test_a_librarys_built_in_function_can_use_semantic(device):
    x = random(8, torch.float16)
    check(device, scaled_by_warps, [x], x * 2, num_warps=2)

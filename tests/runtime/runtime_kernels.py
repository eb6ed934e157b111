"""Kernels and helpers that the runtime's tests share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import kernelc
import kernelc.language as tl


@kernelc.jit
def add(x, y, out, n, BLOCK: tl.constexpr = 64):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + index, tl.load(x + index, index < n) + tl.load(y + index, index < n), index < n)


@kernelc.jit
def put(out, value):
    tl.store(out, value)


@kernelc.jit
def put_constant(out, VALUE: tl.constexpr):
    tl.store(out, VALUE)


@kernelc.jit
def strided_copy(source, out, stride, n, BLOCK: tl.constexpr):
    index = tl.arange(0, BLOCK)
    tl.store(out + index, tl.load(source + index * stride, index < n), index < n)


def fresh(kernel, **options):
    """The same kernel, with nothing compiled."""
    return kernelc.JITFunction(kernel.fn, **options)


def environment(**variables):
    """For a child that can import this module and the kernelc under test."""
    paths = [str(Path(__file__).parent), str(Path(kernelc.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))} | {k: str(v) for k, v in variables.items()}


def python(*arguments, status=0, cwd=None, **variables):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment(**variables), cwd=cwd, capture_output=True, text=True, timeout=500)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))
    return path

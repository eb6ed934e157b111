"""A panic while a kernel is being built is reported as any other internal error is."""

import re
import tempfile
from pathlib import Path

import pytest
import torch
from runtime_kernels import add, fresh

import kernelc.tilelang.language as T
from kernelc import _native, tilelang
from kernelc.errors import InternalError


class PanicException(BaseException):
    """Stands in for PyO3's, since no input is known to cause a panic."""


def launch_triton(x):
    fresh(add)[(1,)](x, x, x, 4)


def launch_tilelang(x):
    @T.prim_func
    def clear(out: T.Tensor((4,), "float32")):
        with T.Kernel(1, threads=32):
            T.clear(out)

    tilelang.compile(clear)(x)


@pytest.mark.parametrize("launch, source", [(launch_triton, "def add(x, y"), (launch_tilelang, "T.clear(out)")])
def test_a_panic_in_the_builder_saves_a_reproducer(monkeypatch, tmp_path, launch, source):
    def panic(*_):
        raise PanicException("index out of bounds")

    monkeypatch.setattr(_native.Builder, "emit", panic)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(InternalError, match=r"index out of bounds\n.*Please report it") as caught:
        launch(torch.zeros(4))
    saved = Path(re.search(r"attaching (.*)\.$", str(caught.value))[1]).read_text()
    assert source in saved and "index out of bounds" in saved

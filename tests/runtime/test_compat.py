"""Standing in for Triton. Each test has a process of its own."""

import pytest
from runtime_kernels import python, write

LIBRARY = """
    import numpy as np
    import triton
    import triton.language as tl
    from triton.language.extra import libdevice
    from triton.runtime.driver import driver

    @triton.jit
    def kernel(out):
        tl.store(out, 42)

    def answer():
        out = np.zeros(1, np.int32)
        kernel[(1,)](out)
        return int(out[0])
"""


def test_importing_is_light():
    heavy = {"torch", "numpy", "triton", "concurrent.futures", "subprocess", "tempfile"}
    python(
        "-c", f"import sys; before = {{*sys.modules}}; import kernelc; assert not {heavy} & {{*sys.modules}} - before"
    )


def test_install_aliases_every_module(tmp_path):
    write(tmp_path / "library.py", LIBRARY)
    script = """
        import importlib.metadata, importlib.util
        import kernelc.compat
        kernelc.compat.install()
        kernelc.compat.install()
        import library, triton, triton.runtime.cache, triton.backends.nvidia.driver

        assert library.answer() == 42 and triton.language is kernelc.language
        assert triton.runtime.driver is library.driver and triton.runtime.cache is kernelc.runtime.cache
        assert triton.__version__ == importlib.metadata.version("triton") == "3.6.0" != kernelc.__version__
        assert importlib.util.find_spec("triton")
        assert not any(map(importlib.util.find_spec, ["triton.flagtune", "triton.compat"]))
        kernelc.compat.install(triton_version="3.7.1")
        assert triton.__version__ == importlib.metadata.version("triton") == "3.7.1"
    """
    python(write(tmp_path / "script.py", script))


def test_install_comes_before_the_real_import(tmp_path):
    write(tmp_path / "triton.py", "")
    script = write(tmp_path / "script.py", "import triton, kernelc.compat; kernelc.compat.install()")
    assert "triton is already imported" in python(script, status=1).stderr


def test_only_the_named_packages_switch(tmp_path):
    write(tmp_path / "triton.py", "REAL = True")
    write(tmp_path / "chosen/kernels.py", LIBRARY)
    write(tmp_path / "chosen_not.py", "from triton import REAL")
    script = """
        import triton, kernelc.compat
        kernelc.compat.install(only=["chosen"])
        import chosen.kernels, chosen_not, triton

        assert triton.REAL and chosen.kernels.answer() == 42 and chosen.kernels.triton.__version__ == "3.6.0"
    """
    python(write(tmp_path / "script.py", script))


@pytest.mark.parametrize("words", [["script.py"], ["-m", "script"], ["--only", "library", "script.py"]])
def test_run_passes_on_arguments_workers_and_the_status(tmp_path, words):
    write(tmp_path / "library.py", LIBRARY)
    script = """
        import multiprocessing, subprocess, sys
        import library

        def answer():
            return library.answer()

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(sys.argv[1:], answer(), pool.apply(answer), flush=True)
            subprocess.run([sys.executable, "-c", "import library; print(library.answer())"])
            sys.exit(7)
    """
    write(tmp_path / "script.py", script)
    done = python("-m", "kernelc", "run", *words, "--help", "-m", status=7, cwd=tmp_path)
    assert done.stdout == "['--help', '-m'] 42 42\n42\n"


def test_torchrun_ranks_inherit_the_switch(tmp_path):
    write(tmp_path / "library.py", LIBRARY)
    script = "import os, library; open(os.environ['RANK'], 'w').write(f'{library.answer()} {library.tl.__name__}')"
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=0"]
    python("-m", "kernelc", "run", *launcher, write(tmp_path / "rank.py", script), cwd=tmp_path)
    assert [(tmp_path / rank).read_text() for rank in "01"] == ["42 kernelc.language"] * 2


def test_run_reports_another_version(tmp_path):
    script = write(tmp_path / "script.py", "import triton; print(triton.__version__, triton.jit.__module__)")
    done = python("-m", "kernelc", "run", "--triton-version", "3.7.1", "--only", "__main__", script)
    assert done.stdout == "3.7.1 kernelc.runtime.jit\n"


def test_run_explains_itself():
    assert "usage" in python("-m", "kernelc", "run", status=2).stderr
    assert "no file missing.py" in python("-m", "kernelc", "run", "missing.py", status=1).stderr


def test_gluon_imports_but_does_not_run(tmp_path):
    script = """
        from triton.experimental import gluon
        from triton.experimental.gluon import language as gl
        from triton.experimental.gluon.language.nvidia.hopper import tma

        LAYOUT = gl.BlockedLayout([1], [32], [4], [0])

        @gluon.jit
        def kernel(N: gl.constexpr):
            gl.arange(0, N, layout=LAYOUT)

        print("defined")
        kernel[(1,)](128)
    """
    done = python("-m", "kernelc", "run", write(tmp_path / "script.py", script), status=1)
    assert done.stdout == "defined\n" and "kernel is Gluon, which kernelc does not compile" in done.stderr


def test_code_with_profiler_annotations_and_a_cublas_reference_runs(tmp_path):
    script = """
        import torch
        import triton.profiler as proton
        from triton._C.libtriton import nvidia

        cublas = nvidia.cublas.CublasLt(torch.empty(64, dtype=torch.uint8))
        a, b, c, d = torch.randn(4, 8), torch.randn(6, 8), torch.empty(4, 6), torch.empty(4, 6)
        with proton.scope("reference", {"flops": 384}):
            cublas.matmul(a, b, c)
            cublas.gemm(a, b, c, d, 2.0, 3.0)
        torch.testing.assert_close((c, d), (a @ b.T, 5 * a @ b.T))
        proton.start("name")
    """
    done = python("-m", "kernelc", "run", write(tmp_path / "script.py", script), status=1)
    assert done.stderr.endswith("kernelc does not have Triton's profiler, Proton; use torch.profiler or Nsight\n")

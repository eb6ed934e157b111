"""The benchmark's kernels, without a GPU: what they assemble to, and what they compute through MLIR."""

import importlib
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from kernelc import CompiledKernel
from kernelc.tilelang import JITKernel
from lowering import assert_mlir_opt_accepts

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
sys.path.insert(0, str(BENCHMARKS))
workloads = importlib.import_module("workloads")
load_kernels = importlib.import_module("run").load_kernels
sys.path.remove(str(BENCHMARKS))

ON_GPU = workloads.SUITE["cuda"]["memory"] | workloads.SUITE["cuda"]["tensor"]


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(multi_processor_count=3))
    return lambda language: load_kernels(language, "kernelc", tmp_path, "cpu")


class Compiling:
    """Stands for a module of kernels, and compiles each launch in place of running it."""

    def __init__(self, kernels):
        self.kernels, self.compiled = kernels, []

    def __getattr__(self, name):
        self.kernel = getattr(self.kernels, name)
        return self

    def __getitem__(self, grid):
        def compile(*arguments, **options):
            arguments = [torch.empty(1, dtype=x.dtype) if torch.is_tensor(x) else x for x in arguments]
            self.compiled.append(self.kernel.warmup(*arguments, grid=grid, **options))

        return compile


@pytest.mark.backends("sm_90")
@pytest.mark.parametrize("name", ON_GPU)
def test_nothing_spills_or_is_serialised(backend, load, tmp_path, name):
    make, *arguments = ON_GPU[name]
    workload, kernels = make("meta", *arguments), Compiling(load("triton"))
    ptxas = next(path for root in sys.path if (path := Path(root, "triton/backends/nvidia/bin/ptxas")).exists())
    for config in workload.configs:
        workload.launch(kernels, **config)
        (tmp_path / "kernel.ptx").write_text(kernels.compiled[-1].asm["ptx"])
        command = [ptxas, "-v", "-arch=sm_90a", "kernel.ptx", "-o", "kernel.cubin"]
        log = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stderr
        assert " 0 bytes spill stores" in log, f"{config}\n{log}"
        assert "Performance Loss" not in log and "injected" not in log, f"{config}\n{log}"


SMALL = {
    "add": (torch.float32, 2500),
    "transpose": (torch.float16, 70, 45),
    "softmax": (torch.float16, 5, 1001),
    "layer_norm": (torch.bfloat16, 5, 768),
    "column_sum": (torch.float16, 200, 50),
    "log_sum_exp": (torch.bfloat16, 3, 5000),
    "matmul": (torch.float8_e4m3fn, 100, 70, 90),
    "matmul_descriptors": (torch.bfloat16, 136, 264, 72),
    "attention": (torch.float16, 2, 256, 32, True),
    "tilelang_softmax": (torch.float32, 6, 100),
    "tilelang_matmul": (torch.float16, 136, 264, 72),
    "tilelang_attention": (torch.float16, 2, 256, 32),
}


@pytest.mark.backends("checked")
@pytest.mark.parametrize("name", SMALL)
def test_checked_mode_raises_no_alarm(device, load, name):
    workload = getattr(workloads, name)(device, *SMALL[name])
    kernels = load("tilelang" if name.startswith("tilelang") else "triton")
    for config in workload.configs:
        workload.out.fill_(float("nan"))
        workload.launch(kernels, **config)
        workload.check(workload.reference())


@pytest.mark.backends("mlir")
@pytest.mark.parametrize("name", SMALL)
def test_mlir_agrees_with_pytorch(device, load, monkeypatch, name):
    language, kind = ("tilelang", JITKernel) if name.startswith("tilelang") else ("triton", CompiledKernel)
    made, construct = [], kind.__init__

    def record(kernel, *arguments, **keywords):
        construct(kernel, *arguments, **keywords)
        made.append(kernel)

    monkeypatch.setattr(kind, "__init__", record)
    workload = getattr(workloads, name)(device, *SMALL[name])
    workload.out.fill_(float("nan"))
    workload.launch(load(language), **workload.configs[0])
    workload.check(workload.reference())
    text = (made[-1].asm[0] if kind is JITKernel else made[-1].asm)["mlir"]
    assert_mlir_opt_accepts(text)
    assert "memref.copy" in text and "memref.load" not in text, "every load of these kernels is a view"

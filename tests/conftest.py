"""The back ends that behaviour tests run on.

A test that takes `device` runs once on each back end, and makes its tensors with `device=device`. One that also takes
`backend` gets the back end's name. `@pytest.mark.backends("cpu", "sm_90")` narrows a test to some of them, and
`pytest --backends cpu,cuda` a whole run. The two `cuda` back ends run only where there is a GPU.
"""

import pytest
import torch

import kernelc
from kernelc import knobs

BACKENDS = {
    "interpreter": (knobs.runtime, "interpret", True),
    "checked": (knobs.runtime, "check", True),
    "cpu": None,
    "sm_90": (knobs.runtime, "simulate", "sm_90"),
    "sm_80": (knobs.runtime, "simulate", "sm_80"),
    "mlir": (knobs.runtime, "mlir", True),
    "cuda": None,
    "cuda_sm_80": (knobs.nvidia, "lowering", "sm_80"),
}


def pytest_addoption(parser):
    parser.addoption(
        "--backends",
        default=",".join(BACKENDS.keys() - {"mlir"}),
        help="back ends, with commas (default: all but mlir)",
    )
    parser.addoption("--seeds", default="0:8", help="the random programs to write in each language (default: 0:8)")
    parser.addoption("--full", action="store_true", help="measure memory and compile time at full size")
    parser.addoption("--assemble", action="store_true", help="also make a cubin of each kernel that is simulated")


def pytest_configure(config):
    config.addinivalue_line("markers", "backends(*names): the back ends that a test runs on")
    config.addinivalue_line("markers", "gpu: the test needs a real GPU")
    if unknown := set(config.getoption("--backends").split(",")) - BACKENDS.keys():
        raise pytest.UsageError(f"no such back end: {', '.join(sorted(unknown))}")


def pytest_generate_tests(metafunc):
    if "program_seed" in metafunc.fixturenames:
        metafunc.parametrize("program_seed", range(*map(int, metafunc.config.getoption("--seeds").split(":"))))
    if "backend" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("backends")
        assert not marker or set(marker.args) <= BACKENDS.keys(), f"unknown back end among {marker.args}"
        chosen = metafunc.config.getoption("--backends").split(",")
        names = [name for name in (marker.args if marker else BACKENDS) if name in chosen]
        runnable = [name for name in names if torch.cuda.is_available() or not name.startswith("cuda")]
        metafunc.parametrize("backend", runnable, indirect=True)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def _private_settings(tmp_path_factory):
    """Keeps the user's cache and switches out of the tests, and out of the processes that they start."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNELC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        for name in (
            "KERNELC_SIMULATE",
            "KERNELC_INTERPRET",
            "KERNELC_CHECK",
            "TRITON_INTERPRET",
            "KERNELC_GPU_LOWERING",
            "KERNELC_MLIR",
        ):
            patch.delenv(name, raising=False)
        knobs.refresh_knobs()
        yield


@pytest.fixture
def backend(request, monkeypatch):
    compiled = []
    if request.config.getoption("--assemble") and request.param.startswith("sm_"):
        construct = kernelc.CompiledKernel.__init__
        monkeypatch.setattr(
            kernelc.CompiledKernel, "__init__", lambda *args: (construct(*args), compiled.append(args[0]))[0]
        )
    with knobs.runtime.scope(), knobs.nvidia.scope():
        if setting := BACKENDS[request.param]:
            setattr(*setting)
        yield request.param
    # A test may also run a kernel in the interpreter, for its reference.
    for kernel in (kernel for kernel in compiled if "lowered" in kernel.asm):
        assert kernel.asm["cubin"].startswith(b"\x7fELF"), "no assembler was found"
    if request.param.startswith("cuda"):
        torch.cuda.synchronize()


@pytest.fixture
def device(backend):
    return "cuda" if backend.startswith("cuda") else "cpu"


@pytest.fixture(params=[1, 3])
def cpu_threads(request, backend):
    """Runs a test with one CPU thread, and with several."""
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)

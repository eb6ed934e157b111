"""Living with PyTorch: autograd, custom operators, streams, graphs and `torch.compile`."""

import math
import threading
from pathlib import Path

import pytest
import torch
from runtime_kernels import add, fresh, python

import kernelc
import kernelc.language as tl


def added(x, y):
    out = torch.empty_like(x)
    add[(kernelc.cdiv(x.numel(), 64),)](x.contiguous(), y.contiguous(), out, x.numel())
    return out


class Double(torch.autograd.Function):
    forward = backward = staticmethod(lambda context, x: added(x, x))


@torch.library.custom_op("kernelc_tests::added", mutates_args=())
def added_operator(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return added(x, y)


def test_autograd_and_custom_operators(device):
    x, weights = torch.randn(100, device=device, requires_grad=True), torch.randn(100, device=device)
    (Double.apply(x) * weights).sum().backward()
    assert torch.equal(x.grad, 2 * weights)
    assert torch.equal(added_operator(x.grad, weights), 2 * weights + weights)


@pytest.mark.gpu
def test_launches_go_to_the_current_stream():
    x = torch.ones(1 << 16, device="cuda")
    added(x, x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        x.fill_(2)
        assert (added(x, x) == 4).all()


@pytest.mark.gpu
def test_a_first_launch_can_be_captured():
    x, out = torch.randn(2, 640, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        fresh(add)[(10,)](x, x, out, 640)
    x.normal_()
    graph.replay()
    assert torch.equal(out, 2 * x)


@pytest.mark.gpu
def test_a_thread_without_a_context():
    x, out = torch.randn(2, 64, device="cuda")
    thread = threading.Thread(target=fresh(add)[(1,)], args=[x, x, out, 64])
    thread.start()
    thread.join()
    assert torch.equal(out, 2 * x)


@pytest.mark.gpu
def test_only_pinned_host_memory_joins_a_gpu():
    x, y = torch.randn(64, device="cuda"), torch.randn(64)
    assert torch.equal(added(x, pinned := y.pin_memory()), x + pinned.cuda())
    with pytest.raises(ValueError, match="'y' is on the CPU and not pinned"):
        added(x, y)


@pytest.mark.gpu
@pytest.mark.parametrize("option", ["launch_cooperative_grid", "launch_pdl"])
def test_launch_attributes(option):
    @kernelc.jit
    def step(x):
        tl.extra.cuda.gdc_wait()
        tl.store(x + tl.program_id(0), tl.load(x + tl.program_id(0)) + 1)

    x = torch.zeros(8, device="cuda")
    for _ in range(100):
        step[(8,)](x, **{option: True})
    assert (x == 100).all()


@pytest.mark.gpu
def test_timing_with_a_graph():
    x = torch.ones(1 << 16, device="cuda")
    assert 0 < kernelc.testing.do_bench_cudagraph(lambda: added(x, x), rep=2) < math.inf


@pytest.mark.backends("cpu", "cuda")
def test_torch_compile_goes_through_kernelc(tmp_path, device):
    script = Path(__file__).with_name("compiled_block.py")
    variables = {
        "TORCHINDUCTOR_CACHE_DIR": tmp_path,
        "TORCHINDUCTOR_COMPILE_THREADS": 2,
        "KERNELC_CACHE_DIR": tmp_path / "ours",
    }
    assert "Traceback" not in python("-m", "kernelc", "run", script, device, **variables).stderr
    assert len([path for path in (tmp_path / "ours").rglob("*") if path.is_file()]) > 5


def test_inductor_cannot_save_a_cubin_to_launch_itself(tmp_path):
    script = tmp_path / "save.py"
    script.write_text(
        "import pytest\n"
        "from torch._inductor.runtime.triton_heuristics import CachingAutotuner\n"
        "with pytest.raises(NotImplementedError, match='cpp_wrapper') as raised:\n"
        "    CachingAutotuner.save_gpu_kernel(None, None, None)\n"
        "print(raised.typename)\n"
    )
    assert python("-m", "kernelc", "run", script).stdout.strip() == "NotImplementedError"

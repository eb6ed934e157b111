"""The checks that `test_driver.py` runs in a process whose libcuda is `mock_driver.c`."""

import ctypes
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import bundles
import numpy as np
import pytest
from runtime_kernels import add, fresh

import kernelc
import kernelc.compat
import kernelc.language as tl

library = ctypes.CDLL("libcuda.so.1")
word = ctypes.c_uint64


class Record(ctypes.Structure):
    _fields_ = [
        *((name, word) for name in ("launches", "device")),
        ("grid", word * 3),
        *((name, word) for name in ("threads", "shared", "stream", "is_cubin", "attribute", "loads", "encodings")),
        ("params", word * 20),
    ]


record = Record.in_dll(library, "record")


def configure(**values):
    for name, value in values.items():
        word.in_dll(library, name).value = value


def tensor(device, address=1 << 20, dtype="float32"):
    return SimpleNamespace(data_ptr=lambda: address, dtype=dtype, device=SimpleNamespace(type="cuda", index=device))


def current_context():
    library.cuCtxGetCurrent(ctypes.byref(context := word()))
    return context.value


def each_launch_goes_to_its_tensors_device():
    configure(param_count=4)
    for device, target in [(0, "sm_90a"), (1, "sm_80"), (0, "sm_90a")]:
        # Smaller programs would share blocks.
        compiled = add[5, 6, 7](tensor(device, 256), tensor(device, 512), tensor(device, 768), -4, 512, num_warps=2)
        assert (record.device, list(record.grid), record.threads, record.stream) == (device, [5, 6, 7], 64, 0)
        assert record.params[:4] == [256, 512, 768, 2**32 - 4]
        assert f".target {target}" in compiled.asm["ptx"] and current_context() == 0
    assert (record.launches, record.loads, record.is_cubin) == (3, 2, 1)
    compiled[1, 1, 1](tensor(0), tensor(0), tensor(0), 4, stream=1234)
    assert record.stream == 1234

    library.cuCtxPushCurrent_v2(word(1))
    x = tensor(1)
    add[(1,)](x, x, x, 4)
    assert (record.device, current_context()) == (1, 1)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda device: add[(1,)](*[tensor(device)] * 3, 4, 256), [0, 1] * 20))


def devices_must_agree():
    x, host = tensor(0), np.zeros(4, np.float32)
    for launch, error, message in [
        (lambda: add[(1,)](x, tensor(1), x, 4), ValueError, "'y': the tensor is on cuda:1, but 'x' is on cuda:0"),
        (lambda: add[(1,)](host, x, x, 4), ValueError, "'x' is on the CPU and not pinned"),
        (lambda: add[(1,)](*[tensor(2)] * 3, 4), ValueError, "sm_80 or later"),
        (lambda: add[(1,)](*[tensor(3)] * 3, 4), kernelc.errors.DriverError, "no CUDA device 3"),
        (lambda: add.warmup(x, x, x, 4)[(1,)](*[tensor(1)] * 3, 4), ValueError, "cannot run on this GPU"),
    ]:
        with pytest.raises(error, match=message):
            launch()
    assert record.launches == 0
    configure(pinned_address=host.ctypes.data, param_count=1)
    add[(1,)](host, x, x, 4)
    assert record.params[0] == host.ctypes.data + 4096


def the_driver_compiles_ptx_when_it_must():
    configure(refuse_cubins=1)
    add[(1,)](*[tensor(0)] * 3, 4)
    assert (record.launches, record.is_cubin) == (1, 0)


def an_older_driver_gets_ptx():
    """PyTorch's nvJitLink is of CUDA 13."""
    os.environ["KERNELC_ASSEMBLER"] = "nvjitlink"
    compiled = add[(1,)](*[tensor(0)] * 3, 4)
    assert (record.is_cubin, compiled.asm["cubin"], compiled.n_regs) == (0, b"", 33)


def too_old_a_driver_is_an_error():
    with pytest.raises(kernelc.errors.DriverError, match="R535"):
        add[(1,)](*[tensor(0)] * 3, 4)
    assert kernelc.runtime.driver.active.get_current_target().backend == "cpu"


@kernelc.jit
def product(a, b, out, K, SIZE: tl.constexpr):
    left = tl.make_tensor_descriptor(a, [SIZE, K], [K, 1], [SIZE, 64])
    right = tl.make_tensor_descriptor(b, [SIZE, K], [K, 1], [SIZE, 64])
    total = tl.zeros([SIZE, SIZE], tl.float32)
    for k in range(0, K, 64):
        total = tl.dot(left.load([0, k]), right.load([0, k]).T, total)
    tl.store(out + tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE), total)


def tensor_maps_are_remembered_and_have_a_fallback():
    def launch(address):
        a, b = tensor(0, address, "float16"), tensor(0, 1 << 30, "float16")
        return product[(1,)](a, b, tensor(0, 1 << 31), 1024, 128).asm["ptx"]

    assert "cp.async.bulk.tensor" in launch(4096)
    configure(param_count=7)
    launch(8192), launch(4096)
    assert (record.encodings, sorted(record.params[4:7])) == (4, [4096, 1 << 30, 1 << 31])
    configure(param_count=4, refuse_tensor_maps=1)
    assert "cp.async.bulk.tensor" not in launch(12288)
    assert (record.launches, record.loads, record.params[0]) == (4, 2, 12288)


def shared_memory_and_launch_attributes():
    @kernelc.jit
    def gather(x, N: tl.constexpr):
        index = tl.arange(0, N)
        tl.store(x + index, tl.gather(tl.load(x + index), tl.load(x + N + index).to(tl.int32), 0))

    compiled = gather[(1,)](tensor(0), 16384, num_warps=16)
    assert record.shared == compiled.metadata.shared > 48 << 10
    fresh(add)[(1,)](*[tensor(0)] * 3, 4, launch_cooperative_grid=True)
    assert record.attribute == 2
    fresh(add)[(1,)](*[tensor(0)] * 3, 4, launch_pdl=True)
    assert record.attribute == 0, "a kernel that never waits must not start early"


def a_kernel_without_tensors_runs_on_the_gpu():
    @kernelc.jit
    def nothing(n):
        pass

    nothing[(1,)](3)
    assert record.launches == 1
    assert kernelc.runtime.driver.active.get_current_target().arch == 90
    assert kernelc.runtime.driver.active.utils.get_device_properties(1)["max_shared_mem"] == 101376


def inductor_compiles_pickles_and_launches():
    """The steps that a generated kernel takes through a compile worker and back."""
    kernelc.compat.install()
    from torch._inductor.runtime import hints, triton_heuristics

    card = hints.DeviceProperties("cuda", 0, 100, 90, 9, 65536, 2048, 1024, 32)
    signature = {"x": "*fp32", "y": "*fp32", "out": "*fp32", "n": "i32", "BLOCK": "constexpr"}
    meta = {
        "signature": signature,
        "device": card,
        "constants": {},
        "configs": [hints.AttrsDescriptorWrapper([0, 1, 2])],
    }
    grid = {"grid_type": "FixedGrid", "fixed_grid": [3, 1, 1], "kernel_name": "add"}
    tuner = triton_heuristics.user_autotune([{"BLOCK": 256, "num_warps": 2}], meta, inductor_meta=grid)(fresh(add))
    tuner.precompile(warm_cache_only=True)
    tuner.prepare_for_pickle()
    (result,) = pickle.loads(pickle.dumps(tuner)).compile_results
    launcher = result.make_launcher()
    configure(param_count=4)
    launcher(tensor(0, 16), tensor(0, 32), tensor(0, 48), 700, stream=99)
    assert (record.params[:4], record.grid[0], record.threads, record.stream) == ([16, 32, 48, 700], 3, 64, 99)
    assert record.loads == 1 and launcher.n_regs > 0


def _relayed_launcher():
    """A function that launches a matmul, whose last round is half empty by default, and gives its workspace."""
    arguments = [*(tensor(0, at << 32, "float16") for at in (1, 2, 3)), 4096, 4096, 4096, 4096, 1, 4096, 1]
    kernel = bundles.matmul.warmup(*arguments, 128, 128, 64, num_stages=5, grid=(1,))
    configure(param_count=kernel.asm["ptx"].split("{")[0].count(".param"))

    def launch(stream=0, capture=0, grid=(15, 10, 1)):
        configure(capture=capture)
        kernel[grid](*arguments, 128, 128, 64, stream=stream)
        workspace, iterations = record.params[: word.in_dll(library, "param_count").value][-2:]
        assert iterations == (32 if workspace else 0)
        return workspace

    return launch


def only_launches_that_follow_each_other_share_a_workspace():
    launch = _relayed_launcher()
    assert launch(grid=(20, 10, 1)) == word.in_dll(library, "allocations").value == 0
    streams = [launch(stream) for stream in range(10, 15)]
    graphs = [launch(stream, capture) for stream, capture in [(10, 1), (11, 1), (10, 2), (10, 3), (10, 4)]]
    assert streams.pop() == graphs.pop() == 0, "each kind has run out"
    assert len({0, *streams, *graphs}) == 9
    assert (launch(10), launch(10, capture=2)) == (streams[0], graphs[2])
    library.destroy_graph(word(2))
    assert (launch(10, capture=5), launch(10, capture=6)) == (graphs[2], 0)


def a_launch_needs_no_workspace():
    launch = _relayed_launcher()
    configure(refuse_memory=1)
    assert (launch(), launch(), record.launches) == (0, 0, 2)
    assert word.in_dll(library, "allocations").value == 1


def a_bundle_has_no_workspace():
    directory = Path(os.environ["KERNELC_CACHE_DIR"])
    path = bundles.export_matmul(directory / "matmul.kcb", ["sm_90"], num_stages=5)[0]
    library.cuCtxPushCurrent_v2(word(1))
    arguments = [*(tensor(0, at << 32, "float16") for at in (1, 2, 3)), 1920, 1280, 4096, 4096, 1, 1280, 1]
    assert "persistent" in bundles.Bundle(bundles.build_runtime(directory), path).launch(*arguments, stream=0)
    assert (record.launches, word.in_dll(library, "allocations").value) == (1, 0)


def _digests():
    """Everything about the latest launch and its tensor maps, which are then forgotten."""
    code, maps = (word.in_dll(library, name).value for name in ("code_digest", "map_digest"))
    configure(map_digest=0)
    return code, maps, list(record.grid), record.threads, record.shared, record.attribute


def a_bundle_launches_as_the_jit_does():
    directory = Path(os.environ["KERNELC_CACHE_DIR"])
    path = bundles.export_matmul(directory / "matmul.kcb", ["sm_90", "sm_86"])[0]
    bundle, features = bundles.Bundle(bundles.build_runtime(directory), path), set()
    kernelc.knobs.compilation.disable_line_info = True
    configure(refuse_cubins=1)
    for device, M, N, K, refuses_maps in [
        (0, 4096, 4096, 4096, 0),
        (0, 77, 128, 64, 0),
        (0, 4000, 3000, 2040, 0),
        (0, 1_000_001, 3000, 4088, 0),
        (0, 4001, 3000, 2040, 1),
        (0, 1001, 1003, 1005, 0),
        (1, 4096, 4096, 4096, 0),
    ]:
        configure(refuse_tensor_maps=refuses_maps, param_count=0)
        library.cuCtxPushCurrent_v2(word(device + 1))
        arguments = [*(tensor(device, at << 32, "float16") for at in (1, 2, 3)), M, N, K, K, 1, N, 1]
        variant = bundle.launch(*arguments, stream=77)
        assert (record.device, record.stream) == (device, 77)
        exported, features = _digests(), features | set(variant.split())
        configure(param_count=15 if "persistent" in variant else 10)
        bundle.launch(*arguments, stream=77)
        passed, _ = [bits % 2**32 if at > 2 else bits for at, bits in enumerate(record.params)], _digests()
        # A kernel with no maps remembered.
        fresh(bundles.matmul)[kernelc.cdiv(M, 128), kernelc.cdiv(N, 128)](*arguments, 128, 128, 64)
        assert exported == _digests(), variant
        assert passed == [bits % 2**32 if at > 2 else bits for at, bits in enumerate(record.params)]
        library.cuCtxPopCurrent_v2(ctypes.byref(word()))
    assert features >= {"sm_90:", "sm_86:", "tma", "persistent", "clusters"}


def a_bundle_uses_the_callers_context():
    directory, options = Path(os.environ["KERNELC_CACHE_DIR"]), {"signature": "*fp32, *fp32, *fp32, i32", "grid": [3]}
    kernelc.export(add, directory / "portable.kcb", targets="sm_80", launch_cooperative_grid=True, **options)
    kernelc.export(add, directory / "hopper.kcb", targets="sm_90", **options)
    runtime = bundles.build_runtime(directory)
    portable, hopper = (bundles.Bundle(runtime, directory / name) for name in ("portable.kcb", "hopper.kcb"))
    with pytest.raises(bundles.Refusal, match="no current CUDA context"):
        portable.launch(16, 32, 48, 4, stream=0)
    for device in 0, 1, 0, 1:
        library.cuCtxPushCurrent_v2(word(device + 1))
        portable.launch(16, 32, 48, 4, stream=0)
        assert (record.device, record.is_cubin, record.attribute, current_context()) == (device, 1, 2, device + 1)
    assert (record.launches, record.loads) == (4, 2)
    with pytest.raises(bundles.Refusal, match=r"compiled for sm_90, and cannot run on this GPU \(sm_86"):
        hopper.launch(16, 32, 48, 4, stream=0)
    portable.close()
    assert (record.launches, word.in_dll(library, "unloads").value) == (4, 1)


if __name__ == "__main__":
    globals()[sys.argv[1]]()

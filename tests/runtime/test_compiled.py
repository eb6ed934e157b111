"""When a kernel is compiled again, and what a compiled kernel offers."""

import gc
import pickle
import weakref

import pytest
import torch
from runtime_kernels import add, fresh, put, strided_copy

import kernelc
import kernelc.language as tl
from kernelc import knobs
from kernelc.backends.compiler import GPUTarget
from kernelc.compiler import ASTSource


def test_every_alignment_and_stride_is_right(device):
    source = torch.randn(300, device=device).half()
    for offset, stride, n in [(0, 1, 64), (1, 1, 64), (2, 1, 62), (0, 1, 61), (0, 3, 64), (8, 0, 1), (0, 1, 64)]:
        out = torch.zeros(64, dtype=torch.half, device=device)
        strided_copy[(1,)](source[offset:], out, stride, n, 64, num_warps=1)
        assert torch.equal(out[:n], source[offset:].as_strided([n], [stride])) and not out[n:].any()


@pytest.mark.backends("cpu", "sm_90")
def test_only_what_changes_the_code_recompiles(backend):
    x, out = torch.zeros(2, 1024)
    assert len({put[(1,)](out[offset:], value) for offset in (0, 1) for value in (0, 1, 7, 16)}) == 1
    assert len({add[(1,)](x, x, out, n, 1024) for n in (4, 8, 1000, 1024)}) == 1
    assert len({add[(1,)](x, x, out, n, 1024) for n in (1000, 1001)}) == (1 if backend == "cpu" else 2)
    assert len({strided_copy[(1,)](x, out, stride, 64, 64) for stride in (1, 3)}) == 2
    general = fresh(strided_copy, do_not_specialize=["stride", 3])
    assert len({general[(1,)](x, out, stride, n, 64) for stride in (1, 3, 4) for n in (63, 64)}) == 1


SCALE = tl.constexpr(2)


@kernelc.jit
def scaled(value):
    return value * SCALE


def test_rebound_variables_and_edited_sources_take_effect(monkeypatch):
    offset = tl.constexpr(10)

    @kernelc.jit
    def kernel(out):
        tl.store(out, scaled(3) + offset)

    def result():
        out = torch.zeros(1)
        kernel[(1,)](out)
        return out.item()

    assert result() == 16
    monkeypatch.setitem(globals(), "SCALE", tl.constexpr(5))
    assert result() == 25
    offset = tl.constexpr(100)
    assert result() == 115
    monkeypatch.setattr(scaled, "src", scaled.src.replace("*", "-"))
    assert result() == 98
    kernel.src = kernel.src.replace("3", "7")
    assert result() == 102


def test_a_script_variable_named_like_a_local_is_no_dependency(monkeypatch):
    x = torch.zeros(4)
    monkeypatch.setitem(add.__globals__, "index", 1)
    kernel = fresh(add)
    first = kernel[(1,)](x, x, x, 4)
    monkeypatch.setitem(add.__globals__, "index", 2)
    assert kernel[(1,)](x, x, x, 4) is first


def test_stages_and_metadata(backend, device):
    x = torch.zeros(512, device=device)
    kernel = add[(1,)](x, x, x, 512, 512, num_warps=2)
    assert (kernel.name, kernel.metadata.num_warps, len(kernel.hash)) == ("add", 2, 64)
    assert kernel.metadata._asdict()["num_warps"] == 2
    assert "load" in kernel.asm["ttir"] and "runtime_kernels.py" in kernel.asm["source"]
    if backend == "cpu":
        assert "addps" in kernel.asm["asm"] or "fadd" in kernel.asm["asm"]
        assert kernel.asm["object"].startswith(b"\x7fELF") and "ptx" not in kernel.asm
    elif backend.startswith(("sm_", "cuda")):
        assert "ld.global.v4" in kernel.asm["ptx"] and "runtime_kernels.py" in kernel.asm["ptx"]
        assert "ptx_kernel" in kernel.asm["llir"] and "thread" in kernel.asm["ttgir"]
        assert kernel.asm["cubin"].startswith(b"\x7fELF")
        assert 0 < kernel.n_regs < 64 and kernel.n_spills == 0


def test_warmup_compiles_without_launching(device):
    x = torch.ones(64, device=device)
    kernel = fresh(add)
    compiled = kernel.warmup(x, x, x, 64, grid=(1,))
    assert x.sum() == 64
    assert kernel[(1,)](x, x, x, 64) is compiled
    if x.is_cuda == torch.cuda.is_available():
        assert kernel.warmup(torch.float32, torch.float32, torch.float32, 64, grid=(1,)) is compiled


def test_relaunching_checks_what_was_assumed(device):
    x, y, out = torch.randn(3, 1024, device=device)
    compiled = add[(2,)](x, y, out, 1024, 512)
    compiled[(2, 1, 1)](x[1:], y, out, 1001, 512)
    assert torch.equal(out[:1001], x[1:1002] + y[:1001])
    compiled[(2, 1, 1)](y, y, out, 1024)
    assert torch.equal(out, y + y)
    with pytest.raises(TypeError, match=r"'y': the kernel was compiled for \*fp32, not \*fp16"):
        compiled[(2, 1, 1)](x, y.half(), out, 1024)
    with pytest.raises(TypeError, match="takes 5 arguments"):
        compiled[(2, 1, 1)](x, y)


def add_source(**attrs):
    signature = {"x": "*fp32", "y": "*fp32", "out": "*fp32", "n": "i32", "BLOCK": "constexpr"}
    return ASTSource(add, signature, {"BLOCK": 512}, **attrs)


def test_compiling_from_a_signature_and_pickling(device):
    x, y, out = torch.randn(3, 500, device=device)
    target = kernelc.runtime.driver.active.get_current_target() if x.is_cuda else GPUTarget("cpu", 0, 1)
    compiled = kernelc.compile(add_source(), target, {"num_warps": 2})
    code = pickle.loads(pickle.dumps(compiled._code))
    assert code.variant.key == compiled.hash
    compiled.run(1, 1, 1, None, compiled.function, compiled.packed_metadata, None, None, None, x, y, out, 500, 512)
    assert torch.equal(out, x + y)


@pytest.mark.backends("sm_90")
@pytest.mark.parametrize("stride, n", [(1, 4096), (1, 2000), (4, 2999), (0, 3072)])
def test_a_variant_is_the_same_after_pickling(backend, stride, n):
    compiled = strided_copy.warmup(torch.float32, torch.float32, stride, n, 4096)
    assert pickle.loads(pickle.dumps(compiled._code)).variant.key == compiled.hash


@pytest.mark.parametrize("arch, ptx_target", [(80, "sm_80"), (86, "sm_80"), (90, "sm_90a"), (120, "sm_90\n")])
def test_compiling_for_an_absent_gpu(arch, ptx_target):
    aligned = add_source(attrs={(position,): [["tt.divisibility", 16]] for position in range(4)})
    compiled = kernelc.compile(aligned, GPUTarget("cuda", arch, 32))
    assert f".target {ptx_target}" in compiled.asm["ptx"] and "ld.global.v4" in compiled.asm["ptx"]
    assert compiled.asm["cubin"].startswith(b"\x7fELF")
    assert "ld.global.v4" not in kernelc.compile(add_source(), GPUTarget("cuda", arch, 32)).asm["ptx"]


@pytest.mark.backends("interpreter", "cpu", "sm_90")
def test_a_failed_assertion_names_its_line(backend):
    @kernelc.jit
    def checked(limit):
        tl.device_assert(tl.program_id(0) < 1000, "never")
        tl.device_assert(tl.program_id(0) < tl.load(limit), "too many programs")

    limit = torch.tensor([3])
    checked[(4,)](limit)
    checked[(3,)](limit, debug=True)
    with knobs.runtime.scope():
        knobs.runtime.debug = True
        with pytest.raises(kernelc.errors.ExecutionError, match=r"too many programs(.|\n)*tl.load\(limit\)"):
            checked[(4,)](limit)


@kernelc.jit
def product(a, b, out, K, stride):
    rows, depth, total = tl.arange(0, 64), tl.arange(0, 32), tl.zeros([64, 64], tl.float32)
    for k in range(0, K, 32):
        at = rows[:, None] * stride + (k + depth)[None, :]
        total = tl.dot(tl.load(a + at, k + depth[None, :] < K), tl.load(b + at, k + depth[None, :] < K).T, total)
    tl.store(out + rows[:, None] * 64 + rows[None, :], total)


@pytest.mark.backends("sm_90", "cuda")
def test_a_launch_that_fails_a_guard_gets_the_general_code(device):
    a, b = torch.randint(-3, 4, (2, 64, 96), device=device).half()
    out, ran = torch.zeros(64, 64, device=device), []
    for flip in (False, True, False, True):
        ran.append(product[(1,)](a[-flip], b[-flip], out, 96, -96 if flip else 96))
        assert torch.equal(out.flip(0, 1) if flip else out, a.float() @ b.float().T)
    assert ran[:2] == ran[2:]
    assert ["cp.async.bulk.tensor" in kernel.asm["ptx"] for kernel in ran[:2]] == [True, False]


def test_repr_names_the_compiled_kernel():
    kernel, x = fresh(add, repr=lambda known: f"add_{known.constants['BLOCK']}_{known.signature['n']}"), torch.ones(1)
    assert kernel[(1,)](x, x, x, 1).name == "add_64_i32"


def test_hooks_see_each_launch():
    seen, out = [], torch.zeros(1)
    kernel = fresh(put, launch_metadata=lambda grid, metadata, arguments: {"value": arguments["value"]})
    with knobs.runtime.scope():
        knobs.runtime.launch_enter_hook = lambda metadata: seen.append((metadata.get()["value"], out.item()))
        knobs.runtime.launch_exit_hook = lambda metadata: seen.append((metadata.get()["name"], out.item()))
        knobs.runtime.jit_post_compile_hook = lambda fn, **_: seen.append(fn.jit_function)
        kernel[(1,)](out, value=5)
    kernel.add_pre_run_hook(lambda *args: seen.append(args[1]))
    kernel[(1,)](out, 6)
    assert seen == [kernel, (5, 0), ("put", 5), 6] and out.item() == 6


def test_a_kernel_that_nobody_holds_is_freed():
    kernel = fresh(put)
    compiled = weakref.ref(kernel[(1,)](torch.zeros(1), 1))
    del kernel
    gc.collect()
    assert compiled() is None


def test_settings_refuse_nonsense(monkeypatch):
    with pytest.raises(ValueError, match="one of sm_80"):
        knobs.runtime.simulate = "sm_70"
    monkeypatch.setenv("KERNELC_CLIP_DESCRIPTORS", "maybe")
    with pytest.raises(ValueError, match="KERNELC_CLIP_DESCRIPTORS: expected 0 or 1"):
        knobs.refresh_knobs()

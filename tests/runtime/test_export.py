"""Compiling ahead of time, and launching the bundles through the C runtime."""

import os
import platform
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import bundles
import pytest
import torch
from bundles import LIBRARIES, STRICT, Bundle, Refusal
from runtime_kernels import add, python, strided_copy, write

import kernelc
import kernelc.language as tl
import kernelc.tilelang as tilelang
import kernelc.tilelang.language as T
from kernelc.errors import CompilationError
from kernelc.language.extra import libdevice

EXAMPLES = Path(__file__).parents[2] / "examples"
ADD = {"signature": "*fp32, *fp32, *fp32, i32"}
on_machines = pytest.mark.backends("cpu", "cuda", "cuda_sm_80")


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runtime")
    kernelc.export(add, directory / "add.kcb", **ADD)
    return bundles.build_runtime(directory)


@pytest.fixture
def machine(backend):
    """The back end's target, and the keywords that launch there."""
    if backend == "cpu":
        return "cpu", {}
    own = "sm_{}{}".format(*torch.cuda.get_device_capability())
    torch.zeros(1, device="cuda")
    return own if backend == "cuda" else "sm_80", {"stream": torch.cuda.current_stream().cuda_stream}


def refusal(status, call, *args, **kwargs):
    with pytest.raises(Refusal) as raised:
        call(*args, **kwargs)
    assert raised.value.args[0] == status, raised.value
    return raised.value.args[1]


def run(*command, status=0):
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=300, env=os.environ | {"OMP_NUM_THREADS": "3"}
    )
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def softmax_directory(tmp_path_factory):
    out, kernel = tmp_path_factory.mktemp("softmax"), f"{EXAMPLES / '02_softmax.py'}:softmax_kernel"
    options = ["-s", "*fp32, *fp32, i32, i32", "-D", "BLOCK=1024", "-t", "x86-64-v3,x86-64,aarch64"]
    python("-m", "kernelc", "compile", kernel, *options, "-o", out / "softmax.kcb")
    return out


def build_softmax(compiler, out):
    run(
        compiler,
        *STRICT,
        f"-I{out}",
        EXAMPLES / "export/softmax.c",
        out / "kernelc.c",
        "-o",
        out / compiler,
        *LIBRARIES,
    )
    return out / compiler


def test_a_c_program_launches_an_exported_softmax(softmax_directory, tmp_path):
    program = build_softmax("cc", softmax_directory)
    assert "softmax is right" in run(program, softmax_directory / "softmax.kcb")
    assert not any(name in run("ldd", program).lower() for name in ("python", "llvm", "cuda"))
    kernelc.export(add, tmp_path / "other.kcb", **ADD)
    assert "not the one that the header was written for" in run(program, tmp_path / "other.kcb", status=1)


@pytest.mark.skipif(not all(map(shutil.which, ["aarch64-linux-gnu-gcc", "qemu-aarch64"])), reason="needs an emulator")
def test_other_processors_take_their_own_code(softmax_directory):
    bundle, arm = softmax_directory / "softmax.kcb", build_softmax("aarch64-linux-gnu-gcc", softmax_directory)
    assert "code for aarch64:" in run("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", arm, bundle)
    if platform.machine() == "x86_64":
        assert "code for x86-64:" in run(
            "qemu-x86_64", "-cpu", "Nehalem", build_softmax("cc", softmax_directory), bundle
        )


@on_machines
def test_every_layout_of_a_matmul_works(runtime, tmp_path, device, machine):
    bundle, used = Bundle(runtime, bundles.export_matmul(tmp_path / "matmul.kcb", machine[0])[0]), []
    for M, N, K, offset, is_transposed in (
        (256, 256, 128, 0, False),
        (200, 136, 72, 0, False),
        (131, 77, 75, 1, False),
        (64, 64, 64, 0, True),
    ):
        a, b = (
            torch.randn(M * K + offset, device=device).half()[offset:].view(M, K),
            torch.randn(K, N, device=device).half(),
        )
        b, out = b.T if is_transposed else b, torch.full((M, N), torch.nan, device=device).half()
        used.append(bundle.launch(a, b, out, M, N, K, *a.stride(), *b.stride(), **machine[1]))
        torch.testing.assert_close(out, (a.double() @ b.double()).half(), atol=1e-3, rtol=1e-3)
    assert ["b_n=1" in variant for variant in used] == [True, True, True, False]
    bundle.launch(0, 0, 0, 0, 5, 5, 5, 1, 5, 1, **machine[1])


@pytest.mark.backends("cuda")
def test_a_cuda_graph_captures_a_first_launch(runtime, tmp_path, machine):
    bundle = Bundle(runtime, bundles.export_matmul(tmp_path / "matmul.kcb", machine[0])[0])
    a, b, out = (torch.randn(256, 256, device="cuda").half() for _ in range(3))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        bundle.launch(a, b, out, 256, 256, 256, 256, 1, 256, 1, stream=torch.cuda.current_stream().cuda_stream)
    a.normal_()
    graph.replay()
    torch.testing.assert_close(out, (a.double() @ b.double()).half(), atol=1e-3, rtol=1e-3)


@kernelc.jit
def block_sums(source, pair):
    out, scale = pair
    block = source.load([tl.program_id(0) * 16, 0]).to(tl.float32)
    tl.store(out + tl.program_id(0), tl.sum(block) * scale)


@on_machines
def test_descriptors_and_tuples_become_plain_parameters(runtime, tmp_path, device, machine):
    signature = {"source": "tensordesc<fp16[16, 64]>", "pair": ("*fp32", "fp32")}
    path, header, *_ = kernelc.export(block_sums, tmp_path / "sums.kcb", signature=signature, targets=machine[0])
    run("cc", "-std=c99", *STRICT, "-fsyntax-only", write(tmp_path / "user.c", f'#include "{header.name}"'))
    x, out = torch.randn(40, 48, device=device).half(), torch.full((3,), torch.nan, device=device)
    Bundle(runtime, path).launch(x, 40, 48, 48, out, 2.0, grid=(3, 1, 1), **machine[1])
    torch.testing.assert_close(out, torch.stack([part.float().sum() * 2 for part in x.split(16)]), atol=1e-4, rtol=1e-4)


def row_sums(block):
    rows, columns, stride = T.dynamic("rows"), T.dynamic("columns"), T.dynamic("stride")

    @T.prim_func
    def kernel(
        x: T.StridedTensor((rows, columns), (stride, 1), "float32"), scale: T.float32, sums: T.Tensor((rows + 1,))
    ):
        assert columns <= block, "a row fits in a block"
        with T.Kernel(rows) as row:
            values, total = T.alloc_fragment((1, block), "float32"), T.alloc_fragment((1,), "float32")
            T.copy(x[row, 0], values)
            T.reduce_sum(values, total, dim=1)
            sums[row] = total[0] * scale
        with T.Kernel(1):
            sums[rows] = sums[0] + sums[rows - 1]

    return kernel


@on_machines
def test_a_tilelang_bundle_holds_its_sizes_checks_outputs_and_grids(runtime, tmp_path, device, machine):
    factory = tilelang.jit(out_idx=-1)(row_sums)
    path, header, *_ = kernelc.export(factory, tmp_path / "sums.kcb", constants={"block": 64}, targets=machine[0])
    assert "x: float32[rows, columns] with strides [stride, 1]" in header.read_text()
    assert "sums_sums_bytes(" in header.read_text()
    bundle, x = Bundle(runtime, path), torch.randn(9, 70, device=device)[:, :50]
    sums = torch.full((bundle.tensor_bytes(2, 0, 0.0, 0, 9, 50, 70) // 4,), torch.nan, device=device)
    assert bundle.tensor_bytes(0, 0, 0.0, 0, 9, 50, 70) == (8 * 70 + 50) * 4
    for sizes, cause in ((9, 65, 70), "a row fits in a block"), ((-1, 50, 70), "argument 'rows' must be from 0"):
        assert cause in refusal(bundles.BAD_ARGUMENT, bundle.launch, x, 0.5, sums, *sizes, **machine[1])
    assert sums.isnan().all()
    bundle.launch(x, 0.5, sums, 9, 50, 70, **machine[1])
    expected = x.sum(1) / 2
    torch.testing.assert_close(sums, torch.cat([expected, expected[:1] + expected[-1:]]))


@kernelc.jit
def angles(x, out, n):
    tl.device_assert(n > 0, "there is something to do")
    tl.device_print("angles", n)
    index = tl.arange(0, 64)
    tl.store(out + index, libdevice.hypot(tl.load(x + index, index < n), 2.0) + tl.exp(index / 64), index < n)


@pytest.mark.parametrize("target", ["cpu", "x86-64" if platform.machine() == "x86_64" else "aarch64"])
def test_cpu_code_calls_libm_and_reports_assertions(runtime, tmp_path, capfd, target):
    kernelc.export(angles, tmp_path / "angles.kcb", signature="*fp32, *fp32, i32", targets=target, grid=[1], debug=True)
    bundle, x, out = Bundle(runtime, tmp_path / "angles.kcb"), torch.randn(50), torch.full((50,), torch.nan)
    bundle.launch(x, out, 50)
    torch.testing.assert_close(out, torch.hypot(x, torch.tensor(2.0)) + (torch.arange(50) / 64).exp())
    assert "angles: 50" in capfd.readouterr().out
    cause = refusal(bundles.ASSERTION_FAILED, bundle.launch, x, out, 0)
    assert "test_export.py" in cause and "there is something to do" in cause


def test_threads_share_a_bundle(runtime):
    bundle = Bundle(runtime, runtime.with_name("add.kcb"))

    def is_right(n):
        x, out = torch.randn(n), torch.full((n,), torch.nan)
        bundle.launch(x, x, out, n, grid=(kernelc.cdiv(n, 64), 1, 1))
        return torch.equal(out, x + x)

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, [1, 300_000, 70, 20_000] * 10))


def test_wrong_launches_are_refused_by_name(runtime, tmp_path):
    def grid(meta):
        return (kernelc.cdiv(meta["n"], meta["BLOCK"]),)

    kernelc.export(add, tmp_path / "add.kcb", signature="*fp32:16, *fp32, *fp32, n=i32:4", grid=grid)
    bundle, x, out = Bundle(runtime, tmp_path / "add.kcb"), torch.ones(132), torch.zeros(132)
    for arguments, given_grid, cause in [
        ((x[1:], x, out, 128), None, "argument 'x' must be aligned to 16 bytes"),
        ((x, x.data_ptr() + 2, out, 128), None, "argument 'y' must be aligned to 4 bytes"),
        ((x, x, out, 126), None, "argument 'n' must be a multiple of 4"),
        ((x, x, out, 2**32), None, "argument 'n' has more bits than i32"),
        ((x, x, out), None, "takes 4 arguments, not 3"),
        ((x, x, out, 128), (1, 1, 1), "computes its own grid"),
    ]:
        assert cause in refusal(bundles.BAD_ARGUMENT, bundle.launch, *arguments, grid=given_grid)
    assert not out.any()
    bundle.launch(x, x[1:], out, 128)
    assert out.tolist() == [2] * 128 + [0] * 4
    plain = Bundle(runtime, runtime.with_name("add.kcb"))
    assert "needs a grid" in refusal(bundles.BAD_ARGUMENT, plain.launch, x, x, out, 1)
    assert "axis 1 of the grid" in refusal(bundles.BAD_ARGUMENT, plain.launch, x, x, out, 1, grid=(1, 2**31, 1))


@kernelc.jit
def grid_extent(out, n, m, BLOCK: tl.constexpr = 64):
    if tl.program_id(0) == 0:
        tl.store(out, tl.num_programs(0))


@pytest.mark.parametrize(
    "grid, n, m",
    [
        (lambda meta: (min(132, kernelc.cdiv(meta["n"], meta["BLOCK"]), meta["m"]),), 1000, 17),
        (lambda meta, least=3: [max([least, meta["n"] // meta["m"]])], -1000, 7),
        (lambda meta: (kernelc.cdiv(meta["n"] * meta["m"], 1 << 20),), 1 << 16, 1 << 17),
        (lambda meta: (meta["m"] * -1 + meta["m"] // -2 + 20,), 0, 5),
    ],
)
def test_a_bundle_computes_the_grid_that_python_does(runtime, tmp_path, grid, n, m):
    kernelc.export(grid_extent, tmp_path / "grid.kcb", signature="*i32, i32, u32", grid=grid)
    Bundle(runtime, tmp_path / "grid.kcb").launch(out := torch.zeros(1).int(), n, m)
    assert [out.item()] == list(grid({"n": n, "m": m, "BLOCK": 64}))


def test_a_negative_grid_is_refused_as_the_jit_refuses_it(runtime, tmp_path):
    kernelc.export(grid_extent, tmp_path / "grid.kcb", signature="*i32, i32, i32", grid="1, n - m")
    launch = Bundle(runtime, tmp_path / "grid.kcb").launch
    assert "axis 1 of the grid, (n - m), is negative" in refusal(bundles.BAD_ARGUMENT, launch, torch.zeros(1), 3, 4)


def test_a_header_does_not_call_a_written_handle_const(tmp_path):
    @T.prim_func
    def kernel(source: T.Tensor((4,)), target: T.handle):
        with T.Kernel(1):
            T.copy(source, T.make_tensor(target, (4,), "float32"))

    header = kernelc.export(kernel, tmp_path / "copy.kcb")[1].read_text()
    assert "const float *source,\n    void *target)" in header


def test_a_header_is_for_one_grid(tmp_path):
    def interface(grid):
        header = kernelc.export(add, tmp_path / "add.kcb", **ADD, grid=grid)[1].read_text()
        return re.search(r"kernelc_expect.*", header)[0]

    assert interface("cdiv(n, 64)") == interface("cdiv(n, BLOCK)") != interface("n")


def test_a_bundle_for_another_machine_is_refused(runtime, tmp_path):
    other = "aarch64" if platform.machine() == "x86_64" else "x86-64"
    kernelc.export(add, tmp_path / "add.kcb", **ADD, targets=["sm_80", other])
    cause = refusal(bundles.WRONG_TARGET, Bundle(runtime, tmp_path / "add.kcb").load)
    assert cause.startswith(f"add was compiled for sm_80, {other}, and cannot run on this processor")


def test_checked_mode_does_not_change_what_is_exported(tmp_path):
    @T.prim_func
    def mark(out: T.Tensor((4,), "int32"), at: T.int32):
        with T.Kernel(1):
            marks = T.alloc_shared((4,), "int32")
            T.clear(marks)
            marks[at] = 1
            T.copy(marks, out)

    def texts():
        kernels = (mark, {}), (angles, {"signature": "*fp32, *fp32, i32"})
        return [kernelc.export(kernel, tmp_path / "k.ir", **options)[0].read_text() for kernel, options in kernels]

    with kernelc.knobs.runtime.scope():
        kernelc.knobs.runtime.check = True
        checked = texts()
        assert kernelc.knobs.runtime.check
    assert checked == texts()


def test_exporting_twice_gives_the_same_bytes(tmp_path):
    with kernelc.knobs.compilation.scope():
        kernelc.knobs.compilation.always_compile = True
        first, second = (
            kernelc.export(add, tmp_path / name / "add.kcb", **ADD, targets=["cpu", "sm_90"]) for name in "ab"
        )
    assert [path.read_bytes() for path in first] == [path.read_bytes() for path in second]


@pytest.mark.parametrize(
    "name, target, mark",
    [
        ("add.ir", "cpu", b"version 1"),
        ("add.lowered", "sm_90", b"thread 128"),
        ("add.ll", "aarch64", b"aarch64-unknown-linux-gnu"),
        ("add.ptx", "sm_90", b".target sm_90a"),
        ("add.cubin", "sm_86", b"\x7fELF"),
        ("add.s", "x86-64-v3", b"%ymm"),
        ("add.o", "aarch64", b"kernelc_entry"),
    ],
)
def test_each_stage_is_written(tmp_path, name, target, mark):
    [path] = kernelc.export(add, tmp_path / name, **ADD, targets=target)
    assert mark in path.read_bytes()


@pytest.mark.backends("mlir")
def test_mlir_is_a_stage(tmp_path, backend):
    assert "func.func" in kernelc.export(add, tmp_path / "add.mlir", **ADD)[0].read_text()


def test_a_variant_chooses_a_stages_code(tmp_path):
    def ptx(**like):
        options = {"signature": "*fp32, *fp32, i32, i32, 512", "targets": "sm_80", "variants": [like]}
        return kernelc.export(strided_copy, tmp_path / "copy.ptx", **options)[0].read_text()

    assert ["ld.global.v4" in text for text in (ptx(stride=1), ptx(stride=1, n=3), ptx())] == [True, False, False]
    with pytest.warns(UserWarning, match="strides, and nothing is assumed of them: stride;"):
        kernelc.export(strided_copy, tmp_path / "copy.kcb", signature="*fp32, *fp32, i32, i32, 512")


def test_the_command_reads_both_languages_and_ir(runtime, tmp_path):
    source = """
        import tilelang, tilelang.language as T

        @tilelang.jit
        def fill(value):
            @T.prim_func
            def kernel(int: T.Tensor((8,), "int32"), bundle: T.int8, unused: T.float16, at: T.handle):
                with T.Kernel(1):
                    T.fill(int, value + bundle)
            return kernel

        def broken():
            return {}["missing"]
    """
    write(tmp_path / "kernels.py", source)

    def compile(*words, status=0):
        return python("-m", "kernelc", "compile", *words, status=status, cwd=tmp_path)

    assert "wrote fill.kcb, fill.h" in compile("kernels.py:fill", "-D", "value=7").stdout
    run("c++", *STRICT, "-fsyntax-only", "-x", "c++", write(tmp_path / "user.c", '#include "fill.h"'))
    text = compile("kernels:fill", "-D", "value=7", "--emit", "ir").stdout
    compile(write(tmp_path / "text.ir", text), "--grid", "1")
    for name in "fill.kcb", "text.kcb":
        Bundle(runtime, tmp_path / name).launch(out := torch.zeros(8).int(), 2, 0, 0)
        assert out.tolist() == [9] * 8
    write(tmp_path / "later.ir", text.replace("version 1", "version 2"))
    assert compile("later.ir", status=1).stderr.startswith("kernelc: later.ir:1:")
    assert compile("kernels.py:missing", status=1).stderr == "kernelc: kernels.py has nothing named 'missing'\n"
    assert 'kernels.py", line 13, in broken' in compile("kernels.py:broken", status=1).stderr
    # A stage has no fallback, so the command says what it assumes.
    assert "sm_80: int%16" in compile("kernels.py:fill", "-Dvalue=7", "-t", "sm_80", "--emit", "ptx").stderr


def test_the_command_takes_a_file_in_a_package_and_constants_as_people_spell_them(runtime, tmp_path):
    source = """
        import triton, triton.language as tl, tilelang.language as T
        from .sizes import COUNT

        @triton.jit
        def choose(out, FLAG: tl.constexpr, VALUE: tl.constexpr):
            tl.store(out, 1.0 if FLAG else VALUE)

        def fill(dtype):
            @T.prim_func
            def kernel(out: T.Tensor((COUNT,), dtype)):
                with T.Kernel(1):
                    T.fill(out, 3)
            return kernel
    """
    files = {
        "__init__": "",
        "ops/__init__": "from .kernels import fill",
        "ops/sizes": "COUNT = 2",
        "ops/kernels": source,
    }
    for name, text in files.items():
        write(tmp_path / "library" / f"{name}.py", text)
    for words, dtype, expected in [
        (["choose", "-s", "*fp32", "-DFLAG=false", "-DVALUE=-inf", "--grid", "1"], torch.float32, [-torch.inf, 0]),
        (["fill", "-Ddtype=T.int16"], torch.int16, [3, 3]),
        (["fill", "-Ddtype=tl.bfloat16"], torch.bfloat16, [3, 3]),
    ]:
        path, out = tmp_path / "out.kcb", torch.zeros(2, dtype=dtype)
        python("-m", "kernelc", "compile", f"{tmp_path}/library/ops/kernels.py:{words[0]}", *words[1:], "-o", path)
        Bundle(runtime, path).launch(out)
        assert out.tolist() == expected


def test_ir_may_be_saved_on_windows(runtime, tmp_path):
    text = kernelc.export(add, tmp_path / "add.ir", **ADD)[0].read_text()
    kernelc.export("\ufeff" + text.replace("\n", "\r\n"), tmp_path / "add.kcb", grid="1")
    Bundle(runtime, tmp_path / "add.kcb").launch(x := torch.randn(5), x, out := torch.zeros(5), 5)
    assert torch.equal(out, x + x)


def test_a_header_of_the_users_own_is_not_replaced(tmp_path):
    header = write(tmp_path / "add.h", "void add(void);")
    with pytest.raises(FileExistsError, match=r"add\.h is not a bundle's header"):
        kernelc.export(add, tmp_path / "add.kcb", **ADD)
    assert list(tmp_path.iterdir()) == [header] and header.read_text() == "void add(void);"


@kernelc.jit
def square(out, n: tl.int64):
    tl.store(out, n * n)


@pytest.mark.parametrize(
    "kernel, name, options, kind, message",
    [
        (add, "k.txt", ADD, ValueError, "does not say what to write"),
        (add, "kernelc.kcb", ADD, OSError, "cannot be"),
        (add, "k.kcb", {}, TypeError, "neither a type nor a value for 'x'"),
        (add, "k.kcb", {"signature": "*fp33"}, TypeError, r"'\*fp33', for 'x'"),
        (add, "k.kcb", {"signature": "*fp32, *fp32, *fp32, i32, i32"}, TypeError, "'BLOCK' is a constexpr"),
        (add, "k.kcb", {"signature": "*fp32, *fp32, *fp32, i32, 1, 1"}, TypeError, "too many entries"),
        (add, "k.kcb", {"signature": "*fp32:12, *fp32, *fp32, i32"}, ValueError, "not of 12"),
        (add, "k.kcb", ADD | {"constants": {"BLOK": 1}}, TypeError, "no parameter named 'BLOK'"),
        (add, "k.kcb", ADD | {"targets": "sm_75"}, ValueError, "sm_80 or later"),
        (add, "k.kcb", ADD | {"targets": "gfx90a"}, ValueError, "no target 'gfx90a'"),
        (add, "k.o", ADD | {"targets": "simulated-sm_90"}, ValueError, "no code to export"),
        (add, "k.kcb", ADD | {"grid": "n * 0.5"}, ValueError, "axis 0 cannot be"),
        (add, "k.kcb", ADD | {"grid": lambda meta: [meta["x"].numel()]}, ValueError, "'x' is neither"),
        (add, "k.kcb", ADD | {"targets": []}, ValueError, "needs a target"),
        (add, "k.kcb", ADD | {"grid": "cdiv(m, 4)"}, ValueError, "'m' is not defined"),
        (add, "k.kcb", ADD | {"grid": "1, 1, 1, 1"}, ValueError, "4 axes"),
        (add, "k.kcb", ADD | {"variants": [{"m": 1}]}, ValueError, "named 'm'"),
        (add, "k.kcb", ADD | {"warps": 4}, TypeError, "no option named 'warps'"),
        (add, "k.ptx", ADD, ValueError, "for a GPU target"),
        (add, "k.ll", ADD | {"targets": ["cpu", "sm_80"]}, ValueError, "only a bundle has several targets"),
        (row_sums(8), "k.kcb", {"grid": "1"}, TypeError, "its own grid"),
        (row_sums(8), "k.kcb", {"signature": "x=*fp16"}, TypeError, "disagrees about 'x'"),
        (row_sums(8), "k.kcb", {"constants": {"block": 4}}, TypeError, "takes no constants"),
        (square, "k.kcb", {"signature": "*i64, i32"}, TypeError, "'n' is annotated as i64, not i32"),
        (add, "k.kcb", ADD | {"enable_fp_fusion": "off"}, TypeError, "True or False, not 'off'"),
        (add, "k.kcb", ADD | {"variants": [{"n": 2**64}]}, ValueError, "'n' must fit in 64 bits"),
        ('version 1\nkernel "k" tile (%0 "n": i32) {\n}', "k.kcb", {"constants": {"n": 1}}, TypeError, "of the IR"),
        (5, "k.kcb", {}, TypeError, "neither a kernel"),
        ("version 2\nkernel", "k.kcb", {}, CompilationError, "version 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_exported_is_refused(tmp_path, kernel, name, options, kind, message):
    with pytest.raises(kind, match=message):
        kernelc.export(kernel, tmp_path / name, **options)
    assert not any(tmp_path.iterdir())

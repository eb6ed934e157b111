"""`explain`: its figures are those of the code, and following its advice has the promised effect."""

import html
import json
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
import torch

import kernelc
import kernelc.language as tl
import kernelc.tilelang as tilelang
import kernelc.tilelang.language as T
from lowering import aligned, count, tensor_maps


@pytest.fixture(autouse=True)
def _on_hopper():
    with kernelc.knobs.runtime.scope():
        kernelc.knobs.runtime.simulate = "sm_90"
        yield


def tensor(dtype=torch.float16, offset=0):
    return aligned(torch.zeros(256, dtype=dtype), "cpu")[offset:]


def said(kernel, subject):
    """The remarks that start with `subject`, each with its notes, on one line."""
    remarks = re.findall(r"^ {8}[-+!] .*(?:\n {12}.*)*", str(kernel.explain()), re.MULTILINE)
    found = [" ".join(remark.split()) for remark in remarks if remark[10:].startswith(subject)]
    assert found, str(kernel.explain())
    return " ".join(found)


def line_of(kernel, text):
    return kernel.starting_line_number + next(at for at, line in enumerate(kernel.src.splitlines()) if text in line)


@kernelc.jit
def copy(x, out, table, row, step, limit, HOW: tl.constexpr = "", N: tl.constexpr = 1024):
    i = tl.arange(0, N)
    start, offsets, live = tl.program_id(0) * row, i * step, i < limit
    if HOW == "loaded start" or HOW == "promised start":
        start = tl.load(table)
    if HOW == "promised start":
        start = tl.multiple_of(start, 8)
    if HOW == "gathered" or HOW == "promised runs":
        offsets = tl.load(table + i)
    if HOW == "promised runs":
        offsets = tl.max_contiguous(tl.multiple_of(offsets, 8), 8)
    if HOW == "inclusive":
        live = i <= limit
    if HOW == "every other":
        offsets = 2 * i
    if HOW == "constant row":
        start = tl.program_id(0) * 1002
    tl.store(out + i, tl.load(x + start + offsets, mask=live))


def copying(offset=0, row=1024, step=1, limit=1000, **options):
    # A table of wider elements would be a second reason, since the tiles would then share its layout.
    return copy.warmup(tensor(offset=offset), tensor(), tensor(torch.int16), row, step, limit, grid=(1,), **options)


@pytest.mark.parametrize(
    ("narrow", "width", "reason", "mended"),
    [
        ({"offset": 2}, 4, "`x` is not known to be aligned to more than 4 bytes", {}),
        ({"row": 1028}, 8, "start on 16 bytes, and `row` is not known to be a multiple of 8", {}),
        ({"limit": 1002}, 4, "inside a vector, and `limit` is not known to be a multiple of 8", {}),
        ({"step": 3}, 2, "the stride along axis 0, `step`, is not known to be 1", {}),
        ({"HOW": "every other"}, 2, "neighbours along axis 0 are 4 bytes apart", {}),
        ({"HOW": "constant row"}, 4, "the constant 1002 is not a multiple of 8", {}),
        ({"HOW": "inclusive", "N": 256, "num_warps": 1}, 2, "only `index < limit`", {"N": 256, "num_warps": 1}),
        ({"HOW": "loaded start"}, 2, "`tl.multiple_of(value, 8)`", {"HOW": "promised start"}),
        ({"HOW": "gathered"}, 2, "they come from a load from `table`", {"HOW": "promised runs"}),
        ({"N": 512}, 8, "a larger tile, or `num_warps=2`", {"N": 512, "num_warps": 2}),
        ({"N": 1022}, 4, "make that extent a multiple of 8", {}),
    ],
)
def test_the_reason_for_a_narrow_load_is_the_only_one(narrow, width, reason, mended):
    for options, bytes in ((narrow, width), (mended, 16)):
        kernel = copying(**options)
        remark = said(kernel, "load `x`")
        if options is narrow:
            assert reason in remark and remark.count("not wider") == 1
        else:
            assert "not wider" not in remark
        instructions, claimed = map(int, re.search(r": (\d+) × (\d+) bytes in each thread", remark).groups())
        loads = re.findall(r"vec_load\(align:(\d+)", kernel.asm["lowered"])
        assert claimed == bytes and loads.count(str(bytes)) >= instructions
        # The only other global loads are those of the table.
        assert kernel.asm["ptx"].count("ld.global") == instructions or "load `table`" in str(kernel.explain())


def test_every_obstacle_is_named_with_its_line():
    remark = said(copying(offset=1, limit=1001, HOW="loaded start"), "load `x`")
    assert "`x` is not known" in remark and "`limit` is not known" in remark
    assert f"a load from `table` is not known to be a multiple of 8 (line {line_of(copy, 'tl.load(table)')})" in remark


@kernelc.jit
def product(a, b, out, table, K, row, HOW: tl.constexpr = "", M: tl.constexpr = 64, BK: tl.constexpr = 32):
    m, n, k = tl.arange(0, M)[:, None], tl.arange(0, 64)[None, :], tl.arange(0, BK)
    acc, rows, start, other = tl.zeros((M, 64), tl.float32), m, 0, 0.0
    if HOW == "gathered":
        rows = tl.load(table + m)
    if HOW == "loaded start":
        start = tl.load(table) * 64
    if HOW == "loaded stride":
        row = tl.load(table) * 64
    if HOW == "fill":
        other = 1.0
    for done in range(0, K, BK):
        live = k[None, :] < K - done
        if HOW == "diagonal":
            live = k[None, :] < 8 * m
        lhs = tl.load(a + start + rows * row + done + k[None, :], mask=live, other=other)
        acc = tl.dot(lhs, tl.load(b + (done + k[:, None]) * 64 + n), acc)
        if HOW == "overwritten":
            tl.store(a + done, 0.0)
        if HOW == "chased":
            start = tl.max(acc).to(tl.int32) * 64
    tl.store(out + m * 64 + n, acc)


def multiplying(row=128, **options):
    return product.warmup(
        tensor(), tensor(), tensor(torch.float32), tensor(torch.int32), 128, row, grid=(1,), **options
    )


@pytest.mark.parametrize(
    ("options", "means", "reason"),
    [
        ({}, "TMA", "a ring of 3 buffers"),
        ({"HOW": "gathered"}, "cp.async", "times strides: they involve a load from `table`"),
        ({"HOW": "loaded start"}, "TMA", "a ring of 3 buffers"),
        ({"HOW": "diagonal"}, "cp.async", f"the mask involves a comparison (line {line_of(product, '8 * m')})"),
        ({"HOW": "loaded stride"}, "cp.async", "depend on a load from `table`"),
        ({"HOW": "fill"}, "plain", "only with zeros"),
        ({"HOW": "overwritten"}, "plain", f"across a store to `a` (line {line_of(product, 'a + done, 0.0')})"),
        ({"HOW": "chased"}, "plain", "they need a variable that the loop carries"),
        ({"num_stages": 1}, "plain", "its loop has one stage"),
        ({"M": 32}, "cp.async", "a dot on `wgmma`"),
        ({"arch": "sm_80"}, "cp.async", "sm_80 code has no TMA"),
    ],
)
def test_why_a_load_is_not_tma(options, means, reason):
    kernel = multiplying(**options)
    remark, code = said(kernel, "load `a`"), kernel.asm["lowered"]
    assert reason in remark
    both = remark + said(kernel, "load `b`")
    assert (": TMA" in remark.split("not ")[0], "by `cp.async`" in remark) == (means == "TMA", means == "cp.async")
    assert both.count("f16: TMA") == tensor_maps(code)
    assert ("by `cp.async`" in both) == (count(code, "copy_async") > 0)


def test_an_epilogue_that_tma_stores():
    kernel = multiplying()
    assert ": TMA" in said(kernel, "store `out`")
    assert "a tile that TMA stores" in str(kernel.explain())
    assert count(kernel.asm["lowered"], "tensor_store") > 0


def test_the_edges_of_a_wide_load_are_named():
    ragged, shifted = (said(copying(N=4096, **narrow), "load `x`") for narrow in ({"limit": 4001}, {"offset": 1}))
    assert "4 × 16 bytes" in ragged and "edges move element by element" in ragged and "cut from" not in ragged
    assert "4 × 16 bytes" in shifted and "cut from two aligned ones" in shifted


def test_unaligned_rows_are_named_in_the_variant_that_runs():
    a, b, out = torch.ones(64, 129).half(), torch.ones(128, 64).half(), torch.zeros(64, 64)
    for kernel in (multiplying(row=129), product[(1,)](a, b, out, tensor(torch.int32), 128, 129)):
        remark = said(kernel, "load `a`")
        assert remark.startswith("!") and "rows must start on 16 bytes, and `row` is not known" in remark


def test_stages_that_do_not_fit():
    kernel = multiplying(BK=256, num_stages=5)
    text = " ".join(str(kernel.explain()).split())
    assert kernel.metadata.num_stages == 3
    assert "3 in place of the 5 asked for: 4 would take 256 KiB" in text and "3 stages of 64 KiB" in text
    assert f"registers: {kernel.n_regs} " in text and f"shared memory: {kernel.metadata.shared / 1024:.1f}" in text


@pytest.mark.parametrize(
    ("options", "words", "instruction"),
    [
        ({}, "`wgmma`, with 32 accumulators", "wgmma"),
        ({"M": 32}, "not wgmma: M is 32", "mma"),
        ({"num_warps": 2}, "`num_warps=4`", "mma"),
        ({"BK": 24}, "K is 24 try: make it a multiple of 16", "mma"),
    ],
)
def test_why_a_dot_is_not_wgmma(options, words, instruction):
    kernel = multiplying(**options)
    assert words in said(kernel, "dot") and count(kernel.asm["lowered"], instruction) > 0


@kernelc.jit
def accumulate(total, out, KEEP: tl.constexpr):
    i = tl.arange(0, 1024)
    old = tl.atomic_add(total + i, 1.0, sem="relaxed")
    if KEEP:
        tl.store(out + i, old)


@pytest.mark.parametrize(
    ("keep", "words"), [(False, "2 × 16 bytes"), (True, "8 × 4 bytes in each thread not wider: only")]
)
def test_atomics_are_as_wide_as_their_instructions(keep, words):
    kernel = accumulate.warmup(tensor(torch.float32), tensor(torch.float32), keep, grid=(1,))
    assert words in said(kernel, "atomic") and (".v4.f32" in kernel.asm["ptx"]) != keep


@kernelc.jit
def transpose(x, out):
    i, j = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
    tile = tl.load(x + i * 64 + j)  # </pre><script>alert("&")</script>
    tl.store(out + j * 64 + i, tile)


def test_a_conversion_costs_what_the_code_spends():
    kernel = transpose.warmup(tensor(torch.float32), tensor(torch.float32), grid=(1,))
    remark, code = said(kernel, "conversion"), kernel.asm["lowered"]
    assert "16 KiB of shared memory, with a barrier" in remark and kernel.metadata.shared == 16384
    assert "from: the layout of the load from `x`" in remark and "to: the layout of the store to `out`" in remark
    stores, loads = map(int, re.search(r"(\d+) shared stores and (\d+) shared loads", remark).groups())
    assert count(code, "vec_store") + count(code, "store_matrix") == stores + 8
    assert count(code, "vec_load") + count(code, "load_matrix") == loads + 8


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_escapes_the_source():
    text = transpose.warmup(tensor(), tensor(), grid=(1,)).explain().html()
    page, comment = Page(text), '</pre><script>alert("&")</script>'
    assert comment in page.text and html.escape(comment) in text
    assert [tag for tag, _ in page.tags].count("script") == 1
    ids = {f"#{attributes.get('id')}" for _, attributes in page.tags}
    assert all("src" not in attributes and attributes.get("href", "#None") in ids for _, attributes in page.tags)


@kernelc.jit
def owners(out):
    at = tl.arange(0, 24)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(out + at, tl.inline_asm_elementwise("mov.u32 $0, %tid.x;", "=r,r", [at], tl.int32, False, 1))


@pytest.mark.backends("cuda")
def test_the_picture_shows_the_threads_that_the_hardware_uses(device):
    out = torch.full((24, 64), -1, dtype=torch.int32, device=device)
    page = Page(owners[(1,)](out).explain().html())
    [drawing] = [json.loads(it["data-drawing"]) for _, it in page.tags if "store" in it.get("data-drawing", "")]
    threads = drawing["pictures"][0]["threads"]
    expected = [sum(1 << index for index, bit in enumerate(threads) if at & bit) for at in range(24 * 64)]
    assert out.flatten().tolist() == expected


def test_tilelang_gets_its_own_lines_and_words():
    @T.prim_func
    def main(a: T.Tensor((64, 100), "float16"), b: T.Tensor((100, 64), "float16"), out: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=64):
            lhs, rhs = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
            acc = T.alloc_fragment((64, 64), "float32")
            T.clear(acc)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(a[0, k * 32], lhs)
                T.copy(b[k * 32, 0], rhs)
                T.gemm(lhs, rhs, acc)
            T.copy(acc, out[0, 0])

    kernel = tilelang.compile(main)
    assert re.search(r"\| T.copy\(a\[0, k \* 32\], lhs\)\n +! load `a`, 64×32 f16: 8 × 8 bytes", str(kernel.explain()))
    assert "the constant 100 is not a multiple of 8" in said(kernel, "load `a`")
    assert "`threads=128`" in said(kernel, "dot") and "2 stages of 8 KiB" in said(kernel, "loop")


def test_cpu_code_is_refused():
    kernelc.knobs.runtime.simulate = None
    with pytest.raises(ValueError, match="only code for a GPU"):
        copying().explain()


def command(*words):
    arguments = [sys.executable, "-m", "kernelc", "explain", *words]
    return subprocess.run(arguments, cwd=Path(__file__).parents[1] / "benchmarks", capture_output=True, text=True)


def test_the_command_takes_both_languages(tmp_path):
    softmax = ("kernels_triton.py:softmax", "-s", "*fp16, *fp16, i32", "-D", "BLOCK=1024")
    assert "1 × 16 bytes in each thread" in command(*softmax).stdout
    text = command(*softmax, "--variant", "cols=1004", "-t", "sm_80").stdout
    assert text.startswith("softmax for sm_80\n") and "`cols` is not known to be a multiple of 8" in text
    assert command(*softmax, "-t", "cpu").stderr.startswith("kernelc: explain takes one GPU target")

    sizes = {"M": 256, "N": 256, "K": 256, "dtype": "float16", "BM": 64, "BN": 64, "BK": 32, "threads": 64, "stages": 2}
    constants = [f"-D{name}={value}" for name, value in sizes.items()]
    assert command("kernels_tilelang.py:matmul", *constants, "-o", tmp_path / "page.html").returncode == 0
    page = Page((tmp_path / "page.html").read_text("utf-8"))
    assert "T.gemm(lhs, rhs, acc)" in page.text and "threads=128" in page.text

"""The disk cache saves compiles, and nothing that happens to it costs more than one."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from runtime_kernels import add, fresh, put_constant, python

import kernelc
import kernelc.tilelang.language as T
from kernelc import knobs, tilelang
from kernelc.backends.compiler import GPUTarget
from kernelc.compiler import ASTSource


@pytest.fixture
def cache(tmp_path):
    with knobs.cache.scope(), knobs.compilation.scope():
        knobs.cache.dir = tmp_path / "cache"
        yield tmp_path / "cache"


def entries(cache):
    return [path for path in cache.rglob("*") if path.is_file()]


def came_from_disk(device="cpu", **options):
    x, y, out = torch.randn(3, 64, device=device)
    compiled = fresh(add)[(1,)](x, y, out, 64, **options)
    assert torch.equal(out, x + y)
    return compiled._code.variant.was_cached


@pytest.mark.backends("cpu", "cuda")
def test_the_second_compile_is_a_load(cache, device):
    assert [came_from_disk(device), came_from_disk(device)] == [False, True]
    assert not came_from_disk(device, BLOCK=128)
    assert not came_from_disk(device, enable_fp_fusion=False)
    assert came_from_disk(device, num_warps=8) == (device == "cpu")


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:-99] + bytes(99)])
def test_a_damaged_entry_is_replaced(cache, damage):
    came_from_disk()
    (entry,) = entries(cache)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [came_from_disk(), came_from_disk()] == [False, True]


def test_an_unusable_or_full_cache_costs_only_compiles(cache):
    knobs.cache.size_mb = 0
    assert [came_from_disk(), came_from_disk(), entries(cache)] == [False, False, []]
    shutil.rmtree(cache)
    cache.write_text("a file, where the directory should be")
    assert [came_from_disk(), came_from_disk()] == [False, False]


def test_a_moved_cache_serves_with_compiling_turned_off(cache):
    came_from_disk()
    knobs.cache.dir = shutil.move(cache, cache.with_name("image"))
    knobs.cache.only = True
    assert came_from_disk()
    with pytest.raises(kernelc.errors.NotCachedError, match="add is not in the cache"):
        came_from_disk(BLOCK=128)


def test_the_log_says_why(cache, capsys):
    knobs.compilation.log = True
    kernel, x = fresh(add), torch.zeros(4)
    for arguments in [(x, x, x, 4), (x, x, x, 3), (x, x, x, 4, 32), (x.double(), x, x, 4, 32)]:
        kernel[(1,)](*arguments)
    fresh(add)[(1,)](x, x, x, 4)
    assert capsys.readouterr().err.splitlines() == [
        "kernelc: add compiled (first use)",
        "kernelc: add compiled (BLOCK: 64 -> 32)",
        "kernelc: add compiled (x: *fp32 -> *fp64)",
        "kernelc: add loaded from the disk cache (first use)",
    ]


def test_the_log_covers_tilelang_and_compile(cache, capfd):
    @T.prim_func
    def clear(x: T.Tensor((4,), "float32")):
        with T.Kernel(1):
            T.clear(x)

    knobs.compilation.log = True
    for kernel in [tilelang.compile(clear), tilelang.compile(clear)] * 2:
        kernel(torch.ones(4))
    kernelc.compile(ASTSource(put_constant, {"out": "*i8"}, {"VALUE": 3}), GPUTarget("cpu", 0, 1))
    assert capfd.readouterr().err.splitlines() == [
        "kernelc: clear compiled (x: float32[4]; cpu: general)",
        "kernelc: clear loaded from the disk cache (x: float32[4]; cpu: general)",
        "kernelc: put_constant compiled (out: *i8, VALUE: 3; cpu: general)",
    ]


def test_the_command_shows_and_clears(cache):
    came_from_disk()
    assert ": 1 entries" in python("-m", "kernelc", "cache", KERNELC_CACHE_DIR=cache).stdout
    assert ": 0 entries" in python("-m", "kernelc", "cache", "clear", KERNELC_CACHE_DIR=cache).stdout
    assert not came_from_disk()


def test_threads_share_a_cold_kernel(cache, device):
    kernel = fresh(put_constant)

    def work(seed):
        out = torch.zeros(1, device=device)
        for value in random.Random(seed).sample(range(6), 6):
            kernel[(1,)](out, value)
            assert out.item() == value

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))


def test_another_assembler_compiles_again_unless_that_is_turned_off(cache):
    script = """if True:
        import kernelc, runtime_kernels
        source = kernelc.compiler.ASTSource(runtime_kernels.put, {"out": "*i8", "value": "i8"})
        print(bool(kernelc.compile(source, kernelc.backends.compiler.GPUTarget("cuda", 90, 32)).asm["cubin"]))
    """

    def has_cubin(**variables):
        return python("-c", script, KERNELC_CACHE_DIR=cache, **variables).stdout == "True\n"

    assert not has_cubin(KERNELC_ASSEMBLER="driver")
    assert not has_cubin(KERNELC_CACHE_ONLY=1)
    assert has_cubin()

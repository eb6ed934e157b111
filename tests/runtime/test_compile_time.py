"""On the CPU, a tile ten times larger takes at most twice as long to compile."""

import time

import pytest
import torch

import kernelc
import kernelc.language as tl
from kernelc import knobs


def elementwise(x, out, n, ROWS: tl.constexpr, COLS: tl.constexpr):
    at = tl.program_id(0) * ROWS * COLS + tl.arange(0, ROWS)[:, None] * COLS + tl.arange(0, COLS)[None, :]
    v = tl.load(x + at, mask=at < n)
    tl.store(out + at, v * tl.sigmoid(v), mask=at < n)


def reduction(x, out, n, ROWS: tl.constexpr, COLS: tl.constexpr):
    c = tl.arange(0, COLS)[None, :]
    at = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]) * n + c
    v = tl.load(x + at, mask=c < n, other=float("-inf"))
    e = tl.exp(v - tl.max(v, axis=1, keep_dims=True))
    tl.store(out + at, e / tl.sum(e, axis=1, keep_dims=True) - tl.min(v, axis=0), mask=c < n)


def scan(x, out, n, ROWS: tl.constexpr, COLS: tl.constexpr):
    at = tl.arange(0, ROWS)[:, None] * n + tl.arange(0, COLS)[None, :]
    tl.store(out + at, tl.cumsum(tl.cumsum(tl.load(x + at), axis=1), axis=0))


def sort(x, out, n, ROWS: tl.constexpr, COLS: tl.constexpr):
    at = tl.arange(0, ROWS)[:, None] * n + tl.arange(0, COLS)[None, :]
    tl.store(out + at, tl.sort(tl.load(x + at)))


def topk(x, out, n, ROWS: tl.constexpr, COLS: tl.constexpr):
    r = tl.arange(0, ROWS)[:, None]
    tl.store(out + r * 8 + tl.arange(0, 8), tl.topk(tl.load(x + r * n + tl.arange(0, COLS)[None, :]), 8))


def dot(x, out, n, ROWS: tl.constexpr, COLS: tl.constexpr):
    r, c = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, COLS)[None, :]
    acc = tl.zeros((ROWS, COLS), tl.float32)
    for done in range(0, n, 32):
        k = done + tl.arange(0, 32)
        lhs = tl.load(x + r * n + k[None, :], mask=(r < n) & (k[None, :] < n), other=0.0)
        acc += tl.dot(lhs, tl.load(x + k[:, None] * n + c, mask=(k[:, None] < n) & (c < n), other=0.0))
    tl.store(out + r * n + c, acc, mask=(r < n) & (c < n))


ROW_TILES = [((1, 128), (1, 1280)), ((32, 64), (64, 320))]
CASES = [(kernel, *tiles) for kernel in (elementwise, reduction, scan, sort, topk) for tiles in ROW_TILES]
CASES += [(dot, (32, 32), (80, 128)), (dot, (64, 64), (160, 256)), (dot, (128, 128), (400, 410))]


def seconds_to_compile(function, tile, cache):
    with knobs.cache.scope():
        knobs.cache.dir = str(cache)
        kernel, start = kernelc.jit(function), time.thread_time()
        kernel.warmup(torch.empty(1), torch.empty(1), 1000, *tile, grid=(1,))
        return time.thread_time() - start


@pytest.mark.backends("cpu")
@pytest.mark.parametrize(("function", "small", "large"), CASES, ids=lambda part: getattr(part, "__name__", str(part)))
def test_compile_time_hardly_grows_with_the_tile(backend, tmp_path, function, small, large):
    # Processor time, and the best of up to four tries, keep a busy machine from deciding.
    runs = []
    for run in range(4):
        runs.append([seconds_to_compile(function, tile, tmp_path / str(run)) for tile in (small, large)])
        before, after = map(min, zip(*runs, strict=True))
        if after <= 2 * before:
            break
    print(f"{function.__name__}: {before * 1e3:.0f} ms at {small}, {after * 1e3:.0f} ms at {large}")
    assert after <= 2 * before

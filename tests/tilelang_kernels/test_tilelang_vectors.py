"""TileLang's vector types, and the functions that it takes from CUDA: random numbers, rounding modes and built-ins."""

import math

import numpy
import pytest
import torch

import kernelc.tilelang as tilelang
import kernelc.tilelang.language as T
from kernelc.errors import UnsupportedLanguageConstruct


def test_pairs_in_a_local_buffer_and_a_variable(device):
    @T.prim_func
    def kernel(x: T.Tensor((3, 32, 4), "bfloat16"), most: T.Tensor((32, 4), "bfloat16"), out: T.Tensor((32, 2))):
        with T.Kernel(1, threads=32):
            me = T.get_thread_binding()
            pairs = T.alloc_local((2,), T.bfloat16x2)
            T.clear(pairs)
            for row, at in T.grid(3, 2):
                pairs[at] = T.max2(T.abs2(T.bfloat16x2(x[row, me, 2 * at], x[row, me, 2 * at + 1])), pairs[at])
            T.copy(T.view(pairs, (4,), T.bfloat16), most[me, :])
            total = T.alloc_var(T.float32x2, 1.0)
            for at in T.serial(2):
                total += T.cast(pairs[at], T.float32x2) * 2
            total = T.Shuffle([total], [1, 0])
            out[me, 0:2] = T.shfl_xor(total, 1) - T.Broadcast(T.extract_lane(total, 1), 2)

    x = torch.randn(3, 32, 4, device=device).bfloat16()
    most, out = tilelang.compile(kernel, out_idx=[1, 2])(x)
    assert torch.equal(most, x.abs().amax(0))
    total = (1 + 2 * most.float().view(32, 2, 2).sum(1)).flip(1)
    torch.testing.assert_close(out, total[torch.arange(32) ^ 1] - total[:, 1:])


def test_vectors_as_words(device):
    @T.prim_func
    def kernel(x: T.Tensor((8, 8), "float16"), copy: T.Tensor((8, 8), "float16"), words: T.Tensor((8, 3), "int32")):
        with T.Kernel(1, threads=8):
            me = T.get_thread_binding()
            T.stg128(copy[me, 0:8], T.ldg128(x[me, 0:8], pred=me != 2), pred=me != 5)
            words[me, 0] = T.reinterpret(T.view(x, (8, 4), T.float16x2)[me, 1], "int32")
            words[me, 1] = T.pack_b16(T.__ldg(x[me, 4]), x[me, 5])
            small = T.reinterpret(x[me, T.Ramp(1, 6, 2)], T.int8x4)
            words[me, 2] = sum(T.extract_lane(small, lane).astype("int32") for lane in (0, 1, 2, 3))

    x = torch.randn(8, 8, device=device).half()
    copy, expected = torch.full_like(x, 7), x.clone()
    words = tilelang.compile(kernel, out_idx=2)(x, copy)
    expected[2], expected[5] = 0, 7
    assert torch.equal(copy, expected) and torch.equal(words[:, :2], x.view(torch.int32)[:, 1:3])
    assert words[:, 2].tolist() == x[:, [1, 7]].view(torch.int8).sum(1).tolist()


def test_a_wide_atomic_returns_what_was_there(device):
    @T.prim_func
    def kernel(total: T.Tensor((4,)), x: T.Tensor((4,)), before: T.Tensor((4,))):
        with T.Kernel(1, threads=1):
            before[0:4] = T.atomic_addx4(total[0], x[0], return_prev=True)
            T.atomic_addx2(total[2], T.float32x2(10, 20))

    total, x = torch.arange(4.0, device=device), torch.ones(4, device=device)
    assert tilelang.compile(kernel, out_idx=2)(total, x).tolist() == [0, 1, 2, 3]
    assert total.tolist() == [1, 2, 13, 24]


def philox(seed, sequence, position):
    counter = [position >> 2 & 0xFFFFFFFF, position >> 34, sequence & 0xFFFFFFFF, sequence >> 32]
    key = [seed & 0xFFFFFFFF, seed >> 32]
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(counter[0] * 0xD2511F53, 2**32), divmod(counter[2] * 0xCD9E8D57, 2**32)
        counter = [high1 ^ counter[1] ^ key[0], low1, high0 ^ counter[3] ^ key[1], low0]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return counter[position & 3]


def test_random_numbers(device):
    # The generator's published answer for a counter and a key of zeros.
    assert [philox(0, 0, at) for at in range(4)] == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    seed, start = 2**40 + 5, 2**34 - 3

    @T.prim_func
    def kernel(words: T.Tensor((2, 3, 4), "int64"), floats: T.Tensor((8, 4), "float64")):
        with T.Kernel(2, threads=4) as block:
            T.rng_init(seed, off=start)
            for i, j in T.Parallel(3, 4):
                words[block, i, j] = T.rng_rand()
            me = block * 4 + T.get_thread_binding()
            floats[me, 0] = T.rng_rand_float()
            for at in T.serial(1, 3):
                floats[me, at] = T.rng_rand_float(dist="normal")
            floats[me, 3] = T.rng_rand_float(bit=64)

    words, floats = torch.zeros(2, 3, 4, device=device).long(), torch.zeros(8, 4, device=device).double()
    tilelang.compile(kernel)(words, floats)
    streams = torch.tensor([[philox(seed, thread, start + at) for at in range(7)] for thread in range(8)])
    assert torch.equal(words.cpu(), streams[:, :3].view(2, 4, 3).transpose(1, 2))
    u = (streams[:, 3:].double() + 0.5) / 2**32
    radius, angle = (-2 * u[:, 1].log()).sqrt(), math.tau * u[:, 2]
    expected = torch.stack([u[:, 0], radius * angle.sin(), radius * angle.cos(), u[:, 3]], 1)
    torch.testing.assert_close(floats.cpu(), expected, atol=1e-5, rtol=1e-5)


def test_other_generators_are_refused():
    @T.prim_func
    def kernel(out: T.Tensor((1,))):
        with T.Kernel(1):
            T.rng_init(0, generator="curandStateXORWOW_t")

    with pytest.raises(UnsupportedLanguageConstruct, match="not curandStateXORWOW_t"):
        tilelang.compile(kernel)


# The MLIR export has no directed rounding.
@pytest.mark.backends("interpreter", "checked", "cpu", "sm_90", "sm_80", "cuda", "cuda_sm_80")
def test_arithmetic_that_is_never_approximated_or_fused(device):
    @T.prim_func
    def kernel(x: T.Tensor((64,)), y: T.Tensor((64,)), out: T.Tensor((4, 64))):
        with T.Kernel(1):
            for i in T.Parallel(64):
                out[0, i] = T.ieee_fdiv(x[i], y[i])
                out[1, i] = T.ieee_fsqrt(y[i], "rn")
                out[2, i] = T.ieee_sub(T.ieee_mul(x[i], y[i]), T.ieee_frcp(y[i]), rounding_mode="rn")
                out[3, i] = T.ieee_add(y[i], 1e-12, "ru")

    x, y = torch.randn(64), torch.rand(64) + 0.1
    fast = {tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True}
    out = tilelang.compile(kernel, out_idx=2, pass_configs=fast)(x.to(device), y.to(device))
    x, y = x.numpy(), y.numpy()
    assert numpy.array_equal(out.cpu().numpy(), [x / y, numpy.sqrt(y), x * y - 1 / y, numpy.nextafter(y, y + 1)])


def test_built_in_functions_of_cuda(device):
    @T.prim_func
    def kernel(
        x: T.Tensor((64,)), keys: T.Tensor((64,), "int32"), near: T.Tensor((3, 64)), same: T.Tensor((64,), "int64")
    ):
        with T.Kernel(1, threads=64):
            me = T.get_thread_binding()
            for at, mode in enumerate(["rd", "ru", "rz"]):
                near[at, me] = T.call_extern(T.float16, f"__float2half_{mode}", x[me])
            same[me] = 0
            if me % 8:
                same[me] = T.call_extern("uint32", "__match_any_sync", T.activemask(), keys[me])

    x, keys = torch.randn(64), torch.randint(0, 3, (64,), dtype=torch.int32)
    x[:5] = torch.tensor([1e9, -1e9, 1e-9, -1e-9, 0.5])
    near, same = tilelang.compile(kernel, out_idx=[2, 3])(x.to(device), keys.to(device))
    halves = torch.arange(2**16).short().view(torch.float16).float()
    below = torch.where(halves <= x[:, None], halves, -math.inf).amax(1)
    above = torch.where(halves >= x[:, None], halves, math.inf).amin(1)
    assert torch.equal(near.cpu(), torch.stack([below, above, torch.where(x < 0, above, below)]))
    active = torch.arange(32) % 8 != 0
    matches = (keys.view(2, 32, 1) == keys.view(2, 1, 32)) & active & active[:, None]
    assert torch.equal(same.cpu(), (matches.long() << torch.arange(32)).sum(2).flatten())


def test_tensors_of_vectors_have_their_lanes_along_the_last_axis(device):
    @tilelang.jit
    def scaled(x, factors):
        rows, columns = T.const("rows"), T.dynamic("columns")
        x: T.Tensor((rows, columns), T.float16x2)
        factors: T.Tensor((rows,), T.float32x2)
        out = T.empty((rows, columns), T.float32x2)
        with T.Kernel(rows) as row:
            for at in T.Parallel(columns):
                out[row, at] = T.cast(x[row, at], T.float32x2) * factors[row]
        return out

    x, factors = torch.randn(3, 10, device=device).half(), torch.randn(6, device=device)
    assert torch.equal(scaled(x, factors), (x.view(3, 5, 2) * factors.view(3, 1, 2)).view(3, 10))
    with pytest.raises(ValueError, match="argument 'x': extent 1"):
        scaled(x[:, :9].contiguous(), factors)
    with pytest.raises(TypeError, match="argument 'x' must be a tensor of float16"):
        scaled(x.float(), factors)

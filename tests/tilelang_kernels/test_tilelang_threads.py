"""TileLang code that is written for single threads."""

import pytest
import torch

import kernelc.tilelang as tilelang
import kernelc.tilelang.language as T


@pytest.mark.parametrize("threads", [1, 96, (8, 4, 2)])
def test_every_thread_runs_a_statement(device, threads):
    count = threads if isinstance(threads, int) else 64

    @T.prim_func
    def kernel(counter: T.Tensor((2,), "int32"), tickets: T.Tensor((count,), "int32")):
        with T.Kernel(1, threads=threads):
            x, y, z = T.get_thread_bindings()
            me = (z * T.get_thread_extent(1) + y) * T.get_thread_extent(0) + x
            T.atomic_add(counter[0], 2)
            ticket = T.atomic_add(counter[1], 1, return_prev=True) if me % 2 == 0 else -1
            tickets[me] = ticket

    counter = torch.zeros(2, device=device, dtype=torch.int32)
    tickets = tilelang.compile(kernel, out_idx=1)(counter)
    assert counter.tolist() == [2 * count, (count + 1) // 2]
    assert sorted(tickets[::2].tolist()) == list(range((count + 1) // 2)) and (tickets[1::2] == -1).all()


def test_gemv_with_local_arrays_and_an_all_reduce(device):
    @T.prim_func
    def kernel(matrix: T.Tensor((8, 128), "int8"), vector: T.Tensor((128,), "int8"), out: T.Tensor((2, 8), "int32")):
        with T.Kernel(2, threads=(4, 8)) as block:
            row, part = T.get_thread_binding(0), T.get_thread_binding(1)
            a, b = T.alloc_local((8,), "int8"), T.alloc_local((8,), "int8")
            total, combined = T.alloc_local((2,), "int32"), T.alloc_local((1,), "int32")
            sums = T.alloc_shared((4,), "int32")
            if part == 0:
                sums[row] = 0
            T.clear(total)
            for chunk in T.serial(2):
                for k in T.vectorized(8):
                    a[k] = matrix[block * 4 + row, chunk * 64 + part * 8 + k]
                T.copy(vector[chunk * 64 + part * 8], b)
                for k in T.serial(8):
                    total[0] += a[k].astype("int32") * b[k]
                for k in T.unroll(2):
                    T.dp4a(a[k * 4], b[k * 4], total[1])
            with T.attr(T.comm_reducer(lambda x, y: x + y, [T.int32(0)]), "reduce_scope", 0):
                T.evaluate(T.tvm_thread_allreduce(T.uint32(1), total[0], True, combined[0], part, dtype="handle"))
            out[0, block * 4 + row] = combined[0]
            T.atomic_add(sums[row], total[1])
            out[1, block * 4 + row] = sums[row]

    matrix, vector = (torch.randint(-99, 99, shape, dtype=torch.int8) for shape in ((8, 128), (128,)))
    out = tilelang.compile(kernel, out_idx=2)(matrix.to(device), vector.to(device))
    assert out.tolist() == [(matrix.long() @ vector.long()).tolist()] * 2


def test_shuffles_and_votes(device):
    @T.prim_func
    def kernel(x: T.Tensor((64,), "int32"), out: T.Tensor((9, 64), "int64")):
        with T.Kernel(1, threads=64):
            me = T.get_thread_binding()
            value = x[me]
            shuffled = T.shfl_xor(value, 5), T.shfl_up(value, 2), T.shfl_down(value, 3, 8), T.shfl_sync(value, 7)
            votes = T.ballot_sync(value > 0), T.any_sync(me == 40), T.syncthreads_count(value > 0)
            for at, result in enumerate((*shuffled, *votes, T.warp_reduce_sum(value), T.warp_reduce_max(value))):
                out[at, me] = result

    x = torch.randint(-99, 99, (64,), dtype=torch.int32).tolist()
    out = tilelang.compile(kernel, out_idx=1)(torch.tensor(x, device=device, dtype=torch.int32))
    for me, found in enumerate(out.T.tolist()):
        warp = x[me // 32 * 32 :][:32]
        shuffled = [x[me ^ 5], x[me - 2 if me % 32 >= 2 else me], x[me + 3 if me % 8 < 5 else me], warp[7]]
        votes = [sum((value > 0) << lane for lane, value in enumerate(warp)), me // 32, sum(value > 0 for value in x)]
        assert found == [*shuffled, *votes, sum(warp), max(warp)]


def test_a_scan_through_shared_memory(device):
    @T.prim_func
    def kernel(x: T.Tensor((48,), "int32"), out: T.Tensor((48,), "int32")):
        with T.Kernel(1, threads=64):
            me = T.get_thread_binding()
            sums, value = T.alloc_shared((48,), "int32"), T.alloc_var("int32")
            T.copy(x, sums)
            if me < 48:
                for step in T.serial(6):
                    if me >= 1 << step:
                        value = sums[me] + sums[me - (1 << step)]
                    T.sync_threads(1, 48)
                    if me >= 1 << step:
                        sums[me] = value
            T.copy(sums, out)

    x = torch.randint(-99, 99, (48,), device=device, dtype=torch.int32)
    assert torch.equal(tilelang.compile(kernel, out_idx=1)(x).long(), x.cumsum(0))


@pytest.mark.parametrize("size", [5, 40])
def test_local_arrays_with_run_time_indices(device, size):
    @T.prim_func
    def kernel(x: T.Tensor((32, 12), "int32"), out: T.Tensor((32, 12), "int32")):
        with T.Kernel(1, threads=32):
            me = T.get_thread_binding()
            seen = T.alloc_local((size,), "int32")
            T.clear(seen)
            for k in T.serial(me % 13):
                out[me, k] = seen[x[me, k]]
                seen[x[me, k]] += 1

    x = torch.randint(0, 5, (32, 12), dtype=torch.int32) * (size // 5)
    out = torch.full((32, 12), -1, device=device, dtype=torch.int32)
    tilelang.compile(kernel)(x.to(device), out)
    for me, row in enumerate(x.tolist()):
        assert out[me].tolist() == [row[:k].count(row[k]) if k < me % 13 else -1 for k in range(12)]


def test_a_variable_accumulates_its_threads_share_of_a_parallel_loop(device):
    @T.prim_func
    def kernel(x: T.Tensor((7, 30), "int32"), total: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=64):
            tile, partial = T.alloc_fragment((7, 30), "int32"), T.alloc_var("int32", 1)
            T.copy(x, tile)
            for i, j in T.Parallel(7, 30):
                partial += tile[i, j]
            T.atomic_add(total[0], partial)

    x, total = torch.randint(99, (7, 30), device=device).int(), torch.zeros(1, device=device).int()
    tilelang.compile(kernel)(x, total)
    assert total.item() == x.sum() + 64


def test_some_threads_do_a_whole_tile_operation(device):
    @T.prim_func
    def kernel(x: T.Tensor((4, 50)), out: T.Tensor((3, 4))):
        with T.Kernel(1, threads=96):
            tile, result = T.alloc_fragment((4, 50), "float32"), T.alloc_fragment((4,), "float32")
            if T.get_thread_binding() < 32:
                T.copy(x, tile)
                T.reduce_max(tile, result)
                T.copy(result, out[0, :])
            elif T.get_thread_binding() < 96:
                T.fill(out[1, :], 3)
            else:
                T.fill(out[2, :], 4)

    x, out = torch.randn(4, 50, device=device), torch.zeros(3, 4, device=device)
    tilelang.compile(kernel)(x, out)
    assert out.tolist() == [x.amax(1).tolist(), [3] * 4, [0] * 4]


def test_a_vectorized_loop_means_a_serial_one(device):
    @T.prim_func
    def kernel(x: T.Tensor((32, 8), "int32"), out: T.Tensor((4, 32, 8), "int32")):
        with T.Kernel(1, threads=32):
            me = T.get_thread_binding()
            running = T.alloc_local((9,), "int32")
            T.clear(running)
            for k in T.vectorized(8):
                out[0, me, 0] += x[me, k]
            for k in T.vectorized(8):
                out[1, me, k // 2] += x[me, k]
            for k in T.vectorized(8):
                running[k + 1] = running[k] + x[me, k]
            T.copy(running[1:], out[2, me, :])
            for k in T.vectorized(8):
                out[3, me, x[me, k] % 2] = k

    x = torch.randint(99, (32, 8), dtype=torch.int32)
    out, expected = torch.zeros(4, 32, 8, device=device, dtype=torch.int32), torch.zeros(4, 32, 8, dtype=torch.int32)
    tilelang.compile(kernel)(x.to(device), out)
    expected[0, :, 0], expected[1, :, :4], expected[2] = x.sum(1), x.view(32, 4, 2).sum(2), x.cumsum(1)
    expected[3, :, :2] = torch.stack([(torch.arange(8) * (x % 2 == parity)).amax(1) for parity in (0, 1)], 1)
    assert torch.equal(out.cpu(), expected)


def test_an_atomic_on_a_whole_buffer_happens_once(device):
    @T.prim_func
    def kernel(total: T.Tensor((3,))):
        with T.Kernel(1):
            own = T.alloc_local((3,), "float32")
            T.fill(own, 10)
            T.atomic_add(total, own)
            T.atomic_add(total, 1)

    total = torch.zeros(3, device=device)
    tilelang.compile(kernel)(total)
    assert total.tolist() == [11] * 3

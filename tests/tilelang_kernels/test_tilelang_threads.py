"""TileLang code that is written for single threads."""

import pytest
import torch

import kernelc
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


@pytest.mark.parametrize("width", [8, 32])
def test_shuffles_by_constant_distances(device, width):
    @T.prim_func
    def kernel(x: T.Tensor((64,), "float16"), out: T.Tensor((4, 4, 64), "float16")):
        with T.Kernel(1, threads=64):
            me = T.get_thread_binding()
            for step in T.serial(4):
                out[0, step, me] = T.shfl_down(x[me], step + 1, width)
                out[1, step, me] = T.shfl_up(x[me], step + 1, width)
                out[2, step, me] = T.shfl_sync(x[me], (me ^ step * 3) % width, width)
                out[3, step, me] = T.shfl_sync(x[me], step * 5, width)

    x = torch.randn(64, device=device).half()
    me, step = torch.arange(64), torch.arange(4)[:, None]
    lane = me % width
    down, up = torch.where(lane + step + 1 < width, me + step + 1, me), torch.where(lane > step, me - step - 1, me)
    sources = torch.stack([down, up, me - lane + (me ^ step * 3) % width, me - lane + step * 5 % width])
    assert torch.equal(tilelang.compile(kernel, out_idx=1)(x), x[sources])


@pytest.mark.backends("sm_90")
def test_a_reduction_by_shuffles_needs_no_shared_memory(backend):
    @T.prim_func
    def kernel(x: T.Tensor((128,)), out: T.Tensor((128,))):
        with T.Kernel(1):
            me = T.get_thread_binding()
            total = T.alloc_var("float32", x[me])
            for step in T.serial(5):
                total += T.shfl_xor(total, 1 << step)
            out[me] = total

    kernelc.knobs.nvidia.disable = "warp-programs"
    source = tilelang.compile(kernel).get_kernel_source()
    assert source.count("shfl.sync") == 5 and ".shared" not in source


def test_threads_return(device):
    @T.prim_func
    def kernel(limits: T.Tensor((3, 8), "int32"), out: T.Tensor((3, 8, 5), "int32")):
        with T.Kernel(3, threads=8) as block:
            me = T.get_thread_binding()
            if block == 1:
                T.thread_return()
            for i, j in T.grid(2, 2):
                if 2 * i + j == limits[block, me]:
                    T.thread_return()
                out[block, me, 2 * i + j] = 1
            out[block, me, 4] = 1

    limits = torch.arange(24, dtype=torch.int32).view(3, 8) % 6
    out = torch.zeros(3, 8, 5, device=device, dtype=torch.int32)
    tilelang.compile(kernel)(limits.to(device), out)
    reached = (torch.arange(5) < limits[..., None]) | (limits[..., None] > 3)
    reached[1] = False
    assert torch.equal(out.cpu(), reached.int())


def test_each_thread_has_its_own_copy_of_a_fragment_that_it_indexes(device):
    @T.prim_func
    def kernel(x: T.Tensor((32, 3)), out: T.Tensor((32, 2))):
        with T.Kernel(1, threads=32):
            me = T.get_thread_binding()
            total, is_odd = T.alloc_fragment((1,), "float32"), T.alloc_fragment((2,), "float32")
            T.clear(total)
            T.clear(is_odd)
            for k in T.serial(3):
                total[0] += x[me, k]
            if me % 2:
                is_odd[me % 2] = 1
            out[me, 0], out[me, 1] = total[0], is_odd[1]

    x = torch.randn(32, 3, device=device)
    expected = torch.stack([x.sum(1), torch.arange(32, device=device) % 2], 1)
    torch.testing.assert_close(tilelang.compile(kernel, out_idx=1)(x), expected)


def test_some_threads_share_a_loop_that_uses_their_own_values(device):
    @T.prim_func
    def kernel(x: T.Tensor((50,), "int32"), out: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            me = T.get_thread_binding()
            total = T.alloc_var("int32", 0)
            if me >= 22:
                for i in T.Parallel(50):
                    total += x[i]
            out[me] = total

    x = torch.randint(0, 99, (50,), device=device, dtype=torch.int32)
    assert tilelang.compile(kernel, out_idx=1)(x).tolist() == [0] * 22 + x.view(5, 10).sum(0).tolist()


def test_local_buffers_are_viewed_with_other_widths(device):
    @T.prim_func
    def kernel(x: T.Tensor((4, 4), "int16"), out: T.Tensor((4, 2), "int32"), picked: T.Tensor((4,), "int8")):
        with T.Kernel(1, threads=4):
            me = T.get_thread_binding()
            halves = T.alloc_local((4,), "int16")
            words, small = T.view(halves, (2,), "int32"), T.view(halves, (8,), "int8")
            T.copy(x[me, :], halves)
            words[0] += 0x1FFFF
            for k in T.vectorized(3):
                small[3 + k] = -k
            T.copy(words, out[me, :])
            picked[me] = small[2 * me + 1]

    x = torch.randint(-9999, 9999, (4, 4), dtype=torch.int16)
    out, picked = tilelang.compile(kernel, out_idx=[1, 2])(x.to(device))
    words = x.clone().view(torch.int32)
    words[:, 0] += 0x1FFFF
    words.view(torch.int8)[:, 3:6] = -torch.arange(3)
    assert torch.equal(out.cpu(), words) and torch.equal(picked.cpu(), words.view(torch.int8)[:, 1::2].diagonal())


def test_a_row_of_a_local_buffer_is_chosen_at_run_time(device):
    @T.prim_func
    def kernel(x: T.Tensor((8, 4, 16)), out: T.Tensor((8, 16))):
        with T.Kernel(1, threads=8):
            me = T.get_thread_binding()
            own = T.alloc_local((4, 16), "float32")
            T.async_copy(x[me, :, :], own)
            T.ptx_wait_group(0)
            T.copy(own[me * 3 % 4, :], out[me, :])

    x, me = torch.randn(8, 4, 16, device=device), torch.arange(8)
    assert torch.equal(tilelang.compile(kernel, out_idx=1)(x), x[me, me * 3 % 4])


def test_what_is_on_chip_survives_a_grid_barrier(device):
    n = T.dynamic("n")

    @T.prim_func
    def kernel(x: T.Tensor((n, 8)), sums: T.Tensor((n,)), out: T.Tensor((n, 8))):
        with T.Kernel(n, threads=8) as row:
            me = T.get_thread_binding()
            tile, total = T.alloc_shared((8,), "float32"), T.alloc_fragment((1,), "float32")
            T.copy(x[row, :], tile)
            T.reduce_sum(tile, total)
            own, first = x[row, me], x[row, 0]
            twice, count = own * 2, T.alloc_var("int32", me)
            sums[row] = total[0]
            T.sync_grid()
            other = sums[n - 1 - row]
            count += 1
            T.sync_grid()
            out[row, me] = other + tile[7 - me] + total[0] + twice + first + count

    x = torch.randn(5, 8, device=device)
    sums, out = tilelang.compile(kernel, out_idx=[1, 2])(x)
    expected = (sums + sums.flip(0) + x[:, 0])[:, None] + x.flip(1) + 2 * x + torch.arange(1, 9, device=device)
    torch.testing.assert_close((sums, out), (x.sum(1), expected))


def test_grid_barriers_in_loops_and_branches(device):
    @T.prim_func
    def scan(x: T.Tensor((4, 8), "int32"), extra: T.int32):
        with T.Kernel(4, threads=8) as row:
            me, rounds = T.get_thread_binding(), T.alloc_var("int32", 0)
            for level in range(2):
                source = row - (1 << level)
                earlier = x[source, me]
                T.sync_grid()
                x[row, me] += earlier
                rounds += me
                if level == 0:
                    T.sync_grid()
            if extra > 0:
                bonus = rounds * extra
                T.sync_grid()
                x[row, me] += bonus
            T.sync_grid()
            for i in T.Parallel(8):
                mirrored = x[3 - row, i]
                T.sync_grid()
                x[row, i] = mirrored

    kernel = tilelang.compile(scan)
    for extra in (0, 3):
        x = torch.randint(0, 99, (4, 8), device=device, dtype=torch.int32)
        expected = (x.cumsum(0) + 2 * extra * torch.arange(8, device=device)).flip(0)
        kernel(x, extra)
        assert torch.equal(x, expected)


def test_an_operation_on_constants_happens_where_it_is_written(device):
    @T.macro
    def bump(variable: T.Var):
        variable += 100

    @T.prim_func
    def kernel(counters: T.Tensor((2,), "int32"), out: T.Tensor((2, 32), "int64")):
        with T.Kernel(1, threads=32):
            ticket = T.atomic_add(counters[0], 1, return_prev=True)
            _unread = T.atomic_add(counters[1], 2, return_prev=True)
            everyone, total = T.activemask(), T.alloc_var("int32", ticket)
            bump(total)
            if ticket < 5:
                out[0, ticket], out[1, ticket] = everyone, total

    counters, out = torch.zeros(2, device=device).int(), torch.zeros(2, 32, device=device).long()
    tilelang.compile(kernel)(counters, out)
    assert counters.tolist() == [32, 64]
    assert out.tolist() == [[2**32 - 1] * 5 + [0] * 27, [100, 101, 102, 103, 104] + [0] * 27]


def test_a_reduction_into_a_threads_own_place_obeys_its_branch(device):
    @T.prim_func
    def kernel(x: T.Tensor((8, 4), "int32"), out: T.Tensor((2, 8), "int32")):
        with T.Kernel(1, threads=8):
            thread, own = T.get_thread_binding(), T.alloc_local((1,), "int32")
            own[0] = -1
            if thread < 3:
                T.reduce_sum(x[thread, :], out[0, thread])
                T.reduce_sum(x[thread, :], own)
            out[1, thread] = own[0]

    x, out = torch.randint(99, (8, 4)), torch.full((2, 8), -1, dtype=torch.int32, device=device)
    tilelang.compile(kernel)(x.int().to(device), out)
    assert out.tolist() == [[*x[:3].sum(1).tolist(), *[-1] * 5]] * 2


def test_a_loop_carries_a_warps_sum_of_equal_values(device):
    @T.prim_func
    def kernel(n: T.int32, out: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            total = T.alloc_var("int32", 0)
            for k in T.serial(n):
                total += T.warp_reduce_sum(k)
            out[T.get_thread_binding()] = total

    out = torch.zeros(64, dtype=torch.int32, device=device)
    tilelang.compile(kernel)(4, out)
    assert out.tolist() == [6 * 32] * 64


def test_storing_part_of_a_word_keeps_what_a_parallel_loop_left(device):
    @T.prim_func
    def kernel(out: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            word = T.alloc_local((1,), "uint16")
            for i in T.Parallel(32):
                word[0] = i << 8
            T.view(word, (2,), "uint8")[0] = 2
            out[T.get_thread_binding()] = word[0]

    out = torch.zeros(32, dtype=torch.int32, device=device)
    tilelang.compile(kernel)(out)
    assert out.tolist() == [i << 8 | 2 for i in range(32)]


def test_threads_update_a_reducer_outside_a_parallel_loop(device):
    @T.prim_func
    def main(x: T.Tensor((64,), T.int32), out: T.Tensor((4,), T.int32)):
        with T.Kernel(1, threads=64):
            totals, thread = T.alloc_reducer((4,), T.int32), T.get_thread_binding()
            T.clear(totals)
            totals[0] += x[thread]
            if thread < 5:
                totals[1] += 1
            totals[2 + thread % 2] += 3
            T.finalize_reducer(totals)
            totals[0] += 1000
            T.copy(totals, out)

    x = torch.randint(0, 100, (64,), dtype=torch.int32, device=device)
    assert tilelang.compile(main, out_idx=1)(x).tolist() == [x.sum().item() + 1000, 5, 96, 96]


def test_threads_that_assign_a_reducer_are_refused(device):
    def compiled(threads):
        @T.prim_func
        def main(x: T.Tensor((64,), T.int32), out: T.Tensor((1,), T.int32)):
            with T.Kernel(1, threads=64):
                total, thread = T.alloc_reducer((1,), T.int32), T.get_thread_binding()
                T.clear(total)
                if thread < threads:
                    more = total[0] + x[thread]
                    total[0] = more
                T.finalize_reducer(total)
                T.copy(total, out)

        return tilelang.compile(main, out_idx=1)

    x = torch.randint(1, 100, (64,), dtype=torch.int32, device=device)
    assert compiled(1)(x) == x[0]
    with pytest.raises(kernelc.CompilationError, match=r"(?s)only by one statement.*total\[0\] = more"):
        compiled(2)(x)


@pytest.mark.parametrize("how", ["fill", "transpose", "copy"])
def test_a_local_buffer_is_read_before_it_is_overwritten(device, how):
    @T.prim_func
    def main(x: T.Tensor((32, 3, 3), T.int32)):
        with T.Kernel(1, threads=32):
            own, thread = T.alloc_local((3, 3), T.int32), T.get_thread_binding()
            T.copy(x[thread, :, :], own)
            if how == "fill":
                T.fill(own, own[0, 1] + 1)
            elif how == "transpose":
                T.transpose(own, own)
            else:
                T.copy(own[0:2, :], own[1:3, :])
            T.copy(own, x[thread, :, :])

    x = torch.randint(0, 100, (32, 3, 3), dtype=torch.int32, device=device)
    expected = {"fill": (x[:, :1, 1:2] + 1).expand_as(x), "transpose": x.mT, "copy": x[:, [0, 0, 1]]}[how].clone()
    tilelang.compile(main)(x)
    assert torch.equal(x, expected)


def test_an_atomic_that_every_thread_would_repeat_is_refused(device):
    @T.prim_func
    def main(x: T.Tensor((64,), T.float32), out: T.Tensor((1,), T.float32)):
        with T.Kernel(1, threads=32):
            pair = T.alloc_local((2,), T.float32)
            for i in T.Parallel(64):
                pair[i % 2] = x[i]
                T.atomic_add(out[0], pair[i % 2])

    with pytest.raises(kernelc.CompilationError, match=r"(?s)move the atomic.*T.Parallel\(64\)"):
        tilelang.compile(main)(torch.ones(64, device=device), torch.zeros(1, device=device))


@pytest.mark.parametrize(("target", "threads"), [("c", 1), ("llvm -mcpu=native", 1), ("cuda", 64), (None, 64)])
def test_a_cpu_target_has_one_thread_unless_the_kernel_tells_them_apart(device, target, threads):
    @T.prim_func
    def kernel(x: T.Tensor((100,), "int32"), sums: T.Tensor((4,), "int32"), out: T.Tensor((2, 64), "int32")):
        with T.Kernel(1, threads=64):
            for i in T.serial(100):
                T.atomic_add(sums[0], x[i])
        with T.Kernel(1, threads=64):
            T.atomic_addx2(sums[1], x[0])
        with T.Kernel(1, threads=64):
            total = T.alloc_var("int32", 0)
            for i in T.Parallel(100):
                total += x[i]
            if threads == 1:
                out[0, 0] = total
        with T.Kernel(1, threads=64):
            T.atomic_add(sums[3], T.warp_reduce_sum(x[0]))
        with T.Kernel(1, threads=64):
            out[1, T.get_thread_binding()] = T.atomic_add(sums[3], 0, return_prev=True)

    x = torch.randint(1, 99, (100,), dtype=torch.int32, device=device)
    sums, out = x.new_zeros(4), x.new_full((2, 64), -1)
    tilelang.compile(kernel, target=target)(x, sums, out)
    assert sums.tolist() == [threads * x.sum(), threads * x[0], threads * x[1], 64 * 32 * x[0]]
    assert out[0, 0] == (x.sum() if threads == 1 else -1) and (out[1] == sums[3]).all()


def test_an_atomic_on_a_tile_takes_a_named_element_as_one_value(device):
    @T.prim_func
    def kernel(x: T.Tensor((40,), "int32"), out: T.Tensor((2, 32), "int32")):
        with T.Kernel(1):
            step = x[3]
            T.atomic_add(out[0, :], step)
            T.atomic_add(out[1, :], x[3])

    x, before = (torch.randint(0, 999, shape, dtype=torch.int32, device=device) for shape in ((40,), (2, 32)))
    tilelang.compile(kernel)(x, out := before.clone())
    assert torch.equal(out[0], before[0] + x[3]) and torch.equal(out[1], before[1] + x[3:35])

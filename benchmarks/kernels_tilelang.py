"""Ordinary TileLang kernels. run.py compiles this same text with TileLang and with kernelc."""

import tilelang
import tilelang.language as T


@tilelang.jit
def softmax(rows, cols, dtype, BM, threads):
    @T.prim_func
    def main(x: T.Tensor((rows, cols), dtype), out: T.Tensor((rows, cols), dtype)):
        with T.Kernel(T.ceildiv(rows, BM), threads=threads) as block:
            tile = T.alloc_fragment((BM, cols), "float32")
            per_row = T.alloc_fragment((BM,), "float32")
            T.copy(x[block * BM, 0], tile)
            T.reduce_max(tile, per_row, dim=1)
            for r, c in T.Parallel(BM, cols):
                tile[r, c] = T.exp2((tile[r, c] - per_row[r]) * 1.4426950408889634)
            T.reduce_sum(tile, per_row, dim=1)
            for r, c in T.Parallel(BM, cols):
                tile[r, c] /= per_row[r]
            T.copy(tile, out[block * BM, 0])

    return main


@tilelang.jit
def matmul(M, N, K, dtype, BM, BN, BK, threads, stages):
    @T.prim_func
    def main(a: T.Tensor((M, K), dtype), b: T.Tensor((K, N), dtype), out: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(N, BN), T.ceildiv(M, BM), threads=threads) as (j, i):
            lhs = T.alloc_shared((BM, BK), dtype)
            rhs = T.alloc_shared((BK, BN), dtype)
            staged = T.alloc_shared((BM, BN), dtype)
            acc = T.alloc_fragment((BM, BN), "float32")
            T.use_swizzle(panel_size=8)
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(K, BK), num_stages=stages):
                T.copy(a[i * BM, k * BK], lhs)
                T.copy(b[k * BK, j * BN], rhs)
                T.gemm(lhs, rhs, acc)
            T.copy(acc, staged)
            T.copy(staged, out[i * BM, j * BN])

    return main


@tilelang.jit(pass_configs={tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def causal_attention(heads, length, D, dtype, BM, BN, threads, stages):
    shape = (1, heads, length, D)
    scale = D**-0.5 * 1.4426950408889634
    by_rows = T.GemmWarpPolicy.FullRow

    @T.prim_func
    def main(
        q: T.Tensor(shape, dtype), k: T.Tensor(shape, dtype), v: T.Tensor(shape, dtype), out: T.Tensor(shape, dtype)
    ):
        with T.Kernel(length // BM, heads, threads=threads) as (block, head):
            queries = T.alloc_shared((BM, D), dtype)
            keys = T.alloc_shared((BN, D), dtype)
            values = T.alloc_shared((BN, D), dtype)
            s = T.alloc_fragment((BM, BN), "float32")
            p = T.alloc_fragment((BM, BN), dtype)
            acc = T.alloc_fragment((BM, D), "float32")
            peak = T.alloc_fragment((BM,), "float32")
            shrink = T.alloc_fragment((BM,), "float32")
            added = T.alloc_fragment((BM,), "float32")
            total = T.alloc_fragment((BM,), "float32")
            T.copy(q[0, head, block * BM : (block + 1) * BM, :], queries)
            T.clear(acc)
            T.clear(total)
            T.fill(peak, -T.infinity("float32"))
            for step in T.Pipelined(T.ceildiv((block + 1) * BM, BN), num_stages=stages):
                T.copy(k[0, head, step * BN : (step + 1) * BN, :], keys)
                for m, n in T.Parallel(BM, BN):
                    s[m, n] = T.if_then_else(block * BM + m >= step * BN + n, 0, -T.infinity("float32"))
                T.gemm(queries, keys, s, transpose_B=True, policy=by_rows)
                T.copy(peak, shrink)
                T.reduce_max(s, peak, dim=1, clear=False)
                for m in T.Parallel(BM):
                    shrink[m] = T.exp2((shrink[m] - peak[m]) * scale)
                for m, n in T.Parallel(BM, BN):
                    s[m, n] = T.exp2(s[m, n] * scale - peak[m] * scale)
                T.reduce_sum(s, added, dim=1)
                for m in T.Parallel(BM):
                    total[m] = total[m] * shrink[m] + added[m]
                T.copy(s, p)
                for m, d in T.Parallel(BM, D):
                    acc[m, d] *= shrink[m]
                T.copy(v[0, head, step * BN : (step + 1) * BN, :], values)
                T.gemm(p, values, acc, policy=by_rows)
            for m, d in T.Parallel(BM, D):
                acc[m, d] /= total[m]
            T.copy(acc, out[0, head, block * BM : (block + 1) * BM, :])

    return main

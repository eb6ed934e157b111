//! The primitives of thread IR, each close to one PTX instruction.
//!
//! Operands and results are scalars. Narrow elements are packed into i32, the first in the low bits. Below, `g` is
//! the lane's number divided by 4 and `q` is the remainder. An op whose last operand is `enabled` does nothing in
//! threads where that is false. Shuffles, block barriers, matrix instructions, and the groups of cp.async and wgmma
//! must be reached by whole warps.

use serde::{Deserialize, Serialize};

use crate::op::attributes;
use crate::{Builder, Effect, Function, MemoryScope, OpKind, Scalar, Stage, Type, Value, Values};

attributes! {
    pub enum GpuOp {
        /// The i32 index of this thread in its block.
        ThreadId,
        /// The i32 number of blocks of a persistent launch.
        BlockCount,
        /// The launch's [`Handover`](crate::launch::Handover): a global pointer to its workspace, and its i32 iterations.
        Handover,
        /// An i32 zero, of whose bits the assembler knows none.
        OpaqueZero,
        /// (i32 low, i32 high, i32 bits): the low word of the two, moved down by `bits` modulo 32. `shf.r.wrap`
        FunnelShift,
        /// (i32 value, i32 lane operand): reads another lane's value.
        Shuffle(ShuffleMode),
        /// Orders the warp's earlier memory accesses before its later ones. `bar.warp.sync`
        SyncWarp,
        /// A bool that is true in one lane, always the same. `elect.sync`
        Elect,
        /// (i32 barrier, from 0 to 15): waits until `threads` have arrived. `Barrier` uses 0. `bar.sync`
        BarrierSync { threads: u32 },
        /// (i32 barrier): arrives without waiting. `bar.arrive`
        BarrierArrive { threads: u32 },
        /// Waits for every thread of both blocks of a pair. `barrier.cluster`
        PairSync,
        /// Changes the registers that each thread of this warpgroup has, from [`entry_registers`]. `setmaxnreg`
        SetRegisters { count: u32, increase: bool },
        /// Waits for the grids that this one depends on. `griddepcontrol.wait`
        GridWait,
        /// Lets the grids that depend on this one start. `griddepcontrol.launch_dependents`
        GridRelease,
        /// (global pointer, enabled): asks for this address in the L2 cache. `prefetch.global.L2`
        CachePrefetch,
        /// Orders this thread's earlier accesses before its later ones, for the threads of this scope. `fence.acq_rel`
        Fence(MemoryScope),
        /// (global pointer, i32 words × `words`, enabled): adds the floats in 1, 2 or 4 aligned words to memory, each
        /// as a relaxed atomic. `red.add`
        AddVector { elem: Scalar, words: u8, scope: MemoryScope },

        /// (A × 4, B × 2, accumulators × 4), giving the accumulators: `mma.sync` with M = 16, N = 8 and 32 bytes of K.
        ///
        /// With `p` elements to a register, A's register `r` holds row `g + 8 (r & 1)` from column `p (q + 4 (r >> 1))`,
        /// and B's register `r` holds column `g` from row `p (q + 4 r)`. Accumulator `i` is row `g + 8 (i >> 1)`, column
        /// `2 q + (i & 1)`; f16 accumulators are packed, so there are 2.
        ///
        /// For f64 it is (A, B, accumulators × 2), all f64, with M = N = 8 and K = 4: A is row `g`, column `q`; B is
        /// row `q`, column `g`; accumulator `i` is row `g`, column `2 q + i`.
        Mma(MatrixTypes),
        /// (shared pointer), giving `count` (1, 2 or 4) registers. Lane `8 j + r` points to the 16 aligned bytes of row
        /// `r` of the 8 × 8 matrix `j` of 16-bit elements. Register `j` gets row `g`, columns `2 q` and `2 q + 1`; with
        /// `transpose`, those rows of column `g`. `ldmatrix`
        LoadMatrix { count: u8, transpose: bool },
        /// (shared pointer, registers × `count`): the reverse of `LoadMatrix`. `stmatrix`
        StoreMatrix { count: u8, transpose: bool },

        /// (shared destination, global source, bool): starts to copy 4, 8 or 16 aligned bytes. Where the bool is
        /// false it writes zeros and reads nothing. `cp.async`
        CopyAsync { bytes: u32 },
        /// Makes a group of this thread's copies since the last one.
        CopyCommit,
        /// Waits for all of this thread's groups but the newest `pending`. Other threads need a barrier as well.
        CopyWait { pending: u32 },

        /// (A, i64 descriptor of B, bool, accumulators…), giving the accumulators: starts A × B with M = 64 and 32 bytes
        /// of K, added to the accumulators where the bool is true. All four warps of a warpgroup issue it.
        ///
        /// A is an i64 descriptor, or with `a_in_registers` 4 registers as for `Mma`, warp `w` holding rows from `16 w`.
        /// There are `n / 2` accumulators (`n / 4` packed for f16): each 4 are as for `Mma`, then come the next 8
        /// columns. A transposed operand is M- or N-major, which needs 16-bit elements. Until a `WgmmaWait` covers
        /// them, the results may only be yielded, passed through fences and waits, or be the next one's accumulators.
        Wgmma { types: MatrixTypes, n: u32, a_in_registers: bool, transpose_a: bool, transpose_b: bool },
        /// (values…), giving the same values. It must precede, in the same group, a `Wgmma` whose registers other ops
        /// have written; passing those through it keeps the writes above it.
        WgmmaFence,
        /// Makes a group of the warpgroup's `Wgmma`s since the last one.
        WgmmaCommit,
        /// (values…), giving the same values: waits for all groups but the newest `pending`.
        WgmmaWait { pending: u32 },
        /// Must come between an ordinary write of shared memory and a `Wgmma`, `TensorLoad` or `TensorStore` on it, and
        /// between an ordinary read and a `TensorLoad`; on either side of the barrier. `fence.proxy.async.shared::cta`
        ProxyFence,

        /// (mbarrier, enabled): makes the 8 aligned bytes at a shared pointer a barrier. Each of its phases ends after
        /// `count` arrivals, once the bytes that they expect have landed.
        MbarrierInit { count: u32 },
        /// Must come between `MbarrierInit` and the barrier that publishes it. `fence.mbarrier_init.release.cluster`
        MbarrierInitFence,
        /// (mbarrier, enabled): one arrival for each enabled thread.
        MbarrierArrive,
        /// (mbarrier, i32 block, enabled): as `MbarrierArrive`, on the same barrier in block 0 or 1 of the pair.
        MbarrierArriveAt,
        /// (mbarrier, i32 bytes, enabled): expects this many more bytes, and arrives. `mbarrier.arrive.expect_tx`
        MbarrierExpect,
        /// (mbarrier, i32 parity): waits while the current phase has this parity. The first phase has parity 0.
        MbarrierWait,
        /// (mbarrier, enabled): turns it back into memory.
        MbarrierInvalidate,

        /// A global pointer to this entry of the function's `needs.tensor_maps`.
        TensorMap(u32),
        /// (map, enabled) `prefetch.tensormap`
        TensorMapPrefetch,
        /// (map, shared destination, mbarrier, i32 coordinates × `rank`, enabled): starts to copy one tile, whose bytes
        /// then land on the mbarrier. Coordinates go innermost first. `cp.async.bulk.tensor`
        TensorLoad { rank: u8 },
        /// As `TensorLoad`, to the same place and mbarrier in both blocks of a pair. `.multicast::cluster`
        TensorLoadToPair { rank: u8 },
        /// (map, shared source, i32 coordinates × `rank`, enabled): starts to copy one tile out.
        TensorStore { rank: u8 },
        /// Makes a group of this thread's `TensorStore`s since the last one. Any threads may run it.
        BulkCommit,
        /// Waits until all of this thread's groups but the newest `pending` are done, or with `read` have read their
        /// source. Any threads may run it, and a block must do so before it ends.
        BulkWait { pending: u32, read: bool },
    }

    pub enum ShuffleMode {
        /// From this lane's number XOR the operand.
        Xor,
        /// From the lane with the operand's number, modulo 32.
        Index,
    }

    /// The elements of a matrix instruction. An `F32` input is tf32: its low 13 bits are ignored.
    pub struct MatrixTypes {
        pub a: Scalar,
        pub b: Scalar,
        pub accumulator: Scalar,
    }
}

/// The registers that each thread starts with, in a kernel that uses [`GpuOp::SetRegisters`]: enough for its last
/// warpgroup to have the lowest count that it sets and all others the highest, or else as many as there are.
pub fn entry_registers(f: &Function) -> u32 {
    const WARPGROUP: u32 = 128;
    let threads = if let Stage::Thread { threads } = f.stage { threads } else { 1 };
    let most = (65536 / threads).min(255) / 8 * 8;
    let counts = |wanted: bool| {
        f.ops_within(f.body).into_iter().filter_map(move |op| match f[op].kind {
            OpKind::Gpu(GpuOp::SetRegisters { count, increase }) if increase == wanted => Some(count.min(256)),
            _ => None,
        })
    };
    let (Some(lowest), Some(highest)) = (counts(false).min(), counts(true).max()) else { return most };
    let total = lowest * WARPGROUP + highest * threads.saturating_sub(WARPGROUP);
    total.div_ceil(threads).next_multiple_of(8).min(most)
}

impl MatrixTypes {
    /// The registers that hold this many accumulators of one thread.
    fn accumulators(self, count: u32) -> Vec<Scalar> {
        match self.accumulator {
            Scalar::F16 => vec![Scalar::I32; count as usize / 2],
            other => vec![other; count as usize],
        }
    }
}

impl GpuOp {
    pub fn effect(&self) -> Effect {
        match self {
            GpuOp::ThreadId | GpuOp::BlockCount | GpuOp::Handover | GpuOp::TensorMap(_) => Effect::Pure,
            // It stays in its branch.
            GpuOp::FunnelShift => Effect::Read,
            // Shared with a later accumulator, it would keep all of that one's registers from the start.
            GpuOp::OpaqueZero => Effect::Read,
            GpuOp::Shuffle(_) | GpuOp::Elect | GpuOp::Mma(_) | GpuOp::LoadMatrix { .. } => Effect::Read,
            _ => Effect::Write,
        }
    }

    /// The types of the operands and of the results, or `None` if the op gives back whatever it takes.
    pub fn signature(self) -> Option<(Vec<Scalar>, Vec<Scalar>)> {
        use GpuOp::*;
        use Scalar::{Bool, F64, I32, I64};
        let (global, shared) = (Scalar::PTR, Scalar::SHARED_PTR);
        let words = |count: u8| vec![I32; count.into()];
        Some(match self {
            WgmmaFence | WgmmaWait { .. } => return None,
            SyncWarp | SetRegisters { .. } | GridWait | GridRelease | CopyCommit | CopyWait { .. } => (vec![], vec![]),
            PairSync | WgmmaCommit | ProxyFence | MbarrierInitFence | BulkCommit | BulkWait { .. } => (vec![], vec![]),
            Fence(_) => (vec![], vec![]),
            AddVector { words: count, .. } => ([vec![global], words(count), vec![Bool]].concat(), vec![]),
            ThreadId | BlockCount | OpaqueZero => (vec![], words(1)),
            Handover => (vec![], vec![global, I32]),
            FunnelShift => (words(3), words(1)),
            Shuffle(_) => (words(2), words(1)),
            Elect => (vec![], vec![Bool]),
            BarrierSync { .. } | BarrierArrive { .. } => (words(1), vec![]),
            Mma(types) if types.a == F64 => (vec![F64; 4], vec![F64; 2]),
            Mma(types) => ([words(6), types.accumulators(4)].concat(), types.accumulators(4)),
            LoadMatrix { count, .. } => (vec![shared], words(count)),
            StoreMatrix { count, .. } => ([vec![shared], words(count)].concat(), vec![]),
            CopyAsync { .. } => (vec![shared, global, Bool], vec![]),
            Wgmma { types, n, a_in_registers, .. } => {
                let a = if a_in_registers { words(4) } else { vec![I64] };
                ([a, vec![I64, Bool], types.accumulators(n / 2)].concat(), types.accumulators(n / 2))
            }
            MbarrierInit { .. } | MbarrierArrive | MbarrierInvalidate => (vec![shared, Bool], vec![]),
            MbarrierArriveAt | MbarrierExpect => (vec![shared, I32, Bool], vec![]),
            MbarrierWait => (vec![shared, I32], vec![]),
            TensorMap(_) => (vec![], vec![global]),
            CachePrefetch | TensorMapPrefetch => (vec![global, Bool], vec![]),
            TensorLoad { rank } | TensorLoadToPair { rank } => {
                ([vec![global, shared, shared], words(rank), vec![Bool]].concat(), vec![])
            }
            TensorStore { rank } => ([vec![global, shared], words(rank), vec![Bool]].concat(), vec![]),
        })
    }
}

impl Builder {
    /// A primitive, with the results that it should have.
    pub fn gpu(&mut self, op: GpuOp, operands: &[Value]) -> Values {
        let types = match op.signature() {
            Some((_, results)) => results.into_iter().map(Type::from).collect(),
            None => self.types(operands),
        };
        self.emit(OpKind::Gpu(op), operands, &types, &[])
    }
}

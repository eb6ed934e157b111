//! Sends each primitive to its model.

use kernelc_ir::{GpuOp, ShuffleMode};

use super::clock::Queue;
use super::copies::{MAP_BYTES, MAPS};
use super::{Issue, Simulator, matrix, wgmma};
use crate::compile::WARP;

impl<'a> Simulator<'a> {
    pub(super) fn primitive(&mut self, op: GpuOp, issue: Issue<'a>) -> Result<(), String> {
        use GpuOp::*;
        if needs_whole_warp(op) {
            issue.require_whole_warp()?;
        }
        let warp = &mut self.warps[issue.warp];
        let give =
            |value: &dyn Fn(usize) -> u64| issue.result(0).iter().zip(0..).for_each(|(to, at)| to.set(value(at)));
        match op {
            BlockCount => give(&|_| self.launch.blocks()[0].into()),
            Handover => {
                issue.call.results.iter().zip(self.handover).for_each(|(to, bits)| to.slot.fill(issue.registers, bits))
            }
            ThreadId => give(&|lane| (issue.warp % self.block_warps * WARP + lane) as u64),
            OpaqueZero => give(&|_| 0),
            FunnelShift => give(&|lane| {
                let [low, high, bits] = [0, 1, 2].map(|index| issue.operand(index)[lane].get());
                (high << 32 | low) >> (bits % 32) & u64::from(u32::MAX)
            }),
            Elect => give(&|lane| (lane == 0).into()),
            TensorMap(index) => give(&|_| MAPS + MAP_BYTES * u64::from(index)),
            Shuffle(mode) => {
                self.statistics.shuffles += 1;
                shuffle(issue, mode);
            }
            SyncWarp => warp.clock.sync_lanes(),
            PairSync => self.pair_barrier(issue)?,
            BarrierSync { threads } => self.named_barrier(issue, threads, true)?,
            BarrierArrive { threads } => self.named_barrier(issue, threads, false)?,
            SetRegisters { count, increase } => {
                if count != warp.registers && increase != (count > warp.registers) {
                    return Err(format!("this goes the wrong way, from {} registers to {count}", warp.registers));
                }
                warp.registers = count;
            }
            GridWait | GridRelease | CachePrefetch | TensorMapPrefetch | Fence(_) => {}
            AddVector { elem, words, .. } => self.add_vector(issue, elem, words.into())?,

            Mma(types) => {
                self.statistics.matrix_ops += 1;
                matrix::mma(issue, types);
            }
            LoadMatrix { count, transpose } => self.load_matrix(issue, count.into(), transpose)?,
            StoreMatrix { count, transpose } => self.store_matrix(issue, count.into(), transpose)?,
            Wgmma { .. } => self.wgmma(issue)?,
            WgmmaFence => {
                warp.matrix.fenced = true;
                wgmma::pass_through(issue, 0);
            }
            WgmmaCommit => (warp.matrix.committed, warp.matrix.fenced) = (warp.matrix.committed + 1, false),
            WgmmaWait { pending } => self.wgmma_wait(issue, pending),

            CopyAsync { bytes } => self.copy_async(issue, bytes as usize)?,
            CopyCommit => warp.committed_copies += 1,
            CopyWait { pending } => {
                warp.clock.own.raise(Queue::Copies.of(issue.warp), warp.committed_copies.saturating_sub(pending));
            }
            ProxyFence => {
                warp.clock.fence(issue.active == u32::MAX);
                self.fence_mbarrier_inits(issue.warp);
            }
            TensorLoad { .. } => self.tensor_load(issue, self.block_of(issue.warp))?,
            TensorLoadToPair { .. } => (0..2).try_for_each(|block| self.tensor_load(issue, block))?,
            TensorStore { .. } => self.tensor_store(issue)?,
            BulkCommit => self.bulk_commit(issue),
            BulkWait { pending, .. } => self.bulk_wait(issue, pending),

            MbarrierInit { count } => self.init_mbarrier(issue, count)?,
            MbarrierInitFence => self.fence_mbarrier_inits(issue.warp),
            MbarrierArrive | MbarrierArriveAt | MbarrierExpect => self.arrive_at_mbarrier(issue, op)?,
            MbarrierWait => self.wait_for_mbarrier(issue)?,
            MbarrierInvalidate => self.invalidate_mbarrier(issue)?,
        }
        Ok(())
    }
}

/// The `.aligned` instructions; and cp.async's groups, which are counted for the warp as a whole.
fn needs_whole_warp(op: GpuOp) -> bool {
    use GpuOp::*;
    matches!(op, Shuffle(_) | SyncWarp | Elect | SetRegisters { .. } | CopyCommit | CopyWait { .. })
        || matches!(op, Mma(_) | LoadMatrix { .. } | StoreMatrix { .. })
        || matches!(op, Wgmma { .. } | WgmmaFence | WgmmaCommit | WgmmaWait { .. })
}

fn shuffle(issue: Issue, mode: ShuffleMode) {
    let (values, operands) = (issue.operand(0), issue.operand(1));
    for (lane, (to, operand)) in issue.result(0).iter().zip(operands).enumerate() {
        let source = match mode {
            ShuffleMode::Xor => lane ^ operand.get() as usize,
            ShuffleMode::Index => operand.get() as usize,
        };
        to.set(values[source % WARP].get());
    }
}

//! The branches and loops around a `wgmma`. They hide from the assembler whether it runs.
//!
//! ptxas ties accumulators to the instruction before it looks for dead code. If it then finds the instruction
//! unreachable, it also drops the copies that gave them their first values, though other paths read those.

use kernelc_ir::{Block, Function, GpuOp, Op, OpData, OpKind};
use rustc_hash::FxHashMap;

use super::Gpu;
use super::inline_asm::Statement;
use crate::llvm::{Opcode, Val};

/// Shared memory is smaller than 256 KiB, so the bits of its size from this one on are clear.
const FIRST_CLEAR_BIT: u32 = 18;

/// How deep each branch or loop around a `wgmma` lies, by its first region.
pub(super) struct Guards(FxHashMap<Block, u32>);

impl Guards {
    pub fn of(function: &Function) -> Guards {
        let mut guards = Guards(FxHashMap::default());
        guards.collect(function, function.body, 0);
        guards
    }

    /// Says whether `block` holds a `wgmma`.
    fn collect(&mut self, function: &Function, block: Block, depth: u32) -> bool {
        let mut found = false;
        for op in function[block].ops.iter().map(|&op| &function[op]) {
            found |= matches!(op.kind, OpKind::Gpu(GpuOp::Wgmma { .. }));
            for &region in &op.regions {
                if self.collect(function, region, depth + 1) {
                    self.0.insert(op.regions[0], depth);
                    found = true;
                }
            }
        }
        found
    }
}

impl Gpu<'_> {
    /// The same condition or trip count, which the assembler cannot predict if `op` holds a `wgmma`.
    pub(super) fn hide_guard(&self, op: &OpData, guard: Val) -> Val {
        let always_runs = matches!(op.kind, OpKind::For(_)) && guard.is_constant() && !guard.is_zero();
        let Some(depth) = self.guards.0.get(&op.regions[0]).filter(|_| !always_runs) else { return guard };
        // Each level has a bit of its own, or one guard would still tell what the next one is.
        let (ll, bit) = (self.ll, FIRST_CLEAR_BIT + depth % (32 - FIRST_CLEAR_BIT));
        let text = format!("{{ .reg .b32 size; mov.u32 size, %dynamic_smem_size; bfe.s32 $0, size, {bit}, 1; }}");
        let zero = ll.asm(&text, "=r", &[ll.int(32)], &[], true)[0];
        ll.op(Opcode::LLVMXor, guard, ll.resize(zero, guard.ty().bits(), true))
    }

    /// Builds a wait, if the loop's iterations end with a `wgmma` running. One follows the loop anyway, but ptxas may copy
    /// accumulators before it, where the path without iterations joins, and then runs no `wgmma` in the background.
    pub(super) fn wait_on_leaving(&self, op: &OpData) -> Option<impl FnOnce() + use<'_>> {
        let leaves_running = |&op: &Op| match self.function[op].kind {
            OpKind::Gpu(GpuOp::WgmmaCommit) => Some(true),
            OpKind::Gpu(GpuOp::WgmmaWait { pending }) => Some(pending > 0),
            _ => None,
        };
        let is_running = self.function[op.regions[0]].ops.iter().rev().find_map(leaves_running)?;
        is_running.then_some(|| _ = Statement::new(self).finish("wgmma.wait_group.sync.aligned 0;"))
    }
}

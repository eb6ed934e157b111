//! Keeps very long kernels from the two things on which LLVM and ptxas spend more than linear time: long basic blocks,
//! and values with many users.

use kernelc_ir::{Block, Diagnostic, GpuOp, OpKind};

use super::Gpu;
use crate::translate::Translator;

/// Several times what the largest tiles give without unrolling, so that ordinary kernels are scheduled whole.
const LONG_BLOCK_OPS: usize = 10_000;
const PIECE_OPS: usize = 400;
const MOST_USERS: usize = 256;

impl Gpu<'_> {
    /// LLVM's coalescer visits all of a value's users once for each that is inline assembly. ptxas removes the copies.
    pub(super) fn copy_popular_values(&self) {
        self.ll.share_out_users(self.kernel, MOST_USERS, |value| {
            let name = match value.ty().bits() {
                1 => "mov.pred",
                32 => "mov.b32",
                64 => "mov.b64",
                _ => return None,
            };
            Some(self.instruction(name, value.ty(), &[value]))
        });
    }
}

pub(super) fn translate_in_pieces(translator: &mut Translator<Gpu>, block: Block) -> Result<(), Diagnostic> {
    let (ll, function) = (translator.ll, translator.function);
    let ops = &function[block].ops;
    if ops.len() < LONG_BLOCK_OPS {
        return translator.ops(ops);
    }
    let (mut start, mut multiplies) = (0, false);
    for (index, &op) in ops.iter().enumerate() {
        // A new block could copy registers that a `wgmma` is still writing.
        if index - start >= PIECE_OPS && !multiplies {
            translator.ops(&ops[std::mem::replace(&mut start, index)..index])?;
            // ptxas joins blocks again unless a branch parts them. No kernel has this much shared memory.
            let test = format!("mov.u32 size, %dynamic_smem_size; setp.eq.u32 never, size, {};", !(index as u32));
            ll.asm(&format!("{{ .reg .b32 size; .reg .pred never; {test} @never trap; }}"), "", &[], &[], false);
            let next = ll.label();
            ll.jump(next);
            ll.enter(next);
        }
        match function[op].kind {
            OpKind::Gpu(GpuOp::WgmmaFence) => multiplies = true,
            OpKind::Gpu(GpuOp::WgmmaWait { pending: 0 }) => multiplies = false,
            _ => {}
        }
    }
    translator.ops(&ops[start..])
}

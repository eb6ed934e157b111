//! Cuts very long straight-line code into basic blocks, on each of which LLVM and ptxas spend more than linear time.

use kernelc_ir::{Block, Diagnostic, GpuOp, OpKind};

use super::Gpu;
use crate::translate::Translator;

/// Several times what the largest tiles give without unrolling, so that ordinary kernels are scheduled whole.
const LONG_BLOCK_OPS: usize = 10_000;
const PIECE_OPS: usize = 400;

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

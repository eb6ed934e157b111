//! Computes `a × b` as the transpose of `bᵀ × aᵀ` where only `b` has to pass through registers, as dequantised weights
//! do. `wgmma` takes its first operand from there, but its second only from shared memory.
//!
//! It is always legal, and keeps the order of every sum. It pays in a loop, where the swapped dot is a `wgmma` and no
//! dot feeds another.

use kernelc_ir::{Function, Op, OpKind, Values, rewrite_ops};

use super::Instruction;
use super::plan::{WARPGROUP_BITS, passes_through_registers, wgmma_shortfall};
use crate::flow::is_loop;
use crate::gpu::schedule::Context;

/// The function with such dots swapped, if it has any.
pub(in crate::gpu) fn swap_operands(context: Context) -> Option<Function> {
    let Context { f, analysis, nesting, dots, thread_bits, .. } = context;
    let is_worthwhile = |op: Op| {
        let Some(plan) = dots.get(&op).filter(|plan| plan.instruction != Instruction::Fma) else { return false };
        let (shape, [a, b]) = (f.shape(f[op].results[0]), &plan.operands);
        let in_registers =
            [a, b].map(|side| passes_through_registers(f, analysis, nesting, op, side.value, side.depth_axis));
        // Each warpgroup then has rows of its own, and so its own part of `b`.
        let is_wgmma = shape.rank() == 2
            && wgmma_shortfall(context, shape.permuted(&[1, 0]), a.shape[1], plan.types.a).is_none()
            && shape[1] >> (thread_bits - WARPGROUP_BITS) >= 64;
        in_registers == [false, true]
            && is_wgmma
            && nesting.enclosing(nesting.block_of(op)).any(|around| is_loop(&f[around].kind))
            && dots.values().all(|other| !other.after.contains(&op))
    };
    dots.keys().find(|&&op| is_worthwhile(op))?;
    Some(rewrite_ops(f, |b, op, operands| {
        (matches!(f[op].kind, OpKind::Dot { .. }) && is_worthwhile(op)).then_some(())?;
        let swapped = [1, 0, 2].map(|index| b.transpose(operands[index], &[1, 0]));
        let product = b.op(f[op].kind.clone(), &swapped, b.ty(swapped[2]));
        Some(Values::from_slice(&[b.transpose(product, &[1, 0])]))
    }))
}

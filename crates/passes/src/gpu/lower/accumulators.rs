//! Hides from the assembler what it knows of the bits that a `wgmma` of floats starts from.
//!
//! ptxas carries such knowledge across the instruction: after a start from a constant or a widened `bf16`, it folds
//! integer ops on the result's bits as if nothing had been added. The results of arithmetic have no known bits.

use kernelc_ir::{BinaryOp, CastOp, Function, GpuOp, OpKind, Scalar, Value};
use rustc_hash::FxHashSet;

use super::Lowering;
use crate::gpu::dots::Instruction;
use crate::gpu::emit::Registers;
use crate::gpu::schedule::Context;
use crate::gpu::views::View;

/// The variables of loops and the results of branches that reach such a dot's accumulator unchanged.
pub(super) fn accumulating_sinks(Context { f, nesting, dots, .. }: Context) -> FxHashSet<Value> {
    let in_groups = dots.iter().filter(|(_, plan)| plan.instruction == Instruction::Wgmma);
    let mut pending: Vec<Value> = in_groups.map(|(&dot, _)| f[dot].operands[2]).collect();
    let mut sinks = FxHashSet::default();
    while let Some(value) = pending.pop() {
        let source = View::of(f, value).source;
        if let Some(channel) = nesting.channel_into(f, source).filter(|_| !sinks.contains(&source)) {
            sinks.extend(channel.sinks);
            pending.extend(channel.sources);
        }
    }
    sinks
}

fn has_unknown_bits(f: &Function, value: Value) -> bool {
    use BinaryOp::*;
    f.producer(value).is_some_and(|op| match op.kind {
        // A product with one, say, may be folded away.
        OpKind::Binary(FAdd | FSub | FMul) => op.operands.iter().all(|&operand| f.constant(operand).is_none()),
        ref kind => matches!(kind, OpKind::Dot { .. }),
    })
}

impl Lowering<'_> {
    /// The registers of `value`, fit to start from.
    pub(super) fn hide_bits(&mut self, value: Value, tile: Registers) -> Registers {
        let source = View::of(self.f, value).source;
        let is_computed = has_unknown_bits(self.f, source) && !self.analysis.recomputable(source);
        if tile.elem != Scalar::F32 || is_computed || self.accumulating.contains(&source) {
            return tile;
        }
        let zero = self.out.gpu(GpuOp::OpaqueZero, &[])[0];
        tile.map(tile.elem, |_, sum| {
            let bits = self.out.cast(CastOp::Bitcast, sum, Scalar::I32);
            let bits = self.out.binary(BinaryOp::Xor, zero, bits);
            self.out.cast(CastOp::Bitcast, bits, Scalar::F32)
        })
    }
}

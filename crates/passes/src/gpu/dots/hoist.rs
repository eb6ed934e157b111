//! Starts a dot beside the one before it, so that the tensor cores work on it during the elementwise ops between them.
//! The backward pass of attention has such a pair: the scores, and the gradient of the weights.
//!
//! Legal where: the dot needs nothing of the ops that it passes but loads and pure ops without regions, and none of
//! those ops writes or loops. It pays where both dots are `wgmma`, it starts from zero and its operands are in shared
//! memory; the caller checks that the tiles still fit in registers.

use kernelc_ir::{Effect, Function, Op, OpKind, Value};
use rustc_hash::FxHashSet;

use super::Instruction;
use crate::gpu::schedule::Context;
use crate::gpu::views::View;

/// The function with its dots moved up, if any can be.
pub(in crate::gpu) fn hoist_dots(Context { f, nesting, dots, analysis, .. }: Context) -> Option<Function> {
    let is_wgmma = |op: &Op| dots.get(op).is_some_and(|plan| plan.instruction == Instruction::Wgmma);
    let starts_afresh = |&op: &Op| is_wgmma(&op) && f.constant(f[op].operands[2]) == Some(0);
    let mut moved: Option<Function> = None;
    for dot in f.ops_within(f.body).into_iter().filter(starts_afresh) {
        let block = nesting.block_of(dot);
        let mut ops = moved.as_ref().unwrap_or(f)[block].ops.clone();
        let end = ops.iter().position(|&op| op == dot).expect("it is in its block");
        let Some(start) = ops[..end].iter().rposition(starts_afresh) else { continue };

        let (mut needed, mut with_it): (FxHashSet<Value>, _) = (f[dot].operands.iter().copied().collect(), vec![dot]);
        for &op in ops[start..end].iter().rev() {
            if f[op].results.iter().any(|result| needed.contains(result)) {
                needed.extend(&f[op].operands);
                with_it.insert(0, op);
            }
        }
        let only_fetches = |&op: &Op| {
            let result = f[op].results[0];
            let is_view = View::step(f, result).is_some();
            op == dot
                || f[op].regions.is_empty()
                    && (matches!(f[op].kind, OpKind::Load(_)) || is_view || analysis.recomputable(result))
        };
        let may_pass = |&op: &Op| f.effect(op) < Effect::Write && !matches!(f[op].kind, OpKind::If | OpKind::For(_));
        let passed: Vec<Op> = ops[start + 1..end].iter().copied().filter(|op| !with_it.contains(op)).collect();
        let hides_work =
            passed.iter().any(|&op| f[op].kind.is_elementwise() && !analysis.recomputable(f[op].results[0]));
        if hides_work && with_it.iter().all(only_fetches) && ops[start..end].iter().all(may_pass) {
            ops.splice(start + 1..=end, with_it.into_iter().chain(passed));
            moved.get_or_insert_with(|| f.clone())[block].ops = ops;
        }
    }
    moved
}

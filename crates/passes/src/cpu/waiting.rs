//! Finds the loops that may be waiting for another program, and has them pause, so that the runtime can start the
//! programs that no thread has reached. A GPU runs thousands at once, and kernels rely on that for grid-wide barriers.
//!
//! Such a loop is a `While` that polls memory and can go round without storing to it. One that always stores is
//! working, as when it takes tiles from a queue, and more threads would only slow it.

use kernelc_ir::{BinaryOp, Block, CompareOp, Function, Op, OpKind, Scalar, Value};
use rustc_hash::FxHashSet;

use super::lowering::Lowering;

/// A loop pauses once in 2^this iterations, which an uncontended lock or compare-and-swap does not reach.
const SPIN_BITS: i64 = 6;

pub(super) fn waiting_loops(f: &Function) -> FxHashSet<Op> {
    let uses = f.use_counts();
    let is_global = |op: Op| f[op].operands.first().is_some_and(|&first| f.elem(first) == Scalar::PTR);
    let polls = |op: Op| f.polls(op, |result| uses[result] > 0);
    let stores = |op: Op| matches!(f[op].kind, OpKind::Store(_) | OpKind::Atomic { .. }) && is_global(op) && !polls(op);
    let waits = |&op: &Op| {
        let regions = &f[op].regions;
        f[op].kind == OpKind::While
            && regions.iter().flat_map(|&region| f.ops_within(region)).any(polls)
            && !regions.iter().any(|&region| any_outside_branches(f, region, &stores))
    };
    f.ops_within(f.body).into_iter().filter(waits).collect()
}

fn any_outside_branches(f: &Function, block: Block, test: &impl Fn(Op) -> bool) -> bool {
    f[block].ops.iter().any(|&op| match f[op].kind {
        OpKind::For(_) => any_outside_branches(f, f[op].regions[0], test),
        _ => test(op),
    })
}

impl Lowering<'_> {
    /// Counts one more iteration of a waiting loop, which pauses now and then.
    pub fn count_spin(&mut self, spins: Value) -> Value {
        let spins = self.b.binary_imm(BinaryOp::Add, spins, 1);
        let since_pause = self.b.binary_imm(BinaryOp::And, spins, (1 << SPIN_BITS) - 1);
        let none = self.b.int(Scalar::I64, 0);
        let is_due = self.b.compare(CompareOp::Eq, since_pause, none);
        self.when(is_due, &mut |this| {
            let pauses = this.b.binary_imm(BinaryOp::ShrU, spins, SPIN_BITS);
            this.b.effect(OpKind::Pause, &[pauses]);
        });
        spins
    }
}

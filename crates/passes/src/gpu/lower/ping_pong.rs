//! Makes two warpgroups take turns at issuing their dots, so that one's elementwise work runs under the other's dots.
//!
//! Each waits on a named barrier of its own before a loop's first dot, and arrives on the other's after the second.
//! Legal where nothing between the two dots can need a barrier of both warpgroups.

use kernelc_ir::{BinaryOp, CompareOp, Effect, GpuOp, Op, OpKind, Value};

use super::Lowering;
use crate::gpu::dots::Instruction;
use crate::gpu::views::View;

/// Barrier 0 is the consumers', and 1 everyone's.
const FIRST_BARRIER: i64 = 2;
const THREADS: u32 = 256;

impl Lowering<'_> {
    /// The two dots of `around` that make up a turn, if it has them.
    pub(super) fn turn_of(&self, around: Op) -> Option<[Op; 2]> {
        let (f, body) = (self.f, &self.f[self.f[around].regions[0]]);
        let start = body.ops.iter().position(|op| self.dots.contains_key(op))?;
        let end = start + 1 + body.ops[start + 1..].iter().position(|op| self.dots.contains_key(op))?;
        let (dots, plan) = ([body.ops[start], body.ops[end]], &self.dots[&body.ops[end]]);

        let is_free = |&op: &Op| match f[op].results.first() {
            Some(result) if self.schedule.staged.contains_key(result) => self.ring_of(*result).is_some(),
            Some(&result) if f[op].regions.is_empty() && f[op].kind.effect() == Effect::Pure => {
                let from_scalars = f[op].operands.iter().all(|&operand| self.analysis.recomputable(operand));
                from_scalars && self.analysis.recomputable(result) || View::step(f, result).is_some()
            }
            _ => false,
        };
        let is_ready = |value: Value, layout| body.params.contains(&value) && self.layouts.of_value(value) == layout;
        let [weights, values] = &plan.operands;
        let ready = weights.in_registers
            && is_ready(weights.value, &weights.layout)
            && is_ready(f[dots[1]].operands[2], &plan.layout)
            && self.ring_of(View::of(f, values.value).source).is_some()
            && self.is_read_in_place(dots[1], 1);
        let run_on =
            dots.iter().all(|&dot| self.dots[&dot].instruction == Instruction::Wgmma && self.can_stay_in_flight(dot));
        // Refilling a `cp.async` pipeline takes a barrier, wherever in the body its slot comes free.
        let alone = !self.schedule.pipelines.contains_key(&around)
            && f.ops_within(f[around].regions[0]).into_iter().all(|op| !matches!(f[op].kind, OpKind::For(_)));
        let applies = self.schedule.ping_pong && 1 << self.out.thread_bits == THREADS;
        (applies && ready && run_on && alone && body.ops[start + 1..end].iter().all(is_free)).then_some(dots)
    }

    /// Gives the first warpgroup the first turn.
    pub(super) fn start_turns(&mut self) {
        let group = self.warpgroup();
        let (is_second, first) = (self.out.compare_imm(CompareOp::Ne, group, 0), self.out.i32(FIRST_BARRIER as i32));
        self.out.when(is_second, |b| _ = b.gpu(GpuOp::BarrierArrive { threads: THREADS }, &[first]));
    }

    /// Each warpgroup takes one empty turn. The second's keeps it from starting another loop's turns while the first
    /// has yet to take its last: two arrivals of one warpgroup would open the barrier without the other.
    pub(super) fn end_turns(&mut self) {
        let group = self.warpgroup();
        let own = self.out.binary_imm(BinaryOp::Add, group, FIRST_BARRIER);
        self.out.gpu(GpuOp::BarrierSync { threads: THREADS }, &[own]);
        let is_first = self.out.compare_imm(CompareOp::Eq, group, 0);
        let second = self.out.i32(FIRST_BARRIER as i32 + 1);
        self.out.when(is_first, |b| _ = b.gpu(GpuOp::BarrierArrive { threads: THREADS }, &[second]));
    }

    pub(super) fn await_turn(&mut self, dot: Op) {
        if self.turn.is_some_and(|[first, _]| first == dot) {
            let group = self.warpgroup();
            let own = self.out.binary_imm(BinaryOp::Add, group, FIRST_BARRIER);
            self.out.gpu(GpuOp::BarrierSync { threads: THREADS }, &[own]);
        }
    }

    pub(super) fn pass_turn(&mut self, dot: Op) {
        if self.turn.is_some_and(|[_, second]| second == dot) {
            let (group, last) = (self.warpgroup(), self.out.i32(FIRST_BARRIER as i32 + 1));
            let other = self.out.sub(last, group);
            self.out.gpu(GpuOp::BarrierArrive { threads: THREADS }, &[other]);
        }
    }

    fn warpgroup(&mut self) -> Value {
        let warp = self.out.uniform_warp();
        self.out.binary_imm(BinaryOp::ShrU, warp, 2)
    }
}

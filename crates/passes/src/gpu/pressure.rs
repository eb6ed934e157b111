//! Estimates the registers that a thread's tiles take, before there are layouts.
//!
//! It counts only at dots, reductions, scans and the ends of loops. Between those the assembler finishes one element
//! before it starts the next, so that intermediate tiles never exist.

use kernelc_ir::{Block, OpKind, Value};
use rustc_hash::FxHashSet;

use super::dots::Instruction;
use super::schedule::Context;
use super::views::View;
use crate::flow::is_loop;

pub(super) const REGISTER_FILE: u32 = 1 << 16;
const THREAD_REGISTERS: u32 = 256;

/// What a thread of a block with these `thread_bits` can spend on tiles, with enough left for the rest.
pub(super) fn registers_for_tiles(thread_bits: u32) -> u32 {
    (REGISTER_FILE >> thread_bits).min(THREAD_REGISTERS) * 25 / 32
}

pub(super) fn peak_registers(context: Context) -> u32 {
    let mut walk = Walk { context, live: FxHashSet::default(), bytes: 0, peak: 0 };
    walk.block(context.f.body);
    ((walk.peak / 4) >> context.thread_bits) as u32
}

/// Goes through the function backwards.
struct Walk<'a> {
    context: Context<'a>,
    live: FxHashSet<Value>,
    bytes: u64,
    peak: u64,
}

impl Walk<'_> {
    fn block(&mut self, block: Block) {
        let f = self.context.f;
        f[block].yields.iter().for_each(|&value| self.needs(value));
        for &op in f[block].ops.iter().rev() {
            let data = &f[op];
            if let Some(plan) = self.context.dots.get(&op) {
                let held = plan.operands.iter().filter(|operand| operand.in_registers);
                held.for_each(|operand| self.needs(operand.value));
                self.peak = self.peak.max(self.bytes);
            }
            data.results.iter().for_each(|&value| self.defines(value));
            for &region in &data.regions {
                self.block(region);
                if is_loop(&data.kind) {
                    self.peak = self.peak.max(self.bytes);
                }
                f[region].params.iter().for_each(|&value| self.defines(value));
            }
            match data.kind {
                OpKind::Dot { .. } if self.context.dots[&op].instruction != Instruction::Fma => {
                    self.needs(data.operands[2])
                }
                _ if data.results.first().is_some_and(|&result| View::step(f, result).is_some()) => {}
                OpKind::Reduce { .. } => {
                    self.peak = self.peak.max(self.bytes);
                    data.operands.iter().for_each(|&value| self.needs(value));
                }
                _ => data.operands.iter().for_each(|&value| self.needs(value)),
            }
            if let OpKind::Scan { .. } = data.kind {
                self.peak = self.peak.max(self.bytes);
            }
        }
    }

    fn needs(&mut self, value: Value) {
        let Context { f, analysis, .. } = self.context;
        if !analysis.recomputable(value) {
            let source = View::of(f, value).source;
            self.bytes += if self.live.insert(source) { f.ty(source).bytes() } else { 0 };
        }
    }

    fn defines(&mut self, value: Value) {
        self.bytes -= if self.live.remove(&value) { self.context.f.ty(value).bytes() } else { 0 };
    }
}

//! The address analysis: ranges, divisibility and strides of every integer, pointer and mask of tile IR.
//!
//! It makes one assumption. Widening an i32 keeps its strides, so an access is undefined if its 32-bit offsets wrap
//! around between two elements of one tile. No value but an address depends on that.

mod facts;
pub(crate) mod formulas;
pub(crate) mod masks;
pub(crate) mod polynomial;
mod transfer;

use cranelift_entity::{EntitySet, SecondaryMap};
pub use facts::{AxisFacts, Facts, WHOLE, divisor_of};
use kernelc_ir::{BinaryOp, Block, CompareOp, Function, Interval, Op, OpKind, Value};
use rustc_hash::FxHashMap;

use crate::flow;

/// The difference between neighbours along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// In bytes for pointers.
    Const(i64),
    /// The same in the whole tile, but known only at run time.
    Uniform,
    Unknown,
}

pub struct Analysis {
    facts: SecondaryMap<Value, Option<Facts>>,
    recomputable: EntitySet<Value>,
    /// Bounds that `Assume` ops promise.
    promised: FxHashMap<Value, Interval>,
}

impl Analysis {
    pub fn of(f: &Function) -> Analysis {
        let mut analysis =
            Analysis { facts: SecondaryMap::new(), recomputable: EntitySet::new(), promised: FxHashMap::default() };
        analysis.collect_promises(f, f.body);
        for (param, &value) in f.params.iter().zip(f.param_values()) {
            let divisor = divisor_of(param.divisor.max(1).into());
            analysis.record(
                f,
                value,
                Facts::new(f.shape(value), Interval::full(f.elem(value)), divisor, |_| unreachable!()),
            );
        }
        analysis.visit(f, f.body);
        analysis
    }

    pub fn facts(&self, value: Value) -> &Facts {
        self.facts[value].as_ref().expect("the value is in the analysed function")
    }

    pub fn range(&self, value: Value) -> Interval {
        self.facts(value).range
    }

    pub fn step(&self, value: Value, axis: usize) -> Step {
        match self.facts(value).axes[axis] {
            AxisFacts { run: WHOLE, stride, .. } => Step::Const(stride),
            AxisFacts { affine: true, .. } => Step::Uniform,
            _ => Step::Unknown,
        }
    }

    /// The length of the aligned runs along `axis` in which `value` goes up by `stride`.
    pub fn run_with_stride(&self, value: Value, axis: usize, stride: i64) -> u32 {
        let facts = self.facts(value).axes[axis];
        if facts.stride == stride { facts.run } else { 1 }
    }

    /// The most elements of `bytes` each along `axis` that are consecutive; aligned as a whole; and under one mask bit.
    pub fn vector_limits(&self, pointers: Value, mask: Value, axis: usize, bytes: u32) -> [u32; 3] {
        let aligned = self.facts(pointers).axes[axis].start / bytes;
        let masked_together = self.facts(mask).axes[axis].constancy();
        [self.run_with_stride(pointers, axis, bytes.into()), aligned.max(1), masked_together]
    }

    /// Whether the tile `value` is a cheap, pure function of each element's coordinates and of scalars. Scalars count too.
    pub fn recomputable(&self, value: Value) -> bool {
        self.recomputable.contains(value)
    }

    /// An `Assume` bounds a value only where both are in one block, so that it runs whenever the value is computed.
    fn collect_promises(&mut self, f: &Function, block: Block) {
        let ops = &f[block].ops;
        let mut conditions: Vec<Value> =
            ops.iter().filter(|&&op| f[op].kind == OpKind::Assume).map(|&op| f[op].operands[0]).collect();
        let is_local = |value| f[block].params.contains(&value) || ops.iter().any(|&op| f[op].results.contains(&value));
        while let Some(condition) = conditions.pop() {
            let Some(test) = f.producer(condition) else { continue };
            let margin = match test.kind {
                OpKind::Binary(BinaryOp::And) => {
                    conditions.extend(&test.operands);
                    continue;
                }
                OpKind::Compare(CompareOp::LtS) => 1,
                OpKind::Compare(CompareOp::LeS) => 0,
                _ => continue,
            };
            let (lower, upper) = (test.operands[0], test.operands[1]);
            let full = Interval::full(f.elem(lower));
            let (value, bounds) = match (f.signed_constant(lower), f.signed_constant(upper)) {
                (Some(low), None) => (upper, Interval { low: low.saturating_add(margin), ..full }),
                (None, Some(high)) => (lower, Interval { high: high.saturating_sub(margin), ..full }),
                _ => continue,
            };
            if is_local(value) {
                let known = self.promised.entry(value).or_insert(full);
                *known = narrowed(*known, bounds);
            }
        }
        for &region in ops.iter().flat_map(|&op| &f[op].regions) {
            self.collect_promises(f, region);
        }
    }

    fn record(&mut self, f: &Function, value: Value, mut facts: Facts) {
        // A narrow integer wraps at this multiple, so no aligned run may seem to reach across it.
        let largest = divisor_of(Interval::full(f.elem(value)).low);
        facts.divisor = facts.divisor.min(largest);
        facts.axes.iter_mut().for_each(|axis| axis.start = axis.start.min(largest));
        if let Some(&bounds) = self.promised.get(&value) {
            facts.range = narrowed(facts.range, bounds);
        }
        self.facts[value] = Some(facts);
    }

    fn visit(&mut self, f: &Function, block: Block) {
        for &param in f[block].params.iter().filter(|&&param| f.ty(param).is_scalar()) {
            self.recomputable.insert(param);
        }
        for &op in &f[block].ops {
            let data = &f[op];
            match data.kind {
                OpKind::For(_) | OpKind::While => self.visit_loop(f, op),
                OpKind::If => {
                    data.regions.iter().for_each(|&region| self.visit(f, region));
                    for flow::Channel { sources, sinks } in flow::channels(f, op) {
                        self.record(
                            f,
                            sinks[0],
                            self.facts(sources[0]).either(self.facts(sources[1]), f.shape(sinks[0])),
                        );
                    }
                }
                _ => {
                    let params = data.regions.iter().flat_map(|&region| &f[region].params);
                    for &value in params.chain(&data.results) {
                        self.record(f, value, Facts::unknown(f.ty(value)));
                    }
                    data.regions.iter().for_each(|&region| self.visit(f, region));
                    if let ([result], []) = (&data.results[..], &data.regions[..]) {
                        self.record(f, *result, self.transfer(f, data));
                    }
                }
            }
            use OpKind::*;
            // High products start the rounds of a random number generator, which cost too much to repeat for each user.
            let is_costly = matches!(data.kind, Binary(BinaryOp::MulHiU | BinaryOp::MulHiS));
            let by_coordinates = data.kind.is_elementwise() && !is_costly
                || matches!(
                    data.kind,
                    Iota | Splat | Broadcast | Reshape | Transpose { .. } | Slice { .. } | Hint { .. }
                );
            let derived = by_coordinates && data.operands.iter().all(|&operand| self.recomputable(operand));
            for &result in data.results.iter().filter(|&&result| derived || f.ty(result).is_scalar()) {
                self.recomputable.insert(result);
            }
        }
    }

    /// Starts from the initial values' facts and weakens them until an iteration keeps them.
    fn visit_loop(&mut self, f: &Function, op: Op) {
        if let OpKind::For(_) = f[op].kind {
            let (count, index) = (f[op].operands[0], f[f[op].regions[0]].params[0]);
            let range = self.range(count).indices(f.elem(count));
            self.record(f, index, Facts { range, ..Facts::unknown(f.ty(index)) });
        }
        self.weaken(f, op, 0);
        loop {
            f[op].regions.iter().for_each(|&region| self.visit(f, region));
            if !self.weaken(f, op, 1) {
                break;
            }
        }
    }

    /// Lets one source of each of the loop's channels flow into its sinks, and says whether any of them changed.
    fn weaken(&mut self, f: &Function, op: Op, source: usize) -> bool {
        let mut changed = false;
        for flow::Channel { sources, sinks } in flow::channels(f, op) {
            let mut facts = *self.facts(sources[source]);
            for sink in sinks {
                let before = self.facts[sink];
                if let Some(before) = before {
                    facts = before.either(&facts, f.shape(sink));
                    if facts.range != before.range {
                        facts.range = Interval::full(f.elem(sink));
                    }
                }
                self.facts[sink] = Some(facts);
                changed |= before != Some(facts);
            }
        }
        changed
    }
}

/// The overlap of two intervals, or `known` if a false promise leaves none.
fn narrowed(known: Interval, promised: Interval) -> Interval {
    let overlap = Interval { low: known.low.max(promised.low), high: known.high.min(promised.high) };
    if overlap.low <= overlap.high { overlap } else { known }
}

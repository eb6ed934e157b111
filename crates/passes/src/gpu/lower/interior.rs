//! Tests once whether a whole tile is inside its mask, so that interior tiles load without a test for each element.
//!
//! Legal where the mask is a conjunction of scalars and of `x < limit`, with `x` counting up by one along one axis.
//! That is true everywhere if it is at the last element and `x` does not wrap on the way there.

use kernelc_ir::{BinaryOp, CompareOp, OpKind, Value};
use rustc_hash::FxHashSet;

use super::Lowering;
use crate::gpu::views::View;

impl Lowering<'_> {
    /// A scalar that all threads agree on, and that is true only if every element of `mask` is.
    pub(super) fn all_true(&mut self, mask: Value) -> Option<Value> {
        let (f, mut all) = (self.f, self.out.bool(true));
        let (mut pending, mut seen) = (vec![mask], FxHashSet::default());
        while let Some(mask) = pending.pop() {
            let part = match f.producer(mask).map(|op| (&op.kind, &op.operands[..])) {
                _ if !seen.insert(mask) => continue,
                _ if let Some(scalar) = f.uniform(mask) => self.scalar(scalar),
                _ if let Some(view) = View::step(f, mask) => {
                    pending.push(view.source);
                    continue;
                }
                _ if !self.analysis.recomputable(mask) => return None,
                Some((OpKind::Binary(BinaryOp::And), &[first, second])) => {
                    pending.extend([second, first]);
                    continue;
                }
                Some((OpKind::Compare(CompareOp::LtS), &[counting, limit])) => self.all_below(counting, limit)?,
                _ => return None,
            };
            all = self.out.and(all, part);
        }
        Some(all)
    }

    fn all_below(&mut self, counting: Value, limit: Value) -> Option<Value> {
        self.counting_axis(counting)?;
        let (limit, [first, last]) = (self.scalar(self.f.uniform(limit)?), self.ends_of(counting));
        let ordered = self.out.compare(CompareOp::LeS, first, last);
        let inside = self.out.compare(CompareOp::LtS, last, limit);
        Some(self.out.and(ordered, inside))
    }
}

//! Tests once whether a whole tile is inside its mask, so that interior tiles load without a test for each element.
//!
//! Legal where the mask is a conjunction of scalars and of `x < limit`, with `x` counting up by one along one axis.
//! That is true everywhere if it is at the last element and `x` does not wrap on the way there.

use kernelc_ir::{BinaryOp, CompareOp, OpKind, Value, Values};

use super::Lowering;
use crate::analysis::Step;
use crate::gpu::views::View;

impl Lowering<'_> {
    /// A scalar that all threads agree on, and that is true only if every element of `mask` is.
    pub(super) fn all_true(&mut self, mask: Value) -> Option<Value> {
        let f = self.f;
        if let Some(scalar) = f.uniform(mask) {
            return Some(self.scalar(scalar));
        }
        if let Some(view) = View::step(f, mask) {
            return self.all_true(view.source);
        }
        let (op, shape) = (f.producer(mask).filter(|_| self.analysis.recomputable(mask))?, f.shape(mask));
        match (&op.kind, &op.operands[..]) {
            (OpKind::Binary(BinaryOp::And), &[first, second]) => {
                let (first, second) = (self.all_true(first)?, self.all_true(second)?);
                Some(self.out.and(first, second))
            }
            (&OpKind::Compare(CompareOp::LtS), &[counting, limit]) if f.elem(counting).bits() >= 32 => {
                let limit = self.scalar(f.uniform(limit)?);
                let mut moving = shape.long_axes().filter(|&axis| self.analysis.step(counting, axis) != Step::Const(0));
                let axis = moving.next().filter(|&axis| self.analysis.step(counting, axis) == Step::Const(1))?;
                moving.next().is_none().then_some(())?;
                let [first, last] = [0, shape[axis] - 1].map(|along| {
                    let mut coordinates = Values::from_elem(self.out.i32(0), shape.rank());
                    coordinates[axis] = self.out.i32(along as i32);
                    self.element_at(counting, coordinates)
                });
                let (ordered, inside) =
                    (self.out.compare(CompareOp::LeS, first, last), self.out.compare(CompareOp::LtS, last, limit));
                Some(self.out.and(ordered, inside))
            }
            _ => None,
        }
    }
}

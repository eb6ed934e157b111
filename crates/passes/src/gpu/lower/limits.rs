//! Counts the elements that a mask's limits let through.

use kernelc_ir::{BinaryOp, CompareOp, Scalar, Value, Values};

use super::Lowering;
use crate::gpu::schedule::Limit;

/// How far along an axis a mask reaches.
pub(super) struct Reach {
    /// Where the mask is true at a row's first element, it is for this many and no more.
    pub count: Value,
    /// Unless this is false, because an index wraps.
    pub is_ordered: Value,
}

impl Lowering<'_> {
    pub(super) fn reach(&mut self, limits: &[Limit], extent: u32) -> Reach {
        let mut reach = Reach { count: self.out.i32(extent as i32), is_ordered: self.out.bool(true) };
        for limit in limits {
            let (below, [first, last]) = (self.count_below(limit, extent), self.ends_of(limit.counting));
            let is_ordered = self.out.compare(limit.order(), first, last);
            reach.count = self.out.binary(BinaryOp::MinU, reach.count, below);
            reach.is_ordered = self.out.and(reach.is_ordered, is_ordered);
        }
        reach
    }

    /// How many of `extent` elements are within `limit`, or one more than that if all are.
    pub(super) fn count_below(&mut self, limit: &Limit, extent: u32) -> Value {
        let ([first, _], bound) = (self.ends_of(limit.counting), self.scalar(limit.bound));
        let b = &mut self.out;
        let any = b.compare(limit.order(), first, bound);
        let gap = b.sub(bound, first);
        let gap = b.binary_imm(BinaryOp::MinU, gap, extent.into());
        let gap = b.resize(gap, Scalar::I32, false);
        let (count, none) = (b.binary_imm(BinaryOp::Add, gap, (limit.test == CompareOp::LeS).into()), b.i32(0));
        b.select(any, count, none)
    }

    /// The first and the last element of a recomputable tile.
    pub(super) fn ends_of(&mut self, tile: Value) -> [Value; 2] {
        [0, 1].map(|far| {
            let coordinates: Values =
                self.f.shape(tile).iter().map(|&extent| self.out.i32((far * (extent - 1)) as i32)).collect();
            self.element_at(tile, coordinates)
        })
    }
}

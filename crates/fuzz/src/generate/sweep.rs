//! Loops that sweep a tile of indices past a limit, keep a running count, and treat their first iteration specially.

use kernelc_ir::{BinaryOp, CompareOp, OpKind, Scalar, Shape, Type, Value};

use super::pool::Datum;
use super::{Generator, MAX_DEPTH};

impl Generator {
    pub(super) fn sweep(&mut self) {
        if self.depth >= MAX_DEPTH {
            return;
        }
        let data = self.any_tile();
        let data = self.convert(data, Scalar::I32).value;
        let (shape, trips) = (self.b.shape(data), self.trips());
        let (elem, flag) = (self.pick(&[Scalar::I32, Scalar::I32, Scalar::I64]), self.pick(&[0, 1, 1, 1]));
        // Nothing is accessed at these indices, so they may wrap.
        let reach = shape.count() as i64 * i64::from(trips + 1);
        let largest = elem.signed(elem.mask() >> 1);
        let first = self.pick(&[0, 0, -3, 16, largest - reach / 2, -largest - 1]);
        let limits = [first.wrapping_add(self.rng.i64(0..=reach)), first.wrapping_add(reach), largest];
        let limit = self.pick(&limits);
        let bounds = [first, limit].map(|bound| self.given(elem, bound));
        let flag = self.given(Scalar::I32, flag);
        let flag = self.compare_imm(CompareOp::Ne, flag, 0);
        let start = self.number(Type { elem: Scalar::I32, shape }, 1);

        let results = self.stream_loop(trips, &[data, start], &[], |g, carried, _| {
            let index = g.loops.last().expect("this is a loop").value;
            let mut inside = g.swept_mask(shape, index, bounds);
            if g.chance(40) {
                inside = g.binary(BinaryOp::And, inside, flag);
            }
            let counted = g.binary_imm(BinaryOp::Add, carried[1], 1);
            let count = if g.chance(50) { g.select(inside, counted, carried[1]) } else { counted };
            let scaled = g.binary_imm(BinaryOp::Mul, carried[0], 3);
            let sum = g.binary(BinaryOp::Add, scaled, count);
            let next = vec![g.select(inside, sum, carried[0]), count];
            if g.chance(40) { g.unless_first(index, &[data, start], &next) } else { next }
        });
        self.pool.extend(results.into_iter().map(Datum::opaque));
    }

    fn swept_mask(&mut self, shape: Shape, index: Value, [first, mut limit]: [Value; 2]) -> Value {
        let (elem, axis) = (self.b.elem(first), self.rng.usize(..shape.rank()));
        let (places, extent) = (self.coordinates(shape, axis), i64::from(shape[axis]));
        let (places, index) = (self.resize(places, elem), self.resize(index, elem));
        let step = self.pick(&[extent, extent, extent, 1, 2 * extent, -extent]);
        let moved = self.binary_imm(BinaryOp::Mul, index, step);
        let direction = self.pick(&[BinaryOp::Add, BinaryOp::Add, BinaryOp::Add, BinaryOp::Sub]);
        let mut indices = self.binary(direction, first, places);
        if self.chance(70) {
            indices = self.binary(BinaryOp::Add, indices, moved);
        } else {
            limit = self.binary(BinaryOp::Sub, limit, moved);
        }
        if self.chance(15) {
            (indices, limit) = (self.resize(indices, Scalar::I64), self.resize(limit, Scalar::I64));
        }
        let test = self.pick(&[CompareOp::LtS, CompareOp::LtS, CompareOp::LeS]);
        let inside = self.compare(test, indices, limit);
        self.spread(inside, shape)
    }

    fn unless_first(&mut self, index: Value, at_first: &[Value], later: &[Value]) -> Vec<Value> {
        let factor = self.pick(&[1, 8, 1 << 30, i32::MIN.into()]);
        let multiple = self.binary_imm(BinaryOp::Mul, index, factor);
        let is_first = self.compare_imm(CompareOp::Eq, multiple, 0);
        let arms = [at_first, later].map(|yields| {
            self.b.open_region(&[], false);
            self.b.close_region(yields)
        });
        let types = self.b.types(later);
        self.b.verbatim(OpKind::If, &[is_first], &types, &arms).to_vec()
    }
}

//! Reductions and scans, with combinations for which a padded, repeated or reordered element shows.

use kernelc_ir::{BinaryOp, CompareOp, OpKind, Scalar, Shape, Type, Value};

use super::Generator;
use super::pool::{Datum, exact_limit};

impl Generator {
    pub(super) fn reduce(&mut self) {
        let mut tile = self.any_tile();
        if self.chance(10) {
            tile.value = self.reshape(tile.value, Shape::new(&[self.b.shape(tile.value).count() as u32]));
        }
        let axis = self.rng.usize(..self.b.shape(tile.value).rank());
        for result in self.combine(tile, OpKind::Reduce { axis: axis as u8 }) {
            self.keep(result);
        }
    }

    /// Normalises a row that fits in shared memory as it is loaded, but not in registers once it is widened.
    pub(super) fn widened_row(&mut self) {
        use Scalar::*;
        let (narrow, wide) = self.pick(&[(F16, F32), (BF16, F32), (I16, I32), (F16, F64), (F32, F64), (I8, I64)]);
        let (ty, contents) = (Type { elem: narrow, shape: self.shape() }, self.contents());
        let row = self.load(ty, contents);
        let row = self.convert(row, wide);
        self.keep(row);
        self.normalize();
    }

    /// Combines each element with what was reduced from its line.
    pub(super) fn normalize(&mut self) {
        let tile = self.any_tile();
        let (tile, shape) = (self.arithmetic(tile), self.b.shape(tile.value));
        let (axis, elem) = (self.rng.usize(..shape.rank()), self.b.elem(tile.value));
        let reduced = self.combine(tile, OpKind::Reduce { axis: axis as u8 })[0];
        let reduced = self.convert(reduced, elem).value;
        let line = if shape.rank() > 1 { self.reshape(reduced, shape.with(axis, 1)) } else { reduced };
        let value = self.binary(if elem.is_float() { BinaryOp::FSub } else { BinaryOp::Xor }, tile.value, line);
        self.keep(Datum::opaque(value));
    }

    pub(super) fn scan(&mut self) {
        let tile = self.any_tile();
        let axis = self.rng.usize(..self.b.shape(tile.value).rank());
        let kind = OpKind::Scan { axis: axis as u8, reverse: self.chance(40) };
        for result in self.combine(tile, kind) {
            self.keep(result);
        }
    }

    pub(super) fn combine(&mut self, tile: Datum, kind: OpKind) -> Vec<Datum> {
        use BinaryOp::*;
        let tile = self.arithmetic(tile);
        let ty = self.b.ty(tile.value);
        let (OpKind::Reduce { axis } | OpKind::Scan { axis, .. }) = kind else { unreachable!("nothing else combines") };
        let (extent, ordered) = (ty.shape[usize::from(axis)], matches!(kind, OpKind::Scan { .. }));
        let by = |op| move |g: &mut Generator, sides: &[Value]| vec![g.binary(op, sides[0], sides[1])];
        let plain = |values: Vec<Value>| values.into_iter().map(Datum::plain).collect();
        match self.rng.u8(..10) {
            0 | 1 if ty.elem != Scalar::Bool => self.best_and_its_index(tile, kind, axis.into()),
            2..7 if ty.elem.is_float() => {
                let elem = if exact_limit(ty.elem) < extent { Scalar::F32 } else { ty.elem };
                let terms = self.bounded(tile, elem, exact_limit(elem) / extent);
                let value = self.combination(kind, &[terms.value], by(FAdd))[0];
                vec![Datum { value, bound: terms.bound.map(|bound| bound * extent), ..terms }]
            }
            _ if ty.elem.is_float() => {
                let op = self.pick(&[FMax, FMax, FMin, FMaxNan, FMinNan]);
                vec![Datum { value: self.combination(kind, &[tile.value], by(op))[0], any_zero: true, ..tile }]
            }
            _ if ty.elem == Scalar::Bool => {
                let op = self.pick(&[And, Or, Xor]);
                plain(self.combination(kind, &[tile.value], by(op)))
            }
            2 => {
                let step = self.given(ty.elem, 3);
                plain(self.combination(kind, &[tile.value], |g, sides| {
                    let sum = g.binary(Add, sides[0], sides[1]);
                    vec![g.binary(Add, sum, step)]
                }))
            }
            // Composes the maps x ↦ scale × x + shift.
            3 | 4 if ordered => {
                let (scales, shifts) = (self.binary_imm(Or, tile.value, 1), self.operand(ty).value);
                plain(self.combination(kind, &[scales, shifts], |g, sides| {
                    let scaled = g.binary(Mul, sides[1], sides[2]);
                    vec![g.binary(Mul, sides[0], sides[2]), g.binary(Add, scaled, sides[3])]
                }))
            }
            5 if ordered => plain(self.combination(kind, &[tile.value], |g, sides| {
                let positive = g.compare_imm(CompareOp::LtS, sides[1], 1);
                g.choose(positive, &sides[..1], &sides[1..])
            })),
            _ => {
                let op = self.pick(&[Add, Add, Add, Add, Mul, And, Or, Xor, MinS, MaxS, MinU, MaxU]);
                plain(self.combination(kind, &[tile.value], by(op)))
            }
        }
    }

    /// The greatest element and the lowest index that has it.
    fn best_and_its_index(&mut self, tile: Datum, kind: OpKind, axis: usize) -> Vec<Datum> {
        let ty = self.b.ty(tile.value);
        let values = if ty.elem.is_float() { self.without_nan(tile.value) } else { tile.value };
        let (less, equal) =
            if ty.elem.is_float() { (CompareOp::FLt, CompareOp::FEq) } else { (CompareOp::LtS, CompareOp::Eq) };
        let indices = self.coordinates(ty.shape, axis);
        let results = self.combination(kind, &[values, indices], |g, sides| {
            let (greater, tied) = (g.compare(less, sides[2], sides[0]), g.compare(equal, sides[0], sides[2]));
            let earlier = g.compare(CompareOp::LtS, sides[1], sides[3]);
            let wins_tie = g.binary(BinaryOp::And, tied, earlier);
            let wins = g.binary(BinaryOp::Or, greater, wins_tie);
            g.choose(wins, &sides[..2], &sides[2..])
        });
        vec![tile.with(results[0]), Datum::plain(results[1])]
    }

    /// By selects, or by a branch.
    fn choose(&mut self, condition: Value, if_true: &[Value], if_false: &[Value]) -> Vec<Value> {
        if self.chance(75) {
            return if_true.iter().zip(if_false).map(|(&yes, &no)| self.select(condition, yes, no)).collect();
        }
        let arms = [if_true, if_false].map(|yields| {
            self.b.open_region(&[], false);
            self.b.close_region(yields)
        });
        let types = self.b.types(if_true);
        self.b.verbatim(OpKind::If, &[condition], &types, &arms).to_vec()
    }

    fn combination(
        &mut self,
        kind: OpKind,
        tiles: &[Value],
        region: impl FnOnce(&mut Generator, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let scalars: Vec<Type> = tiles.iter().map(|&tile| self.b.elem(tile).into()).collect();
        let sides = self.b.open_region(&scalars.repeat(2), true);
        let yields = region(self, &sides);
        let region = self.b.close_region(&yields);
        let shape = self.b.shape(tiles[0]);
        let shape = if let OpKind::Reduce { axis } = kind { shape.without(axis.into()) } else { shape };
        let types: Vec<Type> = scalars.iter().map(|scalar| scalar.with_shape(shape)).collect();
        self.b.verbatim(kind, tiles, &types, &[region]).to_vec()
    }
}

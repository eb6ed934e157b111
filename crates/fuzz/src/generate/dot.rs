//! Matrix products: alone, feeding each other, and in the loops of a matmul or of attention.

use kernelc_ir::{BinaryOp, CastOp, CompareOp, DotPrecision, OpKind, Scalar, Shape, Type, Value};

use super::access::Stream;
use super::pool::{Datum, exact_limit};
use super::{Generator, MAX_DEPTH, MAX_ELEMENTS};
use crate::case::Contents;

#[derive(Clone, Copy)]
struct Product {
    elems: [Scalar; 2],
    accumulator: Scalar,
    batch: Option<u32>,
    rows: u32,
    depth: u32,
    columns: u32,
}

impl Product {
    fn matrix(self, elem: Scalar, rows: u32, columns: u32) -> Type {
        Type { elem, shape: self.batch.into_iter().chain([rows, columns]).collect() }
    }

    fn operand(self, side: usize) -> Type {
        let (rows, columns) = [(self.rows, self.depth), (self.depth, self.columns)][side];
        self.matrix(self.elems[side], rows, columns)
    }

    fn result(self) -> Type {
        self.matrix(self.accumulator, self.rows, self.columns)
    }

    /// The largest exact sum. Tensor cores add 8-bit floats with fewer digits than their accumulator has.
    fn sum_limit(self) -> u32 {
        exact_limit(self.accumulator).min(if self.elems[0].is_fp8() { 1 << 12 } else { u32::MAX })
    }

    /// How large an operand may be if the other is at most `other`, and `repeats` products share half of the limit.
    fn operand_limit(self, side: usize, other: u32, repeats: u32) -> u32 {
        let room = self.sum_limit() / 2 / self.depth / repeats.max(1) / other;
        room.min(exact_limit(self.elems[side])).clamp(1, exact_limit(Scalar::F16))
    }
}

impl Generator {
    fn side(&mut self) -> u32 {
        match self.rng.u8(..10) {
            0..2 if !self.tidy => self.extent(1).min(100),
            9 if self.matmuls && self.chance(40) => self.pick(&[24, 48, 72, 80, 96]),
            2..5 if self.matmuls => self.pick(&[64, 128]),
            5..9 if self.matmuls && self.textbook => self.pick(&[64, 64, 128]),
            _ if self.max_elements >= 4096 => self.pick(&[16, 32, 64, 64, 64, 128]),
            _ => self.pick(&[8, 16, 16, 32, 32, 64]),
        }
    }

    /// With the shape of `first` for its first operand, if there is one.
    fn product(&mut self, first: Option<Shape>) -> Product {
        use Scalar::*;
        let (elems, accumulator) = match self.rng.u8(..20) {
            0..7 => ([F16; 2], F32),
            7..10 => ([BF16; 2], F32),
            10..14 => ([F32; 2], F32),
            14 => ([F16; 2], F16),
            15 => ([F64; 2], F64),
            16 | 17 => ([I8; 2], I32),
            _ => ([0, 1].map(|_| self.pick(&[F8E4M3, F8E4M3, F8E5M2])), F32),
        };
        let (batch, rows, depth) = match first.as_deref() {
            Some(&[rows, depth]) => (None, rows, depth),
            Some(&[batch, rows, depth]) => (Some(batch), rows, depth),
            _ if self.chance(8) => (Some(self.rng.u32(1..5)), self.side().min(32), self.side().min(32)),
            _ => (None, self.side(), self.side()),
        };
        let room = MAX_ELEMENTS as u32 / batch.unwrap_or(1) / rows.max(depth);
        let columns = if self.matmuls && self.chance(6) { self.pick(&[96, 192, 256]) } else { self.side() };
        Product { elems, accumulator, batch, rows, depth, columns: columns.min(1 << room.ilog2()) }
    }

    /// Integers of at most `limit`: loaded, or from the pool.
    fn factor(&mut self, ty: Type, limit: u32) -> Datum {
        if let Some(datum) = self.chance(40).then(|| self.shaped(ty.shape)).flatten() {
            return self.bounded(datum, ty.elem, limit);
        }
        let (contents, flipped) = (Contents::Within(limit.min(3)), self.chance(20));
        let mut datum = self.load(if flipped { flip(ty) } else { ty }, contents);
        self.mark_data(datum.value);
        datum.value = if flipped { self.flip(datum.value) } else { datum.value };
        datum
    }

    fn flip(&mut self, matrix: Value) -> Value {
        let order: &[u32] = if self.b.shape(matrix).rank() == 2 { &[1, 0] } else { &[0, 2, 1] };
        self.transpose(matrix, order)
    }

    fn start(&mut self, product: Product) -> Datum {
        match self.chance(70) {
            true => Datum { value: self.number(product.result(), 0), bound: Some(1), any_zero: false },
            false => self.factor(product.result(), product.sum_limit() / 2),
        }
    }

    fn dot(&mut self, a: Datum, b: Datum, accumulator: Value) -> Value {
        let precision = self.pick(&[DotPrecision::Tf32, DotPrecision::Tf32, DotPrecision::Ieee, DotPrecision::Tf32x3]);
        let value = self.op(OpKind::Dot { precision }, &[a.value, b.value, accumulator], self.b.ty(accumulator));
        self.mark_data(value);
        value
    }

    /// `start` plus `repeats` products of such operands.
    fn total(value: Value, product: Product, start: Datum, [a, b]: [Option<u32>; 2], repeats: u32) -> Datum {
        let growth = a.zip(b).map(|(a, b)| a * b * product.depth * repeats.max(1));
        Datum { value, bound: start.bound.zip(growth).map(|(start, growth)| start + growth), any_zero: true }
    }

    pub(super) fn dot_statement(&mut self) {
        let fits = |ty: Type| matches!(ty.shape.rank(), 2 | 3) && ty.shape.iter().all(|&extent| extent <= 128);
        let first = self.chance(60).then(|| self.find(fits)).flatten();
        let product = self.product(first.map(|first| self.b.shape(first.value)));
        let limit = product.operand_limit(0, 1, 1);
        let a = match first {
            Some(first) => self.bounded(first, product.elems[0], limit),
            None => self.factor(product.operand(0), limit),
        };
        let b = self.factor(product.operand(1), product.operand_limit(1, a.bound.unwrap_or(limit), 1));
        let start = self.start(product);
        let value = self.dot(a, b, start.value);
        self.pool.push(Self::total(value, product, start, [a.bound, b.bound], 1));
    }

    /// A stream of matrices that moves along their rows or columns, perhaps stored transposed.
    fn matrices(&mut self, ty: Type, limit: u32, along_columns: bool, trips: u32) -> (Stream, bool) {
        let flipped = self.chance(30);
        let axis = ty.shape.rank() - if along_columns != flipped { 1 } else { 2 };
        (self.open_stream(if flipped { flip(ty) } else { ty }, Contents::Within(limit), axis, trips), flipped)
    }

    pub(super) fn dot_loop(&mut self) {
        if self.depth >= MAX_DEPTH {
            return;
        }
        let (product, trips, attends) =
            (self.product(None), self.trips(), !self.bare && self.chance(if self.textbook { 50 } else { 30 }));
        let overlaps = attends && self.matmuls && self.textbook && self.rng.bool();
        let trips = if overlaps && self.rng.bool() { trips.max(4) } else { trips };
        self.overlaps |= overlaps;
        let product = match overlaps {
            true => {
                let (depth, columns) = (self.pick(&[32, 64, 64, 128]), self.pick(&[64, 64, 128]));
                Product { elems: [Scalar::F16; 2], accumulator: Scalar::F32, batch: None, rows: 128, depth, columns }
            }
            false => product,
        };
        let limit = product.operand_limit(1, 3, trips).min(3);
        let start = self.start(product);
        // Attention makes the first operand from a fixed matrix and a stream, by another product.
        let scores = Product { depth: self.side().min(64), columns: product.depth, ..product };
        let queries = attends.then(|| self.factor(scores.operand(0), 1));
        // Its backward pass has two such products.
        let gradients =
            (attends && self.chance(if overlaps { 10 } else { 35 })).then(|| self.factor(scores.operand(0), 1));
        let quantised = product.accumulator.is_float() && !overlaps && !self.bare && self.chance(20);
        let second = product.operand(1).with_elem(if quantised { Scalar::I8 } else { product.elems[1] });
        let first = if attends { scores.operand(1) } else { product.operand(0) };
        let (streams, flips): (Vec<Stream>, Vec<bool>) =
            [self.matrices(first, limit, true, trips), self.matrices(second, limit, false, trips)].into_iter().unzip();
        let first_limit = if attends { product.operand_limit(0, limit, trips) } else { limit };
        let bound = Self::total(start.value, product, start, [Some(first_limit), Some(limit)], trips);

        // What attention keeps of each row from one iteration to the next.
        let row_totals = self.number(product.matrix(product.accumulator, product.rows, 1), 0);

        let results = self.stream_loop(trips, &[start.value, row_totals], &streams, |g, carried, tiles| {
            let [mut a, mut b] =
                [0, 1].map(|side| if flips[side] { tiles[side].with(g.flip(tiles[side].value)) } else { tiles[side] });
            if quantised {
                b.value = g.cast(CastOp::SignedToFloat, b.value, product.elems[1]);
            }
            let (mut accumulator, mut row_totals) = (carried[0], carried[1]);
            if g.bare {
                return vec![g.dot(a, b, accumulator), row_totals];
            }
            if let Some(queries) = queries {
                let zeros = Datum { value: g.number(scores.result(), 0), bound: Some(1), any_zero: false };
                let (value, keys) = (g.dot(queries, a, zeros.value), a);
                a = Self::total(value, scores, zeros, [Some(1), Some(limit)], 1);
                if g.chance(70) {
                    (a, row_totals) = g.less_row_statistic(a, row_totals);
                }
                if let Some(gradients) = gradients {
                    let (weights, slopes) = (g.bounded(a, scores.accumulator, 1), g.dot(gradients, keys, zeros.value));
                    let op = if scores.accumulator.is_float() { BinaryOp::FMul } else { BinaryOp::Mul };
                    let slopes = Self::total(slopes, scores, zeros, [Some(1), Some(limit)], 1);
                    a = slopes.with(g.binary(op, weights.value, slopes.value));
                }
                a = g.bounded(a, product.elems[0], first_limit);
            }
            if g.chance(if attends { 60 } else { 15 }) {
                let signs = match attends {
                    true => g.bounded(Datum::opaque(row_totals), product.accumulator, 1).value,
                    false => g.factor(g.b.ty(row_totals), 1).value,
                };
                accumulator = g.binary(
                    if product.accumulator.is_float() { BinaryOp::FMul } else { BinaryOp::Mul },
                    accumulator,
                    signs,
                );
            }
            let next = match g.rng.u8(..if overlaps { 60 } else { 20 }) {
                0..3 => g.add_product(a, b, accumulator),
                3 | 4 => g.dot_in_branch(a, b, accumulator),
                _ => g.dot(a, b, accumulator),
            };
            if g.chance(if overlaps { 10 } else { 30 }) {
                let shared = g.pick(&[a, b, bound.with(carried[0]), bound.with(next)]);
                g.pool.push(shared);
                let length = g.rng.usize(..3);
                g.statements(length);
            }
            vec![next, row_totals]
        });
        if attends && self.rng.bool() {
            self.pool.push(Datum::opaque(results[1]));
        }
        self.pool.push(bound.with(results[0]));
    }

    fn dot_in_branch(&mut self, a: Datum, b: Datum, accumulator: Value) -> Value {
        let counter = self.counter().value;
        let condition = self.compare_imm(CompareOp::Ne, counter, 1);
        let arms = [true, false].map(|multiplies| {
            self.b.open_region(&[], false);
            let next = if multiplies { self.dot(a, b, accumulator) } else { accumulator };
            self.b.close_region(&[next])
        });
        let ty = self.b.ty(accumulator);
        let next = self.b.verbatim(OpKind::If, &[condition], &[ty], &arms)[0];
        self.mark_data(next);
        next
    }

    /// `accumulator += dot(a, b)`, as two ops.
    fn add_product(&mut self, a: Datum, b: Datum, accumulator: Value) -> Value {
        let ty = self.b.ty(accumulator);
        let zeros = self.number(ty, 0);
        let product = self.dot(a, b, zeros);
        self.binary(if ty.elem.is_float() { BinaryOp::FAdd } else { BinaryOp::Add }, accumulator, product)
    }

    /// Subtracts something that was reduced from each row, as a softmax does, and adds it to `totals`.
    fn less_row_statistic(&mut self, scores: Datum, totals: Value) -> (Datum, Value) {
        let ty = self.b.ty(scores.value);
        let last = ty.shape.rank() - 1;
        let reduced = self.combine(scores, OpKind::Reduce { axis: last as u8 })[0];
        let reduced = self.convert(reduced, ty.elem);
        let column = self.reshape(reduced.value, ty.shape.with(last, 1));
        let value = self.binary(if ty.elem.is_float() { BinaryOp::FSub } else { BinaryOp::Sub }, scores.value, column);
        let totals = self.binary(if ty.elem.is_float() { BinaryOp::FAdd } else { BinaryOp::Add }, totals, column);
        let bound = scores.bound.zip(reduced.bound).map(|(score, row)| score + row);
        (Datum { value, bound, any_zero: true }, totals)
    }
}

/// The type with its last two axes swapped.
fn flip(ty: Type) -> Type {
    let last = ty.shape.rank() - 1;
    ty.with_shape(ty.shape.with(last, ty.shape[last - 1]).with(last - 1, ty.shape[last]))
}

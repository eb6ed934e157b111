//! Matrix products. The result is cut into *strips* of a few rows, and those into *panels* of a few vectors' width. A
//! strip of the left operand stays in the first cache while the right one streams past from the second, so the left one
//! is read only once and needs no copy.

use kernelc_ir::{BinaryOp, CompareOp, Op, Scalar, Value, Values};

use super::buffer::Buffer;
use super::forecast::Forecast;
use super::lookahead::{Lookahead, Schedule, Timing};
use super::lowering::{Home, Lowering};
use super::microkernel::{Arithmetic, Matrix, Microkernel, block_shape};
use super::nest::Staged;
use super::plain::InPlace;
use super::term::Term;

/// A larger right operand would not stay in the second cache, so its panels go in the outer loop.
const RESIDENT_BYTES: u64 = 256 << 10;

/// The most rows in a strip. Those of a tensor may all fall in one set of the first cache.
const TALLEST: u32 = 16;
const TALLEST_IN_PLACE: u32 = 8;

/// A dot's factors, as its microkernel reads them.
pub(super) struct Factors {
    pub lhs: Buffer,
    /// Where to read `lhs` instead, if it is a load that may not have been copied, and that load's result.
    pub in_place: Option<(InPlace, Value)>,
    /// Its rows lie along its last axis.
    pub rhs: Buffer,
    /// One row, by which every row of the product is too large.
    pub excess: Option<Buffer>,
    pub arithmetic: Arithmetic,
}

impl Lowering<'_> {
    pub fn dot(&mut self, op: Op) {
        let (f, data) = (self.f, &self.f[op]);
        let (ty, to_prefetch) = (f.ty(data.results[0]), std::mem::take(&mut self.to_prefetch));
        let (elem, last) = (ty.elem, ty.shape.rank() - 1);
        let [live_rows, live_columns, live_depth] = self.dot_extents(op);
        let Factors { lhs, in_place, rhs, excess, arithmetic } = match f.elem(data.operands[0]) {
            Scalar::I8 if elem == Scalar::I32 => self.byte_factors(data.operands[0], data.operands[1]),
            _ => self.factors(data.operands[0], data.operands[1], live_rows),
        };
        let (result, start) = self.accumulator(op, [lhs, rhs]);
        self.homes[data.results[0]] = Home::Buffer(result);

        let (rows, columns, depth) = (ty.shape[last - 1], ty.shape[last], lhs.shape[last]);
        let lanes = self.lanes(columns).min(self.target.vector_bytes / elem.bytes());
        let (vectors, tallest) = (columns.div_ceil(lanes), if in_place.is_some() { TALLEST_IN_PLACE } else { TALLEST });
        let (height, width) = block_shape(rows, vectors, tallest, self.target.vector_registers);
        let by_strips = u64::from(depth) * u64::from(columns) * u64::from(elem.bytes()) <= RESIDENT_BYTES;

        let upcoming = |load: Forecast| {
            if load.result(f).is_none() {
                return self.later_store(load).map(|(lines, when)| (lines, Timing::When(when)));
            }
            let own = in_place.filter(|&(_, loaded)| by_strips && load.result(f) == Some(loaded));
            Some((self.next_lines(load)?, own.map_or(Timing::Always, |(in_place, _)| Timing::ByStrips(in_place))))
        };
        let schedule = Schedule { strips: rows.div_ceil(height), height, panels: vectors.div_ceil(width), by_strips };
        let lookahead = Lookahead::new(to_prefetch.into_iter().filter_map(upcoming).collect(), schedule, depth);

        let steps = lookahead.steps;
        let turns = self.count_groups(live_depth, steps * (f.shape(data.operands[0])[last] / depth));
        let down = Pieces { total: rows, size: height, live: self.count_groups(live_rows, height) };
        let across = Pieces { total: vectors, size: width, live: self.count_groups(live_columns, width * lanes) };

        let origin = Values::from_elem(self.index(0), ty.shape.rank());
        self.each_index(ty.shape.with(last - 1, 1).with(last, 1), 0, origin, &mut |this, batch| {
            let [lhs, rhs, result] = [lhs, rhs, result].map(|buffer| Matrix::of(&mut this.b, buffer, &batch));
            let excess = excess.map(|buffer| Matrix::of(&mut this.b, buffer, &batch));
            let lhs = in_place
                .map_or(lhs, |(InPlace { first, pitch, .. }, _)| Matrix { first, strides: [pitch, lhs.strides[1]] });
            let block = |this: &mut Self, (strip, height): (Value, u32), (panel, width): (Value, u32)| {
                let b = &mut this.b;
                let mut at_panel = |matrix: Matrix| matrix.advanced(b, 1, panel, across.size * lanes);
                let (rhs, result, excess) = (at_panel(rhs), at_panel(result), excess.map(at_panel));
                let [lhs, result] = [lhs, result].map(|matrix| matrix.advanced(b, 0, strip, down.size));
                let last_row = in_place.map(|_| {
                    let top = b.binary_imm(BinaryOp::Mul, strip, down.size.into());
                    let remaining = b.sub(live_rows, top);
                    b.binary_imm(BinaryOp::Add, remaining, -1)
                });
                let shares = lookahead.shares(b, strip, down.live, panel);
                let kernel = Microkernel {
                    lhs,
                    last_row,
                    rhs,
                    result,
                    excess,
                    start,
                    turns,
                    steps,
                    arithmetic,
                    elem,
                    lanes,
                    height,
                    width,
                };
                this.microkernel(kernel, &shares);
            };
            let (outer, inner) = if by_strips { (down, across) } else { (across, down) };
            this.in_pieces(outer, &mut |this, first| {
                this.in_pieces(inner, &mut |this, second| {
                    if by_strips { block(this, first, second) } else { block(this, second, first) }
                });
            });
        });
    }

    fn factors(&mut self, lhs: Value, rhs: Value, live_rows: Value) -> Factors {
        let (lhs, in_place) = self.left_operand(lhs, live_rows);
        let (term, shape) = (Term::whole(self.f, rhs), self.f.shape(rhs));
        let last = shape.rank() - 1;
        let is_usable = |buffer: &Buffer| buffer.strides[last] == 1 || shape[last] == 1;
        let rhs = self.in_buffer(term, shape).filter(is_usable).unwrap_or_else(|| self.copy_of(term, shape, last));
        let arithmetic = match rhs.elem.is_float() {
            true if self.target.fma => Arithmetic::Fused,
            true => Arithmetic::Separate(BinaryOp::FMul, BinaryOp::FAdd),
            false => Arithmetic::Separate(BinaryOp::Mul, BinaryOp::Add),
        };
        Factors { lhs, in_place, rhs, excess: None, arithmetic }
    }

    fn left_operand(&mut self, operand: Value, live_rows: Value) -> (Buffer, Option<(InPlace, Value)>) {
        let (whole, shape) = (Term::whole(self.f, operand), self.f.shape(operand));
        let term = if self.is_lazy(whole, &Staged::default()) { whole.unhinted(self.f) } else { whole };
        let last = shape.rank() - 1;
        match (shape[last - 1] > 1).then(|| self.in_place_or_copied(term, shape, last, live_rows)).flatten() {
            Some((buffer, in_place)) => (buffer, Some((in_place, term.value))),
            None => (self.in_memory(term, shape), None),
        }
    }

    /// The result's buffer, and the scalar that all sums start from unless the buffer holds their starts.
    fn accumulator(&mut self, dot: Op, operands: [Buffer; 2]) -> (Buffer, Option<Value>) {
        let (ty, sum) = (self.f.ty(self.f[dot].results[0]), Term::whole(self.f, self.f[dot].operands[2]));
        let last = ty.shape.rank() - 1;
        let mut result = self.buffer_for(dot, sum, ty, last);
        if operands.iter().any(|operand| operand.base == result.base) {
            result = self.new_buffer(ty, last);
        }
        let start = self.f.ty(sum.value).is_scalar().then(|| self.scalar(sum.value));
        if start.is_none() {
            self.fill(result, sum);
        }
        (result, start)
    }

    /// Calls `body` with the number and length of each live piece: in a loop for those of full size, then for the rest.
    fn in_pieces(&mut self, Pieces { total, size, live }: Pieces, body: &mut dyn FnMut(&mut Self, (Value, u32))) {
        let whole = self.index(total / size);
        let count = self.b.binary(BinaryOp::MinU, live, whole);
        self.repeat(count, &[], &mut |this, piece, _| {
            body(this, (piece, size));
            Values::new()
        });
        if !total.is_multiple_of(size) {
            let is_live = self.b.compare(CompareOp::LtU, whole, live);
            self.when(is_live, &mut |this| body(this, (whole, total % size)));
        }
    }
}

/// Rows or vectors, cut into pieces of which only the first `live` matter.
#[derive(Clone, Copy)]
struct Pieces {
    total: u32,
    size: u32,
    live: Value,
}

//! Matrix products. The result is cut into *panels* of a few vectors' width, and those into *strips* of a few rows. A
//! panel of the right operand stays in the first cache while the left one streams past.

use kernelc_ir::{BinaryOp, CastOp, CompareOp, Op, Scalar, Value, Values};

use super::buffer::Buffer;
use super::forecast::Lines;
use super::lowering::{Home, Lowering};
use super::microkernel::{Matrix, Microkernel, Prefetching, block_shape};
use super::nest::Staged;
use super::term::Term;

/// The most steps along K from one prefetch to the next.
const STEPS_PER_TURN: u32 = 16;

/// A result of this size does not stay in the first cache from one dot to the next.
const EVICTED_BYTES: u64 = 16 << 10;

/// The size of a result from which its microkernel is unrolled.
const UNROLLED_VECTORS: u32 = 2048;

/// Rows that are a multiple of this many bytes apart evict each other, so beyond this many passes a copy is faster.
const CROWDED_PITCH: i64 = 2048;
const CROWDED_PASSES: u32 = 2;

impl Lowering<'_> {
    pub fn dot(&mut self, op: Op) {
        let (f, data) = (self.f, &self.f[op]);
        let (ty, to_prefetch) = (f.ty(data.results[0]), std::mem::take(&mut self.to_prefetch));
        let (elem, last) = (ty.elem, ty.shape.rank() - 1);
        let (rows, columns, depth) = (ty.shape[last - 1], ty.shape[last], f.shape(data.operands[0])[last]);
        let lanes = self.lanes(columns).min(self.target.vector_bytes / elem.bytes());
        let vectors = columns.div_ceil(lanes);
        let (height, width) = block_shape(rows, vectors, self.target.vector_registers);
        let (lhs, in_place) = self.left_operand(data.operands[0], vectors.div_ceil(width));
        let rhs = self.right_operand(data.operands[1]);
        let (result, start) = self.accumulator(op, [lhs, rhs]);
        self.homes[data.results[0]] = Home::Buffer(result);

        let steps = (1..=STEPS_PER_TURN).rfind(|&steps| depth.is_multiple_of(steps)).unwrap_or(1);
        // Unrolling gains a few percent and costs compile time. Rows at a run-time pitch have more to gain.
        let unroll = if rows * vectors >= UNROLLED_VECTORS { 4 } else { 1 + u32::from(in_place.is_some()) };
        let [live_rows, live_columns, live_depth] = self.dot_extents(op);
        let (strips, panels) = (self.count_groups(live_rows, height), self.count_groups(live_columns, width * lanes));
        let turns = self.count_groups(live_depth, steps);

        let upcoming: Vec<Lines> = to_prefetch.into_iter().filter_map(|load| self.next_lines(load)).collect();
        let turns_per_strip = i64::from(depth / steps);
        let turns_per_panel = i64::from(rows.div_ceil(height)) * turns_per_strip;
        let all_turns = u64::from(vectors.div_ceil(width)) * turns_per_panel as u64;
        let sums = ty.bytes() >= EVICTED_BYTES;

        let origin = Values::from_elem(self.index(0), ty.shape.rank());
        self.each_index(ty.shape.with(last - 1, 1).with(last, 1), 0, origin, &mut |this, batch| {
            let [lhs, rhs, result] = [lhs, rhs, result].map(|buffer| Matrix::of(&mut this.b, buffer, &batch));
            let lhs = in_place.unwrap_or(lhs);
            this.in_pieces(vectors, width, panels, &mut |this, panel, panel_width| {
                let [rhs, result] = [rhs, result].map(|matrix| matrix.advanced(&mut this.b, 1, panel, width * lanes));
                this.in_pieces(rows, height, strips, &mut |this, strip, strip_height| {
                    let b = &mut this.b;
                    let [lhs, result] = [lhs, result].map(|matrix| matrix.advanced(b, 0, strip, height));
                    let unroll = if (strip_height, panel_width) == (height, width) { unroll } else { 1 };
                    let (height, width) = (strip_height, panel_width);
                    let kernel =
                        Microkernel { lhs, rhs, result, start, turns, steps, unroll, elem, lanes, height, width };
                    let [before, above] = [(panel, turns_per_panel), (strip, turns_per_strip)]
                        .map(|(count, each)| b.binary_imm(BinaryOp::Mul, count, each));
                    let turn = b.add(before, above);
                    this.microkernel(kernel, Prefetching { upcoming: &upcoming, turn, turns: all_turns, sums });
                });
            });
        });
    }

    /// The left operand's buffer. If it is a load, also the matrix to read: the tensor itself where that can serve.
    fn left_operand(&mut self, operand: Value, panels: u32) -> (Buffer, Option<Matrix>) {
        let (whole, ty) = (Term::whole(self.f, operand), self.f.ty(operand));
        let term = if self.is_lazy(whole, &Staged::default()) { whole.unhinted(self.f) } else { whole };
        let last = ty.shape.rank() - 1;
        let load = self
            .lazy_load(term, &Staged::default())
            .filter(|&load| self.consecutive_axis(load, ty.shape) == Some(last));
        let Some(plain) = load.and_then(|load| self.plain_matrix(load, ty.shape)) else {
            return (self.in_memory(term, ty.shape), None);
        };
        let (buffer, origin) = (self.new_buffer(ty, last), Values::from_elem(self.index(0), ty.shape.rank()));
        let b = &mut self.b;
        let offset = b.binary_imm(BinaryOp::And, plain.pitch, CROWDED_PITCH - 1);
        let is_spread = if panels <= CROWDED_PASSES { b.bool(true) } else { b.compare_imm(CompareOp::Ne, offset, 0) };
        let in_place = b.and(plain.is_valid, is_spread);
        let (is_packed, packed) = (b.not(in_place), Matrix::of(b, buffer, &origin));
        self.when(is_packed, &mut |this| this.fill(buffer, term));

        let b = &mut self.b;
        let [tensor, scratch] =
            [plain.first, packed.first].map(|pointer| b.cast(CastOp::PtrToInt, pointer, Scalar::I64));
        let (address, pitch) =
            (b.select(in_place, tensor, scratch), b.select(in_place, plain.pitch, packed.strides[0]));
        let first = b.cast(CastOp::IntToPtr, address, b.elem(plain.first));
        (buffer, Some(Matrix { first, strides: [pitch, packed.strides[1]] }))
    }

    /// The right operand's buffer, with rows along its last axis.
    fn right_operand(&mut self, operand: Value) -> Buffer {
        let (term, shape) = (Term::whole(self.f, operand), self.f.shape(operand));
        let last = shape.rank() - 1;
        let is_usable = |buffer: &Buffer| buffer.strides[last] == 1 || shape[last] == 1;
        self.in_buffer(term, shape).filter(is_usable).unwrap_or_else(|| self.copy_of(term, shape, last))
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

    /// Calls `body` with the number and length of the first `live` pieces of `total`: a loop for those of `size`, then
    /// the rest.
    fn in_pieces(&mut self, total: u32, size: u32, live: Value, body: &mut dyn FnMut(&mut Self, Value, u32)) {
        let whole = self.index(total / size);
        let count = self.b.binary(BinaryOp::MinU, live, whole);
        self.repeat(count, &[], &mut |this, piece, _| {
            body(this, piece, size);
            Values::new()
        });
        if !total.is_multiple_of(size) {
            let is_live = self.b.compare(CompareOp::LtU, whole, live);
            self.when(is_live, &mut |this| body(this, whole, total % size));
        }
    }
}

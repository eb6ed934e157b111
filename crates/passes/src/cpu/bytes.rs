//! Dots of 8-bit integers, for processors that multiply four pairs of bytes in each 32-bit lane. Both factors are packed
//! into words of four neighbours along K.
//!
//! x86 takes one factor as unsigned. Flipping the left one's top bits adds 128 to each byte, so 128 times the sum of each
//! column of the right one is taken off the result.

use kernelc_ir::{BinaryOp, Builder, CpuTarget, OpKind, Scalar, Shape, Type, Value};

use super::buffer::Buffer;
use super::dot::Factors;
use super::lowering::Lowering;
use super::microkernel::Arithmetic;
use super::term::Term;
use super::transpose::Source;

const WORD: u32 = 4;

/// The narrowest vector with such an instruction.
const FEWEST_LANES: u32 = 4;

/// Whether the target's instruction takes its left factor as unsigned, if it has one.
fn takes_unsigned(target: &CpuTarget) -> Option<bool> {
    let vnni = target.has_feature(if target.vector_bytes == 64 { "avx512vnni" } else { "avxvnni" });
    (vnni || target.has_feature("dotprod")).then_some(vnni)
}

/// Whether a dot of bytes with this right operand can stay one.
pub(super) fn multiplies_bytes(target: &CpuTarget, rhs: Shape) -> bool {
    let (depth, columns) = (rhs[rhs.rank() - 2], rhs[rhs.rank() - 1]);
    takes_unsigned(target).is_some() && depth.is_multiple_of(WORD) && depth > WORD && columns >= FEWEST_LANES
}

/// The same memory as words, if its rows lie along `axis` and start on one.
fn as_words(bytes: Buffer, axis: usize) -> Option<Buffer> {
    let is_whole = |other: usize| other == axis || bytes.strides[other].is_multiple_of(WORD);
    let fits = bytes.strides[axis] == 1 && bytes.offset.is_multiple_of(WORD) && (0..bytes.shape.rank()).all(is_whole);
    let (shape, strides) = (bytes.shape.with(axis, bytes.shape[axis] / WORD), bytes.strides.map(|s| s.div_ceil(WORD)));
    fits.then_some(Buffer { elem: Scalar::I32, shape, strides, offset: bytes.offset / WORD, padded: false, ..bytes })
}

impl Lowering<'_> {
    pub fn byte_factors(&mut self, lhs: Value, rhs: Value) -> Factors {
        let unsigned = takes_unsigned(self.target).expect("other dots of bytes have been widened");
        let (lhs, rhs) = (self.left_words(lhs, unsigned), self.right_words(rhs));
        let excess = unsigned.then(|| self.column_excess(rhs));
        Factors { lhs, in_place: None, rhs, excess, arithmetic: Arithmetic::Bytes { unsigned } }
    }

    fn left_words(&mut self, operand: Value, unsigned: bool) -> Buffer {
        let (term, ty) = (Term::whole(self.f, operand), self.f.ty(operand));
        let last = ty.shape.rank() - 1;
        let (bytes, nest) = (self.new_buffer(ty, last), self.nest(ty.shape, last, &[term]));
        self.each_vector(&nest, &mut |this, point| {
            let value = this.evaluate(term, point);
            let value = this.b.binary_imm(BinaryOp::Xor, value, if unsigned { 0x80 } else { 0 });
            bytes.write(&mut this.b, &point.place, value);
        });
        as_words(bytes, last).expect("a new buffer's rows are whole vectors")
    }

    fn right_words(&mut self, operand: Value) -> Buffer {
        let shape = self.f.shape(operand);
        let (bytes, last) = (self.in_memory(Term::whole(self.f, operand), shape), shape.rank() - 1);
        if let Some(words) = as_words(bytes, last - 1) {
            let turned = self.buffer_for_turning(Type { elem: words.elem, shape: words.shape }, last - 1, last);
            self.turn(Source::Buffer(words), last - 1, turned, last);
            return turned;
        }
        let shape = shape.with(last - 1, shape[last - 1] / WORD);
        let (words, nest) = (self.new_buffer(Type { elem: Scalar::I32, shape }, last), self.nest(shape, last, &[]));
        self.each_vector(&nest, &mut |this, point| {
            let (b, mut place) = (&mut this.b, point.place.clone());
            let (first, mut word) = (b.binary_imm(BinaryOp::Mul, place.index[last - 1], WORD.into()), None);
            for position in 0..i64::from(WORD) {
                place.index[last - 1] = b.binary_imm(BinaryOp::Add, first, position);
                let byte = bytes.read(b, &place);
                let byte = b.resize(byte, Scalar::I32, false);
                let placed = b.binary_imm(BinaryOp::Shl, byte, 8 * position);
                word = Some(word.map_or(placed, |word| b.binary(BinaryOp::Or, word, placed)));
            }
            words.write(b, &point.place, word.expect("a word has bytes"));
        });
        words
    }

    /// One row: 128 times the sum of each column.
    fn column_excess(&mut self, words: Buffer) -> Buffer {
        let last = words.shape.rank() - 1;
        let excess = self.new_buffer(Type { elem: Scalar::I32, shape: words.shape.with(last - 1, 1) }, last);
        self.fill_with(excess, last, 0);
        let nest = self.nest(words.shape, last, &[]);
        self.each_vector(&nest, &mut |this, point| {
            let (b, place) = (&mut this.b, &point.place);
            let [column, so_far] = [words, excess].map(|buffer| buffer.read(b, place));
            let weights = b.bits(b.ty(column), 0x8080_8080);
            let sum = dot_bytes(b, true, weights, column, so_far);
            excess.write(b, place, sum);
        });
        excess
    }
}

pub(super) fn dot_bytes(b: &mut Builder, unsigned: bool, lhs: Value, rhs: Value, sum: Value) -> Value {
    b.op(OpKind::DotBytes { unsigned }, &[lhs, rhs, sum], b.ty(sum))
}

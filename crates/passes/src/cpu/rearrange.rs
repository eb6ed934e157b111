//! The ops that move elements within a tile, each of which fills a buffer: reshapes, concatenations and gathers.

use kernelc_ir::{Access, BinaryOp, Builder, CastOp, CompareOp, OpData, OpKind, Scalar, Type, Value, Values};

use super::buffer::{Buffer, store_cells};
use super::lowering::{Home, Lowering};
use super::nest::Place;
use super::term::Term;

impl Lowering<'_> {
    pub fn reshape(&mut self, op: &OpData) {
        let (source, result) = (op.operands[0], op.results[0]);
        let (term, ty) = (Term::whole(self.f, source), self.f.ty(source));
        self.homes[result] = if self.f.ty(result).is_scalar() {
            let nest = self.scalar_nest(ty.shape, 0, &[term]);
            let mut origin = self.origin(&nest);
            Home::Scalar(self.evaluate(term, &mut origin))
        } else {
            // Only padded buffers are ever written a second time, so the others can be shared.
            let is_dense = |buffer: &Buffer| !buffer.padded && buffer.coincides(&buffer.reshaped(ty.shape));
            let buffer = self.in_buffer(term, ty.shape).filter(is_dense).unwrap_or_else(|| {
                let buffer = Buffer::dense(&mut self.b, ty);
                self.fill(buffer, term);
                buffer
            });
            Home::Buffer(buffer.reshaped(self.f.shape(result)))
        };
    }

    pub fn concat(&mut self, op: &OpData, axis: usize) {
        let terms = [0, 1].map(|index| Term::whole(self.f, op.operands[index]));
        let (result, ty) = (op.results[0], self.f.ty(op.results[0]));
        let row_axis = self.best_axis(self.f.shape(op.operands[0]), &terms[..1]);
        let (extent, pairs_up) = (ty.shape[row_axis], ty.shape[axis] == 2 && axis == ty.shape.rank() - 1);
        let has_whole_vectors = row_axis + 1 == axis && extent > 1 && extent.is_multiple_of(self.lanes(extent));
        if self.plan.is_reshaped(result) && pairs_up && has_whole_vectors {
            self.homes[result] = Home::Buffer(self.interleave(terms, ty));
            return;
        }
        let (buffer, mut start) = (self.new_buffer(ty, row_axis), 0);
        for (&operand, term) in op.operands.iter().zip(terms) {
            let extent = self.f.shape(operand)[axis];
            self.fill(buffer.part(axis, start, extent), term);
            start += extent;
        }
        self.homes[result] = Home::Buffer(buffer);
    }

    /// A dense buffer whose last axis holds an element of each term. They are zipped in registers.
    fn interleave(&mut self, terms: [Term; 2], ty: Type) -> Buffer {
        let last = ty.shape.rank() - 1;
        let (buffer, nest) = (Buffer::dense(&mut self.b, ty), self.nest(ty.shape.with(last, 1), last - 1, &terms));
        self.each_vector(&nest, &mut |this, point| {
            let values = terms.map(|term| this.evaluate_wide(term, point));
            let (b, lanes) = (&mut this.b, point.place.lanes);
            let cells = values.map(|value| b.cast(CastOp::Zext, value, buffer.cell()));
            let first = buffer.address(b, &point.place.index, last - 1);
            for start in [0, lanes] {
                let picks = (start..start + lanes).map(|cell| cell % 2 * lanes + cell / 2).collect();
                let zipped = b.op(OpKind::Permute(picks), &cells, b.ty(cells[0]));
                let address = b.ptr_add_bytes(first, (start * ty.elem.bytes()).into());
                store_cells(b, address, zipped);
            }
        });
        buffer
    }

    pub fn gather(&mut self, op: &OpData, axis: usize) {
        let (table, ty) = (op.operands[0], self.f.ty(op.results[0]));
        let table = self.in_memory(Term::whole(self.f, table), self.f.shape(table));
        let indices = Term::whole(self.f, op.operands[1]);
        let row_axis = self.best_axis(ty.shape, &[indices]);
        let (result, nest) = (self.new_buffer(ty, row_axis), self.nest(ty.shape, row_axis, &[indices]));
        self.each_vector(&nest, &mut |this, point| {
            let picked = this.evaluate(indices, point);
            let value = this.pick_from(table, axis, picked, &point.place);
            result.write(&mut this.b, &point.place, value);
        });
        self.homes[op.results[0]] = Home::Buffer(result);
    }

    /// The elements of `table` at `place`, except that their coordinates along `axis` are `picked`.
    fn pick_from(&mut self, table: Buffer, axis: usize, picked: Value, place: &Place) -> Value {
        let (b, extent, lanes) = (&mut self.b, table.shape[axis], place.lanes);
        let read_at = |b: &mut Builder, coordinate: Value| {
            let mut place = place.clone();
            let inside = b.binary_imm(BinaryOp::MinU, coordinate, (extent - 1).into());
            place.index[axis] = b.resize(inside, Scalar::I64, false);
            let value = table.read(b, &place);
            place.widen(b, value)
        };
        let or_zero = |b: &mut Builder, value: Value| {
            let (in_range, zero) = (b.compare_imm(CompareOp::LtU, picked, extent.into()), b.bits(b.ty(value), 0));
            b.select(in_range, value, zero)
        };
        if b.ty(picked).is_scalar() && axis != place.axis {
            let value = read_at(b, picked);
            return or_zero(b, value);
        } else if b.ty(picked).is_scalar() || axis != place.axis || table.strides[axis] != 1 || table.elem.bits() < 32 {
            return pick_each(b, table, axis, picked, place);
        }

        // Butterflies, reversals and short tables take a whole vector from one aligned group, which a shuffle can do.
        let first = if extent <= lanes { b.i32(0) } else { b.extract(picked, 0) };
        let group = b.binary_imm(BinaryOp::And, first, -i64::from(lanes));
        let starts = place.widen(b, group);
        let within = b.binary(BinaryOp::Xor, picked, starts);
        let is_near = b.compare_imm(CompareOp::LtU, within, lanes.into());
        let all_near = if extent <= lanes { b.bool(true) } else { all(b, is_near) };
        self.branch(all_near, &mut |this, all_near| {
            let b = &mut this.b;
            if !all_near {
                return Values::from_slice(&[pick_each(b, table, axis, picked, place)]);
            }
            let (neighbours, lane) = (read_at(b, group), b.binary_imm(BinaryOp::And, picked, (lanes - 1).into()));
            let value = b.op(OpKind::Gather { axis: 0 }, &[neighbours, lane], b.ty(neighbours));
            Values::from_slice(&[or_zero(b, value)])
        })[0]
    }
}

/// As `pick_from`, with an address for each lane.
fn pick_each(b: &mut Builder, mut table: Buffer, axis: usize, picked: Value, place: &Place) -> Value {
    let (picked, stride) = (place.widen(b, picked), std::mem::take(&mut table.strides[axis]));
    let in_range = b.compare_imm(CompareOp::LtU, picked, table.shape[axis].into());
    let mask = place.in_tile(b).map_or(in_range, |in_tile| b.and(in_range, in_tile));
    let (lanes, first) = (place.lane_numbers(b), table.address(b, &place.index, place.axis));
    let along = b.binary_imm(BinaryOp::Mul, lanes, table.strides[place.axis].into());
    let across = b.binary_imm(BinaryOp::Mul, picked, stride.into());
    let (first, offsets) = (place.widen(b, first), b.add(along, across));
    let pointers = b.ptr_add(first, offsets, table.elem.bytes());
    let zero = b.bits(Type::vector(table.cell(), place.lanes), 0);
    let cells = b.op(OpKind::Load(Access::default()), &[pointers, mask, zero], b.ty(zero));
    table.decode(b, cells)
}

/// Whether every lane of a vector of bools is true.
pub(super) fn all(b: &mut Builder, mask: Value) -> Value {
    let lanes = b.shape(mask)[0];
    let bits = lanes.max(8);
    let picks = (0..bits).map(|bit| bit % lanes).collect();
    let repeated = b.op(OpKind::Permute(picks), &[mask, mask], Type::vector(Scalar::Bool, bits));
    let packed = b.op(OpKind::Cast(CastOp::Bitcast), &[repeated], Scalar::int(bits).expect("lanes are a power of two"));
    b.compare_imm(CompareOp::Eq, packed, -1)
}

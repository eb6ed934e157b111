//! Turns tiles whose rows lie across a nest's vectors, a square of vectors at a time, in registers.

use kernelc_ir::{BinaryOp, Builder, OpKind, Shape, Type, Value, Values};

use super::buffer::{Buffer, load_cells, store_cells};
use super::lowering::Lowering;
use super::nest::{Nest, Staged};
use super::term::{Term, long_axes};

/// Shuffles are cheapest within aligned groups of this many bytes.
const SHUFFLE_GROUP: u32 = 16;

impl Lowering<'_> {
    /// The natural axis of `leaf`, if it is not `axis` and turning the leaf beats gathering from it.
    fn crossing_axis(&self, leaf: Term, shape: Shape, axis: usize) -> Option<usize> {
        let is_worthwhile = leaf.varies(axis) && shape[axis] >= Nest::SHORTEST_ROW;
        self.natural_axis(leaf, shape).filter(|&natural| natural != axis && is_worthwhile)
    }

    /// Copies, with rows along `axis`, of the leaves under `roots` that lie across it.
    pub fn stage_crossing(&mut self, shape: Shape, axis: usize, roots: &[Term]) -> Staged {
        let mut crossing = Vec::new();
        self.explore(roots, &Staged::default(), |term| {
            let natural = self.crossing_axis(term, shape, axis);
            crossing.extend(natural.map(|natural| (term, natural)));
            natural.is_none()
        });
        let mut staged = Staged::default();
        for (leaf, natural) in crossing {
            let footprint = leaf.footprint(shape);
            let rows = footprint[natural].next_multiple_of(self.side(footprint, natural, axis));
            let ty = Type { elem: self.f.elem(leaf.value), shape: footprint.with(natural, rows) };
            let copy = Buffer { shape: footprint, ..self.new_buffer(ty, axis) };
            self.turn(leaf, natural, copy, axis);
            staged.insert(leaf, copy);
        }
        staged
    }

    /// Fills `buffer` with `term`, if that is a leaf that lies across `axis` and whole squares fit.
    pub fn fill_by_transposing(&mut self, buffer: Buffer, term: Term, axis: usize) -> bool {
        let shape = buffer.shape;
        let Some(natural) = self.crossing_axis(term, shape, axis) else { return false };
        let side = self.side(shape, natural, axis);
        let fits = buffer.strides[axis] == 1 && [natural, axis].iter().all(|&axis| shape[axis].is_multiple_of(side));
        if fits {
            self.turn(term, natural, buffer, axis);
        }
        fits
    }

    fn side(&self, shape: Shape, from: usize, to: usize) -> u32 {
        self.lanes(shape[from]).min(self.lanes(shape[to]))
    }

    /// Copies `leaf`, whose rows lie along `from`, to `target`, whose rows lie along `to` and which has room to spare.
    fn turn(&mut self, leaf: Term, from: usize, target: Buffer, to: usize) {
        let shape = target.shape;
        let source = self.in_buffer(leaf, shape).unwrap_or_else(|| self.copy_of(leaf, leaf.footprint(shape), from));
        let side = self.side(shape, from, to);
        let squares = shape.with(from, shape[from].div_ceil(side)).with(to, shape[to].div_ceil(side));
        let origin = Values::from_elem(self.index(0), shape.rank());
        self.each_index(squares, 0, origin, &mut |this, mut index| {
            let b = &mut this.b;
            for axis in [from, to] {
                index[axis] = b.binary_imm(BinaryOp::Mul, index[axis], side.into());
            }
            let (first_read, first_written) = (source.address(b, &index, from), target.address(b, &index, to));
            let pitch = |buffer: Buffer, axis: usize| i64::from(buffer.strides[axis]) * i64::from(buffer.elem.bytes());
            let read = |row: u32| {
                let address = if shape[to].is_multiple_of(side) {
                    b.ptr_add_bytes(first_read, i64::from(row) * pitch(source, to))
                } else {
                    let mut index = index.clone();
                    let wanted = b.binary_imm(BinaryOp::Add, index[to], row.into());
                    index[to] = b.binary_imm(BinaryOp::MinU, wanted, (shape[to] - 1).into());
                    source.address(b, &index, from)
                };
                load_cells(b, address, source.cell(), side)
            };
            let rows = (0..side).map(read).collect();
            for (row, vector) in (0..).zip(transpose_square(b, rows)) {
                let address = b.ptr_add_bytes(first_written, row * pitch(target, from));
                store_cells(b, address, vector);
            }
        });
    }

    /// Scalar loops over the axes of `shape` from `axis` on.
    pub fn each_index(&mut self, shape: Shape, axis: usize, index: Values, body: &mut dyn FnMut(&mut Self, Values)) {
        let Some(axis) = long_axes(shape).find(|&long| long >= axis) else { return body(self, index) };
        self.count_to(shape[axis], &mut |this, position| {
            let mut index = index.clone();
            index[axis] = position;
            this.each_index(shape, axis + 1, index, body);
        });
    }
}

/// Interleaving transposes the small squares within shuffle groups; then whole groups change places.
fn transpose_square(b: &mut Builder, mut rows: Vec<Value>) -> Vec<Value> {
    let (side, ty) = (rows.len(), b.ty(rows[0]));
    let group = side.min((SHUFFLE_GROUP / ty.elem.bytes()) as usize);
    let mut permute = |first: Value, second: Value, pick: &dyn Fn(usize) -> usize| {
        b.op(OpKind::Permute((0..side).map(|lane| pick(lane) as u32).collect()), &[first, second], ty)
    };
    for _ in 0..group.ilog2() {
        let interleave = |row: usize| {
            let (first, half) = (row - row % group + row % group / 2, row % 2 * group / 2);
            let pick = |lane: usize| lane % 2 * side + lane - lane % group + half + lane % group / 2;
            permute(rows[first], rows[first + group / 2], &pick)
        };
        rows = (0..side).map(interleave).collect();
    }
    for bit in (group.ilog2()..side.ilog2()).map(|bit| 1 << bit) {
        let swap = |row: usize| {
            let pick = |lane: usize| usize::from(lane & bit != 0) * side + (lane & !bit | row & bit);
            permute(rows[row & !bit], rows[row | bit], &pick)
        };
        rows = (0..side).map(swap).collect();
    }
    rows
}

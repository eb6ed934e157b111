//! Turns tiles whose rows lie across a nest's vectors, a square of vectors at a time, in registers.

use kernelc_ir::{BinaryOp, Builder, OpKind, Scalar, Shape, Type, Value, Values};

use super::buffer::{Buffer, load_cells, store_cells};
use super::lowering::Lowering;
use super::nest::{Nest, Staged};
use super::plain::InPlace;
use super::term::{Term, long_axes};

/// Shuffles are cheapest within aligned groups of this many bytes.
const SHUFFLE_GROUP: u32 = 16;

/// Where a tile that is to be turned lies.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Buffer(Buffer),
    Matrix(InPlace),
}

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
            let ty = Type { elem: self.f.elem(leaf.value), shape: leaf.footprint(shape) };
            let (source, copy) =
                (self.source(leaf, ty.shape, natural, axis), self.buffer_for_turning(ty, natural, axis));
            self.turn(source, natural, copy, axis);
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
            let source = self.source(term, shape, natural, axis);
            self.turn(source, natural, buffer, axis);
        }
        fits
    }

    fn side(&self, shape: Shape, from: usize, to: usize) -> u32 {
        self.lanes(shape[from]).min(self.lanes(shape[to]))
    }

    /// A buffer with rows along `to`, and room for whole squares.
    pub fn buffer_for_turning(&mut self, ty: Type, from: usize, to: usize) -> Buffer {
        let rows = ty.shape[from].next_multiple_of(self.side(ty.shape, from, to));
        Buffer { shape: ty.shape, ..self.new_buffer(ty.with_shape(ty.shape.with(from, rows)), to) }
    }

    /// `leaf` in memory with rows along `from`. A copy is spared if squares fit its rows, and it would prefetch nothing.
    fn source(&mut self, leaf: Term, shape: Shape, from: usize, to: usize) -> Source {
        let (footprint, rows) = (leaf.footprint(shape), self.index(shape[to]));
        let fits = footprint == shape && shape[from].is_multiple_of(self.side(shape, from, to));
        if let Some(buffer) = self.in_buffer(leaf, shape) {
            Source::Buffer(buffer)
        } else if fits
            && self.to_prefetch.is_empty()
            && let Some((_, matrix)) = self.in_place_or_copied(leaf, shape, from, rows)
        {
            Source::Matrix(matrix)
        } else {
            Source::Buffer(self.copy_of(leaf, footprint, from))
        }
    }

    /// Copies `source`, whose rows lie along `from`, to `target`, whose rows lie along `to` and which has room to spare.
    pub fn turn(&mut self, source: Source, from: usize, target: Buffer, to: usize) {
        let (shape, bytes) = (target.shape, target.elem.bytes());
        let side = self.side(shape, from, to);
        let squares = shape.with(from, shape[from].div_ceil(side)).with(to, shape[to].div_ceil(side));
        let origin = Values::from_elem(self.index(0), shape.rank());
        self.each_index(squares, 0, origin, &mut |this, mut index| {
            let b = &mut this.b;
            for axis in [from, to] {
                index[axis] = b.binary_imm(BinaryOp::Mul, index[axis], side.into());
            }
            let (first_written, top) = (target.address(b, &index, to), index[to]);
            let pitch = |buffer: Buffer, axis: usize| i64::from(buffer.strides[axis]) * i64::from(bytes);
            index[to] = b.int(Scalar::I64, 0);
            let (column, source_pitch) = match source {
                Source::Buffer(buffer) => (buffer.address(b, &index, from), b.int(Scalar::I64, pitch(buffer, to))),
                Source::Matrix(matrix) => (b.ptr_add(matrix.first, index[from], bytes), matrix.pitch),
            };
            let above = b.mul(top, source_pitch);
            let mut address = b.ptr_add(column, above, 1);
            let read = |row: u32| {
                if !shape[to].is_multiple_of(side) {
                    let wanted = b.binary_imm(BinaryOp::Add, top, row.into());
                    let inside = b.binary_imm(BinaryOp::MinU, wanted, (shape[to] - 1).into());
                    let above = b.mul(inside, source_pitch);
                    address = b.ptr_add(column, above, 1);
                } else if row > 0 {
                    address = b.ptr_add(address, source_pitch, 1);
                }
                load_cells(b, address, target.cell(), side)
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

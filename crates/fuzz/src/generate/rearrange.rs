//! Statements that move elements around.

use kernelc_ir::{BinaryOp, OpKind, Scalar, Shape, Type};

use super::pool::Datum;
use super::{Generator, MAX_ELEMENTS, MAX_RANK};

impl Generator {
    pub(super) fn rearrange(&mut self) {
        let tile = self.any_tile();
        let ty = self.b.ty(tile.value);
        let (shape, axis) = (ty.shape, self.rng.usize(..ty.shape.rank()));
        let others = shape.without(axis).count();
        let result = match self.rng.u8(..12) {
            0..3 if shape.rank() > 1 => {
                let mut order: Vec<u32> = (0..shape.rank() as u32).rev().collect();
                if shape.rank() > 2 {
                    self.rng.shuffle(&mut order);
                }
                tile.with(self.transpose(tile.value, &order))
            }
            3..5 if shape.rank() < MAX_RANK => {
                let (mut extents, axis) = (shape.to_vec(), self.rng.usize(..=shape.rank()));
                extents.insert(axis, 1);
                let narrow = self.reshape(tile.value, Shape::new(&extents));
                extents[axis] = self.extent(shape.count());
                tile.with(self.spread(narrow, Shape::new(&extents)))
            }
            5..7 => {
                let extent = if self.rng.bool() { shape[axis].div_ceil(2) } else { self.rng.u32(1..=shape[axis]) };
                let start = self.rng.u32(0..=shape[axis] - extent);
                let start = self.pick(&[0, shape[axis] - extent, start]);
                let kind = OpKind::Slice { axis: axis as u8, start };
                tile.with(self.op(kind, &[tile.value], ty.with_shape(shape.with(axis, extent))))
            }
            7..9 if 2 * shape.count() <= self.max_elements => self.concatenate(tile, axis),
            9 if shape.count() <= MAX_ELEMENTS / 4 => {
                let picked = if self.rng.bool() { shape } else { shape.with(axis, self.extent(others)) };
                let indices = self.operand(Type { elem: Scalar::I32, shape: picked }).value;
                let (op, beyond) =
                    (self.pick(&[BinaryOp::RemU, BinaryOp::RemU, BinaryOp::RemS]), self.pick(&[0, 0, 2]));
                let indices = self.binary_imm(op, indices, i64::from(shape[axis]) + beyond);
                tile.with(self.op(OpKind::Gather { axis: axis as u8 }, &[tile.value, indices], ty.with_shape(picked)))
            }
            _ => {
                let shape = self.factorize(shape.count() as u32);
                tile.with(self.reshape(tile.value, shape))
            }
        };
        self.keep(result);
    }

    /// End to end along `axis`, or interleaved along a new last axis.
    fn concatenate(&mut self, mut first: Datum, mut axis: usize) -> Datum {
        let ty = self.b.ty(first.value);
        let interleaves = ty.shape.rank() < MAX_RANK && self.chance(40);
        let extent = if interleaves || self.rng.bool() { ty.shape[axis] } else { self.rng.u32(1..=ty.shape[axis]) };
        let mut second = self.operand(ty.with_shape(ty.shape.with(axis, extent)));
        if interleaves {
            let shape = ty.shape.iter().copied().chain([1]).collect();
            [first, second] = [first, second].map(|side| side.with(self.reshape(side.value, shape)));
            axis = ty.shape.rank();
        }
        let shape = self.b.shape(first.value);
        let ty = ty.with_shape(shape.with(axis, shape[axis] + self.b.shape(second.value)[axis]));
        Datum::either(self.op(OpKind::Concat { axis: axis as u8 }, &[first.value, second.value], ty), first, second)
    }

    /// A shape of `count` elements.
    fn factorize(&mut self, mut count: u32) -> Shape {
        let mut extents = Vec::new();
        for _ in 1..self.rng.usize(1..=MAX_RANK) {
            let divisors: Vec<u32> = (1..=count).filter(|&divisor| count.is_multiple_of(divisor)).collect();
            extents.push(self.pick(&divisors));
            count /= extents[extents.len() - 1];
        }
        extents.push(count);
        self.rng.shuffle(&mut extents);
        Shape::new(&extents)
    }
}

//! Rearranging tiles, reducing them, and multiplying matrices.

use kernelc_ir::{BinaryOp, DotPrecision, OpKind, Shape, Type};

use super::arithmetic::by_class;
use super::{Built, Item, Number, Tile, narrow, shape_of};
use crate::Element;

fn extent(shape: Shape, axis: usize) -> Built<u32> {
    shape.get(axis).copied().ok_or_else(|| format!("a tile of shape {shape:?} has no axis {axis}"))
}

impl<'k, T: Item> Tile<'k, T> {
    /// An op on this tile alone, which `describe` chooses from its shape, with the result's.
    #[track_caller]
    fn rearrange(self, describe: impl FnOnce(Shape) -> Built<(OpKind, Shape)>) -> Self {
        self.builder.make(|draft| {
            let (kind, shape) = describe(draft.ir.shape(self.value))?;
            draft.op(kind, &[self.value], Type { elem: T::SCALAR, shape })
        })
    }

    /// Repeats it over `shape`, with which its last axes line up.
    #[track_caller]
    pub fn broadcast(self, shape: impl AsRef<[i32]>) -> Self {
        let shape = shape_of(shape.as_ref());
        self.builder.make(|draft| draft.stretch(self.value, shape?))
    }

    /// The same elements in row-major order.
    #[track_caller]
    pub fn reshape(self, shape: impl AsRef<[i32]>) -> Self {
        let shape = shape_of(shape.as_ref());
        self.rearrange(|old| {
            let shape = shape?;
            Ok((if old.is_empty() && shape.count() == 1 { OpKind::Splat } else { OpKind::Reshape }, shape))
        })
    }

    /// With a new axis of extent 1 at this position. `expand(1)` makes a column of a vector, and `expand(0)` a row.
    #[track_caller]
    pub fn expand(self, axis: usize) -> Self {
        self.rearrange(|shape| {
            let (before, after) =
                shape.split_at_checked(axis).ok_or_else(|| format!("{shape:?} has no place for axis {axis}"))?;
            Ok((
                if shape.is_empty() { OpKind::Splat } else { OpKind::Reshape },
                [before, &[1], after].concat().try_into()?,
            ))
        })
    }

    /// Axis `i` of the result is axis `order[i]` of this.
    #[track_caller]
    pub fn permute(self, order: impl AsRef<[usize]>) -> Self {
        let order = order.as_ref();
        self.rearrange(|shape| {
            let extents = order.iter().map(|&axis| extent(shape, axis)).collect::<Built<Vec<_>>>()?.try_into()?;
            Ok((OpKind::Transpose { order: order.iter().map(|&axis| axis as u32).collect() }, extents))
        })
    }

    /// Swaps the two axes of a matrix.
    #[track_caller]
    pub fn transpose(self) -> Self {
        self.permute([1, 0])
    }

    /// The part within `range` along `axis`.
    #[track_caller]
    pub fn slice(self, axis: usize, range: std::ops::Range<i32>) -> Self {
        self.rearrange(|shape| {
            if range.is_empty() || range.start < 0 || range.end as u32 > extent(shape, axis)? {
                return Err(format!("{range:?} is not a part of axis {axis} of {shape:?}"));
            }
            Ok((OpKind::Slice { axis: narrow(axis), start: range.start as u32 }, shape.with(axis, range.len() as u32)))
        })
    }

    /// This and then `other` along `axis`.
    #[track_caller]
    pub fn concat(self, other: Self, axis: usize) -> Self {
        self.builder.make(|draft| {
            let ty = draft.ir.ty(self.value);
            let joined = extent(ty.shape, axis)? + extent(draft.ir.shape(other.value), axis)?;
            let kind = OpKind::Concat { axis: narrow(axis) };
            draft.op(kind, &[self.value, other.value], ty.with_shape(ty.shape.with(axis, joined)))
        })
    }

    /// Takes each element's coordinate along `axis` from `indices`. An index out of range gives zero.
    #[track_caller]
    pub fn gather(self, indices: Tile<'k, i32>, axis: usize) -> Self {
        self.builder.make(|draft| {
            let ty = draft.ir.ty(indices.value).with_elem(T::SCALAR);
            draft.op(OpKind::Gather { axis: narrow(axis) }, &[self.value, indices.value], ty)
        })
    }
}

impl<'k, T: Number> Tile<'k, T> {
    /// One op, at the caller's line. A plain closure's would be at its own.
    #[track_caller]
    fn combiner(float: BinaryOp, signed: BinaryOp, unsigned: BinaryOp) -> impl FnOnce(Self, Self) -> Self {
        let (kind, caller) =
            (OpKind::Binary(by_class::<T, _>(float, signed, unsigned)), std::panic::Location::caller());
        move |a, b| {
            a.builder.tile(a.builder.attempt_at(caller, |draft| draft.elementwise(kind, [a.value, b.value], T::SCALAR)))
        }
    }

    /// The sums along `axis`, which the result lacks. They accumulate in `T`, in an order of the target's choosing.
    #[track_caller]
    pub fn sum(self, axis: usize) -> Self {
        self.builder.reduce(self, axis, Self::combiner(BinaryOp::FAdd, BinaryOp::Add, BinaryOp::Add))
    }

    /// The greatest elements along `axis`, which the result lacks.
    #[track_caller]
    pub fn max(self, axis: usize) -> Self {
        self.builder.reduce(self, axis, Self::combiner(BinaryOp::FMax, BinaryOp::MaxS, BinaryOp::MaxU))
    }

    /// The least elements along `axis`, which the result lacks.
    #[track_caller]
    pub fn min(self, axis: usize) -> Self {
        self.builder.reduce(self, axis, Self::combiner(BinaryOp::FMin, BinaryOp::MinS, BinaryOp::MinU))
    }

    /// The running sums along `axis`.
    #[track_caller]
    pub fn cumsum(self, axis: usize) -> Self {
        self.builder.scan(self, axis, Self::combiner(BinaryOp::FAdd, BinaryOp::Add, BinaryOp::Add))
    }

    /// This plus the matrix product of `a` and `b`, whose axes before the last two are batches. It accumulates in `T`,
    /// and keeps all the bits of `f32` operands. Integer operands must be signed.
    #[track_caller]
    pub fn add_dot<U: Element + Item>(self, a: Tile<'k, U>, b: Tile<'k, U>) -> Self {
        self.dot(a, b, DotPrecision::Ieee)
    }

    #[track_caller]
    fn dot<U: Item>(self, a: Tile<'k, U>, b: Tile<'k, U>, precision: DotPrecision) -> Self {
        self.builder.make(|draft| match U::IS_SIGNED {
            true => draft.op(OpKind::Dot { precision }, &[a.value, b.value, self.value], draft.ir.ty(self.value)),
            false => Err("a dot's operands must be floats or signed integers".into()),
        })
    }
}

impl Tile<'_, f32> {
    /// As [`add_dot`](Self::add_dot), but a GPU may round the operands to TF32 and use its tensor cores.
    #[track_caller]
    pub fn add_dot_tf32(self, a: Self, b: Self) -> Self {
        self.dot(a, b, DotPrecision::Tf32)
    }
}

//! Builds ops exactly as they are asked for, so that the builder's folding is under test too.

use kernelc_ir::{Access, BinaryOp, CastOp, CompareOp, HintKind, OpKind, Scalar, Shape, Type, Value, float};

use super::Generator;
use crate::case::{Argument, Contents};

impl Generator {
    pub(super) fn op(&mut self, kind: OpKind, operands: &[Value], ty: impl Into<Type>) -> Value {
        self.b.verbatim(kind, operands, &[ty.into()], &[])[0]
    }

    pub(super) fn effect(&mut self, kind: OpKind, operands: &[Value]) {
        self.b.verbatim(kind, operands, &[], &[]);
    }

    pub(super) fn bits(&mut self, ty: Type, bits: u64) -> Value {
        let scalar = self.op(OpKind::Const(bits & ty.elem.mask()), &[], ty.elem);
        self.spread(scalar, ty.shape)
    }

    /// An integer as a constant of any type.
    pub(super) fn number(&mut self, ty: impl Into<Type>, value: i64) -> Value {
        let ty = ty.into();
        self.bits(ty, if ty.elem.is_float() { float::encode(ty.elem, value as f64) } else { value as u64 })
    }

    /// An integer scalar that is a constant, an argument, or now and then in memory.
    pub(super) fn given(&mut self, elem: Scalar, value: i64) -> Value {
        let bits = value as u64 & elem.mask();
        let given = if self.oddity(if self.promises { 10 } else { 3 }) || self.chance(self.loaded_percents[1]) {
            self.loaded(elem, bits)
        } else if self.chance(40) {
            return self.number(elem, value);
        } else {
            self.argument(Argument::Scalar(bits), elem)
        };
        self.describe_scalar(given, elem.signed(bits))
    }

    /// An offset or a limit. Kernels for ragged sequences load those, and often promise their alignment.
    pub(super) fn ragged(&mut self, elem: Scalar, value: i64) -> Value {
        if !self.chance(self.loaded_percents[0]) {
            return self.given(elem, value);
        }
        let loaded = self.loaded(elem, value as u64 & elem.mask());
        if self.chance(30) {
            loaded
        } else {
            self.hint(HintKind::MultipleOf, loaded, &[1 << (value | 64).trailing_zeros()])
        }
    }

    fn loaded(&mut self, elem: Scalar, bits: u64) -> Value {
        let tensor = self.tensor(elem, 1, Contents::Only(bits));
        let pointer = self.argument(Argument::Tensor(tensor), Scalar::PTR);
        self.fetch(pointer, elem)
    }

    /// A load without a mask.
    pub(super) fn fetch(&mut self, pointers: Value, elem: Scalar) -> Value {
        let ty = self.b.ty(pointers).with_elem(elem);
        let (mask, other) = (self.number(ty.with_elem(Scalar::Bool), 1), self.number(ty, 0));
        self.op(OpKind::Load(Access::default()), &[pointers, mask, other], ty)
    }

    /// Splats a scalar, or broadcasts a tile of the same rank.
    pub(super) fn spread(&mut self, value: Value, shape: Shape) -> Value {
        match self.b.ty(value) {
            ty if ty.shape == shape => value,
            ty => {
                self.op(if ty.is_scalar() { OpKind::Splat } else { OpKind::Broadcast }, &[value], ty.with_shape(shape))
            }
        }
    }

    /// Spreads both to the shape that covers them.
    fn align(&mut self, lhs: Value, rhs: Value) -> [Value; 2] {
        let shape = match (self.b.shape(lhs), self.b.shape(rhs)) {
            (Shape::SCALAR, shape) | (shape, Shape::SCALAR) => shape,
            (left, right) => left.iter().zip(right.iter()).map(|(&left, &right)| left.max(right)).collect(),
        };
        [lhs, rhs].map(|value| self.spread(value, shape))
    }

    pub(super) fn binary(&mut self, op: BinaryOp, lhs: Value, rhs: Value) -> Value {
        let operands = self.align(lhs, rhs);
        self.op(OpKind::Binary(op), &operands, self.b.ty(operands[0]))
    }

    pub(super) fn binary_imm(&mut self, op: BinaryOp, lhs: Value, rhs: i64) -> Value {
        let rhs = self.number(self.b.elem(lhs), rhs);
        self.binary(op, lhs, rhs)
    }

    pub(super) fn compare(&mut self, op: CompareOp, lhs: Value, rhs: Value) -> Value {
        let operands = self.align(lhs, rhs);
        self.op(OpKind::Compare(op), &operands, self.b.ty(operands[0]).with_elem(Scalar::Bool))
    }

    pub(super) fn compare_imm(&mut self, op: CompareOp, lhs: Value, rhs: i64) -> Value {
        let rhs = self.number(self.b.elem(lhs), rhs);
        self.compare(op, lhs, rhs)
    }

    pub(super) fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
        self.op(OpKind::Select, &[condition, if_true, if_false], self.b.ty(if_true))
    }

    pub(super) fn cast(&mut self, op: CastOp, value: Value, elem: Scalar) -> Value {
        if self.b.elem(value) == elem {
            value
        } else {
            self.op(OpKind::Cast(op), &[value], self.b.ty(value).with_elem(elem))
        }
    }

    /// Truncates or sign-extends.
    pub(super) fn resize(&mut self, value: Value, elem: Scalar) -> Value {
        self.cast(if elem.bits() < self.b.elem(value).bits() { CastOp::Trunc } else { CastOp::Sext }, value, elem)
    }

    pub(super) fn ptr_add(&mut self, pointer: Value, offset: Value, elem: Scalar) -> Value {
        let operands = self.align(pointer, offset);
        self.op(OpKind::PtrAdd { scale: elem.bytes() }, &operands, self.b.ty(operands[0]))
    }

    pub(super) fn reshape(&mut self, value: Value, shape: Shape) -> Value {
        if self.b.shape(value) == shape {
            value
        } else {
            self.op(OpKind::Reshape, &[value], self.b.ty(value).with_shape(shape))
        }
    }

    pub(super) fn transpose(&mut self, value: Value, order: &[u32]) -> Value {
        let ty = self.b.ty(value).with_shape(self.b.shape(value).permuted(order));
        self.op(OpKind::Transpose { order: Shape::new(order) }, &[value], ty)
    }

    pub(super) fn iota(&mut self, extent: u32) -> Value {
        self.op(OpKind::Iota, &[], Type::new(Scalar::I32, &[extent]))
    }

    /// Makes a rank-1 tile run along `axis` of a tile of this rank.
    pub(super) fn along(&mut self, line: Value, axis: usize, rank: usize) -> Value {
        self.reshape(line, Shape::new(&vec![1; rank]).with(axis, self.b.shape(line)[0]))
    }

    /// Each element's coordinate along `axis`.
    pub(super) fn coordinates(&mut self, shape: Shape, axis: usize) -> Value {
        let line = self.iota(shape[axis]);
        let line = self.along(line, axis, shape.rank());
        self.spread(line, shape)
    }

    /// Each element's position in row-major order.
    pub(super) fn positions(&mut self, shape: Shape) -> Value {
        if self.chance(30) {
            let flat = self.iota(shape.count() as u32);
            return self.reshape(flat, shape);
        }
        let mut position = self.number(Scalar::I32, 0);
        for (axis, &extent) in shape.iter().enumerate() {
            let (scaled, line) = (self.binary_imm(BinaryOp::Mul, position, extent.into()), self.iota(extent));
            let line = self.along(line, axis, shape.rank());
            position = self.binary(BinaryOp::Add, scaled, line);
        }
        position
    }
}

//! Builder methods for the common ops, which work out their own result types.

use crate::{BinaryOp, Builder, CastOp, CompareOp, LoopHints, OpKind, Scalar, Shape, Type, UnaryOp, Value, Values};
use crate::{MAX_RANK, float};

impl Builder {
    /// These bits in every element of `ty`.
    pub fn bits(&mut self, ty: impl Into<Type>, bits: u64) -> Value {
        let ty = ty.into();
        let scalar = self.op(OpKind::Const(bits & ty.elem.mask()), &[], ty.elem);
        self.splat(scalar, ty.shape)
    }

    pub fn int(&mut self, ty: impl Into<Type>, value: i64) -> Value {
        self.bits(ty, value as u64)
    }

    pub fn i32(&mut self, value: i32) -> Value {
        self.int(Scalar::I32, value.into())
    }

    pub fn bool(&mut self, value: bool) -> Value {
        self.bits(Scalar::Bool, value.into())
    }

    /// The nearest value of a float type, in every element of `ty`.
    pub fn float(&mut self, ty: impl Into<Type>, value: f64) -> Value {
        let ty = ty.into();
        self.bits(ty, float::encode(ty.elem, value))
    }

    pub fn unary(&mut self, op: UnaryOp, value: Value) -> Value {
        self.op(OpKind::Unary(op), &[value], self.ty(value))
    }

    pub fn binary(&mut self, op: BinaryOp, lhs: Value, rhs: Value) -> Value {
        self.op(OpKind::Binary(op), &[lhs, rhs], self.ty(lhs))
    }

    /// An integer op whose right operand is a constant.
    pub fn binary_imm(&mut self, op: BinaryOp, lhs: Value, rhs: i64) -> Value {
        let rhs = self.int(self.ty(lhs), rhs);
        self.binary(op, lhs, rhs)
    }

    pub fn add(&mut self, lhs: Value, rhs: Value) -> Value {
        self.binary(BinaryOp::Add, lhs, rhs)
    }

    pub fn sub(&mut self, lhs: Value, rhs: Value) -> Value {
        self.binary(BinaryOp::Sub, lhs, rhs)
    }

    pub fn mul(&mut self, lhs: Value, rhs: Value) -> Value {
        self.binary(BinaryOp::Mul, lhs, rhs)
    }

    pub fn and(&mut self, lhs: Value, rhs: Value) -> Value {
        self.binary(BinaryOp::And, lhs, rhs)
    }

    pub fn not(&mut self, value: Value) -> Value {
        self.binary_imm(BinaryOp::Xor, value, -1)
    }

    pub fn compare(&mut self, op: CompareOp, lhs: Value, rhs: Value) -> Value {
        self.op(OpKind::Compare(op), &[lhs, rhs], self.ty(lhs).with_elem(Scalar::Bool))
    }

    /// An integer comparison whose right operand is a constant.
    pub fn compare_imm(&mut self, op: CompareOp, lhs: Value, rhs: i64) -> Value {
        let rhs = self.int(self.ty(lhs), rhs);
        self.compare(op, lhs, rhs)
    }

    /// A scalar condition applies to every element.
    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
        let condition = self.broadcast(condition, self.shape(if_true));
        self.op(OpKind::Select, &[condition, if_true, if_false], self.ty(if_true))
    }

    pub fn fma(&mut self, a: Value, b: Value, c: Value) -> Value {
        self.op(OpKind::Fma, &[a, b, c], self.ty(a))
    }

    pub fn cast(&mut self, op: CastOp, value: Value, elem: Scalar) -> Value {
        self.op(OpKind::Cast(op), &[value], self.ty(value).with_elem(elem))
    }

    /// Truncates or extends an integer, as the widths require.
    pub fn resize(&mut self, value: Value, elem: Scalar, signed: bool) -> Value {
        let extend = if signed { CastOp::Sext } else { CastOp::Zext };
        self.cast(if elem.bits() < self.elem(value).bits() { CastOp::Trunc } else { extend }, value, elem)
    }

    pub fn ptr_add(&mut self, pointer: Value, offset: Value, scale: u32) -> Value {
        self.op(OpKind::PtrAdd { scale }, &[pointer, offset], self.ty(pointer))
    }

    pub fn ptr_add_bytes(&mut self, pointer: Value, bytes: i64) -> Value {
        let offset = self.int(self.ty(pointer).with_elem(Scalar::I64), bytes);
        self.ptr_add(pointer, offset, 1)
    }

    pub fn iota(&mut self, extent: u32) -> Value {
        self.op(OpKind::Iota, &[], Type::new(Scalar::I32, &[extent]))
    }

    /// Each element's coordinate along `axis`, in a tile whose other extents are 1.
    pub fn iota_along(&mut self, shape: Shape, axis: usize) -> Value {
        let iota = self.iota(shape[axis]);
        self.reshape(iota, Shape::new(&[1; MAX_RANK][..shape.rank()]).with(axis, shape[axis]))
    }

    pub fn splat(&mut self, scalar: Value, shape: Shape) -> Value {
        self.op(OpKind::Splat, &[scalar], self.ty(scalar).with_shape(shape))
    }

    /// Takes a scalar, or a tile of the same rank.
    pub fn broadcast(&mut self, value: Value, shape: Shape) -> Value {
        let kind = if self.ty(value).is_scalar() { OpKind::Splat } else { OpKind::Broadcast };
        self.op(kind, &[value], self.ty(value).with_shape(shape))
    }

    pub fn reshape(&mut self, value: Value, shape: Shape) -> Value {
        self.op(OpKind::Reshape, &[value], self.ty(value).with_shape(shape))
    }

    pub fn transpose(&mut self, value: Value, order: &[u32]) -> Value {
        let ty = self.ty(value).with_shape(self.shape(value).permuted(order));
        self.op(OpKind::Transpose { order: Shape::new(order) }, &[value], ty)
    }

    /// A vector of these lanes; one lane stays a scalar.
    pub fn pack(&mut self, lanes: &[Value]) -> Value {
        match lanes {
            [only] => *only,
            _ => self.op(OpKind::Pack, lanes, Type::vector(self.elem(lanes[0]), lanes.len() as u32)),
        }
    }

    /// A scalar counts as a vector of one lane.
    pub fn extract(&mut self, vector: Value, lane: u32) -> Value {
        if self.ty(vector).is_scalar() { vector } else { self.op(OpKind::Extract(lane), &[vector], self.elem(vector)) }
    }

    /// How often Python's `range(start, stop, step)` iterates, as an unsigned integer of the bounds' type. A step of
    /// zero gives zero. Iteration `i` has the value `start + i × step`.
    pub fn trip_count(&mut self, start: Value, stop: Value, step: Value, signed: bool) -> Value {
        let zero = self.int(self.ty(step), 0);
        let down = if signed { self.compare(CompareOp::LtS, step, zero) } else { self.bool(false) };
        let (low, high) = (self.select(down, stop, start), self.select(down, start, stop));
        let negated = self.sub(zero, step);
        let stride = self.select(down, negated, step);
        let ordered = self.compare(if signed { CompareOp::LtS } else { CompareOp::LtU }, low, high);
        let moves = self.compare(CompareOp::Ne, step, zero);
        let runs = self.and(ordered, moves);
        let span = self.sub(high, low);
        let last = self.binary_imm(BinaryOp::Add, span, -1);
        let last_index = self.binary(BinaryOp::DivU, last, stride);
        let count = self.binary_imm(BinaryOp::Add, last_index, 1);
        self.select(runs, count, zero)
    }

    /// A `For` whose body maps the index and the carried values to the next carried values.
    pub fn for_loop(
        &mut self,
        count: Value,
        initial: &[Value],
        body: impl FnOnce(&mut Builder, Value, &[Value]) -> Values,
    ) -> Values {
        let operands: Values = [count].iter().chain(initial).copied().collect();
        let types = self.types(&operands);
        let params = self.open_region(&types, true);
        let next = body(self, params[0], &params[1..]);
        let region = self.close_region(&next);
        self.emit(OpKind::For(LoopHints::default()), &operands, &types[1..], &[region])
    }

    /// An `If`, or just one arm if the condition is a constant.
    pub fn if_else(
        &mut self,
        condition: Value,
        if_true: impl FnOnce(&mut Builder) -> Values,
        if_false: impl FnOnce(&mut Builder) -> Values,
    ) -> Values {
        if let Some(taken) = self.constant(condition) {
            return if taken == 1 { if_true(self) } else { if_false(self) };
        }
        self.open_region(&[], false);
        let yields = if_true(self);
        let first = self.close_region(&yields);
        self.open_region(&[], false);
        let yields = if_false(self);
        let second = self.close_region(&yields);
        self.emit(OpKind::If, &[condition], &self.types(&yields), &[first, second])
    }

    /// An `If` with no results and nothing to do otherwise.
    pub fn when(&mut self, condition: Value, then: impl FnOnce(&mut Builder)) {
        let if_true = |builder: &mut Builder| {
            then(builder);
            Values::new()
        };
        self.if_else(condition, if_true, |_| Values::new());
    }
}

//! Elementwise statements, from the ops that the IR defines to the last bit.

use kernelc_ir::{BinaryOp, CastOp, CompareOp, OpKind, Scalar, UnaryOp};

use super::pool::{Datum, exact_limit};
use super::{Generator, Role};

impl Generator {
    pub(super) fn elementwise(&mut self) {
        let first = self.any();
        let result = self.transform(first);
        self.keep(result);
    }

    /// Something of the same shape that depends on `first`.
    pub(super) fn transform(&mut self, first: Datum) -> Datum {
        let ty = self.b.ty(first.value);
        match self.rng.u8(..10) {
            0 => {
                let elem = self.elem();
                self.convert(first, elem)
            }
            1 => {
                let (condition, second) = (self.operand(ty.with_elem(Scalar::Bool)), self.operand(ty));
                let (if_true, if_false) = if self.rng.bool() { (first, second) } else { (second, first) };
                Datum::either(self.select(condition.value, if_true.value, if_false.value), first, second)
            }
            _ if ty.elem.is_float() => {
                let first = self.arithmetic(first);
                self.float_op(first)
            }
            _ => self.int_op(first),
        }
    }

    fn int_op(&mut self, first: Datum) -> Datum {
        use BinaryOp::*;
        let ty = self.b.ty(first.value);
        let second = match self.rng.u8(..10) {
            choice @ 0..4 => {
                let constant =
                    self.pick(&[-1, 0, 1, 2, 3, 4, 7, 8, 16, 31, 32, 255, -4, i64::MIN >> (64 - ty.elem.bits())]);
                if choice == 0 && ty.elem.bits() >= 32 {
                    let shared = self.given(ty.elem, constant);
                    self.spread(shared, ty.shape)
                } else {
                    self.number(ty, constant)
                }
            }
            _ => self.operand(ty).value,
        };
        let (lhs, rhs) = if self.chance(80) { (first.value, second) } else { (second, first.value) };
        Datum::plain(match self.rng.u8(..20) {
            0..3 => {
                use CompareOp::*;
                let op = self.pick(&[Eq, Ne, LtS, LeS, LtU, LeU]);
                self.compare(op, lhs, rhs)
            }
            _ if ty.elem == Scalar::Bool => {
                let op = self.pick(&[And, Or, Xor, And, Or, Xor, Add, MinU, MaxU]);
                self.binary(op, lhs, rhs)
            }
            3 => {
                let op = self.pick(&[UnaryOp::Abs, UnaryOp::LeadingZeros, UnaryOp::Popcount, UnaryOp::ReverseBits]);
                self.op(OpKind::Unary(op), &[lhs], ty)
            }
            4 => {
                let floats = [Scalar::F8E5M2, Scalar::F16, Scalar::BF16, Scalar::F32, Scalar::F64];
                let alike: Vec<Scalar> = floats.into_iter().filter(|float| float.bits() == ty.elem.bits()).collect();
                let elem = self.pick(&alike);
                self.cast(CastOp::Bitcast, lhs, elem)
            }
            5..13 => {
                let op = self.pick(&[Add, Add, Sub, Mul, And, Or, Xor]);
                self.binary(op, lhs, rhs)
            }
            _ => {
                let op = self.pick(&[
                    MulHiS, MulHiU, DivS, DivU, RemS, RemU, FloorDiv, FloorMod, Shl, ShrS, ShrU, MinS, MaxS, MinU, MaxU,
                ]);
                self.binary(op, lhs, rhs)
            }
        })
    }

    fn float_op(&mut self, first: Datum) -> Datum {
        use BinaryOp::*;
        let ty = self.b.ty(first.value);
        match self.rng.u8(..20) {
            0..3 => {
                use UnaryOp::*;
                let op = self.pick(&[FNeg, FAbs, Floor, Ceil, RoundZero, RoundEven, Sqrt]);
                let value = self.op(OpKind::Unary(op), &[first.value], ty);
                Datum { value, bound: first.bound.filter(|_| op != Sqrt), ..first }
            }
            3..5 => {
                let op = self.pick(&[CompareOp::FEq, CompareOp::FNe, CompareOp::FLt, CompareOp::FLe]);
                let second = self.operand(ty);
                Datum::plain(self.compare(op, first.value, second.value))
            }
            5 => {
                let settled = self.settled(first).value;
                let (value, int) =
                    (self.without_nan(settled), Scalar::int(ty.elem.bits()).expect("each width has one"));
                Datum::plain(self.cast(CastOp::Bitcast, value, int))
            }
            6 if ty.elem.bits() >= 32 => {
                let (second, third) = (self.operand(ty), self.operand(ty));
                let value = self.op(OpKind::Fma, &[first.value, second.value, third.value], ty);
                Datum { value, bound: None, any_zero: first.any_zero || second.any_zero || third.any_zero }
            }
            _ => {
                let op = self.pick(&[FAdd, FAdd, FAdd, FSub, FSub, FMul, FMul, FMul, FDiv, FRem, CopySign]);
                let op = if self.chance(20) { self.pick(&[FMin, FMax, FMinNan, FMaxNan]) } else { op };
                let mut second = self.operand(ty);
                if matches!(op, FDiv | CopySign) {
                    second = self.settled(second);
                    second.value = if op == CopySign { self.without_nan(second.value) } else { second.value };
                }
                let bound = first.bound.zip(second.bound).and_then(|(first, second)| match op {
                    FAdd | FSub => first.checked_add(second),
                    FMul => first.checked_mul(second),
                    FDiv | FRem => None,
                    _ => Some(first.max(second)),
                });
                let bound = bound.filter(|&bound| bound <= exact_limit(ty.elem));
                // What is added to a dot may join its sum, in the target's own order, so that sum must be exact.
                let is_dot = |value| self.b.producer(value).is_some_and(|op| matches!(op.kind, OpKind::Dot { .. }));
                let joins_dot = op == FAdd && (is_dot(first.value) || is_dot(second.value));
                let op = if joins_dot && bound.is_none() { FSub } else { op };
                Datum {
                    value: self.binary(op, first.value, second.value),
                    bound,
                    any_zero: first.any_zero || second.any_zero || matches!(op, FMin | FMax | FMinNan | FMaxNan),
                }
            }
        }
    }

    /// An assertion that holds for every element, but would not for padding.
    pub(super) fn assertion(&mut self) {
        let tile = self.any_tile().value;
        let shape = self.b.shape(tile);
        self.used.remove(&tile);
        let (positions, count) = (self.positions(shape), self.given(Scalar::I32, shape.count() as i64));
        let holds = self.compare(CompareOp::LtS, positions, count);
        self.effect(OpKind::Assert { message: "inside".into() }, &[holds]);
        self.mark_last(Role::Output);
    }
}

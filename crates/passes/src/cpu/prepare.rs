//! Small rewrites before and after the lowering.

use kernelc_ir::{
    Access, BinaryOp, Builder, CastOp, CpuTarget, Function, HintKind, OpData, OpKind, Scalar, Value, Values,
    rewrite_ops,
};

use super::bytes::multiplies_bytes;
use super::term::is_view;
use crate::flow::Nesting;

/// An `f32` holds the sum of this many products of 8-bit integers exactly.
const EXACT_DEPTH: u32 = 1024;

/// Turns `tile + a + b` into `tile + (a + b)`, for integers or pointers and scalars `a` and `b`. A tile that an unrolled
/// loop keeps advancing is then always one step from its start.
pub(super) fn merge_shifts(source: &Function) -> Function {
    rewrite_ops(source, |b, op, operands| {
        let kind = &source[op].kind;
        let as_shift = |b: &Builder, operands: &[Value]| match (kind, b.uniform(operands[0]), b.uniform(operands[1])) {
            (_, None, Some(distance)) => Some((operands[0], distance)),
            (OpKind::Binary(_), Some(distance), None) => Some((operands[1], distance)),
            _ => None,
        };
        if !matches!(kind, OpKind::PtrAdd { .. } | OpKind::Binary(BinaryOp::Add)) {
            return None;
        }
        let (shifted, second) = as_shift(b, operands)?;
        let (tile, first) = as_shift(b, &b.producer(shifted).filter(|inner| inner.kind == *kind)?.operands)?;
        let elem = if b.elem(tile).is_ptr() { Scalar::I64 } else { b.elem(tile) };
        let [first, second] = [first, second].map(|distance| b.resize(distance, elem, true));
        let total = b.add(first, second);
        let total = b.splat(total, b.shape(tile));
        Some(Values::from_slice(&[b.op(kind.clone(), &[tile, total], b.ty(tile))]))
    })
}

/// Turns `sum + dot(a, b, 0)` into `dot(a, b, sum)`, which saves a pass over the result.
pub(super) fn accumulate_in_dots(source: &Function) -> Function {
    let (uses, nesting) = (source.use_counts(), Nesting::of(source));
    rewrite_ops(source, |b, op, operands| {
        let OpKind::Binary(BinaryOp::Add | BinaryOp::FAdd) = source[op].kind else { return None };
        let is_absorbed = |&side: &usize| {
            let product = source[op].operands[side];
            let is_local = uses[product] == 1 && nesting.home(source, product) == nesting.block_of(op);
            let is_bare =
                |dot: &OpData| matches!(dot.kind, OpKind::Dot { .. }) && b.constant(dot.operands[2]) == Some(0);
            is_local && b.producer(operands[side]).is_some_and(is_bare)
        };
        let side = (0..2).rfind(is_absorbed)?;
        let (dot, sum) = (b.producer(operands[side])?.clone(), operands[1 - side]);
        Some(Values::from_slice(&[b.op(dot.kind, &[dot.operands[0], dot.operands[1], sum], b.ty(sum))]))
    })
}

/// Gives the operands of every dot types that the machine multiplies natively.
pub(super) fn widen_dots(source: &Function, target: &CpuTarget) -> Function {
    rewrite_ops(source, |b, op, operands| {
        let (kind @ OpKind::Dot { .. }, &[lhs, rhs, sum]) = (&source[op].kind, operands) else { return None };
        let dot = |b: &mut Builder, cast: CastOp, elem: Scalar, sum: Value| {
            let [lhs, rhs] = [lhs, rhs].map(|operand| {
                let operand = b.cast(cast, operand, elem);
                storable(b, operand)
            });
            b.op(kind.clone(), &[lhs, rhs, sum], b.ty(sum))
        };
        let (ty, shape, has_bytes) = (b.ty(sum), b.shape(lhs), [b.elem(lhs), b.elem(rhs)] == [Scalar::I8; 2]);
        let result = if ty.elem.is_float() {
            let elem =
                if operands.iter().any(|&value| b.elem(value) == Scalar::F64) { Scalar::F64 } else { Scalar::F32 };
            let wide = b.cast(CastOp::Float, sum, elem);
            let wide = dot(b, CastOp::Float, elem, wide);
            b.cast(CastOp::Float, wide, ty.elem)
        } else if has_bytes && ty.elem == Scalar::I32 && multiplies_bytes(target, b.shape(rhs)) {
            dot(b, CastOp::Sext, Scalar::I8, sum)
        } else if has_bytes && shape[shape.rank() - 1] <= EXACT_DEPTH {
            // Float multiply-adds are about three times as fast as those of 32-bit integers.
            let zero = b.bits(ty.with_elem(Scalar::F32), 0);
            let product = dot(b, CastOp::SignedToFloat, Scalar::F32, zero);
            let product = b.cast(CastOp::FloatToSigned, product, Scalar::I32);
            let product = b.resize(product, ty.elem, true);
            b.add(sum, product)
        } else {
            dot(b, CastOp::Sext, ty.elem, sum)
        };
        Some(Values::from_slice(&[result]))
    })
}

/// Views and index arithmetic are never stored, so an empty hint gives such an operand a name that can be.
fn storable(b: &mut Builder, operand: Value) -> Value {
    if b.elem(operand).is_float() && !b.producer(operand).is_some_and(|op| is_view(b, op)) {
        return operand;
    }
    let values = b.shape(operand).iter().map(|_| 1).collect();
    b.op(OpKind::Hint { kind: HintKind::Constant, values }, &[operand], b.ty(operand))
}

/// Turns the scalar atomics on a program's own memory, which no other thread sees, into a load and a store.
pub(super) fn drop_needless_locks(source: &Function) -> Function {
    rewrite_ops(source, |b, op, operands| {
        let (&OpKind::Atomic { op, .. }, &[pointer, value, mask]) = (&source[op].kind, operands) else { return None };
        if b.elem(pointer) != Scalar::SHARED_PTR {
            return None;
        }
        let combine = op.combiner()?;
        let zero = b.bits(b.ty(value), 0);
        let old = b.op(OpKind::Load(Access::default()), &[pointer, mask, zero], b.ty(value));
        let new = b.binary(combine, old, value);
        b.effect(OpKind::Store(Access::default()), &[pointer, new, mask]);
        Some(Values::from_slice(&[old]))
    })
}

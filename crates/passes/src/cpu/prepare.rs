//! Rewrites of tile IR that leave the lowering fewer cases.

use kernelc_ir::{Builder, CastOp, Function, HintKind, OpKind, Scalar, Value, Values, rewrite_ops};

use super::term::is_view;

/// An `f32` holds the sum of this many products of 8-bit integers exactly.
const EXACT_DEPTH: u32 = 1024;

/// Gives the three operands of every dot one type that the machine multiplies natively.
pub(super) fn widen_dots(source: &Function) -> Function {
    rewrite_ops(source, |b, op, operands| {
        let (kind @ OpKind::Dot { .. }, &[lhs, rhs, sum]) = (&source[op].kind, operands) else { return None };
        let dot = |b: &mut Builder, cast: CastOp, elem: Scalar, sum: Value| {
            let [lhs, rhs] = [lhs, rhs].map(|operand| {
                let operand = b.cast(cast, operand, elem);
                storable(b, operand)
            });
            b.op(kind.clone(), &[lhs, rhs, sum], b.ty(sum))
        };
        let (ty, shape) = (b.ty(sum), b.shape(lhs));
        let result = if ty.elem.is_float() {
            let elem =
                if operands.iter().any(|&value| b.elem(value) == Scalar::F64) { Scalar::F64 } else { Scalar::F32 };
            let wide = b.cast(CastOp::Float, sum, elem);
            let wide = dot(b, CastOp::Float, elem, wide);
            b.cast(CastOp::Float, wide, ty.elem)
        } else if [b.elem(lhs), b.elem(rhs)] == [Scalar::I8; 2] && shape[shape.rank() - 1] <= EXACT_DEPTH {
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

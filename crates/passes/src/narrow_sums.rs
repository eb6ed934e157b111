//! Computes sums and products of narrow floats in `f32`, for machines that take the elements in order. There a `bf16`
//! sum of ones would stop at 256, where a GPU's tree of partial sums goes on.

use kernelc_ir::{BinaryOp, CastOp, Function, OpData, OpKind, Scalar, Type, Values, rewrite_ops};

pub fn widen_narrow_sums(source: &Function) -> Function {
    rewrite_ops(source, |b, op, operands| {
        let data = &source[op];
        let combine = sole_combiner(source, data).filter(|kind| matches!(kind, BinaryOp::FAdd | BinaryOp::FMul))?;
        let result = Some(source.ty(data.results[0])).filter(|ty| ty.elem.bits() < 32)?;
        let tile = b.cast(CastOp::Float, operands[0], Scalar::F32);
        let pair = b.open_region(&[Type::from(Scalar::F32); 2], false);
        let combined = b.binary(combine, pair[0], pair[1]);
        let region = b.close_region(&[combined]);
        let wide = b.emit(data.kind.clone(), &[tile], &[result.with_elem(Scalar::F32)], &[region])[0];
        Some(Values::from_slice(&[b.cast(CastOp::Float, wide, result.elem)]))
    })
}

/// The op with which a reduction or scan combines its two scalars, if it does nothing else.
pub(crate) fn sole_combiner(f: &Function, op: &OpData) -> Option<BinaryOp> {
    matches!(op.kind, OpKind::Reduce { .. } | OpKind::Scan { .. }).then_some(())?;
    let region = &f[op.regions[0]];
    let (&[only], &[left, right]) = (&region.ops[..], &region.params[..]) else { return None };
    let OpKind::Binary(kind) = f[only].kind else { return None };
    let combines_both = f[only].operands[..] == [left, right] || f[only].operands[..] == [right, left];
    (combines_both && f[only].results == region.yields).then_some(kind)
}

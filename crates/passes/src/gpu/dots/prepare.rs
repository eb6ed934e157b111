//! Rewrites dots into the forms that tensor cores take.

use kernelc_ir::{BinaryOp, Builder, CastOp, CompareOp, Def, DotPrecision, Function, GpuTarget, Op, OpKind, Scalar};
use kernelc_ir::{HintKind, Rewrite, Rewriter, Value, Values, rewrite_ops};

use crate::flow::Nesting;

pub(in crate::gpu) fn prepare_dots(f: &Function, target: &GpuTarget) -> Function {
    let mut fusion = Fusion { rewriter: Rewriter::new(f), nesting: Nesting::of(f), uses: f.use_counts() };
    fusion.rewrite_body();
    let f = &fusion.rewriter.builder.finish();
    rewrite_ops(f, |b, op, operands| {
        let OpKind::Dot { precision } = f[op].kind else { return None };
        let native = |elem| !Scalar::is_fp8(elem) || target.fp8 && matches!(elem, Scalar::F8E4M3 | Scalar::F8E5M2);
        let [mut left, mut right] = [operands[0], operands[1]];
        if !native(b.elem(left)) || !native(b.elem(right)) {
            [left, right] = [left, right].map(|side| b.cast(CastOp::Float, side, Scalar::F16));
        }
        let result = b.elem(operands[2]);
        let narrow = result.is_float() && result.bits() < 32;
        let sum = if narrow { b.cast(CastOp::Float, operands[2], Scalar::F32) } else { operands[2] };
        let sum = match precision {
            DotPrecision::Tf32x3 if b.elem(left) == Scalar::F32 => three_passes(b, left, right, sum),
            _ => b.op(OpKind::Dot { precision }, &[left, right, sum], b.ty(sum)),
        };
        Some(Values::from_slice(&[b.cast(CastOp::Float, sum, result)]))
    })
}

/// Splits each operand into a tf32 and what that leaves, and drops only the product of the two small parts.
fn three_passes(b: &mut Builder, left: Value, right: Value, sum: Value) -> Value {
    const TF32_BITS: i64 = !0x1fff;
    // An empty hint lets the parts have a layout of their own, so that an operand is converted once, before the split.
    let [left, right] = [left, right].map(|whole| {
        let values = b.shape(whole).iter().map(|_| 1).collect();
        b.op(OpKind::Hint { kind: HintKind::Constant, values }, &[whole], b.ty(whole))
    });
    let [(left_high, left_low), (right_high, right_low)] = [left, right].map(|whole| {
        let bits = b.cast(CastOp::Bitcast, whole, Scalar::I32);
        let high = b.binary_imm(BinaryOp::And, bits, TF32_BITS);
        let high = b.cast(CastOp::Bitcast, high, Scalar::F32);
        (high, b.binary(BinaryOp::FSub, whole, high))
    });
    let (ty, dot) = (b.ty(sum), || OpKind::Dot { precision: DotPrecision::Tf32 });
    let zero = b.bits(ty, 0);
    let small = b.op(dot(), &[left_low, right_high, zero], ty);
    let small = b.op(dot(), &[left_high, right_low, small], ty);
    // An infinite operand makes the small parts NaN. The large ones decide what the result is then.
    let is_number = b.compare(CompareOp::FEq, small, small);
    let small = b.select(is_number, small, zero);
    let product = b.op(dot(), &[left, right, small], ty);
    b.binary(BinaryOp::FAdd, sum, product)
}

/// Turns `sum + dot(a, b)` into `dot(a, b, sum)`.
///
/// Legal where: the dot starts from zero, has no other use, and is in the same block. Not for fp8, whose tensor cores
/// accumulate with fewer bits, so that adding separately is how a kernel asks for precision.
struct Fusion<'f> {
    rewriter: Rewriter<'f>,
    nesting: Nesting,
    uses: cranelift_entity::SecondaryMap<Value, u32>,
}

impl<'f> Rewrite<'f> for Fusion<'f> {
    fn rewriter(&mut self) -> &mut Rewriter<'f> {
        &mut self.rewriter
    }

    fn rewrite_op(&mut self, op: Op) -> Values {
        let (f, data) = (self.rewriter.source, &self.rewriter.source[op]);
        let fusable = |side: usize| {
            let Def::Result(dot, _) = f.def(data.operands[side]) else { return None };
            let fresh = matches!(f[dot].kind, OpKind::Dot { .. }) && f.constant(f[dot].operands[2]) == Some(0);
            let local = self.uses[data.operands[side]] == 1 && self.nesting.block_of(dot) == self.nesting.block_of(op);
            (fresh && local && !f.elem(f[dot].operands[0]).is_fp8()).then(|| (&f[dot], data.operands[1 - side]))
        };
        let adds = matches!(data.kind, OpKind::Binary(BinaryOp::FAdd | BinaryOp::Add));
        let Some((dot, sum)) = adds.then(|| fusable(1).or_else(|| fusable(0))).flatten() else {
            return self.copy_op(op);
        };
        let operands = self.rewriter.get_all(&[dot.operands[0], dot.operands[1], sum]);
        self.rewriter.builder.set_loc(dot.loc);
        self.rewriter.builder.emit(dot.kind.clone(), &operands, &[f.ty(sum)], &[])
    }
}

//! What a mask says along one axis, where that is only how far the tile reaches.

use kernelc_ir::{CompareOp, OpKind, Scalar, Value};

use super::Context;
use crate::analysis::Step;
use crate::analysis::masks::Conjunction;
use crate::analysis::polynomial::AxisMap;

/// A comparison of a tile that counts up with a scalar.
pub(in crate::gpu) struct Limit {
    pub counting: Value,
    pub bound: Value,
    /// `LtS`, `LeS` or `LtU`.
    pub test: CompareOp,
}

impl Limit {
    /// The ≤ of the test's signedness.
    pub fn order(&self) -> CompareOp {
        if self.test == CompareOp::LtU { CompareOp::LeU } else { CompareOp::LeS }
    }
}

/// The limits along `axis`, if `mask` is a conjunction of those and of what does not change along it.
pub(super) fn limits_along(Context { f, analysis, .. }: Context, mask: Value, axis: usize) -> Option<Vec<Limit>> {
    analysis.recomputable(mask).then_some(())?;
    let marked: AxisMap = (0..f.shape(mask).rank()).map(|own| (own == axis).then_some(axis)).collect();
    let mut limits = Vec::new();
    for (mask, marked) in Conjunction::of(f, mask, marked).tiles.into_iter().rev() {
        let along = marked.iter().position(Option::is_some);
        let Some(along) = along.filter(|&along| analysis.step(mask, along) != Step::Const(0)) else { continue };
        let (&OpKind::Compare(test @ (CompareOp::LtS | CompareOp::LeS | CompareOp::LtU)), &[counting, bound]) =
            f.producer(mask).map(|op| (&op.kind, &op.operands[..]))?
        else {
            return None;
        };
        let step = |other: usize| Step::Const((other == along).into());
        let counts = f.shape(counting).long_axes().all(|other| analysis.step(counting, other) == step(other));
        (counts && matches!(f.elem(counting), Scalar::I32 | Scalar::I64)).then_some(())?;
        limits.push(Limit { counting, bound: f.uniform(bound)?, test });
    }
    Some(limits)
}

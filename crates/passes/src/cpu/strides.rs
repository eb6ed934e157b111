//! The address analysis, run twice: on the program as it is, and as if no index were ever clamped.
//!
//! Kernels keep indices in range with `i % n`, `minimum(i, n)` or `where(i < n, i, 0)`. Such a *clamp* hides the stride,
//! yet changes nothing in all but the last tile. Loops test that at run time, and then use the second set of facts.

use cranelift_entity::SecondaryMap;
use kernelc_ir::{BinaryOp, Function, HintKind, OpData, OpKind, Value};

use super::term::{Term, is_view, long_axes};
use crate::analysis::{Analysis, Step};

/// The longest chain of lazy ops, which bounds the lowering's recursion.
pub(super) const LONGEST_CHAIN: u32 = 128;

pub(super) struct Strides {
    exact: Analysis,
    /// Absent if there is no clamp.
    unclamped: Option<Analysis>,
    /// For each clamp, the operand that it usually passes on.
    clamps: SecondaryMap<Value, Option<u8>>,
    /// Tiles that are computed from scalars alone, with nothing stored on the way.
    closed: SecondaryMap<Value, bool>,
}

impl Strides {
    pub fn of(f: &Function) -> Strides {
        let (exact, mut relaxed) = (Analysis::of(f), None);
        let mut strides = Strides { exact, unclamped: None, clamps: SecondaryMap::new(), closed: SecondaryMap::new() };
        let mut chains: SecondaryMap<Value, u32> = SecondaryMap::new();
        for op in f.ops_within(f.body) {
            let (data, &[result]) = (&f[op], &f[op].results[..]) else { continue };
            if f.ty(result).is_scalar() || !data.operands.iter().all(|&operand| strides.is_closed(f, operand)) {
                continue;
            }
            chains[result] = 1 + data.operands.iter().map(|&operand| chains[operand]).max().unwrap_or(0);
            if chains[result] > LONGEST_CHAIN {
                continue;
            }
            if let Some(passed) = strides.clamped_operand(f, data) {
                strides.clamps[result] = Some(passed);
                let copy = &mut relaxed.get_or_insert_with(|| f.clone())[op];
                let values = f.shape(result).iter().map(|_| 1).collect();
                copy.kind = OpKind::Hint { kind: HintKind::MultipleOf, values };
                copy.operands = [data.operands[usize::from(passed)]].into_iter().collect();
            } else if is_view(f, data) || matches!(data.kind, OpKind::Iota | OpKind::Hint { .. }) {
                strides.closed[result] = true;
            } else if data.kind.is_elementwise() {
                let compares_indices = || data.operands.iter().all(|&operand| strides.is_affine(f, operand));
                strides.closed[result] = match data.kind {
                    OpKind::Compare(op) => !op.is_float() && compares_indices(),
                    _ => strides.is_affine(f, result),
                };
            }
        }
        strides.unclamped = relaxed.as_ref().map(Analysis::of);
        strides
    }

    fn clamped_operand(&self, f: &Function, op: &OpData) -> Option<u8> {
        use BinaryOp::*;
        let counts = |index: usize| {
            let value = op.operands[index];
            let steps = || long_axes(f.shape(value)).map(|axis| self.exact.step(value, axis));
            f.elem(value).is_int()
                && steps().all(|step| matches!(step, Step::Const(_)))
                && steps().any(|step| step != Step::Const(0))
        };
        let is_fixed = |index: usize| f.uniform(op.operands[index]).is_some();
        match op.kind {
            OpKind::Binary(RemS | RemU | FloorMod | MinS | MinU | MaxS) if counts(0) && is_fixed(1) => Some(0),
            OpKind::Binary(MinS | MinU | MaxS) if counts(1) && is_fixed(0) => Some(1),
            OpKind::Select if counts(1) && is_fixed(2) && !is_fixed(0) => Some(1),
            _ => None,
        }
    }

    /// Whether `value` is cheap index arithmetic, which can be computed anywhere in its scope.
    pub fn is_closed(&self, f: &Function, value: Value) -> bool {
        f.ty(value).is_scalar() || self.closed[value]
    }

    pub fn is_affine(&self, f: &Function, value: Value) -> bool {
        !f.elem(value).is_float() && long_axes(f.shape(value)).all(|axis| self.exact.step(value, axis) != Step::Unknown)
    }

    pub fn is_affine_unclamped(&self, f: &Function, value: Value) -> bool {
        let analysis = self.unclamped.as_ref().unwrap_or(&self.exact);
        !f.elem(value).is_float() && long_axes(f.shape(value)).all(|axis| analysis.step(value, axis) != Step::Unknown)
    }

    /// The operand that `value` passes on while in range, if it is a clamp.
    pub fn clamp(&self, value: Value) -> Option<usize> {
        self.clamps[value].map(usize::from)
    }

    /// How `term` changes along the nest's `axis`.
    pub fn step(&self, term: Term, axis: usize) -> Step {
        term.own_axis(axis).map_or(Step::Const(0), |axis| self.exact.step(term.value, axis))
    }

    pub fn unclamped_step(&self, term: Term, axis: usize) -> Step {
        let analysis = self.unclamped.as_ref().unwrap_or(&self.exact);
        term.own_axis(axis).map_or(Step::Const(0), |axis| analysis.step(term.value, axis))
    }

    /// Whether every aligned group of `lanes` pointers along the nest's `axis` is `bytes` apart.
    pub fn is_consecutive(&self, pointers: Term, axis: usize, lanes: u32, bytes: u32) -> bool {
        pointers.own_axis(axis).is_some_and(|own| {
            pointers.view[own].offset.is_multiple_of(lanes)
                && self.exact.run_with_stride(pointers.value, own, bytes.into()) >= lanes
        })
    }
}

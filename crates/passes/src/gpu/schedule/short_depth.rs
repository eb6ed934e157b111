//! Lets a matmul's last iteration skip the part of K that is masked off.
//!
//! Legal where both operands are loads whose masks limit K and whose masked elements are zero, so that each skipped
//! product is of two zeros. It is tried for a kernel's only dot, if that accumulates by `wgmma` from shared memory,
//! and the rows of an operand that lies along K are not whole cache lines: otherwise K seldom ends inside a tile.

use kernelc_ir::{Op, OpKind};

use super::Context;
use super::limits::{Limit, limits_along, marking};
use crate::analysis::polynomial::renamed_axes;
use crate::gpu::access::AccessPattern;
use crate::gpu::dots::{Fragment, Instruction};
use crate::specialize::LINE_BYTES;

pub(super) fn dot_with_masked_depth(context: Context) -> Option<(Op, [Vec<Limit>; 2])> {
    let Context { f, analysis, dots, .. } = context;
    let (&dot, plan) = dots.iter().next().filter(|_| dots.len() == 1)?;
    let accumulates = f.producer(f[dot].operands[2]).is_none();
    (plan.instruction == Instruction::Wgmma && accumulates && !plan.operands[0].in_registers).then_some(())?;
    let mut is_ragged = false;
    let mut limits = |operand: &Fragment| {
        let mut seen = (operand.value, marking(operand.shape.rank(), operand.depth_axis));
        while let Some(source) = renamed_axes(f, seen.0, &seen.1) {
            seen = source;
        }
        let load = f.producer(seen.0).filter(|op| matches!(op.kind, OpKind::Load(_)))?;
        let pattern = AccessPattern::of(f, analysis, load)?;
        let start = analysis.facts(pattern.pointers).axes[pattern.axis].start;
        let lines = LINE_BYTES.min(pattern.shape[pattern.axis] * pattern.element_bytes);
        is_ragged |= seen.1[pattern.axis].is_some() && start < lines;
        let is_zero_filled = f.constant(load.operands[2]) == Some(0);
        limits_along(context, load.operands[1], seen.1).filter(|limits| is_zero_filled && !limits.is_empty())
    };
    let limits = [limits(&plan.operands[0])?, limits(&plan.operands[1])?];
    is_ragged.then_some((dot, limits))
}

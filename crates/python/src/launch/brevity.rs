//! Finds the CPU launches that certainly end within microseconds, and so keep the GIL. Giving it up takes several locks,
//! and a whole switch interval if another thread takes it.

use kernelc::Target;
use kernelc::ir::{Function, OpKind};

/// The elements that a brief launch computes, counted over all of its ops and programs.
const MOST_ELEMENTS: u64 = 1 << 16;

/// The largest grid on which a launch of `function` is brief.
pub fn most_programs(function: &Function, target: Target) -> u64 {
    let elements = function.ops_within(function.body).into_iter().try_fold(1u64, |total, op| {
        let op = &function[op];
        let largest = op.operands.iter().chain(&op.results).map(|&value| function.shape(value).count()).max();
        let repeats = match op.kind {
            OpKind::For(_) | OpKind::While | OpKind::Dot { .. } | OpKind::Print { .. } => return None,
            OpKind::Reduce { .. } | OpKind::Scan { .. } => function.ops_within(op.regions[0]).len() as u64,
            _ => 1,
        };
        Some(total.saturating_add(largest.unwrap_or(1).saturating_mul(repeats)))
    });
    elements.filter(|_| target == Target::Cpu).map_or(0, |elements| MOST_ELEMENTS / elements)
}

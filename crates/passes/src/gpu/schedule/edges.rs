//! Widens the narrow accesses of long rows that end inside a vector, or start unaligned. Whole aligned vectors move as
//! such, and the few at a row's edges element by element, so that nothing outside the mask is touched.
//!
//! Legal where: the access is a plain load or store of global memory; one axis is contiguous throughout; and along it
//! the mask changes only by `x < limit`, with `x` counting up by one. A row in which `x` wraps is all edge.
//! A load cuts an unaligned vector from the two aligned ones around it, so no element's thread depends on its address.

use kernelc_ir::{Op, OpKind, Scalar};

use super::limits::{Limit, limits_along};
use super::{Context, Schedule};
use crate::analysis::Step;
use crate::gpu::access::AccessPattern;
use crate::specialize::VECTOR_BYTES;

/// In a shorter row, most warps would hold an edge.
const LONG_ROW_BYTES: u32 = 1024;
/// With less of an unaligned row in each thread, its edges cost more than its vectors save.
const SHIFTED_BYTES: u32 = 64;
/// Every vector has its own code for being an edge, which would slow the assembler down for larger shares of a tile.
const MOST_ELEMENTS: u64 = 128;

pub(in crate::gpu) struct Edged {
    /// With the longer vectors.
    pub pattern: AccessPattern,
    /// The longest that need no care.
    pub without_edges: u32,
    /// All that the mask says along them.
    pub limits: Vec<Limit>,
}

pub(super) fn widen_accesses(context: Context, schedule: &mut Schedule) {
    let f = context.f;
    for op in f.ops_within(f.body) {
        let is_staged = f[op].results.iter().any(|result| schedule.staged.contains_key(result));
        if !is_staged && let Some(edged) = widened(context, op) {
            schedule.edged.insert(op, edged);
        }
    }
}

fn widened(context: Context, op: Op) -> Option<Edged> {
    let Context { f, analysis, thread_bits, .. } = context;
    let (OpKind::Load(access) | OpKind::Store(access)) = f[op].kind else { return None };
    let narrow = AccessPattern::of(f, analysis, &f[op])?;
    let AccessPattern { pointers, mask, shape, element_bytes, axis, writes, .. } = narrow;
    let row_bytes = shape.get(axis)? * element_bytes;
    let pays = row_bytes >= LONG_ROW_BYTES && narrow.is_narrow() && shape.count() >> thread_bits <= MOST_ELEMENTS;
    let is_plain = !access.volatile && f.elem(pointers) == Scalar::PTR && analysis.recomputable(pointers);
    (pays && is_plain && analysis.step(pointers, axis) == Step::Const(element_bytes.into())).then_some(())?;
    (writes || f.uniform(f[op].operands[2]).is_some()).then_some(())?;

    let [(_, whole), _, (_, aligned), _] = narrow.limits(analysis);
    let widest = (VECTOR_BYTES / element_bytes).min(whole);
    let in_place = AccessPattern { vector: widest.min(aligned), ..narrow };
    let may_shift = !writes && widest * element_bytes == VECTOR_BYTES && row_bytes >> thread_bits >= SHIFTED_BYTES;
    let shifted = may_shift.then_some(AccessPattern { vector: widest, shifted: true, ..narrow });
    let pattern = if in_place.is_narrow() { shifted? } else { in_place };
    Some(Edged { pattern, without_edges: narrow.vector, limits: limits_along(context, mask, axis)? })
}

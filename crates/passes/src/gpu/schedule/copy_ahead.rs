//! Software pipelining in one role: every thread starts its share of later iterations' loads with `cp.async`.
//!
//! Legal where: the load is directly in a counted loop's body and moves at least 4 aligned bytes at a time; and its
//! addresses and mask come from the loop's index through pure ops and undisturbed loads, not from carried values.

use kernelc_ir::{Def, Effect, Op, OpKind, Value};
use rustc_hash::FxHashSet;

use super::candidates::{Candidate, is_undisturbed};
use super::{Context, Schedule};

const LEAST_COPY_BYTES: u32 = 4;

pub(in crate::gpu) struct Pipeline {
    pub stages: u32,
    /// Their results, in program order.
    pub loads: Vec<Value>,
    /// The ops of the body that their addresses and masks need, in program order.
    pub addressing: Vec<Op>,
}

pub(super) fn pipeline_loops(context: Context, candidates: &[Candidate], schedule: &mut Schedule) {
    let Context { f, nesting, thread_bits, .. } = context;
    for candidate in candidates {
        let (Some((around, stages @ 2..)), pattern) = (candidate.repeats, &candidate.pattern) else { continue };
        let (result, body) = (f[candidate.load].results[0], f[around].regions[0]);
        let direct = matches!(f[around].kind, OpKind::For(_)) && nesting.block_of(candidate.load) == body;
        let bytes = pattern.vector_in(&pattern.coalesced(thread_bits)) * pattern.element_bytes;
        if schedule.staged.contains_key(&result) || !direct || bytes < LEAST_COPY_BYTES {
            continue;
        }
        let Some(needed) = addressing(context, candidates, around, candidate.load) else { continue };
        let pipeline =
            schedule.pipelines.entry(around).or_insert(Pipeline { stages, loads: vec![], addressing: vec![] });
        pipeline.loads.push(result);
        let in_either = |op: &Op| needed.contains(op) || pipeline.addressing.contains(op);
        pipeline.addressing = f[body].ops.iter().copied().filter(in_either).collect();
        schedule.staged.insert(result, candidate.staged(stages));
    }
}

/// The ops of the loop that `load`'s operands need, if all of them can run early.
fn addressing(context: Context, candidates: &[Candidate], around: Op, load: Op) -> Option<FxHashSet<Op>> {
    let (f, body) = (context.f, context.f[around].regions[0]);
    let can_run_early = |op: Op| match f[op].kind {
        OpKind::Load(access) => {
            let is_candidate = candidates.iter().any(|candidate| candidate.load == op);
            !access.volatile && !is_candidate && is_undisturbed(context, body, f[op].operands[0])
        }
        OpKind::Dot { .. } => false,
        ref kind => kind.effect() == Effect::Pure,
    };
    index_slice(context, around, load, can_run_early).filter(|_| is_undisturbed(context, body, f[load].operands[0]))
}

/// The ops of the loop that `load`'s pointers and mask need, if they need no carried value and all pass `test`.
pub(super) fn index_slice(context: Context, around: Op, load: Op, test: impl Fn(Op) -> bool) -> Option<FxHashSet<Op>> {
    let Context { f, nesting, .. } = context;
    let (mut pending, mut needed) = (f[load].operands[..2].to_vec(), FxHashSet::default());
    while let Some(value) = pending.pop() {
        match f.def(value) {
            _ if nesting.home(f, value) != f[around].regions[0] => {}
            Def::Param(_, 0) => {}
            Def::Result(op, _) if f[op].regions.is_empty() && test(op) => {
                pending.extend(needed.insert(op).then_some(&f[op].operands).into_iter().flatten());
            }
            _ => return None,
        }
    }
    Some(needed)
}

//! Software pipelining in one role: every thread starts its share of later iterations' loads with `cp.async`.
//!
//! Legal where: the load is directly in a counted loop's body and moves at least 4 aligned bytes at a time; and its
//! addresses and mask come from the loop's index through pure ops and undisturbed loads, not from carried values.

use kernelc_ir::{Def, Effect, Op, OpKind, Value};
use rustc_hash::FxHashSet;

use super::candidates::{Candidate, is_undisturbed, undisturbed};
use super::refusal::require;
use super::{Context, Refusal, Schedule};

const LEAST_COPY_BYTES: u32 = 4;

pub(in crate::gpu) struct Pipeline {
    pub stages: u32,
    /// Their results, in program order.
    pub loads: Vec<Value>,
    /// The ops of the body that their addresses and masks need, in program order.
    pub addressing: Vec<Op>,
}

pub(super) fn pipeline_loops(context: Context, candidates: &[Candidate], schedule: &mut Schedule) {
    let f = context.f;
    for candidate in candidates {
        let result = f[candidate.load].results[0];
        if schedule.staged.contains_key(&result) {
            continue;
        }
        let refuse = |why| schedule.refusals.async_copy.push((candidate.load, why));
        let Ok((around, stages, needed)) = place(context, candidates, candidate).map_err(refuse) else { continue };
        let body = f[around].regions[0];
        let pipeline =
            schedule.pipelines.entry(around).or_insert(Pipeline { stages, loads: vec![], addressing: vec![] });
        pipeline.loads.push(result);
        let in_either = |op: &Op| needed.contains(op) || pipeline.addressing.contains(op);
        pipeline.addressing = f[body].ops.iter().copied().filter(in_either).collect();
        schedule.staged.insert(result, candidate.staged(stages));
    }
}

/// The loop in which the load runs ahead, its stages, and the ops that run ahead with it.
fn place(
    context: Context,
    candidates: &[Candidate],
    candidate: &Candidate,
) -> Result<(Op, u32, FxHashSet<Op>), Refusal> {
    let (Context { f, nesting, thread_bits, .. }, pattern) = (context, &candidate.pattern);
    let (around, stages) = candidate.repeats.ok_or(Refusal::NotInLoop)?;
    require(stages > 1, Refusal::OneStage)?;
    let direct = matches!(f[around].kind, OpKind::For(_)) && nesting.block_of(candidate.load) == f[around].regions[0];
    require(direct, Refusal::Conditional)?;
    let bytes = pattern.vector_in(&pattern.coalesced(thread_bits)) * pattern.element_bytes;
    require(bytes >= LEAST_COPY_BYTES, Refusal::Narrow)?;
    Ok((around, stages, addressing(context, candidates, around, candidate.load)?))
}

/// The ops of the loop that `load`'s operands need, if all of them can run early.
fn addressing(context: Context, candidates: &[Candidate], around: Op, load: Op) -> Result<FxHashSet<Op>, Refusal> {
    let (f, body) = (context.f, context.f[around].regions[0]);
    let can_run_early = |op: Op| match f[op].kind {
        OpKind::Load(access) => {
            let is_candidate = candidates.iter().any(|candidate| candidate.load == op);
            !access.volatile && !is_candidate && is_undisturbed(context, body, f[op].operands[0])
        }
        OpKind::Dot { .. } => false,
        ref kind => kind.effect() == Effect::Pure,
    };
    undisturbed(context, body, f[load].operands[0])?;
    index_slice(context, around, load, can_run_early)
}

/// The ops of the loop that `load`'s pointers and mask need, if they need no carried value and all pass `test`.
pub(super) fn index_slice(
    context: Context,
    around: Op,
    load: Op,
    test: impl Fn(Op) -> bool,
) -> Result<FxHashSet<Op>, Refusal> {
    let Context { f, nesting, .. } = context;
    let (mut pending, mut needed) = (f[load].operands[..2].to_vec(), FxHashSet::default());
    while let Some(value) = pending.pop() {
        match f.def(value) {
            _ if nesting.home(f, value) != f[around].regions[0] => {}
            Def::Param(_, 0) => {}
            Def::Result(op, _) if f[op].regions.is_empty() && test(op) => {
                pending.extend(needed.insert(op).then_some(&f[op].operands).into_iter().flatten());
            }
            _ => return Err(Refusal::Late(value)),
        }
    }
    Ok(needed)
}

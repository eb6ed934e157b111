//! Software pipelining in one role: every thread starts its share of later iterations' loads with `cp.async`.
//!
//! Legal where: the load is directly in a counted loop's body and moves at least 4 aligned bytes at a time; and its
//! addresses and mask come through pure ops and undisturbed loads from the loop's index, and from carried scalars that
//! are updated in the same way.

use kernelc_ir::{Def, Effect, Op, OpKind, Value};
use rustc_hash::FxHashSet;

use super::candidates::{Candidate, is_undisturbed, undisturbed};
use super::refusal::require;
use super::{Context, Refusal, Schedule};
use crate::gpu::budget::blocks_by_memory;
use crate::gpu::dots::Instruction;
use crate::gpu::pressure::{REGISTER_FILE, peak_registers};

const LEAST_COPY_BYTES: u32 = 4;
/// About what a thread needs besides its tiles.
const OTHER_REGISTERS: u32 = 48;

pub(in crate::gpu) struct Pipeline {
    pub stages: u32,
    /// It has one buffer fewer than stages, and refills each as soon as it has been read, at the cost of a barrier.
    pub lean: bool,
    /// Their results, in program order.
    pub loads: Vec<Value>,
    /// The ops of the body that their addresses and masks need, in program order.
    pub addressing: Vec<Op>,
    /// The loop's variables that those need. The copies carry their own, which are iterations ahead.
    pub variables: Vec<usize>,
}

impl Pipeline {
    pub fn slots(&self) -> u32 {
        self.stages - u32::from(self.lean)
    }
}

pub(super) fn pipeline_loops(context: Context, candidates: &[Candidate], schedule: &mut Schedule) {
    let f = context.f;
    for candidate in candidates {
        let result = f[candidate.load].results[0];
        if schedule.staged.contains_key(&result) {
            continue;
        }
        let refuse = |why| schedule.refusals.async_copy.push((candidate.load, why));
        let Ok((around, stages, (needed, variables))) = place(context, candidates, candidate).map_err(refuse) else {
            continue;
        };
        let body = f[around].regions[0];
        let pipeline = schedule.pipelines.entry(around).or_insert(Pipeline {
            stages,
            lean: false,
            loads: vec![],
            addressing: vec![],
            variables: vec![],
        });
        pipeline.loads.push(result);
        let in_either = |op: &Op| needed.contains(op) || pipeline.addressing.contains(op);
        pipeline.addressing = f[body].ops.iter().copied().filter(in_either).collect();
        pipeline.variables.extend(variables);
        pipeline.variables.sort_unstable();
        pipeline.variables.dedup();
        schedule.staged.insert(result, candidate.staged(stages));
    }
}

/// Takes a buffer from the rings that would let fewer blocks run at once than registers do. `wgmma` reads its operands
/// in the background, so it needs them all.
pub(super) fn make_rings_lean(context: Context, schedule: &mut Schedule) {
    if schedule.pipelines.is_empty() || context.dots.values().any(|plan| plan.instruction == Instruction::Wgmma) {
        return;
    }
    let by_registers = (REGISTER_FILE / (peak_registers(context) + OTHER_REGISTERS)) >> context.thread_bits;
    for pipeline in schedule.pipelines.values_mut() {
        let bytes: u64 = pipeline.loads.iter().map(|load| u64::from(schedule.staged[load].placement.bytes())).sum();
        let blocks = |slots: u32| blocks_by_memory(bytes * u64::from(slots), context.target).min(by_registers.into());
        pipeline.lean = blocks(pipeline.stages - 1) > blocks(pipeline.stages);
        for load in &pipeline.loads {
            schedule.staged.get_mut(load).expect("it is staged").slots = pipeline.slots();
        }
    }
}

/// The loop in which the load runs ahead, its stages, and the ops that run ahead with it.
fn place(context: Context, candidates: &[Candidate], candidate: &Candidate) -> Result<(Op, u32, Slice), Refusal> {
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
fn addressing(context: Context, candidates: &[Candidate], around: Op, load: Op) -> Result<Slice, Refusal> {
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
    slice(context, around, load, can_run_early, true)
}

/// The ops of the loop that `load`'s pointers and mask need, if they need no carried value and all pass `test`.
pub(super) fn index_slice(
    context: Context,
    around: Op,
    load: Op,
    test: impl Fn(Op) -> bool,
) -> Result<FxHashSet<Op>, Refusal> {
    slice(context, around, load, test, false).map(|(ops, _)| ops)
}

/// Ops of a loop's body, and the indices of the scalar variables that they need.
type Slice = (FxHashSet<Op>, Vec<usize>);

fn slice(context: Context, around: Op, load: Op, test: impl Fn(Op) -> bool, may_carry: bool) -> Result<Slice, Refusal> {
    let (Context { f, nesting, .. }, body) = (context, context.f[around].regions[0]);
    let (mut pending, mut needed, mut variables) = (f[load].operands[..2].to_vec(), FxHashSet::default(), Vec::new());
    let mut first_variable = None;
    while let Some(value) = pending.pop() {
        match f.def(value) {
            _ if nesting.home(f, value) != body => {}
            Def::Param(_, 0) => {}
            Def::Param(_, place) if variables.contains(&(place - 1)) => {}
            Def::Param(_, place) if may_carry && f.ty(value).is_scalar() => {
                first_variable.get_or_insert(value);
                variables.push(place - 1);
                pending.push(f[body].yields[place - 1]);
            }
            Def::Result(op, _) if f[op].regions.is_empty() && test(op) => {
                pending.extend(needed.insert(op).then_some(&f[op].operands).into_iter().flatten());
            }
            _ => return Err(Refusal::Late(first_variable.unwrap_or(value))),
        }
    }
    Ok((needed, variables))
}

//! Warp specialisation: a producer warp runs only the control flow and the scalars that TMA loads need, as far ahead
//! of the other warps as its rings allow. Nested, consecutive and conditional loops need no special case.
//!
//! Legal where: the load lifts to a tensor copy and is undisturbed in the whole kernel, and the producer's part needs
//! only scalars, counted loops, branches and undisturbed loads.

use kernelc_ir::{Block, Effect, Op, OpKind, Value};

use super::candidates::{Candidate, is_undisturbed, undisturbed};
use super::refusal::require;
use super::tensor_copy::{Lifter, TensorCopy};
use super::{Context, Refusal, Schedule};
use crate::dead_code::Liveness;
use crate::gpu::dots::Instruction;
use crate::gpu::views::View;

/// The most warps that leave room for a producer's warpgroup and a useful number of registers.
const MAX_THREAD_BITS: u32 = 9;

pub(in crate::gpu) struct Roles {
    pub rings: Vec<Ring>,
    /// The loads' results, in program order, which is also the order of the tensor maps.
    pub loads: Vec<Value>,
    /// What the producer runs.
    pub producer: Liveness,
}

/// Buffers that are filled and emptied in turn. Loads whose tiles are never needed at one time share them.
pub(in crate::gpu) struct Ring {
    pub slots: u32,
    pub slot_bytes: u32,
    pub blocks: Vec<Block>,
}

impl Roles {
    pub fn bytes(&self) -> u64 {
        self.rings.iter().map(|ring| u64::from(ring.slots) * u64::from(ring.slot_bytes)).sum()
    }
}

pub(super) fn refuse_all(candidates: &[Candidate], why: Refusal, schedule: &mut Schedule) {
    schedule.refusals.tensor_copy.extend(candidates.iter().map(|candidate| (candidate.load, why)));
}

pub(super) fn specialize_warps(context: Context, candidates: &[Candidate], schedule: &mut Schedule) {
    let Context { f, analysis, nesting, dots, thread_bits, .. } = context;
    let worthwhile = dots.values().any(|plan| plan.instruction == Instruction::Wgmma);
    if !worthwhile || thread_bits > MAX_THREAD_BITS {
        return refuse_all(candidates, if worthwhile { Refusal::ManyWarps } else { Refusal::NoWgmma }, schedule);
    }
    let lift = |candidate: &Candidate| {
        let lifter = Lifter { f, analysis, nesting, pattern: candidate.pattern };
        require(candidate.width >= 16, Refusal::ShortRows)?;
        let copy = lifter.lift(&candidate.placement, candidate.width)?;
        undisturbed(context, f.body, candidate.pattern.pointers)?;
        require(can_produce(context, &producer_part(context, [(candidate, &copy)])), Refusal::Unproducible)?;
        Ok(copy)
    };
    let refused = &mut schedule.refusals.tensor_copy;
    let mut lift = |candidate: &Candidate| lift(candidate).map_err(|why| refused.push((candidate.load, why))).ok();
    let lifted: Vec<(&Candidate, TensorCopy)> =
        candidates.iter().filter_map(|candidate| Some((candidate, lift(candidate)?))).collect();
    // Threads that unpack what they copy themselves meet at a barrier anyway, and a producer would cost them a block.
    let is_unpacked = |candidate: &Candidate| {
        let is_lifted = lifted.iter().any(|(other, _)| other.load == candidate.load);
        let is_read_in_place = dots
            .values()
            .flat_map(|plan| &plan.operands)
            .any(|operand| View::of(f, operand.value).source == f[candidate.load].results[0]);
        let is_pipelined = candidate.repeats.is_some_and(|(_, stages)| stages > 1)
            && candidate.pattern.vector * candidate.pattern.element_bytes >= 4;
        !is_lifted && !is_read_in_place && is_pipelined
    };
    if candidates.iter().any(is_unpacked) {
        return refused.extend(lifted.iter().map(|(candidate, _)| (candidate.load, Refusal::BesideUnpacking)));
    }
    let slots = |candidate: &Candidate| {
        // What an inner loop reads all along changes too rarely to be worth a second buffer.
        let Some((around, stages)) = candidate.repeats else { return 1 };
        let is_inside = |other: &Candidate| {
            other.repeats.is_some_and(|(inner, _)| nesting.enclosing(nesting.block_of(inner)).any(|op| op == around))
        };
        if lifted.iter().any(|(other, _)| is_inside(other)) { 1 } else { stages }
    };
    let slots: Vec<u32> = lifted.iter().map(|(candidate, _)| slots(candidate)).collect();
    if slots.iter().all(|&slots| slots == 1) {
        return refused.extend(lifted.iter().map(|(candidate, _)| (candidate.load, Refusal::NothingRepeats)));
    }

    let producer = producer_part(context, lifted.iter().map(|(candidate, copy)| (*candidate, copy)));
    let mut roles = Roles { rings: Vec::new(), loads: Vec::new(), producer };
    let ops = f.ops_within(f.body);
    let place = |op: Op| ops.iter().position(|&other| other == op).expect("it is in the function");
    let span = |candidate: &Candidate| {
        let last = candidate.users[1];
        place(candidate.load)
            ..=f[last].regions.iter().flat_map(|&region| f.ops_within(region)).fold(place(last), |_, op| place(op))
    };
    let mut sharers: Vec<Vec<&Candidate>> = Vec::new();
    for ((candidate, copy), slots) in lifted.into_iter().zip(slots) {
        let (block, slot_bytes) = (nesting.block_of(candidate.load), candidate.placement.bytes().max(128));
        let is_apart =
            |other: &&Candidate| nesting.block_of(other.load) != block && span(other).end() < span(candidate).start();
        let is_free = |(ring, users): (&Ring, &Vec<&Candidate>)| {
            let (least, most) = (ring.slot_bytes.min(slot_bytes), ring.slot_bytes.max(slot_bytes));
            // Growing a deep ring for one tile would cost more than a buffer of its own.
            let suits = most.is_multiple_of(least) && (ring.slots == slots || slot_bytes <= ring.slot_bytes);
            suits && (ring.slots == slots || slots == 1) && users.iter().all(is_apart)
        };
        // The ring that is nearest in size leaves the others for their like, and the deepest lets the load start soonest.
        let free = (0..sharers.len()).filter(|&ring| is_free((&roles.rings[ring], &sharers[ring])));
        let ring = free
            .min_by_key(|&ring| {
                (roles.rings[ring].slot_bytes.abs_diff(slot_bytes), std::cmp::Reverse(roles.rings[ring].slots))
            })
            .unwrap_or_else(|| {
                roles.rings.push(Ring { slots, slot_bytes, blocks: Vec::new() });
                sharers.push(Vec::new());
                roles.rings.len() - 1
            });
        roles.rings[ring].slot_bytes = roles.rings[ring].slot_bytes.max(slot_bytes);
        roles.rings[ring].blocks.push(block);
        sharers[ring].push(candidate);
        let result = f[candidate.load].results[0];
        roles.loads.push(result);
        schedule.staged.insert(result, super::Staged { produced: Some((ring, copy)), ..candidate.staged(slots) });
    }
    schedule.roles = Some(roles);
}

fn producer_part<'a>(
    Context { f, nesting, .. }: Context,
    copies: impl IntoIterator<Item = (&'a Candidate, &'a TensorCopy)>,
) -> Liveness {
    let (mut ops, mut values) = (Vec::new(), Vec::new());
    for (candidate, copy) in copies {
        ops.extend(nesting.owner(nesting.block_of(candidate.load)));
        values.extend(copy.corner.scalars(f).into_iter().chain(copy.conditions.iter().copied()));
    }
    Liveness::of(f, nesting, ops, values)
}

fn can_produce(context: Context, needed: &Liveness) -> bool {
    let f = context.f;
    let can_run = |op: Op| match f[op].kind {
        OpKind::Load(access) => !access.volatile && is_undisturbed(context, f.body, f[op].operands[0]),
        ref kind => kind.effect() == Effect::Pure,
    };
    needed.values.keys().filter(|&value| needed.values.contains(value)).all(|value| f.ty(value).is_scalar())
        && f.ops_within(f.body).into_iter().filter(|&op| needed.ops.contains(op)).all(can_run)
}

//! Decides which loads run ahead of their uses, through rings of shared buffers. It comes before layouts, because
//! such a tile has no registers: each user reads it in its own layout.
//!
//! A load moves ahead of the program's earlier accesses, so it must not read an argument that the code around it
//! writes, and that code may hold no barrier, ordered atomic or unknown side effect.

mod candidates;
mod copy_ahead;
mod edges;
mod grid;
mod limits;
mod load_early;
mod prefetch;
mod refusal;
mod relay;
mod roles;
mod tensor_copy;
mod tensor_store;
mod unasked;
mod window;

use kernelc_ir::layout::{LANE_BITS, Layout, Placement};
use kernelc_ir::{Function, GpuTarget, Op, Value};
use rustc_hash::FxHashMap;

pub(super) use self::candidates::{SMALL_BYTES, slab_placement};
pub(super) use self::copy_ahead::Pipeline;
pub(super) use self::edges::Edged;
pub(super) use self::grid::{GridOrder, programs_are_independent};
pub(super) use self::limits::Limit;
pub(super) use self::load_early::load_early;
pub(super) use self::prefetch::Prefetch;
pub(super) use self::refusal::{Refusal, Refusals};
pub(super) use self::relay::RelayedLoop;
pub(super) use self::roles::{Ring, Roles};
pub(super) use self::tensor_copy::{Corner, TensorCopy, TileBox};
pub(super) use self::tensor_store::TensorStore;
pub(super) use self::unasked::stage_reading_loop;
pub(super) use self::window::{HIGH_BIT, Window};
use super::access::AccessPattern;
use super::dots::DotPlans;
use super::{Options, Transformation};
use crate::analysis::Analysis;
use crate::flow::Nesting;

#[derive(Default)]
pub(super) struct Schedule {
    /// By the load's result.
    pub staged: FxHashMap<Value, Staged>,
    /// By the loop.
    pub pipelines: FxHashMap<Op, Pipeline>,
    /// By the loop.
    pub prefetches: FxHashMap<Op, Prefetch>,
    /// By the load or store.
    pub edged: FxHashMap<Op, Edged>,
    pub roles: Option<Roles>,
    pub order: GridOrder,
    /// It counts only while the order is persistent.
    relayed: Option<RelayedLoop>,
    /// Planned last, once the layouts are known.
    pub tensor_store: Option<TensorStore>,
    /// Warpgroups may take turns at the tensor cores.
    pub ping_pong: bool,
    /// Loads may take a path without masks.
    pub unmask: bool,
    /// Integer divisions by one number may share its reciprocal.
    pub share_reciprocals: bool,
    pub refusals: Refusals,
}

/// A load whose tile arrives in shared memory.
pub(super) struct Staged {
    pub placement: Placement,
    /// The axis that is contiguous there.
    pub axis: usize,
    pub slots: u32,
    /// The first and the last op of its block that use it.
    pub users: [Op; 2],
    /// The ring that the producer fills, and how. Without it every thread copies its share.
    pub produced: Option<(usize, TensorCopy)>,
}

#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub f: &'a Function,
    pub analysis: &'a Analysis,
    pub nesting: &'a Nesting,
    pub dots: &'a DotPlans,
    pub thread_bits: u32,
    pub target: &'a GpuTarget,
}

impl Schedule {
    /// No loop gets more than `stage_limit` stages.
    pub fn plan(context: Context, options: &Options, stage_limit: u32) -> Schedule {
        let mut schedule = Schedule::default();
        let candidates = candidates::find(context, options.stages, stage_limit, &mut schedule.refusals);
        if options.lifts_to_tensor_maps(context.target) {
            roles::specialize_warps(context, &candidates, &mut schedule);
        } else {
            roles::refuse_all(&candidates, Refusal::Unavailable, &mut schedule);
        }
        copy_ahead::pipeline_loops(context, &candidates, &mut schedule);
        if options.allows(Transformation::LeanRings) {
            copy_ahead::make_rings_lean(context, &mut schedule);
        }
        if options.allows(Transformation::RowEdges) {
            edges::widen_accesses(context, &mut schedule);
        }
        if options.allows(Transformation::Prefetch) {
            prefetch::prefetch_loops(context, &mut schedule);
        }
        schedule.share_reciprocals = options.allows(Transformation::Divisions);
        schedule.unmask = options.allows(Transformation::Unmask);
        schedule.ping_pong = schedule.roles.is_some() && options.allows(Transformation::PingPong);
        if !context.dots.is_empty() && grid::programs_are_independent(context.f) {
            let persistent = options.allows(Transformation::Persistence) && grid::has_even_work(context, &schedule);
            let sorted = || grid::longest_first(context).filter(|_| options.allows(Transformation::LongestFirst));
            let paired = options.allows(Transformation::Multicast) && grid::is_worth_pairing(context, &schedule);
            schedule.order = if persistent { GridOrder::Persistent { paired } } else { sorted().unwrap_or_default() };
            if persistent && options.allows(Transformation::Relay) {
                schedule.relayed = RelayedLoop::find(context, &schedule);
            }
        } else if context.thread_bits == LANE_BITS as u32 && super::warps::wants_one(context.f, options) {
            schedule.order = GridOrder::InWarps;
        }
        schedule
    }

    pub fn relayed(&self) -> Option<&RelayedLoop> {
        self.relayed.as_ref().filter(|_| matches!(self.order, GridOrder::Persistent { .. }))
    }

    /// The pattern in which `op` is lowered, if it is an access.
    pub fn pattern_of(&self, context: Context, op: Op, result_is_used: bool) -> Option<AccessPattern> {
        let widened = self.edged.get(&op).map(|edged| edged.pattern);
        widened.or_else(|| AccessPattern::on_target(context, &context.f[op], result_is_used))
    }

    /// The edges of `op`, if its vectors in `layout` are long enough to have any.
    pub fn edges_in(&self, op: Op, layout: &Layout) -> Option<&Edged> {
        self.edged.get(&op).filter(|edged| edged.pattern.vector_in(layout) > edged.without_edges)
    }

    pub fn tensor_store_of(&self, op: Op) -> Option<&TensorStore> {
        self.tensor_store.as_ref().filter(|plan| plan.store == op)
    }

    /// All TMA copies, in the order of their maps.
    pub fn tensor_copies(&self) -> impl Iterator<Item = &TensorCopy> {
        let loads = self.roles.iter().flat_map(|roles| &roles.loads);
        let produced = loads.map(|load| &self.staged[load].produced.as_ref().expect("the producer loads it").1);
        produced.chain(self.tensor_store.iter().map(|plan| &plan.copy))
    }

    /// The most stages that any loop has.
    pub fn stages(&self) -> Option<u32> {
        let copied = self.pipelines.values().map(|pipeline| pipeline.stages);
        self.staged.values().map(|staged| staged.slots).chain(copied).max()
    }

    /// The shared memory that is certainly in use at one time.
    pub fn least_bytes(&self) -> u64 {
        let bytes =
            |value: &Value| u64::from(self.staged[value].slots) * u64::from(self.staged[value].placement.bytes());
        let copied = self.pipelines.values().map(|pipeline| pipeline.loads.iter().map(bytes).sum());
        copied.max().unwrap_or(0).max(self.roles.as_ref().map_or(0, Roles::bytes))
    }
}

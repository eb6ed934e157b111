//! The rings of buffers between the producer and the consumers, and the consumers' side of them.
//!
//! Each slot has two mbarriers: *full* ends a phase when a tile has landed, and *empty* when every consumer warp has
//! given the slot back. Both roles count their turns at each ring, modulo twice its slots, which gives slot and parity.

use kernelc_ir::layout::LinearMap;
use kernelc_ir::{BinaryOp, CompareOp, GpuOp, Op, OpKind, Scalar, Value};

use super::Lowering;
use crate::gpu::emit::SharedTile;
use crate::gpu::schedule::{Ring, Roles};

const MBARRIER_BYTES: u32 = 8;

#[derive(Clone)]
pub(super) struct RingState {
    buffer: Value,
    /// The first slot's barriers.
    full: Value,
    empty: Value,
    slots: u32,
    slot_bytes: u32,
    /// The turn of the next load.
    pub turn: Value,
    /// The turn before it, where that is at hand.
    previous: Option<Value>,
}

/// One turn at a ring.
pub(super) struct Slot {
    pub tile: Value,
    pub full: Value,
    pub empty: Value,
    pub parity: Value,
}

/// A slot that is to be given back.
#[derive(Clone)]
pub(super) struct Release {
    empty: Value,
    enabled: Value,
}

impl Lowering<'_> {
    /// Returns the buffer of all the barriers.
    pub(super) fn set_up_rings(&mut self, roles: &Roles) -> Value {
        let count: u32 = roles.rings.iter().map(|ring| ring.slots).sum();
        let all_barriers = self.out.op(OpKind::Alloc { bytes: 2 * count * MBARRIER_BYTES }, &[], Scalar::SHARED_PTR);
        let (turn, mut full) = (self.out.i32(0), all_barriers);
        for &Ring { slots, slot_bytes, .. } in &roles.rings {
            let buffer = self.out.op(OpKind::Alloc { bytes: slots * slot_bytes }, &[], Scalar::SHARED_PTR);
            let empty = self.out.ptr_add_bytes(full, (count * MBARRIER_BYTES).into());
            self.rings.push(RingState { buffer, full, empty, slots, slot_bytes, turn, previous: None });
            full = self.out.ptr_add_bytes(full, (slots * MBARRIER_BYTES).into());
        }

        // One thread for each slot, so that the barriers are set up side by side.
        let (thread, consumers) = (self.out.thread_id(), 1 << self.out.thread_bits);
        for (first, arrivals) in [(0, 1), (count, (consumers / 32) << u32::from(self.is_paired()))] {
            for done in (0..count).step_by(consumers as usize) {
                let enabled = self.out.compare_imm(CompareOp::LtU, thread, (count - done).min(consumers).into());
                let own = self.out.ptr_add(all_barriers, thread, MBARRIER_BYTES);
                let own = self.out.ptr_add_bytes(own, ((first + done) * MBARRIER_BYTES).into());
                self.out.gpu(GpuOp::MbarrierInit { count: arrivals }, &[own, enabled]);
            }
        }
        self.out.gpu(GpuOp::MbarrierInitFence, &[]);
        all_barriers
    }

    pub(super) fn ring_of(&self, load: Value) -> Option<usize> {
        Some(self.schedule.staged.get(&load)?.produced.as_ref()?.0)
    }

    /// The rings that loads inside `op` use, whose turns it must carry.
    pub(super) fn rings_within(&self, op: Op) -> Vec<usize> {
        let rings = self.schedule.roles.iter().flat_map(|roles| roles.rings.iter().enumerate());
        let is_inside = |&block: &_| self.nesting.enclosing(block).any(|around| around == op);
        rings.filter(|(_, ring)| ring.blocks.iter().any(is_inside)).map(|(index, _)| index).collect()
    }

    pub(super) fn turns(&self, rings: &[usize]) -> impl Iterator<Item = Value> {
        rings.iter().map(|&ring| self.rings[ring].turn)
    }

    /// Takes the turns from the end of `values`, and returns what is before them.
    pub(super) fn set_turns<'v>(&mut self, rings: &[usize], values: &'v [Value]) -> &'v [Value] {
        let (others, turns) = values.split_at(values.len() - rings.len());
        rings
            .iter()
            .zip(turns)
            .for_each(|(&ring, &turn)| (self.rings[ring].turn, self.rings[ring].previous) = (turn, None));
        others
    }

    /// The slot for the next load at `ring`, whose turn then passes.
    pub(super) fn take_turn(&mut self, ring: usize) -> Slot {
        let RingState { turn, slots, .. } = self.rings[ring];
        let next = self.out.binary_imm(BinaryOp::Add, turn, 1);
        let (is_over, first) = (self.out.compare_imm(CompareOp::Eq, next, (2 * slots).into()), self.out.i32(0));
        let next =
            if slots.is_power_of_two() { self.wrapped(next, 2 * slots) } else { self.out.select(is_over, first, next) };
        (self.rings[ring].turn, self.rings[ring].previous) = (next, Some(turn));
        self.slot(ring, turn)
    }

    /// `value` modulo `period`, where it is below twice that.
    fn wrapped(&mut self, value: Value, period: u32) -> Value {
        if period.is_power_of_two() {
            return self.out.binary_imm(BinaryOp::RemU, value, period.into());
        }
        // A minimum would be shorter, but the warp's uniform registers have none.
        let is_within = self.out.compare_imm(CompareOp::LtU, value, period.into());
        let [nothing, period] = [0, period].map(|excess| self.out.i32(excess as i32));
        let excess = self.out.select(is_within, nothing, period);
        self.out.sub(value, excess)
    }

    fn slot(&mut self, ring: usize, turn: Value) -> Slot {
        let RingState { buffer, full, empty, slots, slot_bytes, .. } = self.rings[ring];
        let index = self.wrapped(turn, slots);
        let odd = self.out.compare(CompareOp::Ne, index, turn);
        Slot {
            tile: self.out.ptr_add(buffer, index, slot_bytes),
            full: self.out.ptr_add(full, index, MBARRIER_BYTES),
            empty: self.out.ptr_add(empty, index, MBARRIER_BYTES),
            parity: self.out.resize(odd, Scalar::I32, false),
        }
    }

    /// Waits for a load's tile to land.
    pub(super) fn acquire(&mut self, load: Value, ring: usize) {
        let Slot { tile, full, parity, .. } = self.take_turn(ring);
        self.out.gpu(GpuOp::MbarrierWait, &[full, parity]);
        let placement = self.schedule.staged[&load].placement.clone();
        self.arrived.insert(
            load,
            SharedTile { buffer: self.rings[ring].buffer, base: tile, placement, elem: self.f.elem(load) },
        );
    }

    /// The release of the slot that was acquired last at `ring`.
    pub(super) fn last_slot(&mut self, ring: usize, enabled: Value) -> Release {
        let RingState { turn, previous, slots, .. } = self.rings[ring];
        let previous = previous.unwrap_or_else(|| {
            let ahead = self.out.binary_imm(BinaryOp::Add, turn, (2 * slots - 1).into());
            self.wrapped(ahead, 2 * slots)
        });
        Release { empty: self.slot(ring, previous).empty, enabled }
    }

    /// Gives a load's slot back after its last use, once the groups that read it are done.
    pub(super) fn finish_with(&mut self, load: Value, ring: usize, deferred: bool) {
        if self.read_by_threads.remove(&load) {
            self.out.gpu(GpuOp::ProxyFence, &[]);
            self.out.gpu(GpuOp::SyncWarp, &[]);
        }
        if deferred {
            return;
        }
        let (always, buffer) = (self.out.bool(true), self.rings[ring].buffer);
        let release = self.last_slot(ring, always);
        let reads_it =
            |group: &&mut super::in_flight::InFlight| group.buffers.iter().any(|shared| shared.buffer == buffer);
        match self.in_flight.iter_mut().rfind(reads_it) {
            Some(group) => group.releases.push(release),
            None => self.release(&release),
        }
    }

    pub(super) fn release(&mut self, release: &Release) {
        if self.is_paired() {
            let (two_lanes, block) = (self.out.thread_bits_clear(30), self.out.of_thread(&LinearMap::identity(1)));
            let arrives = self.out.and(two_lanes, release.enabled);
            self.out.gpu(GpuOp::MbarrierArriveAt, &[release.empty, block, arrives]);
        } else {
            let first_lane = self.out.thread_bits_clear(31);
            let arrives = self.out.and(first_lane, release.enabled);
            self.out.gpu(GpuOp::MbarrierArrive, &[release.empty, arrives]);
        }
    }
}

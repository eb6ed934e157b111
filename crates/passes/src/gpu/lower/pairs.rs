//! Pairs of blocks that load a tile once between them, when their programs turn out to want the same one.
//!
//! The upper half of the producer warp computes the other block's coordinates beside its own. Where the two agree,
//! each block multicasts half of the tile. A slot is empty only once both blocks' consumers have given it back.

use kernelc_ir::{BinaryOp, CompareOp, GpuOp, OpKind, Scalar, ShuffleMode, Value};

use super::Lowering;
use super::rings::Slot;
use crate::gpu::schedule::GridOrder;

/// The first lane of the producer that stands for the other block.
const PARTNER_LANE: i32 = 16;

impl Lowering<'_> {
    pub(super) fn is_paired(&self) -> bool {
        self.schedule.order == GridOrder::Persistent { paired: true }
    }

    /// The program that this lane of the producer computes for, where its own block has `index`.
    pub(super) fn own_or_partner(&mut self, index: Value) -> Value {
        let is_own = self.out.thread_bits_clear(PARTNER_LANE as u32);
        let partner = self.out.binary_imm(BinaryOp::Xor, index, 1);
        self.out.select(is_own, index, partner)
    }

    /// This block's coordinates, and whether the other block has the same.
    pub(super) fn compare_with_partner(&mut self, coordinates: &[Value]) -> (Vec<Value>, Value) {
        let [own, theirs] = [0, PARTNER_LANE].map(|lane| {
            let lane = self.out.i32(lane);
            self.out.shuffle(coordinates, ShuffleMode::Index, lane)
        });
        let same = own.iter().zip(theirs).fold(self.out.bool(true), |same, (&own, theirs)| {
            let equal = self.out.compare(CompareOp::Eq, own, theirs);
            self.out.and(same, equal)
        });
        (own, same)
    }

    pub(super) fn is_second_of_pair(&mut self) -> Value {
        let block = self.out.op(OpKind::ProgramId(0), &[], Scalar::I32);
        let rank = self.out.binary_imm(BinaryOp::And, block, 1);
        self.out.compare_imm(CompareOp::Ne, rank, 0)
    }

    /// Keeps the block alive until the other's consumers have arrived on its barriers for the last time.
    pub(super) fn outlast_partner(&mut self) {
        for (ring, slots) in
            self.schedule.roles.iter().flat_map(|roles| roles.rings.iter().map(|ring| ring.slots).enumerate())
        {
            for _ in 0..slots {
                self.await_empty_slot(ring);
            }
        }
    }

    /// Takes the next turn at `ring` once its slot is free. A ring starts empty: the phase before the first has ended.
    pub(super) fn await_empty_slot(&mut self, ring: usize) -> Slot {
        let slot = self.take_turn(ring);
        let earlier = self.out.binary_imm(BinaryOp::Xor, slot.parity, 1);
        self.out.gpu(GpuOp::MbarrierWait, &[slot.empty, earlier]);
        slot
    }
}

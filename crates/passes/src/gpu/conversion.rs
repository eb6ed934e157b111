//! The ways to move a tile from one layout to another, and their costs.

use kernelc_ir::layout::{LANE_BITS, Layout};

/// A barrier's cost, in the units of one pass through the memory pipeline by a warp.
const BARRIER_COST: f32 = 8.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Conversion {
    /// Every warp already holds what it needs.
    WithinWarps {
        /// Register bits of the source that threads carry in the target, so that each thread picks among registers.
        picked: u32,
        shuffles: bool,
    },
    ThroughShared,
}

impl Conversion {
    /// The cheapest way, and its cost.
    pub fn between(from: &Layout, to: &Layout, element_bytes: u32) -> (Conversion, f32) {
        let words = |layout: &Layout| (layout.register_count() * element_bytes).div_ceil(4) as f32;
        let barrier = if stays_in_warps(from, to) { BARRIER_COST / 4.0 } else { BARRIER_COST };
        let shared = (Conversion::ThroughShared, words(from) + words(to) + barrier);
        let stays = |bit: usize| from.threads[bit] == 0 || from.threads[bit] == to.threads[bit];
        if !(LANE_BITS..from.threads.len()).all(stays) {
            return shared;
        }
        let (picked, shuffles) = (to.threads.support() & from.registers, !(0..LANE_BITS).all(stays));
        let choices = (1 << picked.count_ones()) as f32;
        let packs = from.registers & to.registers != 0 && element_bytes < 4;
        let moves = to.register_count() as f32 * if packs { 0.5 } else { element_bytes.div_ceil(4) as f32 };
        let cost = moves * (0.25 * (choices - 1.0) + if shuffles { choices } else { 0.0 });
        if cost <= shared.1 { (Conversion::WithinWarps { picked, shuffles }, cost) } else { shared }
    }
}

/// Whether each warp reads from shared memory only what it wrote there, and so waits for no other.
pub(super) fn stays_in_warps(from: &Layout, to: &Layout) -> bool {
    from.warps() == to.warps() && !from.warps().contains(&0)
}

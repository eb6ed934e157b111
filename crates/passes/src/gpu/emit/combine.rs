//! Reductions: within each thread, then across lanes, then across warps with one barrier.
//!
//! Elements are a prefix of the padded axis, so a partial result counts exactly when its first element does. That
//! test replaces the identity, which a user's combine function lacks.

use kernelc_ir::layout::{LANE_BITS, Layout, LinearMap, bits_of, subsets_of};
use kernelc_ir::{Shape, ShuffleMode, Value};

use super::{Emitter, Registers};

/// What a reduction or scan needs of its caller.
pub(in crate::gpu) trait Combiner {
    fn emitter(&mut self) -> &mut Emitter;

    /// Emits the combine function. Its result is thrown away unless all of `used` are true.
    fn combine(&mut self, used: &[Value], earlier: &[Value], later: &[Value]) -> Vec<Value>;

    /// Whether swapping the operands cannot change a bit of the result.
    fn commutes_exactly(&self) -> bool;

    /// `low` with `high`, or `low` alone where `high` does not count. The caller needs it only where `used` is true.
    fn combine_if(&mut self, used: Value, counts: Value, low: &[Value], high: &[Value]) -> Vec<Value> {
        if self.emitter().constant(counts) == Some(0) {
            return low.to_vec();
        }
        let both = self.combine(&[used, counts], low, high);
        self.emitter().select_all(counts, &both, low)
    }

    /// Reduces `tiles` along `axis`. The results keep the positions of `shape`, with none of the axis's bits in use.
    /// They are in the threads of `wanted` if they had to cross warps anyway.
    fn reduce(&mut self, tiles: Vec<Registers>, shape: Shape, axis: usize, wanted: &LinearMap) -> Vec<Registers> {
        let along = shape.axis_mask(axis);
        let mut partials = Partials { tiles, shape, axis };
        // With no step in registers first, a lane can fuse its own product into a sum that its partner rounds twice.
        let lanes_may_disagree = partials.layout().registers & along == 0;
        let lane_bits = partials.fold_in_warp(self);

        let layout = partials.layout().clone();
        let across = layout.threads.support() & along;
        if across != 0 {
            // Reading eight partial results is quicker than three shuffles; reading more is not.
            let threads = onto_idle_lanes(wanted, bits_of(across).skip(3));
            let positions = layout.registers | layout.threads.support();
            let target = Layout { registers: positions & !threads.support(), threads };
            let holds = |position| shape.holds(position);
            partials.tiles = partials.tiles.iter().map(|tile| self.emitter().convert(tile, &target, &holds)).collect();
            partials.fold_in_warp(self);
        } else if lanes_may_disagree && lane_bits != 0 && partials.tiles.iter().any(|tile| tile.elem.is_float()) {
            let emitter = self.emitter();
            let first = emitter.of_thread(&(0..LANE_BITS).map(|bit| 1 << bit & !lane_bits).collect());
            let mut agree =
                |tile: &Registers| tile.map(tile.elem, |_, own| emitter.shuffle(&[own], ShuffleMode::Index, first)[0]);
            partials.tiles = partials.tiles.iter().map(&mut agree).collect();
        }
        partials.tiles
    }
}

/// Gives `bits` to the lanes that only hold copies, as far as they go.
fn onto_idle_lanes(threads: &LinearMap, mut bits: impl Iterator<Item = u32>) -> LinearMap {
    let fill = |(index, &column)| if index < LANE_BITS && column == 0 { bits.next().unwrap_or(0) } else { column };
    threads.iter().enumerate().map(fill).collect()
}

/// Tiles in one layout, which loses the bits of `axis` as they are folded.
struct Partials {
    tiles: Vec<Registers>,
    shape: Shape,
    axis: usize,
}

impl Partials {
    fn layout(&self) -> &Layout {
        &self.tiles[0].layout
    }

    fn at(&self, position: u32) -> Option<Vec<Value>> {
        self.tiles.iter().map(|tile| tile.get(position)).collect()
    }

    /// Folds the register and lane bits of the axis, and returns those lane bits.
    fn fold_in_warp(&mut self, combiner: &mut (impl Combiner + ?Sized)) -> u32 {
        let along = self.shape.axis_mask(self.axis);
        for bit in bits_of(self.layout().registers & along) {
            self.fold(combiner, bit);
        }
        let lanes = self.layout().threads.inputs_where(|column| column & along != 0) & ((1 << LANE_BITS) - 1);
        for lane in bits_of(lanes) {
            self.fold(combiner, self.layout().threads.apply(lane));
        }
        lanes
    }

    fn fold(&mut self, combiner: &mut (impl Combiner + ?Sized), bit: u32) {
        let lane = self.layout().threads.inputs_where(|column| column == bit);
        let threads: LinearMap = self.layout().threads.iter().map(|&column| column & !bit).collect();
        let layout = Layout { threads, registers: self.layout().registers & !bit };
        let mut folded: Vec<_> = self.tiles.iter().map(|tile| Registers::empty(layout.clone(), tile.elem)).collect();
        for position in subsets_of(layout.registers) {
            let Some(own) = self.at(position) else { continue };
            let ordered = !combiner.commutes_exactly();
            let emitter = combiner.emitter();
            let counts = emitter.within(&layout.threads, self.shape, self.axis, position | bit);
            let (low, high) = if lane == 0 {
                (own.clone(), self.at(position | bit).unwrap_or(own))
            } else if ordered || emitter.constant(counts) != Some(1) {
                emitter.exchange(&own, lane)
            } else {
                (emitter.partner(&own, lane), own)
            };
            for (tile, value) in folded.iter_mut().zip(combiner.combine_if(counts, counts, &low, &high)) {
                tile.set(position, value);
            }
        }
        self.tiles = folded;
    }
}

impl Emitter {
    /// The values of the lane whose number differs in this bit.
    fn partner(&mut self, own: &[Value], lane: u32) -> Vec<Value> {
        let lane = self.i32(lane as i32);
        own.iter().map(|&value| self.shuffle(&[value], ShuffleMode::Xor, lane)[0]).collect()
    }

    /// The values of the lower and of the higher of two lanes that differ in this bit, for both of them.
    pub(super) fn exchange(&mut self, own: &[Value], lane: u32) -> (Vec<Value>, Vec<Value>) {
        let (theirs, is_low) = (self.partner(own, lane), self.thread_bits_clear(lane));
        (self.select_all(is_low, own, &theirs), self.select_all(is_low, &theirs, own))
    }
}

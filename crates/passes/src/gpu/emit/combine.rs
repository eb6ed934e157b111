//! Reductions: within each thread, then across lanes, then across warps with one barrier.
//!
//! Elements are a prefix of the padded axis, so a partial result counts exactly when its first element does. That
//! test replaces the identity, which a user's combine function lacks.

use kernelc_ir::layout::{LANE_BITS, Layout, LinearMap, bits_of, subsets_of};
use kernelc_ir::{BinaryOp, Shape, ShuffleMode, Value};

use super::{Emitter, Registers};

/// Of eight products, a chain fuses seven into their sum and a tree only four. A longer chain would wait on itself.
const PRODUCT_CHAIN_BITS: usize = 3;
/// Lanes deal results out between them from this many lane bits and registers on. Below, the way back costs the gain.
const DEALT_LANE_BITS: u32 = 3;
const DEALT_REGISTERS: u32 = 4;
/// Where a step is one op, reading eight warps' results is quicker than three shuffles. Reading more is not.
const READ_BITS: usize = 3;

/// What a reduction or scan needs of its caller.
pub(in crate::gpu) trait Combiner {
    fn emitter(&mut self) -> &mut Emitter;

    /// Emits the combine function. Its result is thrown away unless all of `used` are true.
    fn combine(&mut self, used: &[Value], earlier: &[Value], later: &[Value]) -> Vec<Value>;

    fn is_one_op(&self) -> bool;

    /// Whether swapping the operands cannot change a bit of the result.
    fn commutes_exactly(&self) -> bool;

    /// Whether it adds floats that are products.
    fn sums_products(&self) -> bool;

    /// The value that changes no bit of what it is combined with, if that is known.
    fn identity(&mut self) -> Option<Value>;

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
        partials.fold_registers(self, if self.sums_products() { PRODUCT_CHAIN_BITS } else { 1 });
        let lane_bits = partials.lanes_along();
        let dealt = partials.deal_out(self);
        let is_lopsided = partials.fold_lanes(self);

        let layout = partials.layout().clone();
        let across = layout.threads.support() & along;
        if across != 0 {
            let read_bits = if self.is_one_op() { READ_BITS } else { 1 };
            let threads = onto_idle_lanes(wanted, bits_of(across).skip(read_bits));
            let positions = layout.registers | layout.threads.support();
            let target = Layout { registers: positions & !threads.support(), threads };
            let holds = |position| shape.holds(position);
            partials.tiles = self.emitter().convert_through_shared(&partials.tiles, &target, &holds);
            partials.fold_registers(self, 1);
            let lane_bits = partials.lanes_along();
            if partials.fold_lanes(self) {
                partials.share(self.emitter(), lane_bits, 0);
            }
        } else if dealt != 0
            || is_lopsided
            || lanes_may_disagree && lane_bits != 0 && partials.tiles.iter().any(|tile| tile.elem.is_float())
        {
            partials.share(self.emitter(), lane_bits, dealt);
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

    /// The bits of a lane's number that still move along the axis.
    fn lanes_along(&self) -> u32 {
        let along = self.shape.axis_mask(self.axis);
        self.layout().threads.inputs_where(|column| column & along != 0) & ((1 << LANE_BITS) - 1)
    }

    /// Folds the axis's register bits, in chains of `2^chain_bits` registers.
    fn fold_registers(&mut self, combiner: &mut (impl Combiner + ?Sized), chain_bits: usize) {
        let along: Vec<u32> = bits_of(self.layout().registers & self.shape.axis_mask(self.axis)).collect();
        for chain in along.chunks(chain_bits).map(|bits| bits.iter().sum::<u32>()) {
            let layout = Layout { threads: self.layout().threads.clone(), registers: self.layout().registers & !chain };
            self.tiles = self.folded(&layout, |first, own| {
                let others = subsets_of(chain).skip(1).filter_map(|step| Some((first | step, self.at(first | step)?)));
                others.fold(own, |so_far, (position, next)| {
                    let counts = combiner.emitter().within(&layout.threads, self.shape, self.axis, position);
                    combiner.combine_if(counts, counts, &so_far, &next)
                })
            });
        }
    }

    /// Folds lane bits while there are several results to a thread. Two lanes each finish half of those, so every step
    /// takes half the shuffles of the one before. Returns the bits of the position that moved from registers to lanes.
    fn deal_out(&mut self, combiner: &mut (impl Combiner + ?Sized)) -> u32 {
        let (lanes, registers) = (self.lanes_along(), self.layout().registers);
        let pays = lanes.count_ones() >= DEALT_LANE_BITS && self.layout().register_count() >= DEALT_REGISTERS;
        if !pays || !self.shape.count().is_power_of_two() {
            return 0;
        }
        for (lane, bit) in bits_of(lanes).zip(bits_of(registers)) {
            let moved = |(index, &column): (usize, _)| if 1u32 << index == lane { bit } else { column };
            let threads = self.layout().threads.iter().enumerate().map(moved).collect();
            self.tiles =
                self.folded(&Layout { threads, registers: self.layout().registers & !bit }, |position, first| {
                    let (second, ordered) =
                        (self.at(position | bit).expect("no padding"), !combiner.commutes_exactly());
                    let emitter = combiner.emitter();
                    let is_low = emitter.thread_bits_clear(lane);
                    let given = emitter.select_all(is_low, &second, &first);
                    let taken = emitter.partner(&given, lane);
                    let (low, high) = if ordered {
                        (emitter.select_all(is_low, &first, &taken), emitter.select_all(is_low, &taken, &second))
                    } else {
                        (emitter.select_all(is_low, &first, &second), taken)
                    };
                    combiner.combine(&[], &low, &high)
                });
        }
        registers & !self.layout().registers
    }

    /// Folds the lane bits that are left. Says whether only the first of those lanes has the result, as where order or
    /// padding matters: telling it to the others afterwards costs less than ordering every step for both sides.
    fn fold_lanes(&mut self, combiner: &mut (impl Combiner + ?Sized)) -> bool {
        let mut is_lopsided = false;
        for lane in bits_of(self.lanes_along()) {
            let bit = self.layout().threads.apply(lane);
            let threads: LinearMap = self.layout().threads.iter().map(|&column| column & !bit).collect();
            let layout = Layout { threads, registers: self.layout().registers };
            self.tiles = self.folded(&layout, |position, own| {
                let (commutes, emitter) = (combiner.commutes_exactly(), combiner.emitter());
                let counts = emitter.within(&layout.threads, self.shape, self.axis, position | bit);
                is_lopsided |= !commutes || emitter.constant(counts) != Some(1);
                let theirs = emitter.partner(&own, lane);
                combiner.combine_if(counts, counts, &own, &theirs)
            });
        }
        is_lopsided
    }

    /// Gives all the lanes that differ in `lane_bits` each result of the first that has it, the `dealt` ones included.
    fn share(&mut self, emitter: &mut Emitter, lane_bits: u32, dealt: u32) {
        let from = self.layout().clone();
        let threads = from.threads.iter().map(|&column| column & !dealt).collect();
        let layout = Layout { threads, registers: from.registers | dealt };
        let first = emitter.of_thread(&(0..LANE_BITS).map(|bit| 1 << bit & !lane_bits).collect());
        for tile in &mut self.tiles {
            *tile = Registers::build(&layout, self.shape, tile.elem, |position| {
                let holder = from.threads.inputs_where(|column| column & dealt & position != 0);
                let lane = emitter.binary_imm(BinaryOp::Or, first, holder.into());
                emitter.shuffle(&[tile.at(position)], ShuffleMode::Index, lane)[0]
            });
        }
    }

    /// Tiles in `layout`, each register of which `fold` makes from its position and the values that are there now.
    fn folded(&self, layout: &Layout, mut fold: impl FnMut(u32, Vec<Value>) -> Vec<Value>) -> Vec<Registers> {
        let mut folded: Vec<_> = self.tiles.iter().map(|tile| Registers::empty(layout.clone(), tile.elem)).collect();
        for position in subsets_of(layout.registers) {
            let Some(own) = self.at(position) else { continue };
            folded.iter_mut().zip(fold(position, own)).for_each(|(tile, value)| tile.set(position, value));
        }
        folded
    }
}

impl Emitter {
    /// The values of the lane whose number differs in this bit.
    pub(super) fn partner(&mut self, own: &[Value], lane: u32) -> Vec<Value> {
        let lane = self.i32(lane as i32);
        own.iter().map(|&value| self.shuffle(&[value], ShuffleMode::Xor, lane)[0]).collect()
    }

    /// The values of the lower and of the higher of two lanes that differ in this bit, for both of them.
    pub(super) fn exchange(&mut self, own: &[Value], lane: u32) -> (Vec<Value>, Vec<Value>) {
        let (theirs, is_low) = (self.partner(own, lane), self.thread_bits_clear(lane));
        (self.select_all(is_low, own, &theirs), self.select_all(is_low, &theirs, own))
    }
}

//! Moves a tile from one layout to another.

use std::slice::from_ref;

use kernelc_ir::layout::{Layout, Placement, bits_of, subsets_of};
use kernelc_ir::{GpuOp, ShuffleMode, Value};

use super::shared::Part;
use super::words::storage;
use super::{Emitter, Registers, SharedTile, group};
use crate::gpu::barriers::{Owners, Touch};
use crate::gpu::conversion::{Conversion, stays_in_warps};

impl Emitter {
    /// Fills the registers of `to` whose positions are `wanted`.
    pub fn convert(&mut self, tile: &Registers, to: &Layout, wanted: &dyn Fn(u32) -> bool) -> Registers {
        if tile.layout == *to {
            return tile.clone();
        }
        match Conversion::between(&tile.layout, to, storage(tile.elem).bytes()).0 {
            Conversion::WithinWarps { picked, shuffles } => {
                self.convert_within_warps(tile, to, picked, shuffles, wanted)
            }
            Conversion::ThroughShared => self.convert_through_shared(from_ref(tile), to, wanted).remove(0),
        }
    }

    /// Takes each element from the thread that owns it, so it also gives copies what only the owner has. The `tiles` have
    /// one layout, and share their barriers.
    pub fn convert_through_shared(
        &mut self,
        tiles: &[Registers],
        to: &Layout,
        wanted: &dyn Fn(u32) -> bool,
    ) -> Vec<Registers> {
        let (from, bytes_of) = (&tiles[0].layout, |tile: &Registers| storage(tile.elem).bytes());
        let (all, together) = (from.registers | from.threads.support(), tiles.iter().map(bytes_of).sum::<u32>());
        let excess =
            (all.count_ones() + together.next_power_of_two().ilog2()).saturating_sub(self.conversion_bytes.ilog2());
        let common = bits_of(from.registers & to.registers);
        let rounds: u32 = common.clone().skip(common.count().saturating_sub(excess as usize)).sum();

        let hopper = self.target.hopper;
        let placed = |tile: &Registers| Placement::between(from, to, all & !rounds, bytes_of(tile), hopper);
        let buffers: Vec<SharedTile> = tiles.iter().map(|tile| self.shared_tile(placed(tile), tile.elem)).collect();
        let mut results: Vec<_> = tiles.iter().map(|tile| Registers::empty(to.clone(), tile.elem)).collect();
        let within_warps = stays_in_warps(from, to);
        let announce = |emitter: &mut Emitter, touch: fn(&SharedTile) -> Touch| {
            let owned = |shared: &SharedTile| Touch {
                owners: within_warps.then_some(Owners::Warps(shared.buffer)),
                ..touch(shared)
            };
            emitter.touch(buffers.iter().map(owned).collect());
            if within_warps {
                emitter.gpu(GpuOp::SyncWarp, &[]);
            }
        };
        for first in subsets_of(rounds).filter(|&first| wanted(first)) {
            announce(self, SharedTile::write);
            for (shared, tile) in buffers.iter().zip(tiles) {
                self.write_shared(shared, tile, from.registers & !rounds, first);
            }
            announce(self, SharedTile::read);
            let part = Part { bits: to.registers & !rounds, first, preferred: &[] };
            for (shared, result) in buffers.iter().zip(&mut results) {
                self.read_shared(shared, result, part, wanted);
            }
        }
        results
    }

    fn convert_within_warps(
        &mut self,
        tile: &Registers,
        to: &Layout,
        picked: u32,
        shuffles: bool,
        wanted: &dyn Fn(u32) -> bool,
    ) -> Registers {
        let per_word = (4 / storage(tile.elem).bytes()).max(1).ilog2() as usize;
        let together: Vec<u32> = bits_of(tile.layout.registers & to.registers).take(per_word).collect();
        let mut result = Registers::empty(to.clone(), tile.elem);
        for first in subsets_of(to.registers & !together.iter().sum::<u32>()).filter(|&first| wanted(first)) {
            let fetch = |choice: u32| {
                let elements = self.gather(tile, first | choice, &together);
                if !shuffles {
                    return elements;
                }
                let lane = self.lane_holding(&tile.layout, &to.threads, first);
                self.shuffle(&elements, ShuffleMode::Index, lane)
            };
            let mut choices: Vec<Vec<Value>> = subsets_of(picked).map(fetch).collect();
            for bit in bits_of(picked) {
                let is_low = self.thread_bits_clear(to.threads.inputs_where(|column| column == bit));
                choices = choices.chunks(2).map(|pair| self.select_all(is_low, &pair[0], &pair[1])).collect();
            }
            for (position, &element) in
                group(first, &together).zip(&choices[0]).filter(|(position, _)| wanted(*position))
            {
                result.set(position, element);
            }
        }
        result
    }

    pub fn select_all(&mut self, condition: Value, if_true: &[Value], if_false: &[Value]) -> Vec<Value> {
        if_true.iter().zip(if_false).map(|(&first, &second)| self.select(condition, first, second)).collect()
    }
}

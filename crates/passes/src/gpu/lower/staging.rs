//! Tiles that live in shared memory: loads that ran ahead, and the operands of matrix instructions.

use kernelc_ir::layout::Layout;
use kernelc_ir::{GpuOp, Op, Value};

use super::Lowering;
use crate::gpu::dots::{Fragment, Instruction};
use crate::gpu::emit::{Part, Registers, SharedTile};
use crate::gpu::schedule::slab_placement;
use crate::gpu::views::View;

impl Lowering<'_> {
    /// `value` as a view of a load that arrived in shared memory, if it is one.
    pub(super) fn arrived_view(&mut self, value: Value) -> Option<SharedTile> {
        let View { source, map, offset } = View::of(self.f, value);
        let whole = self.arrived.get(&source).filter(|_| offset == 0)?;
        Some(SharedTile { placement: whole.placement.behind(&map), ..whole.clone() })
    }

    /// Reads a load that arrived in shared memory.
    pub(super) fn read_arrived(&mut self, value: Value, layout: &Layout) -> Registers {
        let (shared, shape) = (self.arrived[&value].clone(), self.f.shape(value));
        let mut tile = Registers::empty(layout.clone(), shared.elem);
        self.out.touch(vec![shared.read()]);
        let part = Part { bits: layout.registers, first: 0, preferred: &[] };
        self.out.read_shared(&shared, &mut tile, part, &|position| shape.holds(position));
        self.read_by_threads.insert(value);
        tile
    }

    /// Puts in shared memory the operands that dots in later loops take from `source`.
    pub(super) fn stage_for_loops(&mut self, source: Value) {
        let mut operands = self.early_operands.get(&source).cloned().unwrap_or_default();
        // Dots share one copy of a tile. A wgmma's comes first, since it is the choosier and is fenced.
        operands.sort_by_key(|(dot, _)| self.dots[dot].instruction != Instruction::Wgmma);
        let mut copies = Vec::<(Value, SharedTile)>::new();
        for (dot, side) in operands {
            self.staged_operands.remove(&(dot, side));
            let plan = &self.dots[&dot];
            let (fragment, wgmma) = (&plan.operands[side], plan.instruction == Instruction::Wgmma);
            let suits = |shared: &SharedTile| !wgmma || super::wgmma::slabs_of(fragment, &shared.placement).is_some();
            let shared = match copies.iter().find(|(value, shared)| *value == fragment.value && suits(shared)) {
                Some((_, shared)) => shared.clone(),
                None => self.shared_operand(dot, side),
            };
            copies.push((fragment.value, shared.clone()));
            self.staged_operands.insert((dot, side), shared);
        }
    }

    /// An operand of `dot`, in shared memory and placed as the instruction needs.
    pub(super) fn shared_operand(&mut self, dot: Op, side: usize) -> SharedTile {
        let plan = &self.dots[&dot];
        let (fragment, wgmma) = (&plan.operands[side], plan.instruction == Instruction::Wgmma);
        let suits = |shared: &SharedTile| !wgmma || super::wgmma::slabs_of(fragment, &shared.placement).is_some();
        if let Some(shared) = self.staged_operands.get(&(dot, side)) {
            return shared.clone();
        }
        if let Some(shared) = self.arrived_view(fragment.value).filter(suits) {
            if !wgmma {
                self.read_by_threads.insert(View::of(self.f, fragment.value).source);
            }
            return shared;
        }

        let (tile, &Fragment { shape, depth_axis, .. }) = (self.fetch_as_it_is(fragment.value), fragment);
        self.out.record_move(fragment.value, &tile.layout, None);
        let placed = |axis| slab_placement(shape, axis, tile.elem.bytes()).0;
        // Keeping the registers' contiguous axis makes the writes wide, where the instruction can transpose.
        let outer = fragment.outer_axis();
        let transposable =
            tile.elem.bytes() == 2 && tile.layout.run_length(shape, outer) > tile.layout.run_length(shape, depth_axis);
        let across = Some(placed(outer))
            .filter(|placement| transposable && (!wgmma || super::wgmma::slabs_of(fragment, placement).is_some()));
        let shared = self.out.shared_tile(across.unwrap_or_else(|| placed(depth_axis)), tile.elem);
        self.out.touch(vec![shared.write()]);
        self.out.write_shared(&shared, &tile, tile.layout.registers, 0);
        if wgmma {
            self.out.gpu(GpuOp::ProxyFence, &[]);
        }
        self.out.touch(vec![shared.read()]);
        shared
    }
}

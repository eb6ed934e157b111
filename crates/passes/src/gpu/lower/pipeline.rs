//! Loops whose loads run ahead by `cp.async`.
//!
//! Iteration `i` reads slot `i % stages`. Once every warp is done with the slot of the iteration before, the copies
//! for iteration `i + stages - 1` go into it.

use kernelc_ir::layout::bits_of;
use kernelc_ir::{BinaryOp, CompareOp, Def, GpuOp, Op, OpKind, Scalar, Value};

use super::Lowering;
use super::elementwise::groups;
use crate::gpu::access::AccessPattern;
use crate::gpu::barriers::{Touch, TouchKind};
use crate::gpu::dots::Instruction;
use crate::gpu::emit::SharedTile;

/// A pipelined loop that is being lowered.
pub(super) struct Prefetcher {
    around: Op,
    /// The first slot of each load's ring.
    rings: Vec<SharedTile>,
}

impl Lowering<'_> {
    /// Starts the copies of the first iterations.
    pub(super) fn fill_pipeline(&mut self, around: Op) -> Option<Prefetcher> {
        let pipeline = self.schedule.pipelines.get(&around)?;
        let ring = |load: &Value| {
            let placement = self.schedule.staged[load].placement.clone();
            let buffer =
                self.out.op(OpKind::Alloc { bytes: pipeline.stages * placement.bytes() }, &[], Scalar::SHARED_PTR);
            SharedTile { buffer, base: buffer, placement, elem: self.f.elem(*load) }
        };
        let prefetcher = Prefetcher { around, rings: pipeline.loads.iter().map(ring).collect() };
        let mut touches: Vec<Touch> =
            prefetcher.rings.iter().map(|ring| Touch::shared(ring.buffer, TouchKind::Write)).collect();
        for &load in &pipeline.loads {
            touches.extend(self.touches_of(self.f.producer(load).expect("a load").operands[0], TouchKind::Read, None));
        }
        self.out.touch(touches);

        let ty = self.f.ty(self.f[around].operands[0]);
        let (ahead, index) = (self.out.int(ty, (pipeline.stages - 1).into()), self.out.open_region(&[ty], true)[0]);
        self.start_copies(&prefetcher, index);
        let body = self.out.close_region(&[]);
        self.out.emit(OpKind::For(Default::default()), &[ahead], &[], &[body]);
        Some(prefetcher)
    }

    /// Waits for this iteration's tiles, and makes them the loads' results.
    pub(super) fn await_copies(&mut self, prefetcher: &Prefetcher, index: Value) {
        let pipeline = &self.schedule.pipelines[&prefetcher.around];
        self.out.gpu(GpuOp::CopyWait { pending: pipeline.stages - 2 }, &[]);
        if self.dots.values().any(|plan| plan.instruction == Instruction::Wgmma) {
            self.out.gpu(GpuOp::ProxyFence, &[]);
        }
        self.out.effect(OpKind::Barrier, &[]);
        for (&load, ring) in pipeline.loads.iter().zip(&prefetcher.rings) {
            let slot = self.slot_for(ring, index, pipeline.stages);
            self.arrived.insert(load, slot);
        }
    }

    /// Starts the copies that take the place of the iteration before `index`.
    pub(super) fn refill_pipeline(&mut self, prefetcher: &Prefetcher, index: Value) {
        let ahead = self.schedule.pipelines[&prefetcher.around].stages - 1;
        let later = self.out.binary_imm(BinaryOp::Add, index, ahead.into());
        self.start_copies(prefetcher, later);
    }

    fn slot_for(&mut self, ring: &SharedTile, index: Value, stages: u32) -> SharedTile {
        let slot = self.out.binary_imm(BinaryOp::RemU, index, stages.into());
        let slot = self.out.resize(slot, Scalar::I32, false);
        SharedTile { base: self.out.ptr_add(ring.base, slot, ring.placement.bytes()), ..ring.clone() }
    }

    /// Lowers the loop's addressing once more, for iteration `index`, if there is such an iteration.
    fn start_copies(&mut self, prefetcher: &Prefetcher, index: Value) {
        let (f, pipeline) = (self.f, &self.schedule.pipelines[&prefetcher.around]);
        let own_index = f[f[prefetcher.around].regions[0]].params[0];
        let rebound = pipeline.addressing.iter().flat_map(|&op| f[op].results.iter().copied()).chain([own_index]);
        let saved: Vec<_> =
            rebound.map(|value| (value, self.scalars[value], std::mem::take(&mut self.tiles[value]))).collect();
        let count = self.scalar(f[prefetcher.around].operands[0]);
        let exists = self.out.compare(CompareOp::LtU, index, count);

        self.out.open_region(&[], false);
        self.scalars[own_index] = Some(index);
        pipeline.addressing.iter().for_each(|&op| self.op(op));
        for (&load, ring) in pipeline.loads.iter().zip(&prefetcher.rings) {
            let Def::Result(op, _) = f.def(load) else { unreachable!("a load gives it") };
            let slot = self.slot_for(ring, index, pipeline.stages);
            self.copy_async(op, &slot);
        }
        self.out.close_as_branch(exists);
        self.out.gpu(GpuOp::CopyCommit, &[]);

        for (value, scalar, tiles) in saved {
            (self.scalars[value], self.tiles[value]) = (scalar, tiles);
        }
        self.elements.clear();
    }

    fn copy_async(&mut self, load: Op, slot: &SharedTile) {
        let pattern = AccessPattern::of(self.f, self.analysis, &self.f[load]).expect("the op is a load");
        let (layout, shape) = (self.layouts.of_op(load), pattern.shape);
        let vector = pattern.vector_in(layout);
        let bits: Vec<u32> = bits_of(shape.position(pattern.axis, vector - 1)).collect();
        self.out.set_loc(self.f[load].loc);
        self.elements.clear();
        let (pointers, mask) = (self.operand(pattern.pointers, layout), self.operand(pattern.mask, layout));
        for first in groups(layout, shape, &bits) {
            let (source, enabled) = (self.operand_at(&pointers, layout, first), self.operand_at(&mask, layout, first));
            let destination = self.out.shared_address(slot, &layout.threads, first);
            let writes = self.out.writes(layout, shape, first);
            let copy = GpuOp::CopyAsync { bytes: vector * pattern.element_bytes };
            self.out.when(writes, |builder| _ = builder.gpu(copy, &[destination, source, enabled]));
        }
    }
}

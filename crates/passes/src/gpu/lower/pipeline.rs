//! Loops whose loads run ahead, by `cp.async` or by prefetching.
//!
//! Iteration `i` reads slot `i % stages`. Once every warp is done with the slot of the iteration before, the copies
//! for iteration `i + stages - 1` go into it. A lean ring has `stages - 1` slots, so those copies go into this iteration's.

use kernelc_ir::layout::Layout;
use kernelc_ir::{BinaryOp, CompareOp, Def, GpuOp, Op, OpKind, Scalar, Value, Values};

use super::Lowering;
use super::elementwise::groups;
use crate::gpu::access::AccessPattern;
use crate::gpu::barriers::{Touch, TouchKind};
use crate::gpu::dots::Instruction;
use crate::gpu::emit::{Emitter, SharedTile};
use crate::gpu::views::order_from;

/// About half of what a large GPU holds at once. A grid with more threads hides latency by itself.
const FEW_THREADS: i64 = 1 << 17;

/// A pipelined loop that is being lowered.
pub(super) struct Prefetcher {
    around: Op,
    /// The first slot of each load's ring.
    rings: Vec<SharedTile>,
    /// The pipeline's variables, as they are in the next iteration to be copied.
    pub variables: Values,
}

impl Lowering<'_> {
    /// Starts the copies of the first iterations.
    pub(super) fn fill_pipeline(&mut self, around: Op) -> Option<Prefetcher> {
        let pipeline = self.schedule.pipelines.get(&around)?;
        let ring = |load: &Value| {
            let placement = self.schedule.staged[load].placement.clone();
            let buffer =
                self.out.op(OpKind::Alloc { bytes: pipeline.slots() * placement.bytes() }, &[], Scalar::SHARED_PTR);
            SharedTile { buffer, base: buffer, placement, elem: self.f.elem(*load) }
        };
        let rings = pipeline.loads.iter().map(ring).collect();
        let variables =
            pipeline.variables.iter().map(|&index| self.scalar(self.f[around].operands[index + 1])).collect();
        let mut prefetcher = Prefetcher { around, rings, variables };
        let mut touches: Vec<Touch> =
            prefetcher.rings.iter().map(|ring| Touch::shared(ring.buffer, TouchKind::Write)).collect();
        for &load in &pipeline.loads {
            touches.extend(self.touches_of(self.f.producer(load).expect("a load").operands[0], TouchKind::Read, None));
        }
        self.out.touch(touches);

        let ty = self.f.ty(self.f[around].operands[0]);
        let mut operands = Values::from_slice(&[self.out.int(ty, (pipeline.stages - 1).into())]);
        operands.extend_from_slice(&prefetcher.variables);
        let types = self.out.types(&operands);
        let params = self.out.open_region(&types, true);
        prefetcher.variables = params[1..].into();
        self.start_copies(&mut prefetcher, params[0]);
        let body = self.out.close_region(&prefetcher.variables);
        prefetcher.variables = self.out.emit(OpKind::For(Default::default()), &operands, &types[1..], &[body]);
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
            let slot = self.slot_for(ring, index, pipeline.slots());
            self.arrived.insert(load, slot);
        }
    }

    /// Starts the copies that take the place of the iteration before `index`.
    pub(super) fn refill_pipeline(&mut self, prefetcher: &mut Prefetcher, index: Value) {
        let ahead = self.schedule.pipelines[&prefetcher.around].stages - 1;
        let later = self.out.binary_imm(BinaryOp::Add, index, ahead.into());
        self.start_copies(prefetcher, later);
    }

    fn slot_for(&mut self, ring: &SharedTile, index: Value, stages: u32) -> SharedTile {
        let slot = self.out.binary_imm(BinaryOp::RemU, index, stages.into());
        let slot = self.out.resize(slot, Scalar::I32, false);
        SharedTile { base: self.out.ptr_add(ring.base, slot, ring.placement.bytes()), ..ring.clone() }
    }

    fn start_copies(&mut self, prefetcher: &mut Prefetcher, index: Value) {
        let (pipeline, always) = (&self.schedule.pipelines[&prefetcher.around], self.out.bool(true));
        let variables: Vec<_> = pipeline.variables.iter().copied().zip(prefetcher.variables.iter().copied()).collect();
        prefetcher.variables =
            self.in_iteration(prefetcher.around, index, &variables, always, &pipeline.addressing, |this| {
                for (&load, ring) in pipeline.loads.iter().zip(&prefetcher.rings) {
                    let Def::Result(op, _) = this.f.def(load) else { unreachable!("a load gives it") };
                    let slot = this.slot_for(ring, index, pipeline.slots());
                    let (pattern, layout) = (
                        AccessPattern::of(this.f, this.analysis, &this.f[op]).expect("it is a load"),
                        this.layouts.of_op(op),
                    );
                    this.each_vector(op, pattern, layout, |out, Vector { first, bytes, source, enabled, owned }| {
                        let destination = out.shared_address(&slot, &layout.threads, first);
                        out.when(owned, |builder| {
                            _ = builder.gpu(GpuOp::CopyAsync { bytes }, &[destination, source, enabled])
                        });
                    });
                }
            });
        self.out.gpu(GpuOp::CopyCommit, &[]);
    }

    /// Asks the cache for what a later iteration than `index` loads, if the loop is one that does.
    pub(super) fn prefetch_ahead(&mut self, around: Op, index: Value) {
        let Some(prefetch) = self.schedule.prefetches.get(&around) else { return };
        let programs = (0..3).fold(self.out.int(Scalar::I64, 1), |product, axis| {
            let extent = self.out.op(OpKind::NumPrograms(axis), &[], Scalar::I32);
            let extent = self.out.resize(extent, Scalar::I64, false);
            self.out.mul(product, extent)
        });
        let most = FEW_THREADS >> self.out.thread_bits;
        let few = self.out.compare_imm(CompareOp::LeU, programs, most);
        let [far, near] = [prefetch.distance, 1].map(|distance| {
            let ty = self.out.ty(index);
            self.out.int(ty, distance.into())
        });
        let (distance, wanted) =
            if prefetch.always { (self.out.select(few, far, near), self.out.bool(true)) } else { (far, few) };
        let later = self.out.add(index, distance);
        self.in_iteration(around, later, &[], wanted, &prefetch.addressing, |this| {
            for &(load, sectors) in &prefetch.loads {
                let layout = Layout::blocked(
                    sectors.shape,
                    &order_from(sectors.shape, sectors.axis),
                    sectors.vector,
                    this.out.thread_bits,
                );
                this.each_vector(load, sectors, &layout, |out, Vector { source, enabled, owned, .. }| {
                    let wanted = out.and(enabled, owned);
                    out.gpu(GpuOp::CachePrefetch, &[source, wanted]);
                });
            }
        });
    }

    /// Lowers a loop's `addressing` once more and then does `work`, if iteration `index` exists and is `wanted`.
    /// It starts from these values of the loop's `variables`, and gives their next ones.
    fn in_iteration(
        &mut self,
        around: Op,
        index: Value,
        variables: &[(usize, Value)],
        wanted: Value,
        addressing: &[Op],
        work: impl FnOnce(&mut Self),
    ) -> Values {
        let (f, count) = (self.f, self.scalar(self.f[around].operands[0]));
        let body = &f[f[around].regions[0]];
        let given =
            variables.iter().map(|&(place, value)| (body.params[place + 1], value)).chain([(body.params[0], index)]);
        let rebound = addressing
            .iter()
            .flat_map(|&op| f[op].results.iter().copied())
            .chain(given.clone().map(|(param, _)| param));
        let saved: Vec<_> =
            rebound.map(|value| (value, self.scalars[value], std::mem::take(&mut self.tiles[value]))).collect();
        let exists = self.out.compare(CompareOp::LtU, index, count);
        let runs = self.out.and(exists, wanted);

        self.out.open_region(&[], false);
        given.for_each(|(param, value)| self.bind(param, value));
        addressing.iter().for_each(|&op| self.op(op));
        work(self);
        let next: Values = variables.iter().map(|&(place, _)| self.scalar(body.yields[place])).collect();
        let taken = self.out.close_region(&next);
        self.out.open_region(&[], false);
        let unchanged: Values = variables.iter().map(|&(_, value)| value).collect();
        let (skipped, types) = (self.out.close_region(&unchanged), self.out.types(&unchanged));
        let next = self.out.emit(OpKind::If, &[runs], &types, &[taken, skipped]);
        for (value, scalar, tiles) in saved {
            self.rebind(value, scalar);
            self.tiles[value] = tiles;
        }
        next
    }

    fn each_vector(
        &mut self,
        load: Op,
        pattern: AccessPattern,
        layout: &Layout,
        mut visit: impl FnMut(&mut Emitter, Vector),
    ) {
        let (shape, bits) = (pattern.shape, pattern.vector_bits(layout));
        self.out.set_loc(self.f[load].loc);
        let (pointers, mask) = (self.operand(pattern.pointers, layout), self.operand(pattern.mask, layout));
        for first in groups(layout, shape, &bits) {
            let (source, enabled) = (self.operand_at(&pointers, layout, first), self.operand_at(&mask, layout, first));
            let (bytes, owned) = (pattern.element_bytes << bits.len(), self.out.writes(layout, shape, first));
            visit(&mut self.out, Vector { first, bytes, source, enabled, owned });
        }
    }
}

/// One thread's part of a load that one instruction moves.
struct Vector {
    first: u32,
    bytes: u32,
    source: Value,
    /// By the load's mask.
    enabled: Value,
    /// It is no padding, and no other thread acts for it.
    owned: Value,
}

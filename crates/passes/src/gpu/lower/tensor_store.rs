//! Stores that leave by TMA. Each warp writes its boxes to shared memory and starts their copies, and waits for no other.

use kernelc_ir::layout::{LinearMap, subsets_of};
use kernelc_ir::{BinaryOp, GpuOp, OpKind, Scalar, Value};

use super::Lowering;
use crate::gpu::barriers::{Touch, TouchKind};
use crate::gpu::emit::SharedTile;
use crate::gpu::schedule::TensorStore;

impl Lowering<'_> {
    /// Runs `work` with a buffer for the store, if the schedule has one, and keeps the block until TMA has read it.
    pub(super) fn with_outbox(&mut self, work: impl FnOnce(&mut Self)) {
        let Some(plan) = &self.schedule.tensor_store else { return work(self) };
        let buffer = self.out.op(OpKind::Alloc { bytes: plan.bytes() }, &[], Scalar::SHARED_PTR);
        let (map, elected) = (self.store_map(), self.out.gpu(GpuOp::Elect, &[])[0]);
        self.out.gpu(GpuOp::TensorMapPrefetch, &[map, elected]);
        self.out.history.outbox = Some(buffer);
        work(self);
        self.out.gpu(GpuOp::BulkWait { pending: 0, read: true }, &[]);
        self.out.note(vec![Touch::shared(buffer, TouchKind::Read)]);
    }

    /// It follows the loads' maps.
    fn store_map(&mut self) -> Value {
        let loads = self.schedule.roles.as_ref().map_or(0, |roles| roles.loads.len());
        self.out.gpu(GpuOp::TensorMap(loads as u32), &[])[0]
    }

    pub(super) fn store_by_tensor_copy(&mut self, plan: &TensorStore) {
        let TensorStore { copy, layout, axes, placement, slots, .. } = plan;
        let (stored, buffer) = (self.f[plan.store].operands[1], self.out.history.outbox.expect("the kernel has one"));
        let (tile, shape, map) = (self.fetch(stored, layout), self.f.shape(stored), self.store_map());
        let mut enabled = self.out.gpu(GpuOp::Elect, &[])[0];
        let conditions: Vec<Value> = copy.conditions.iter().map(|&condition| self.scalar(condition)).collect();
        for condition in conditions.into_iter().chain(self.is_real) {
            enabled = self.out.and(enabled, condition);
        }
        let mut corner = self.corner(&copy.corner);
        for (origin, &axis) in corner.iter_mut().zip(axes) {
            let along: LinearMap = layout.threads.iter().map(|&position| shape.coordinate(position, axis)).collect();
            let own = self.out.of_warp(&along);
            *origin = self.out.add(*origin, own);
        }
        let own_offset = self.out.of_warp(&layout.threads.then(&placement.offsets));

        let out = &mut self.out;
        // Copies land in any order, and the last tile may have gone to the same addresses.
        out.gpu(GpuOp::BulkWait { pending: 0, read: false }, &[]);
        out.gpu(GpuOp::SyncWarp, &[]);
        for (step, &first) in (0..).zip(&plan.steps) {
            if step >= *slots {
                out.gpu(GpuOp::BulkWait { pending: slots - 1, read: true }, &[]);
                out.gpu(GpuOp::SyncWarp, &[]);
            }
            let base = out.ptr_add_bytes(buffer, (step % slots * placement.bytes()).into());
            let slot = SharedTile { buffer, base, placement: placement.clone(), elem: tile.elem };
            out.write_shared(&slot, &tile, plan.step_bits, first);
            out.gpu(GpuOp::ProxyFence, &[]);
            out.gpu(GpuOp::SyncWarp, &[]);
            let own = out.ptr_add(base, own_offset, 1);
            for position in subsets_of(plan.box_bits).map(|rest| first | rest) {
                let mut operands = vec![map, out.ptr_add_bytes(own, placement.offsets.apply(position).into())];
                operands.extend(&corner);
                for (origin, &axis) in operands[2..].iter_mut().zip(axes) {
                    *origin = out.binary_imm(BinaryOp::Add, *origin, shape.coordinate(position, axis).into());
                }
                operands.push(enabled);
                out.gpu(GpuOp::TensorStore { rank: corner.len() as u8 }, &operands);
            }
            out.gpu(GpuOp::BulkCommit, &[]);
        }
    }
}

//! Splits the block into its two roles, and writes the producer's.

use kernelc_ir::{Builder, CompareOp, GpuOp, Op, OpKind, Value, Values};

use super::Lowering;
use super::rings::Slot;
use crate::flow::channels;
use crate::gpu::barriers::{Touch, TouchKind};
use crate::gpu::budget::RegisterBudget;
use crate::gpu::schedule::{Roles, TensorCopy, TileBox};

impl Lowering<'_> {
    /// The consumers are the block's first threads, and the producer is the warp after them.
    pub(super) fn both_roles(&mut self, roles: &Roles, budget: &RegisterBudget) {
        let barriers = self.set_up_rings(roles);
        let (paired, everyone) = (self.is_paired(), self.out.i32(1));
        let meet = |b: &mut Builder| match paired {
            true => _ = b.gpu(GpuOp::PairSync, &[]),
            false => _ = b.gpu(GpuOp::BarrierSync { threads: budget.threads }, &[everyone]),
        };
        let (warp, consumer_warps) = (self.out.uniform_warp(), 1 << (self.out.thread_bits - 5));
        let is_spare = self.out.compare_imm(CompareOp::LeU, warp, consumer_warps - 1);
        let (is_spare, start) = (self.out.not(is_spare), self.rings.clone());

        self.out.open_region(&[], false);
        self.set_registers(budget.exchange.map(|(producer, _)| producer), false);
        let is_producer = self.out.compare_imm(CompareOp::Eq, warp, consumer_warps);
        if budget.exchange.is_some() {
            let is_idle = self.out.not(is_producer);
            self.out.when(is_idle, meet);
        }
        self.out.open_region(&[], false);
        self.out.divergent = true;
        let elected = self.out.gpu(GpuOp::Elect, &[])[0];
        for index in 0..roles.loads.len() as u32 {
            let map = self.out.gpu(GpuOp::TensorMap(index), &[])[0];
            self.out.gpu(GpuOp::TensorMapPrefetch, &[map, elected]);
        }
        // The producer finds its first addresses while the rings are being set up.
        let first_copy = self.f[self.f.body].ops.iter().copied().find(|&op| {
            roles.loads.iter().any(|load| self.f[op].results.contains(load)) || !self.rings_within(op).is_empty()
        });
        let produce = |this: &mut Self, ops: &[Op]| {
            for &op in ops {
                if Some(op) == first_copy {
                    let is_first_turn = this.is_first_turn.unwrap_or_else(|| this.out.bool(true));
                    this.out.when(is_first_turn, meet);
                }
                this.produce(&[op], roles, elected);
            }
        };
        self.each_program(true, |this| this.through_relay(produce, |_, _, _| ()));
        if self.is_paired() {
            self.outlast_partner();
        }
        self.out.divergent = false;
        self.out.close_as_branch(is_producer);
        let spare = self.out.close_region(&[]);

        self.rings = start;
        self.out.open_region(&[], false);
        meet(&mut self.out);
        self.set_registers(budget.exchange.map(|(_, consumer)| consumer), true);
        self.with_outbox(|this| this.each_program(false, Lowering::program));
        self.out.note(vec![Touch::shared(barriers, TouchKind::Read)]);
        let consumers = self.out.close_region(&[]);
        self.out.emit(OpKind::If, &[is_spare], &[], &[spare, consumers]);
    }

    fn set_registers(&mut self, count: Option<u32>, increase: bool) {
        if let Some(count) = count {
            self.out.gpu(GpuOp::SetRegisters { count, increase }, &[]);
        }
    }

    fn produce(&mut self, ops: &[Op], roles: &Roles, elected: Value) {
        for &op in ops {
            let data = &self.f[op];
            self.out.set_loc(data.loc);
            match roles.loads.iter().position(|load| data.results.first() == Some(load)) {
                Some(index) => self.start_tensor_copy(roles.loads[index], index as u32, elected),
                None if !roles.producer.ops.contains(op) => {}
                None if data.regions.is_empty() => self.op(op),
                None => self.produce_within(op, roles, elected),
            }
        }
    }

    /// A branch or counted loop, with only the scalars that the producer needs.
    fn produce_within(&mut self, op: Op, roles: &Roles, elected: Value) {
        let (f, data, rings) = (self.f, &self.f[op], self.rings_within(op));
        let needed: Vec<_> =
            channels(f, op).filter(|channel| roles.producer.values.contains(channel.sinks[0])).collect();
        let flowing = |this: &Self, source: usize| -> Values {
            needed.iter().map(|channel| this.scalar(channel.sources[source])).chain(this.turns(&rings)).collect()
        };
        let bind = |this: &mut Self, sink: usize, values: &[Value]| {
            let values = this.set_turns(&rings, values);
            needed.iter().zip(values).for_each(|(channel, &value)| this.bind(channel.sinks[sink], value));
        };
        let (start, count_or_condition) = self.share_of_loop(op);
        let mut operands = Values::from_slice(&[count_or_condition]);
        let (before, is_loop) = (self.rings.clone(), data.kind != OpKind::If);
        if is_loop {
            operands.extend(flowing(self, 0));
        }
        let (mut regions, mut types) = (Vec::new(), Default::default());
        for (arm, &region) in data.regions.iter().enumerate() {
            self.rings = before.clone();
            let param_types = self.out.types(if is_loop { &operands } else { &[] });
            let params = self.out.open_region(&param_types, is_loop);
            if is_loop {
                let index = start.map_or(params[0], |start| self.out.add(start, params[0]));
                self.bind(f[region].params[0], index);
                bind(self, 0, &params[1..]);
            }
            self.produce(&f[region].ops, roles, elected);
            let yields = flowing(self, if is_loop { 1 } else { arm });
            types = self.out.types(&yields);
            regions.push(self.out.close_region(&yields));
        }
        let kind = if is_loop { OpKind::For(Default::default()) } else { OpKind::If };
        let results = self.out.emit(kind, &operands, &types, &regions);
        bind(self, is_loop.into(), &results);
    }

    fn start_tensor_copy(&mut self, load: Value, map: u32, elected: Value) {
        let (ring, copy) = self.schedule.staged[&load].produced.as_ref().expect("the producer loads it");
        let TensorCopy { corner, conditions, boxes, .. } = copy;
        let mut coordinates = self.corner(corner);
        for &condition in conditions {
            let (holds, outside) = (self.scalar(condition), self.out.i32(i32::MIN / 2));
            coordinates[0] = self.out.select(holds, coordinates[0], outside);
        }

        let (coordinates, same) = match self.is_paired() {
            true => self.compare_with_partner(&coordinates),
            false => (coordinates, self.out.bool(false)),
        };

        let Slot { tile, full, .. } = self.await_empty_slot(*ring);
        let bytes = boxes.len() as u32 * copy.map.tile.iter().product::<u32>() * copy.map.element_bytes;
        let (bytes, map) = (self.out.i32(bytes as i32), self.out.gpu(GpuOp::TensorMap(map), &[])[0]);
        self.out.gpu(GpuOp::MbarrierExpect, &[full, bytes, elected]);
        let (rank, second) = (coordinates.len() as u8, self.is_second_of_pair());
        // Moves the first of two boxes, or in the second block of a pair the second.
        let start = |b: &mut Builder, op: GpuOp, choices: [&TileBox; 2]| {
            let mut chosen = |field: &dyn Fn(&TileBox) -> u32| {
                let [first, other] = choices.map(|choice| b.i32(field(choice) as i32));
                b.select(second, other, first)
            };
            let offset = chosen(&|(offset, _)| *offset);
            let steps: Vec<Value> = (0..coordinates.len())
                .map(|axis| chosen(&|(_, steps)| steps.get(axis).map_or(0, |&step| step)))
                .collect();
            let mut operands = vec![map, b.ptr_add(tile, offset, 1), full];
            operands.extend(coordinates.iter().zip(steps).map(|(&at, step)| b.add(at, step)).chain([elected]));
            b.gpu(op, &operands);
        };
        let (shares, (low, high)) =
            copy.halves().map_or((self.out.bool(false), Default::default()), |halves| (same, halves));
        let together = |b: &mut Builder| {
            low.iter().zip(high).for_each(|(low, high)| start(b, GpuOp::TensorLoadToPair { rank }, [low, high]));
            Values::new()
        };
        self.out.if_else(shares, together, |b| {
            boxes.iter().for_each(|each| start(b, GpuOp::TensorLoad { rank }, [each, each]));
            Values::new()
        });
    }
}

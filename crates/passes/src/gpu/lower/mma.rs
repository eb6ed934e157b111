//! Dots on `mma.sync`, which takes both operands in registers.

use kernelc_ir::{BinaryOp, CompareOp, GpuOp, Op, Scalar, Value};

use super::Lowering;
use super::elementwise::groups;
use crate::gpu::dots::Fragment;
use crate::gpu::emit::{Part, Registers, SharedTile, group};

impl Lowering<'_> {
    pub(super) fn dot_with_mma(&mut self, op: Op) {
        let (data, plan) = (&self.f[op], &self.dots[&op]);
        let (shape, depth_extent) =
            (self.f.shape(data.results[0]), plan.operands[0].shape[plan.operands[0].depth_axis]);
        let mut sums = self.fetch(data.operands[2], &plan.layout);
        let mut sources = [0, 1].map(|side| self.fragment_source(op, side));
        let reads = sources.iter().filter_map(|(_, shared)| shared.as_ref().map(SharedTile::read));
        self.out.touch(reads.collect());

        let mut bits = vec![shape.position(shape.rank() - 1, 1)];
        bits.extend((plan.types.a != Scalar::F64).then(|| shape.position(shape.rank() - 2, 8)));
        // ptxas emulates these on Hopper, and then misreads the upper half of a constant.
        let is_emulated = plan.types.a.is_fp8() && self.out.target.capability >= 90;
        let zero = is_emulated.then(|| self.out.gpu(GpuOp::OpaqueZero, &[])[0]);
        for depth in (0..depth_extent).step_by(plan.depth as usize) {
            for (fragment, (tile, shared)) in plan.operands.iter().zip(&mut sources) {
                shared.iter().for_each(|shared| self.read_step_of(fragment, shared, tile, depth, plan.depth));
            }
            for first in groups(&plan.layout, shape, &bits) {
                let mut operands = Vec::new();
                for (fragment, (tile, _)) in plan.operands.iter().zip(&sources) {
                    let words = self.fragment_words(fragment, tile, first, depth);
                    let hide = |word| zero.map_or(word, |zero| self.out.binary(BinaryOp::Xor, zero, word));
                    operands.extend(words.into_iter().map(hide));
                }
                operands.extend(self.out.gather(&sums, first, &bits));
                let results = self.out.gpu(GpuOp::Mma(plan.types), &operands);
                group(first, &bits).zip(results).for_each(|(position, sum)| sums.set(position, sum));
            }
        }
        self.define(data.results[0], sums.trimmed(shape));
    }

    /// An operand's registers, and the buffer that they are still to be read from.
    fn fragment_source(&mut self, op: Op, side: usize) -> (Registers, Option<SharedTile>) {
        let fragment = &self.dots[&op].operands[side];
        if fragment.in_registers {
            return (self.fetch(fragment.value, &fragment.layout), None);
        }
        let shared = self.shared_operand(op, side);
        (Registers::empty(fragment.layout.clone(), shared.elem), Some(shared))
    }

    /// Reading one instruction's worth of K at a time keeps few registers live.
    fn read_step_of(&mut self, fragment: &Fragment, shared: &SharedTile, tile: &mut Registers, depth: u32, step: u32) {
        let Fragment { shape, depth_axis, layout, bits, .. } = fragment;
        let later = shape.axis_mask(*depth_axis) & !shape.position(*depth_axis, step - 1);
        let part = Part { bits: layout.registers & !later, first: shape.position(*depth_axis, depth), preferred: bits };
        self.out.read_shared(shared, tile, part, &|position| shape.holds(position));
    }

    /// The registers that one instruction takes of an operand, for the accumulators at `first` and K from `depth`.
    /// Elements past the end of K are zero.
    pub(super) fn fragment_words(
        &mut self,
        fragment: &Fragment,
        tile: &Registers,
        first: u32,
        depth: u32,
    ) -> Vec<Value> {
        let Fragment { shape, depth_axis, map, bits, .. } = fragment;
        let mut elements = self.out.gather(tile, map.apply(first) | shape.position(*depth_axis, depth), bits);
        let (per_word, count) = ((4 / tile.elem.bytes()).max(1), elements.len() as u32);
        let room = shape[*depth_axis] - depth;
        for (element, index) in elements.iter_mut().zip(0..) {
            let second_half = count > 1 && index >= count / 2;
            let own = index % per_word + if second_half { 4 * per_word } else { 0 };
            if own + 3 * per_word >= room {
                let thread = self.out.thread_id();
                let quarter = self.out.binary_imm(BinaryOp::And, thread, 3);
                let inside =
                    self.out.compare_imm(CompareOp::LtS, quarter, room.saturating_sub(own).div_ceil(per_word).into());
                let zero = self.out.bits(tile.elem, 0);
                *element = self.out.select(inside, *element, zero);
            }
        }
        if tile.elem == Scalar::F64 { elements } else { self.out.int_words(&elements) }
    }
}

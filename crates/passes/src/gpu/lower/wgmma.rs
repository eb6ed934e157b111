//! Dots on `wgmma`, which run in the background until something needs their results.

use kernelc_ir::layout::{LANE_BITS, LinearMap, Placement, bits_of};
use kernelc_ir::{BinaryOp, CastOp, GpuOp, Op, Scalar, Value};

use super::Lowering;
use super::elementwise::groups;
use super::in_flight::InFlight;
use crate::flow::is_loop;
use crate::gpu::dots::Fragment;
use crate::gpu::emit::{Registers, SharedTile, group};
use crate::gpu::views::{View, order_from};

const MAX_COLUMNS: u32 = 256;
const WARPGROUP_BITS: usize = LANE_BITS + 2;

/// How an operand lies in shared memory, in the terms of a descriptor.
#[derive(Clone, Copy)]
pub(super) struct Slabs {
    width: u32,
    /// M or N is the contiguous axis.
    transposed: bool,
}

/// The slabs that `placement` consists of, if `wgmma` can read it.
pub(super) fn slabs_of(fragment: &Fragment, placement: &Placement) -> Option<Slabs> {
    let bytes = placement.element_bytes;
    let choices =
        [false, true].into_iter().flat_map(|transposed| [128, 64, 32].map(|width| Slabs { width, transposed }));
    choices.filter(|slabs| !slabs.transposed || bytes == 2).find(|slabs| {
        let axis = if slabs.transposed { fragment.outer_axis() } else { fragment.depth_axis };
        bytes << fragment.shape.axis_bits(axis) >= slabs.width
            && *placement == Placement::slabs(fragment.shape, &order_from(fragment.shape, axis), slabs.width, bytes)
    })
}

/// An operand in shared memory.
struct Described {
    shared: SharedTile,
    slabs: Slabs,
    /// The halves of the descriptor for this warpgroup's first instruction.
    low: Value,
    high: Value,
}

impl Lowering<'_> {
    pub(super) fn dot_with_wgmma(&mut self, op: Op) {
        let (f, data, plan) = (self.f, &self.f[op], &self.dots[&op]);
        let (shape, [a, b]) = (f.shape(data.results[0]), &plan.operands);
        self.limit_held_operands();
        let a_registers = a.in_registers.then(|| self.fetch(a.value, &a.layout));
        let mut a_shared = (!a.in_registers).then(|| self.describe(op, 0));
        let mut b_shared = self.describe(op, 1);
        if let Some(a_shared) = &mut a_shared {
            match [a, b].map(|operand| self.arrives_beside(op, operand)) {
                [false, true] => self.keep_in_loop(a_shared, &b_shared),
                [true, false] => self.keep_in_loop(&mut b_shared, a_shared),
                _ => {}
            }
        }
        let from_zero = f.constant(data.operands[2]) == Some(0);
        let mut sums = self
            .continue_in_flight(data.operands[2], &plan.layout)
            .unwrap_or_else(|| self.fetch(data.operands[2], &plan.layout));
        if !from_zero {
            sums = self.hide_bits(data.operands[2], sums);
        }
        let buffers: Vec<SharedTile> =
            a_shared.iter().chain([&b_shared]).map(|operand| operand.shared.clone()).collect();
        self.out.touch(buffers.iter().map(SharedTile::read).collect());

        let (rows, columns) = (shape.rank() - 2, shape.rank() - 1);
        let wide = bits_of(plan.layout.registers & shape.position(columns, (MAX_COLUMNS - 1) & !7));
        let bits: Vec<u32> = [shape.position(columns, 1), shape.position(rows, 8)].into_iter().chain(wide).collect();
        let depths = (0..a.shape[a.depth_axis]).step_by(plan.depth as usize);
        let steps: Vec<(u32, u32)> =
            depths.flat_map(|depth| groups(&plan.layout, shape, &bits).map(move |first| (first, depth))).collect();
        let mut a_words: Vec<Value> = match &a_registers {
            Some(tile) => steps.iter().flat_map(|&(first, depth)| self.fragment_words(a, tile, first, depth)).collect(),
            None => Vec::new(),
        };
        self.await_turn(op);
        self.fence(&mut a_words, (!from_zero).then_some(&mut sums));

        for (index, &(first, depth)) in steps.iter().enumerate() {
            let mut operands = match &a_shared {
                Some(described) => vec![self.descriptor(a, described, first, depth)],
                None => a_words[4 * index..][..4].to_vec(),
            };
            operands.push(self.descriptor(b, &b_shared, first, depth));
            operands.push(self.out.bool(!from_zero || depth > 0));
            let positions: Vec<u32> = group(first, &bits).filter(|&position| shape.holds(position)).collect();
            operands.extend(positions.iter().map(|&position| sums.at(position)));
            let instruction = GpuOp::Wgmma {
                types: plan.types,
                n: 2 * positions.len() as u32,
                a_in_registers: a.in_registers,
                transpose_a: a_shared.as_ref().is_some_and(|operand| operand.slabs.transposed),
                transpose_b: b_shared.slabs.transposed,
            };
            let results = self.out.gpu(instruction, &operands);
            positions.into_iter().zip(results).for_each(|(position, sum)| sums.set(position, sum));
        }
        self.out.gpu(GpuOp::WgmmaCommit, &[]);
        self.pass_turn(op);
        self.launch(InFlight::new(op, buffers), sums);
    }

    /// Whether the operand is a tile that the loop around `dot` takes from a ring of buffers.
    fn arrives_beside(&self, dot: Op, operand: &Fragment) -> bool {
        let (f, source) = (self.f, View::of(self.f, operand.value).source);
        let around = self.nesting.enclosing(self.nesting.block_of(dot)).find(|&op| is_loop(&f[op].kind));
        self.schedule.staged.get(&source).is_some_and(|staged| staged.slots > 1)
            && around.is_some_and(|around| self.nesting.is_inside(f, source, around))
    }

    /// Adds to a `fixed` operand's address the top bit of a `moving` one's, which is zero. The assembler would otherwise
    /// compute all its descriptors before the loop, and spill them.
    fn keep_in_loop(&mut self, fixed: &mut Described, moving: &Described) {
        let address = self.out.cast(CastOp::PtrToInt, moving.shared.base, Scalar::I32);
        let zero = self.out.binary_imm(BinaryOp::ShrU, address, 31);
        fixed.low = self.out.add(fixed.low, zero);
    }

    /// Passes registers through the fence, so that whatever writes them stays above it.
    fn fence(&mut self, words: &mut [Value], sums: Option<&mut Registers>) {
        let held = sums.iter().flat_map(|sums| sums.iter().map(|(_, sum)| sum));
        let operands: Vec<Value> = words.iter().copied().chain(held).collect();
        let mut fenced = self.out.gpu(GpuOp::WgmmaFence, &operands).into_iter();
        let mut next = || fenced.next().expect("one for each operand");
        words.fill_with(&mut next);
        if let Some(sums) = sums {
            *sums = sums.map(sums.elem, |_, _| next());
        }
    }

    fn describe(&mut self, op: Op, side: usize) -> Described {
        let (shared, plan) = (self.shared_operand(op, side), &self.dots[&op]);
        let fragment = &plan.operands[side];
        let slabs = slabs_of(fragment, &shared.placement).expect("it was placed for wgmma");
        let of_group = |(bit, &column): (usize, &u32)| if bit < WARPGROUP_BITS { 0 } else { column };
        let positions: LinearMap = plan.layout.threads.iter().enumerate().map(of_group).collect();
        let offset = self.out.of_warp(&positions.then(&fragment.map).then(&shared.placement.offsets));
        let start = self.out.ptr_add(shared.base, offset, 1);
        let start = self.out.cast(CastOp::PtrToInt, start, Scalar::I32);
        let start = self.out.binary_imm(BinaryOp::ShrU, start, 4);
        let start = self.out.binary_imm(BinaryOp::And, start, 0x3fff);

        let slab_bytes = slabs.width << fragment.shape.axis_bits(fragment.depth_axis);
        let leading = if slabs.transposed { slab_bytes >> 4 } else { 1 };
        let swizzle = 8 - slabs.width.ilog2();
        let low = self.out.binary_imm(BinaryOp::Add, start, (leading << 16).into());
        let high = self.out.bits(Scalar::I32, (((8 * slabs.width) >> 4) | (swizzle << 30)).into());
        Described { shared, slabs, low, high }
    }

    fn descriptor(&mut self, fragment: &Fragment, operand: &Described, first: u32, depth: u32) -> Value {
        let position = fragment.map.apply(first) | fragment.shape.position(fragment.depth_axis, depth);
        let low = self.out.binary_imm(
            BinaryOp::Add,
            operand.low,
            (operand.shared.placement.offsets.apply(position) >> 4).into(),
        );
        let halves = self.out.pack(&[low, operand.high]);
        self.out.op(kernelc_ir::OpKind::Cast(CastOp::Bitcast), &[halves], Scalar::I64)
    }
}

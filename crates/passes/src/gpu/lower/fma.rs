//! The dot that always works: a loop over K of plain multiply-adds, on operands in shared memory.

use kernelc_ir::layout::{Layout, LinearMap};
use kernelc_ir::{CastOp, Op, OpKind, Scalar, Shape, Value};

use super::Lowering;
use crate::gpu::emit::{Part, Registers, SharedTile};

/// How much of K one iteration covers, where it divides K.
const DEPTH: u32 = 4;

/// One operand, as the threads of the accumulator's layout need it.
struct Factor {
    shared: SharedTile,
    shape: Shape,
    depth_axis: usize,
    /// From the accumulator's positions.
    map: LinearMap,
}

impl Lowering<'_> {
    pub(super) fn dot_with_fmas(&mut self, op: Op) {
        let (f, data, layout) = (self.f, &self.f[op], &self.dots[&op].layout);
        let shape = f.shape(data.results[0]);
        let factors = [(0, shape.rank() - 1), (1, shape.rank() - 2)].map(|(side, depth_axis)| {
            let own = f.shape(data.operands[side]);
            let map = shape.map_to(own, |axis| (axis != depth_axis).then_some(axis));
            Factor { shared: self.spill(data.operands[side]), shape: own, depth_axis, map }
        });
        let initial = self.fetch(data.operands[2], layout);
        self.out.touch(factors.iter().map(|factor| factor.shared.read()).collect());

        let extent = factors[0].shape[factors[0].depth_axis];
        let depth = DEPTH.min(1 << extent.trailing_zeros());
        let elem = if initial.elem.is_float() && initial.elem.bits() < 32 { Scalar::F32 } else { initial.elem };
        let mut operands = vec![self.out.i32((extent / depth) as i32)];
        operands.extend(initial.iter().map(|(_, value)| self.converted(value, elem)));
        let types = self.out.types(&operands);

        let params = self.out.open_region(&types, true);
        let [left, right] = [0, 1].map(|side| self.read_step(&factors[side], layout, params[0], depth, elem));
        let mut sums = params[1..].to_vec();
        for step in 0..depth {
            for ((position, _), sum) in initial.iter().zip(&mut sums) {
                let [a, b] = [(&left, &factors[0]), (&right, &factors[1])].map(|(tile, factor)| {
                    tile.at(factor.map.apply(position) | factor.shape.position(factor.depth_axis, step))
                });
                *sum = if elem.is_float() {
                    self.out.fma(a, b, *sum)
                } else {
                    let product = self.out.mul(a, b);
                    self.out.add(product, *sum)
                };
            }
        }
        let body = self.out.close_region(&sums);
        let mut sums = self.out.emit(OpKind::For(Default::default()), &operands, &types[1..], &[body]).into_iter();
        let result = initial.map(initial.elem, |_, _| self.converted(sums.next().expect("one for each"), initial.elem));
        self.define(data.results[0], result);
    }

    /// The elements of `factor` that iteration `index` multiplies, at the positions of the first iteration.
    fn read_step(&mut self, factor: &Factor, layout: &Layout, index: Value, depth: u32, elem: Scalar) -> Registers {
        let Factor { shared, shape, depth_axis, map } = factor;
        let step = shared.placement.offsets.apply(shape.position(*depth_axis, depth));
        let moved = SharedTile { base: self.out.ptr_add(shared.base, index, step.max(1)), ..shared.clone() };
        let mut layout = layout.through(map, shape.position_bits());
        layout.registers &= !shape.axis_mask(*depth_axis) | shape.position(*depth_axis, depth - 1);
        let part = Part { bits: layout.registers, first: 0, preferred: &[] };
        let mut tile = Registers::empty(layout, shared.elem);
        self.out.read_shared(&moved, &mut tile, part, &|position| shape.holds(position));
        tile.map(elem, |_, value| self.converted(value, elem))
    }

    fn converted(&mut self, value: Value, elem: Scalar) -> Value {
        if elem.is_float() { self.out.cast(CastOp::Float, value, elem) } else { self.out.resize(value, elem, true) }
    }
}

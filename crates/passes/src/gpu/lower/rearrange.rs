//! Shape ops that no view expresses. All but the joining of equal halves go through shared memory.

use kernelc_ir::layout::Layout;
use kernelc_ir::{BinaryOp, CompareOp, Op, OpKind, Shape, Type, Value};

use super::Lowering;
use crate::gpu::emit::{Registers, SharedTile};
use crate::gpu::views::{View, halves_bit, order_from, row_major};

impl Lowering<'_> {
    /// A reshape, slice or gather.
    pub(super) fn rearrange(&mut self, op: Op) {
        let (f, data) = (self.f, &self.f[op]);
        let (result, source) = (data.results[0], data.operands[0]);
        let (Type { elem, shape }, from, layout) = (f.ty(result), f.shape(source), self.home(result));
        if shape.is_empty() {
            let only = self.fetch(source, &layout);
            return self.define(result, only);
        }
        let indices = data.operands.get(1).map(|&indices| self.fetch(indices, &layout));
        let shared = self.spill(source);
        let tile = Registers::build(&layout, shape, elem, |position| {
            let coordinates = self.coordinates(&layout, shape, position);
            let mut coordinates = self.operand_coordinates(op, &coordinates);
            let (OpKind::Gather { axis }, Some(indices)) = (&data.kind, &indices) else {
                return self.spilled_element(&shared, from, &coordinates);
            };
            let (axis, index) = (usize::from(*axis), indices.at(position));
            coordinates[axis] = index;
            let (element, zero) = (self.spilled_element(&shared, from, &coordinates), self.out.bits(elem, 0));
            let inside = self.out.compare_imm(CompareOp::LtU, index, from[axis].into());
            self.out.select(inside, element, zero)
        });
        self.define(result, tile);
    }

    pub(super) fn concat(&mut self, op: Op, axis: usize) {
        let (f, data) = (self.f, &self.f[op]);
        let (Type { elem, shape }, layout) = (f.ty(data.results[0]), self.home(data.results[0]));
        let shapes = [0, 1].map(|side| f.shape(data.operands[side]));
        let tile = if let Some(bit) = halves_bit(f, &data.operands, shape, axis) {
            let map = shape.map_to(shapes[0], Some);
            let halves = self.fetch_all(&data.operands, &layout.through(&map, shapes[0].position_bits()));
            let thread_is_low = self.out.thread_bits_clear(layout.threads.inputs_where(|column| column == bit));
            Registers::build(&layout, shape, elem, |position| {
                let [low, high] = [0, 1].map(|side| halves[side].at(map.apply(position)));
                if position & bit == 0 { self.out.select(thread_is_low, low, high) } else { high }
            })
        } else {
            let parts = [0, 1].map(|side| self.spill(data.operands[side]));
            self.out.touch(parts.iter().map(SharedTile::read).collect());
            Registers::build(&layout, shape, elem, |position| {
                let mut coordinates = self.coordinates(&layout, shape, position);
                let in_first = self.out.compare_imm(CompareOp::LtS, coordinates[axis], shapes[0][axis].into());
                let first = self.spilled_element(&parts[0], shapes[0], &coordinates);
                coordinates[axis] = self.out.binary_imm(BinaryOp::Sub, coordinates[axis], shapes[0][axis].into());
                let second = self.spilled_element(&parts[1], shapes[1], &coordinates);
                self.out.select(in_first, first, second)
            })
        };
        self.define(data.results[0], tile);
    }

    /// `value` in the layout that costs least to have it in.
    pub(super) fn fetch_as_it_is(&mut self, value: Value) -> Registers {
        let (shape, view) = (self.f.shape(value), View::of(self.f, value));
        let layout = if self.analysis.recomputable(value) {
            Layout::blocked(shape, &row_major(shape), 1, self.out.thread_bits)
        } else {
            let source = self.f.shape(view.source);
            let own = self.schedule.staged.get(&view.source).map_or_else(
                || self.home(view.source),
                |staged| {
                    let vector = 1 << staged.placement.consecutive().len();
                    Layout::blocked(source, &order_from(source, staged.axis), vector, self.out.thread_bits)
                },
            );
            let back = view.map.transposed(source.position_bits());
            own.through(&back, shape.position_bits()).spread_over(!back.support())
        };
        self.fetch(value, &layout)
    }

    /// Puts `value` in shared memory in row-major order, ready to be read.
    pub(super) fn spill(&mut self, value: Value) -> SharedTile {
        let (tile, shape) = (self.fetch_as_it_is(value), self.f.shape(value));
        self.out.record_move(value, &tile.layout, None);
        self.out.spill(&tile, shape, &row_major(shape))
    }

    /// Coordinates wrap, so that those of padding stay inside the buffer.
    fn spilled_element(&mut self, shared: &SharedTile, shape: Shape, coordinates: &[Value]) -> Value {
        let position = coordinates.iter().enumerate().fold(self.out.i32(0), |position, (axis, &coordinate)| {
            let shifted = self.out.binary_imm(BinaryOp::Shl, coordinate, shape.axis_shift(axis).into());
            let wrapped = self.out.binary_imm(BinaryOp::And, shifted, shape.axis_mask(axis).into());
            self.out.binary(BinaryOp::Or, position, wrapped)
        });
        let address = self.out.ptr_add(shared.base, position, shared.placement.element_bytes);
        self.out.load_shared(address, shared.elem, 1)[0]
    }
}

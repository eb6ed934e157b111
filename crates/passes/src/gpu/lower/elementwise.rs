//! Ops that each thread applies to its own registers.

use kernelc_ir::layout::{Layout, bits_of, subsets_of};
use kernelc_ir::{BinaryOp, CastOp, Interval, Op, OpKind, Scalar, Shape, Type, Value, Values};

use super::Lowering;
use crate::gpu::emit::{Registers, group};

/// The register bits in the order in which elements most likely share words: runs of neighbours first.
pub(super) fn packing_order(layout: &Layout, shape: Shape) -> Vec<u32> {
    let runs = (0..shape.rank()).rev().map(|axis| shape.position(axis, layout.run_length(shape, axis) - 1));
    let run = runs.into_iter().find(|&bits| bits != 0).unwrap_or(0);
    bits_of(run).chain(bits_of(layout.registers & !run)).collect()
}

/// The first position of each group that `bits` span, leaving out groups of padding.
pub(super) fn groups(layout: &Layout, shape: Shape, bits: &[u32]) -> impl Iterator<Item = u32> + use<> {
    subsets_of(layout.registers & !bits.iter().sum::<u32>()).filter(move |&first| shape.holds(first))
}

impl Lowering<'_> {
    pub(super) fn fetch_all(&mut self, values: &[Value], layout: &Layout) -> Vec<Registers> {
        values.iter().map(|&value| self.fetch(value, layout)).collect()
    }

    /// Narrow floats go two at a time, as the hardware computes and converts them.
    pub(super) fn elementwise(&mut self, op: Op) {
        let (f, data) = (self.f, &self.f[op]);
        let (result, Type { elem, shape }) = (data.results[0], f.ty(data.results[0]));
        let layout = self.home(result);
        let operands = self.fetch_all(&data.operands, &layout);

        let on_floats =
            matches!(data.kind, OpKind::Unary(_) | OpKind::Binary(_) | OpKind::Fma | OpKind::Cast(CastOp::Float));
        let paired = on_floats && elem.is_float() && elem.bits().min(operands[0].elem.bits()) < 32;
        let bits: Vec<u32> = packing_order(&layout, shape).into_iter().take(paired.into()).collect();
        let mut tile = Registers::empty(layout.clone(), elem);
        for first in groups(&layout, shape, &bits) {
            let pack = |operand| {
                let lanes = self.out.gather(operand, first, &bits);
                self.out.pack(&lanes)
            };
            let packed: Values = operands.iter().map(pack).collect();
            let computed = self.apply(op, &packed, Type::vector(elem, 1 << bits.len()));
            for (position, lane) in group(first, &bits).zip(0..) {
                tile.set(position, self.out.extract(computed, lane));
            }
        }
        self.define(result, tile.trimmed(shape));
    }

    /// An elementwise op of the tile IR, on one register of each operand.
    pub(super) fn apply(&mut self, op: Op, operands: &[Value], ty: Type) -> Value {
        let (f, data) = (self.f, &self.f[op]);
        if let OpKind::Binary(kind) = data.kind
            && kind.unsigned_division().is_some()
            && self.schedule.share_reciprocals
            && ty.elem == Scalar::I32
            && f.uniform(data.operands[1]).is_some()
            && self.out.constant(operands[1]).is_none()
        {
            return self.out.divide_by_shared(kind, operands[0], operands[1]);
        }
        if data.kind == OpKind::Binary(BinaryOp::And)
            && ty.elem == Scalar::Bool
            && let Some(inside) = self.out.and_as_range(operands[0], operands[1])
        {
            return inside;
        }
        self.out.op(data.kind.clone(), operands, ty)
    }

    /// Whether `op` divides 64-bit scalars that fit in 32 bits, as a widened program id by a size, and cannot overflow them.
    pub(super) fn divides_small_scalars(&self, op: Op) -> bool {
        let (f, data) = (self.f, &self.f[op]);
        let fits = |value: Value, least: i32| {
            let Interval { low, high } = self.analysis.range(value);
            low >= least.into() && high <= i32::MAX.into()
        };
        matches!(data.kind, OpKind::Binary(kind) if kind.unsigned_division().is_some_and(|unsigned| unsigned != kind))
            && self.schedule.share_reciprocals
            && f.ty(data.results[0]) == Scalar::I64.into()
            && f.constant(data.operands[1]).is_none()
            && fits(data.operands[0], 0)
            && fits(data.operands[1], i32::MIN)
    }

    pub(super) fn divide_in_32_bits(&mut self, op: Op, kind: BinaryOp) {
        let data = &self.f[op];
        let [dividend, divisor] = [0, 1].map(|side| self.scalar(data.operands[side]));
        let [dividend, divisor] = [dividend, divisor].map(|wide| self.out.resize(wide, Scalar::I32, true));
        let small = self.out.binary(kind, dividend, divisor);
        let wide = self.out.resize(small, Scalar::I64, true);
        self.bind(data.results[0], wide);
    }

    pub(super) fn inline_asm(&mut self, op: Op) {
        let (f, data) = (self.f, &self.f[op]);
        let OpKind::InlineAsm { ref text, ref constraints, pack, pure } = data.kind else { unreachable!() };
        let kind = OpKind::InlineAsm { text: text.clone(), constraints: constraints.clone(), pack: 1, pure };
        let shape = data.results.iter().chain(&data.operands).next().map_or(Shape::SCALAR, |&value| f.shape(value));
        let fallback = || Layout::blocked(shape, &crate::gpu::views::row_major(shape), 1, self.out.thread_bits);
        let layout = data.results.first().map_or_else(fallback, |&result| self.home(result));
        let operands = self.fetch_all(&data.operands, &layout);
        let mut results: Vec<_> =
            data.results.iter().map(|&result| Registers::empty(layout.clone(), f.elem(result))).collect();

        let order = packing_order(&layout, shape);
        let positions: Vec<u32> = group(0, &order).filter(|&position| shape.holds(position)).collect();
        for chunk in positions.chunks(pack as usize) {
            // A tile with too few registers is filled up with zeros.
            let mut registers_of = |tile: &Registers| {
                let zero = self.out.bits(tile.elem, 0);
                let element = |index: usize| chunk.get(index).and_then(|&position| tile.get(position)).unwrap_or(zero);
                self.out.words(&(0..pack as usize).map(element).collect::<Vec<_>>())
            };
            let inputs: Values = operands.iter().flat_map(&mut registers_of).collect();
            let templates: Vec<Vec<Value>> = results.iter().map(&mut registers_of).collect();
            let types = self.out.types(&templates.concat());
            let mut outputs = self.out.emit(kind.clone(), &inputs, &types, &[]).into_iter();
            for (tile, template) in results.iter_mut().zip(&templates) {
                let words: Vec<Value> = outputs.by_ref().take(template.len()).collect();
                let elements = self.out.elements(&words, tile.elem);
                chunk.iter().zip(elements).for_each(|(&position, element)| tile.set(position, element));
            }
        }
        data.results.iter().zip(results).for_each(|(&result, tile)| self.define(result, tile));
    }

    /// Prints each element once, or asserts all of a thread's together.
    pub(super) fn report(&mut self, op: Op) {
        let data = &self.f[op];
        let shape = data.operands.first().map_or(Shape::SCALAR, |&operand| self.f.shape(operand));
        let layout = self.layouts.of_op(op);
        let operands = self.fetch_all(&data.operands, layout);
        let (asserts, mut all_hold) = (matches!(data.kind, OpKind::Assert { .. }), self.out.bool(true));
        for position in groups(layout, shape, &[]) {
            let counts = self.out.writes(layout, shape, position);
            let values: Values = operands.iter().map(|operand| operand.at(position)).collect();
            if asserts {
                let exempt = self.out.not(counts);
                let holds = self.out.binary(BinaryOp::Or, values[0], exempt);
                all_hold = self.out.and(all_hold, holds);
            } else {
                self.out.when(counts, |builder| builder.effect(data.kind.clone(), &values));
            }
        }
        if asserts {
            self.out.effect(data.kind.clone(), &[all_hold]);
        }
    }
}

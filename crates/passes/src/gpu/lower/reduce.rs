//! Reductions and scans, with their combine functions inlined at every step.

use kernelc_ir::{BinaryOp, Block, Op, OpData, OpKind, Value};

use super::Lowering;
use crate::gpu::emit::{Combiner, Emitter, Registers, Scan};
use crate::gpu::views::dropping;

impl Lowering<'_> {
    pub(super) fn reduce(&mut self, op: Op, axis: usize) {
        let (data, shape) = (&self.f[op], self.f.shape(self.f[op].operands[0]));
        let tiles = self.fetch_all(&data.operands, self.layouts.of_op(op));
        let (reduced, drop) = (shape.without(axis), dropping(shape, axis));
        let restore = drop.transposed(reduced.position_bits());
        let wanted = self.home(data.results[0]).threads.then(&restore);
        let partials = Region::of(self, op).reduce(tiles, shape, axis, &wanted);
        for (&result, partial) in data.results.iter().zip(partials) {
            let layout = partial.layout.through(&drop, reduced.position_bits());
            self.define(
                result,
                Registers::build(&layout, reduced, partial.elem, |position| partial.at(restore.apply(position))),
            );
        }
    }

    pub(super) fn scan(&mut self, op: Op, axis: usize, reverse: bool) {
        let (data, shape) = (&self.f[op], self.f.shape(self.f[op].operands[0]));
        let tiles = self.fetch_all(&data.operands, self.layouts.of_op(op));
        let scanned = Scan { shape, axis, reverse }.emit(&mut Region::of(self, op), &tiles);
        data.results.iter().zip(scanned).for_each(|(&result, tile)| self.define(result, tile));
    }

    /// Each thread asserts for itself, unless it will throw the combination away.
    pub(super) fn assert_while_combining(&mut self, op: Op) {
        let mut holds = self.scalar(self.f[op].operands[0]);
        for &used in &self.combining {
            let unused = self.out.not(used);
            holds = self.out.binary(BinaryOp::Or, holds, unused);
        }
        self.out.effect(self.f[op].kind.clone(), &[holds]);
    }
}

struct Region<'a, 'f> {
    lowering: &'a mut Lowering<'f>,
    block: Block,
    /// The first tile that it combines.
    operand: Value,
}

impl Combiner for Region<'_, '_> {
    fn emitter(&mut self) -> &mut Emitter {
        &mut self.lowering.out
    }

    fn combine(&mut self, used: &[Value], earlier: &[Value], later: &[Value]) -> Vec<Value> {
        let (lowering, block) = (&mut *self.lowering, self.block);
        for (&param, &value) in lowering.f[block].params.iter().zip(earlier.iter().chain(later)) {
            lowering.bind(param, value);
        }
        let (loc, divergent) = (lowering.out.loc(), std::mem::replace(&mut lowering.out.divergent, true));
        // A branch or loop in the region must not wait for the dots that are running around it.
        let running = std::mem::take(&mut lowering.in_flight);
        lowering.combining = used.to_vec();
        lowering.block(block);
        lowering.combining.clear();
        lowering.in_flight = running;
        lowering.out.divergent = divergent;
        lowering.out.set_loc(loc);
        lowering.f[block].yields.iter().map(|&value| lowering.scalar(value)).collect()
    }

    fn is_one_op(&self) -> bool {
        self.lowering.f[self.block].ops.len() == 1
    }

    fn commutes_exactly(&self) -> bool {
        self.only_op().is_some_and(BinaryOp::commutes)
    }

    fn sums_products(&self) -> bool {
        let multiplies = |op: &OpData| op.kind == OpKind::Binary(BinaryOp::FMul);
        self.only_op() == Some(BinaryOp::FAdd) && self.lowering.f.producer(self.operand).is_some_and(multiplies)
    }

    fn identity(&mut self) -> Option<Value> {
        let (op, f, out) = (self.only_op()?, self.lowering.f, &mut self.lowering.out);
        let elem = f.elem(f[self.block].params[0]);
        match op {
            BinaryOp::Add => Some(out.int(elem, 0)),
            BinaryOp::Mul => Some(out.int(elem, 1)),
            BinaryOp::FAdd => Some(out.float(elem, -0.0)),
            BinaryOp::FMul => Some(out.float(elem, 1.0)),
            _ => None,
        }
    }
}

impl<'a, 'f> Region<'a, 'f> {
    fn of(lowering: &'a mut Lowering<'f>, op: Op) -> Self {
        let data = &lowering.f[op];
        Region { lowering, block: data.regions[0], operand: data.operands[0] }
    }

    /// The op that the function applies to its two parameters, if it does nothing else.
    fn only_op(&self) -> Option<BinaryOp> {
        let (f, block) = (self.lowering.f, &self.lowering.f[self.block]);
        let (&[op], &[first, second]) = (&block.ops[..], &block.params[..]) else { return None };
        let OpKind::Binary(kind) = f[op].kind else { return None };
        let takes_both = f[op].operands.contains(&first) && f[op].operands.contains(&second);
        (takes_both && f[op].results == block.yields).then_some(kind)
    }
}

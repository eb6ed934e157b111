//! Loads, stores and atomics through tiles of pointers.

use kernelc_ir::layout::{Layout, bits_of};
use kernelc_ir::{MemoryOrder, Op, OpKind, Value, Values};

use super::Lowering;
use super::elementwise::groups;
use crate::flow::{Root, roots};
use crate::gpu::access::AccessPattern;
use crate::gpu::barriers::{Memory, Owners, Touch, TouchKind};
use crate::gpu::emit::{Registers, group};

/// An operand of which only some elements may be needed.
pub(super) enum Operand {
    Recomputed(Value),
    Held(Registers),
}

impl Lowering<'_> {
    pub(super) fn operand(&mut self, value: Value, layout: &Layout) -> Operand {
        if self.analysis.recomputable(value) {
            Operand::Recomputed(value)
        } else {
            Operand::Held(self.fetch(value, layout))
        }
    }

    pub(super) fn operand_at(&mut self, operand: &Operand, layout: &Layout, position: u32) -> Value {
        match operand {
            Operand::Recomputed(value) => self.element(*value, layout, position),
            Operand::Held(tile) => tile.at(position),
        }
    }

    pub(super) fn access(&mut self, op: Op) {
        let (f, data, layout) = (self.f, &self.f[op], self.layouts.of_op(op));
        let pattern = AccessPattern::of(f, self.analysis, data).expect("the op is an access");
        let (shape, vector) = (pattern.shape, pattern.vector_in(layout));
        let bits: Vec<u32> =
            (vector > 1).then(|| bits_of(shape.position(pattern.axis, vector - 1))).into_iter().flatten().collect();
        let (pointers, mask) = (self.operand(pattern.pointers, layout), self.operand(pattern.mask, layout));
        let values = match data.kind {
            OpKind::Load(_) => &data.operands[2..],
            _ => &data.operands[1..data.operands.len() - 1],
        };
        let values = self.fetch_all(values, layout);
        // Copies of a plain load all read. Anything else happens once, and the copies get its result afterwards.
        let once = !matches!(data.kind, OpKind::Load(access) if !access.volatile);
        self.announce(op, &pattern, layout, once);

        let mut result = Registers::empty(layout.clone(), values[0].elem);
        for first in groups(layout, shape, &bits) {
            let (address, enabled) = (self.operand_at(&pointers, layout, first), self.operand_at(&mask, layout, first));
            let takes_part =
                if once { self.out.writes(layout, shape, first) } else { self.out.is_element(layout, shape, first) };
            let enabled = self.out.and(enabled, takes_part);
            let vector_of = |tile| {
                let elements = self.out.gather(tile, first, &bits);
                self.out.vector_of(&elements)
            };
            let vectors: Values = values.iter().map(vector_of).collect();
            let (ty, align) = (self.out.ty(vectors[0]), vector * pattern.element_bytes);
            let fetched = match data.kind {
                OpKind::Load(access) => {
                    self.out.emit(OpKind::VecLoad { align, access }, &[address, enabled, vectors[0]], &[ty], &[])[0]
                }
                OpKind::Store(access) => {
                    self.out.effect(OpKind::VecStore { align, access }, &[address, vectors[0], enabled]);
                    continue;
                }
                _ => self.out.op(data.kind.clone(), &[&[address], &vectors[..], &[enabled]].concat(), ty),
            };
            let elements = self.out.elements_of(fetched, result.elem);
            group(first, &bits).zip(elements).for_each(|(position, element)| result.set(position, element));
        }

        if let Some(&value) = data.results.first().filter(|&&value| self.uses[value] > 0) {
            if once && layout.copies() != 0 {
                let home = self.home(value);
                result = self.out.convert_through_shared(&result, &home, &|position| shape.holds(position));
            }
            self.define(value, result);
        }
    }

    fn announce(&mut self, op: Op, pattern: &AccessPattern, layout: &Layout, once: bool) {
        let single = pattern.shape.count() == 1;
        let owners = match (once, single) {
            (true, true) => Some(Owners::FirstThread),
            (false, _) if layout.copies() != 0 => None,
            _ => Some(Owners::Spread(pattern.pointers, layout.clone())),
        };
        let (kind, order) = match self.f[op].kind {
            OpKind::Load(_) => (TouchKind::Read, MemoryOrder::Relaxed),
            OpKind::Atomic { order, .. } | OpKind::CompareExchange { order, .. } => (TouchKind::Atomic, order),
            _ => (TouchKind::Write, MemoryOrder::Relaxed),
        };
        let mut touches = self.touches_of(pattern.pointers, kind, owners.clone());
        // One thread takes or releases a lock for the whole program, so all others must be on the right side of it.
        if single && order != MemoryOrder::Relaxed {
            touches.push(Touch { memory: Memory::AnyGlobal, kind: TouchKind::Write, owners });
        }
        self.out.touch(touches);
    }

    pub(super) fn touches_of(&self, pointers: Value, kind: TouchKind, owners: Option<Owners>) -> Vec<Touch> {
        let touch = |root| match root {
            Root::Alloc(pointer) => Touch::shared(self.scalar(pointer), kind),
            Root::Param(index) => Touch { memory: Memory::Argument(index), kind, owners: owners.clone() },
            Root::Unknown => Touch { memory: Memory::AnyGlobal, kind, owners: owners.clone() },
        };
        roots(self.f, self.nesting, pointers).into_iter().map(touch).collect()
    }
}

//! Loads, stores and atomics through tiles of pointers.

use kernelc_ir::layout::Layout;
use kernelc_ir::{GpuOp, MemoryOrder, MemoryScope, Op, OpKind, Value, Values};

use super::Lowering;
use super::elementwise::groups;
use crate::analysis::Step;
use crate::flow::{Root, is_loop, may_run_ahead, roots};
use crate::gpu::access::AccessPattern;
use crate::gpu::barriers::{Memory, Owners, Touch, TouchKind, side_by_side};
use crate::gpu::emit::{Registers, group};

/// From this many instructions in a thread, a branch around their masks pays. It also keeps the loads together, which
/// the assembler would otherwise spread among their uses to save registers.
const MANY_INSTRUCTIONS: u32 = 4;

/// An access whose operands have been fetched.
pub(super) struct Site<'a> {
    op: Op,
    pub pattern: AccessPattern,
    pub layout: &'a Layout,
    pub pointers: Operand,
    pub mask: Operand,
    values: Vec<Registers>,
    /// Of threads that hold copies, only one takes part.
    once: bool,
}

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
        let used = data.results.first().filter(|&&value| self.uses[value] > 0);
        let pattern = self.schedule.pattern_of(self.context, op, used.is_some()).expect("the op is an access");
        let (pointers, mask) = (self.operand(pattern.pointers, layout), self.operand(pattern.mask, layout));
        let values = match data.kind {
            OpKind::Load(_) => &data.operands[2..],
            _ => &data.operands[1..data.operands.len() - 1],
        };
        // Copies of a plain load all read. Anything else happens once, and the copies get its result afterwards.
        let once = !matches!(data.kind, OpKind::Load(access) if !access.volatile);
        let site = Site { op, pattern, layout, pointers, mask, values: self.fetch_all(values, layout), once };
        self.announce(op, &pattern, layout, once);

        let (shape, bits) = (pattern.shape, pattern.vector_bits(layout));
        let many = layout.register_count() >> bits.len() >= MANY_INSTRUCTIONS;
        let around = self.nesting.enclosing(self.nesting.block_of(op)).find(|&around| is_loop(&f[around].kind));
        let repeats = around.is_some_and(|around| f[around].kind == OpKind::While || may_run_ahead(&f[around].kind));
        let edged = self.schedule.edges_in(op, layout);
        let interior = (self.schedule.unmask && edged.is_none() && !once && many && repeats)
            .then(|| self.all_true(pattern.mask))
            .flatten();
        let fenced = self.fence_before(op, used.is_some());
        let vectors = match interior.filter(|&interior| self.out.constant(interior).is_none()) {
            None if let Some(edged) = edged => self.instructions_with_edges(&site, &edged.limits),
            None => self.instructions(&site, Some(&site.mask)),
            Some(interior) => {
                let arms = [None, Some(&site.mask)].map(|mask| {
                    self.out.open_region(&[], false);
                    let vectors = self.instructions(&site, mask);
                    self.out.close_region(&vectors)
                });
                let types = self.out.types(&self.out[arms[0]].yields);
                self.out.emit(OpKind::If, &[interior], &types, &arms)
            }
        };

        if let Some(scope) = fenced {
            self.out.gpu(GpuOp::Fence(scope), &[]);
        }

        let Some(&value) = used else { return };
        let mut result = Registers::empty(layout.clone(), f.elem(value));
        for (first, vector) in groups(layout, shape, &bits).zip(vectors) {
            let elements = self.out.elements_of(vector, result.elem);
            group(first, &bits).zip(elements).for_each(|(position, element)| result.set(position, element));
        }
        if once && layout.copies() != 0 {
            let home = self.home(value);
            result = self.out.convert_through_shared(&[result], &home, &|position| shape.holds(position)).remove(0);
        }
        self.define(value, result);
    }

    /// An ordered atomic on a tile is relaxed ones between two fences, in place of two for each instruction. This emits
    /// the first, and gives the scope of the second, unless nothing can follow that it would order.
    fn fence_before(&mut self, op: Op, is_used: bool) -> Option<MemoryScope> {
        let f = self.f;
        let (OpKind::Atomic { order, scope, .. }, 2..) = (&f[op].kind, f.shape(*f[op].results.first()?).count()) else {
            return None;
        };
        if let MemoryOrder::Release | MemoryOrder::AcqRel = order {
            self.out.gpu(GpuOp::Fence(*scope), &[]);
        }
        let is_last = |op: Op| f[self.nesting.block_of(op)].ops.last() == Some(&op) && !is_loop(&f[op].kind);
        let ends = !is_used && is_last(op) && self.nesting.enclosing(self.nesting.block_of(op)).all(is_last);
        (matches!(order, MemoryOrder::Acquire | MemoryOrder::AcqRel) && !ends).then_some(*scope)
    }

    /// Emits one instruction for each vector, and returns what they fetch.
    fn instructions(&mut self, site: &Site, mask: Option<&Operand>) -> Values {
        let Site { pattern, layout, pointers, .. } = site;
        let (bits, mut fetched) = (pattern.vector_bits(layout), Values::new());
        for first in groups(layout, pattern.shape, &bits) {
            let (address, mut enabled) = (self.operand_at(pointers, layout, first), self.acts_for(site, first));
            if let Some(mask) = mask {
                let selected = self.operand_at(mask, layout, first);
                enabled = self.out.and(selected, enabled);
            }
            fetched.extend(self.instruction(site, address, enabled, first, &bits));
        }
        fetched
    }

    /// Whether this thread accesses the element at `position`, if the mask allows.
    pub(super) fn acts_for(&mut self, Site { pattern, layout, once, .. }: &Site, position: u32) -> Value {
        let (out, shape) = (&mut self.out, pattern.shape);
        let own = if *once { out.writes(layout, shape, position) } else { out.is_element(layout, shape, position) };
        self.is_real.map_or(own, |is_real| out.and(own, is_real))
    }

    /// Accesses the registers that `bits` reach from `first`, and returns what that fetches.
    pub(super) fn instruction(
        &mut self,
        site: &Site,
        address: Value,
        enabled: Value,
        first: u32,
        bits: &[u32],
    ) -> Values {
        let Site { op, pattern, values, .. } = site;
        let vector_of = |tile| {
            let elements = self.out.gather(tile, first, bits);
            self.out.vector_of(&elements)
        };
        let vectors: Values = values.iter().map(vector_of).collect();
        let (ty, align) = (self.out.ty(vectors[0]), pattern.element_bytes << bits.len());
        match self.f[*op].kind {
            OpKind::Load(access) => {
                self.out.emit(OpKind::VecLoad { align, access }, &[address, enabled, vectors[0]], &[ty], &[])
            }
            OpKind::Store(access) => {
                self.out.emit(OpKind::VecStore { align, access }, &[address, vectors[0], enabled], &[], &[])
            }
            OpKind::Atomic { scope, .. } if !bits.is_empty() => {
                let elements = self.out.gather(&values[0], first, bits);
                let words = self.out.int_words(&elements);
                let add = GpuOp::AddVector { elem: values[0].elem, words: words.len() as u8, scope };
                self.out.gpu(add, &[&[address], &words[..], &[enabled]].concat())
            }
            OpKind::Atomic { op, scope, .. } if pattern.shape.count() > 1 => {
                let relaxed = OpKind::Atomic { op, order: MemoryOrder::Relaxed, scope };
                self.out.emit(relaxed, &[address, vectors[0], enabled], &[ty], &[])
            }
            ref atomic => self.out.emit(atomic.clone(), &[&[address], &vectors[..], &[enabled]].concat(), &[ty], &[]),
        }
    }

    fn announce(&mut self, op: Op, pattern: &AccessPattern, layout: &Layout, once: bool) {
        let single = pattern.shape.count() == 1;
        // Gathered, wrapped or repeated pointers can give one address to several threads.
        let may_repeat = |axis| matches!(self.analysis.step(pattern.pointers, axis), Step::Const(0) | Step::Unknown);
        let repeats = self.nesting.enclosing(self.nesting.block_of(op)).any(|around| is_loop(&self.f[around].kind));
        let owners = match (once, single) {
            (true, true) => Some(Owners::FirstThread),
            (false, _) if layout.copies() != 0 => None,
            _ if pattern.shape.long_axes().any(may_repeat) => None,
            _ if !repeats && let Some(first) = side_by_side(self.f, self.analysis, pattern) => {
                Some(Owners::SideBySide(first, pattern.shape, layout.clone()))
            }
            _ => Some(Owners::Spread(pattern.pointers, layout.clone())),
        };
        let (kind, order) = match self.f[op].kind {
            OpKind::Load(_) => (TouchKind::Read, MemoryOrder::Relaxed),
            OpKind::Atomic { order, .. } | OpKind::CompareExchange { order, .. } => (TouchKind::Atomic, order),
            _ => (TouchKind::Write, MemoryOrder::Relaxed),
        };
        let mut touches = self.touches_of(pattern.pointers, kind, owners.clone());
        // One thread takes or releases a lock for the whole program, so all others must be done first. If they are to
        // learn the result, the barrier that passes it on holds them back.
        if single && order != MemoryOrder::Relaxed {
            let kind = if order == MemoryOrder::Acquire { TouchKind::Write } else { TouchKind::Release };
            touches.push(Touch { memory: Memory::AnyGlobal, kind, owners });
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

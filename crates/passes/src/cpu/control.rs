//! Loops and branches: the program's own, whose tiles travel in buffers, and those that the lowering adds.

use kernelc_ir::{BinaryOp, Block, LoopHints, Op, OpKind, Scalar, Value, Values};
use rustc_hash::FxHashSet;

use super::buffer::Buffer;
use super::forecast::OpenLoop;
use super::lowering::{Home, Lowering};
use super::nest::{Nest, Staged};
use super::term::Term;
use crate::flow;

/// For each value that passes through a loop or branch, its buffer, or `None` if it is a scalar.
type Slots = Vec<Option<Buffer>>;

impl Lowering<'_> {
    /// A `For`, or nothing or its body alone if the count is the constant 0 or 1.
    pub fn repeat(
        &mut self,
        count: Value,
        initial: &[Value],
        body: &mut dyn FnMut(&mut Self, Value, &[Value]) -> Values,
    ) -> Values {
        match self.b.constant(count) {
            Some(0) => return initial.into(),
            Some(1) => {
                let zero = self.b.int(self.b.ty(count), 0);
                return body(self, zero, initial);
            }
            _ => {}
        }
        let operands: Values = [count].iter().chain(initial).copied().collect();
        let types = self.b.types(&operands);
        let params = self.b.open_region(&types, true);
        let next = body(self, params[0], &params[1..]);
        let region = self.b.close_region(&next);
        self.b.emit(OpKind::For(LoopHints::default()), &operands, &types[1..], &[region])
    }

    /// Runs `body` for each index below `count`.
    pub fn count_to(&mut self, count: u32, body: &mut dyn FnMut(&mut Self, Value)) {
        let count = self.index(count);
        self.repeat(count, &[], &mut |this, index, _| {
            body(this, index);
            Values::new()
        });
    }

    /// An `If` whose arms `arm` builds, told which one it is building; only one if the condition is a constant.
    pub fn branch(&mut self, condition: Value, arm: &mut dyn FnMut(&mut Self, bool) -> Values) -> Values {
        if let Some(taken) = self.b.constant(condition) {
            return arm(self, taken == 1);
        }
        let regions = [true, false].map(|taken| {
            self.b.open_region(&[], false);
            let yields = arm(self, taken);
            self.b.close_region(&yields)
        });
        self.b.emit(OpKind::If, &[condition], &self.b.types(&self.b[regions[0]].yields), &regions)
    }

    pub fn when(&mut self, condition: Value, then: &mut dyn FnMut(&mut Self)) {
        self.branch(condition, &mut |this, taken| {
            if taken {
                then(this);
            }
            Values::new()
        });
    }

    /// How many groups of `size` it takes to hold `count`.
    pub fn count_groups(&mut self, count: Value, size: u32) -> Value {
        let rounded = self.b.binary_imm(BinaryOp::Add, count, (size - 1).into());
        self.b.binary_imm(BinaryOp::DivU, rounded, size.into())
    }

    pub fn for_loop(&mut self, holder: Op) {
        let op = &self.f[holder];
        let (count, body) = (self.scalar(op.operands[0]), op.regions[0]);
        let params = &self.f[body].params;
        let slots = self.slots(holder);
        let initial = self.pass(&op.operands[1..], &slots);
        let last = self.repeat(count, &initial, &mut |this, index, carried| {
            this.homes[params[0]] = Home::Scalar(index);
            this.receive(&params[1..], &slots, carried);
            this.loops.push(OpenLoop { index: params[0], count });
            let next = this.run(body, &slots);
            this.loops.pop();
            next
        });
        self.receive(&op.results, &slots, &last);
    }

    pub fn while_loop(&mut self, holder: Op) {
        let (op, slots) = (&self.f[holder], self.slots(holder));
        let (mut initial, waits) = (self.pass(&op.operands, &slots), self.waiting_loops.contains(&holder));
        initial.extend(waits.then(|| self.b.int(Scalar::I64, 0)));
        let types = self.b.types(&initial);
        let regions = [(op.regions[0], &vec![None]), (op.regions[1], &slots)].map(|(region, yielded)| {
            let carried = self.b.open_region(&types, true);
            self.receive(&self.f[region].params, &slots, &carried);
            let mut yields = self.run(region, yielded);
            if waits && region == op.regions[1] {
                yields.push(self.count_spin(carried[carried.len() - 1]));
            }
            self.b.close_region(&yields)
        });
        let last = self.b.emit(OpKind::While, &initial, &types, &regions);
        self.receive(&op.results, &slots, &last);
    }

    pub fn if_else(&mut self, holder: Op) {
        let op = &self.f[holder];
        let (condition, slots) = (self.scalar(op.operands[0]), self.slots(holder));
        let results = self.branch(condition, &mut |this, taken| this.run(op.regions[usize::from(!taken)], &slots));
        self.receive(&op.results, &slots, &results);
    }

    /// A tile that enters a loop or passes through a branch keeps its buffer, if nothing else needs it any more.
    fn slots(&mut self, holder: Op) -> Slots {
        let (f, mut slots, mut taken) = (self.f, Slots::new(), FxHashSet::default());
        for (&result, channel) in f[holder].results.iter().zip(flow::channels(f, holder)) {
            let ty = f.ty(result);
            slots.push((!ty.is_scalar()).then(|| {
                let axis = Nest::default_axis(ty.shape);
                let kept = channel.sources.iter().find_map(|&source| {
                    let is_spent = match f[holder].kind {
                        OpKind::If => self.plan.dies_within(source, holder),
                        _ => self.plan.dies_at(source, holder),
                    };
                    self.overwritable(source, ty, axis).filter(|buffer| is_spent && taken.insert(buffer.base))
                });
                kept.unwrap_or_else(|| self.new_buffer(ty, axis))
            }));
        }
        slots
    }

    fn run(&mut self, region: Block, slots: &Slots) -> Values {
        self.block(region);
        self.pass(&self.f[region].yields, slots)
    }

    fn receive(&mut self, values: &[Value], slots: &Slots, scalars: &[Value]) {
        let mut scalars = scalars.iter();
        for (&value, slot) in values.iter().zip(slots) {
            self.homes[value] = match *slot {
                Some(buffer) => Home::Buffer(buffer),
                None => Home::Scalar(*scalars.next().expect("one for each slot without a buffer")),
            };
        }
    }

    /// Puts the tiles among `values` in their slots as if all at once, and returns the scalars.
    fn pass(&mut self, values: &[Value], slots: &Slots) -> Values {
        let (mut scalars, mut pending) = (Values::new(), Vec::new());
        for (&value, slot) in values.iter().zip(slots) {
            let Some(slot) = *slot else {
                scalars.push(self.scalar(value));
                continue;
            };
            let term = Term::whole(self.f, value);
            let leaves = self.leaves(&[term], &Staged::default());
            let reads: Vec<Buffer> = leaves.into_iter().filter_map(|leaf| self.in_buffer(leaf, slot.shape)).collect();
            if !self.in_buffer(term, slot.shape).is_some_and(|source| source.coincides(&slot)) {
                pending.push((slot, term, reads));
            }
        }
        let mut set_aside = Vec::new();
        while !pending.is_empty() {
            let can_overwrite = |index: &usize| {
                let slot = pending[*index].0;
                pending.iter().enumerate().all(|(other, (_, _, reads))| {
                    reads.iter().all(|read| read.base != slot.base || other == *index && read.coincides(&slot))
                })
            };
            let free = (0..pending.len()).find(can_overwrite);
            let (slot, term, _) = pending.remove(free.unwrap_or(0));
            match free {
                Some(_) => self.fill(slot, term),
                None => set_aside.push((slot, self.copy_of(term, slot.shape, Nest::default_axis(slot.shape)))),
            }
        }
        for (slot, copy) in set_aside {
            let nest = self.nest(slot.shape, Nest::default_axis(slot.shape), &[]);
            self.each_vector(&nest, &mut |this, point| {
                let value = copy.read(&mut this.b, &point.place);
                slot.write(&mut this.b, &point.place, value);
            });
        }
        scalars
    }
}

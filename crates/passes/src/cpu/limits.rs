//! Masks as loop limits: how far along a row its accesses need no tests, and from where they are all masked off.

use kernelc_ir::{BinaryOp, CastOp, CompareOp, MAX_RANK, OpKind, Scalar, Shape, Value};

use super::lowering::Lowering;
use super::nest::{Point, Staged, Zone};
use super::term::Term;
use crate::analysis::Step;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct MemoryAccess {
    pub pointers: Term,
    pub mask: Term,
    pub bytes: u32,
}

/// Something that is true at the start of a row, up to an index that can be computed beforehand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Condition {
    /// A bool that is the same all along the row.
    Flag(Term),
    /// A comparison in which one side moves by a constant step and the other stays. They close in by `rate` an element.
    Order { op: CompareOp, sides: [Term; 2], rate: i64 },
    /// An integer that is the same all along the row, and is not negative.
    NotNegative(Term),
    /// The pointers' stride, which only the run time knows, is one element.
    UnitStride(MemoryAccess),
}

#[derive(Default)]
pub(super) struct Limits {
    /// All hold in the clear zone.
    conditions: Vec<Condition>,
    /// For each mask that ends the live part of a row, the conditions that it needs.
    bounds: Vec<Vec<usize>>,
    pub true_when_clear: Vec<Term>,
    /// Empty if there is nothing to do in the dead zone.
    pub false_when_dead: Vec<Term>,
    /// The clamps that change nothing in the clear zone.
    pub idle_clamps: Vec<Term>,
    /// The pointers that are consecutive in the clear zone.
    pub consecutive: Vec<Term>,
}

impl Limits {
    pub fn has_clamps(&self) -> bool {
        !self.idle_clamps.is_empty()
    }

    fn require(&mut self, condition: Condition) -> usize {
        self.conditions.iter().position(|&known| known == condition).unwrap_or_else(|| {
            self.conditions.push(condition);
            self.conditions.len() - 1
        })
    }
}

/// Whether the op's result is affine where its operands are, or one of them is the same everywhere.
pub(super) fn keeps_strides(kind: &OpKind) -> bool {
    use {BinaryOp::*, OpKind::*};
    matches!(kind, Binary(Add | Sub | Mul) | Cast(CastOp::Sext) | PtrAdd { .. } | Hint { .. })
}

impl Lowering<'_> {
    pub fn limits(&self, axis: usize, loads: &[MemoryAccess], store: Option<MemoryAccess>, staged: &Staged) -> Limits {
        let mut limits = Limits::default();
        for &access in loads.iter().chain(&store) {
            self.require_consecutive(access, axis, staged, &mut limits);
            let mut needed = Vec::new();
            for (term, condition) in self.conjuncts(access.mask, axis, staged) {
                needed.push(limits.require(condition));
                limits.true_when_clear.push(term);
            }
            if store.is_some_and(|store| store == access) {
                limits.bounds = vec![needed];
            } else if store.is_none() && !needed.is_empty() {
                limits.bounds.push(needed);
                limits.false_when_dead.push(access.mask);
            }
        }
        limits
    }

    /// The conditions among those that `mask` needs all of.
    fn conjuncts(&self, mask: Term, axis: usize, staged: &Staged) -> Vec<(Term, Condition)> {
        let mut found = Vec::new();
        self.explore(&[mask], staged, |term| {
            let splits = term.varies(axis) && self.lazy_kind(term, staged) == Some(&OpKind::Binary(BinaryOp::And));
            if !splits && self.f.constant(term.value) != Some(1) {
                found.extend(self.condition(term, axis, staged).map(|condition| (term, condition)));
            }
            splits
        });
        found
    }

    /// An index along `axis` from which `mask` is false in every row. The mask need not have been reached yet.
    pub fn end_of_mask(&mut self, mask: Term, shape: Shape, axis: usize) -> Value {
        let conditions = self.conjuncts(mask, axis, &Staged::default()).into_iter();
        let ends: Vec<Value> =
            conditions.filter_map(|(_, condition)| Some(self.replayed_ends(condition, shape, axis)?.1)).collect();
        let extent = self.index(shape[axis]);
        ends.into_iter().reduce(|first, second| self.b.binary(BinaryOp::MinU, first, second)).unwrap_or(extent)
    }

    fn lazy_kind(&self, term: Term, staged: &Staged) -> Option<&OpKind> {
        self.f.producer(term.value).filter(|_| self.is_lazy(term, staged)).map(|op| &op.kind)
    }

    /// The condition that is true exactly where `mask` is, if there is one.
    pub fn condition(&self, mask: Term, axis: usize, staged: &Staged) -> Option<Condition> {
        if !mask.varies(axis) {
            return Some(Condition::Flag(mask));
        }
        let &OpKind::Compare(op) = self.lazy_kind(mask, staged)? else { return None };
        self.order(op, [0, 1].map(|side| mask.operand(self.f, side)), axis)
    }

    fn order(&self, op: CompareOp, sides: [Term; 2], axis: usize) -> Option<Condition> {
        let rate = match sides.map(|side| self.strides.step(side, axis)) {
            [Step::Const(step), Step::Const(0)] => step,
            [Step::Const(0), Step::Const(step)] => step.checked_neg()?,
            _ => return None,
        };
        // No row is long enough for a side to go all the way round its type.
        let extent = sides.iter().filter_map(|side| Some(self.f.shape(side.value)[side.own_axis(axis)?])).max()?;
        let travel = rate.unsigned_abs().checked_mul(extent.into())?;
        let is_order = matches!(op, CompareOp::LtS | CompareOp::LeS | CompareOp::LtU | CompareOp::LeU);
        let elem = self.f.elem(sides[0].value);
        (is_order && elem.is_int() && travel <= elem.mask() >> 1).then_some(Condition::Order { op, sides, rate })
    }

    /// Adds what makes the access consecutive in the clear zone, if anything can.
    fn require_consecutive(&self, access: MemoryAccess, axis: usize, staged: &Staged, limits: &mut Limits) {
        let step = self.strides.unclamped_step(access.pointers, axis);
        if step != Step::Const(access.bytes.into()) && step != Step::Uniform {
            return;
        }
        let (mut conditions, mut clamps, mut is_understood) = (Vec::new(), Vec::new(), true);
        self.explore(&[access.pointers], staged, |term| {
            if self.strides.step(term, axis) != Step::Unknown {
                return false;
            }
            if self.strides.clamp(term.value).is_some() {
                // A remainder that no other row shares is likely a flat index, which is seldom below its divisor.
                let is_shared = (0..MAX_RANK).any(|axis| access.pointers.varies(axis) && !term.varies(axis));
                let op = self.f.producer(term.value).map(|op| &op.kind);
                is_understood &= is_shared
                    || !matches!(op, Some(OpKind::Binary(BinaryOp::RemS | BinaryOp::RemU | BinaryOp::FloorMod)));
                is_understood &= self.idle_conditions(term, axis, &mut conditions).is_some();
                clamps.push(term);
                return false;
            }
            is_understood &= self.lazy_kind(term, staged).is_some_and(keeps_strides);
            true
        });
        if is_understood {
            conditions.extend((step == Step::Uniform).then_some(Condition::UnitStride(access)));
            conditions.into_iter().for_each(|condition| _ = limits.require(condition));
            limits.idle_clamps.extend(clamps);
            limits.consecutive.push(access.pointers);
        }
    }

    /// Adds the conditions under which a clamp passes its operand on.
    pub fn idle_conditions(&self, clamp: Term, axis: usize, conditions: &mut Vec<Condition>) -> Option<()> {
        let kind = &self.f.producer(clamp.value)?.kind;
        if *kind == OpKind::Select {
            conditions.push(self.condition(clamp.operand(self.f, 0), axis, &Staged::default())?);
            return Some(());
        }
        let passed = self.strides.clamp(clamp.value)?;
        let (index, bound) = (clamp.operand(self.f, passed), clamp.operand(self.f, 1 - passed));
        conditions.push(match kind {
            OpKind::Binary(BinaryOp::MinS) => self.order(CompareOp::LeS, [index, bound], axis)?,
            OpKind::Binary(BinaryOp::MinU) => self.order(CompareOp::LeU, [index, bound], axis)?,
            OpKind::Binary(BinaryOp::MaxS) => self.order(CompareOp::LeS, [bound, index], axis)?,
            _ => self.order(CompareOp::LtU, [index, bound], axis)?,
        });
        if matches!(kind, OpKind::Binary(BinaryOp::RemS | BinaryOp::FloorMod)) {
            conditions.push(Condition::NotNegative(bound));
        }
        Some(())
    }

    /// The indices at which the row's clear zone ends and its dead zone starts.
    pub fn zone_ends(&mut self, row: &Point) -> (Value, Value) {
        let (limits, extent) = (&row.nest.limits, self.index(row.nest.extent()));
        let ends: Vec<(Value, Value)> = limits.conditions.iter().map(|&condition| self.ends(condition, row)).collect();
        let b = &mut self.b;
        let mut clear = ends.iter().map(|end| end.0).reduce(|a, c| b.binary(BinaryOp::MinU, a, c)).unwrap_or(extent);
        let mut live = None;
        for needed in &limits.bounds {
            let dead = needed.iter().map(|&index| ends[index].1).reduce(|a, c| b.binary(BinaryOp::MinU, a, c));
            let dead = dead.unwrap_or(extent);
            live = Some(live.map_or(dead, |live| b.binary(BinaryOp::MaxU, live, dead)));
        }
        if let Some(detour) = row.nest.detour {
            let zero = b.int(Scalar::I64, 0);
            clear = b.select(detour, zero, clear);
        }
        (clear, live.unwrap_or(extent))
    }

    /// An index before which `condition` is true, and one from which it is false.
    fn ends(&mut self, condition: Condition, row: &Point) -> (Value, Value) {
        let (zero, extent) = (self.index(0), self.index(row.nest.extent()));
        let holds = match condition {
            Condition::Order { op, sides, rate } => {
                let samples = [0, row.nest.extent() - 1].map(|index| {
                    let mut point = row.element(self.index(index));
                    sides.map(|side| self.evaluate(side, &mut point))
                });
                let moves_low = self.strides.step(sides[0], row.nest.axis) != Step::Const(0);
                return self.order_ends(op, rate, moves_low, samples, row.nest.extent());
            }
            Condition::Flag(flag) => {
                let holds = self.evaluate(flag, &mut row.element(zero));
                let end = self.b.select(holds, extent, zero);
                return (end, end);
            }
            Condition::NotNegative(term) => {
                let value = self.evaluate(term, &mut row.element(zero));
                self.is_not_negative(value)
            }
            Condition::UnitStride(access) => self.has_unit_stride(access, row.nest, Zone::Clear),
        };
        (self.b.select(holds, extent, zero), extent)
    }

    pub fn is_not_negative(&mut self, value: Value) -> Value {
        let zero = self.b.int(self.b.ty(value), 0);
        self.b.compare(CompareOp::LeS, zero, value)
    }

    /// `samples` are both sides at the row's first element and at its last.
    pub fn order_ends(
        &mut self,
        op: CompareOp,
        rate: i64,
        moves_low: bool,
        samples: [[Value; 2]; 2],
        extent: u32,
    ) -> (Value, Value) {
        let (last, [[low, high], [last_low, last_high]]) = (extent - 1, samples);
        let (zero, extent, last_index) = (self.index(0), self.index(extent), self.index(last));
        let (first, end, step) = if moves_low { (low, last_low, rate) } else { (high, last_high, -rate) };
        let b = &mut self.b;

        // Nothing is known of a row in which the moving side wraps around.
        let at_most = if matches!(op, CompareOp::LtS | CompareOp::LeS) { CompareOp::LeS } else { CompareOp::LeU };
        let ordered = if step >= 0 { b.compare(at_most, first, end) } else { b.compare(at_most, end, first) };
        let travel = b.sub(end, first);
        let expected = b.compare_imm(CompareOp::Eq, travel, step * i64::from(last));
        let steady = b.and(ordered, expected);

        let starts_true = b.compare(op, low, high);
        let count = if rate > 0 {
            let gap = b.sub(high, low);
            let slack = b.binary_imm(BinaryOp::Add, gap, if op == at_most { 0 } else { -1 });
            let slack = b.resize(slack, Scalar::I64, false);
            let last_true = b.binary_imm(BinaryOp::DivU, slack, rate);
            let last_true = b.binary(BinaryOp::MinU, last_true, last_index);
            b.binary_imm(BinaryOp::Add, last_true, 1)
        } else {
            extent
        };
        let count = b.select(starts_true, count, zero);
        let dead = if rate >= 0 { b.select(steady, count, extent) } else { extent };
        (b.select(steady, count, zero), dead)
    }
}

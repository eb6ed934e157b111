//! Loads that need no copy. Where no element is masked off and no index is clamped, a tile of an affine load is just a
//! matrix in the tensor's own memory.

use kernelc_ir::{BinaryOp, CastOp, CompareOp, OpKind, Scalar, Shape, Type, Value, Values};
use rustc_hash::FxHashSet;

use super::buffer::Buffer;
use super::limits::{Condition, MemoryAccess, keeps_strides};
use super::lowering::Lowering;
use super::nest::Staged;
use super::replay::Replay;
use super::term::{Term, long_axes};
use crate::analysis::Step;

struct PlainMatrix {
    /// The rest means nothing unless this scalar is true.
    is_valid: Value,
    first: Value,
    /// The i64 bytes from one row to the next.
    pitch: Value,
}

/// A matrix with consecutive rows, which only the run time knows to be in its tensor or in a copy.
#[derive(Clone, Copy)]
pub(super) struct InPlace {
    pub first: Value,
    /// The i64 bytes from one row to the next.
    pub pitch: Value,
    pub is_in_tensor: Value,
    /// What `first` is in that case.
    pub in_tensor: Value,
}

impl Lowering<'_> {
    /// If `term` is a load that may be a plain matrix with rows along `axis`: a buffer that it is copied to where it is
    /// not, and the place to read it. Only the first `rows` may be read there.
    pub fn in_place_or_copied(
        &mut self,
        term: Term,
        shape: Shape,
        axis: usize,
        rows: Value,
    ) -> Option<(Buffer, InPlace)> {
        let load = self.lazy_load(term, &Staged::default())?;
        let is_volatile = matches!(self.f.producer(term.value)?.kind, OpKind::Load(access) if access.volatile);
        let across = long_axes(shape).find(|&other| other != axis)?;
        if is_volatile || long_axes(shape).count() != 2 || self.consecutive_axis(load, shape) != Some(axis) {
            return None;
        }
        let plain = self.plain_matrix(load, shape, [across, axis], rows)?;
        let buffer = self.new_buffer(Type { elem: self.f.elem(term.value), shape }, axis);
        let is_copied = self.b.not(plain.is_valid);
        self.when(is_copied, &mut |this| this.fill(buffer, term));

        let (b, pitch) = (&mut self.b, i64::from(buffer.strides[across]) * i64::from(load.bytes));
        let [tensor, scratch] =
            [plain.first, buffer.base].map(|pointer| b.cast(CastOp::PtrToInt, pointer, Scalar::I64));
        let (address, pitch) = (b.select(plain.is_valid, tensor, scratch), b.int(Scalar::I64, pitch));
        let (first, pitch) =
            (b.cast(CastOp::IntToPtr, address, b.elem(plain.first)), b.select(plain.is_valid, plain.pitch, pitch));
        Some((buffer, InPlace { first, pitch, is_in_tensor: plain.is_valid, in_tensor: plain.first }))
    }

    fn plain_matrix(
        &mut self,
        load: MemoryAccess,
        shape: Shape,
        [across, along]: [usize; 2],
        rows: Value,
    ) -> Option<PlainMatrix> {
        if long_axes(shape).any(|axis| self.strides.unclamped_step(load.pointers, axis) == Step::Unknown) {
            return None;
        }
        let mut conditions = Vec::new();
        self.require_unmasked(load.mask, shape, &mut conditions)?;
        self.require_unclamped(load.pointers, shape, &mut conditions)?;

        let [first, below, beside] = [None, Some(across), Some(along)].map(|moved| {
            let index = (0..shape.rank()).map(|axis| self.index((moved == Some(axis)).into())).collect();
            self.replay(load.pointers, &mut Replay { index, unclamped: true, ..Replay::default() })
        });
        let (first, b) = (first?, &mut self.b);
        let [origin, below, beside] =
            [first, below?, beside?].map(|pointer| b.cast(CastOp::PtrToInt, pointer, Scalar::I64));
        let (pitch, stride) = (b.sub(below, origin), b.sub(beside, origin));
        let mut is_valid = b.compare_imm(CompareOp::Eq, stride, load.bytes.into());
        for (axis, condition) in conditions {
            let clear = self.replayed_ends(condition, shape, axis)?.0;
            let needed = if axis == across { rows } else { self.index(shape[axis]) };
            let holds = self.b.compare(CompareOp::LeU, needed, clear);
            is_valid = self.b.and(is_valid, holds);
        }
        Some(PlainMatrix { is_valid, first, pitch })
    }

    fn require_unmasked(&self, mask: Term, shape: Shape, conditions: &mut Vec<(usize, Condition)>) -> Option<()> {
        self.each_ancestor(mask, &mut |term| {
            if self.f.producer(term.value).is_some_and(|op| op.kind == OpKind::Binary(BinaryOp::And)) {
                return Some(true);
            }
            let axis = only_axis(term, shape)?;
            conditions.push((axis, self.condition(term, axis, &Staged::default())?));
            Some(false)
        })
    }

    fn require_unclamped(&self, pointers: Term, shape: Shape, conditions: &mut Vec<(usize, Condition)>) -> Option<()> {
        self.each_ancestor(pointers, &mut |term| {
            if self.f.ty(term.value).is_scalar() {
                return Some(false);
            } else if self.strides.clamp(term.value).is_some() {
                let (axis, mut found) = (only_axis(term, shape)?, Vec::new());
                self.idle_conditions(term, axis, &mut found)?;
                conditions.extend(found.into_iter().map(|condition| (axis, condition)));
                return Some(false);
            }
            let is_affine = long_axes(shape).all(|axis| self.strides.step(term, axis) != Step::Unknown);
            (is_affine || keeps_strides(&self.f.producer(term.value)?.kind)).then_some(true)
        })
    }

    /// Visits `term` and, where `visit` gives true, the operands of its elementwise op, whether stored or not.
    fn each_ancestor(&self, term: Term, visit: &mut dyn FnMut(Term) -> Option<bool>) -> Option<()> {
        let (mut pending, mut seen) = (vec![term], FxHashSet::default());
        while let Some(term) = pending.pop() {
            if seen.insert(term) && visit(term)? {
                let kind = &self.f.producer(term.value)?.kind;
                (kind.is_elementwise() || matches!(kind, OpKind::Hint { .. } | OpKind::Iota)).then_some(())?;
                pending.extend(term.operands(self.f));
            }
        }
        Some(())
    }

    /// An index before which `condition` is true and one from which it is false, if it varies along `axis` alone. Its
    /// terms need not have been reached yet.
    pub fn replayed_ends(&mut self, condition: Condition, shape: Shape, axis: usize) -> Option<(Value, Value)> {
        let (zero, extent) = (self.index(0), self.index(shape[axis]));
        let mut sample = |term: Term, index: u32| {
            only_axis(term, shape).filter(|&only| only == axis || !term.varies(only))?;
            let index = Values::from_elem(self.index(index), shape.rank());
            self.replay(term, &mut Replay { index, ..Replay::default() })
        };
        let holds = match condition {
            Condition::Order { op, sides: [low, high], rate } => {
                let [first, last] = [0, shape[axis] - 1].map(|index| Some([sample(low, index)?, sample(high, index)?]));
                let moves_low = self.strides.step(low, axis) != Step::Const(0);
                return Some(self.order_ends(op, rate, moves_low, [first?, last?], shape[axis]));
            }
            Condition::Flag(flag) => sample(flag, 0)?,
            Condition::NotNegative(term) => {
                let value = sample(term, 0)?;
                self.is_not_negative(value)
            }
            Condition::UnitStride(_) => return None,
        };
        Some((self.b.select(holds, extent, zero), extent))
    }
}

/// The one axis along which `term` varies, or any if there is none.
fn only_axis(term: Term, shape: Shape) -> Option<usize> {
    let mut axes = (0..shape.rank()).filter(|&axis| term.varies(axis));
    Some(axes.next().unwrap_or(0)).filter(|_| axes.next().is_none())
}

//! Strides that hold over one vector but not the whole row.
//!
//! A flat index that is split with `//` and `%` is affine between multiples of the divisor. A test on the first lane
//! shows that a vector lies between two of them, which spares both a division in every lane and a gather. Where the divisor
//! is less than a vector, as with packed weights, the quotient climbs in stairs, and each element is repeated.

use kernelc_ir::{BinaryOp, Builder, CastOp, CompareOp, OpData, OpKind, Scalar, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::limits::keeps_strides;
use super::lowering::Lowering;
use super::nest::Point;
use super::replay::Replay;
use super::spaced::WIDEST_SPACING;
use super::strides::LONGEST_CHAIN;
use super::term::Term;
use crate::analysis::Step;

/// A dividend moves less than this from lane to lane.
const STEEPEST: u64 = 1 << 16;

/// How a term changes along one vector. Each part is an i64 scalar.
#[derive(Clone, Copy)]
pub(super) struct Slope {
    pub per_lane: Value,
    /// What is added to that at the end of each tread.
    pub per_tread: Value,
}

/// A slope, and a scalar that is true if all lanes keep to it.
pub(super) struct Incline {
    pub slope: Slope,
    pub holds: Value,
    /// The lanes in a tread, if there are stairs.
    pub tread: Option<u32>,
}

struct Derivation<'n> {
    first_lane: Point<'n>,
    lanes: u32,
    /// True if the slopes so far are right.
    holds: Value,
    tread: Option<u32>,
    slopes: FxHashMap<Term, Slope>,
    /// The present term is under a stored one.
    is_detached: bool,
}

impl Slope {
    fn is_flat(self, b: &Builder) -> bool {
        [self.per_lane, self.per_tread].iter().all(|&part| b.constant(part) == Some(0))
    }

    fn zip(self, other: Slope, mut combine: impl FnMut(Value, Value) -> Value) -> Slope {
        Slope { per_lane: combine(self.per_lane, other.per_lane), per_tread: combine(self.per_tread, other.per_tread) }
    }
}

impl Lowering<'_> {
    pub fn incline(&mut self, term: Term, point: &Point) -> Option<Incline> {
        let (first_lane, holds) = (point.element(point.place.index[point.place.axis]), self.b.bool(true));
        let mut derivation = Derivation {
            first_lane,
            lanes: point.place.lanes,
            holds,
            tread: None,
            slopes: FxHashMap::default(),
            is_detached: false,
        };
        let slope = self.derive(term, &mut derivation, 0)?;
        Some(Incline { slope, holds: derivation.holds, tread: derivation.tread })
    }

    /// Whether the remainder of a flat index along `axis` is added to the pointers, as it is or times a small constant.
    pub fn ends_in_remainder(&self, pointers: Term, axis: usize) -> bool {
        use BinaryOp::*;
        let (f, mut pending, mut seen) = (self.f, vec![pointers], FxHashSet::default());
        while let Some(term) = pending.pop().filter(|_| seen.len() < LONGEST_CHAIN as usize) {
            let Some(op) = f.producer(term.value).filter(|_| term.varies(axis) && seen.insert(term)) else { continue };
            let is_small = |&factor: &Value| f.constant(factor).is_some_and(|factor| factor <= WIDEST_SPACING.into());
            match op.kind {
                OpKind::Binary(RemS | RemU | FloorMod | And)
                    if self.strides.step(term.operand(f, 0), axis) == Step::Const(1) =>
                {
                    return self.strides.unclamped_step(pointers, axis) == Step::Unknown;
                }
                OpKind::Binary(Mul) if !op.operands.iter().any(is_small) => {}
                ref kind if keeps_strides(kind) => pending.extend(term.operands(f)),
                _ => {}
            }
        }
        false
    }

    fn derive(&mut self, term: Term, derivation: &mut Derivation, depth: u32) -> Option<Slope> {
        use BinaryOp::*;
        let (f, nest) = (self.f, derivation.first_lane.nest);
        if let Step::Const(step) = self.strides.step(term, nest.axis) {
            return Some(Slope { per_lane: self.b.int(Scalar::I64, step), per_tread: self.index(0) });
        }
        if let Some(&slope) = derivation.slopes.get(&term) {
            return Some(slope);
        }
        let is_pure = |op: &&OpData| op.kind.is_elementwise() || matches!(op.kind, OpKind::Hint { .. });
        let is_lazy = self.is_lazy(term, &nest.staged);
        let op = f.producer(term.value).filter(|op| depth < LONGEST_CHAIN && (is_lazy || is_pure(op)))?;
        // What a stored tile was made from may be gone.
        let was_detached = derivation.is_detached;
        derivation.is_detached |= !is_lazy;
        let slopes = term.operands(f).map(|operand| self.derive(operand, derivation, depth + 1));
        let slopes = slopes.collect::<Option<Vec<_>>>()?;
        let is_flat = |index: usize| slopes[index].is_flat(&self.b);
        let slope = match op.kind {
            _ if (0..slopes.len()).all(is_flat) => Slope { per_lane: self.index(0), per_tread: self.index(0) },
            OpKind::Hint { .. } => slopes[0],
            OpKind::Cast(CastOp::Sext) if f.elem(op.operands[0]) == Scalar::I32 => slopes[0],
            OpKind::PtrAdd { scale } => slopes[0].zip(slopes[1], |base, offset| {
                let bytes = self.b.binary_imm(Mul, offset, scale.into());
                self.b.add(base, bytes)
            }),
            _ if f.elem(term.value).bits() < 32 => return None,
            OpKind::Binary(kind @ (Add | Sub)) => slopes[0].zip(slopes[1], |lhs, rhs| self.b.binary(kind, lhs, rhs)),
            OpKind::Binary(Mul) => {
                let flat = (0..2).find(|&index| is_flat(index))?;
                let factor = self.first_lane(term.operand(f, flat), derivation)?;
                let factor = self.b.resize(factor, Scalar::I64, true);
                slopes[1 - flat].zip(Slope { per_lane: factor, per_tread: factor }, |lhs, rhs| self.b.mul(lhs, rhs))
            }
            OpKind::Binary(kind) if is_flat(1) && self.b.constant(slopes[0].per_tread) == Some(0) => {
                self.derive_division(kind, term, slopes[0].per_lane, derivation)?
            }
            _ => return None,
        };
        derivation.is_detached = was_detached;
        derivation.slopes.insert(term, slope);
        Some(slope)
    }

    fn first_lane(&mut self, term: Term, derivation: &mut Derivation) -> Option<Value> {
        self.element(term, &mut derivation.first_lane, derivation.is_detached)
    }

    fn element(&mut self, term: Term, point: &mut Point, is_detached: bool) -> Option<Value> {
        if !is_detached {
            return Some(self.evaluate(term, point));
        }
        self.replay(term, &mut Replay { index: point.place.index.clone(), ..Replay::default() })
    }

    /// Whether `term` goes from `first` by `slope` a lane. A 64-bit one may not, if it comes from 32 bits that wrapped.
    fn keeps_to(&mut self, term: Term, first: Value, slope: Value, derivation: &Derivation) -> Option<Value> {
        if self.f.elem(term.value) != Scalar::I64 {
            return Some(self.b.bool(true));
        }
        let (start, nest) = (&derivation.first_lane, derivation.first_lane.nest);
        let (from, b) = (start.place.index[nest.axis], &mut self.b);
        let to = b.binary_imm(BinaryOp::Add, from, (derivation.lanes - 1).into());
        let to = b.binary_imm(BinaryOp::MinU, to, (nest.extent() - 1).into());
        let (last, b) = (self.element(term, &mut start.element(to), derivation.is_detached)?, &mut self.b);
        let (lanes, travel) = (b.sub(to, from), b.sub(last, first));
        let expected = b.mul(lanes, slope);
        Some(b.compare(CompareOp::Eq, travel, expected))
    }

    fn derive_division(
        &mut self,
        op: BinaryOp,
        term: Term,
        slope: Value,
        derivation: &mut Derivation,
    ) -> Option<Slope> {
        use {BinaryOp::*, CompareOp::*};
        let travel = self.b.constant(slope).filter(|&slope| slope < STEEPEST)? * u64::from(derivation.lanes - 1);
        let [first, right] = [0, 1].map(|index| self.first_lane(term.operand(self.f, index), derivation));
        let (first, right) = (first?, right?);
        let is_steady = self.keeps_to(term.operand(self.f, 0), first, slope, derivation)?;
        let (b, ty) = (&mut self.b, self.f.elem(term.value));
        derivation.holds = b.and(derivation.holds, is_steady);
        let (remainder, divisor) = match op {
            DivS | RemS => (RemS, right),
            DivU | RemU => (RemU, right),
            FloorDiv | FloorMod => (FloorMod, right),
            ShrS | ShrU | And => {
                let bits = b.constant(right)?;
                let divisor = if op == And { bits.wrapping_add(1) } else { 1 << bits.min(63) };
                (divisor.is_power_of_two() && divisor <= ty.mask() >> 1).then(|| (RemU, b.bits(ty, divisor)))?
            }
            _ => return None,
        };
        // With everything between zero and the largest signed number, all kinds of division agree.
        let (zero, travel, rest) = (b.int(ty, 0), b.bits(ty, travel), b.binary(remainder, first, divisor));
        let (last, room) = (b.add(first, travel), b.sub(divisor, rest));
        let is_remainder = matches!(op, RemS | RemU | FloorMod | And);
        let has_stairs = |&tread: &u64| {
            let fits = tread.is_power_of_two() && (2..u64::from(derivation.lanes)).contains(&tread);
            fits && !is_remainder && b.constant(slope) == Some(1) && derivation.tread.is_none_or(|t| tread == t.into())
        };
        let tread = b.constant(divisor).filter(has_stairs);
        let stays_in_step = if tread.is_some() { (Eq, rest, zero) } else { (LtS, travel, room) };
        for (op, low, high) in [(LeS, zero, first), (LeS, first, last), (LtS, zero, divisor), stays_in_step] {
            let holds = b.compare(op, low, high);
            derivation.holds = b.and(derivation.holds, holds);
        }
        derivation.tread = derivation.tread.or(tread.map(|tread| tread as u32));
        let per_lane = if is_remainder { slope } else { b.int(Scalar::I64, 0) };
        Some(Slope { per_lane, per_tread: b.int(Scalar::I64, tread.is_some().into()) })
    }
}

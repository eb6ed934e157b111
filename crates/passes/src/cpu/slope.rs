//! Strides that hold over one vector but not the whole row.
//!
//! A flat index that is split with `//` and `%` is affine between multiples of the divisor. A test on the first lane
//! shows that a vector lies between two of them, which spares both a division in every lane and a gather.

use kernelc_ir::{BinaryOp, CastOp, CompareOp, OpData, OpKind, Scalar, Value};
use rustc_hash::FxHashMap;

use super::lowering::Lowering;
use super::nest::Point;
use super::replay::Replay;
use super::strides::LONGEST_CHAIN;
use super::term::Term;
use crate::analysis::Step;

/// A dividend moves less than this from lane to lane.
const STEEPEST: u64 = 1 << 16;

struct Derivation<'n> {
    first_lane: Point<'n>,
    lanes: u32,
    /// True if the slopes so far are right.
    holds: Value,
    slopes: FxHashMap<Term, Value>,
    /// The present term is under a stored one.
    is_detached: bool,
}

impl Lowering<'_> {
    /// The i64 difference between neighbouring lanes of `term`, and a scalar that is true if all are that far apart.
    pub fn slope(&mut self, term: Term, point: &Point) -> Option<(Value, Value)> {
        let (first_lane, holds) = (point.element(point.place.index[point.place.axis]), self.b.bool(true));
        let mut derivation = Derivation {
            first_lane,
            lanes: point.place.lanes,
            holds,
            slopes: FxHashMap::default(),
            is_detached: false,
        };
        Some((self.derive(term, &mut derivation, 0)?, derivation.holds))
    }

    fn derive(&mut self, term: Term, derivation: &mut Derivation, depth: u32) -> Option<Value> {
        use BinaryOp::*;
        let (f, nest) = (self.f, derivation.first_lane.nest);
        if let Step::Const(step) = self.strides.step(term, nest.axis) {
            return Some(self.b.int(Scalar::I64, step));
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
        let is_flat = |index: usize| self.b.constant(slopes[index]) == Some(0);
        let slope = match op.kind {
            _ if (0..slopes.len()).all(is_flat) => self.index(0),
            OpKind::Hint { .. } => slopes[0],
            OpKind::Cast(CastOp::Sext) if f.elem(op.operands[0]) == Scalar::I32 => slopes[0],
            OpKind::PtrAdd { scale } => {
                let bytes = self.b.binary_imm(Mul, slopes[1], scale.into());
                self.b.add(slopes[0], bytes)
            }
            _ if f.elem(term.value).bits() < 32 => return None,
            OpKind::Binary(kind @ (Add | Sub)) => self.b.binary(kind, slopes[0], slopes[1]),
            OpKind::Binary(Mul) => {
                let flat = (0..2).find(|&index| is_flat(index))?;
                let factor = self.first_lane(term.operand(f, flat), derivation)?;
                let factor = self.b.resize(factor, Scalar::I64, true);
                self.b.mul(slopes[1 - flat], factor)
            }
            OpKind::Binary(kind) if is_flat(1) => self.derive_division(kind, term, slopes[0], derivation)?,
            _ => return None,
        };
        derivation.is_detached = was_detached;
        derivation.slopes.insert(term, slope);
        Some(slope)
    }

    fn first_lane(&mut self, term: Term, derivation: &mut Derivation) -> Option<Value> {
        if !derivation.is_detached {
            return Some(self.evaluate(term, &mut derivation.first_lane));
        }
        self.replay(term, &mut Replay { index: derivation.first_lane.place.index.clone(), ..Replay::default() })
    }

    fn derive_division(
        &mut self,
        op: BinaryOp,
        term: Term,
        slope: Value,
        derivation: &mut Derivation,
    ) -> Option<Value> {
        use {BinaryOp::*, CompareOp::*};
        let travel = self.b.constant(slope).filter(|&slope| slope < STEEPEST)? * u64::from(derivation.lanes - 1);
        let [first, right] = [0, 1].map(|index| self.first_lane(term.operand(self.f, index), derivation));
        let (first, right) = (first?, right?);
        let (b, ty) = (&mut self.b, self.f.elem(term.value));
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
        for (op, low, high) in [(LeS, zero, first), (LeS, first, last), (LtS, zero, divisor), (LtS, travel, room)] {
            let holds = b.compare(op, low, high);
            derivation.holds = b.and(derivation.holds, holds);
        }
        Some(if matches!(op, RemS | RemU | FloorMod | And) { slope } else { b.int(Scalar::I64, 0) })
    }
}

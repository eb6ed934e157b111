//! Bounds on signed integers, and how ops move them.

use crate::{BinaryOp, CastOp, CompareOp, Scalar, eval};

/// Every value from `low` to `high`, read as signed. A bool is 0 or -1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub low: i64,
    pub high: i64,
}

impl Interval {
    pub fn point(value: i64) -> Interval {
        Interval { low: value, high: value }
    }

    /// Any value of the type.
    pub fn full(ty: Scalar) -> Interval {
        let high = (ty.mask() >> 1) as i64;
        Interval { low: !high, high }
    }

    /// The indices below an unsigned count in this interval.
    pub fn indices(self, ty: Scalar) -> Interval {
        if self.low >= 0 { Interval { low: 0, high: (self.high - 1).max(0) } } else { Interval::full(ty) }
    }

    pub fn hull(self, other: Interval) -> Interval {
        Interval { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    pub fn as_point(self) -> Option<i64> {
        (self.low == self.high).then_some(self.low)
    }

    pub fn binary(op: BinaryOp, ty: Scalar, lhs: Interval, rhs: Interval) -> Interval {
        if let (Some(left), Some(right), false) = (lhs.as_point(), rhs.as_point(), op.is_float()) {
            let [left, right] = [left, right].map(|side| side as u64 & ty.mask());
            return Interval::point(ty.signed(eval::binary(op, ty, left, right)));
        }
        Interval::without_wrapping(op, ty, lhs, rhs).unwrap_or(Interval::full(ty))
    }

    /// The bounds of `op`'s result, if they are known and it cannot wrap.
    fn without_wrapping(op: BinaryOp, ty: Scalar, lhs: Interval, rhs: Interval) -> Option<Interval> {
        use BinaryOp::*;
        let corners = |rhs: Interval, apply: fn(i128, i128) -> i128| {
            let ends = |side: Interval| [side.low, side.high].map(i128::from);
            let all = ends(lhs).map(|left| ends(rhs).map(|right| apply(left, right)));
            all.as_flattened().iter().fold((i128::MAX, i128::MIN), |(low, high), &x| (low.min(x), high.max(x)))
        };
        let natural = lhs.low >= 0 && rhs.low >= 0;
        let small_shift = rhs.low >= 0 && rhs.high < ty.bits().into();
        let divisor = Interval { low: rhs.low.max(1), high: rhs.high.max(1) };
        let (low, high) = match op {
            Add => corners(rhs, |a, b| a + b),
            Sub => corners(rhs, |a, b| a - b),
            Mul => corners(rhs, |a, b| a * b),
            MinS => corners(rhs, i128::min),
            MaxS => corners(rhs, i128::max),
            MinU if natural => corners(rhs, i128::min),
            MaxU if natural => corners(rhs, i128::max),
            DivS if rhs.low >= 0 => corners(divisor, |a, b| a / b),
            DivU if natural => corners(divisor, |a, b| a / b),
            FloorDiv if rhs.low >= 0 => corners(divisor, i128::div_euclid),
            RemS | RemU | FloorMod if natural && lhs.high < rhs.low => return Some(lhs),
            RemS | RemU | FloorMod if natural => (0, lhs.high.min(divisor.high - 1).into()),
            RemS if lhs.low >= 0 => (0, lhs.high.into()),
            RemS if rhs.low >= 0 => ((1 - divisor.high).into(), (divisor.high - 1).into()),
            RemU | FloorMod if rhs.low >= 0 => (0, (divisor.high - 1).into()),
            Shl if small_shift => corners(rhs, |a, b| a << b),
            ShrS if small_shift => corners(rhs, |a, b| a >> b),
            ShrU if small_shift && natural => corners(rhs, |a, b| a >> b),
            ShrU if small_shift && rhs.low > 0 => (0, (ty.mask() >> rhs.low).into()),
            And if natural => (0, lhs.high.min(rhs.high).into()),
            And if lhs.low >= 0 => (0, lhs.high.into()),
            And if rhs.low >= 0 => (0, rhs.high.into()),
            Or | Xor if natural => (0, (1 << (64 - lhs.high.max(rhs.high).leading_zeros())) - 1),
            _ => return None,
        };
        let full = Interval::full(ty);
        (low >= full.low.into() && high <= full.high.into()).then_some(Interval { low: low as i64, high: high as i64 })
    }

    pub fn compare(op: CompareOp, lhs: Interval, rhs: Interval) -> Interval {
        use CompareOp::*;
        let natural = lhs.low >= 0 && rhs.low >= 0;
        let apart = lhs.high < rhs.low || rhs.high < lhs.low;
        let same = lhs == rhs && lhs.low == lhs.high;
        let (always, never) = match op {
            Eq => (same, apart),
            Ne => (apart, same),
            LtU | LeU if !natural => (false, false),
            LtS | LtU => (lhs.high < rhs.low, lhs.low >= rhs.high),
            LeS | LeU => (lhs.high <= rhs.low, lhs.low > rhs.high),
            FEq | FNe | FLt | FLe => (false, false),
        };
        Interval { low: -i64::from(!never), high: -i64::from(always) }
    }

    pub fn cast(self, op: CastOp, from: Scalar, to: Scalar) -> Interval {
        let full = Interval::full(to);
        match op {
            CastOp::Sext | CastOp::PtrToInt | CastOp::IntToPtr => self,
            CastOp::Zext if self.low >= 0 => self,
            CastOp::Zext => Interval { low: 0, high: from.mask() as i64 },
            CastOp::Trunc if full.hull(self) == full => self,
            _ => full,
        }
    }

    /// The bounds of a select whose condition is `self`.
    pub fn select(self, if_true: Interval, if_false: Interval) -> Interval {
        match self.as_point() {
            Some(0) => if_false,
            Some(_) => if_true,
            None => if_true.hull(if_false),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// An interval of i8, and a value in it.
    fn member() -> impl Strategy<Value = (Interval, u64)> {
        prop::array::uniform3(prop_oneof![-128i64..128, -2i64..9]).prop_map(|mut values| {
            values.sort();
            (Interval { low: values[0], high: values[2] }, values[1] as u64 & 0xff)
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(4000))]

        #[test]
        fn results_stay_inside((left, a) in member(), (right, b) in member()) {
            use {BinaryOp::*, CompareOp::*};
            let holds = |bounds: Interval, value| bounds.hull(Interval::point(value)) == bounds;
            let ty = Scalar::I8;
            let divisions = [DivS, DivU, RemS, RemU, FloorDiv, FloorMod];
            for op in [Add, Sub, Mul, And, Or, Xor, Shl, ShrS, ShrU, MinS, MaxS, MinU, MaxU].into_iter().chain(divisions) {
                prop_assert!(holds(Interval::binary(op, ty, left, right), ty.signed(eval::binary(op, ty, a, b))), "{op:?}");
            }
            for op in [Eq, Ne, LtS, LeS, LtU, LeU] {
                prop_assert!(holds(Interval::compare(op, left, right), -i64::from(eval::compare(op, ty, a, b))), "{op:?}");
            }
        }
    }
}

//! C's `pow`. The exponential magnifies the logarithm's error, so the logarithm is computed in pairs of floats.

use kernelc_ir::{UnaryOp, float};

use super::elementary::{exp, split_ln_2, split_mantissa, with_log_specials};
use super::expression::{Expr, Operand};

/// The sum of a float and a much smaller one.
#[derive(Clone, Copy)]
struct Pair<'a>(Expr<'a>, Expr<'a>);

impl<'a> Pair<'a> {
    /// Exact, if `larger` is zero or has the larger exponent.
    fn sum(larger: Expr<'a>, smaller: Expr<'a>) -> Pair<'a> {
        let sum = larger + smaller;
        Pair(sum, (larger - sum) + smaller)
    }

    fn plus_smaller(self, other: Pair<'a>) -> Pair<'a> {
        let Pair(high, low) = Pair::sum(self.0, other.0);
        Pair(high, low + (self.1 + other.1))
    }

    fn times(self, factor: impl Operand<'a>) -> Pair<'a> {
        let high = self.0.rounded_product(factor);
        Pair(high, self.1.fma(factor, self.0.fma(factor, -high)))
    }

    fn times_pair(self, other: Pair<'a>) -> Pair<'a> {
        let Pair(high, low) = self.times(other.0);
        Pair(high, self.0.fma(other.1, low))
    }
}

/// ln(1 + f) = 2 atanh s = 2s + ⅔s³ + …, where s = f / (2 + f).
fn log(x: Expr<'_>) -> Pair<'_> {
    // The rest of the series over s⁵, in s².
    const SINGLE: &[f64] = &[0.40000153, 0.28547087, 0.23419763];
    #[rustfmt::skip]
    const DOUBLE: &[f64] = &[
        0.3999999999999998, 0.2857142857144387, 0.22222222217778673, 0.1818181884571652, 0.15384558292728887,
        0.133362702582372, 0.11675655256479014, 0.1198285586631496,
    ];
    let (exponent, f) = split_mantissa(x);
    let reciprocal = 1.0 / (f + 2.0);
    let high = f.rounded_product(reciprocal);
    let s = Pair(high, (-high).fma(f, high.fma(-2.0, f)) * reciprocal);
    let square = s.times_pair(s);
    let two_thirds_low = x.by_width(-1.9868215517249155e-8, 3.700743415417188e-17);
    let rest = square.0.rounded_product(square.0.polynomial(x.by_width(SINGLE, DOUBLE)));
    let series = Pair::sum(x.like(2.0 / 3.0), rest + two_thirds_low);
    let of_mantissa = Pair(s.0 + s.0, s.1 + s.1).plus_smaller(square.times_pair(s).times_pair(series));
    let (ln_2_high, ln_2_low) = split_ln_2(x);
    let ln_2_lowest = x.by_width(5.497923e-14, 1.1612227229362532e-26);
    let Pair(middle, lowest) = Pair(exponent, x.like(0.0)).times(ln_2_low);
    let total =
        Pair(exponent * ln_2_high, exponent * ln_2_lowest).plus_smaller(of_mantissa).plus_smaller(Pair(middle, lowest));
    Pair::sum(total.0, total.1)
}

pub(super) fn pow<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    if y.constant() == Some(float::encode(y.elem(), 2.0)) {
        return x.rounded_product(x);
    }
    let size = x.abs();
    let Pair(high, low) = log(size);
    // A product that is infinite or far out of range has a meaningless tail, which `exp` ignores.
    let Pair(high, low) = Pair(with_log_specials(size, high), low).times(y);
    let magnitude = exp(high, Some(low));
    let is_integer = |value: Expr<'a>| value.unary(UnaryOp::RoundZero).eq(value);
    let odd = is_integer(y) & !is_integer(y * 0.5);
    let undefined = x.lt(0.0) & x.is_finite() & !is_integer(y);
    let one = y.eq(0.0) | x.eq(1.0) | size.eq(1.0) & y.abs().eq(f64::INFINITY);
    magnitude.unless(odd, magnitude.with_sign_of(x)).unless(undefined, f64::NAN).unless(one, 1.0)
}

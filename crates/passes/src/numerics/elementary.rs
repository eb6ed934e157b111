//! Exponentials, logarithms, `tanh` and `erf` for `f32` and `f64`, without branches.
//!
//! Each polynomial is a minimax fit on the interval named beside it, with an error under a third of an ulp.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, LOG10_2, LOG10_E};

use kernelc_ir::{BinaryOp, CompareOp, Scalar, UnaryOp, float};

use super::expression::Expr;

/// What log₂ e loses in an `f32`.
const LOG2_E_LOW: f64 = 1.925963033500011e-8;

/// The op, or its expansion if the machine needs one.
pub(super) fn unary(op: UnaryOp, x: Expr<'_>) -> Expr<'_> {
    match op {
        _ if x.machine().foreign => x.unary(op),
        UnaryOp::Exp | UnaryOp::Exp2 if has_approximations(x) => x.unary(op),
        UnaryOp::Exp => exp(x, None),
        UnaryOp::Exp2 => exp2(x),
        UnaryOp::Log => log(x),
        UnaryOp::Log2 => log2(x),
        UnaryOp::Tanh => tanh(x),
        UnaryOp::Erf => erf(x),
        _ => x.unary(op),
    }
}

pub(super) fn has_approximations(x: Expr<'_>) -> bool {
    x.machine().gpu && x.elem() == Scalar::F32
}

/// ln 2 in two parts. The first is so short that its product with any exponent is exact.
pub(super) fn split_ln_2(x: Expr<'_>) -> (f64, f64) {
    x.by_width((0.693145751953125, 1.4286068203094173e-6), (0.6931471803691238, 1.9082149292705877e-10))
}

/// A small integer, held by a float whose last place is one.
#[derive(Clone, Copy)]
struct Exponent<'a> {
    /// Its low bits are the integer plus twice the bias.
    holder: Expr<'a>,
    value: Expr<'a>,
}

impl<'a> Exponent<'a> {
    /// The integer nearest to `x × factor`.
    fn nearest(x: Expr<'a>, factor: f64) -> Exponent<'a> {
        let format = x.format();
        let offset = 1.5 * 2f64.powi(format.mantissa_bits as i32) + f64::from(2 * format.bias);
        let holder = if factor == 1.0 { x + offset } else { x.mul_add(factor, offset) };
        Exponent { holder, value: holder - offset }
    }

    /// Two to the integer less one, which must be a normal number.
    fn half_power(self) -> Expr<'a> {
        let format = self.value.format();
        ((self.holder.bits() - i64::from(format.bias + 1)) << i64::from(format.mantissa_bits))
            .bitcast(self.value.elem())
    }

    /// `x` times two to the integer. Two steps reach infinity and the subnormals.
    fn scale(self, x: Expr<'a>) -> Expr<'a> {
        if x.machine().scale {
            return x.binary(BinaryOp::FScale, self.value);
        }
        let (bits, shift) = (self.holder.bits(), i64::from(x.format().mantissa_bits));
        let first = (bits << (shift - 1)) & x.like(f64::INFINITY).bits();
        x * first.bitcast(x.elem()) * ((bits << shift) - first).bitcast(x.elem())
    }
}

/// `x` times two to any i32 `exponent`, rounded once.
pub(super) fn scale_exactly<'a>(x: Expr<'a>, exponent: Expr<'a>) -> Expr<'a> {
    let (format, ints) = (x.format(), x.bits().elem());
    let (bias, shift) = (i64::from(format.bias), i64::from(format.mantissa_bits));
    let within = |exponent: Expr<'a>, limit: i64| exponent.binary(BinaryOp::MaxS, -limit).binary(BinaryOp::MinS, limit);
    let power = |exponent: Expr<'a>| ((exponent + bias).resize(ints, true) << shift).bitcast(x.elem());
    // With the largest step last, an earlier one can round only if the result is zero anyway.
    let last = within(exponent, bias - 1);
    let second = within(exponent - last, bias - 1);
    let first = within(exponent - last - second, bias - 1);
    (x * power(first) * power(second)).rounded_product(power(last))
}

/// Splits `x` into n ln 2 + r, with |r| ≤ ½ ln 2.
fn reduce_by_ln_2(x: Expr<'_>) -> (Exponent<'_>, Expr<'_>) {
    let (exponent, (high, low)) = (Exponent::nearest(x, LOG2_E), split_ln_2(x));
    (exponent, exponent.value.mul_add(-low, exponent.value.mul_add(-high, x)))
}

/// The argument of an exponential that is zero below `low` and infinite above `high`, and whether it is zero. That case
/// computes something harmless: masked scores of minus infinity are common, and an underflow costs x86 over 100 cycles.
fn within(x: Expr<'_>, low: f64, high: f64) -> (Expr<'_>, Expr<'_>) {
    let vanishes = x.lt(low);
    (x.at_most(high).unless(vanishes, 0.0), vanishes)
}

/// e to `x`, plus a `tail` that is small beside it.
pub(super) fn exp<'a>(x: Expr<'a>, tail: Option<Expr<'a>>) -> Expr<'a> {
    // |r| ≤ ½ ln 2
    const SINGLE: &[f64] = &[1.0, 1.0, 0.49999994, 0.16666521, 0.041668277, 0.008368687, 0.0013819825];
    #[rustfmt::skip]
    const DOUBLE: &[f64] = &[
        1.0, 1.0, 0.5000000000000011, 0.16666666666666452, 0.04166666666652805, 0.008333333333476686,
        0.0013888888943998522, 0.00019841269535680108, 2.4801492794837094e-5, 2.7557565626860684e-6,
        2.763034638642092e-7, 2.500553542803456e-8,
    ];
    let (clamped, vanishes) = within(x, x.by_width(-104.0, -746.0), x.by_width(89.0, 710.0));
    let (exponent, rest) = reduce_by_ln_2(clamped);
    let rest = tail.map_or(rest, |tail| rest + clamped.eq(x).select(tail, 0.0));
    exponent.scale(rest.polynomial(x.by_width(SINGLE, DOUBLE))).unless(vanishes, 0.0)
}

/// e to an `f32`, as 2ⁿ times the GPU's power of two of what is left. That is small unless n has reached the end of its
/// range, so no further case is needed for overflow, subnormals or infinities.
pub(super) fn exp_by_approximation(x: Expr<'_>) -> Expr<'_> {
    const STEPS: f64 = 253.0;
    const INTEGERS: f64 = 1.5 * (1 << 23) as f64;
    // A multiply-add can clamp to [0, 1] for free. The low bits of the holder are then n's biased exponent, 1 to 254.
    let place = Expr::call("saturatef", &[x.fma(LOG2_E / STEPS, 126.0 / STEPS)]);
    let holder = place.fma(STEPS, INTEGERS + 1.0);
    let rest = x.fma(LOG2_E_LOW, x.fma(LOG2_E, INTEGERS + 127.0 - holder));
    rest.unary(UnaryOp::Exp2) * (holder.bits() << 23).bitcast(Scalar::F32)
}

fn exp2(x: Expr<'_>) -> Expr<'_> {
    // |r| ≤ ½
    const SINGLE: &[f64] = &[1.0, LN_2, 0.24022648, 0.0555036, 0.009618506, 0.0013390806, 0.00015326461];
    #[rustfmt::skip]
    const DOUBLE: &[f64] = &[
        1.0, LN_2, 0.24022650695910108, 0.05550410866482172, 0.009618129107601599, 0.0013333558146546537,
        0.0001540353044904509, 1.525273363366477e-5, 1.3215438831379419e-6, 1.0178160193848649e-7, 7.07323379293215e-9,
        4.438839071475427e-10,
    ];
    let (x, vanishes) = within(x, x.by_width(-150.0, -1075.0), x.by_width(129.0, 1025.0));
    let exponent = Exponent::nearest(x, 1.0);
    exponent.scale((x - exponent.value).polynomial(x.by_width(SINGLE, DOUBLE))).unless(vanishes, 0.0)
}

/// Half of e^x - 1, for x from -40 to the first whose half overflows.
fn half_expm1(x: Expr<'_>) -> Expr<'_> {
    // (e^r - 1 - r) / r², |r| ≤ ½ ln 2
    const SINGLE: &[f64] = &[0.5, 0.16666666, 0.041666493, 0.008333543, 0.0013932342, 0.00019764247];
    #[rustfmt::skip]
    const DOUBLE: &[f64] = &[
        0.5, 0.16666666666666677, 0.041666666666666685, 0.00833333333332179, 0.0013888888888893705,
        0.00019841269885373478, 2.4801587278984678e-5, 2.7557245103126055e-6, 2.7557329449336436e-7,
        2.5108709947461336e-8, 2.089397598585222e-9,
    ];
    let (exponent, rest) = reduce_by_ln_2(x);
    let power = exponent.half_power();
    (rest * rest).mul_add(rest.polynomial(x.by_width(SINGLE, DOUBLE)), rest).mul_add(power, power - 0.5)
}

pub(super) fn expm1(x: Expr<'_>) -> Expr<'_> {
    let half = half_expm1(x.at_least(-40.0).at_most(x.by_width(89.0, 710.0)));
    (half + half).unless(x.abs().lt(2f64.powi(-60)), x)
}

/// Splits a positive `x` into 2^e × (1 + f), with 1 + f in [√½, √2). Gives e, as a float, and f.
pub(super) fn split_mantissa(x: Expr<'_>) -> (Expr<'_>, Expr<'_>) {
    let (format, elem) = (x.format(), x.elem());
    let shift = i64::from(format.mantissa_bits);
    let subnormal = x.lt(2f64.powi(1 - format.bias));
    let bits = x.unless(subnormal, x * 2f64.powi(shift as i32)).bits();
    let field = (bits - float::encode(elem, FRAC_1_SQRT_2) as i64).binary(BinaryOp::And, -1i64 << shift);
    let correction = subnormal.select(x.like(-shift as f64), 0.0);
    let exponent = match elem {
        Scalar::F32 => field.to(elem).mul_add(2f64.powi(-shift as i32), correction),
        _ => (field >> shift).resize(Scalar::I32, true).to(elem) + correction,
    };
    (exponent, (bits - field).bitcast(elem) - 1.0)
}

/// (ln(1 + f) - f) / f² in float32.
const LOG_SINGLE: &[f64] =
    &[-0.49999988, 0.33333325, -0.2500161, 0.20002013, -0.1660843, 0.14180596, -0.132475, 0.12914729, -0.0762317];

/// ln(1 + f) - f, for an `f` from [`split_mantissa`].
fn log_excess(f: Expr<'_>) -> Expr<'_> {
    if f.elem() == Scalar::F32 {
        return f * f.polynomial(LOG_SINGLE) * f;
    }
    // (2 atanh s - 2s) / s³ in s², where s = f / (2 + f)
    #[rustfmt::skip]
    const DOUBLE: &[f64] = &[
        0.6666666666666735, 0.399999999994098, 0.28571428743513516, 0.22222198452795783, 0.18183570846819802,
        0.1531387688188877, 0.14797755691734837,
    ];
    let (s, half_square) = (f / (f + 2.0), f * f * 0.5);
    s.mul_add((s * s).mul_add((s * s).polynomial(DOUBLE), half_square), -half_square)
}

/// `logarithm`, except where `x` is not positive and finite.
pub(super) fn with_log_specials<'a>(x: Expr<'a>, logarithm: Expr<'a>) -> Expr<'a> {
    let infinity = x.like(f64::INFINITY);
    // Infinity for infinity; NaN for NaN and for anything negative.
    let special = x.mul_add(infinity, infinity);
    x.bits().compare(CompareOp::LtU, infinity.bits()).select(logarithm, special).unless(x.eq(0.0), f64::NEG_INFINITY)
}

/// The natural logarithm, plus a `tail` that is small beside it.
fn log_plus<'a>(x: Expr<'a>, tail: Option<Expr<'a>>) -> Expr<'a> {
    let ((exponent, f), (high, low)) = (split_mantissa(x), split_ln_2(x));
    let excess = tail.map_or(log_excess(f), |tail| log_excess(f) + tail);
    with_log_specials(x, exponent.mul_add(high, exponent.mul_add(low, excess) + f))
}

fn log(x: Expr<'_>) -> Expr<'_> {
    if !has_approximations(x) {
        return log_plus(x, None);
    }
    // With fused multiply-adds, ln 2 in one piece keeps every float32 within an ulp.
    let (exponent, f) = split_mantissa(x);
    with_log_specials(x, exponent.fma(LN_2, (f * f.polynomial(LOG_SINGLE)).fma(f, f)))
}

pub(super) fn log1p(x: Expr<'_>) -> Expr<'_> {
    let sum = x + 1.0;
    let lost = (x - (sum - 1.0)).binary(BinaryOp::FDivApprox, sum);
    log_plus(sum, Some(lost)).unless(sum.eq(1.0), x)
}

fn log2(x: Expr<'_>) -> Expr<'_> {
    let (exponent, f) = split_mantissa(x);
    let low = x.by_width(LOG2_E_LOW, 2.0355273740931033e-17);
    with_log_specials(x, f.mul_add(LOG2_E, f.mul_add(low, log_excess(f) * LOG2_E)) + exponent)
}

pub(super) fn log10(x: Expr<'_>) -> Expr<'_> {
    let (exponent, f) = split_mantissa(x);
    let low = x.by_width(-1.0103049952192578e-8, 1.098319650216765e-17);
    let exponent_low = x.by_width(-1.4320988897559699e-8, -2.8037281277851704e-18);
    let small = exponent.mul_add(exponent_low, f.mul_add(low, log_excess(f) * LOG10_E));
    with_log_specials(x, exponent.mul_add(LOG10_2, f.mul_add(LOG10_E, small)))
}

fn tanh(x: Expr<'_>) -> Expr<'_> {
    let size = x.abs();
    if has_approximations(x) {
        // (tanh x / x - 1) / x² in x², |x| < 0.6
        const SMALL: &[f64] = &[-0.333333, 0.13331936, -0.053784598, 0.020797668, -0.005896135];
        let square = x * x;
        let small = (square.polynomial(SMALL) * square).fma(size, size);
        let growth = (size * (2.0 * LOG2_E)).unary(UnaryOp::Exp2);
        let large = Expr::call("fast_fdividef", &[x.like(1.0), growth + 1.0]).fma(-2.0, 1.0);
        return size.lt(0.6).select(small, large).with_sign_of(x);
    }
    let half = half_expm1(size.at_most(20.0) * 2.0);
    (half / (half + 1.0)).with_sign_of(x)
}

fn erf(x: Expr<'_>) -> Expr<'_> {
    // erf x / x - 1 in x², |x| ≤ 1
    const SMALL_SINGLE: &[f64] =
        &[0.12837917, -0.37612626, 0.11283579, -0.026853347, 0.005187162, -0.0007997853, 7.806903e-5];
    #[rustfmt::skip]
    const SMALL_DOUBLE: &[f64] = &[
        0.1283791670955126, -0.376126389031841, 0.11283791670971169, -0.02686617064805874, 0.005223977653097562,
        -0.0008548328566618871, 0.00012055387580086709, -1.492692079309211e-5, 1.6481781366128303e-6,
        -1.656571194230546e-7, 1.6076853146497533e-8, -1.6732340749252978e-9, 1.4831061280667105e-10,
    ];
    // log2 erfc(1 + t), from 0 to where erf rounds to one
    const LARGE_SINGLE: &[f64] = &[-2.6684167, -3.807215, -1.216503, -0.059225854, 0.013057148, -0.0016708013];
    #[rustfmt::skip]
    const LARGE_DOUBLE: &[f64] = &[
        -2.6684166967815997, -3.807225345853588, -1.216346657687114, -0.05995999001717937, 0.014475749855999932,
        -0.002853508474282819, 0.00034237612637339317, 3.793490671403265e-5, -3.923409086435687e-5,
        1.3943931499762223e-5, -3.065518050908629e-6, 2.8677539644418445e-7, 8.920852963414797e-8,
        -5.075536142022666e-8, 1.3168619514305473e-8, -2.113839757110343e-9, 2.0586216906492285e-10,
        -1.0238606062623319e-11, 1.386748238620498e-13,
    ];
    let size = x.abs();
    let small = (x * x).polynomial(x.by_width(SMALL_SINGLE, SMALL_DOUBLE)).mul_add(x, x);
    let beyond = size.at_most(x.by_width(4.0, 6.0)) - 1.0;
    let large = 1.0 - unary(UnaryOp::Exp2, beyond.polynomial(x.by_width(LARGE_SINGLE, LARGE_DOUBLE)));
    size.lt(1.0).select(small, large.with_sign_of(x))
}

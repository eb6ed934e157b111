//! The functions of libdevice that the C library lacks, for a CPU. They are computed in `f64`, from those that it has.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, PI, SQRT_2};

use kernelc_ir::{Scalar, UnaryOp};

use super::elementary::{self, exp};
use super::expression::Expr;

/// `name` is that of the `f64` function.
pub(super) fn on_cpu<'a>(name: &str, arguments: &[Expr<'a>]) -> Option<Expr<'a>> {
    if arguments[0].machine().gpu {
        return None;
    }
    let wide: Vec<Expr> = arguments.iter().map(|argument| argument.to(Scalar::F64)).collect();
    let norm = || wide[1..].iter().fold(wide[0], |norm, &side| Expr::call("hypot", &[norm, side]));
    let result = match (name, &wide[..]) {
        ("sinpi", &[x]) => sin_pi(x),
        ("cospi", &[x]) => sin_pi(0.5 - nearest_remainder(x, 2.0).abs()),
        ("rcbrt", &[x]) => 1.0 / Expr::call("cbrt", &[x]),
        ("norm3d", [_, _, _]) | ("norm4d", [_, _, _, _]) => norm(),
        ("rhypot", [_, _]) | ("rnorm3d", [_, _, _]) | ("rnorm4d", [_, _, _, _]) => 1.0 / norm(),
        ("normcdf", &[x]) => normal_distribution(x),
        ("erfcx", &[x]) => erfc_scaled(x),
        ("erfinv", &[x]) => erf_inverse(x.abs(), 1.0 - x.abs()).with_sign_of(x),
        ("erfcinv", &[x]) => erfc_inverse(x),
        ("normcdfinv", &[x]) => erfc_inverse(x + x) * -SQRT_2,
        ("cyl_bessel_i0", &[x]) => bessel_i(0, x.abs()),
        ("cyl_bessel_i1", &[x]) => bessel_i(1, x.abs()).with_sign_of(x),
        _ => return None,
    };
    Some(result.to(arguments[0].elem()))
}

/// Exact, for a `period` that is a power of two.
fn nearest_remainder(x: Expr<'_>, period: f64) -> Expr<'_> {
    x - (x * (1.0 / period)).unary(UnaryOp::RoundEven) * period
}

fn sin_pi(x: Expr<'_>) -> Expr<'_> {
    let turn = nearest_remainder(x, 2.0);
    let folded = turn.unless(turn.abs().gt(0.5), x.like(1.0).with_sign_of(turn) - turn);
    (folded * PI).unary(UnaryOp::Sin).unless(folded.eq(0.0), x * 0.0)
}

fn erfc(x: Expr<'_>) -> Expr<'_> {
    Expr::call("erfc", &[x])
}

fn normal_distribution(x: Expr<'_>) -> Expr<'_> {
    let x = x.at_least(-40.0).at_most(40.0);
    let scaled = x.rounded_product(-FRAC_1_SQRT_2);
    // In the tail, the slope of erfc magnifies what the product lost.
    let lost = x.fma(4.833646656726457e-17, x.fma(-FRAC_1_SQRT_2, -scaled));
    let value = erfc(scaled) * 0.5;
    value.unless(scaled.gt(1.0), (scaled * lost * -2.0).fma(value, value))
}

fn erfc_scaled(x: Expr<'_>) -> Expr<'_> {
    let square = x.rounded_product(x);
    let near = exp(square, Some(x.fma(x, -square))) * erfc(x);
    let asymptotic: Vec<f64> = (0..9).map(|k| (0..k).map(|j| -0.5 - f64::from(j)).product()).collect();
    x.gt(25.0).select((1.0 / square).polynomial(&asymptotic) * (0.5 * FRAC_2_SQRT_PI) / x, near)
}

fn erfc_inverse(x: Expr<'_>) -> Expr<'_> {
    let value = 1.0 - x;
    erf_inverse(value.abs(), x.unless(x.gt(1.0), 2.0 - x)).with_sign_of(value)
}

/// The root of erf x = `value` ≥ 0, given also `complement` = 1 - `value`. The smaller of the two must be exact.
fn erf_inverse<'a>(value: Expr<'a>, complement: Expr<'a>) -> Expr<'a> {
    let log = |x| elementary::unary(UnaryOp::Log, x);
    let target = value.lt(0.5).select(elementary::log1p(-value), log(complement));
    // erfc x is close to exp(-x (2/√π + x)) near zero, and to exp(-x²) far out.
    let mut root =
        -target / ((0.25 * FRAC_2_SQRT_PI * FRAC_2_SQRT_PI - target).unary(UnaryOp::Sqrt) + 0.5 * FRAC_2_SQRT_PI);
    // Halley's method on ln erfc, which is nearly a parabola.
    for _ in 0..3 {
        let scaled = erfc_scaled(root);
        let near = elementary::log1p(-elementary::unary(UnaryOp::Erf, root));
        let excess = root.lt(0.5).select(near, log(scaled) - root * root) - target;
        let slope = FRAC_2_SQRT_PI / scaled;
        root = root + excess / (slope + excess * (slope * 0.5 - root));
    }
    root.unless(complement.eq(0.0), f64::INFINITY)
}

/// For x ≥ 0: the power series, then the asymptotic one.
fn bessel_i(order: u32, x: Expr<'_>) -> Expr<'_> {
    let terms = |count: u32, ratio: &dyn Fn(f64) -> f64| -> Vec<f64> {
        (0..count).map(|k| (1..=k).map(|j| ratio(j.into())).product()).collect()
    };
    let order = f64::from(order);
    let series = (x * x * 0.25).polynomial(&terms(38, &|k| 1.0 / (k * (k + order))));
    let near = if order == 0.0 { series } else { series * x * 0.5 };
    let x = x.at_most(720.0);
    let asymptotic = (1.0 / x).polynomial(&terms(26, &|k| ((2.0 * k - 1.0).powi(2) - 4.0 * order) / (8.0 * k)));
    // In two halves, so that it overflows no sooner than the result.
    let growth = exp(x * 0.5, None);
    x.lt(20.0).select(near, growth * asymptotic / (x * (2.0 * PI)).unary(UnaryOp::Sqrt) * growth)
}

//! The functions that libm lacks.

use std::f64::consts::{FRAC_2_SQRT_PI, PI};

pub fn sin_pi(x: f64) -> f64 {
    let turn = libm::remainder(x, 2.0);
    let folded = if turn.abs() > 0.5 { turn.signum() - turn } else { turn };
    if folded == 0.0 { 0f64.copysign(x) } else { libm::sin(PI * folded) }
}

/// The modified Bessel function of the first kind, by its series, whose terms all have one sign.
pub fn bessel_i(order: i32, x: f64) -> f64 {
    let half = x / 2.0;
    let mut term = half.powi(order);
    let mut sum = term;
    for k in 1.. {
        term *= half * half / f64::from(k * (k + order));
        sum += term;
        if !sum.is_finite() || term.abs() <= sum.abs() * f64::EPSILON / 8.0 {
            break;
        }
    }
    sum
}

/// exp(x²) erfc(x)
pub fn erfc_scaled(x: f64) -> f64 {
    if x > 10.0 {
        // Laplace's continued fraction.
        return FRAC_2_SQRT_PI / 2.0 / (1..=24).rev().fold(x, |tail, k| x + f64::from(k) / 2.0 / tail);
    }
    let square = x * x;
    let correction = if square < 1e3 { 1.0 + x.mul_add(x, -square) } else { 1.0 };
    libm::exp(square) * correction * libm::erfc(x)
}

pub fn erf_inverse(y: f64) -> f64 {
    if y.abs() > 0.5 {
        return erfc_inverse(1.0 - y.abs()).copysign(y);
    }
    newton(y / FRAC_2_SQRT_PI, |x| (libm::erf(x) - y) * libm::exp(x * x) / FRAC_2_SQRT_PI).copysign(y)
}

pub fn erfc_inverse(y: f64) -> f64 {
    match y {
        0.0 => f64::INFINITY,
        0.5..=1.5 => erf_inverse(1.0 - y),
        1.5.. => -erfc_inverse(2.0 - y),
        // The logarithm of erfc is nearly a parabola, on which the steps converge from any start.
        _ => newton((-libm::log(y)).sqrt(), |x| {
            let scaled = erfc_scaled(x);
            (libm::log(y) + x * x - libm::log(scaled)) * scaled / FRAC_2_SQRT_PI
        }),
    }
}

fn newton(start: f64, step: impl Fn(f64) -> f64) -> f64 {
    (0..8).fold(start, |x, _| x - step(x))
}

//! The tangent, the inverse trigonometric functions and the hyperbolic ones, for `f32` on a CPU, where the C library's
//! take one element at a time. Those that would cancel or overflow are computed in `f64`.

use std::f64::consts::{FRAC_PI_2, PI};

use kernelc_ir::{CompareOp, Scalar, UnaryOp};

use super::elementary::{exp, expm1, unary};
use super::expression::Expr;

/// Below this, an odd function here rounds to its argument.
const TINY: f64 = 1.0 / 4096.0;

/// Above this, the hyperbolic functions overflow `f32`.
const HUGE: f64 = 100.0;

/// `name` is that of the `f64` function.
pub(super) fn on_cpu<'a>(name: &str, arguments: &[Expr<'a>]) -> Option<Expr<'a>> {
    let x = arguments[0];
    if x.machine().gpu || x.machine().foreign || x.elem() != Scalar::F32 {
        return None;
    }
    let (sqrt, log) = (|x: Expr<'a>| x.unary(UnaryOp::Sqrt), |x: Expr<'a>| unary(UnaryOp::Log, x));
    let (wide, size) = (x.to(Scalar::F64), x.abs().to(Scalar::F64));
    let odd = |magnitude: Expr<'a>| magnitude.to(Scalar::F32).with_sign_of(x).unless(x.abs().lt(TINY), x);
    Some(match (name, arguments) {
        ("tan", [_]) => x.unary(UnaryOp::Sin) / x.unary(UnaryOp::Cos),
        ("atan", [_]) => angle(x, x.like(1.0)),
        ("asin", [_]) => angle(x, sqrt((1.0 - x) * (x + 1.0))),
        ("acos", [_]) => angle(sqrt((1.0 - x) * (x + 1.0)), x),
        ("atan2", &[_, across]) => angle(wide, across.to(Scalar::F64)).to(Scalar::F32),
        ("sinh", [_]) => {
            let growth = expm1(size.at_most(HUGE));
            odd((growth + growth / (growth + 1.0)) * 0.5)
        }
        ("cosh", [_]) => {
            let power = exp(size.at_most(HUGE), None);
            ((power + 1.0 / power) * 0.5).to(Scalar::F32)
        }
        ("asinh", [_]) => odd(log(size + sqrt(size.mul_add(size, 1.0)))),
        ("acosh", [_]) => log(wide + sqrt(wide - 1.0) * sqrt(wide + 1.0)).to(Scalar::F32),
        ("atanh", [_]) => odd(log((size + 1.0) / (1.0 - size)) * 0.5),
        _ => return None,
    })
}

/// C's `atan2`, with the accuracy of `f32`.
fn angle<'a>(y: Expr<'a>, x: Expr<'a>) -> Expr<'a> {
    // A minimax fit of (atan r / r - 1) / r² in r², for r from 0 to 1.
    const FIT: &[f64] =
        &[-0.33333153, 0.19993773, -0.14211056, 0.10666003, -0.0755221, 0.043211814, -0.0163679, 0.0029206846];
    let (rise, run) = (y.abs(), x.abs());
    let is_steep = rise.gt(run);
    // Two zeros count as level, and two infinities as a diagonal.
    let of_equals = rise.eq(0.0).select(rise, 1.0);
    let ratio = (is_steep.select(run, rise) / is_steep.select(rise, run)).unless(rise.eq(run), of_equals);
    let square = ratio * ratio;
    let shallow = (square.polynomial(FIT) * square).mul_add(ratio, ratio);
    let acute = shallow.unless(is_steep, FRAC_PI_2 - shallow);
    acute.unless(x.bits().compare(CompareOp::LtS, 0), PI - acute).with_sign_of(y)
}

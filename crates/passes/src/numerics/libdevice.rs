//! The functions of libdevice that need neither NVIDIA's file nor the C library.

use std::f64::consts::{LN_2, LOG2_10, LOG2_E, LOG10_2};

use kernelc_ir::Scalar::{self, *};
use kernelc_ir::{BinaryOp, CastOp, CompareOp, UnaryOp};

use super::expression::Expr;
use super::{angles, elementary, power, special};

/// `None` leaves the call to the code generator, which also reports one with the wrong types.
pub(super) fn expand<'a>(name: &str, arguments: &[Expr<'a>], to: Scalar) -> Option<Expr<'a>> {
    let (name, &first) = (name.strip_prefix("__nv_")?, arguments.first()?);
    let alike = arguments.iter().all(|argument| argument.elem() == first.elem());
    let result = match first.elem() {
        I32 | I64 if alike => on_ints(name, arguments).or_else(|| to_nearest(name, arguments, to)),
        F32 | F64 => {
            let stem = if first.elem() == F32 { name.strip_suffix('f') } else { Some(name) };
            let named = || match *arguments {
                [x, n] if n.elem() == I32 => with_int(stem?, x, n),
                _ if alike => on_floats(stem?, arguments)
                    .or_else(|| angles::on_cpu(stem?, arguments))
                    .or_else(|| special::on_cpu(stem?, arguments)),
                _ => None,
            };
            named().or_else(|| {
                alike.then(|| by_whole_name(name, arguments).or_else(|| to_nearest(name, arguments, to)))?
            })
        }
        _ => None,
    };
    result.filter(|result| result.elem() == to)
}

fn on_ints<'a>(name: &str, arguments: &[Expr<'a>]) -> Option<Expr<'a>> {
    use BinaryOp::*;
    let low_24 = |x: Expr<'a>| (x << 8) >> 8;
    Some(match (name, arguments[0].elem(), arguments) {
        ("abs" | "llabs", _, &[x]) => x.abs(),
        ("clz" | "clzll", _, &[x]) => x.unary(UnaryOp::LeadingZeros).resize(I32, false),
        ("popc" | "popcll", _, &[x]) => x.unary(UnaryOp::Popcount).resize(I32, false),
        ("brev" | "brevll", _, &[x]) => x.unary(UnaryOp::ReverseBits),
        ("ffs" | "ffsll", elem, &[x]) => {
            (x.like(i64::from(elem.bits())) - (x & -x).unary(UnaryOp::LeadingZeros)).resize(I32, false)
        }
        ("min" | "llmin", _, &[x, y]) => x.binary(MinS, y),
        ("max" | "llmax", _, &[x, y]) => x.binary(MaxS, y),
        ("umin" | "ullmin", _, &[x, y]) => x.binary(MinU, y),
        ("umax" | "ullmax", _, &[x, y]) => x.binary(MaxU, y),
        ("mulhi" | "mul64hi", _, &[x, y]) => x.binary(MulHiS, y),
        ("umulhi" | "umul64hi", _, &[x, y]) => x.binary(MulHiU, y),
        ("mul24", I32, &[x, y]) => low_24(x) * low_24(y),
        ("umul24", I32, &[x, y]) => (x & 0xff_ffff) * (y & 0xff_ffff),
        ("hadd", I32, &[x, y]) => (x & y) + ((x ^ y) >> 1),
        ("rhadd", I32, &[x, y]) => (x | y) - ((x ^ y) >> 1),
        ("uhadd", I32, &[x, y]) => (x & y) + (x ^ y).shift_down(1),
        ("urhadd", I32, &[x, y]) => (x | y) - (x ^ y).shift_down(1),
        ("sad", I32, &[x, y, z]) => x.binary(MaxS, y) - x.binary(MinS, y) + z,
        ("usad", I32, &[x, y, z]) => x.binary(MaxU, y) - x.binary(MinU, y) + z,
        ("byte_perm", I32, &[x, y, picks]) if !x.machine().gpu => {
            let byte = |index: i64| {
                let pick = picks.shift_down(4 * index);
                ((pick & 4).eq(0).select(x, y).shift_down((pick & 3) << 3) & 0xff) << (8 * index)
            };
            byte(0) | byte(1) | byte(2) | byte(3)
        }
        ("int_as_float" | "uint_as_float", I32, &[x]) => x.bitcast(F32),
        ("longlong_as_double", I64, &[x]) => x.bitcast(F64),
        ("hiloint2double", I32, &[high, low]) => (high.resize(I64, false) << 32 | low.resize(I64, false)).bitcast(F64),
        _ => return None,
    })
}

fn flag(condition: Expr<'_>) -> Expr<'_> {
    condition.resize(I32, false)
}

/// To the nearest integer, ties away from zero.
fn round(x: Expr<'_>) -> Expr<'_> {
    let almost_half = x.by_width(f64::from(0.5f32.next_down()), 0.5f64.next_down());
    (x + x.like(almost_half).with_sign_of(x)).unary(UnaryOp::RoundZero)
}

/// `name` is that of the `f64` function.
fn on_floats<'a>(name: &str, arguments: &[Expr<'a>]) -> Option<Expr<'a>> {
    use {BinaryOp::*, UnaryOp::*};
    Some(match (name, arguments) {
        ("fabs", &[x]) => x.abs(),
        ("floor", &[x]) => x.unary(Floor),
        ("ceil", &[x]) => x.unary(Ceil),
        ("trunc", &[x]) => x.unary(RoundZero),
        ("rint" | "nearbyint", &[x]) => x.unary(RoundEven),
        ("round", &[x]) => round(x),
        ("llrint", &[x]) => x.unary(RoundEven).to_int(I64, true),
        ("llround", &[x]) => round(x).to_int(I64, true),
        ("sqrt", &[x]) => x.unary(Sqrt),
        ("rsqrt", &[x]) => x.unary(Rsqrt),
        ("sin", &[x]) => x.unary(Sin),
        ("cos", &[x]) => x.unary(Cos),
        ("exp", &[x]) if x.machine().foreign => x.unary(Exp),
        ("expm1" | "log10" | "log1p" | "pow", [x, ..]) if x.machine().foreign => return None,
        // `Exp` may lose an ulp for each unit of its argument, which this function may not.
        ("exp", &[x]) if elementary::has_approximations(x) => elementary::exp_by_approximation(x),
        ("exp", &[x]) => elementary::exp(x, None),
        ("exp2", &[x]) => elementary::unary(Exp2, x),
        ("expm1", &[x]) => elementary::expm1(x),
        ("log", &[x]) => elementary::unary(Log, x),
        ("log2", &[x]) => elementary::unary(Log2, x),
        ("log10", &[x]) => elementary::log10(x),
        ("log1p", &[x]) => elementary::log1p(x),
        ("tanh", &[x]) => elementary::unary(Tanh, x),
        ("erf", &[x]) => elementary::unary(Erf, x),
        ("pow", &[x, y]) => power::pow(x, y),
        ("fmin", &[x, y]) => x.binary(FMin, y),
        ("fmax", &[x, y]) => x.binary(FMax, y),
        ("fmod", &[x, y]) => x.binary(FRem, y),
        ("fdim", &[x, y]) => (x - y).unless(x.compare(CompareOp::FLe, y), 0.0),
        ("copysign", &[x, y]) => x.with_sign_of(y),
        ("fma", &[x, y, z]) => x.fma(y, z),
        _ => return None,
    })
}

fn with_int<'a>(name: &str, x: Expr<'a>, n: Expr<'a>) -> Option<Expr<'a>> {
    match name {
        "ldexp" | "scalbn" => Some(elementary::scale_exactly(x, n)),
        "powi" => {
            // An `f32` does not keep the parity of every integer.
            let magnitude = power::pow(x.abs(), n.to(x.elem()));
            Some(magnitude.unless((n & 1).ne(0), magnitude.with_sign_of(x)))
        }
        _ => None,
    }
}

/// The functions whose names for `f32` and `f64` differ by more than a last letter, or that have only one.
fn by_whole_name<'a>(name: &str, arguments: &[Expr<'a>]) -> Option<Expr<'a>> {
    use UnaryOp::*;
    let gpu = arguments[0].machine().gpu;
    let log2 = |x| if gpu { Expr::call("fast_log2f", &[x]) } else { elementary::unary(Log2, x) };
    let exp2 = |x| elementary::unary(Exp2, x);
    Some(match (name, arguments[0].elem(), arguments) {
        ("isnanf", F32, &[x]) | ("isnand", F64, &[x]) => flag(x.is_nan()),
        ("isinff", F32, &[x]) | ("isinfd", F64, &[x]) => flag(x.abs().eq(f64::INFINITY)),
        ("finitef", F32, &[x]) | ("isfinited", F64, &[x]) => flag(x.is_finite()),
        ("signbitf", F32, &[x]) | ("signbitd", F64, &[x]) => flag(x.bits().lt(0)),
        ("float_as_int" | "float_as_uint", F32, &[x]) | ("double_as_longlong", F64, &[x]) => x.bits(),
        ("double2loint", F64, &[x]) => x.bits().resize(I32, false),
        ("double2hiint", F64, &[x]) => (x.bits() >> 32).resize(I32, false),
        ("frsqrt_rn", F32, &[x]) => x.to(F64).unary(Rsqrt).to(F32),
        ("rcp64h", F64, &[x]) => 1.0 / x,
        ("fast_expf", F32, &[x]) => exp2(x * LOG2_E),
        ("fast_exp10f", F32, &[x]) => exp2(x * LOG2_10),
        ("fast_logf", F32, &[x]) => log2(x) * LN_2,
        ("fast_log10f", F32, &[x]) => log2(x) * LOG10_2,
        ("fast_powf", F32, &[x, y]) => exp2(log2(x) * y),
        ("fast_tanf", F32, &[x]) if gpu => {
            Expr::call("fast_fdividef", &[Expr::call("fast_sinf", &[x]), Expr::call("fast_cosf", &[x])])
        }
        // The rest are single instructions on a GPU.
        _ if gpu => return None,
        ("saturatef", F32, &[x]) => x.gt(0.0).select(x.at_most(1.0), 0.0),
        ("fast_tanf", F32, &[x]) => x.unary(Sin) / x.unary(Cos),
        ("fast_log2f", F32, &[x]) => log2(x),
        ("fast_sinf", F32, &[x]) => x.unary(Sin),
        ("fast_cosf", F32, &[x]) => x.unary(Cos),
        ("fast_fdividef", F32, &[x, y]) => x / y,
        _ => return None,
    })
}

/// The functions that name a rounding mode, where it is to nearest or the result is an integer.
fn to_nearest<'a>(name: &str, arguments: &[Expr<'a>], to: Scalar) -> Option<Expr<'a>> {
    let ((stem, mode), x) = (name.rsplit_once('_')?, arguments[0]);
    if let (Some((source, target)), [_]) = (stem.split_once('2'), arguments) {
        let named = |name| match name {
            "int" | "uint" => Some(I32),
            "ll" | "ull" => Some(I64),
            "float" => Some(F32),
            "double" => Some(F64),
            _ => None,
        };
        (named(source)? == x.elem() && named(target)? == to).then_some(())?;
        let to_integer = match mode {
            "rn" => UnaryOp::RoundEven,
            "rz" => UnaryOp::RoundZero,
            "rd" => UnaryOp::Floor,
            "ru" => UnaryOp::Ceil,
            _ => return None,
        };
        return match (x.elem().is_float(), to.is_float()) {
            (true, false) => Some(x.unary(to_integer).to_int(to, !target.starts_with('u'))),
            (false, true) if mode == "rn" && source.starts_with('u') => Some(x.cast(CastOp::UnsignedToFloat, to)),
            (_, true) if mode == "rn" => Some(x.to(to)),
            _ => None,
        };
    }
    let operation = match (stem, x.elem()) {
        _ if mode != "rn" => return None,
        ("fmaf", F32) | ("fma", F64) => "fma",
        (_, F32) => stem.strip_prefix('f')?,
        (_, F64) => stem.strip_prefix('d')?,
        _ => return None,
    };
    // Written as fused operations, the first three cannot be fused with their neighbours.
    Some(match (operation, arguments) {
        ("add", &[x, y]) => x.fma(1.0, y),
        ("sub", &[x, y]) => y.fma(-1.0, x),
        ("mul", &[x, y]) => x.rounded_product(y),
        ("div", &[x, y]) => x / y,
        ("rcp", &[x]) => 1.0 / x,
        ("sqrt", &[x]) => x.unary(UnaryOp::Sqrt),
        ("fma", &[x, y, z]) => x.fma(y, z),
        _ => return None,
    })
}

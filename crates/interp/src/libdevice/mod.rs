//! The functions of NVIDIA's libdevice. Those on floats are computed in f64 and rounded to the result's type.

mod rounding;
mod special;

use std::f64::consts::SQRT_2;

use kernelc_ir::{BinaryOp, CastOp, Scalar, eval, float};

use crate::code::{Compute, Operand};

/// The most arguments that any function takes.
const MAX_ARGUMENTS: usize = 4;

type Evaluate = Box<dyn Fn([u64; MAX_ARGUMENTS]) -> u64 + Send + Sync>;

pub fn compile(name: &str, operands: &[Operand], result: Operand) -> Result<Compute, String> {
    let types: Vec<Scalar> = operands.iter().map(|operand| operand.ty.elem).collect();
    let to = result.ty.elem;
    let evaluate = name.strip_prefix("__nv_").filter(|_| (1..=MAX_ARGUMENTS).contains(&types.len())).and_then(|name| {
        let bitwise = || on_bits(name, &types, to);
        bitwise().or_else(|| rounding::find(name, &types, to)).or_else(|| on_values(name, &types, to))
    });
    let evaluate = evaluate.ok_or_else(|| format!("the interpreter has no `{name}` from {types:?} to {to}"))?;
    let slots: Vec<_> = operands.iter().map(|operand| operand.slot).collect();
    Ok(Box::new(move |registers| {
        for (position, register) in result.slot.of(registers).iter().enumerate() {
            let argument = |index: usize| slots.get(index).map_or(0, |slot| slot.of(registers)[position].get());
            register.set(evaluate(std::array::from_fn(argument)) & to.mask());
        }
    }))
}

fn on_bits(name: &str, types: &[Scalar], to: Scalar) -> Option<Evaluate> {
    let ty = types[0];
    let binary = |op| -> Evaluate { Box::new(move |[a, b, ..]| eval::binary(op, ty, a, b)) };
    let signed = move |bits| ty.signed(bits);
    Some(match (name, types.len()) {
        ("float_as_int" | "float_as_uint" | "int_as_float" | "uint_as_float", 1) => Box::new(|[a, ..]| a),
        ("double_as_longlong" | "longlong_as_double" | "double2loint", 1) => Box::new(|[a, ..]| a),
        ("double2hiint", 1) => Box::new(|[a, ..]| a >> 32),
        ("hiloint2double", 2) => Box::new(|[high, low, ..]| high << 32 | low),
        ("signbitf" | "signbitd", 1) => Box::new(move |[a, ..]| a >> (ty.bits() - 1)),
        ("half2float", 1) if to.is_float() => Box::new(move |[a, ..]| eval::cast(CastOp::Float, Scalar::F16, to, a)),
        ("nextafterf", 2) => {
            let single = |bits: u64| f32::from_bits(bits as u32);
            Box::new(move |[a, b, ..]| libm::nextafterf(single(a), single(b)).to_bits().into())
        }
        ("abs" | "llabs", 1) => Box::new(move |[a, ..]| signed(a).unsigned_abs()),
        ("clz" | "clzll", 1) => Box::new(move |[a, ..]| (a.leading_zeros() + ty.bits() - 64).into()),
        ("popc" | "popcll", 1) => Box::new(|[a, ..]| a.count_ones().into()),
        ("brev" | "brevll", 1) => Box::new(move |[a, ..]| a.reverse_bits() >> (64 - ty.bits())),
        ("ffs" | "ffsll", 1) => Box::new(|[a, ..]| if a == 0 { 0 } else { (a.trailing_zeros() + 1).into() }),
        ("min" | "llmin", 2) => binary(BinaryOp::MinS),
        ("max" | "llmax", 2) => binary(BinaryOp::MaxS),
        ("umin" | "ullmin", 2) => binary(BinaryOp::MinU),
        ("umax" | "ullmax", 2) => binary(BinaryOp::MaxU),
        ("mulhi" | "mul64hi", 2) => binary(BinaryOp::MulHiS),
        ("umulhi" | "umul64hi", 2) => binary(BinaryOp::MulHiU),
        ("mul24", 2) => Box::new(|[a, b, ..]| (((a << 40) as i64 >> 40) * ((b << 40) as i64 >> 40)) as u64),
        ("umul24", 2) => Box::new(|[a, b, ..]| (a & 0xff_ffff) * (b & 0xff_ffff)),
        ("hadd", 2) => Box::new(move |[a, b, ..]| ((signed(a) + signed(b)) >> 1) as u64),
        ("rhadd", 2) => Box::new(move |[a, b, ..]| ((signed(a) + signed(b) + 1) >> 1) as u64),
        ("uhadd", 2) => Box::new(|[a, b, ..]| (a + b) >> 1),
        ("urhadd", 2) => Box::new(|[a, b, ..]| (a + b + 1) >> 1),
        ("sad", 3) => Box::new(move |[a, b, c, _]| signed(a).abs_diff(signed(b)) + c),
        ("usad", 3) => Box::new(|[a, b, c, _]| a.abs_diff(b) + c),
        ("byte_perm", 3) => Box::new(|[a, b, picks, _]| {
            (0..4).map(|byte| ((b << 32 | a) >> (8 * (picks >> (4 * byte) & 7)) & 0xff) << (8 * byte)).sum()
        }),
        _ => return None,
    })
}

fn on_values(name: &str, types: &[Scalar], to: Scalar) -> Option<Evaluate> {
    let name = name.strip_prefix("fast_").unwrap_or(name);
    let function = by_name(name, types.len()).or_else(|| by_name(name.strip_suffix(['f', 'd'])?, types.len()))?;
    let types: [Scalar; MAX_ARGUMENTS] = std::array::from_fn(|index| types.get(index).copied().unwrap_or(Scalar::I32));
    Some(Box::new(move |arguments| {
        let value = function(std::array::from_fn(|index| match types[index] {
            ty if ty.is_float() => float::decode(ty, arguments[index]),
            ty => ty.signed(arguments[index]) as f64,
        }));
        if to.is_float() { float::encode(to, value) } else { value as i64 as u64 }
    }))
}

fn by_name(name: &str, arguments: usize) -> Option<fn([f64; MAX_ARGUMENTS]) -> f64> {
    Some(match (name, arguments) {
        ("acos", 1) => |[x, ..]| libm::acos(x),
        ("acosh", 1) => |[x, ..]| if x < 1.0 { f64::NAN } else { libm::acosh(x) },
        ("asin", 1) => |[x, ..]| libm::asin(x),
        ("asinh", 1) => |[x, ..]| libm::asinh(x),
        ("atan", 1) => |[x, ..]| libm::atan(x),
        ("atan2", 2) => |[y, x, ..]| libm::atan2(y, x),
        ("atanh", 1) => |[x, ..]| libm::atanh(x),
        ("cbrt", 1) => |[x, ..]| libm::cbrt(x),
        ("ceil", 1) => |[x, ..]| x.ceil(),
        ("copysign", 2) => |[x, y, ..]| x.copysign(y),
        ("cos", 1) => |[x, ..]| libm::cos(x),
        ("cosh", 1) => |[x, ..]| libm::cosh(x),
        ("cospi", 1) => |[x, ..]| special::sin_pi(0.5 - (x % 2.0).abs()) + 0.0,
        ("cyl_bessel_i0", 1) => |[x, ..]| special::bessel_i(0, x),
        ("cyl_bessel_i1", 1) => |[x, ..]| special::bessel_i(1, x),
        ("erf", 1) => |[x, ..]| libm::erf(x),
        ("erfc", 1) => |[x, ..]| libm::erfc(x),
        ("erfcinv", 1) => |[x, ..]| special::erfc_inverse(x),
        ("erfcx", 1) => |[x, ..]| special::erfc_scaled(x),
        ("erfinv", 1) => |[x, ..]| special::erf_inverse(x),
        ("exp", 1) => |[x, ..]| libm::exp(x),
        ("exp10", 1) => |[x, ..]| libm::exp10(x),
        ("exp2", 1) => |[x, ..]| libm::exp2(x),
        ("expm1", 1) => |[x, ..]| libm::expm1(x),
        ("fabs", 1) => |[x, ..]| x.abs(),
        ("fdim", 2) => |[x, y, ..]| libm::fdim(x, y),
        ("fdivide", 2) => |[x, y, ..]| x / y,
        ("finite" | "isfinite", 1) => |[x, ..]| x.is_finite().into(),
        ("floor", 1) => |[x, ..]| x.floor(),
        ("fmax", 2) => |[x, y, ..]| x.max(y),
        ("fmin", 2) => |[x, y, ..]| x.min(y),
        ("fmod", 2) => |[x, y, ..]| x % y,
        ("hypot", 2) => |[x, y, ..]| libm::hypot(x, y),
        ("ilogb", 1) => |[x, ..]| libm::ilogb(x).into(),
        ("isinf", 1) => |[x, ..]| x.is_infinite().into(),
        ("isnan", 1) => |[x, ..]| x.is_nan().into(),
        ("j0", 1) => |[x, ..]| libm::j0(x),
        ("j1", 1) => |[x, ..]| libm::j1(x),
        ("jn", 2) => |[n, x, ..]| if n < 0.0 { f64::NAN } else { libm::jn(n as i32, x) },
        ("ldexp" | "scalbn", 2) => |[x, n, ..]| libm::scalbn(x, n as i32),
        ("lgamma", 1) => |[x, ..]| libm::lgamma(x),
        ("log", 1) => |[x, ..]| libm::log(x),
        ("log10", 1) => |[x, ..]| libm::log10(x),
        ("log1p", 1) => |[x, ..]| libm::log1p(x),
        ("log2", 1) => |[x, ..]| libm::log2(x),
        ("logb", 1) => |[x, ..]| if x.is_finite() && x != 0.0 { libm::ilogb(x).into() } else { x.abs().log2() },
        ("nextafter", 2) => |[x, y, ..]| libm::nextafter(x, y),
        ("norm3d", 3) | ("norm4d", 4) => |sides| sides.into_iter().fold(0.0, libm::hypot),
        ("normcdf", 1) => |[x, ..]| 0.5 * libm::erfc(-x / SQRT_2),
        ("normcdfinv", 1) => |[x, ..]| -SQRT_2 * special::erfc_inverse(2.0 * x),
        ("pow" | "powi", 2) => |[x, y, ..]| libm::pow(x, y),
        ("rcbrt", 1) => |[x, ..]| 1.0 / libm::cbrt(x),
        ("rcp64h", 1) => |[x, ..]| 1.0 / x,
        ("remainder", 2) => |[x, y, ..]| libm::remainder(x, y),
        ("rhypot", 2) | ("rnorm3d", 3) | ("rnorm4d", 4) => |sides| 1.0 / sides.into_iter().fold(0.0, libm::hypot),
        ("rint" | "nearbyint" | "llrint", 1) => |[x, ..]| x.round_ties_even(),
        ("round" | "llround", 1) => |[x, ..]| x.round(),
        ("rsqrt" | "frsqrt_rn", 1) => |[x, ..]| 1.0 / x.sqrt(),
        ("saturate", 1) => |[x, ..]| if x > 0.0 { x.min(1.0) } else { 0.0 },
        ("sin", 1) => |[x, ..]| libm::sin(x),
        ("sinh", 1) => |[x, ..]| libm::sinh(x),
        ("sinpi", 1) => |[x, ..]| special::sin_pi(x),
        ("sqrt", 1) => |[x, ..]| x.sqrt(),
        ("tan", 1) => |[x, ..]| libm::tan(x),
        ("tanh", 1) => |[x, ..]| libm::tanh(x),
        ("tgamma", 1) => |[x, ..]| libm::tgamma(x),
        ("trunc", 1) => |[x, ..]| x.trunc(),
        ("y0", 1) => |[x, ..]| libm::y0(x),
        ("y1", 1) => |[x, ..]| libm::y1(x),
        ("yn", 2) => |[n, x, ..]| if n < 0.0 { f64::NAN } else { libm::yn(n as i32, x) },
        _ => return None,
    })
}

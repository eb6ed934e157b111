//! Conversions to and from the floats, each rounded once.
//!
//! Both machines convert between `f32` and `f16`, `bf16` or `f64` to nearest, and between `f32` or `f64` and integers.

use kernelc_ir::Scalar::{self, *};
use kernelc_ir::float::{self, Format, Specials};
use kernelc_ir::{CastOp, CompareOp, UnaryOp};

use super::expression::Expr;
use super::is_narrow;

/// `None` if the cast can stay as it is.
pub(super) fn cast(op: CastOp, x: Expr<'_>, to: Scalar) -> Option<Expr<'_>> {
    use CastOp::*;
    match op {
        Float | FloatTowardZero if x.elem() != to => Some(between_floats(x, to, op)),
        FloatToSigned | FloatToUnsigned if is_narrow(x.elem()) => Some(x.to(F32).cast(op, to)),
        SignedToFloat | UnsignedToFloat if to == BF16 && x.elem().bits() > 16 => {
            let wide = if x.elem() == I32 { F32 } else { F64 };
            Some(with_sticky_bit(x, op == SignedToFloat, wide).cast(op, wide).to(to))
        }
        // Whatever `f32` rounds is far beyond the largest value of the other types.
        SignedToFloat | UnsignedToFloat if is_narrow(to) => Some(x.cast(op, F32).to(to)),
        _ => None,
    }
}

/// Folds the low bits of an integer that `wide` could not hold into one, which is all that a later rounding needs.
fn with_sticky_bit(x: Expr<'_>, signed: bool, wide: Scalar) -> Expr<'_> {
    let digits = Format::of(wide).mantissa_bits + 1;
    let low = (1 << (wide.bits() - digits)) - 1;
    let exact = (if signed { x.abs() } else { x }).compare(CompareOp::LtU, 1i64 << digits);
    exact.select(x, (x | ((x & low) + low)) & !low)
}

fn has_instruction(x: Expr<'_>, fp8: Scalar) -> bool {
    x.machine().fp8 && matches!(fp8, F8E4M3 | F8E5M2)
}

fn between_floats(x: Expr<'_>, to: Scalar, op: CastOp) -> Expr<'_> {
    let (from, nearest, gpu) = (x.elem(), op == CastOp::Float, x.machine().gpu);
    match (from, to) {
        _ if from == to => x,
        (F16 | BF16, F32) | (F32, F64) => x.cast(CastOp::Float, to),
        (F32, F16 | BF16) | (F64, F32) if nearest || gpu => x.cast(op, to),
        (F64, F16) if gpu => x.cast(op, to),
        (F32 | F16, _) if nearest && has_instruction(x, to) => x.cast(op, to),
        (F32, F16 | BF16) | (F64, F32) => {
            let rounded = x.to(to);
            let grew = x.abs().lt(rounded.to(from).abs());
            (rounded.bits() + grew.resize(rounded.bits().elem(), true)).bitcast(to)
        }
        (F32, _) => encode_fp8(x, to, nearest),
        (F64, _) => {
            let truncated = between_floats(x, F32, CastOp::FloatTowardZero);
            // An odd last bit stands for whatever was dropped.
            let odd = (truncated.bits() | truncated.to(F64).ne(x).resize(I32, false)).bitcast(F32);
            between_floats(if nearest { odd } else { truncated }, to, op)
        }
        (_, F32) => decode_fp8(x, F32),
        (_, F16) if from.is_fp8() => decode_fp8(x, if gpu || from == F8E5M2 { F16 } else { F32 }).to(F16),
        _ => between_floats(x.to(F32), to, op),
    }
}

/// Lays the bits out as an `f16`, which has the same subnormals, then corrects the bias.
fn decode_fp8(x: Expr<'_>, to: Scalar) -> Expr<'_> {
    if has_instruction(x, x.elem()) {
        return x.cast(CastOp::Float, F16).to(to);
    }
    let (format, bits) = (x.format(), x.bits().resize(I16, true));
    let half = (bits << i64::from(10 - format.mantissa_bits)) & if format.exponent_bits == 4 { 0xbfff } else { 0xffff };
    let factor = 2f64.powi(15 - format.bias);
    let mut value = half.bitcast(F16).to(to);
    if factor != 1.0 {
        value = value * factor;
    }
    if x.elem() == F8E5M2Fnuz {
        // Its top exponent holds numbers, where that of an `f16` does not.
        value = value.unless((bits & 0x7c).eq(0x7c), (half - 0x400).bitcast(F16).to(to));
    }
    match format.specials {
        Specials::AllOnesNan => value.unless((bits & 0x7f).eq(0x7f), f64::NAN),
        Specials::NegativeZeroNan => value.unless(bits.eq(-0x80), f64::NAN),
        Specials::Ieee | Specials::None => value,
    }
}

/// From `f32`, saturating.
fn encode_fp8(x: Expr<'_>, to: Scalar, nearest: bool) -> Expr<'_> {
    let format = Format::of(to);
    let size = x.abs().at_most(float::decode(to, format.largest()));
    let dropped = i64::from(23 - format.mantissa_bits);
    let rebiased = size.bits() - (i64::from(127 - format.bias) << 23);
    let rounding =
        if nearest { (rebiased.shift_down(dropped) & 1) + ((1 << (dropped - 1)) - 1) } else { rebiased.like(0) };
    let normal = (rebiased + rounding).shift_down(dropped);
    // A subnormal's bits count its least units, and adding 2^23 rounds such a count into the low bits.
    let units = size * 2f64.powi(format.bias - 1 + format.mantissa_bits as i32);
    let subnormal = ((if nearest { units } else { units.unary(UnaryOp::RoundZero) }) + 2f64.powi(23)).bits() & 0xff;
    let magnitude = size.lt(2f64.powi(1 - format.bias)).select(subnormal, normal);
    let mut bits = magnitude | x.bits().shift_down(24) & 0x80;
    if format.specials == Specials::NegativeZeroNan {
        bits = bits.unless(magnitude.eq(0), 0);
    }
    bits.unless(x.is_nan(), format.nan() as i64).resize(I8, false).bitcast(to)
}

//! Exact conversions between `f64` and the bits of every float type.

use crate::Scalar;

/// What a format does with its special patterns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Specials {
    /// The top exponent holds infinities and NaNs.
    Ieee,
    /// All ones is NaN.
    AllOnesNan,
    /// The pattern of -0 is NaN.
    NegativeZeroNan,
    None,
}

/// How a float type lays out its bits.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub exponent_bits: u32,
    pub mantissa_bits: u32,
    pub bias: i32,
    pub specials: Specials,
}

impl Format {
    /// Panics unless `ty` is a float type.
    #[inline]
    pub fn of(ty: Scalar) -> Format {
        let (exponent_bits, mantissa_bits, bias, specials) = match ty {
            Scalar::F8E4M3 => (4, 3, 7, Specials::AllOnesNan),
            Scalar::F8E5M2 => (5, 2, 15, Specials::Ieee),
            Scalar::F8E4M3Fnuz => (4, 3, 8, Specials::NegativeZeroNan),
            Scalar::F8E5M2Fnuz => (5, 2, 16, Specials::NegativeZeroNan),
            Scalar::F8E4M3B15 => (4, 3, 15, Specials::None),
            Scalar::F16 => (5, 10, 15, Specials::Ieee),
            Scalar::BF16 => (8, 7, 127, Specials::Ieee),
            Scalar::F32 => (8, 23, 127, Specials::Ieee),
            Scalar::F64 => (11, 52, 1023, Specials::Ieee),
            _ => panic!("{ty} is not a float type"),
        };
        Format { exponent_bits, mantissa_bits, bias, specials }
    }

    #[inline]
    pub fn sign_bit(self) -> u64 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    /// The bits of the largest finite value.
    #[inline]
    pub fn largest(self) -> u64 {
        match self.specials {
            Specials::Ieee => self.sign_bit() - (1 << self.mantissa_bits) - 1,
            Specials::AllOnesNan => self.sign_bit() - 2,
            Specials::NegativeZeroNan | Specials::None => self.sign_bit() - 1,
        }
    }

    /// The bits that NaN converts to. A format without NaN gives its largest value.
    #[inline]
    pub fn nan(self) -> u64 {
        if self.specials == Specials::NegativeZeroNan { self.sign_bit() } else { self.sign_bit() - 1 }
    }
}

/// The value of these bits.
#[inline(always)]
pub fn decode(ty: Scalar, bits: u64) -> f64 {
    let format = match ty {
        Scalar::F64 => return f64::from_bits(bits),
        Scalar::F32 => return f32::from_bits(bits as u32).into(),
        _ => Format::of(ty),
    };
    let magnitude = bits & (format.sign_bit() - 1);
    let sign = if bits & format.sign_bit() == 0 { 1.0 } else { -1.0 };
    if format.specials == Specials::Ieee && magnitude == format.largest() + 1 {
        return sign * f64::INFINITY;
    }
    if magnitude > format.largest() || (format.specials == Specials::NegativeZeroNan && bits == format.nan()) {
        return f64::NAN;
    }
    let normal = f64::from_bits((magnitude << (52 - format.mantissa_bits)) + power_of_two(-format.bias).to_bits());
    // A subnormal has the next exponent, and no leading one.
    sign * if magnitude >> format.mantissa_bits == 0 { 2.0 * normal - power_of_two(1 - format.bias) } else { normal }
}

/// The bits of the nearest value, ties to even. The 8-bit types saturate.
#[inline(always)]
pub fn encode(ty: Scalar, value: f64) -> u64 {
    match ty {
        Scalar::F64 => value.to_bits(),
        Scalar::F32 => (value as f32).to_bits().into(),
        _ => round(ty, value, true, ty.is_fp8()),
    }
}

/// The bits of the nearest value that is no larger in magnitude.
#[inline]
pub fn encode_toward_zero(ty: Scalar, value: f64) -> u64 {
    if ty == Scalar::F64 { value.to_bits() } else { round(ty, value, false, ty.is_fp8() || value.is_finite()) }
}

#[inline(always)]
fn round(ty: Scalar, value: f64, to_nearest: bool, saturate: bool) -> u64 {
    let format = Format::of(ty);
    let limit = format.largest() + u64::from(!saturate);
    // Exponents here have the bias of f64.
    let (own, least) = (value.abs().to_bits() >> 52, (1024 - format.bias) as u64);
    let (digits, exponent) = (value.to_bits() & ((1 << 52) - 1) | 1 << 52, own.max(least));
    let dropped = (u64::from(52 - format.mantissa_bits) + exponent - own).min(63);
    let nudge = if to_nearest { (1 << (dropped - 1)) - 1 + (digits >> dropped & 1) } else { 0 };
    // A significand that rounds up to the next power of two carries into the exponent by itself.
    let magnitude = (((digits + nudge) >> dropped) + ((exponent - least) << format.mantissa_bits)).min(limit);
    let has_sign = value.is_sign_negative() && (magnitude != 0 || format.specials != Specials::NegativeZeroNan);
    if value.is_nan() { format.nan() } else { magnitude | if has_sign { format.sign_bit() } else { 0 } }
}

#[inline]
fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

#[cfg(test)]
mod tests {
    use super::*;
    use Scalar::*;

    #[test]
    fn every_finite_pattern_survives_a_round_trip() {
        for ty in [F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz, F8E4M3B15, F16, BF16] {
            for bits in (0..=ty.mask()).filter(|&bits| decode(ty, bits).is_finite()) {
                assert_eq!(encode(ty, decode(ty, bits)), bits, "{ty}");
                assert_eq!(encode_toward_zero(ty, decode(ty, bits) * 1.0001), bits, "{ty}");
            }
        }
    }

    #[test]
    fn overflow_saturates_only_eight_bit_types() {
        assert_eq!(decode(F8E4M3, encode(F8E4M3, f64::INFINITY)), 448.0);
        assert_eq!(decode(F8E5M2, encode(F8E5M2, -1e9)), -57344.0);
        assert_eq!(decode(F16, encode(F16, 65519.9)), 65504.0);
        assert_eq!(decode(F16, encode(F16, 65520.0)), f64::INFINITY);
        assert_eq!(decode(BF16, encode(BF16, 1e300)), f64::INFINITY);
    }

    #[test]
    fn the_general_rounding_agrees_with_the_processor() {
        for step in 0..200_000u64 {
            // Few low bits are set, so that many are ties.
            let bits = step.wrapping_mul(0x9e37_79b9_7f4a_7c15) & !((1 << (step % 32)) - 1);
            let value = f64::from_bits(bits & !(0x7ff << 52) | (860 + step % 300) << 52);
            assert_eq!(round(F32, value, true, false), u64::from((value as f32).to_bits()), "{value:e}");
        }
        for bits in (0..=0xffff).filter(|&bits| !decode(BF16, bits).is_nan()) {
            assert_eq!(decode(BF16, bits).to_bits(), decode(F32, bits << 16).to_bits());
        }
    }

    #[test]
    fn ties_go_to_even() {
        assert_eq!(decode(F16, encode(F16, 2049.0)), 2048.0);
        assert_eq!(decode(F16, encode(F16, 2051.0)), 2052.0);
        assert_eq!(encode(F16, 2f64.powi(-25)), 0);
    }
}

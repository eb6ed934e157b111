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
#[inline]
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
    let biased = (magnitude >> format.mantissa_bits).max(1);
    let significand = magnitude - ((biased - 1) << format.mantissa_bits);
    sign * significand as f64 * power_of_two(biased as i32 - format.bias - format.mantissa_bits as i32)
}

/// The bits of the nearest value, ties to even. The 8-bit types saturate.
#[inline]
pub fn encode(ty: Scalar, value: f64) -> u64 {
    match ty {
        Scalar::F64 => value.to_bits(),
        Scalar::F32 => (value as f32).to_bits().into(),
        _ => round(ty, value, f64::round_ties_even, ty.is_fp8()),
    }
}

/// The bits of the nearest value that is no larger in magnitude.
#[inline]
pub fn encode_toward_zero(ty: Scalar, value: f64) -> u64 {
    if ty == Scalar::F64 { value.to_bits() } else { round(ty, value, f64::trunc, ty.is_fp8() || value.is_finite()) }
}

#[inline]
fn round(ty: Scalar, value: f64, to_integer: fn(f64) -> f64, saturate: bool) -> u64 {
    let format = Format::of(ty);
    if value.is_nan() {
        return format.nan();
    }
    let limit = format.largest() + u64::from(!saturate);
    let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).clamp(1 - format.bias, 256);
    let significand = to_integer(value.abs() * power_of_two(format.mantissa_bits as i32 - exponent)) as u64;
    // A significand that rounds up to the next power of two carries into the exponent by itself.
    let magnitude =
        significand.saturating_add(((exponent + format.bias - 1) as u64) << format.mantissa_bits).min(limit);
    let has_sign = value.is_sign_negative() && (magnitude != 0 || format.specials != Specials::NegativeZeroNan);
    magnitude | if has_sign { format.sign_bit() } else { 0 }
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
    fn ties_go_to_even() {
        assert_eq!(decode(F16, encode(F16, 2049.0)), 2048.0);
        assert_eq!(decode(F16, encode(F16, 2051.0)), 2052.0);
        assert_eq!(encode(F16, 2f64.powi(-25)), 0);
    }
}

//! What the exactly specified elementwise ops compute, on zero-extended bits. Constant folding and the interpreter
//! share it.

use crate::float::{self, Format};
use crate::{BinaryOp, CastOp, CompareOp, Scalar};

#[inline(always)]
pub fn binary(op: BinaryOp, ty: Scalar, lhs: u64, rhs: u64) -> u64 {
    if op.is_float() { float_binary(op, ty, lhs, rhs) } else { int_binary(op, ty, lhs, rhs) & ty.mask() }
}

#[inline(always)]
fn int_binary(op: BinaryOp, ty: Scalar, lhs: u64, rhs: u64) -> u64 {
    use BinaryOp::*;
    let (width, left, right) = (u64::from(ty.bits()), ty.signed(lhs), ty.signed(rhs));
    let divisor = if right == 0 { 1 } else { right };
    let floor_differs = || left.wrapping_rem(divisor) != 0 && (left < 0) != (divisor < 0);
    match op {
        Add => lhs.wrapping_add(rhs),
        Sub => lhs.wrapping_sub(rhs),
        Mul => lhs.wrapping_mul(rhs),
        MulHiS => ((i128::from(left) * i128::from(right)) >> width) as u64,
        MulHiU => ((u128::from(lhs) * u128::from(rhs)) >> width) as u64,
        DivS => left.wrapping_div(divisor) as u64,
        DivU => lhs / rhs.max(1),
        RemS => left.wrapping_rem(divisor) as u64,
        RemU => lhs % rhs.max(1),
        FloorDiv => (left.wrapping_div(divisor) - i64::from(floor_differs())) as u64,
        FloorMod => (left.wrapping_rem(divisor) + if floor_differs() { divisor } else { 0 }) as u64,
        And => lhs & rhs,
        Or => lhs | rhs,
        Xor => lhs ^ rhs,
        Shl | ShrU if rhs >= width => 0,
        Shl => lhs << rhs,
        ShrU => lhs >> rhs,
        ShrS => (left >> rhs.min(63)) as u64,
        MinS => left.min(right) as u64,
        MaxS => left.max(right) as u64,
        MinU => lhs.min(rhs),
        MaxU => lhs.max(rhs),
        _ => unreachable!("{op:?} takes floats"),
    }
}

/// Computing in f64 and rounding again is exact for these ops, because f64 has over twice the digits of the others.
#[inline(always)]
fn float_binary(op: BinaryOp, ty: Scalar, lhs: u64, rhs: u64) -> u64 {
    use BinaryOp::*;
    let (left, right) = (float::decode(ty, lhs), float::decode(ty, rhs));
    let result = match op {
        FAdd => left + right,
        FSub => left - right,
        FMul => left * right,
        FDiv | FDivApprox => left / right,
        FRem => left % right,
        FMinNan | FMaxNan if left.is_nan() || right.is_nan() => f64::NAN,
        FMin | FMinNan => left.min(right),
        FMax | FMaxNan => left.max(right),
        FScale => {
            // Only the last step can round.
            let last = right.clamp(-1000.0, 1000.0);
            left * (right - last).exp2() * last.exp2()
        }
        CopySign => {
            let sign = Format::of(ty).sign_bit();
            return lhs & !sign | rhs & sign;
        }
        _ => unreachable!("{op:?} takes integers"),
    };
    float::encode(ty, result)
}

/// `ty` is the operands' type.
#[inline(always)]
pub fn compare(op: CompareOp, ty: Scalar, lhs: u64, rhs: u64) -> bool {
    let float = |bits| float::decode(ty, bits);
    match op {
        CompareOp::Eq => lhs == rhs,
        CompareOp::Ne => lhs != rhs,
        CompareOp::LtS => ty.signed(lhs) < ty.signed(rhs),
        CompareOp::LeS => ty.signed(lhs) <= ty.signed(rhs),
        CompareOp::LtU => lhs < rhs,
        CompareOp::LeU => lhs <= rhs,
        CompareOp::FEq => float(lhs) == float(rhs),
        CompareOp::FNe => float(lhs) != float(rhs),
        CompareOp::FLt => float(lhs) < float(rhs),
        CompareOp::FLe => float(lhs) <= float(rhs),
    }
}

#[inline(always)]
pub fn cast(op: CastOp, from: Scalar, to: Scalar, bits: u64) -> u64 {
    let converted = match op {
        CastOp::Trunc | CastOp::Zext | CastOp::Bitcast | CastOp::PtrToInt | CastOp::IntToPtr => bits,
        CastOp::Sext => from.signed(bits) as u64,
        CastOp::Float => float::encode(to, float::decode(from, bits)),
        CastOp::FloatTowardZero => float::encode_toward_zero(to, float::decode(from, bits)),
        CastOp::FloatToSigned => {
            let largest = (to.mask() >> 1) as i64;
            (float::decode(from, bits) as i64).clamp(!largest, largest) as u64
        }
        CastOp::FloatToUnsigned => (float::decode(from, bits) as u64).min(to.mask()),
        CastOp::SignedToFloat => int_to_float(to, from.signed(bits).unsigned_abs(), from.signed(bits) < 0),
        CastOp::UnsignedToFloat => int_to_float(to, bits, false),
    };
    converted & to.mask()
}

#[inline]
fn int_to_float(ty: Scalar, mut magnitude: u64, negative: bool) -> u64 {
    if ty != Scalar::F64 && magnitude >> 53 != 0 {
        // Folding the low bits into a sticky one makes the step through f64 exact, so that only the last one rounds.
        magnitude = magnitude & !0x7ff | u64::from(magnitude & 0x7ff != 0) << 11;
    }
    float::encode(ty, if negative { -(magnitude as f64) } else { magnitude as f64 })
}

/// Whether `op` is defined from `from` to `to`, element by element.
pub fn cast_is_legal(op: CastOp, from: Scalar, to: Scalar) -> bool {
    match op {
        CastOp::Trunc => from.is_int() && to.is_int() && from.bits() > to.bits(),
        CastOp::Sext | CastOp::Zext => from.is_int() && to.is_int() && from.bits() < to.bits(),
        CastOp::Float | CastOp::FloatTowardZero => from.is_float() && to.is_float(),
        CastOp::FloatToSigned | CastOp::FloatToUnsigned => from.is_float() && to.is_int(),
        CastOp::SignedToFloat | CastOp::UnsignedToFloat => from.is_int() && to.is_float(),
        CastOp::Bitcast => !from.is_ptr() && !to.is_ptr() && from.bits() == to.bits(),
        CastOp::PtrToInt => from.is_ptr() && to == Scalar::I64,
        CastOp::IntToPtr => from == Scalar::I64 && to.is_ptr(),
    }
}

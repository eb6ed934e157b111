//! Elementwise ops as loops over registers. The meaning comes from `kernelc_ir::eval`; the common cases get a loop of
//! their own, in which it is inlined.

use kernelc_ir::float::{Format, Specials};
use kernelc_ir::{BinaryOp, CastOp, CompareOp, OpKind, Scalar, UnaryOp, eval};

use crate::code::{Compute, Operand, Slot};
use crate::libdevice;
use crate::vectors::{decode_all, encode_all, specialize, vectorized};

/// How many floats are widened to f64 at a time.
const BATCH: usize = 64;

pub fn compile(kind: &OpKind, operands: &[Operand], result: Operand) -> Result<Compute, String> {
    let (to, slot) = (result.slot, |index: usize| operands[index].slot);
    let elem = |index: usize| operands[index].ty.elem;
    Ok(match *kind {
        OpKind::Unary(op) => unary(op, elem(0), to, slot(0)),
        OpKind::Binary(op) => binary(op, elem(0), to, slot(0), slot(1)),
        OpKind::Compare(op) => compare(op, elem(0), to, slot(0), slot(1)),
        OpKind::Cast(op) => cast(op, elem(0), result.ty.elem, to, slot(0)),
        OpKind::Select => map3(to, slot(0), slot(1), slot(2), |test, yes, no| if test != 0 { yes } else { no }),
        OpKind::Fma => fma(elem(0), to, slot(0), slot(1), slot(2)),
        OpKind::DotBytes { unsigned } => map3(to, slot(0), slot(1), slot(2), move |lhs, rhs, sum| {
            let left = |byte: u8| if unsigned { i32::from(byte) } else { i32::from(byte as i8) };
            let pairs = (lhs as u32).to_le_bytes().into_iter().zip((rhs as u32).to_le_bytes());
            (sum as u32).wrapping_add_signed(pairs.map(|(lhs, rhs)| left(lhs) * i32::from(rhs as i8)).sum()).into()
        }),
        OpKind::PtrAdd { scale } => {
            let advance = move |base: u64, offset: u64| base.wrapping_add(offset.wrapping_mul(scale.into()));
            match elem(1) {
                Scalar::I32 => map2(to, slot(0), slot(1), move |base, offset| advance(base, offset as i32 as u64)),
                _ => map2(to, slot(0), slot(1), advance),
            }
        }
        OpKind::Libdevice { ref name } => libdevice::compile(name, operands, result)?,
        _ => unreachable!("{kind:?} is not elementwise"),
    })
}

/// What a loop computes from the bits of its operands. It is copied, so that the loop need not fetch what it captures.
pub trait Pure: Copy + Send + Sync + 'static {}

impl<F: Copy + Send + Sync + 'static> Pure for F {}

pub fn map1(to: Slot, a: Slot, f: impl Fn(u64) -> u64 + Pure) -> Compute {
    Box::new(move |registers| {
        let (to, a) = (to.of(registers), a.of(registers));
        vectorized!({
            for (to, a) in to.iter().zip(a) {
                to.set(f(a.get()));
            }
        })
    })
}

pub fn map2(to: Slot, a: Slot, b: Slot, f: impl Fn(u64, u64) -> u64 + Pure) -> Compute {
    Box::new(move |registers| {
        let (to, a, b) = (to.of(registers), a.of(registers), b.of(registers));
        vectorized!({
            for ((to, a), b) in to.iter().zip(a).zip(b) {
                to.set(f(a.get(), b.get()));
            }
        })
    })
}

fn map3(to: Slot, a: Slot, b: Slot, c: Slot, f: impl Fn(u64, u64, u64) -> u64 + Pure) -> Compute {
    Box::new(move |registers| {
        let (to, a, b, c) = (to.of(registers), a.of(registers), b.of(registers), c.of(registers));
        vectorized!({
            for (((to, a), b), c) in to.iter().zip(a).zip(b).zip(c) {
                to.set(f(a.get(), b.get(), c.get()));
            }
        })
    })
}

/// Widens floats of type `from` to f64, lets `f` change the first operand's, and rounds those to `ty`.
fn through_f64<const N: usize>(
    (to, ty): (Slot, Scalar),
    (operands, from): ([Slot; N], Scalar),
    f: impl Fn(&mut [[f64; BATCH]; N], usize) + Pure,
) -> Compute {
    Box::new(move |registers| {
        let mut values = [[0.0; BATCH]; N];
        for (to, start) in to.of(registers).chunks(BATCH).zip((0..).step_by(BATCH)) {
            for (values, operand) in values.iter_mut().zip(operands) {
                decode_all(from, operand.part(start, to.len()).of(registers), values);
            }
            f(&mut values, to.len());
            encode_all(ty, &values[0], to);
        }
    })
}

fn binary(op: BinaryOp, ty: Scalar, to: Slot, a: Slot, b: Slot) -> Compute {
    specialize!(op, OP: BinaryOp = Add | Sub | Mul | And | Or | Xor | Shl | ShrS | ShrU | MinS | MaxS => {
        return map2(to, a, b, move |a, b| eval::binary(OP, ty, a, b))
    });
    specialize!(op, OP: BinaryOp = FAdd | FSub | FMul | FDiv | FDivApprox | FMin | FMax => {
        if ty == Scalar::F32 {
            return map2(to, a, b, |a, b| eval::binary(OP, Scalar::F32, a, b));
        }
        return through_f64((to, ty), ([a, b], ty), |[a, b], _| {
            let apply = |a: f64, b: f64| f64::from_bits(eval::binary(OP, Scalar::F64, a.to_bits(), b.to_bits()));
            a.iter_mut().zip(b).for_each(|(a, b)| *a = apply(*a, *b))
        })
    });
    map2(to, a, b, move |a, b| eval::binary(op, ty, a, b))
}

fn compare(op: CompareOp, ty: Scalar, to: Slot, a: Slot, b: Slot) -> Compute {
    specialize!(op, OP: CompareOp = Eq | Ne | LtU | LeU | LtS | LeS => {
        return map2(to, a, b, move |a, b| eval::compare(OP, ty, a, b).into())
    });
    map2(to, a, b, move |a, b| eval::compare(op, ty, a, b).into())
}

fn cast(op: CastOp, from: Scalar, ty: Scalar, to: Slot, a: Slot) -> Compute {
    specialize!(op, OP: CastOp = Trunc | Zext | Sext | Bitcast | PtrToInt => {
        return map1(to, a, move |a| eval::cast(OP, from, ty, a))
    });
    match op {
        CastOp::Float => through_f64((to, ty), ([a], from), |_, _| {}),
        _ => map1(to, a, move |a| eval::cast(op, from, ty, a)),
    }
}

fn fma(ty: Scalar, to: Slot, a: Slot, b: Slot, c: Slot) -> Compute {
    if ty == Scalar::F32 {
        let single = |bits: u64| f32::from_bits(bits as u32);
        return map3(to, a, b, c, move |a, b, c| single(a).mul_add(single(b), single(c)).to_bits().into());
    }
    through_f64((to, ty), ([a, b, c], ty), |[a, b, c], len| (0..len).for_each(|at| a[at] = a[at].mul_add(b[at], c[at])))
}

/// The inexact functions are computed in f64, so they are at least as accurate as on any target.
fn unary(op: UnaryOp, ty: Scalar, to: Slot, a: Slot) -> Compute {
    let spare = 64 - ty.bits();
    // Where the pattern of -0 is NaN, the sign bit cannot simply be changed.
    let sign = ty.is_float().then(|| Format::of(ty)).filter(|format| format.specials != Specials::NegativeZeroNan);
    let function: fn(f64) -> f64 = match (op, sign.map(Format::sign_bit)) {
        (UnaryOp::Abs, _) => return map1(to, a, move |a| ty.signed(a).unsigned_abs() & ty.mask()),
        (UnaryOp::LeadingZeros, _) => return map1(to, a, move |a| (a.leading_zeros() - spare).into()),
        (UnaryOp::Popcount, _) => return map1(to, a, |a| a.count_ones().into()),
        (UnaryOp::ReverseBits, _) => return map1(to, a, move |a| a.reverse_bits() >> spare),
        (UnaryOp::FNeg, Some(sign)) => return map1(to, a, move |a| a ^ sign),
        (UnaryOp::FAbs, Some(sign)) => return map1(to, a, move |a| a & !sign),
        (UnaryOp::FNeg, None) => |x| -x,
        (UnaryOp::FAbs, None) => f64::abs,
        (UnaryOp::Floor, _) => f64::floor,
        (UnaryOp::Ceil, _) => f64::ceil,
        (UnaryOp::RoundZero, _) => f64::trunc,
        (UnaryOp::RoundEven, _) => f64::round_ties_even,
        (UnaryOp::Sqrt | UnaryOp::SqrtApprox, _) => f64::sqrt,
        (UnaryOp::Rsqrt, _) => |x| 1.0 / x.sqrt(),
        (UnaryOp::Exp, _) => f64::exp,
        (UnaryOp::Exp2, _) => f64::exp2,
        (UnaryOp::Log, _) => f64::ln,
        (UnaryOp::Log2, _) => f64::log2,
        (UnaryOp::Sin, _) => f64::sin,
        (UnaryOp::Cos, _) => f64::cos,
        (UnaryOp::Tanh, _) => f64::tanh,
        (UnaryOp::Erf, _) => libm::erf,
    };
    through_f64((to, ty), ([a], ty), move |[a], len| a[..len].iter_mut().for_each(|a| *a = function(*a)))
}

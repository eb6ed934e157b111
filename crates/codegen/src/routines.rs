//! The elementwise ops that need a branch or a loop: `Sin`, `Cos` and `FRem`, on `f32` or `f64` scalars and vectors.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

use crate::llvm::Opcode::*;
use crate::llvm::{Float, Int, Llvm, Val};

/// The first 1184 bits after the point of 2/π as an integer, lowest word first, then zeros for those before the point.
#[rustfmt::skip]
const TWO_OVER_PI: [u32; 39] = [
    0x56033046, 0x1f8d5d08, 0x6bfb5fb1, 0x8a5292ea, 0x3d0739f7, 0xebe5f17b, 0x7527bac7, 0x9e5fea2d, 0x4f463f66,
    0x27cb09b7, 0x6d367ecf, 0x5a0a6d1f, 0xef2f118b, 0xde05980f, 0x1ff897ff, 0xbdf9283b, 0x9c845f8b, 0x835339f4,
    0x3991d639, 0xb45f7e41, 0xe99c7026, 0x2ebb4484, 0xe88235f5, 0xb129a73e, 0xfe1deb1c, 0x09d1921c, 0x06492eea,
    0x424dd2e0, 0xb7246e3a, 0xdebbc561, 0xfe5163ab, 0x3c439041, 0xdb629599, 0xf534ddc0, 0xfc2757d1, 0x4e441529,
    0xa2f9836e, 0, 0,
];
const TWO_OVER_PI_BITS: u64 = 1184;

/// What differs between `f32` and `f64`.
struct Precision {
    mantissa_bits: u64,
    bias: u64,
    /// π/2 as a sum of three floats.
    half_pi: [f64; 3],
    /// Up to here, those three are enough.
    angle_limit: f64,
    /// How many words of 2/π decide the remainder of any larger angle.
    window_words: u32,
    /// Minimax fits in r², for |r| ≤ π/4, of (sin r / r - 1) / r² and (cos r - 1) / r².
    sine: &'static [f64],
    cosine: &'static [f64],
}

const SINGLE: Precision = Precision {
    mantissa_bits: 23,
    bias: 127,
    half_pi: [FRAC_PI_2, -4.371138828673793e-8, -1.7151245100058819e-15],
    angle_limit: 131072.0,
    window_words: 3,
    sine: &[-0.16666654, 0.008332102, -0.00019506796],
    cosine: &[-0.5, 0.041666646, -0.0013887298, 2.4430088e-5],
};

#[rustfmt::skip]
const DOUBLE: Precision = Precision {
    mantissa_bits: 52,
    bias: 1023,
    half_pi: [FRAC_PI_2, 6.123233995736766e-17, -1.4973849048591698e-33],
    angle_limit: 2147483648.0,
    window_words: 6,
    sine: &[
        -0.16666666666666627, 0.008333333333321079, -0.00019841269828700805, 2.755731329609683e-6,
        -2.5050694509244307e-8, 1.5893024588585736e-10,
    ],
    cosine: &[
        -0.5, 0.04166666666666658, -0.001388888888887097, 2.4801587287527978e-5, -2.755731379157829e-7,
        2.0875647492913056e-9, -1.1355744208503412e-11,
    ],
};

fn precision(value: Val) -> &'static Precision {
    if value.ty().bits() == 32 { &SINGLE } else { &DOUBLE }
}

fn fma(ll: &Llvm, a: Val, b: Val, c: Val) -> Val {
    ll.apply("llvm.fma", &[a, b, c])
}

fn any(ll: &Llvm, condition: Val) -> Val {
    if condition.ty().lanes().is_some() { ll.apply("llvm.vector.reduce.or", &[condition]) } else { condition }
}

/// `space` is where the machine keeps constant tables.
pub(crate) fn sine(ll: &Llvm, x: Val, cosine: bool, space: u32) -> Val {
    let (ty, precision, size) = (x.ty(), precision(x), ll.apply("llvm.fabs", &[x]));
    let (quadrant, rest) = reduce_angle(ll, size, space);
    let quadrant = if cosine { ll.op_imm(LLVMAdd, quadrant, 1) } else { quadrant };
    let square = ll.op(LLVMFMul, rest, rest);
    let mul_add = |a, b, c| ll.apply("llvm.fmuladd", &[a, b, c]);
    let polynomial = |coefficients: &[f64]| {
        let terms = coefficients.iter().rev().map(|&coefficient| ty.float(coefficient));
        terms.reduce(|sum, term| mul_add(sum, square, term)).expect("a polynomial has a coefficient")
    };
    let sine = mul_add(ll.op(LLVMFMul, square, rest), polynomial(precision.sine), rest);
    let odd = ll.icmp_imm(Int::LLVMIntNE, ll.op_imm(LLVMAnd, quadrant, 1), 0);
    let value = ll.select(odd, mul_add(polynomial(precision.cosine), square, ty.float(1.0)), sine);
    let turned = ll.op_imm(LLVMShl, quadrant, u64::from(ty.bits()) - 2);
    let sign = if cosine { turned } else { ll.op(LLVMXor, turned, ll.to_bits(x)) };
    ll.bitcast(ll.op(LLVMXor, ll.to_bits(value), ll.op_imm(LLVMAnd, sign, 1 << (ty.bits() - 1))), ty)
}

/// Splits an angle ≥ 0 into q π/2 + r. Gives an integer whose two low bits are those of q, and r.
fn reduce_angle(ll: &Llvm, angle: Val, space: u32) -> (Val, Val) {
    let (ty, precision) = (angle.ty(), precision(angle));
    let offset = ty.float(1.5 * 2f64.powi(precision.mantissa_bits as i32));
    let holder = fma(ll, angle, ty.float(FRAC_2_PI), offset);
    let (quadrant, turns) = (ll.to_bits(holder), ll.op(LLVMFSub, holder, offset));
    let rest = precision.half_pi.iter().fold(angle, |rest, &part| fma(ll, turns, ty.float(-part), rest));
    let is_large = |angle: Val| ll.fcmp(Float::LLVMRealOGT, angle, angle.ty().float(precision.angle_limit));

    let (slow, after) = (ll.label(), ll.label());
    let before = ll.branch(any(ll, is_large(angle)), slow, after);
    ll.enter(slow);
    let (exact, end) = match ty.lanes() {
        None => (reduce_large_angle(ll, angle, space), ll.jump(after)),
        Some(lanes) => {
            let (lane, so_far) = (ll.phi(ll.i32(0), before), [quadrant, rest].map(|value| ll.phi(value, before)));
            let one = ll.extract_at(angle, lane);
            // A small angle would read outside the table.
            let exact =
                reduce_large_angle(ll, ll.select(is_large(one), one, one.ty().float(precision.angle_limit)), space);
            let next = [0, 1].map(|index| {
                let next = ll.select(is_large(one), ll.insert_at(so_far[index], exact[index], lane), so_far[index]);
                so_far[index].add_incoming(next, slow);
                next
            });
            let next_lane = ll.op_imm(LLVMAdd, lane, 1);
            lane.add_incoming(next_lane, slow);
            (next, ll.branch(ll.icmp_imm(Int::LLVMIntNE, next_lane, lanes.into()), slow, after))
        }
    };
    ll.enter(after);
    let merged = [quadrant, rest].map(|value| ll.phi(value, before));
    merged.iter().zip(exact).for_each(|(phi, value)| phi.add_incoming(value, end));
    (merged[0], merged[1])
}

/// Payne and Hanek's reduction of a scalar. The angle is an integer times a power of two, so only a window of 2/π
/// matters: the bits before it give whole turns, and those after it too little.
fn reduce_large_angle(ll: &Llvm, angle: Val, space: u32) -> [Val; 2] {
    let (precision, bits, double) = (precision(angle), ll.to_bits(angle), ll.f64());
    let (width, one) = (32 * precision.window_words, 1 << precision.mantissa_bits);
    let mantissa = ll.op_imm(LLVMOr, ll.op_imm(LLVMAnd, bits, one - 1), one);
    let exponent = ll.resize(ll.op_imm(LLVMLShr, bits, precision.mantissa_bits), 32, false);
    let start = TWO_OVER_PI_BITS + precision.bias + precision.mantissa_bits + 2 - u64::from(width);
    let start = ll.op(LLVMSub, ll.i32(start as u32), exponent);
    let first = ll.offset(ll.table("__two_over_pi", &TWO_OVER_PI, space), ll.op_imm(LLVMLShr, start, 5), 4);
    let words: Vec<Val> =
        (0..=precision.window_words).map(|index| ll.load(ll.int(32), ll.offset(first, ll.i32(index), 4), 4)).collect();
    let window = words.windows(2).zip(0..).fold(ll.int(width).zero(), |window, (pair, index)| {
        let word = ll.resize(ll.apply("llvm.fshr", &[pair[1], pair[0], start]), width, false);
        ll.op(LLVMOr, window, ll.op_imm(LLVMShl, word, 32 * index))
    });
    // Quarter turns in fixed point, with two bits before the point.
    let turns = ll.op(LLVMMul, window, ll.resize(mantissa, width, false));
    let top = ll.resize(ll.op_imm(LLVMLShr, turns, u64::from(width) - 3), angle.ty().bits(), false);
    let quadrant = ll.op_imm(LLVMLShr, ll.op_imm(LLVMAdd, top, 1), 1);
    let fraction = ll.op_imm(LLVMShl, turns, 2);
    // The fraction is signed, and is read in pieces of 48 bits, each exact as an `f64`.
    let piece = |index: u32| {
        let shifted = ll.op_imm(LLVMAShr, fraction, (width - 48 * (index + 1)).into());
        let bits = ll.resize(shifted, 64, true);
        let piece =
            ll.cast(LLVMSIToFP, if index == 0 { bits } else { ll.op_imm(LLVMAnd, bits, (1 << 48) - 1) }, double);
        ll.op(LLVMFMul, piece, double.float(2f64.powi(-48 * (index as i32 + 1))))
    };
    let (first, second, half_pi) = (piece(0), piece(1), double.float(FRAC_PI_2));
    let high = ll.op(LLVMFAdd, first, second);
    let rest = if angle.ty() == double {
        let low = ll.op(LLVMFAdd, ll.op(LLVMFAdd, ll.op(LLVMFSub, first, high), second), piece(2));
        fma(ll, high, half_pi, fma(ll, high, double.float(DOUBLE.half_pi[1]), ll.op(LLVMFMul, low, half_pi)))
    } else {
        ll.cast(LLVMFPTrunc, ll.op(LLVMFMul, high, half_pi), angle.ty())
    };
    // Infinity times zero is NaN.
    [quadrant, fma(ll, angle, angle.ty().zero(), rest)]
}

/// C's `fmod`, exactly: long division, nearly a mantissa's worth of bits in each step.
pub(crate) fn remainder(ll: &Llvm, x: Val, y: Val) -> Val {
    let (ty, precision) = (x.ty(), precision(x));
    let [dividend, divisor] = [x, y].map(|value| ll.apply("llvm.fabs", &[value]));
    let defined = ll.op(
        LLVMAnd,
        ll.fcmp(Float::LLVMRealOLT, dividend, ty.float(f64::INFINITY)),
        ll.fcmp(Float::LLVMRealOGT, divisor, ty.zero()),
    );
    let start = ll.select(defined, dividend, ty.float(f64::NAN));
    let (digits, fraction_mask) = (precision.mantissa_bits as i32, (1 << precision.mantissa_bits) - 1);
    let is_subnormal = |value| ll.fcmp(Float::LLVMRealOLT, value, ty.float(2f64.powi(1 - precision.bias as i32)));
    let normal = ll.select(is_subnormal(divisor), ll.op(LLVMFMul, divisor, ty.float(2f64.powi(digits))), divisor);
    let fraction = ll.op_imm(LLVMAnd, ll.to_bits(normal), fraction_mask);

    let (test, step, after) = (ll.label(), ll.label(), ll.label());
    let before = ll.jump(test);
    ll.enter(test);
    let rest = ll.phi(start, before);
    let unfinished = ll.fcmp(Float::LLVMRealOGE, rest, divisor);
    ll.branch(any(ll, unfinished), step, after);

    ll.enter(step);
    // The divisor times the power of two that leaves a quotient small enough to be exact.
    let level = ll.bitcast(ll.op(LLVMOr, ll.op_imm(LLVMAnd, ll.to_bits(rest), !fraction_mask), fraction), ty);
    let lowered = ll.op(LLVMFMul, level, ty.float(2f64.powi(1 - digits)));
    let multiple = ll.select(ll.fcmp(Float::LLVMRealOGT, lowered, divisor), lowered, divisor);
    let quotient = ll.apply("llvm.trunc", &[ll.op(LLVMFDiv, rest, multiple)]);
    let left = fma(ll, ll.fneg(quotient), multiple, rest);
    let left = ll.select(ll.fcmp(Float::LLVMRealOLT, left, ty.zero()), ll.op(LLVMFAdd, left, multiple), left);
    rest.add_incoming(ll.select(unfinished, left, rest), step);
    ll.jump(test);

    ll.enter(after);
    ll.apply("llvm.copysign", &[rest, x])
}

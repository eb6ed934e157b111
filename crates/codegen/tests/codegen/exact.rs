//! The ops whose every bit is specified, on every type.

use kernelc_ir::Scalar::*;
use kernelc_ir::float::{self, Format};
use kernelc_ir::*;

use crate::harness::*;

const INTS: [Scalar; 5] = [Bool, I8, I16, I32, I64];
const FLOATS: [Scalar; 9] = [F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz, F8E4M3B15, F16, BF16, F32, F64];

fn check(case: &Case, rows: &[Vec<u64>]) {
    use BinaryOp::*;
    let expected = case.run(&Machine::Reference, rows);
    let value = |bits| float::decode(case.result, bits);
    let either_zero = matches!(case.kind, OpKind::Binary(FMin | FMax | FMinNan | FMaxNan));
    let same = |got: u64, expected: u64| {
        got == expected
            || case.result.is_float()
                && (value(got).is_nan() && value(expected).is_nan() || either_zero && value(got) == value(expected))
    };
    for machine in machines() {
        for ((row, got), &expected) in rows.iter().zip(case.run(&machine, rows)).zip(&expected) {
            assert!(same(got, expected), "{case:?} of {row:x?} is {expected:x}, not {got:x}, on {machine}");
        }
    }
}

fn assemble_everywhere(cases: &[Case]) {
    let sm_89 = GpuTarget::for_card(89, 101_376).unwrap();
    for (target, widths) in [(GpuTarget::SM_80, [1, 2]), (sm_89, [1, 3]), (GpuTarget::SM_90, [1, 4])] {
        for cases in cases.chunks(40) {
            let ptx = assemble_cases(cases, &target, &widths);
            assert!(!ptx.contains("call"), "{cases:?} call a library");
        }
    }
}

#[test]
fn integer_ops() {
    use {BinaryOp::*, CompareOp::*, UnaryOp::*};
    let binary = [
        Add, Sub, Mul, MulHiS, MulHiU, DivS, DivU, RemS, RemU, FloorDiv, FloorMod, And, Or, Xor, Shl, ShrS, ShrU, MinS,
        MaxS, MinU, MaxU,
    ];
    let mut cases = Vec::new();
    for elem in INTS {
        cases.extend([Abs, LeadingZeros, Popcount, ReverseBits].map(|op| Case::new(OpKind::Unary(op), &[elem], elem)));
        cases.extend(binary.map(|op| Case::new(OpKind::Binary(op), &[elem; 2], elem)));
        cases.extend([Eq, Ne, LtS, LeS, LtU, LeU].map(|op| Case::new(OpKind::Compare(op), &[elem; 2], Bool)));
        cases.push(Case::new(OpKind::Select, &[Bool, elem, elem], elem));
    }
    cases.iter().for_each(|case| check(case, &rows(&case.operands, 200)));
    assemble_everywhere(&cases);
}

#[test]
fn float_ops() {
    use {BinaryOp::*, CompareOp::*, UnaryOp::*};
    let mut cases = Vec::new();
    for elem in [F8E4M3, F8E5M2, F8E5M2Fnuz, F16, BF16, F32, F64] {
        let unary = [FNeg, FAbs, Floor, Ceil, RoundZero, RoundEven, Sqrt];
        cases.extend(unary.map(|op| Case::new(OpKind::Unary(op), &[elem], elem)));
        let binary = [FAdd, FSub, FMul, FDiv, FRem, FMin, FMax, FMinNan, FMaxNan, CopySign];
        cases.extend(binary.map(|op| Case::new(OpKind::Binary(op), &[elem; 2], elem)));
        cases.extend([FEq, FNe, FLt, FLe].map(|op| Case::new(OpKind::Compare(op), &[elem; 2], Bool)));
        cases.extend([Case::new(OpKind::Fma, &[elem; 3], elem), Case::new(OpKind::Select, &[Bool, elem, elem], elem)]);
    }
    cases.iter().for_each(|case| check(case, &rows(&case.operands, 2000)));
    assemble_everywhere(&cases);
}

#[test]
fn scaling_by_powers_of_two() {
    let mut random = Random(2);
    for (elem, limit) in [(F32, 300.0), (F64, 2000.0)] {
        let row = |_| vec![random.bits() & elem.mask(), float::encode(elem, random.between(-limit, limit).round())];
        check(&Case::new(OpKind::Binary(BinaryOp::FScale), &[elem; 2], elem), &(0..5000).map(row).collect::<Vec<_>>());
    }
}

/// Every pattern of a narrow type. For a wide one, the values of the result's type, the ties between them, and the
/// neighbours of both.
fn conversion_inputs(from: Scalar, to: Scalar) -> Vec<Vec<u64>> {
    if from.bits() <= 16 {
        return (0..=from.mask()).map(|bits| vec![bits]).collect();
    }
    let mut random = Random(3);
    let marks: Vec<f64> = if to.is_float() {
        let (largest, sign) = (Format::of(to).largest(), Format::of(to).sign_bit());
        let patterns: Vec<u64> = match to.bits() {
            8 => (0..=largest).collect(),
            _ => (0..1000).map(|_| random.bits() % largest).chain([0, 1, largest]).collect(),
        };
        let value = |bits| float::decode(to, bits);
        let step = |bits: u64| value(bits.max(1) & !sign) - value(bits.max(1) - 1);
        patterns.into_iter().flat_map(|bits| [value(bits), value(bits) + step(bits) / 2.0]).collect()
    } else {
        (0..=64).flat_map(|power| [2f64.powi(power), 2f64.powi(power) - 1.0]).collect()
    };
    let bits = |mark: f64| if from.is_float() { float::encode(from, mark) } else { mark as i128 as u64 };
    let near = |bits: u64| [bits.wrapping_sub(1), bits, bits.wrapping_add(1)].map(|bits| vec![bits & from.mask()]);
    marks.into_iter().flat_map(|mark| [bits(mark), bits(-mark)]).flat_map(near).chain(rows(&[from], 1000)).collect()
}

fn check_casts(ops: &[CastOp]) {
    let mut cases = Vec::new();
    for &op in ops {
        for from in INTS.into_iter().chain(FLOATS) {
            let targets = INTS.into_iter().chain(FLOATS).filter(|&to| to != from && eval::cast_is_legal(op, from, to));
            cases.extend(targets.map(|to| Case::new(OpKind::Cast(op), &[from], to)));
        }
    }
    cases.iter().for_each(|case| check(case, &conversion_inputs(case.operands[0], case.result)));
    assemble_everywhere(&cases);
}

#[test]
fn casts_between_floats() {
    check_casts(&[CastOp::Float, CastOp::FloatTowardZero]);
}

#[test]
fn casts_with_integers() {
    use CastOp::*;
    check_casts(&[Trunc, Sext, Zext, FloatToSigned, FloatToUnsigned, SignedToFloat, UnsignedToFloat]);
}

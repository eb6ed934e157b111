//! The error bounds of docs/numerics.md, and the functions of libdevice.

use kernelc_ir::Scalar::*;
use kernelc_ir::float::{self, Format};
use kernelc_ir::*;

use crate::harness::*;

/// How many representable values apart. A wrong NaN, or a zero of the wrong sign, is infinitely far.
fn distance(elem: Scalar, got: u64, expected: u64) -> u64 {
    if !elem.is_float() {
        return if got == expected { 0 } else { u64::MAX };
    }
    match [got, expected].map(|bits| float::decode(elem, bits).is_nan()) {
        [true, true] => 0,
        [false, false] if (got ^ expected) & Format::of(elem).sign_bit() == 0 => got.abs_diff(expected),
        _ => u64::MAX,
    }
}

/// Edges, random bits, and random values in the ranges where functions change most.
fn inputs(operands: &[Scalar], count: usize) -> Vec<Vec<u64>> {
    let (mut rows, mut random) = (rows(operands, count), Random(4));
    for (low, high) in [(-1.0, 1.0), (0.5, 2.0), (-8.0, 8.0), (-110.0, 110.0), (-1100.0, 1100.0), (-2e5, 2e5)] {
        let mut value = |&elem: &Scalar| match random.between(low, high) {
            value if elem.is_float() => float::encode(elem, value),
            value => value as i64 as u64 & elem.mask(),
        };
        rows.extend((0..count).map(|_| operands.iter().map(&mut value).collect()));
    }
    rows
}

/// The failures of a case against a bound in ulps from the rounded true value.
fn failures(case: &Case, machines: &[Machine], rows: &[Vec<u64>], bound: u64) -> Vec<String> {
    let expected = case.run(&Machine::Reference, rows);
    let failure = |machine| {
        let results = case.run(machine, rows).into_iter().zip(&expected).zip(rows);
        let ((got, &expected), row) =
            results.max_by_key(|&((got, &expected), _)| distance(case.result, got, expected))?;
        let show = |elem: Scalar, bits| {
            if elem.is_float() { format!("{:e}", float::decode(elem, bits)) } else { format!("{bits:#x}") }
        };
        let row: Vec<String> = case.operands.iter().zip(row).map(|(&elem, &bits)| show(elem, bits)).collect();
        let (error, got, expected) =
            (distance(case.result, got, expected), show(case.result, got), show(case.result, expected));
        (error > bound)
            .then(|| format!("{:?} of {row:?} is {expected}, not {got} ({error} ulp), on {machine}", case.kind))
    };
    machines.iter().filter_map(failure).collect()
}

fn expect_none(failures: Vec<String>) {
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn elementary_functions() {
    use UnaryOp::*;
    let bounds = [(Exp, 1), (Exp2, 1), (Log, 1), (Log2, 2), (Sin, 2), (Cos, 2), (Tanh, 3), (Erf, 1), (Rsqrt, 1)];
    let (mut cases, mut found) = (Vec::new(), Vec::new());
    for (op, bound) in bounds {
        for elem in [F16, F32, F64] {
            let case = Case::new(OpKind::Unary(op), &[elem], elem);
            found.extend(failures(&case, &machines(), &inputs(&[elem], 5000), bound));
            cases.push(case);
        }
    }
    expect_none(found);
    assert!(!assemble_cases(&cases, &GpuTarget::SM_80, &[1, 2]).contains("call"));
}

#[test]
fn sines_of_angles_that_nearly_cancel() {
    let mut found = Vec::new();
    for elem in [F32, F64] {
        let multiples = (1..100_000).map(|turns| f64::from(turns) * std::f64::consts::FRAC_PI_2);
        let rows: Vec<_> =
            multiples.chain([16367173.0 * 2f64.powi(72)]).map(|angle| vec![float::encode(elem, angle)]).collect();
        for op in [UnaryOp::Sin, UnaryOp::Cos] {
            found.extend(failures(&Case::new(OpKind::Unary(op), &[elem], elem), &machines()[..1], &rows, 2));
        }
    }
    expect_none(found);
    // The f64 that is nearest to a multiple of π/2. The C library is 8 ulp off here, so it cannot be the reference.
    let hardest = vec![(6381956970095103.0 * 2f64.powi(797)).to_bits()];
    let cosine = Case::new(OpKind::Unary(UnaryOp::Cos), &[F64], F64).run(&machines()[0], &[hardest])[0];
    assert!(distance(F64, cosine, (-4.687165924254628e-19f64).to_bits()) <= 1);
}

/// `signature` has a letter for each argument and then the result: `f` and `d` for floats, `i` and `l` for integers.
fn libdevice(name: &str, signature: &str) -> Case {
    let scalar = |letter| [F32, F64, I32, I64]["fdil".find(letter).unwrap()];
    let types: Vec<Scalar> = signature.chars().map(scalar).collect();
    let (&result, operands) = types.split_last().unwrap();
    Case::new(OpKind::Libdevice { name: format!("__nv_{name}").into() }, operands, result)
}

/// Each name for `f64`, and with an `f` after it for `f32`.
fn both_widths(names: &str, signature: &str) -> Vec<Case> {
    let pair = |name| [libdevice(name, signature), libdevice(&format!("{name}f"), &signature.replace('d', "f"))];
    names.split_whitespace().flat_map(pair).collect()
}

fn each(names: &str, signature: &str) -> Vec<Case> {
    names.split_whitespace().map(|name| libdevice(name, signature)).collect()
}

fn in_every_mode(stems: &str, signature: &str) -> Vec<Case> {
    let modes = |stem| ["rn", "rz", "rd", "ru"].map(|mode| libdevice(&format!("{stem}_{mode}"), signature));
    stems.split_whitespace().flat_map(modes).collect()
}

fn check_groups(groups: &[(u64, Vec<Case>)], machines: &[Machine], count: usize) -> Vec<Case> {
    let check = |bound, case: &Case| failures(case, machines, &inputs(&case.operands, count), bound);
    expect_none(groups.iter().flat_map(|(bound, cases)| cases.iter().flat_map(|case| check(*bound, case))).collect());
    groups.iter().flat_map(|(_, cases)| cases.clone()).collect()
}

#[test]
fn libdevice_functions_of_our_own() {
    let groups = [
        (0, both_widths("fabs floor ceil trunc rint nearbyint round sqrt", "dd")),
        (0, both_widths("fmod fdim copysign", "ddd")),
        (0, both_widths("llrint llround", "dl")),
        (0, both_widths("ldexp scalbn", "did")),
        (1, both_widths("exp log1p", "dd")),
        (2, both_widths("expm1 log10", "dd")),
        (2, both_widths("pow", "ddd")),
        (2, both_widths("powi", "did")),
        (0, each("abs clz popc brev ffs", "ii")),
        (0, each("clzll popcll ffsll", "li")),
        (0, each("min umax mulhi umulhi mul24 umul24 hadd rhadd uhadd urhadd", "iii")),
        (0, each("sad usad byte_perm", "iiii")),
        (0, each("isnanf isinff finitef signbitf float_as_int", "fi")),
        (0, each("isnand isinfd isfinited signbitd double2loint double2hiint", "di")),
        (0, each("hiloint2double", "iid")),
        (0, each("saturatef frsqrt_rn", "ff")),
    ];
    let cases = check_groups(&groups, &machines(), 2000);
    assert!(!assemble_cases(&cases, &GpuTarget::SM_90, &[1]).contains("call"));
}

#[test]
fn single_precision_angles_on_a_cpu() {
    let groups = [
        (1, each("sinhf coshf asinhf acoshf atanhf", "ff")),
        (1, each("atan2f", "fff")),
        (2, each("atanf", "ff")),
        (3, each("asinf acosf", "ff")),
        (4, each("tanf", "ff")),
    ];
    check_groups(&groups, &cpu_machines(), 2000);
}

#[test]
fn libdevice_rounding_modes() {
    let signatures = [
        ("fadd fsub fmul fdiv", "fff"),
        ("dadd dsub dmul ddiv", "ddd"),
        ("frcp fsqrt", "ff"),
        ("drcp dsqrt", "dd"),
        ("fmaf", "ffff"),
        ("float2int float2uint", "fi"),
        ("double2ll double2ull", "dl"),
        ("int2float uint2float", "if"),
        ("ll2float ull2float", "lf"),
        ("ll2double ull2double", "ld"),
        ("double2float", "df"),
    ];
    let cases: Vec<Case> = signatures.iter().flat_map(|(stems, signature)| in_every_mode(stems, signature)).collect();
    // The interpreter works out the direction in f64, which it cannot where that overflows or underflows.
    let ordinary =
        |(&elem, &bits): (&Scalar, &u64)| elem != F64 || (1e-100..1e100).contains(&f64::from_bits(bits).abs());
    let check = |case: &Case| {
        let mut rows = inputs(&case.operands, 100);
        rows.retain(|row| case.operands.iter().zip(row).all(ordinary));
        failures(case, &cpu_machines(), &rows, 0)
    };
    expect_none(cases.iter().flat_map(check).collect());
    assert!(!assemble_cases(&cases, &GpuTarget::SM_90, &[1]).contains("call"));
}

#[test]
fn libdevice_functions_from_a_library() {
    let groups = [
        (4, both_widths("acos acosh asin asinh atan atanh cbrt cosh erfc exp10 logb sinh tan", "dd")),
        (4, both_widths("sinpi cospi rcbrt", "dd")),
        (16, both_widths("erfcx erfinv erfcinv normcdfinv", "dd")),
        (1, each("cyl_bessel_i0f cyl_bessel_i1f", "ff")),
        (4, each("normcdff", "ff")),
        (2, both_widths("atan2 hypot rhypot nextafter remainder", "ddd")),
        (4, both_widths("norm3d rnorm3d", "dddd")),
    ];
    let cases = check_groups(&groups, &cpu_machines()[1..3], 300);
    assemble_cases(&cases, &GpuTarget::SM_90, &[1]);
}

//! The C runtime computes what the JIT's launcher does, on random formulas.

use fastrand::Rng;
use kernelc_bundle::{Bundle, C_RUNTIME, Queue};
use kernelc_export::{Contents, Machine, Target};
use kernelc_ir::launch::Formula;
use kernelc_ir::{BinaryOp, CastOp, CompareOp, Scalar, UnaryOp};
use kernelc_runtime::call::{Call, Check, Param, Role};

const INTEGERS: [Scalar; 5] = [Scalar::Bool, Scalar::I8, Scalar::I16, Scalar::I32, Scalar::I64];
const PARAMS: [(&str, Scalar); 7] = [
    ("u1", Scalar::Bool),
    ("u8", Scalar::I8),
    ("u16", Scalar::I16),
    ("u32", Scalar::I32),
    ("u64", Scalar::I64),
    ("fp32", Scalar::F32),
    ("fp64", Scalar::F64),
];

struct Generator {
    rng: Rng,
    /// With this, formulas hold indices that run below it.
    indices: Option<u64>,
}

impl Generator {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn bits(&mut self, ty: Scalar) -> u64 {
        let edge = (1u64 << self.rng.u32(..ty.bits())).wrapping_add_signed(self.rng.i64(-1..2));
        let choices = [self.rng.u64(..20), self.rng.u64(..20), self.rng.i64(-9..0) as u64, edge, self.rng.u64(..)];
        let bits = self.pick(&choices);
        if ty == Scalar::F64 { (bits as i64 as f64 / 4.0).to_bits() } else { bits & ty.mask() }
    }

    fn cast(&mut self, op: CastOp, from: Scalar, to: Scalar, depth: u32) -> Formula {
        Formula::Cast { op, from, to, value: Box::new(self.formula(from, depth)) }
    }

    fn formula(&mut self, ty: Scalar, depth: u32) -> Formula {
        use {BinaryOp::*, CompareOp::*};
        let Some(depth) = depth.checked_sub(1).filter(|_| ty != Scalar::F32) else {
            return match (self.rng.u32(..3), self.indices) {
                (0, Some(count)) if ty.is_int() && ty != Scalar::Bool => {
                    Formula::Below(Box::new(Formula::Const(count)))
                }
                (1, _) => Formula::Const(self.bits(ty)),
                _ => Formula::Argument(PARAMS.iter().position(|param| param.1 == ty).unwrap() as u32),
            };
        };
        let (other, floats) = (self.pick(&INTEGERS), self.indices.is_none());
        let mut pair = |ty| Box::new([self.formula(ty, depth), self.formula(ty, depth)]);
        let (same, others) = (pair(ty), pair(other));
        match (self.rng.u32(..8), ty) {
            (0, _) => Formula::Select(Box::new([self.formula(Scalar::Bool, depth), same[0].clone(), same[1].clone()])),
            (1, Scalar::F64) => self.cast(CastOp::SignedToFloat, other, ty, depth),
            (2, Scalar::F64) => self.cast(CastOp::Float, Scalar::F32, ty, depth),
            (3 | 4, Scalar::F64) => {
                let op = self.pick(&[UnaryOp::Floor, UnaryOp::Ceil, UnaryOp::Log2, UnaryOp::FAbs]);
                Formula::Unary(op, Box::new(same[0].clone()))
            }
            (_, Scalar::F64) => Formula::Binary(self.pick(&[FAdd, FSub, FMul, FDiv, FMin, FMax]), ty, same),
            (1, Scalar::I64) if floats => self.cast(CastOp::FloatToSigned, Scalar::F64, ty, depth),
            (1, Scalar::Bool) if floats => {
                let sides = Box::new([self.formula(Scalar::F64, depth), self.formula(Scalar::F64, depth)]);
                Formula::Compare(self.pick(&[FEq, FNe, FLt, FLe]), Scalar::F64, sides)
            }
            (2, _) if other.bits() > ty.bits() => self.cast(CastOp::Trunc, other, ty, depth),
            (2, _) if other.bits() < ty.bits() => {
                let op = self.pick(&[CastOp::Sext, CastOp::Zext]);
                self.cast(op, other, ty, depth)
            }
            (3..7, Scalar::Bool) => Formula::Compare(self.pick(&[Eq, Ne, LtS, LeS, LtU, LeU]), other, others),
            _ => {
                let arithmetic = [Add, Sub, Mul, MulHiS, MulHiU, DivS, DivU, RemS, RemU, FloorDiv, FloorMod];
                let rest = [And, Or, Xor, Shl, ShrS, ShrU, MinS, MaxS, MinU, MaxU];
                Formula::Binary(self.pick(&[&arithmetic[..], &rest].concat()), ty, same)
            }
        }
    }
}

/// What the runtime makes of a condition: it launches no kernel, unless it refuses to.
fn holds_in_c(condition: Formula, bits: &[u64; 7]) -> bool {
    let param = |(name, scalar): (&str, _)| Param {
        name: name.into(),
        type_name: name.into(),
        scalar,
        role: Role::Given,
        tensor: None,
    };
    let checks = vec![Check { condition: (condition, "it is false".into()).into(), trace: Vec::new() }];
    let call = Call { name: "test".into(), params: PARAMS.map(param).into(), checks, steps: Vec::new() };
    let targets = [Machine::X86_64(1), Machine::AArch64].map(|machine| Target {
        name: String::new(),
        machine,
        steps: Vec::new(),
    });
    let contents = Contents { call, written: vec![false; 7], constants: Vec::new(), targets: targets.into() };
    let [a, b, c, d, e, f, g] = *bits;
    let arguments = (a != 0, b as u8, c as u16, d as u32, e, f32::from_bits(f as u32), f64::from_bits(g));
    // SAFETY: the bundle has no code.
    let launched =
        unsafe { Bundle::from_bytes(&contents.encode().unwrap()).unwrap().launch(None, arguments, Queue::Host) };
    launched.inspect_err(|error| assert_eq!(error.to_string(), "test: it is false")).is_ok()
}

#[test]
fn exact_formulas_have_the_same_values() {
    let mut generator = Generator { rng: Rng::with_seed(1), indices: None };
    for _ in 0..5000 {
        let (ty, depth) = (generator.pick(&INTEGERS), generator.rng.u32(1..4));
        let (formula, bits) = (generator.formula(ty, depth), PARAMS.map(|(_, ty)| generator.bits(ty)));
        let value = formula.evaluate(&bits, [0; 3]);
        let equals = |value| Formula::Compare(CompareOp::Eq, ty, Box::new([formula.clone(), Formula::Const(value)]));
        assert!(holds_in_c(equals(value), &bits) && !holds_in_c(equals(value ^ 1), &bits), "{formula:?} {bits:?}");
    }
}

/// The formula with a number for each index in it.
fn at_indices(formula: &Formula, next: &mut impl FnMut() -> u64) -> Formula {
    let mut chosen = formula.clone();
    let parts = match &mut chosen {
        Formula::Below(_) => return Formula::Const(next()),
        Formula::Binary(.., sides) | Formula::Compare(.., sides) => &mut sides[..],
        Formula::Select(parts) => &mut parts[..],
        Formula::Cast { value, .. } => std::slice::from_mut(&mut **value),
        _ => &mut [],
    };
    parts.iter_mut().for_each(|part| *part = at_indices(part, next));
    chosen
}

#[test]
fn guards_prove_as_much_and_only_what_is_true() {
    let (mut generator, mut proved) = (Generator { rng: Rng::with_seed(2), indices: None }, 0);
    for _ in 0..6000 {
        let (count, ty, depth) = (generator.rng.u64(2..128), generator.pick(&INTEGERS[1..]), generator.rng.u32(1..4));
        generator.indices = Some(count);
        let (formula, bits) = (generator.formula(ty, depth), PARAMS.map(|(_, ty)| generator.bits(ty)));
        let mut index = || [0, count - 1, generator.rng.u64(..count)][generator.rng.usize(..3)];
        let seen: Vec<_> =
            (0..12).map(|_| ty.signed(at_indices(&formula, &mut index).evaluate(&bits, [0; 3]))).collect();
        let (low, high) = (*seen.iter().min().unwrap(), *seen.iter().max().unwrap());
        let always = |op, below: bool, limit: i64| {
            let (value, limit) = (formula.clone(), Formula::Const(limit as u64 & ty.mask()));
            Formula::Always(Box::new(Formula::Compare(
                op,
                ty,
                Box::new(if below { [value, limit] } else { [limit, value] }),
            )))
        };
        for (below, limit) in [(true, high), (false, low)] {
            assert!(!holds_in_c(always(CompareOp::LtS, below, limit), &bits), "{formula:?} {bits:?}");
            let bound = always(CompareOp::LeS, below, limit);
            if bound.evaluate(&bits, [0; 3]) == 1 {
                assert!(holds_in_c(bound, &bits), "{formula:?} {bits:?}");
                proved += u32::from(low != high);
            }
        }
    }
    assert!(proved > 300, "{proved}");
}

/// The members of the enum that `opening` starts, in lower case and without underscores.
fn members(source: &str, opening: &str) -> Vec<String> {
    let body = source.split_once(opening).unwrap().1.split_once('}').unwrap().0;
    let lines = body.lines().filter(|line| !line.trim_start().starts_with("/*"));
    let names = lines.flat_map(|line| line.split(',')).map(|name| name.trim().trim_start_matches("OP_"));
    names.filter(|name| !["", "COUNT"].contains(name)).map(|name| name.replace('_', "").to_lowercase()).collect()
}

#[test]
fn the_writer_and_the_reader_number_ops_as_version_1_did() {
    let written = members(include_str!("../src/program.rs"), "enum Op {");
    assert_eq!(written, members(C_RUNTIME[1].1, "/* clang-format off */\nenum {"));
    let first = "const argument grid below always require trunc sext zext fromsigned tosigned fromf32 floor ceil log2 \
        fabs add sub mul mulhis mulhiu divs divu rems remu floordiv floormod and or xor shl shrs shru mins maxs minu \
        maxu eq ne lts les ltu leu fadd fsub fmul fdiv fmin fmax feq fne flt fle select";
    assert!(written.join(" ").starts_with(first), "a new op goes last");
}

//! Arithmetic and conversions whose names end in a rounding mode, such as `fadd_rd` and `float2int_ru`.

use kernelc_ir::{CastOp, Scalar, eval, float};

use super::Evaluate;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Nearest,
    Zero,
    Up,
    Down,
}

/// The nearest f64 to an exact value, and something with the sign of what that leaves out.
type Inexact = (f64, f64);

pub fn find(name: &str, types: &[Scalar], to: Scalar) -> Option<Evaluate> {
    let (stem, mode) = match name.rsplit_once('_') {
        Some((stem, "rn")) => (stem, Mode::Nearest),
        Some((stem, "rz")) => (stem, Mode::Zero),
        Some((stem, "ru")) => (stem, Mode::Up),
        Some((stem, "rd")) => (stem, Mode::Down),
        None if matches!(name, "fma" | "fmaf") => (name, Mode::Nearest),
        _ => return None,
    };
    let from = types[0];
    if let (Some((source, target)), 1) = (stem.split_once('2'), types.len()) {
        return conversion(
            from,
            source.starts_with('u'),
            if target == "half" { Scalar::F16 } else { to },
            target,
            mode,
        );
    }
    let compute: fn([f64; 4]) -> Inexact = match (stem, types.len()) {
        ("fadd" | "dadd", 2) => |[a, b, ..]| sum(a, b),
        ("fsub" | "dsub", 2) => |[a, b, ..]| sum(a, -b),
        ("fmul" | "dmul", 2) => |[a, b, ..]| product(a, b),
        ("fdiv" | "ddiv", 2) => |[a, b, ..]| quotient(a, b),
        ("frcp" | "drcp", 1) => |[a, ..]| quotient(1.0, a),
        ("fsqrt" | "dsqrt", 1) => |[a, ..]| (a.sqrt(), a.sqrt().mul_add(-a.sqrt(), a)),
        ("fma" | "fmaf" | "fmaf_ieee", 3) => |[a, b, c, _]| {
            let (nearest, (high, low)) = (a.mul_add(b, c), product(a, b));
            let (total, lost) = sum(high, c);
            (nearest, (total - nearest) + lost + low)
        },
        _ => return None,
    };
    let alike = matches!(to, Scalar::F32 | Scalar::F64) && types.iter().all(|&ty| ty == to);
    let adds = stem.ends_with("add") || stem.ends_with("sub");
    let fuses = types.len() == 3;
    let evaluate = move |bits: [u64; 4]| {
        let [a, b, c, d] = bits.map(|x| float::decode(to, x));
        let inexact = match mode {
            // Rounding down, a sum that cancels is -0: the negation of the sum of the negated terms.
            Mode::Down if (adds || fuses) && compute([a, b, c, d]) == (0.0, 0.0) => {
                (-compute([-a, if fuses { b } else { -b }, -c, d]).0, 0.0)
            }
            _ => compute([a, b, c, d]),
        };
        round(to, inexact, mode)
    };
    alike.then(|| -> Evaluate { Box::new(evaluate) })
}

fn conversion(from: Scalar, unsigned: bool, to: Scalar, target: &str, mode: Mode) -> Option<Evaluate> {
    match (from.is_float(), to.is_float()) {
        (true, true) if mode == Mode::Nearest => Some(Box::new(move |[a, ..]| eval::cast(CastOp::Float, from, to, a))),
        (true, true) => Some(Box::new(move |[a, ..]| round(to, (float::decode(from, a), 0.0), mode))),
        (true, false) => {
            let cast = if target.starts_with('u') { CastOp::FloatToUnsigned } else { CastOp::FloatToSigned };
            let whole = match mode {
                Mode::Nearest => f64::round_ties_even,
                Mode::Zero => f64::trunc,
                Mode::Up => f64::ceil,
                Mode::Down => f64::floor,
            };
            Some(Box::new(move |[a, ..]| eval::cast(cast, Scalar::F64, to, whole(float::decode(from, a)).to_bits())))
        }
        (false, true) => Some(Box::new(move |[a, ..]| {
            let exact = if unsigned { i128::from(a) } else { from.signed(a).into() };
            round(to, (exact as f64, (exact - exact as f64 as i128) as f64), mode)
        })),
        (false, false) => None,
    }
}

fn sum(a: f64, b: f64) -> Inexact {
    let total = a + b;
    let b_part = total - a;
    (total, (a - (total - b_part)) + (b - b_part))
}

fn product(a: f64, b: f64) -> Inexact {
    (a * b, a.mul_add(b, -(a * b)))
}

fn quotient(a: f64, b: f64) -> Inexact {
    (a / b, (a / b).mul_add(-b, a) * b.signum())
}

fn round(ty: Scalar, (mut value, rest): Inexact, mode: Mode) -> u64 {
    // Rounding to odd first keeps the second rounding from seeing a false tie.
    if ty != Scalar::F64 && value.is_finite() && value.to_bits() & 1 == 0 && rest.abs() > 0.0 {
        value = if rest > 0.0 { value.next_up() } else { value.next_down() };
    }
    let bits = float::encode(ty, value);
    let rounded = float::decode(ty, bits);
    let missing = if rounded == value { rest } else { value - rounded };
    let outward = if rounded.is_sign_negative() { -missing } else { missing };
    let wants_outward = match mode {
        Mode::Nearest => return bits,
        Mode::Zero => false,
        Mode::Up => rounded.is_sign_positive(),
        Mode::Down => rounded.is_sign_negative(),
    };
    match wants_outward {
        true if outward > 0.0 => bits + 1,
        false if outward < 0.0 && rounded != 0.0 => bits - 1,
        _ => bits,
    }
}

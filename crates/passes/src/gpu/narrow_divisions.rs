//! Divides tiles of indices by run-time sizes as unsigned 32-bit numbers, under guards that the launcher checks.
//!
//! Signs make a division longer, and 64 bits far longer. Kernels that take a flat index apart pay that several times
//! for each element.
//!
//! Legal where: the divisor is one scalar, and both sides are functions of arguments, program ids, loop indices and
//! coordinates alone. The guards keep the dividend from 0, and the divisor from 1, up to `i32::MAX`. A side that
//! subtracts is left alone, because its guard would often fail.

use kernelc_ir::launch::Formula;
use kernelc_ir::{BinaryOp, Function, OpKind, Scalar, Value, Values, rewrite_ops};
use rustc_hash::FxHashSet;

use crate::analysis::formulas::Formulas;
use crate::flow::Nesting;
use crate::optimize;

/// The function with its guards, unless it has no such division.
pub(super) fn narrow_divisions(f: &Function) -> Option<Function> {
    let operands_of = |op| {
        let data: &kernelc_ir::OpData = &f[op];
        let (&OpKind::Binary(kind), &[dividend, divisor]) = (&data.kind, &data.operands[..]) else { return None };
        let (ty, unsigned) = (f.ty(dividend), kind.unsigned_division()?);
        let is_costly = ty.elem == Scalar::I64 || ty.elem == Scalar::I32 && kind != unsigned;
        let divisor = f.uniform(divisor).filter(|&divisor| f.constant(divisor).is_none())?;
        (is_costly && f.uniform(dividend).is_none()).then_some((unsigned, dividend, divisor))
    };
    f.ops_within(f.body).into_iter().find_map(operands_of)?;

    let (nesting, mut guards, mut narrowed) = (Nesting::of(f), Vec::new(), FxHashSet::<Value>::default());
    let guard = |value: Value, least: i64| {
        let formula = Formulas::bounding(f, &nesting).value(value).filter(|it| only_grows(it, f.elem(value)))?;
        Some(formula.always_within(f.elem(value), least, i32::MAX.into()))
    };
    let mut result = rewrite_ops(f, |b, op, operands| {
        let (unsigned, dividend, divisor) = operands_of(op)?;
        let on_dividend = if narrowed.contains(&dividend) { None } else { Some(guard(dividend, 0)?) };
        for guard in on_dividend.into_iter().chain([guard(divisor, 1)?]) {
            if !guards.contains(&guard) {
                guards.push(guard);
            }
        }
        narrowed.insert(f[op].results[0]);
        let [left, right] = [0, 1].map(|side| b.resize(operands[side], Scalar::I32, true));
        let small = b.binary(unsigned, left, right);
        Some(Values::from_slice(&[b.resize(small, f.elem(dividend), true)]))
    });
    (!narrowed.is_empty()).then_some(())?;
    result.needs.guards.append(&mut guards);
    Some(optimize(&result))
}

/// Whether only a negative argument or an overflow could make this integer negative.
fn only_grows(formula: &Formula, ty: Scalar) -> bool {
    match formula {
        Formula::Const(bits) => ty.signed(*bits) >= 0,
        Formula::Argument(_) | Formula::Grid(_) | Formula::Below(_) => true,
        Formula::Binary(BinaryOp::Sub, ..) | Formula::Unary(..) | Formula::Compare(..) | Formula::Always(_) => false,
        Formula::Binary(_, ty, sides) => sides.iter().all(|side| only_grows(side, *ty)),
        Formula::Cast { from, value, .. } => only_grows(value, *from),
        Formula::Select(parts) => parts[1..].iter().all(|part| only_grows(part, ty)),
    }
}

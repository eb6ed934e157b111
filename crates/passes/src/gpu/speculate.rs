//! Simplifies `%` and `//` in addresses, under guards that the launcher checks.
//!
//! `(start + arange) % n` counts up in aligned runs only if nothing in it is negative and `n` is not zero, and it is
//! `start % n + arange` if whole tiles also fit in `n`. Those hold in practice but depend on the arguments.
//!
//! Legal where: the dividend counts up in aligned runs, the divisor is one scalar, and both are functions of
//! arguments, program ids, loop indices and coordinates alone.

use kernelc_ir::launch::Formula;
use kernelc_ir::{BinaryOp, Builder, Function, HintKind, Op, OpKind, Shape, Value, Values, rewrite_ops};

use crate::analysis::formulas::Formulas;
use crate::analysis::{Analysis, Step};
use crate::flow::Nesting;
use crate::optimize;

/// The function with its guards, unless there is nothing to gain.
pub(super) fn speculate(f: &Function, for_tensor_maps: bool) -> Option<Function> {
    use BinaryOp::*;
    let divides = |op: Op| {
        matches!(f[op].kind, OpKind::Binary(DivS | RemS | DivU | RemU | FloorDiv | FloorMod))
            && !f.ty(f[op].results[0]).is_scalar()
    };
    if !f.ops_within(f.body).into_iter().any(divides) {
        return None;
    }
    let (analysis, nesting, mut guards) = (Analysis::of(f), Nesting::of(f), Vec::new());
    let mut result = rewrite_ops(f, |b, op, operands| {
        let (&OpKind::Binary(kind), &[dividend, divisor]) = (&f[op].kind, &f[op].operands[..]) else { return None };
        let (ty, scalar) = (f.ty(dividend), f.uniform(divisor).filter(|_| divides(op))?);
        let counting = analysis.facts(dividend).axes.iter().any(|axis| axis.aligned_run() > 1);
        if !counting || analysis.facts(divisor).divisor == 1 || ty.elem.bits() < 32 {
            return None;
        }
        let mut needed = Vec::new();
        for (value, least) in [(dividend, 0), (scalar, 1)] {
            if analysis.range(value).low < least {
                let formula = Formulas::bounding(f, &nesting).value(value)?;
                needed.push(formula.always_within(ty.elem, least, (ty.elem.mask() >> 1) as i64));
            }
        }
        guards.append(&mut needed);

        let remainder = matches!(kind, RemS | RemU | FloorMod);
        let divisor_copy = b.uniform(operands[1])?;
        let result = if let Some(whole) =
            whole_tiles(f, &analysis, &nesting, dividend, scalar).filter(|_| remainder && for_tensor_maps)
            && let Some(corner) = corner(b, operands[0])
        {
            guards.push(whole);
            let wrapped = b.binary(RemU, corner, divisor_copy);
            let wrapped = multiple_of(b, wrapped, ty.shape[0]);
            let (wrapped, iota) = (b.splat(wrapped, ty.shape), b.iota(ty.shape[0]));
            let iota = b.resize(iota, ty.elem, true);
            b.add(wrapped, iota)
        } else {
            // The maximum changes nothing, but shows the analysis that the divisor is not zero.
            let least = analysis.facts(divisor).divisor;
            let positive = b.binary_imm(MaxS, operands[1], least.into());
            b.binary(if remainder { RemU } else { DivU }, operands[0], positive)
        };
        Some(Values::from_slice(&[result]))
    });
    result.needs.guards.append(&mut guards);
    Some(optimize(&result))
}

/// The guard under which no rank-1 tile `dividend` reaches across a multiple of `divisor`.
fn whole_tiles(
    f: &Function,
    analysis: &Analysis,
    nesting: &Nesting,
    dividend: Value,
    divisor: Value,
) -> Option<Formula> {
    let (&[extent], ty) = (&*f.shape(dividend), f.elem(dividend)) else { return None };
    let aligned = analysis.step(dividend, 0) == Step::Const(1) && analysis.facts(dividend).axes[0].start >= extent;
    let divisor = Formulas::exact(f, nesting).value(divisor).filter(|_| aligned && extent.is_power_of_two())?;
    let rest = Formula::binary(BinaryOp::And, ty, divisor, Formula::Const(u64::from(extent) - 1));
    Some(rest.always_within(ty, 0, 0))
}

/// The scalar `start` of `start + arange`.
fn corner(b: &Builder, tile: Value) -> Option<Value> {
    let sum = b.producer(tile).filter(|op| op.kind == OpKind::Binary(BinaryOp::Add))?;
    let is_iota = |mut value: Value| {
        while let Some(cast) = b.producer(value).filter(|op| matches!(op.kind, OpKind::Cast(_))) {
            value = cast.operands[0];
        }
        b.producer(value).is_some_and(|op| op.kind == OpKind::Iota)
    };
    (0..2).find_map(|side| b.uniform(sum.operands[side]).filter(|_| is_iota(sum.operands[1 - side])))
}

fn multiple_of(b: &mut Builder, scalar: Value, divisor: u32) -> Value {
    b.op(OpKind::Hint { kind: HintKind::MultipleOf, values: Shape::new(&[divisor]) }, &[scalar], b.ty(scalar))
}

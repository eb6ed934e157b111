//! Simplifies `%` and `//` in addresses, under guards that the launcher checks.
//!
//! `(start + arange) % n` counts up in aligned runs only if nothing in it is negative and `n` is not zero, and it is
//! `start % n + arange` if whole tiles also fit in `n`. Those hold in practice but depend on the arguments. With
//! whole tiles, an index that is clamped by `where` and promised to be contiguous is taken at its word too.
//!
//! Legal where: the dividend counts up in aligned runs, the divisor is one scalar, and both are functions of
//! arguments, program ids, loop indices and coordinates alone.

use kernelc_ir::launch::Formula;
use kernelc_ir::{BinaryOp, Builder, CompareOp, Function, HintKind, Op, OpKind, Type, Value, Values, rewrite_ops};

use super::views::View;
use crate::analysis::formulas::Formulas;
use crate::analysis::{Analysis, Step};
use crate::dead_code::Liveness;
use crate::flow::Nesting;
use crate::optimize;

/// The function with its guards, unless there is nothing to gain.
pub(super) fn speculate(f: &Function, for_tensor_maps: bool) -> Option<Function> {
    use BinaryOp::*;
    let divides = |op: Op| {
        matches!(f[op].kind, OpKind::Binary(kind) if kind.unsigned_division().is_some())
            && !f.ty(f[op].results[0]).is_scalar()
    };
    let is_promise = |op: Op| matches!(f[op].kind, OpKind::Hint { kind: HintKind::Contiguous, values } if values == f.shape(f[op].results[0]));
    if !f.ops_within(f.body).into_iter().any(|op| divides(op) || for_tensor_maps && is_promise(op)) {
        return None;
    }
    let (analysis, nesting, mut guards) = (Analysis::of(f), Nesting::of(f), Vec::new());
    let addresses_operands =
        Liveness::of(f, &nesting, [], if for_tensor_maps { operand_pointers(f) } else { Vec::new() });
    let mut result = rewrite_ops(f, |b, op, operands| {
        if is_promise(op) && addresses_operands.ops.contains(op) {
            let (index, limit) = clamped_index(f, f[op].results[0])?;
            let whole = whole_tiles(f, &analysis, &nesting, index, limit)?;
            let (index, limit) = clamped_index(b, operands[0])?;
            let (first, zero) = (corner(b, index)?, b.int(b.ty(limit), 0));
            guards.push(whole);
            let inside = b.compare(CompareOp::LtS, first, limit);
            let first = b.select(inside, first, zero);
            return Some(Values::from_slice(&[counting_from(b, first, f.ty(f[op].results[0]))]));
        }
        let (&OpKind::Binary(kind), &[dividend, divisor]) = (&f[op].kind, &f[op].operands[..]) else { return None };
        let (ty, scalar) = (f.ty(dividend), f.uniform(divisor).filter(|_| divides(op))?);
        let counting = analysis.facts(dividend).axes.iter().any(|axis| axis.aligned_run() > 1);
        let unsigned = kind.unsigned_division()?;
        let lifts = unsigned == RemU && addresses_operands.ops.contains(op);
        let whole = lifts.then(|| whole_tiles(f, &analysis, &nesting, dividend, scalar)).flatten();
        if !counting || analysis.facts(divisor).divisor == 1 && whole.is_none() || ty.elem.bits() < 32 {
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

        let divisor_copy = b.uniform(operands[1])?;
        let result = if let Some((whole, corner)) = whole.zip(corner(b, operands[0])) {
            guards.push(whole);
            let wrapped = b.binary(RemU, corner, divisor_copy);
            counting_from(b, wrapped, ty)
        } else {
            // The maximum changes nothing, but shows the analysis that the divisor is not zero.
            let least = analysis.facts(divisor).divisor;
            let positive = b.binary_imm(MaxS, operands[1], least.into());
            b.binary(unsigned, operands[0], positive)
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

/// `first + arange`, where `first` is a multiple of the tile's extent.
fn counting_from(b: &mut Builder, first: Value, ty: Type) -> Value {
    let first = b.op(OpKind::Hint { kind: HintKind::MultipleOf, values: ty.shape }, &[first], b.ty(first));
    let (first, iota) = (b.splat(first, ty.shape), b.iota(ty.shape[0]));
    let iota = b.resize(iota, ty.elem, true);
    b.add(first, iota)
}

/// The index and the scalar limit of `where(index < limit, index, 0)`, under any hints.
fn clamped_index(f: &Function, mut value: Value) -> Option<(Value, Value)> {
    while let Some(hint) = f.producer(value).filter(|op| matches!(op.kind, OpKind::Hint { .. })) {
        value = hint.operands[0];
    }
    let select = f.producer(value).filter(|op| op.kind == OpKind::Select && f.constant(op.operands[2]) == Some(0))?;
    let test = f.producer(select.operands[0]).filter(|op| op.kind == OpKind::Compare(CompareOp::LtS))?;
    (test.operands[0] == select.operands[1]).then_some((test.operands[0], f.uniform(test.operands[1])?))
}

/// The pointers of the loads that dots take as they are.
fn operand_pointers(f: &Function) -> Vec<Value> {
    let dots = f.ops_within(f.body).into_iter().filter(|&op| matches!(f[op].kind, OpKind::Dot { .. }));
    let sources =
        dots.flat_map(|dot| &f[dot].operands[..2]).filter_map(|&operand| f.producer(View::of(f, operand).source));
    sources.filter(|load| matches!(load.kind, OpKind::Load(_))).map(|load| load.operands[0]).collect()
}

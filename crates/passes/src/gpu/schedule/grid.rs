//! Decides in which order, and on which blocks, a grid's programs run.
//!
//! Legal where programs cannot wait for each other: the kernel has no `while` loop, no volatile access, no atomic
//! whose result it uses and no opaque side effect. Messages name the program, so it has none of those either.

use kernelc_ir::{BinaryOp, Effect, Function, Op, OpKind, Value};

use super::{Context, Schedule, TensorCopy};
use crate::analysis::formulas::Formulas;

/// Bounds the search for how a count depends on the program.
const MAX_DEPTH: u32 = 24;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::gpu) enum GridOrder {
    /// One block for each program.
    #[default]
    AsLaunched,
    /// As many blocks as fit on the GPU at once take the programs in turn, so that the producer loads for the next
    /// program while the consumers store for this one. It pays where all programs do the same work. Blocks that
    /// are `paired` run neighbouring programs in step, and share the tiles that both want.
    Persistent { paired: bool },
    /// Programs do more work the further they are along `axis`, or with `rising` false the less. The longest start
    /// first, so that the GPU does not end on them.
    LongestFirst { axis: usize, rising: bool },
    /// As `Persistent`, but each warp of a block takes programs by itself.
    InWarps,
}

pub(in crate::gpu) fn programs_are_independent(f: &Function) -> bool {
    let uses = f.use_counts();
    f.ops_within(f.body).into_iter().all(|op| match f[op].kind {
        OpKind::Store(access) => !access.volatile,
        OpKind::Atomic { .. } => uses[f[op].results[0]] == 0,
        OpKind::Assume | OpKind::Barrier => true,
        ref kind => kind.effect() != Effect::Write,
    })
}

/// Whether the producer's loops and branches are the same in every program.
pub(super) fn has_even_work(Context { f, nesting, .. }: Context, schedule: &Schedule) -> bool {
    let is_fixed = |op: Op| Formulas::exact(f, nesting).value(f[op].operands[0]).is_some();
    let mut blocks = schedule.roles.iter().flat_map(|roles| &roles.loads).map(|&load| nesting.home(f, load)).peekable();
    blocks.peek().is_some() && blocks.all(|block| nesting.enclosing(block).all(is_fixed))
}

/// Whether a loop loads a tile that neighbouring programs may share, and one whose rows straddle cache lines. Without
/// the second the cache keeps up, and running in step costs more than sharing saves.
pub(super) fn is_worth_pairing(Context { f, analysis, .. }: Context, schedule: &Schedule) -> bool {
    let looped = || {
        schedule
            .staged
            .iter()
            .filter(|(_, staged)| staged.slots > 1)
            .filter_map(|(&load, staged)| Some((load, staged.axis, &staged.produced.as_ref()?.1)))
    };
    let moves_with_x = |value: Value| f.producer(value).is_some_and(|op| op.kind == OpKind::ProgramId(0));
    let may_share =
        |copy: &TensorCopy| copy.halves().is_some() && !copy.corner.scalars(f).into_iter().any(moves_with_x);
    let straddles = |load: Value, axis: usize, copy: &TensorCopy| {
        let pointers = f.producer(load).expect("a load gives it").operands[0];
        analysis.facts(pointers).axes[axis].start < copy.map.tile[0] * copy.map.element_bytes
    };
    looped().any(|(_, _, copy)| may_share(copy)) && looped().any(|(load, axis, copy)| straddles(load, axis, copy))
}

/// The order that the first loop of dots with an uneven count suggests.
pub(super) fn longest_first(Context { f, nesting, dots, .. }: Context) -> Option<GridOrder> {
    let dots = f.ops_within(f.body).into_iter().filter(|op| dots.contains_key(op));
    let loops = dots.flat_map(|dot| nesting.enclosing(nesting.block_of(dot)));
    loops.filter(|&op| matches!(f[op].kind, OpKind::For(_))).find_map(|op| {
        let along = |axis: usize| Some((axis, trend(f, f[op].operands[0], axis, MAX_DEPTH).filter(|&sign| sign != 0)?));
        (0..3).find_map(along).map(|(axis, sign)| GridOrder::LongestFirst { axis, rising: sign > 0 })
    })
}

/// A guess at whether `value` rises (1), falls (-1) or stays (0) along a grid axis. A wrong one costs only time.
fn trend(f: &Function, value: Value, axis: usize, depth: u32) -> Option<i64> {
    use BinaryOp::*;
    let Some(op) = f.producer(value) else { return Some(0) };
    let of = |index: usize| trend(f, op.operands[index], axis, depth.checked_sub(op.operands.len() as u32)?);
    let agree = |first: i64, second: i64| (first * second >= 0).then_some((first + second).signum());
    match op.kind {
        OpKind::ProgramId(own) => Some((usize::from(own) == axis).into()),
        OpKind::Binary(Add | MinS | MaxS | MinU | MaxU) => agree(of(0)?, of(1)?),
        OpKind::Binary(Sub) => agree(of(0)?, -of(1)?),
        OpKind::Binary(Mul) => Some(agree(of(0)?, of(1)?)? * f.signed_constant(op.operands[1]).map_or(1, i64::signum)),
        OpKind::Binary(DivS | DivU | FloorDiv | Shl | ShrS | ShrU) => of(0).filter(|_| of(1) == Some(0)),
        OpKind::Cast(_) | OpKind::Hint { .. } => of(0),
        OpKind::Select => of(1),
        OpKind::Binary(_) => (of(0)? == 0 && of(1)? == 0).then_some(0),
        _ => Some(0),
    }
}

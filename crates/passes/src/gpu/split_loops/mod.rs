//! Splits a loop's iterations among copies of it, in each of which some tests are decided: whether this is the first
//! iteration, and [whether the masks are all true](masks). A loop of a few known iterations gets a copy for each, so that
//! their loads can start together.
//!
//! Legal for any counted loop, since the iterations keep their order. It pays in short
//! innermost loops without a depth of their own, in kernels without dots, whose masks TMA and `cp.async` take for free.

mod masks;

use kernelc_ir::{
    BinaryOp, Builder, CompareOp, Function, Interval, LoopHints, Op, OpKind, Rewrite, Rewriter, Value, Values,
};
use rustc_hash::{FxHashMap, FxHashSet};

use self::masks::Masks;
use crate::analysis::Analysis;
use crate::flow::{Nesting, is_loop};
use crate::uniform::carry_scalars;

/// A longer body gains little, and would take twice as long to compile.
const MOST_OPS: usize = 400;
/// As many as a split makes copies, and one more.
const FEW_ITERATIONS: u64 = 4;
/// For the copies that seldom repeat.
const BRIEF: OpKind = OpKind::For(LoopHints { stages: Some(1), unroll: Some(1) });

/// The function with such loops split, if it has any.
pub(super) fn split_loops(f: &Function) -> Option<Function> {
    let peeled = split(f, |found| found.first_tests().map(Plan::First));
    let unmasked = split(peeled.as_ref().unwrap_or(f), |found| found.masks().map(Plan::Masks));
    // A count that only masks kept from being uniform now is.
    unmasked.map(|f| carry_scalars(&f).unwrap_or(f)).or(peeled)
}

fn split(f: &Function, plan: fn(&Loop) -> Option<Plan>) -> Option<Function> {
    let loops: Vec<Op> = f.ops_within(f.body).into_iter().filter(|&op| is_short(f, op)).collect();
    if loops.is_empty() {
        return None;
    }
    let (analysis, nesting) = (&Analysis::of(f), &Nesting::of(f));
    let loops = loops.into_iter().map(|around| Loop { f, analysis, nesting, around });
    let repeating = loops.filter(|found| analysis.range(found.index()).as_point().is_none());
    let planned = |found: Loop| {
        let (plan, count) = (plan(&found)?, f.constant(f[found.around].operands[0]));
        let is_free = f[found.around].kind == OpKind::For(LoopHints::default());
        Some((found.around, count.filter(|&count| is_free && count <= FEW_ITERATIONS).map_or(plan, Plan::Each)))
    };
    let plans: FxHashMap<Op, Plan> = repeating.filter_map(planned).collect();
    if plans.is_empty() {
        return None;
    }
    let mut pass = Splitter { rewriter: Rewriter::new(f), analysis, plans: &plans, decided: None };
    pass.rewrite_body();
    let mut split = pass.rewriter.builder.finish();
    crate::eliminate_dead_code(&mut split);
    Some(split)
}

fn is_short(f: &Function, op: Op) -> bool {
    matches!(f[op].kind, OpKind::For(LoopHints { stages: None, .. })) && {
        let inner = f.ops_within(f[op].regions[0]);
        inner.len() <= MOST_OPS && !inner.iter().any(|&op| is_loop(&f[op].kind))
    }
}

enum Plan {
    /// With the ops that are true in the first iteration alone.
    First(FxHashSet<Op>),
    Masks(Masks),
    /// With the number of iterations.
    Each(u64),
}

struct Loop<'a> {
    f: &'a Function,
    analysis: &'a Analysis,
    nesting: &'a Nesting,
    around: Op,
}

impl Loop<'_> {
    fn index(&self) -> Value {
        self.f[self.f[self.around].regions[0]].params[0]
    }

    /// The comparisons with zero of the index, or of a multiple of it that does not wrap, if a branch takes one.
    fn first_tests(&self) -> Option<FxHashSet<Op>> {
        let (f, index) = (self.f, self.index());
        let is_multiple = |value: Value| {
            let product =
                f.producer(value).filter(|op| op.kind == OpKind::Binary(BinaryOp::Mul) && op.operands[0] == index);
            let factor = product.and_then(|op| f.signed_constant(op.operands[1])).filter(|&factor| factor > 0);
            let Interval { low, high } = self.analysis.range(index);
            let largest = factor.filter(|_| low >= 0).and_then(|factor| factor.checked_mul(high));
            value == index || largest.is_some_and(|largest| largest == f.elem(value).signed(largest as u64))
        };
        let ops = f.ops_within(f[self.around].regions[0]);
        let is_test = |op: &Op| {
            f[*op].kind == OpKind::Compare(CompareOp::Eq)
                && is_multiple(f[*op].operands[0])
                && f.constant(f[*op].operands[1]) == Some(0)
        };
        let tests: FxHashSet<Op> = ops.iter().copied().filter(is_test).collect();
        let branches =
            |&op: &Op| f[op].kind == OpKind::If && tests.iter().any(|&test| f[test].results == f[op].operands);
        ops.iter().any(branches).then_some(tests)
    }
}

struct Splitter<'f> {
    rewriter: Rewriter<'f>,
    analysis: &'f Analysis,
    plans: &'f FxHashMap<Op, Plan>,
    /// The ops that have one value in the copy being written.
    decided: Option<(&'f FxHashSet<Op>, bool)>,
}

impl Splitter<'_> {
    /// Runs the body of `op` on the `carried` values `count` times, at the indices that `index_of` makes of 0, 1 and so on.
    fn repeat(
        &mut self,
        op: Op,
        kind: OpKind,
        count: Value,
        carried: &[Value],
        index_of: impl Fn(&mut Builder, Value) -> Value,
    ) -> Values {
        let (f, b, operands) = (self.rewriter.source, &mut self.rewriter.builder, [&[count], carried].concat());
        let types = b.types(&operands);
        let mut params = b.open_region(&types, true);
        params[0] = index_of(b, params[0]);
        let yields = self.inline(f[op].regions[0], &params);
        self.decided = None;
        let region = self.rewriter.builder.close_region(&yields);
        self.rewriter.builder.emit(kind, &operands, &types[1..], &[region])
    }
}

impl<'f> Rewrite<'f> for Splitter<'f> {
    fn rewriter(&mut self) -> &mut Rewriter<'f> {
        &mut self.rewriter
    }

    fn rewrite_op(&mut self, op: Op) -> Values {
        let f = self.rewriter.source;
        if let Some((_, holds)) = self.decided.filter(|(ops, _)| ops.contains(&op)) {
            return Values::from_slice(&[self.rewriter.builder.bits(f.ty(f[op].results[0]), holds.into())]);
        }
        let Some(plan) = self.plans.get(&op) else { return self.copy_op(op) };
        let (kind, operands) = (f[op].kind.clone(), self.rewriter.get_all(&f[op].operands));
        let (count, initial) = (operands[0], &operands[1..]);
        match plan {
            &Plan::Each(iterations) => (0..iterations).fold(initial.into(), |mut carried: Values, index| {
                carried.insert(0, self.rewriter.builder.bits(f.ty(f[op].operands[0]), index));
                self.inline(f[op].regions[0], &carried)
            }),
            Plan::First(tests) => {
                let b = &mut self.rewriter.builder;
                let [once, at_least_one] = [BinaryOp::MinU, BinaryOp::MaxU].map(|bound| b.binary_imm(bound, count, 1));
                let others = b.binary_imm(BinaryOp::Sub, at_least_one, 1);
                self.decided = Some((tests, true));
                let carried = self.repeat(op, BRIEF, once, initial, |b, index| b.int(b.ty(index), 0));
                self.decided = Some((tests, false));
                self.repeat(op, kind, others, &carried, |b, index| b.binary_imm(BinaryOp::Add, index, 1))
            }
            Plan::Masks(masks) => {
                let leading = self.leading(masks, count);
                let others = self.rewriter.builder.sub(count, leading);
                self.decided = Some((&masks.decided, true));
                let carried = self.repeat(op, kind, leading, initial, |_, index| index);
                let Interval { low, high } = self.analysis.range(f[f[op].regions[0]].params[0]);
                self.repeat(op, BRIEF, others, &carried, |b, later| {
                    // The bound changes no index, and lets the analysis find their range again.
                    let index = b.add(later, leading);
                    if low >= 0 { b.binary_imm(BinaryOp::MinU, index, high) } else { index }
                })
            }
        }
    }
}

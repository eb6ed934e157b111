//! Writes a loop of dots twice where the alignment of its operands depends on pointers, strides or sizes that the
//! kernel loads: once for aligned ones, and once for any. The kernel picks between the two as it runs.
//!
//! It is always legal. What follows the loop in its block is written twice too, so that the stores gain as well.

use kernelc_ir::{BinaryOp, Block, CastOp, CompareOp, Def, Effect, Function, HintKind, Op, OpKind, Scalar, Shape};
use kernelc_ir::{Rewrite, Rewriter, Value, Values};
use rustc_hash::FxHashSet;

use super::access::AccessPattern;
use super::views::View;
use crate::analysis::Analysis;
use crate::eliminate_dead_code;
use crate::flow::{Nesting, is_loop};
use crate::specialize::{VECTOR_BYTES, loaded_divisors};

struct Split {
    block: Block,
    /// The first of the block's ops that is written twice.
    start: usize,
    /// Loaded scalars, and what they should be multiples of.
    multiples: Vec<(Value, u32)>,
    /// The earlier ops that depend on those, in order.
    derived: Vec<Op>,
}

/// The function with its versions, if they widen a dot's operand.
pub(super) fn split_by_alignment(f: &Function) -> Option<Function> {
    let (analysis, nesting) = (Analysis::of(f), Nesting::of(f));
    let (narrow, wide) = operands_in_loops(f, &analysis, &nesting);
    let mut splits: Vec<Split> = Vec::new();
    for (load, around) in narrow {
        let is_covered = |split: &Split| {
            nesting.enclosing(nesting.block_of(load)).any(|outer| nesting.block_of(outer) == split.block)
        };
        if !splits.iter().any(is_covered) && !loaded_divisors(f, &analysis, &nesting, &[load]).is_empty() {
            splits.push(Split::around(f, &analysis, &nesting, around));
        }
    }
    let mut pass = Splitter { rewriter: Rewriter::new(f), splits: Some(&splits).filter(|all| !all.is_empty())? };
    pass.rewrite_body();
    let mut split = pass.rewriter.builder.finish();
    eliminate_dead_code(&mut split);
    let (_, now_wide) = operands_in_loops(&split, &Analysis::of(&split), &Nesting::of(&split));
    (now_wide > 2 * wide).then_some(split)
}

/// The narrow loads that dots in loops take, each with its loop, and how many others there are.
fn operands_in_loops(f: &Function, analysis: &Analysis, nesting: &Nesting) -> (Vec<(Op, Op)>, usize) {
    let (mut narrow, mut wide) = (Vec::new(), 0);
    let dots = f.ops_within(f.body).into_iter().filter(|&op| matches!(f[op].kind, OpKind::Dot { .. }));
    for &operand in dots.flat_map(|dot| &f[dot].operands[..2]) {
        if let Def::Result(load, _) = f.def(View::of(f, operand).source)
            && let Some(pattern) = AccessPattern::of(f, analysis, &f[load])
            && let Some(around) = nesting.enclosing(nesting.block_of(load)).find(|&op| is_loop(&f[op].kind))
        {
            if pattern.vector * pattern.element_bytes < VECTOR_BYTES { narrow.push((load, around)) } else { wide += 1 }
        }
    }
    (narrow, wide)
}

impl Split {
    fn around(f: &Function, analysis: &Analysis, nesting: &Nesting, around: Op) -> Split {
        let block = nesting.block_of(around);
        let before = |op: Op| f[nesting.block_of(op)].ops.iter().copied().take_while(move |&other| other != op);
        let mut outer: Vec<Op> = nesting.enclosing(block).collect();
        outer.reverse();
        let earlier: Vec<Op> = outer.into_iter().chain([around]).flat_map(before).collect();
        let start = before(around).count();

        let inner = |&op: &Op| f[op].regions.iter().flat_map(|&region| f.ops_within(region)).chain([op]);
        let twice: Vec<Op> = f[block].ops[start..].iter().flat_map(inner).collect();
        let mut multiples = loaded_divisors(f, analysis, nesting, &twice);
        multiples.retain(|&(value, _)| matches!(f.def(value), Def::Result(op, _) if earlier.contains(&op)));
        let mut changed: FxHashSet<Value> = multiples.iter().map(|&(value, _)| value).collect();
        let is_derived = |&op: &Op| {
            let is_cheap =
                f.effect(op) == Effect::Pure && f[op].results.iter().all(|&made| analysis.recomputable(made));
            let depends =
                is_cheap && f[op].regions.is_empty() && f[op].operands.iter().any(|used| changed.contains(used));
            changed.extend(f[op].results.iter().filter(|_| depends));
            depends
        };
        Split { block, start, derived: earlier.into_iter().filter(is_derived).collect(), multiples }
    }
}

struct Splitter<'f> {
    rewriter: Rewriter<'f>,
    splits: &'f [Split],
}

impl Splitter<'_> {
    fn all_aligned(&mut self, split: &Split) -> Value {
        split.multiples.iter().fold(self.rewriter.builder.bool(true), |all, &(value, divisor)| {
            let (value, b) = (self.rewriter.get(value), &mut self.rewriter.builder);
            let bits = if b.elem(value).is_ptr() { b.cast(CastOp::PtrToInt, value, Scalar::I64) } else { value };
            let rest = b.binary_imm(BinaryOp::And, bits, (divisor - 1).into());
            let is_multiple = b.compare_imm(CompareOp::Eq, rest, 0);
            b.and(all, is_multiple)
        })
    }

    fn version(&mut self, split: &Split, aligned: bool) -> Block {
        let f = self.rewriter.source;
        let derived = split.derived.iter().flat_map(|&op| f[op].results.iter().copied());
        let saved =
            self.rewriter.save(&split.multiples.iter().map(|&(value, _)| value).chain(derived).collect::<Vec<_>>());
        self.rewriter.builder.open_region(&[], false);
        if aligned {
            for &(value, divisor) in &split.multiples {
                let hint = OpKind::Hint { kind: HintKind::MultipleOf, values: Shape::new(&[divisor]) };
                let copy = self.rewriter.get(value);
                let hinted = self.rewriter.builder.op(hint, &[copy], f.ty(value));
                self.rewriter.bind(&[value], &[hinted]);
            }
            self.copy_ops(&split.derived);
        }
        self.copy_ops(&f[split.block].ops[split.start..]);
        let yields = self.rewriter.get_all(&f[split.block].yields);
        self.rewriter.restore(saved);
        self.rewriter.builder.close_region(&yields)
    }
}

impl<'f> Rewrite<'f> for Splitter<'f> {
    fn rewriter(&mut self) -> &mut Rewriter<'f> {
        &mut self.rewriter
    }

    fn inline(&mut self, block: Block, arguments: &[Value]) -> Values {
        let (f, split) = (self.rewriter.source, self.splits.iter().find(|split| split.block == block));
        self.rewriter.bind(&f[block].params, arguments);
        self.copy_ops(&f[block].ops[..split.map_or(f[block].ops.len(), |split| split.start)]);
        let Some(split) = split else { return self.rewriter.get_all(&f[block].yields) };
        let condition = self.all_aligned(split);
        let versions = [true, false].map(|aligned| self.version(split, aligned));
        self.rewriter.builder.emit(OpKind::If, &[condition], &f.types(&f[block].yields), &versions)
    }
}

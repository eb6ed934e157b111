//! Follows a fact that the address analysis lacks back to the argument or the op where it was lost.

use kernelc_ir::{BinaryOp, CompareOp, Def, Function, OpKind, Value};
use rustc_hash::FxHashSet;

use crate::analysis::formulas::Formulas;
use crate::analysis::polynomial::{AxisMap, renamed_axes};
use crate::analysis::{AxisFacts, WHOLE};
use crate::gpu::schedule::Context;

/// A value, and its axis along which the access would be a vector, if it has that axis.
pub(super) type Along = (Value, Option<usize>);

/// Searches on behalf of vectors of `length` elements.
pub(super) struct Blame<'a> {
    pub context: Context<'a>,
    pub length: u32,
}

/// A value that would have to be a multiple of `needed`, and is known to be one only of `known`.
#[derive(Clone, Copy)]
pub(super) struct Indivisible {
    pub value: Value,
    pub known: u32,
    pub needed: u32,
}

/// The ends of a search in which `causes` gives the next steps, and an end is where it gives none.
fn ends<T: Copy + Eq + std::hash::Hash>(start: T, causes: impl Fn(T) -> Vec<T>) -> Vec<T> {
    let (mut pending, mut seen, mut found) = (vec![start], FxHashSet::default(), Vec::new());
    while let Some(next) = pending.pop() {
        if seen.insert(next) {
            let causes = causes(next);
            found.extend(causes.is_empty().then_some(next));
            pending.extend(causes.into_iter().rev());
        }
    }
    found
}

impl Blame<'_> {
    fn facts(&self, (value, axis): Along) -> AxisFacts {
        let facts = self.context.analysis.facts(value);
        axis.map_or(AxisFacts { run: WHOLE, stride: 0, start: facts.divisor, affine: true }, |axis| facts.axes[axis])
    }

    /// What a value is computed from, element by element.
    fn inputs(&self, (value, axis): Along) -> Vec<Along> {
        let Context { f, nesting, .. } = self.context;
        let marked: AxisMap = (0..f.shape(value).rank()).map(|own| (Some(own) == axis).then_some(0)).collect();
        if let Some((source, axes)) = renamed_axes(f, value, &marked) {
            return vec![(source, axes.iter().position(Option::is_some))];
        }
        let computed = f.producer(value).filter(|op| op.kind.is_elementwise()).map(|op| op.operands.clone());
        let sources = computed.or_else(|| Some(nesting.channel_into(f, value)?.sources));
        sources.into_iter().flatten().map(|source| (source, axis)).collect()
    }

    /// Why the first element of each vector is not known to be a multiple of `needed`.
    pub fn indivisible(&self, start: Along, needed: u32) -> Vec<Indivisible> {
        use BinaryOp::*;
        let Context { f, nesting, analysis, .. } = self.context;
        let known = |along: Along| self.facts(along).divisor_every(self.length);
        let causes = |(along, needed): (Along, u32)| {
            let inputs = self.inputs(along);
            let causes: Vec<(Along, u32)> = match f.producer(along.0).map(|op| &op.kind) {
                Some(&OpKind::PtrAdd { scale }) => vec![(inputs[0], needed), (inputs[1], needed / scale.max(1))],
                Some(OpKind::Binary(Mul)) => {
                    // An index takes every value, so a stride is to blame, and one that is no constant first.
                    let rank = |side: &usize| {
                        let value = inputs[*side].0;
                        (Formulas::exact(f, nesting).value(value).is_some(), f.constant(value).is_none())
                    };
                    let side = (0..2).max_by_key(rank).expect("there are two");
                    vec![(inputs[side], needed / known(inputs[1 - side]))]
                }
                Some(OpKind::Binary(Shl)) if let Some(shift) = f.constant(inputs[1].0) => {
                    vec![(inputs[0], needed >> shift.min(31))]
                }
                Some(OpKind::Select) => inputs[1..].iter().map(|&input| (input, needed)).collect(),
                Some(OpKind::Binary(DivS | DivU | FloorDiv | ShrS | ShrU | Shl) | OpKind::Compare(_)) => Vec::new(),
                _ => inputs.into_iter().map(|input| (input, needed)).collect(),
            };
            let is_short = |&(input, needed): &(Along, u32)| !f.elem(input.0).is_float() && known(input) < needed;
            causes.into_iter().filter(is_short).collect()
        };
        if known(start) >= needed {
            return Vec::new();
        }
        let end = |(along @ (value, _), needed): (Along, u32)| Indivisible {
            value,
            known: known(along).max(analysis.facts(value).divisor),
            needed,
        };
        ends((start, needed), causes).into_iter().map(end).collect()
    }

    /// Where offsets stop going up evenly for a vector's length.
    pub fn irregular(&self, start: Along) -> Vec<Along> {
        let is_short = |&input: &Along| self.facts(input).run < self.length;
        ends(start, |along| self.inputs(along).into_iter().filter(is_short).collect())
    }

    /// The parts of a mask that may change within a vector.
    pub fn changing(&self, start: Along) -> Vec<Along> {
        ends(start, |along| {
            let is_part = |&input: &Along| {
                self.context.f.elem(input.0) == kernelc_ir::Scalar::Bool && self.facts(input).constancy() < self.length
            };
            self.inputs(along).into_iter().filter(is_part).collect()
        })
    }

    /// For `index < limit` with an index that counts up by one, whichever of the two is not a multiple of the length.
    pub fn off_the_edge(&self, test: Along) -> Vec<Indivisible> {
        let (counting, limit) = match (self.context.f.producer(test.0).map(|op| &op.kind), &self.inputs(test)[..]) {
            (Some(OpKind::Compare(CompareOp::LtS | CompareOp::LtU)), &[counting, limit])
            | (Some(OpKind::Compare(CompareOp::LeS | CompareOp::LeU)), &[limit, counting]) => (counting, limit),
            _ => return Vec::new(),
        };
        let counts = self.facts(counting).stride == 1 && self.facts(counting).run >= self.length;
        let sides = [limit, counting].into_iter().filter(|_| counts && self.facts(limit).constancy() >= self.length);
        sides.flat_map(|side| self.indivisible(side, self.length)).collect()
    }

    /// The run-time scalar that a product multiplies an index by, without its casts.
    pub fn stride_of(&self, product: Along) -> Option<Value> {
        let f = self.context.f;
        f.producer(product.0).filter(|op| op.kind == OpKind::Binary(BinaryOp::Mul))?;
        let stride = self.inputs(product).into_iter().find(|&input| self.facts(input).constancy() == WHOLE)?;
        let sole_input = |along| Some(self.inputs(along)).filter(|inputs| inputs.len() == 1).unwrap_or_default();
        ends(stride, sole_input).first().map(|&(value, _)| value)
    }

    /// What makes a scalar differ within a launch or, with `indices` allowed, keeps a launcher from bounding it.
    pub fn unforeseeable(&self, value: Value, indices: bool) -> Value {
        let Context { f, nesting, .. } = self.context;
        let formulas = || if indices { Formulas::bounding(f, nesting) } else { Formulas::exact(f, nesting) };
        let causes = |along: Along| {
            let inputs = f.producer(along.0).filter(|op| op.regions.is_empty()).map(|_| self.inputs(along));
            inputs.into_iter().flatten().filter(|&(input, _)| formulas().value(input).is_none()).collect()
        };
        ends((value, None), causes).first().map_or(value, |&(cause, _)| cause)
    }
}

/// The name of `value`, if it is an argument.
pub(super) fn argument(f: &Function, value: Value) -> Option<&str> {
    match f.def(value) {
        Def::Param(block, index) if block == f.body => Some(&f.params[index].name),
        _ => None,
    }
}

//! The part of a dot that need not be computed: rows and columns that every store masks off, and the end of K where
//! both operands are a masked load's zeros.

use kernelc_ir::{BinaryOp, CastOp, Op, OpKind, Value};
use rustc_hash::FxHashSet;

use super::lowering::Lowering;
use super::overview::Use;
use super::term::Term;
use crate::flow::is_loop;

/// A dot's result is followed through this many tiles and stores, so that a long chain of dots takes linear time.
const MOST_FOLLOWED: usize = 256;

impl Lowering<'_> {
    /// How many rows, columns and steps along K of the dot matter, as i64 scalars.
    pub fn dot_extents(&mut self, dot: Op) -> [Value; 3] {
        let (f, data) = (self.f, &self.f[dot]);
        let (shape, lhs) = (f.shape(data.results[0]), f.shape(data.operands[0]));
        let (last, masks) = (shape.rank() - 1, self.masks_of_stores(data.results[0]).unwrap_or_default());
        let [rows, columns] = [last - 1, last].map(|axis| {
            let ends = masks.iter().map(|&mask| self.end_of_mask(Term::whole(f, mask), shape, axis)).collect();
            self.furthest(ends, shape[axis])
        });
        let zeros = [(data.operands[0], last), (data.operands[1], last - 1)].map(|(operand, axis)| {
            let mask = self.mask_of_zeros(Term::whole(f, operand))?;
            Some(self.end_of_mask(mask, f.shape(operand), axis))
        });
        let ends = zeros.into_iter().collect::<Option<_>>().unwrap_or_default();
        [rows, columns, self.furthest(ends, lhs[last])]
    }

    fn furthest(&mut self, ends: Vec<Value>, extent: u32) -> Value {
        let (extent, b) = (self.index(extent), &mut self.b);
        if ends.contains(&extent) {
            return extent;
        }
        ends.into_iter().reduce(|first, second| b.binary(BinaryOp::MaxU, first, second)).unwrap_or(extent)
    }

    /// A mask outside which `term` is zero.
    fn mask_of_zeros(&self, mut term: Term) -> Option<Term> {
        use CastOp::*;
        loop {
            let op = self.f.producer(term.value)?;
            match op.kind {
                OpKind::Hint { .. } | OpKind::Cast(Float | Sext | SignedToFloat) => term = term.operand(self.f, 0),
                OpKind::Load(_) if self.f.constant(op.operands[2]) == Some(0) && !self.f.ty(term.value).is_scalar() => {
                    return Some(term.operand(self.f, 1));
                }
                _ => return None,
            }
        }
    }

    /// The masks of the stores that `tile` reaches, if each of its elements affects only the same element of their values.
    fn masks_of_stores(&self, tile: Value) -> Option<Vec<Value>> {
        let (f, nesting) = (self.f, &self.overview.nesting);
        let (mut pending, mut reached) = (vec![tile], FxHashSet::default());
        let (mut carriers, mut stores) = (Vec::new(), Vec::new());
        while let Some(value) = pending.pop() {
            if !reached.insert(value) {
                continue;
            } else if reached.len() + stores.len() > MOST_FOLLOWED {
                return None;
            }
            for usage in self.overview.uses(value) {
                match *usage {
                    Use::Passed(op, ref sinks) => {
                        pending.extend(sinks);
                        carriers.extend(is_loop(&f[op].kind).then_some(op));
                    }
                    Use::Operand(op, index) => match f[op].kind {
                        OpKind::Store(_) if index == 1 => stores.push(op),
                        OpKind::Dot { .. } if index == 2 => pending.extend(&f[op].results),
                        ref kind if kind.is_elementwise() => pending.extend(&f[op].results),
                        _ => return None,
                    },
                }
            }
        }
        // A store in a loop that carries the tile may see it under the mask of a later iteration.
        let is_later = |&store: &Op| nesting.enclosing(nesting.block_of(store)).any(|op| carriers.contains(&op));
        (!stores.iter().any(is_later)).then(|| stores.iter().map(|&store| f[store].operands[2]).collect())
    }
}

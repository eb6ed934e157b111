//! Takes a mask apart into the conditions that must all hold.

use kernelc_ir::{BinaryOp, Function, OpKind, Value};
use rustc_hash::FxHashSet;

use super::polynomial::{AxisMap, renamed_axes};

#[derive(Default)]
pub(crate) struct Conjunction {
    /// The conditions that are the same for every element, as scalars.
    pub scalars: Vec<Value>,
    /// The others, each with what `axes` are to it.
    pub tiles: Vec<(Value, AxisMap)>,
}

impl Conjunction {
    /// Each condition appears once, in the order of the text.
    pub fn of(f: &Function, mask: Value, axes: AxisMap) -> Conjunction {
        let (mut found, mut pending, mut seen) = (Conjunction::default(), vec![(mask, axes)], FxHashSet::default());
        while let Some((mask, axes)) = pending.pop() {
            match f.producer(mask) {
                _ if !seen.insert((mask, axes.clone())) => {}
                _ if let Some(scalar) = f.uniform(mask) => {
                    found.scalars.extend((f.constant(scalar) != Some(1)).then_some(scalar));
                }
                _ if let Some(source) = renamed_axes(f, mask, &axes) => pending.push(source),
                Some(op) if op.kind == OpKind::Binary(BinaryOp::And) => {
                    pending.extend(op.operands.iter().rev().map(|&part| (part, axes.clone())));
                }
                _ => found.tiles.push((mask, axes)),
            }
        }
        found
    }
}

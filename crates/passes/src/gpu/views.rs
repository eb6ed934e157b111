//! Ops that only rename positions, and so never have registers of their own.

use kernelc_ir::layout::LinearMap;
use kernelc_ir::{Function, OpKind, Shape, Value};

/// A value seen as another: its position `p` is position `map(p) | offset` of `source`.
#[derive(Clone)]
pub(crate) struct View {
    pub source: Value,
    pub map: LinearMap,
    pub offset: u32,
}

impl View {
    /// Looks through every view op that leads to `value`.
    pub fn of(f: &Function, value: Value) -> View {
        let mut view = View { source: value, map: LinearMap::identity(f.shape(value).position_bits()), offset: 0 };
        while let Some(step) = View::step(f, view.source) {
            let offset = step.map.apply(view.offset) | step.offset;
            view = View { source: step.source, map: view.map.then(&step.map), offset };
        }
        view
    }

    /// What `value`'s own op shows, if that is a view. A scalar never is one.
    pub fn step(f: &Function, value: Value) -> Option<View> {
        let (op, shape) = (f.producer(value)?, f.shape(value));
        let source = *op.operands.first().filter(|_| !shape.is_empty())?;
        let from = f.shape(source);
        let (map, offset) = match op.kind {
            OpKind::Broadcast | OpKind::Hint { .. } => (shape.map_to(from, Some), 0),
            OpKind::Transpose { order } => (shape.map_to(from, |axis| Some(order[axis] as usize)), 0),
            OpKind::Reshape if shape.has_positions_of(from) => (LinearMap::identity(shape.position_bits()), 0),
            OpKind::Slice { axis, start } if start.is_multiple_of(shape[usize::from(axis)].next_power_of_two()) => {
                (shape.map_to(from, Some), from.position(axis.into(), start))
            }
            _ => return None,
        };
        Some(View { source, map, offset })
    }
}

/// From the positions of `shape` to those of `shape` without `axis`.
pub(super) fn dropping(shape: Shape, axis: usize) -> LinearMap {
    shape.map_to(shape.without(axis), |other| (other != axis).then(|| other - usize::from(other > axis)))
}

/// The axes of `shape`, innermost first, but starting with `first`.
pub(super) fn order_from(shape: Shape, first: usize) -> Vec<usize> {
    let rest = (0..shape.rank()).rev().filter(|&axis| axis != first);
    (first < shape.rank()).then_some(first).into_iter().chain(rest).collect()
}

pub(super) fn row_major(shape: Shape) -> Vec<usize> {
    (0..shape.rank()).rev().collect()
}

/// Whether a concatenation only adds one bit to the position: that of `axis` which tells the two halves apart.
pub(super) fn halves_bit(f: &Function, operands: &[Value], result: Shape, axis: usize) -> Option<u32> {
    let (first, second) = (f.shape(operands[0])[axis], f.shape(operands[1])[axis]);
    (first.is_power_of_two() && second == first).then(|| result.position(axis, first))
}

//! A tile as one loop nest sees it. Ops that only renumber elements dissolve into the view.

use kernelc_ir::{Function, MAX_RANK, OpData, OpKind, Shape, Value};

/// The coordinate along one axis of a tile: `offset`, plus the nest's index along `axis` if there is one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Coordinate {
    pub axis: Option<u8>,
    pub offset: u32,
}

/// The element of `value` that belongs to each point of a nest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Term {
    pub value: Value,
    pub view: [Coordinate; MAX_RANK],
}

impl Term {
    /// `value` in a nest of its own shape.
    pub fn whole(f: &Function, value: Value) -> Term {
        let mut view = [Coordinate::default(); MAX_RANK];
        for axis in long_axes(f.shape(value)) {
            view[axis].axis = Some(axis as u8);
        }
        Term { value, view }.resolved(f)
    }

    /// An operand of the elementwise op or load that computes this term.
    pub fn operand(self, f: &Function, index: usize) -> Term {
        let op = f.producer(self.value).expect("only results have operands");
        Term { value: op.operands[index], ..self }.resolved(f)
    }

    pub fn operands(self, f: &Function) -> impl Iterator<Item = Term> {
        (0..f.producer(self.value).map_or(0, |op| op.operands.len())).map(move |index| self.operand(f, index))
    }

    /// The same elements, less one hint.
    pub fn unhinted(self, f: &Function) -> Term {
        let is_hint = f.producer(self.value).is_some_and(|op| matches!(op.kind, OpKind::Hint { .. }));
        if is_hint { self.operand(f, 0) } else { self }
    }

    /// The axis of the value that follows the nest's `axis`.
    pub fn own_axis(&self, axis: usize) -> Option<usize> {
        self.view.iter().position(|coordinate| coordinate.axis == Some(axis as u8))
    }

    pub fn varies(&self, axis: usize) -> bool {
        self.own_axis(axis).is_some()
    }

    /// The nest's shape, less the axes along which this term only repeats.
    pub fn footprint(&self, nest: Shape) -> Shape {
        (0..nest.rank()).map(|axis| if self.varies(axis) { nest[axis] } else { 1 }).collect()
    }

    fn resolved(mut self, f: &Function) -> Term {
        while let Some(op) = f.producer(self.value).filter(|op| is_view(f, op) && !f.ty(self.value).is_scalar()) {
            let (source, mut view) = (op.operands[0], [Coordinate::default(); MAX_RANK]);
            match op.kind {
                OpKind::Splat => {}
                OpKind::Broadcast => long_axes(f.shape(source)).for_each(|axis| view[axis] = self.view[axis]),
                OpKind::Reshape => {
                    for (old, new) in long_axes(f.shape(source)).zip(long_axes(f.shape(self.value))) {
                        view[old] = self.view[new];
                    }
                }
                OpKind::Transpose { order } => {
                    order.iter().zip(self.view).for_each(|(&old, coordinate)| view[old as usize] = coordinate);
                }
                OpKind::Slice { axis, start } => {
                    view = self.view;
                    view[usize::from(axis)].offset += start;
                }
                _ => unreachable!("no other op is a view"),
            }
            self = Term { value: source, view };
        }
        self
    }
}

/// The axes with more than one element.
pub(super) fn long_axes(shape: Shape) -> impl DoubleEndedIterator<Item = usize> {
    (0..shape.rank()).filter(move |&axis| shape[axis] > 1)
}

/// Whether each axis of the op's result is one axis of its operand, or repeats it.
pub(super) fn is_view(f: &Function, op: &OpData) -> bool {
    match op.kind {
        OpKind::Splat | OpKind::Broadcast | OpKind::Transpose { .. } | OpKind::Slice { .. } => true,
        OpKind::Reshape => {
            let extents = |shape: Shape| long_axes(shape).map(move |axis| shape[axis]);
            extents(f.shape(op.operands[0])).eq(extents(f.shape(op.results[0])))
        }
        _ => false,
    }
}

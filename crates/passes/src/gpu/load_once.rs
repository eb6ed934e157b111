//! Loads once what a tile of pointers repeats, as `packed + k // 8` does, and repeats the values instead.
//!
//! Legal where: the load is not volatile, and its pointers, mask and fill are all constant in aligned runs along an axis.

use kernelc_ir::{Builder, Function, MAX_RANK, Op, OpKind, Shape, Value, Values, rewrite_ops};

use crate::analysis::{Analysis, divisor_of};

/// The function with its loads narrowed, if any can be.
pub(super) fn load_once(f: &Function) -> Option<Function> {
    let analysis = Analysis::of(f);
    let runs = |op: Op| -> Vec<(usize, u32)> {
        let (OpKind::Load(access), &[result]) = (&f[op].kind, &f[op].results[..]) else { return Vec::new() };
        let shape = f.shape(result);
        let run = |axis: usize| {
            let constancy = f[op].operands.iter().map(|&operand| analysis.facts(operand).axes[axis].constancy());
            (axis, constancy.fold(divisor_of(shape[axis].into()), u32::min))
        };
        let is_allowed = !access.volatile && shape.rank() < MAX_RANK;
        (0..shape.rank()).map(run).filter(|&(_, run)| run > 1 && is_allowed).collect()
    };
    f.ops_within(f.body).into_iter().find(|&op| !runs(op).is_empty())?;
    Some(rewrite_ops(f, |b, op, operands| {
        let runs = Some(runs(op)).filter(|runs| !runs.is_empty())?;
        let mut thinned = |&operand: &Value| runs.iter().fold(operand, |tile, &(axis, run)| thin(b, tile, axis, run));
        let operands: Values = operands.iter().map(&mut thinned).collect();
        let loaded = b.op(f[op].kind.clone(), &operands, b.ty(operands[2]));
        Some(Values::from_slice(&[runs.iter().fold(loaded, |tile, &(axis, run)| repeat(b, tile, axis, run))]))
    }))
}

/// `shape` with `axis` as two axes, of these extents.
fn split(shape: Shape, axis: usize, outer: u32, inner: u32) -> Shape {
    shape[..axis].iter().chain(&[outer, inner]).chain(&shape[axis + 1..]).copied().collect()
}

/// The first element of each run.
fn thin(b: &mut Builder, tile: Value, axis: usize, run: u32) -> Value {
    let shape = b.shape(tile);
    let count = shape[axis] / run;
    let runs = b.reshape(tile, split(shape, axis, count, run));
    let first = b.ty(tile).with_shape(split(shape, axis, count, 1));
    let first = b.op(OpKind::Slice { axis: axis as u8 + 1, start: 0 }, &[runs], first);
    b.reshape(first, shape.with(axis, count))
}

fn repeat(b: &mut Builder, tile: Value, axis: usize, run: u32) -> Value {
    let shape = b.shape(tile);
    let first = b.reshape(tile, split(shape, axis, shape[axis], 1));
    let runs = b.broadcast(first, split(shape, axis, shape[axis], run));
    b.reshape(runs, shape.with(axis, shape[axis] * run))
}

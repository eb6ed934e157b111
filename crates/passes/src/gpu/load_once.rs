//! Loads once what a tile of pointers repeats, as `packed + k // 8` does, and repeats the values instead. It also
//! loads once what two loads share, as where the arms of a concatenation read one table under their own masks.
//!
//! Legal where the loads are not volatile. For the first, the pointers, mask and fill are all constant in aligned runs
//! along an axis. For the second, the earlier mask is all true or the same, and nothing between the two writes.

use kernelc_ir::{Builder, Effect, Function, MAX_RANK, Op, OpKind, Shape, Value, Values, rewrite_ops};
use rustc_hash::FxHashMap;

use crate::analysis::{Analysis, divisor_of};

/// The function with fewer loads, if it has any to spare.
pub(super) fn load_once(f: &Function) -> Option<Function> {
    let merged = merge_loads(f);
    narrow_loads(merged.as_ref().unwrap_or(f)).or(merged)
}

fn merge_loads(f: &Function) -> Option<Function> {
    let (mut earlier_of, regions) =
        (FxHashMap::default(), f.ops_within(f.body).into_iter().flat_map(|op| &f[op].regions));
    for &block in regions.chain([&f.body]) {
        let mut by_pointers = FxHashMap::<Value, Op>::default();
        for &op in &f[block].ops {
            match f[op].kind {
                OpKind::Load(access) if !access.volatile => {
                    let (mask, earlier) = (f[op].operands[1], by_pointers.entry(f[op].operands[0]).or_insert(op));
                    let covers = f[*earlier].operands[1] == mask || f.constant(f[*earlier].operands[1]) == Some(1);
                    if *earlier != op && covers && f.ty(f[*earlier].results[0]) == f.ty(f[op].results[0]) {
                        earlier_of.insert(op, *earlier);
                    } else {
                        *earlier = op;
                    }
                }
                // Loading again after a dot, a reduction or a loop may be meant to save registers.
                OpKind::Dot { .. } | OpKind::Load(_) => by_pointers.clear(),
                ref kind if kind.effect() == Effect::Write || !f[op].regions.is_empty() => by_pointers.clear(),
                _ => {}
            }
        }
    }
    let mut loaded = FxHashMap::default();
    let merge = |b: &mut Builder, op: Op, operands: &[Value]| {
        let (OpKind::Load(_), &[_, mask, fill]) = (&f[op].kind, operands) else { return None };
        let value = match earlier_of.get(&op) {
            Some(earlier) => b.select(mask, loaded[earlier], fill),
            None => *loaded.entry(op).insert_entry(b.op(f[op].kind.clone(), operands, b.ty(fill))).get(),
        };
        Some(Values::from_slice(&[value]))
    };
    (!earlier_of.is_empty()).then(|| rewrite_ops(f, merge))
}

fn narrow_loads(f: &Function) -> Option<Function> {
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

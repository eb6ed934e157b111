//! Carries a scalar through a loop or a branch in place of a tile whose elements are all equal.
//!
//! A running count, as in Welford's variance, is then computed once, and so is its reciprocal. Legal where everything
//! that flows into the variable is a splat, or computed elementwise from such tiles and from the variable itself.

use cranelift_entity::{EntitySet, SecondaryMap};
use kernelc_ir::{Function, Op, OpKind, Rewrite, Rewriter, Type, Value, Values};

use crate::flow;

/// `None` if no such tile is carried.
pub(crate) fn carry_scalars(f: &Function) -> Option<Function> {
    let ops = f.ops_within(f.body);
    let varying = varying_tiles(f, &ops);
    let mut sinks = ops.iter().flat_map(|&op| flow::channels(f, op)).map(|channel| channel.sinks[0]);
    sinks.find(|&sink| !f.ty(sink).is_scalar() && !varying.contains(sink))?;
    let mut pass = Scalars { rewriter: Rewriter::new(f), varying };
    pass.rewrite_body();
    Some(pass.rewriter.builder.finish())
}

fn varying_tiles(f: &Function, ops: &[Op]) -> EntitySet<Value> {
    let mut followers = SecondaryMap::<Value, Values>::new();
    let mut pending = Vec::new();
    for &op in ops {
        let data = &f[op];
        match data.kind {
            OpKind::If | OpKind::For(_) | OpKind::While => {
                for flow::Channel { sources, sinks } in flow::channels(f, op) {
                    sources.iter().for_each(|&source| followers[source].extend_from_slice(&sinks));
                }
            }
            OpKind::Splat => {}
            ref kind if kind.is_elementwise() => {
                data.operands.iter().for_each(|&operand| followers[operand].push(data.results[0]));
            }
            _ => pending.extend(data.results.iter().filter(|&&result| !f.ty(result).is_scalar())),
        }
    }
    let mut varying = EntitySet::new();
    while let Some(value) = pending.pop() {
        if varying.insert(value) {
            pending.extend(&followers[value]);
        }
    }
    varying
}

struct Scalars<'f> {
    rewriter: Rewriter<'f>,
    varying: EntitySet<Value>,
}

impl Scalars<'_> {
    /// `values`, as they are passed to `sinks` of the source.
    fn narrow(&self, values: &[Value], sinks: &[Value]) -> Values {
        let scalar = |value| self.rewriter.builder.uniform(value).expect("ops on splats fold to splats");
        let passed = |(&value, &sink)| if self.varying.contains(sink) { value } else { scalar(value) };
        values.iter().zip(sinks).map(passed).collect()
    }

    /// Undoes [`narrow`](Self::narrow).
    fn widen(&mut self, values: &[Value], sinks: &[Value]) -> Values {
        let Rewriter { source, builder, .. } = &mut self.rewriter;
        let whole = |(&value, &sink)| {
            if self.varying.contains(sink) { value } else { builder.splat(value, source.shape(sink)) }
        };
        values.iter().zip(sinks).map(whole).collect()
    }

    fn types(&self, sinks: &[Value]) -> Vec<Type> {
        let f = self.rewriter.source;
        sinks.iter().map(|&sink| if self.varying.contains(sink) { f.ty(sink) } else { f.elem(sink).into() }).collect()
    }
}

impl<'f> Rewrite<'f> for Scalars<'f> {
    fn rewriter(&mut self) -> &mut Rewriter<'f> {
        &mut self.rewriter
    }

    fn rewrite_op(&mut self, op: Op) -> Values {
        let (f, data) = (self.rewriter.source, &self.rewriter.source[op]);
        if flow::channels(f, op).next().is_none() {
            return self.copy_op(op);
        }
        let operands = self.rewriter.get_all(&data.operands);
        let operands =
            if data.kind == OpKind::If { operands } else { self.narrow(&operands, &f[data.regions[0]].params) };
        let mut regions = Vec::new();
        for (index, &region) in data.regions.iter().enumerate() {
            let types = self.types(&f[region].params);
            let params = self.rewriter.builder.open_region(&types, data.kind != OpKind::If);
            let arguments = self.widen(&params, &f[region].params);
            let yields = self.inline(region, &arguments);
            let is_test = data.kind == OpKind::While && index == 0;
            let yields = if is_test { yields } else { self.narrow(&yields, &data.results) };
            regions.push(self.rewriter.builder.close_region(&yields));
        }
        let types = self.types(&data.results);
        self.rewriter.builder.set_loc(data.loc);
        let results = self.rewriter.builder.emit(data.kind.clone(), &operands, &types, &regions);
        self.widen(&results, &data.results)
    }
}

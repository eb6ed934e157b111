//! Removes ops, carried values and branch results that no effect depends on.

use cranelift_entity::EntitySet;
use kernelc_ir::{Block, Def, Effect, Function, Op, OpKind, Value, Values};

use crate::flow::Nesting;

pub fn eliminate_dead_code(f: &mut Function) {
    let effects = f.ops_within(f.body).into_iter().filter(|&op| f[op].kind.effect() == Effect::Write);
    Liveness::of(f, &Nesting::of(f), effects, []).sweep(f, f.body);
}

/// The ops and values that some others depend on.
pub(crate) struct Liveness {
    pub ops: EntitySet<Op>,
    pub values: EntitySet<Value>,
    pending: Vec<Value>,
}

impl Liveness {
    pub fn of(
        f: &Function,
        nesting: &Nesting,
        ops: impl IntoIterator<Item = Op>,
        values: impl IntoIterator<Item = Value>,
    ) -> Liveness {
        let mut live = Liveness { ops: EntitySet::new(), values: EntitySet::new(), pending: Vec::from_iter(values) };
        ops.into_iter().for_each(|op| live.keep(f, nesting, op));
        while let Some(value) = live.pending.pop() {
            if !live.values.insert(value) {
                continue;
            }
            match f.def(value) {
                Def::Result(op, _) => live.keep(f, nesting, op),
                Def::Param(block, _) => nesting.owner(block).into_iter().for_each(|op| live.keep(f, nesting, op)),
            }
            if let Some(channel) = nesting.channel_into(f, value) {
                live.pending.extend(channel.sources.into_iter().chain(channel.sinks));
            }
        }
        live
    }

    /// Keeps `op` and the ops around it. What flows through channels is kept only when a sink is.
    fn keep(&mut self, f: &Function, nesting: &Nesting, op: Op) {
        for op in [op].into_iter().chain(nesting.enclosing(nesting.block_of(op))) {
            if !self.ops.insert(op) {
                return;
            }
            let data = &f[op];
            match data.kind {
                OpKind::If | OpKind::For(_) => self.pending.push(data.operands[0]),
                OpKind::While => self.pending.push(f[data.regions[0]].yields[0]),
                _ => self.pending.extend(data.operands.iter().chain(data.regions.iter().flat_map(|&r| &f[r].yields))),
            }
        }
    }

    fn sweep(&self, f: &mut Function, block: Block) {
        f[block].ops.retain(|&op| self.ops.contains(op));
        for op in f[block].ops.clone() {
            let regions = f[op].regions.clone();
            for &region in &regions {
                self.sweep(f, region);
            }
            if !matches!(f[op].kind, OpKind::If | OpKind::For(_) | OpKind::While) {
                continue;
            }
            let kept: Vec<bool> = f[op].results.iter().map(|&result| self.values.contains(result)).collect();
            // The channels are always the tail of a list.
            let thin = |values: &mut Values| {
                let mut keeps = std::iter::repeat_n(&true, values.len() - kept.len()).chain(&kept);
                values.retain(|_| keeps.next() == Some(&true));
            };
            thin(&mut f[op].results);
            if f[op].kind == OpKind::If {
                regions.iter().for_each(|&region| thin(&mut f[region].yields));
            } else {
                thin(&mut f[op].operands);
                regions.iter().for_each(|&region| thin(&mut f[region].params));
                thin(&mut f[regions[regions.len() - 1]].yields);
            }
            f.renumber(op);
        }
    }
}

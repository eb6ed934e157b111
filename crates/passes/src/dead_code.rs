//! Removes ops, carried values and branch results that no effect depends on.

use cranelift_entity::EntitySet;
use kernelc_ir::{Block, Def, Effect, Function, Op, OpKind, Value, Values};

use crate::flow::Nesting;

pub fn eliminate_dead_code(f: &mut Function) {
    let nesting = Nesting::of(f);
    let mut live = Liveness { ops: EntitySet::new(), values: EntitySet::new(), pending: Vec::new() };
    f.walk(f.body, &mut |op| {
        if f[op].kind.effect() == Effect::Write {
            live.keep(f, &nesting, op);
        }
    });
    while let Some(value) = live.pending.pop() {
        if !live.values.insert(value) {
            continue;
        }
        if let Def::Result(op, _) = f.def(value) {
            live.keep(f, &nesting, op);
        }
        if let Some(channel) = nesting.channel_into(f, value) {
            live.pending.extend(channel.sources.into_iter().chain(channel.sinks));
        }
    }
    live.sweep(f, f.body);
}

struct Liveness {
    ops: EntitySet<Op>,
    values: EntitySet<Value>,
    pending: Vec<Value>,
}

impl Liveness {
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

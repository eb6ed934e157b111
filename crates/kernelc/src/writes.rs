//! Finds the parameters that a kernel writes through.

use kernelc_ir::{Function, OpKind, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// Where the addresses of stores and atomics, and the operands of impure assembly, come from.
pub(crate) struct Writes {
    /// For each parameter, whether one derives from it: by pointer arithmetic, casts and control flow, or by being
    /// stored and loaded again.
    pub params: Vec<bool>,
    /// Whether one is loaded from memory, and so may point anywhere.
    pub through_memory: bool,
}

pub(crate) fn writes(f: &Function) -> Writes {
    let (mut pending, mut sources) = (Vec::new(), FxHashMap::<Value, Vec<Value>>::default());
    let (mut loaded, mut stored) = (FxHashSet::<Value>::default(), Vec::<Value>::new());
    f.walk(f.body, &mut |op| {
        let data = &f[op];
        let mut flow = |from: &[Value], to: &[Value]| {
            for (&from, &to) in from.iter().zip(to) {
                sources.entry(to).or_default().push(from);
            }
        };
        let region = |index: usize| &f[data.regions[index]];
        match data.kind {
            OpKind::Store(_) | OpKind::BlockStore { .. } | OpKind::Atomic { .. } | OpKind::CompareExchange { .. } => {
                pending.push(data.operands[0]);
                let is_exchange = matches!(data.kind, OpKind::CompareExchange { .. });
                stored.push(data.operands[1 + usize::from(is_exchange)]);
                loaded.extend(&data.results);
            }
            OpKind::InlineAsm { pure: false, .. } => pending.extend(&data.operands),
            OpKind::Load(_) | OpKind::BlockLoad { .. } => {
                let fill = if let OpKind::Load(_) = data.kind { 2 } else { 1 };
                flow(&data.operands[fill..], &data.results);
                loaded.extend(&data.results);
            }
            OpKind::Compare(_) => {}
            OpKind::PtrAdd { .. } => flow(&data.operands[..1], &data.results),
            OpKind::If => (0..2).for_each(|arm| flow(&region(arm).yields, &data.results)),
            OpKind::For(_) => {
                for from in [&data.operands[1..], &region(0).yields] {
                    [&region(0).params[1..], &data.results].into_iter().for_each(|to| flow(from, to));
                }
            }
            OpKind::While => {
                for from in [&data.operands, &region(1).yields] {
                    [&region(0).params, &region(1).params, &data.results].into_iter().for_each(|to| flow(from, to));
                }
            }
            _ => data.results.iter().for_each(|&result| sources.entry(result).or_default().extend(&data.operands)),
        }
    });
    let (mut reached, mut through_memory) = (FxHashSet::default(), false);
    while let Some(value) = pending.pop() {
        if reached.insert(value) {
            pending.extend(sources.remove(&value).unwrap_or_default());
            if loaded.contains(&value) {
                through_memory = true;
                pending.append(&mut stored);
            }
        }
    }
    let params = f.param_values().iter().map(|param| f.elem(*param).is_ptr() && reached.contains(param)).collect();
    Writes { params, through_memory }
}

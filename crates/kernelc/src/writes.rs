//! Finds the parameters that a kernel writes through.

use kernelc_ir::{Function, OpKind, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// For each parameter, whether the address of some store or atomic, or an operand of impure assembly, derives from it by pointer arithmetic, casts and
/// control flow. A pointer that is loaded from memory derives from none.
pub(crate) fn written_params(f: &Function) -> Vec<bool> {
    let (mut pending, mut sources) = (Vec::new(), FxHashMap::<Value, Vec<Value>>::default());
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
            }
            OpKind::InlineAsm { pure: false, .. } => pending.extend(&data.operands),
            OpKind::Load(_) | OpKind::BlockLoad { .. } | OpKind::Compare(_) => {}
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
    let mut reached = FxHashSet::default();
    while let Some(value) = pending.pop() {
        if reached.insert(value) {
            pending.extend(sources.remove(&value).unwrap_or_default());
        }
    }
    f.param_values().iter().map(|param| f.elem(*param).is_ptr() && reached.contains(param)).collect()
}

//! Accumulators that a wgmma is still writing.
//!
//! Their registers carry the number of the wgmma's group above their 32 bits, until a wait takes it off. Every other
//! op that such a value could reach is preceded by a check.

use kernelc_ir::{Function, GpuOp, OpData, OpKind, Value};
use rustc_hash::{FxHashMap, FxHashSet};

pub const GROUP_SHIFT: u32 = 32;

/// The values that may be in flight.
pub fn candidates(function: &Function) -> FxHashSet<Value> {
    let mut flows: FxHashMap<Value, Vec<Value>> = FxHashMap::default();
    let mut reached = Vec::new();
    function.walk(function.body, &mut |op| {
        let data = &function[op];
        let mut connect = |from: &[Value], to: &[Value]| {
            // Counts and indices come first, so the lists line up from their ends.
            from.iter().rev().zip(to.iter().rev()).for_each(|(&from, &to)| flows.entry(from).or_default().push(to));
        };
        let regions = || data.regions.iter().map(|&region| &function[region]);
        match data.kind {
            OpKind::Gpu(GpuOp::Wgmma { .. }) => reached.extend(&data.results),
            OpKind::Gpu(GpuOp::WgmmaFence | GpuOp::WgmmaWait { .. }) => connect(&data.operands, &data.results),
            OpKind::If => regions().for_each(|region| connect(&region.yields, &data.results)),
            OpKind::For(_) | OpKind::While => {
                connect(&data.operands, &data.results);
                regions().next_back().into_iter().for_each(|body| connect(&body.yields, &data.results));
                regions().for_each(|region| connect(&data.results, &region.params));
            }
            _ => {}
        }
    });
    let mut candidates = FxHashSet::default();
    while let Some(value) = reached.pop() {
        if candidates.insert(value) {
            reached.extend(flows.remove(&value).unwrap_or_default());
        }
    }
    candidates
}

/// The operands of an op without regions that must not be in flight.
pub fn consumed(op: &OpData) -> &[Value] {
    match op.kind {
        OpKind::Gpu(GpuOp::Wgmma { .. } | GpuOp::WgmmaFence | GpuOp::WgmmaWait { .. }) => {
            &op.operands[..op.operands.len() - op.results.len()]
        }
        _ => &op.operands,
    }
}

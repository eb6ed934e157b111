//! Asks the L2 cache for what a loop without dots will load some iterations later.
//!
//! It pays where the grid is too small for other warps to hide the memory's latency, which is tested at run time,
//! and where the loads are narrow.
//! Legal where the addresses and mask come from the loop's index through pure ops: a prefetch changes no value.

use kernelc_ir::{Effect, Op, OpKind, Scalar};

use super::copy_ahead::index_slice;
use super::{Context, Schedule};
use crate::flow::{is_loop, may_run_ahead};
use crate::gpu::access::AccessPattern;
use crate::specialize::VECTOR_BYTES;

/// How much each warp keeps on its way, and in at most how many iterations.
const BYTES_PER_WARP: u64 = 4096;
const MAX_DISTANCE: u64 = 8;

pub(in crate::gpu) struct Prefetch {
    /// In iterations.
    pub distance: u32,
    /// Even a large grid prefetches, by one iteration.
    pub always: bool,
    /// Each with the steps in which its addresses are asked for.
    pub loads: Vec<(Op, AccessPattern)>,
    /// The ops of the body that their addresses and masks need, in program order.
    pub addressing: Vec<Op>,
}

pub(super) fn prefetch_loops(context: Context, schedule: &mut Schedule) {
    let Context { f, analysis, thread_bits, .. } = context;
    for around in f.ops_within(f.body).into_iter().filter(|&op| may_run_ahead(&f[op].kind)) {
        let body = f[around].regions[0];
        let is_simple = |op: Op| !is_loop(&f[op].kind) && !matches!(f[op].kind, OpKind::Dot { .. });
        if schedule.pipelines.contains_key(&around) || !f.ops_within(body).into_iter().all(is_simple) {
            continue;
        }
        let (mut loads, mut needed, mut bytes, mut always) = (Vec::new(), Vec::new(), 0, false);
        for &load in f[body].ops.iter().filter(|&&op| matches!(f[op].kind, OpKind::Load(access) if !access.volatile)) {
            let Some(pattern) = AccessPattern::of(f, analysis, &f[load]) else { continue };
            let Some(sectors) = pattern.by_sectors(analysis) else { continue };
            let moves =
                context.nesting.is_inside(f, pattern.pointers, around) && f.elem(pattern.pointers) == Scalar::PTR;
            let is_cheap = |op: Op| {
                f[op].kind.effect() == Effect::Pure && f[op].results.iter().all(|&value| analysis.recomputable(value))
            };
            let direct = analysis.recomputable(pattern.pointers) && analysis.recomputable(pattern.mask);
            if let Some(ops) = index_slice(context, around, load, is_cheap).ok().filter(|_| moves && direct) {
                // Whole vectors are prefetched as they are loaded, which measures faster than by sectors.
                loads.push((
                    load,
                    if pattern.vector * pattern.element_bytes == VECTOR_BYTES { pattern } else { sectors },
                ));
                always |= pattern.is_narrow() && !schedule.edged.contains_key(&load);
                needed.extend(ops);
                bytes += f.ty(f[load].results[0]).bytes();
            }
        }
        let distance = (BYTES_PER_WARP << (thread_bits - 5)).checked_div(bytes).unwrap_or(0).min(MAX_DISTANCE) as u32;
        if distance > 0 {
            let addressing = f[body].ops.iter().copied().filter(|op| needed.contains(op)).collect();
            schedule.prefetches.insert(around, Prefetch { distance, always, loads, addressing });
        }
    }
}

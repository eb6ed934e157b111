//! Gives stages to a loop that only loads and accumulates, so that its tiles arrive in rings though it asks for none.
//!
//! Legal where the loop writes nothing, since two arguments may be one tensor, and `cp.async` can take its loads.
//! It pays only if it takes them all, as a plain load would wait behind the copies. It does not in loops that reduce;
//! in kernels of several passes, which find their rows in the cache that rings take from; nor where a program walks
//! along one row, which is often a single tile.

use kernelc_ir::{Effect, Function, LoopHints, Op, OpKind};

use super::{Context, Schedule};
use crate::dead_code::Liveness;
use crate::flow::is_loop;
use crate::gpu::{MAX_STAGES, Options};

/// For each thread. It leaves a multiprocessor room for 24 warps.
const RING_BYTES: u64 = 256;
const FEWEST_STAGES: u64 = 3;
const MOST_STAGES: u64 = 6;

/// The function with stages for its one loop, if that gains by them.
pub(in crate::gpu) fn stage_reading_loop(context: Context, options: &Options) -> Option<Function> {
    let Context { f, analysis, nesting, dots, thread_bits, .. } = context;
    let ops = f.ops_within(f.body);
    let without_stages = ops.iter().filter_map(|&op| match f[op].kind {
        OpKind::For(hints @ LoopHints { stages: None, .. }) => Some((op, hints)),
        _ => None,
    });
    let [(around, hints)] = without_stages.collect::<Vec<_>>()[..] else { return None };
    let (count, inner) = (f[around].operands[0], f.ops_within(f[around].regions[0]));
    let is_plain = |&op: &Op| match f[op].kind {
        OpKind::Reduce { .. } | OpKind::Scan { .. } => false,
        ref kind => !is_loop(kind) && kind.effect() != Effect::Write,
    };
    (dots.is_empty() && inner.iter().all(is_plain)).then_some(())?;

    let loads = inner.iter().filter(|&&op| matches!(f[op].kind, OpKind::Load(_)));
    let tiles: Vec<_> = loads.map(|&op| f.ty(f[op].results[0])).collect();
    let bytes: u64 = tiles.iter().map(|tile| tile.bytes() >> thread_bits).sum();
    let stages = RING_BYTES.checked_div(bytes)?.min(MOST_STAGES);
    let is_brief = (0..stages as i64).contains(&analysis.range(count).high);
    let strides_over_grid = || {
        let counting = Liveness::of(f, nesting, [], [count]);
        ops.iter().any(|&op| matches!(f[op].kind, OpKind::NumPrograms(_)) && counting.ops.contains(op))
    };
    let has_rows = tiles.iter().any(|tile| tile.shape.long_axes().count() > 1);
    (stages >= FEWEST_STAGES && !is_brief && (has_rows || strides_over_grid())).then_some(())?;

    let mut staged = f.clone();
    staged[around].kind = OpKind::For(LoopHints { stages: Some(stages as u32), ..hints });
    let schedule = Schedule::plan(Context { f: &staged, ..context }, options, MAX_STAGES);
    (schedule.pipelines.get(&around)?.loads.len() == tiles.len()).then_some(staged)
}

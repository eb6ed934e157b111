//! Picks the instruction and the accumulator's layout for each dot.

use kernelc_ir::layout::{Layout, LinearMap, bits_of};
use kernelc_ir::{Function, Op, OpKind, Shape};
use rustc_hash::FxHashMap;

pub(super) type DotPlans = FxHashMap<Op, DotPlan>;

pub(super) struct DotPlan {
    /// Of the accumulator.
    pub layout: Layout,
}

pub(super) fn plan_dots(f: &Function, thread_bits: u32) -> DotPlans {
    let dots = f.ops_within(f.body).into_iter().filter(|&op| matches!(f[op].kind, OpKind::Dot { .. }));
    dots.map(|op| (op, DotPlan { layout: register_blocks(f.shape(f[op].results[0]), thread_bits) })).collect()
}

/// Blocks that are as square as they can be in each thread, so that a loaded element serves many products.
fn register_blocks(shape: Shape, thread_bits: u32) -> Layout {
    let rank = shape.rank();
    let per_thread = shape.position_bits().saturating_sub(thread_bits);
    let columns = bits_of(shape.axis_mask(rank - 1)).skip(per_thread.div_ceil(2).min(2) as usize);
    let kept_columns = shape.axis_bits(rank - 1).saturating_sub(per_thread.div_ceil(2)) as usize;
    let others = (0..rank - 1).rev().flat_map(|axis| bits_of(shape.axis_mask(axis)));
    let bits = columns.clone().take(kept_columns).chain(others).chain(columns.skip(kept_columns));
    let threads: LinearMap = bits.chain(std::iter::repeat(0)).take(thread_bits as usize).collect();
    Layout::new(threads, shape.position_bits())
}

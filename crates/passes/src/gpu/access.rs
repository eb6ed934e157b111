//! How a tile of pointers is best accessed, and what it costs in other layouts.

use std::collections::VecDeque;

use kernelc_ir::layout::{LANE_BITS, Layout, bits_of};
use kernelc_ir::{AtomicOp, BinaryOp, Function, OpData, OpKind, Scalar, Shape, Type, Value};

use super::schedule::Context;
use super::views::order_from;
use crate::analysis::{Analysis, Step};
use crate::specialize::{LINE_BYTES, VECTOR_BYTES};

const REGISTER_BYTES: u32 = 4;
const SECTOR_BYTES: u32 = 32;
const PERIOD_SEARCH_OPS: usize = 32;
/// Two loads for each vector save nothing with shorter ones.
const LEAST_SHIFTED_BYTES: u32 = 8;

/// What a vector needs: to divide the tile's extent, consecutive addresses, an aligned start, and one mask bit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Limit {
    Extent,
    Run,
    Alignment,
    Mask,
}

#[derive(Clone, Copy)]
pub(super) struct AccessPattern {
    pub pointers: Value,
    pub mask: Value,
    pub shape: Shape,
    pub element_bytes: u32,
    /// The axis along which neighbours are nearest in memory.
    pub axis: usize,
    /// The bytes between them. Where that is not known, they are taken to be consecutive.
    pub spacing: u32,
    /// The most elements that one instruction can move.
    pub vector: u32,
    /// The mask repeats after this many, as `i % 2` does. A thread that holds them all knows which it skips.
    pub period: u32,
    pub writes: bool,
    /// Its vectors are not aligned, so each is cut from two that are.
    pub shifted: bool,
}

impl AccessPattern {
    /// The pattern of a load, store or atomic.
    pub fn of(f: &Function, analysis: &Analysis, op: &OpData) -> Option<AccessPattern> {
        let (mask, data, vectorises) = match op.kind {
            OpKind::Load(_) => (op.operands[1], op.results[0], true),
            OpKind::Store(_) => (op.operands[2], op.operands[1], true),
            OpKind::Atomic { .. } => (op.operands[2], op.operands[1], false),
            OpKind::CompareExchange { .. } => (op.operands[3], op.operands[1], false),
            _ => return None,
        };
        let (pointers, Type { elem, shape }) = (op.operands[0], f.ty(data));
        let element_bytes = elem.bytes();
        let nearness = |&axis: &usize| match analysis.step(pointers, axis) {
            _ if shape[axis] == 1 => 0,
            _ if let run @ 2.. = analysis.run_with_stride(pointers, axis, element_bytes.into()) => 4 + run,
            Step::Const(stride) if stride != 0 && stride.unsigned_abs() < LINE_BYTES.into() => 4,
            Step::Unknown | Step::Uniform => 3,
            Step::Const(0) => 1,
            Step::Const(_) => 2,
        };
        let axis = (0..shape.rank()).max_by_key(nearness).unwrap_or(0);
        let widest = if vectorises { VECTOR_BYTES / element_bytes } else { 1 };
        let writes = !matches!(op.kind, OpKind::Load(_));
        let stride = analysis.facts(pointers).axes[axis].stride.unsigned_abs();
        let spacing = stride.clamp(element_bytes.into(), LINE_BYTES.into()) as u32;
        let pattern = AccessPattern {
            pointers,
            mask,
            shape,
            element_bytes,
            axis,
            spacing,
            period: 1,
            vector: widest,
            writes,
            shifted: false,
        };
        let vector = pattern.limits(analysis).into_iter().fold(widest, |vector, (_, most)| vector.min(most));
        let period = if vector == 1 { period_of(f, analysis, mask, axis) } else { 1 };
        Some(AccessPattern { vector, period, ..pattern })
    }

    /// The pattern in which `op` is lowered. Additions of floats whose old values nobody wants can be vectors too.
    pub fn on_target(context: Context, op: &OpData, result_is_used: bool) -> Option<AccessPattern> {
        let pattern = AccessPattern::of(context.f, context.analysis, op)?;
        let widest = AccessPattern::widest_atomic(context, op, result_is_used).max(pattern.vector);
        let vector = pattern.limits(context.analysis).into_iter().fold(widest, |vector, (_, most)| vector.min(most));
        Some(AccessPattern { vector, ..pattern })
    }

    /// The most elements that one instruction could take of `op`, as an atomic.
    pub fn widest_atomic(Context { f, target, .. }: Context, op: &OpData, result_is_used: bool) -> u32 {
        let adds =
            matches!(op.kind, OpKind::Atomic { op: AtomicOp::FAdd, .. }) && f.elem(op.operands[0]) == Scalar::PTR;
        let elem = f.elem(op.operands[1]);
        if adds && !result_is_used { target.atomic_add_bytes(elem) / elem.bytes() } else { 1 }
    }

    /// Whether an instruction leaves part of a register empty, so that even a full GPU has too few bytes on their way.
    pub fn is_narrow(&self) -> bool {
        self.vector * self.element_bytes < REGISTER_BYTES
    }

    /// The most elements to a vector that each condition allows by itself.
    pub fn limits(&self, analysis: &Analysis) -> [(Limit, u32); 4] {
        let [run, aligned, masked] = analysis.vector_limits(self.pointers, self.mask, self.axis, self.element_bytes);
        let whole = self.shape.get(self.axis).map_or(1, |extent| 1 << extent.trailing_zeros());
        [(Limit::Extent, whole), (Limit::Run, run), (Limit::Alignment, aligned), (Limit::Mask, masked)]
    }

    /// The same addresses in steps of the cache's sectors, if they are consecutive for that long.
    pub fn by_sectors(self, analysis: &Analysis) -> Option<AccessPattern> {
        let vector = SECTOR_BYTES / self.element_bytes;
        let consecutive = analysis.run_with_stride(self.pointers, self.axis, self.element_bytes.into());
        (consecutive.min(*self.shape.get(self.axis)?) >= vector).then_some(AccessPattern { vector, ..self })
    }

    /// The widest vectors that leave no thread idle, with neighbouring lanes on neighbouring vectors.
    pub fn coalesced(&self, thread_bits: u32) -> Layout {
        let per_thread = 1 << self.shape.position_bits().saturating_sub(thread_bits);
        Layout::blocked(
            self.shape,
            &order_from(self.shape, self.axis),
            self.vector.max(self.period).min(per_thread),
            thread_bits,
        )
    }

    /// As coalesced as it can be while each warp keeps the elements that it has in `other`.
    pub fn coalesced_within(&self, other: &Layout) -> Layout {
        let bits = order_from(self.shape, self.axis).into_iter().flat_map(|axis| bits_of(self.shape.axis_mask(axis)));
        let free: Vec<u32> = bits.filter(|bit| !other.warps().contains(bit)).collect();
        let vector = (self.vector.ilog2() as usize).min(free.len().saturating_sub(LANE_BITS));
        let lanes = free[vector..].iter().copied().chain(std::iter::repeat(0)).take(LANE_BITS);
        Layout::new(lanes.chain(other.warps().iter().copied()).collect(), self.shape.position_bits())
    }

    pub fn vector_in(&self, layout: &Layout) -> u32 {
        let vector = if self.vector == 1 { 1 } else { self.vector.min(layout.run_length(self.shape, self.axis)) };
        if self.shifted && vector * self.element_bytes < LEAST_SHIFTED_BYTES { 1 } else { vector }
    }

    /// The register bits that one instruction covers.
    pub fn vector_bits(&self, layout: &Layout) -> Vec<u32> {
        bits_of(self.vector_in(layout) - 1).map(|step| self.shape.position(self.axis, step)).collect()
    }

    /// The instructions that a warp issues, the cache lines that they touch, and the sectors that they waste: the L1 cache
    /// gathers no writes, so a sector that two instructions fill travels twice.
    pub fn cost(&self, layout: &Layout) -> f32 {
        // What a small tile costs is in its instructions and conversions, and not in its lines.
        let is_small = self.shape.position_bits() as usize <= layout.threads.len();
        let spacing = if is_small { self.element_bytes } else { self.spacing };
        let touched = |bytes: u32| {
            let stays = |lane: u32| (1..bytes).contains(&(self.shape.coordinate(lane, self.axis) * spacing));
            (1 << layout.lanes().iter().filter(|&&lane| lane != 0 && !stays(lane)).count()) as f32
        };
        let vector = self.vector_in(layout);
        let filled = touched(0) * (vector * self.element_bytes) as f32 / SECTOR_BYTES as f32;
        let wasted = if self.writes { touched(SECTOR_BYTES) - filled } else { 0.0 };
        let kept = if self.period > 1 && layout.run_length(self.shape, self.axis) >= self.period { 0.5 } else { 1.0 };
        kept * (layout.register_count() / vector) as f32 * (0.5 + touched(LINE_BYTES) + wasted)
    }
}

/// The least power of two, up to a few, modulo which `mask` looks at an index that counts along `axis`; or else one.
fn period_of(f: &Function, analysis: &Analysis, mask: Value, axis: usize) -> u32 {
    let modulus = |op: &OpData| match op.kind {
        OpKind::Binary(BinaryOp::And) => f.constant(op.operands[1])?.checked_add(1),
        OpKind::Binary(BinaryOp::RemS | BinaryOp::RemU | BinaryOp::FloorMod) => f.constant(op.operands[1]),
        _ => None,
    };
    let (mut pending, mut periods) = (VecDeque::from([mask]), Vec::new());
    for _ in 0..PERIOD_SEARCH_OPS {
        let Some(value) = pending.pop_front() else { break };
        let Some(op) = f.producer(value).filter(|op| op.kind.is_elementwise() && !f.ty(value).is_scalar()) else {
            continue;
        };
        let counts = |&period: &u64| u64::from(analysis.run_with_stride(op.operands[0], axis, 1)) >= period;
        periods.extend(modulus(op).filter(|period| matches!(period, 2 | 4 | 8)).filter(counts));
        pending.extend(&op.operands);
    }
    periods.into_iter().min().map_or(1, |period| period as u32)
}

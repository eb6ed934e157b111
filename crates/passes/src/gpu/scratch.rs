//! Lays out shared memory, reusing the space of buffers that are dead.

use std::cmp::Reverse;
use std::ops::Range;

use kernelc_ir::layout::LANE_BITS;
use kernelc_ir::{BinaryOp, Block, Builder, Function, GpuOp, Op, OpKind, Scalar, Value, Values, rewrite_ops};
use rustc_hash::FxHashMap;

use super::barriers::{Candidates, Memory};
use super::budget::PROGRAM_WARPS;
use crate::flow;

/// Buffers up to this size get space of their own, which saves the barrier that reuse needs.
const SMALL_BYTES: u32 = 256;
/// How much space all such buffers may take.
const SMALL_TOTAL: u32 = 1024;
const BANK_ROW_BYTES: u32 = 128;

struct Buffer {
    pointer: Value,
    bytes: u32,
    /// In the numbering of a walk over the ops.
    live: Range<u32>,
}

/// The bytes that each `Alloc` gets.
pub(super) fn allocate(f: &Function, candidates: &Candidates) -> FxHashMap<Value, Range<u32>> {
    let mut buffers = Vec::new();
    find_lifetimes(f, f.body, candidates, &mut buffers, &mut 0);
    let mut reserved = 0;
    for buffer in buffers.iter_mut().filter(|buffer| buffer.bytes <= SMALL_BYTES) {
        reserved += buffer.bytes;
        if reserved <= SMALL_TOTAL {
            buffer.live = 0..u32::MAX;
        }
    }
    buffers.sort_by_key(|buffer| Reverse(buffer.bytes));

    let mut extents = FxHashMap::<Value, Range<u32>>::default();
    for (index, buffer) in buffers.iter().enumerate() {
        let alive = buffers[..index].iter().filter(|other| overlap(&other.live, &buffer.live));
        let mut taken: Vec<&Range<u32>> = alive.map(|other| &extents[&other.pointer]).collect();
        taken.sort_by_key(|extent| extent.start);
        // A swizzle repeats every 1024 bytes and must start on its own period.
        let alignment = 1 << buffer.bytes.trailing_zeros().clamp(4, 10);
        let start = taken.into_iter().fold(0u32, |start, other| {
            if overlap(other, &(start..start.saturating_add(buffer.bytes))) {
                other.end.checked_next_multiple_of(alignment).unwrap_or(u32::MAX)
            } else {
                start
            }
        });
        extents.insert(buffer.pointer, start..start.saturating_add(buffer.bytes));
    }
    extents
}

fn overlap(first: &Range<u32>, second: &Range<u32>) -> bool {
    first.start < second.end && second.start < first.end
}

fn find_lifetimes(f: &Function, block: Block, candidates: &Candidates, buffers: &mut Vec<Buffer>, now: &mut u32) {
    for &op in &f[block].ops {
        *now += 1;
        let start = *now;
        if let OpKind::Alloc { bytes } = f[op].kind {
            buffers.push(Buffer { pointer: f[op].results[0], bytes, live: start..start + 1 });
        }
        for touch in candidates.get(&op).into_iter().flat_map(|candidate| &candidate.touches) {
            if let Some(buffer) = buffers.iter_mut().rfind(|buffer| Memory::Shared(buffer.pointer) == touch.memory) {
                buffer.live.end = start + 1;
            }
        }
        f[op].regions.iter().for_each(|&region| find_lifetimes(f, region, candidates, buffers, now));
        if flow::is_loop(&f[op].kind) {
            // The next iteration needs what this one used of the buffers from before the loop.
            for buffer in buffers.iter_mut().filter(|buffer| buffer.live.start < start && buffer.live.end > start) {
                buffer.live.end = *now + 1;
            }
        }
    }
}

/// The threads that hold one program's tiles, and so share its buffers and barriers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sharers {
    All,
    First(u32),
    EachWarp,
}

/// Replaces each `Alloc` by its address, and each barrier by one for `sharers`.
pub(super) fn resolve(f: &Function, extents: &FxHashMap<Value, Range<u32>>, sharers: Sharers) -> Function {
    let bytes = extents.values().map(|extent| extent.end).max().unwrap_or(0);
    let of_warp = || bytes.next_multiple_of(BANK_ROW_BYTES);
    let replace = |b: &mut Builder, op: Op| match (&f[op].kind, sharers) {
        (OpKind::Alloc { .. }, _) => {
            let mut base = b.op(OpKind::Scratch, &[], Scalar::SHARED_PTR);
            if sharers == Sharers::EachWarp {
                let thread = b.gpu(GpuOp::ThreadId, &[])[0];
                let warp = b.binary_imm(BinaryOp::ShrU, thread, LANE_BITS as i64);
                base = b.ptr_add(base, warp, of_warp());
            }
            Some(Values::from_slice(&[b.ptr_add_bytes(base, extents[&f[op].results[0]].start.into())]))
        }
        (OpKind::Barrier, Sharers::First(threads)) => {
            let barrier = b.i32(0);
            Some(b.gpu(GpuOp::BarrierSync { threads }, &[barrier]))
        }
        (OpKind::Barrier, Sharers::EachWarp) => Some(b.gpu(GpuOp::SyncWarp, &[])),
        _ => None,
    };
    let mut resolved = rewrite_ops(f, |b, op, _| {
        // Ops have their places by now. Only the addresses of buffers are new, and may move.
        b.set_hoisting(true);
        let replaced = replace(b, op);
        b.set_hoisting(f[op].results.iter().any(|&result| f.elem(result) == Scalar::SHARED_PTR));
        replaced
    });
    resolved.scratch_bytes = if sharers == Sharers::EachWarp { of_warp() * PROGRAM_WARPS } else { bytes };
    resolved
}

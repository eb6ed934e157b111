//! How many threads a block has, and how its roles share the registers.

use kernelc_ir::GpuTarget;

use super::dots::DotPlans;
use super::schedule::{GridOrder, Schedule};

const WARP: u32 = 32;
const WARPGROUP: u32 = 128;
/// The warps of a block in which each runs programs of its own.
pub(super) const PROGRAM_WARPS: u32 = 4;
/// With no more accumulators than this in a thread, a block leaves room for a producer as it is.
const FEW_ACCUMULATORS: u32 = 64;
/// A `wgmma` with no more columns than this fits in the 128 registers that two blocks of 256 threads start with.
const NARROW_COLUMNS: u32 = 128;
/// What each block takes of its multiprocessor's shared memory, beyond its own.
const RESERVED_BYTES: u64 = 1024;
/// Room for barriers and the buffers of small reductions.
const SMALL_BYTES: u64 = 1024;
/// Registers limit a kernel with dots to about this many blocks on a multiprocessor.
const MOST_BLOCKS: u64 = 3;

pub(super) struct RegisterBudget {
    pub threads: u32,
    /// The registers of a producer's and of a consumer's thread, where the first gives some to the second.
    pub exchange: Option<(u32, u32)>,
}

impl RegisterBudget {
    pub fn new(schedule: &Schedule, dots: &DotPlans, thread_bits: u32, target: &GpuTarget) -> RegisterBudget {
        let consumers = 1 << thread_bits;
        let Some(roles) = &schedule.roles else {
            let threads = if schedule.order == GridOrder::InWarps { PROGRAM_WARPS * WARP } else { consumers };
            return RegisterBudget { threads, exchange: None };
        };
        let mut layouts: Vec<_> = dots.values().map(|plan| (plan.operands[0].in_registers, &plan.layout)).collect();
        layouts.sort_by_key(|(chained, layout)| (*chained, std::cmp::Reverse(layout.registers.count_ones())));
        layouts.dedup_by_key(|(chained, _)| *chained);
        let accumulators: u32 = layouts.iter().map(|(_, layout)| layout.register_count()).sum();
        let two_blocks_fit = resident_blocks(roles.bytes(), target) >= 2;
        // ptxas refuses an instruction that needs more registers than a thread starts with, whatever it gains later.
        let fits_at_entry = dots.values().map(|plan| plan.operands[1].shape).all(|b| b[b.rank() - 1] <= NARROW_COLUMNS);
        // Registers move only between whole warpgroups. Each pair uses the register file as fully as it can.
        let exchange = match consumers / WARPGROUP {
            _ if accumulators <= FEW_ACCUMULATORS && consumers < 4 * WARPGROUP => None,
            1 => (two_blocks_fit && fits_at_entry).then_some((24, 232)),
            2 if schedule.order == (GridOrder::Persistent { paired: true }) => Some((40, 232)),
            2 => Some((24, 240)),
            _ => Some((24, 112)),
        };
        RegisterBudget { threads: consumers + if exchange.is_some() { WARPGROUP } else { WARP }, exchange }
    }
}

/// How many blocks with `bytes` of buffers a multiprocessor has shared memory for.
pub(super) fn blocks_by_memory(bytes: u64, target: &GpuTarget) -> u64 {
    (u64::from(target.shared_bytes) + RESERVED_BYTES) / (bytes + SMALL_BYTES + RESERVED_BYTES)
}

/// How many such blocks it holds, if they have large dots.
pub(super) fn resident_blocks(bytes: u64, target: &GpuTarget) -> u64 {
    blocks_by_memory(bytes, target).clamp(1, MOST_BLOCKS)
}

/// What a block with `bytes` of buffers can have in all without pushing another block out.
pub(super) fn share_of_memory(bytes: u64, target: &GpuTarget) -> u64 {
    (u64::from(target.shared_bytes) + RESERVED_BYTES) / resident_blocks(bytes, target) - RESERVED_BYTES
}

/// What it can add to its buffers.
pub(super) fn spare_bytes(bytes: u64, target: &GpuTarget) -> u64 {
    share_of_memory(bytes, target).saturating_sub(bytes + SMALL_BYTES)
}

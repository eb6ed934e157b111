//! How many threads a block has, and how its roles share the registers.

use kernelc_ir::{Function, GpuTarget, Stage};

use super::pressure::{REGISTER_FILE, peak_registers};
use super::schedule::{Context, GridOrder, Schedule};

const WARP: u32 = 32;
const WARPGROUP: u32 = 128;
/// The warps of a block in which each runs programs of its own.
pub(super) const PROGRAM_WARPS: u32 = 4;
/// With no more accumulators than this in a thread, a block leaves room for a producer as it is.
const FEW_ACCUMULATORS: u32 = 64;
/// Likewise for all of its tiles, if two blocks are to fit.
const FEW_REGISTERS: u32 = 112;
/// A `wgmma` with no more columns than this fits in the 128 registers that two blocks of 256 threads start with.
const NARROW_COLUMNS: u32 = 128;
/// What each block takes of its multiprocessor's shared memory, beyond its own.
const RESERVED_BYTES: u64 = 1024;
/// Room for barriers and the buffers of small reductions.
const SMALL_BYTES: u64 = 1024;
/// Registers limit a kernel with dots to about this many blocks on a multiprocessor.
const MOST_BLOCKS: u64 = 3;
/// Registers are allotted in such steps. Giving up more than a few of them would spill.
const REGISTER_STEP: u32 = 8;
const MOST_STEPS_DOWN: u32 = 3;
/// With fewer, a multiprocessor has warps enough.
const LEAST_REGISTERS: u32 = 80;

pub(super) struct RegisterBudget {
    pub threads: u32,
    /// The registers of a producer's and of a consumer's thread, where the first gives some to the second.
    pub exchange: Option<(u32, u32)>,
}

impl RegisterBudget {
    pub fn new(context: Context, schedule: &Schedule) -> RegisterBudget {
        let Context { dots, thread_bits, target, .. } = context;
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
            1 | 2 if accumulators <= FEW_ACCUMULATORS && peak_registers(context) <= FEW_REGISTERS => None,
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

/// A limit, a little under the `registers` that `code` has been given, with which one more block fits. The assembler does
/// not look for that in a block with a lone producer warp, which takes room in one quarter of the register file.
pub fn registers_for_another_block(code: &Function, registers: u32, target: &GpuTarget) -> Option<u32> {
    let Stage::Thread { threads } = code.stage else { return None };
    let warps = (threads % WARPGROUP == WARP && !code.needs.tensor_maps.is_empty()).then_some(threads / WARP)?;
    let blocks = |registers: u32| REGISTER_FILE / WARPGROUP / registers * (WARPGROUP / WARP) / warps;
    let allotted = registers.next_multiple_of(REGISTER_STEP);
    let mut limits = (1..=MOST_STEPS_DOWN).filter_map(|steps| allotted.checked_sub(steps * REGISTER_STEP));
    let limit = limits.find(|&limit| limit >= LEAST_REGISTERS && blocks(limit) > blocks(allotted))?;
    let bytes = u64::from(code.scratch_bytes).saturating_sub(SMALL_BYTES);
    (u64::from(blocks(limit)) <= blocks_by_memory(bytes, target)).then_some(limit)
}

/// How many blocks with `bytes` of buffers it holds, if they have large dots.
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

#[cfg(test)]
mod tests {
    use kernelc_ir::Builder;
    use kernelc_ir::launch::{Formula, TensorMap};

    use super::*;

    fn limit(threads: u32, scratch_bytes: u32, registers: u32) -> Option<u32> {
        let mut code = Builder::new("kernel", Stage::Thread { threads }).finish();
        let (base, extents, tile) = (Formula::Argument(0), vec![Formula::Const(8)], vec![8]);
        code.needs.tensor_maps =
            vec![TensorMap { element_bytes: 2, base, extents, strides: vec![], tile, swizzle_bytes: 0 }];
        code.scratch_bytes = scratch_bytes;
        registers_for_another_block(&code, registers, &GpuTarget::SM_90)
    }

    #[test]
    fn a_limit_is_near_and_lets_another_block_in() {
        assert_eq!(limit(160, 40 << 10, 135), Some(128));
        assert_eq!(limit(160, 40 << 10, 102), Some(96));
        assert_eq!(limit(160, 40 << 10, 128), None, "too far");
        assert_eq!(limit(160, 100 << 10, 135), None, "shared memory holds only two");
        assert_eq!(limit(256, 40 << 10, 135), None, "no lone warp");
    }
}

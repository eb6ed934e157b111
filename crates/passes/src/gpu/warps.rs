//! Chooses how many warps run a program, where `num_warps` would spill registers or leave most of the GPU idle.
//!
//! Legal where no program can tell: programs do not wait for each other, so it does not matter how many run at once,
//! and no inline PTX reads a special register or other lanes. Only the order of a reduction's sums can change.

use kernelc_ir::layout::LANE_BITS;
use kernelc_ir::{Function, Op, OpKind};

use super::dots::{DotPlan, Instruction, overlap_dots};
use super::pressure::{peak_registers, registers_for_tiles};
use super::schedule::{Context, Schedule, programs_are_independent};
use super::{MAX_STAGES, Options, Speculation, Transformation, budget, with_context};
use crate::flow::is_loop;

/// Eight warps can use the whole register file, so more would gain nothing.
const FULL_THREAD_BITS: u32 = 8;
/// The rows of a dot that give two warpgroups an instruction each.
const TWO_GROUP_ROWS: u32 = 128;

/// A GPU starts about 1.6 blocks in a nanosecond, in which its memory moves about this much.
const TINY_BYTES: u64 = 2048;
const TINY_ELEMENTS: u64 = 256;

fn may_choose(f: &Function) -> bool {
    let reads_its_place =
        |op: Op| matches!(&f[op].kind, OpKind::InlineAsm { text, .. } if text.contains('%') || text.contains(".sync"));
    programs_are_independent(f) && !f.ops_within(f.body).into_iter().any(reads_its_place)
}

/// Whether twice as many warps would do better.
pub(super) fn wants_more(context: Context, options: &Options) -> bool {
    let Context { f, dots, thread_bits, target, .. } = context;
    if thread_bits >= FULL_THREAD_BITS || !options.allows(Transformation::MoreWarps) || !may_choose(f) {
        return false;
    }
    let splits_by_rows = |(&dot, plan): (&Op, &DotPlan)| {
        let shape = f.shape(f[dot].results[0]);
        plan.instruction == Instruction::Wgmma && shape[shape.rank() - 2] >= TWO_GROUP_ROWS
    };
    // One warpgroup alone on a multiprocessor leaves the tensor cores idle whenever it does anything else.
    let is_alone = || {
        let bytes = Schedule::plan(context, options, MAX_STAGES).least_bytes();
        budget::resident_blocks(bytes, target) == 1
    };
    let makes_room_to_overlap = || {
        let overlaps = |context: Context| options.overlaps(target) && overlap_dots(context).is_some();
        dots.len() > 1 && !overlaps(context) && with_context(f, target, thread_bits + 1, overlaps)
    };
    peak_registers(context) > registers_for_tiles(thread_bits)
        || !dots.is_empty() && dots.iter().all(splits_by_rows) && (is_alone() || makes_room_to_overlap())
}

/// Whether programs do so little that starting a block for each would take longer. Each then gets a single warp.
pub(super) fn wants_one(f: &Function, options: &Options) -> bool {
    let (mut moved, mut is_tiny) = (0, true);
    f.walk(f.body, &mut |op| {
        let data = &f[op];
        is_tiny &= !is_loop(&data.kind)
            && !matches!(data.kind, OpKind::Dot { .. } | OpKind::Alloc { .. })
            && data.results.iter().all(|&result| f.shape(result).count() <= TINY_ELEMENTS);
        moved += match data.kind {
            OpKind::Load(_) => f.ty(data.results[0]).bytes(),
            OpKind::Store(_) | OpKind::Atomic { .. } => f.ty(data.operands[1]).bytes(),
            _ => 0,
        };
    });
    // Counting the programs needs a guard.
    let allowed = options.allows(Transformation::WarpPrograms) && options.speculation != Speculation::Nothing;
    allowed && is_tiny && moved <= TINY_BYTES && may_choose(f)
}

pub(super) fn thread_bits_of(warps: u32) -> u32 {
    LANE_BITS as u32 + warps.ilog2()
}

//! Lowers tile IR to the code of one GPU thread.

mod access;
mod assign;
mod barriers;
mod conversion;
mod dot_plan;
mod emit;
mod lower;
mod scratch;
mod views;

use kernelc_ir::layout::LANE_BITS;
use kernelc_ir::{Diagnostic, Effect, Function, GpuTarget, Loc, OpKind};

use self::assign::Layouts;
use self::emit::Emitter;
use self::lower::Decisions;
use crate::analysis::Analysis;
use crate::flow::Nesting;
use crate::{LowerError, eliminate_dead_code, expand_blocks, numerics};

const MAX_WARPS: u32 = 32;
/// A thread has 255 registers. Far past that a kernel takes minutes to compile and runs from local memory.
const MAX_ELEMENTS_PER_THREAD: u64 = 8192;
/// Larger conversions take several rounds, so that they do not cost occupancy.
const CONVERSION_BYTES: u32 = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    /// A power of two, at most 32.
    pub warps: u32,
    /// How many iterations of a pipelined loop are in flight, where shared memory allows.
    pub stages: u32,
    /// The code may rely on conditions that only the launcher can check, as tensor maps do.
    pub tensor_maps: bool,
}

pub struct Lowered {
    /// Thread IR.
    pub function: Function,
    /// The stages that fitted.
    pub stages: u32,
}

pub fn lower(f: &Function, target: &GpuTarget, options: &Options) -> Result<Lowered, LowerError> {
    if !options.warps.is_power_of_two() || options.warps > MAX_WARPS {
        let message = format!("num_warps must be a power of two up to {MAX_WARPS}, not {}", options.warps);
        return Err(f.diagnostic(Loc::UNKNOWN, message).into());
    }
    let thread_bits = LANE_BITS as u32 + options.warps.ilog2();
    let mut f = numerics::for_gpu(&expand_blocks(f), target);
    eliminate_dead_code(&mut f);
    let (f, analysis, nesting) = (&f, &Analysis::of(&f), &Nesting::of(&f));
    check_legality(f, thread_bits)?;
    let dots = &dot_plan::plan_dots(f, thread_bits);
    let layouts = &Layouts::choose(f, analysis, dots, thread_bits);

    let emitter = Emitter::new(f, *target, thread_bits, CONVERSION_BYTES);
    let (mut function, candidates) = lower::emit(&Decisions { f, analysis, nesting, layouts, dots }, emitter).finish();
    let extents = scratch::allocate(&function, &candidates);
    barriers::place_barriers(&mut function, &candidates, &extents);
    eliminate_dead_code(&mut function);
    let mut function = scratch::resolve(&function, &extents);
    eliminate_dead_code(&mut function);
    if function.scratch_bytes > target.shared_bytes {
        let (required, limit) = (function.scratch_bytes.into(), target.shared_bytes.into());
        return Err(LowerError::OutOfResources { resource: "shared memory", required, limit });
    }
    Ok(Lowered { function, stages: options.stages })
}

fn check_legality(f: &Function, thread_bits: u32) -> Result<(), Diagnostic> {
    for op in f.ops_within(f.body) {
        let data = &f[op];
        for &result in &data.results {
            if f.shape(result).count() >> thread_bits > MAX_ELEMENTS_PER_THREAD {
                let message = format!(
                    "a tile of {} gives each of {} threads more than {MAX_ELEMENTS_PER_THREAD} elements: use more warps or a smaller tile",
                    f.ty(result),
                    1 << thread_bits
                );
                return Err(f.diagnostic(data.loc, message));
            }
        }
        if let OpKind::Reduce { .. } | OpKind::Scan { .. } = data.kind {
            // Each thread runs a combine function by itself, so nothing in it can need the others.
            let needs_block = |&inner: &_| {
                let inner: &kernelc_ir::OpData = &f[inner];
                let writes =
                    inner.kind.effect() == Effect::Write && !matches!(inner.kind, OpKind::While | OpKind::Assume);
                writes || inner.results.iter().any(|&result| !f.ty(result).is_scalar())
            };
            if let Some(inner) = f.ops_within(data.regions[0]).into_iter().find(needs_block) {
                return Err(
                    f.diagnostic(f[inner].loc, "on a GPU, a combine function can use neither tiles nor side effects")
                );
            }
        }
    }
    Ok(())
}

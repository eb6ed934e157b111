//! Lowers tile IR to the code of one GPU thread.

mod access;
mod assign;
mod barriers;
mod budget;
mod conversion;
mod dots;
mod emit;
mod explain;
mod load_once;
mod long_rows;
mod lower;
mod narrow_divisions;
mod pressure;
mod schedule;
mod scratch;
mod speculate;
mod split_loops;
mod switches;
mod versions;
pub(crate) mod views;
mod warps;

use std::ops::Range;

use kernelc_ir::launch::Formula;
use kernelc_ir::{BinaryOp, Diagnostic, Effect, Function, GpuTarget, Loc, OpKind, Scalar, Value};
use rustc_hash::FxHashMap;

use self::assign::Layouts;
use self::budget::RegisterBudget;
pub use self::budget::registers_for_another_block;
use self::emit::{Emitter, History};
pub use self::explain::{Explanation, Language, explain};
use self::schedule::{Context, GridOrder, Schedule, TensorStore};
use self::scratch::Sharers;
pub use self::switches::{Transformation, transformations};
use crate::analysis::Analysis;
use crate::flow::Nesting;
use crate::{LowerError, eliminate_dead_code, expand_blocks, numerics};

const MAX_WARPS: u32 = 32;
const MAX_STAGES: u32 = 16;
/// A thread has 255 registers. Far past that a kernel takes minutes to compile and runs from local memory.
const MAX_ELEMENTS_PER_THREAD: u64 = 8192;
/// The assembler's time grows with the square of code that spills. Near this many ops it is minutes, and then hours.
const MAX_SPILLING_OPS: usize = 100_000;
const SPILLING_ELEMENTS: u64 = 256;
/// The shared memory that a conversion may take, from the first choice on. Larger tiles move in several rounds.
const CONVERSION_BYTES: [u32; 2] = [32 << 10, 8 << 10];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Options<'a> {
    /// A power of two, at most 32.
    pub warps: u32,
    /// How many iterations of a pipelined loop are in flight, where shared memory allows.
    pub stages: u32,
    pub speculation: Speculation,
    pub disabled: &'a [Transformation],
}

impl Options<'_> {
    fn allows(&self, transformation: Transformation) -> bool {
        !self.disabled.contains(&transformation)
    }

    fn overlaps(&self, target: &GpuTarget) -> bool {
        self.lifts_to_tensor_maps(target) && self.stages > 1 && self.allows(Transformation::Overlap)
    }

    fn lifts_to_tensor_maps(&self, target: &GpuTarget) -> bool {
        target.hopper && self.speculation == Speculation::Everything && self.allows(Transformation::TensorMaps)
    }
}

/// What the code may rely on that only the launcher can check. A launch that fails a check takes the next variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Speculation {
    /// That tiles of pointers are boxes of tensors that TMA can describe, that divided indices are small, and all of `Signs`.
    Everything,
    /// That indices are not negative.
    Signs,
    Nothing,
}

impl Speculation {
    pub fn weaker(self) -> Option<Speculation> {
        match self {
            Speculation::Everything => Some(Speculation::Signs),
            Speculation::Signs => Some(Speculation::Nothing),
            Speculation::Nothing => None,
        }
    }
}

pub struct Lowered {
    /// Thread IR.
    pub function: Function,
    /// The stages that fitted.
    pub stages: u32,
    /// The transformations that rewrote the tile IR.
    rewrites: Vec<Transformation>,
}

/// One attempt at the code, with the decisions behind it. The last is the one that fits.
struct Draft<'a> {
    context: Context<'a>,
    schedule: &'a Schedule,
    layouts: &'a Layouts,
    budget: &'a RegisterBudget,
    conversion_bytes: u32,
    /// Thread IR that still has its `Alloc`s, which get `extents`.
    code: &'a Function,
    extents: &'a FxHashMap<Value, Range<u32>>,
    history: &'a History,
}

type Observer<'a> = &'a mut dyn FnMut(Draft);

pub fn lower(f: &Function, target: &GpuTarget, options: &Options) -> Result<Lowered, LowerError> {
    lower_observed(f, target, options, &mut |_| ())
}

fn lower_observed(
    f: &Function,
    target: &GpuTarget,
    options: &Options,
    observe: Observer,
) -> Result<Lowered, LowerError> {
    if !options.warps.is_power_of_two() || options.warps > MAX_WARPS {
        let message = format!("num_warps must be a power of two up to {MAX_WARPS}, not {}", options.warps);
        return Err(f.diagnostic(Loc::UNKNOWN, message).into());
    }
    let mut rewrites = Vec::new();
    let (source, mut f) = (f, prepare(f, target, options, &mut rewrites));
    let mut thread_bits = warps::thread_bits_of(if warps::wants_one(&f, options) { 1 } else { options.warps });
    while with_context(&f, target, thread_bits, |context| warps::wants_more(context, options)) {
        thread_bits += 1;
    }
    check_legality(&f, thread_bits)?;
    let mut apply = |which: Transformation, pass: &dyn Fn(Context) -> Option<Function>| {
        let wanted = if which == Transformation::Overlap { options.overlaps(target) } else { options.allows(which) };
        if let Some(changed) = wanted.then(|| with_context(&f, target, thread_bits, pass)).flatten() {
            f = changed;
            eliminate_dead_code(&mut f);
            rewrites.push(which);
        }
    };
    apply(Transformation::LongRows, &long_rows::park_long_rows);
    apply(Transformation::CopyAhead, &|context| schedule::stage_reading_loop(context, options));
    apply(Transformation::LoadEarly, &|context| schedule::load_early(context, options.stages));
    apply(Transformation::SwapOperands, &dots::swap_operands);
    apply(Transformation::HoistDots, &|context| {
        let fits = |hoisted: Context| pressure::peak_registers(hoisted) <= pressure::registers_for_tiles(thread_bits);
        dots::hoist_dots(context).filter(|hoisted| with_context(hoisted, target, thread_bits, fits))
    });
    apply(Transformation::Overlap, &dots::overlap_dots);
    // These can need more shared memory than the kernel as it was written.
    let greedy = rewrites.iter().filter(|it| matches!(it, Transformation::LongRows | Transformation::HoistDots));
    let disabled: Vec<Transformation> = greedy.chain(options.disabled).copied().collect();
    match with_context(&f, target, thread_bits, |context| fit(context, options, rewrites, observe)) {
        Err(LowerError::OutOfResources { .. }) if disabled.len() > options.disabled.len() => {
            lower_observed(source, target, &Options { disabled: &disabled, ..*options }, observe)
        }
        lowered => lowered,
    }
}

fn with_context<T>(f: &Function, target: &GpuTarget, thread_bits: u32, work: impl FnOnce(Context) -> T) -> T {
    let (analysis, nesting) = (&Analysis::of(f), &Nesting::of(f));
    let dots = &dots::plan_dots(f, analysis, nesting, target, thread_bits);
    work(Context { f, analysis, nesting, dots, thread_bits, target })
}

/// The first lowering that fits in shared memory. It gives up the TMA store, then persistence, then large
/// conversions, then stages.
fn fit(
    context: Context,
    options: &Options,
    rewrites: Vec<Transformation>,
    observe: Observer,
) -> Result<Lowered, LowerError> {
    let target = context.target;
    let (mut stage_limit, limit) = (MAX_STAGES, u64::from(target.shared_bytes));
    loop {
        let mut schedule = Schedule::plan(context, options, stage_limit);
        let mut required = schedule.least_bytes();
        if required <= limit {
            let layouts = Layouts::choose(context, &schedule);
            let (order, stages) = (schedule.order, schedule.stages().unwrap_or(options.stages.min(stage_limit)));
            let plain = if let GridOrder::Persistent { .. } = order { GridOrder::AsLaunched } else { order };
            // While the producer runs on, conversions cannot reuse the rings. They get what costs no occupancy.
            let spare = budget::spare_bytes(required, target);
            let may_store = schedule.roles.is_some() && options.allows(Transformation::TensorStores);
            if let Some(store) = may_store.then(|| TensorStore::plan(context, &schedule, &layouts, spare)).flatten() {
                let room = (spare as u32 - store.bytes()).clamp(CONVERSION_BYTES[1], CONVERSION_BYTES[0]);
                schedule.tensor_store = Some(store);
                let function = write_code(context, &schedule, &layouts, 1 << room.ilog2(), observe);
                check_size(context, &function)?;
                if u64::from(function.scratch_bytes) <= budget::share_of_memory(required, target) {
                    return Ok(Lowered { function, stages, rewrites });
                }
                schedule.tensor_store = None;
            }
            let room = spare.min(CONVERSION_BYTES[0].into()) as u32;
            let beside_rings =
                (schedule.roles.is_some() && room >= CONVERSION_BYTES[1]).then(|| (order, 1 << room.ilog2()));
            for (order, conversion_bytes) in
                beside_rings.into_iter().chain(CONVERSION_BYTES.map(|bytes| (plain, bytes)))
            {
                schedule.order = order;
                let function = write_code(context, &schedule, &layouts, conversion_bytes, observe);
                check_size(context, &function)?;
                required = function.scratch_bytes.into();
                if required <= limit {
                    return Ok(Lowered { function, stages, rewrites });
                }
            }
        }
        stage_limit = match schedule.stages() {
            Some(stages @ 2..) => stages - 1,
            _ => return Err(LowerError::OutOfResources { resource: "shared memory", required, limit }),
        };
    }
}

/// Tile IR with only the ops that the lowering knows.
fn prepare(f: &Function, target: &GpuTarget, options: &Options, rewrites: &mut Vec<Transformation>) -> Function {
    let has_dots = f.ops_within(f.body).into_iter().any(|op| matches!(f[op].kind, OpKind::Dot { .. }));
    let mut f = crate::printing::print_coordinates(expand_blocks(f));
    // Beside dots, a failed guard would cost the tensor maps, which matter more.
    if !has_dots && options.speculation == Speculation::Everything && options.allows(Transformation::Divisions) {
        f = narrow_divisions::narrow_divisions(&f).inspect(|_| rewrites.push(Transformation::Divisions)).unwrap_or(f);
    }
    if options.speculation != Speculation::Nothing {
        f = speculate::speculate(&f, has_dots && options.lifts_to_tensor_maps(target)).unwrap_or(f);
    }
    if has_dots {
        f = dots::prepare_dots(&f, target);
    }
    if has_dots && options.allows(Transformation::Versions) {
        f = versions::split_by_alignment(&f).inspect(|_| rewrites.push(Transformation::Versions)).unwrap_or(f);
    }
    if options.allows(Transformation::LoadOnce) {
        f = load_once::load_once(&f).inspect(|_| rewrites.push(Transformation::LoadOnce)).unwrap_or(f);
    }
    if !has_dots && options.allows(Transformation::SplitLoops) {
        f = split_loops::split_loops(&f).inspect(|_| rewrites.push(Transformation::SplitLoops)).unwrap_or(f);
    }
    f = numerics::for_gpu(&f, target);
    eliminate_dead_code(&mut f);
    f
}

fn write_code(
    context: Context,
    schedule: &Schedule,
    layouts: &Layouts,
    conversion_bytes: u32,
    observe: Observer,
) -> Function {
    let Context { f, thread_bits, target, .. } = context;
    let budget = RegisterBudget::new(context, schedule);
    let emitter = Emitter::new(f, *target, thread_bits, budget.threads, conversion_bytes);
    let (mut function, candidates, history) = lower::emit(context, schedule, layouts, &budget, emitter).finish();
    let extents = scratch::allocate(&function, &candidates);
    barriers::place_barriers(&mut function, &candidates, &extents);
    eliminate_dead_code(&mut function);
    let (budget, code, history) = (&budget, &function, &history);
    observe(Draft { context, schedule, layouts, budget, conversion_bytes, code, extents: &extents, history });
    let sharers = match schedule.order {
        GridOrder::InWarps => Sharers::EachWarp,
        _ if schedule.roles.is_some() => Sharers::First(1 << thread_bits),
        _ => Sharers::All,
    };
    let mut function = scratch::resolve(&function, &extents, sharers);
    eliminate_dead_code(&mut function);
    if let GridOrder::Persistent { .. } | GridOrder::InWarps = schedule.order {
        let paired = schedule.order == GridOrder::Persistent { paired: true };
        let extents = (0..3).map(|axis| Formula::Grid(axis).resized(Scalar::I32, Scalar::I64));
        let programs = extents
            .fold(Formula::Const(1), |product, extent| Formula::binary(BinaryOp::Mul, Scalar::I64, product, extent));
        function.needs.guards.push(programs.always_within(Scalar::I64, 0, i64::from(i32::MAX) - 1));
        (function.needs.persistent, function.needs.paired) = (true, paired);
        function.needs.relay = schedule.relayed().map(|relayed| relayed.needs(history.relayed_bytes));
    }
    for copy in schedule.tensor_copies() {
        function.needs.tensor_maps.push(copy.map.clone());
        for guard in &copy.guards {
            if !function.needs.guards.contains(guard) {
                function.needs.guards.push(guard.clone());
            }
        }
    }
    function
}

fn check_size(Context { f, thread_bits, .. }: Context, code: &Function) -> Result<(), Diagnostic> {
    let ops = code.ops_within(code.body).len();
    if ops <= MAX_SPILLING_OPS {
        return Ok(());
    }
    let mut tiles = f.ops_within(f.body).into_iter().filter_map(|op| Some((op, *f[op].results.first()?)));
    let Some((op, tile)) = tiles.find(|&(_, tile)| f.shape(tile).count() >> thread_bits >= SPILLING_ELEMENTS) else {
        return Ok(());
    };
    let message = format!(
        "with a tile of {}, each thread has {ops} operations, and the limit is {MAX_SPILLING_OPS}: \
         use more warps, a smaller tile or a loop",
        f.ty(tile)
    );
    Err(f.diagnostic(f[op].loc, message))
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
            // It also runs on padding, where an assertion could fail for no reason.
            let is_padded = !f.shape(data.operands[0]).count().is_power_of_two();
            let needs_block = |&inner: &_| {
                let inner: &kernelc_ir::OpData = &f[inner];
                let writes = match inner.kind {
                    OpKind::While | OpKind::Assume => false,
                    OpKind::Assert { .. } => is_padded,
                    ref kind => kind.effect() == Effect::Write,
                };
                writes || inner.results.iter().chain(&inner.operands).any(|&value| !f.ty(value).is_scalar())
            };
            if let Some(inner) = f.ops_within(data.regions[0]).into_iter().find(needs_block) {
                let message = "on a GPU, a combine function can use neither tiles nor side effects, \
                               except that it may assert if the tile's extents are powers of two";
                return Err(f.diagnostic(f[inner].loc, message));
            }
        }
    }
    Ok(())
}

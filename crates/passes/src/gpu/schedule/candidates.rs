//! Finds the loads that are worth running ahead, and says what stands in their way.

use kernelc_ir::layout::Placement;
use kernelc_ir::{Block, Def, Effect, Function, MemoryOrder, Op, OpKind, Shape, Value};
use rustc_hash::FxHashSet;

use super::refusal::require;
use super::{Context, Refusal, Refusals, Staged};
use crate::flow::{Root, is_loop, roots};
use crate::gpu::access::AccessPattern;
use crate::gpu::views::{View, order_from};
use crate::specialize::VECTOR_BYTES;

const MAX_SLAB_BYTES: u32 = 128;
/// A tile with no more than this for each thread waits in registers, if it is loaded early.
pub(in crate::gpu) const SMALL_BYTES: u64 = 8;

pub(super) struct Candidate {
    pub load: Op,
    pub pattern: AccessPattern,
    pub placement: Placement,
    /// Of the placement's slabs, in bytes.
    pub width: u32,
    /// The innermost loop around it, and that loop's stages.
    pub repeats: Option<(Op, u32)>,
    pub users: [Op; 2],
}

impl Candidate {
    pub fn staged(&self, slots: u32) -> Staged {
        Staged { placement: self.placement.clone(), axis: self.pattern.axis, slots, users: self.users, produced: None }
    }
}

/// The placement that TMA, wgmma and `ldmatrix` all suit, with `axis` contiguous, and the width of its slabs.
pub(in crate::gpu) fn slab_placement(shape: Shape, axis: usize, element_bytes: u32) -> (Placement, u32) {
    let width = (element_bytes << shape[axis].trailing_zeros()).min(MAX_SLAB_BYTES);
    let order = order_from(shape, axis);
    if width < VECTOR_BYTES {
        return (Placement::dense(shape, &order, element_bytes), width);
    }
    (Placement::slabs(shape, &order, width, element_bytes), width)
}

/// Loads that feed a dot, and all loads of tiles in loops that ask for stages.
pub(super) fn find(context: Context, kernel_stages: u32, stage_limit: u32, refusals: &mut Refusals) -> Vec<Candidate> {
    let Context { f, analysis, nesting, .. } = context;
    let feeding = loads_feeding_dots(context);
    let candidate = |load: Op| {
        let (data, block) = (&f[load], nesting.block_of(load));
        let pattern = AccessPattern::of(f, analysis, data).expect("it is a load");
        let around = nesting.enclosing(block).find(|&op| is_loop(&f[op].kind));
        let asked = around.and_then(|op| if let OpKind::For(hints) = f[op].kind { hints.stages } else { None });
        let fills_threads = pattern.shape.count() >> context.thread_bits >= pattern.vector.into();
        require(feeding.contains(&load) || asked.is_some(), Refusal::NotAsked)?;
        require((feeding.contains(&load) || fills_threads) && pattern.shape.count() > 1, Refusal::Small)?;
        let zero_filled = f.constant(data.operands[2]) == Some(0) || f.constant(pattern.mask) == Some(1);
        require(f.elem(pattern.pointers) == kernelc_ir::Scalar::PTR, Refusal::NotGlobal)?;
        require(!matches!(data.kind, OpKind::Load(access) if access.volatile), Refusal::Volatile)?;
        require(zero_filled, Refusal::Fill)?;
        let users = users(f, block, data.results[0]).ok_or(Refusal::Outlives)?;
        let (placement, width) = slab_placement(pattern.shape, pattern.axis, pattern.element_bytes);
        let repeats = around.map(|op| (op, asked.unwrap_or(kernel_stages).clamp(1, stage_limit)));
        Ok(Candidate { load, pattern, placement, width, repeats, users })
    };
    let loads = f.ops_within(f.body).into_iter().filter(|&op| matches!(f[op].kind, OpKind::Load(_)));
    loads.filter_map(|load| candidate(load).map_err(|why| refusals.ahead.push((load, why))).ok()).collect()
}

/// Through conversions and other elementwise work in the load's own block, as in dequantisation.
fn loads_feeding_dots(Context { f, nesting, dots, thread_bits, .. }: Context) -> FxHashSet<Op> {
    let (mut loads, mut seen) = (FxHashSet::default(), FxHashSet::default());
    for (&dot, plan) in dots {
        let mut pending: Vec<(Value, bool)> = plan.operands.iter().map(|operand| (operand.value, true)).collect();
        let smallest = plan.operands.iter().map(|operand| operand.shape.count()).min().unwrap_or(0) / 8;
        while let Some((value, direct)) = pending.pop() {
            let source = View::of(f, value).source;
            let Def::Result(op, _) = f.def(source) else { continue };
            let is_large = f.shape(source).count() > smallest || f.ty(source).bytes() > SMALL_BYTES << thread_bits;
            let nearby = nesting.block_of(op) == nesting.block_of(dot) && is_large;
            match f[op].kind {
                OpKind::Load(_) if direct || nearby => _ = loads.insert(op),
                ref kind if nearby && only_prepares(kind) && seen.insert((dot, op)) => {
                    pending.extend(f[op].operands.iter().map(|&operand| (operand, false)));
                }
                _ => {}
            }
        }
    }
    loads
}

fn only_prepares(kind: &OpKind) -> bool {
    kind.is_elementwise()
        || matches!(
            kind,
            OpKind::Concat { .. } | OpKind::Reshape | OpKind::Slice { .. } | OpKind::InlineAsm { pure: true, .. }
        )
}

/// The first and last op of `block` that read `tile`, unless it outlives the block.
pub(super) fn users(f: &Function, block: Block, tile: Value) -> Option<[Op; 2]> {
    let shows_tile = |&value: &Value| value == tile || f.shape(value).rank() > 0 && View::of(f, value).source == tile;
    let reads = |op: Op| {
        let is_view = f[op].results.first().is_some_and(|&result| View::step(f, result).is_some());
        let yields = f[op].regions.iter().flat_map(|&region| &f[region].yields);
        !is_view && f[op].operands.iter().chain(yields).any(shows_tile)
    };
    let uses = |&op: &Op| reads(op) || f[op].regions.iter().flat_map(|&region| f.ops_within(region)).any(reads);
    let mut found = f[block].ops.iter().copied().filter(uses);
    let first = found.next().filter(|_| !f[block].yields.iter().any(shows_tile))?;
    Some([first, found.next_back().unwrap_or(first)])
}

/// Whether a load through `pointers` may move across everything in `block`.
pub(super) fn is_undisturbed(context: Context, block: Block, pointers: Value) -> bool {
    undisturbed(context, block, pointers).is_ok()
}

/// Whether `others` cannot point into the memory that has these `own` roots.
pub(super) fn is_apart(Context { f, nesting, .. }: Context, own: &[Root], others: Value) -> bool {
    let may_meet = |root: &Root| match root {
        Root::Alloc(_) => own.contains(root),
        _ => *root == Root::Unknown || own.contains(root) || own.contains(&Root::Unknown),
    };
    !roots(f, nesting, others).iter().any(may_meet)
}

pub(super) fn undisturbed(context: Context, block: Block, pointers: Value) -> Result<(), Refusal> {
    let (f, read) = (context.f, roots(context.f, context.nesting, pointers));
    let is_harmless = |op: Op| match f[op].kind {
        // Programs synchronise through scalar atomics. An ordered atomic on a tile is just the language's default.
        OpKind::Atomic { order, .. } if order != MemoryOrder::Relaxed && f.shape(f[op].operands[0]).count() == 1 => {
            false
        }
        OpKind::Store(_) | OpKind::Atomic { .. } => is_apart(context, &read, f[op].operands[0]),
        OpKind::Assume | OpKind::Assert { .. } | OpKind::Print { .. } | OpKind::While => true,
        ref kind => kind.effect() != Effect::Write,
    };
    f.ops_within(block).into_iter().try_for_each(|op| require(is_harmless(op), Refusal::Disturbed(op)))
}

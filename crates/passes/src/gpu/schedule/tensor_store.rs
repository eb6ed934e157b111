//! Hands a repeated epilogue's store to TMA, so that the next tile's dots start while this one leaves.
//!
//! Legal where: the store lifts to a tensor copy of two axes, with whole vectors under its mask and no negative
//! coordinate; each warp holds boxes of at least 8 rows of a slab; and nothing can tell when the store lands, since no
//! other op accesses its argument or synchronises. It pays where a loop of produced loads runs before each repetition.

use kernelc_ir::layout::{Layout, Placement, bits_of, subsets_of};
use kernelc_ir::{Effect, MemoryOrder, Op, OpKind, Scalar};

use super::candidates::is_apart;
use super::tensor_copy::{ALIGNMENT, Lifter, MAX_BOX, TensorCopy};
use super::{Context, GridOrder, Schedule, slab_placement};
use crate::flow::{is_loop, roots};
use crate::gpu::access::AccessPattern;
use crate::gpu::assign::Layouts;
use crate::gpu::views::{View, order_from};

/// The rows after which a swizzle repeats.
const LEAST_ROWS: u32 = 8;
/// A smaller tile is stored too soon for a tensor map to repay its fetching.
const LEAST_BYTES: u64 = 16 << 10;

pub(in crate::gpu) struct TensorStore {
    pub store: Op,
    pub copy: TensorCopy,
    pub layout: Layout,
    /// The tile's axes in the order of the map's.
    pub axes: [usize; 2],
    /// The first position of each step, in which a warp writes one slot and starts its boxes.
    pub steps: Vec<u32>,
    /// The register bits that one step covers, and those of them that choose a box.
    pub step_bits: u32,
    pub box_bits: u32,
    /// Within a slot.
    pub placement: Placement,
    /// They divide the steps, so that every tile starts at the first.
    pub slots: u32,
}

impl TensorStore {
    /// The largest store that qualifies, with as many slots as fit in `room` bytes.
    pub fn plan(context: Context, schedule: &Schedule, layouts: &Layouts, room: u64) -> Option<TensorStore> {
        let f = context.f;
        let stores = f.ops_within(f.body).into_iter().filter(|&op| matches!(f[op].kind, OpKind::Store(_)));
        let stores = stores.filter(|&op| f.ty(f[op].operands[1]).bytes() >= LEAST_BYTES);
        let stores = stores.filter(|&op| is_epilogue(context, schedule, op) && is_unobserved(context, op));
        let plans = stores.filter_map(|store| TensorStore::of(context, layouts, store, room));
        plans.max_by_key(|plan| f.ty(f[plan.store].operands[1]).bytes())
    }

    pub fn bytes(&self) -> u32 {
        self.slots * self.placement.bytes()
    }

    fn of(context: Context, layouts: &Layouts, store: Op, room: u64) -> Option<TensorStore> {
        let Context { f, analysis, nesting, .. } = context;
        let pattern = AccessPattern::of(f, analysis, &f[store])?;
        let AccessPattern { shape, element_bytes, axis, vector, pointers, .. } = pattern;
        let long: Vec<usize> = order_from(shape, axis).into_iter().filter(|&axis| shape[axis] > 1).collect();
        let axes @ [_, across] = <[usize; 2]>::try_from(long).ok()?;
        let is_regular = vector * element_bytes == ALIGNMENT && shape[across].is_power_of_two();
        (is_regular && f.elem(pointers) == Scalar::PTR).then_some(())?;

        let View { source, map, .. } = View::of(f, f[store].operands[1]);
        let back = map.transposed(f.shape(source).position_bits());
        let layout = layouts.kept_in(source)?.through(&back, shape.position_bits());
        let (whole, width) = slab_placement(shape, axis, element_bytes);
        let (columns, warps) = (shape.position(axis, width / element_bytes - 1), layout.warps().iter().sum::<u32>());
        let rows = (1 << shape.coordinate(warps, across).trailing_zeros().min(MAX_BOX.ilog2())).min(shape[across]);
        let (in_box, slabs) = (columns | shape.position(across, rows - 1), shape.axis_mask(axis) & !columns);
        let has_boxes = layout.copies() == 0 && layout.threads.support() & in_box == layout.lanes().iter().sum();
        // A warp's slabs past the tile's end would not be clipped.
        let has_slabs = shape[axis].is_power_of_two() || slabs & warps == 0;
        (has_boxes && has_slabs && rows >= LEAST_ROWS).then_some(())?;

        let slab_bytes = width * shape[across];
        let in_slot = |(bit, &offset): (usize, &u32)| match bits_of(slabs & warps).position(|own| own == 1 << bit) {
            Some(place) => slab_bytes << place,
            None => offset % slab_bytes,
        };
        let placement = Placement { offsets: whole.offsets.iter().enumerate().map(in_slot).collect(), element_bytes };
        let steps: Vec<u32> = subsets_of(slabs & !warps).filter(|&first| shape.holds(first)).collect();
        let fits =
            |&slots: &u32| (steps.len() as u32).is_multiple_of(slots) && u64::from(slots * placement.bytes()) <= room;
        let slots = (1..=steps.len() as u32).rfind(fits)?;

        let mut copy = Lifter { f, analysis, nesting, pattern }.lift(&whole, width).ok()?;
        copy.map.tile[1] = rows;
        let step_bits = layout.registers & !slabs;
        Some(TensorStore {
            store,
            copy,
            axes,
            steps,
            step_bits,
            box_bits: step_bits & !in_box,
            layout,
            placement,
            slots,
        })
    }
}

/// Whether `store` is repeated, in a persistent block or a loop, beside a loop that the producer loads for.
fn is_epilogue(Context { f, nesting, .. }: Context, schedule: &Schedule, store: Op) -> bool {
    let loops_around = |op: Op| nesting.enclosing(nesting.block_of(op)).filter(|&around| is_loop(&f[around].kind));
    let own = loops_around(store).next();
    let is_deeper = |load: &_| {
        let loops = nesting.enclosing(nesting.home(f, *load)).filter(|&around| is_loop(&f[around].kind));
        let mut outer = loops.map(Some).chain([None]).skip(1);
        outer.any(|around| around == own)
    };
    (own.is_some() || matches!(schedule.order, GridOrder::Persistent { .. }))
        && schedule.roles.iter().flat_map(|roles| &roles.loads).any(is_deeper)
}

fn is_unobserved(context: Context, store: Op) -> bool {
    let Context { f, nesting, .. } = context;
    let written = roots(f, nesting, f[store].operands[0]);
    let is_elsewhere = |op: Op| is_apart(context, &written, f[op].operands[0]);
    f.ops_within(f.body).into_iter().all(|op| match f[op].kind {
        OpKind::Load(access) | OpKind::Store(access) => !access.volatile && (op == store || is_elsewhere(op)),
        OpKind::Atomic { order, .. } => order == MemoryOrder::Relaxed && is_elsewhere(op),
        OpKind::Assume => true,
        ref kind => kind.effect() != Effect::Write,
    })
}

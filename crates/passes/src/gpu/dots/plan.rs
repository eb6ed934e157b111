//! Picks each dot's instruction, and the layouts that it works in.

use kernelc_ir::layout::{LANE_BITS, Layout, LinearMap, bits_of};
use kernelc_ir::{DotPrecision, Function, GpuTarget, MatrixTypes, Op, OpKind, Scalar, Shape, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::Analysis;
use crate::flow::Nesting;
use crate::gpu::access::AccessPattern;
use crate::gpu::schedule::Context;
use crate::gpu::views::View;

pub(super) const WARPGROUP_BITS: u32 = 7;
const WGMMA_ROWS: u32 = 64;

pub(in crate::gpu) type DotPlans = FxHashMap<Op, DotPlan>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::gpu) enum Instruction {
    Fma,
    Mma,
    Wgmma,
}

/// The first need of `wgmma` that a dot does not meet, with the number that it falls short of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::gpu) enum Shortfall {
    Types,
    Card,
    Doubles,
    Batch,
    Rows(u32),
    Columns(u32),
    Depth,
    Warps,
}

pub(in crate::gpu) struct DotPlan {
    pub instruction: Instruction,
    pub shortfall: Option<Shortfall>,
    pub types: MatrixTypes,
    /// Of the accumulator.
    pub layout: Layout,
    /// How much of K one matrix instruction covers.
    pub depth: u32,
    pub operands: [Fragment; 2],
    /// The dots whose results the first operand is computed from.
    pub after: Vec<Op>,
}

/// One operand, as the instruction takes it in registers.
pub(in crate::gpu) struct Fragment {
    pub value: Value,
    pub shape: Shape,
    pub depth_axis: usize,
    /// From the accumulator's positions.
    pub map: LinearMap,
    pub layout: Layout,
    /// The register bits of one instruction, in its order. Those beyond the tile's extents are zero.
    pub bits: Vec<u32>,
    /// The instruction takes it from registers. Otherwise it reads it from shared memory.
    pub in_registers: bool,
}

impl Fragment {
    /// The axis that it shares with the accumulator, besides batches.
    pub fn outer_axis(&self) -> usize {
        2 * self.shape.rank() - 3 - self.depth_axis
    }
}

pub(in crate::gpu) fn plan_dots(
    f: &Function,
    analysis: &Analysis,
    nesting: &Nesting,
    target: &GpuTarget,
    thread_bits: u32,
) -> DotPlans {
    let context = Context { f, analysis, nesting, dots: &DotPlans::default(), thread_bits, target };
    let dots: Vec<Op> =
        f.ops_within(f.body).into_iter().filter(|&op| matches!(f[op].kind, OpKind::Dot { .. })).collect();
    let sources: Vec<Vec<Op>> = dots.iter().map(|&dot| dots_behind(f, f[dot].operands[0])).collect();
    let plan = |(&op, after): (&Op, &Vec<Op>)| {
        // Where one dot feeds another, whole rows stay in one warp and nothing needs to move between them.
        let chained = !after.is_empty() || sources.iter().any(|feeding| feeding.contains(&op));
        (op, plan_dot(context, op, chained, after.clone()))
    };
    dots.iter().zip(&sources).map(plan).collect()
}

fn dots_behind(f: &Function, value: Value) -> Vec<Op> {
    let (mut pending, mut seen, mut dots) = (vec![value], FxHashSet::default(), Vec::new());
    while let Some(value) = pending.pop() {
        if let (kernelc_ir::Def::Result(op, _), true) = (f.def(value), seen.insert(value)) {
            match f[op].kind {
                OpKind::Dot { .. } => dots.push(op),
                OpKind::Load(_) | OpKind::For(_) | OpKind::While | OpKind::If => {}
                _ => pending.extend(f[op].operands.iter().filter(|&&operand| !f.ty(operand).is_scalar())),
            }
        }
    }
    dots
}

/// Why `wgmma` cannot give a result of this shape from this much of K, if tensor cores take the types.
pub(super) fn wgmma_shortfall(context: Context, shape: Shape, depth: u32, operand: Scalar) -> Option<Shortfall> {
    let (rows, columns) = (shape.rank() - 2, shape.rank() - 1);
    let column_unit = if operand == Scalar::I8 { 16 } else { 8 };
    let needs = [
        (context.target.hopper, Shortfall::Card),
        (operand != Scalar::F64, Shortfall::Doubles),
        (shape[..rows].iter().all(|&batch| batch == 1), Shortfall::Batch),
        (shape[rows] >= WGMMA_ROWS, Shortfall::Rows(WGMMA_ROWS)),
        // An instruction needs registers for rows 8 to 15 too, and there are none that would hold only padding.
        (!(1..=8).contains(&(shape[rows] % WGMMA_ROWS)), Shortfall::Rows(shape[rows] / WGMMA_ROWS * WGMMA_ROWS + 9)),
        (shape[columns].is_multiple_of(column_unit), Shortfall::Columns(column_unit)),
        (depth.is_multiple_of(32 / operand.bytes()), Shortfall::Depth),
        (context.thread_bits >= WARPGROUP_BITS, Shortfall::Warps),
    ];
    needs.into_iter().find(|(met, _)| !met).map(|(_, shortfall)| shortfall)
}

/// Whether an operand of `dot` is computed beside it, or is loaded there with an order that `wgmma` cannot read.
pub(super) fn passes_through_registers(
    f: &Function,
    analysis: &Analysis,
    nesting: &Nesting,
    dot: Op,
    operand: Value,
    depth_axis: usize,
) -> bool {
    let View { source, map, .. } = View::of(f, operand);
    let is_across = |load| {
        let along_depth = map.apply(f.shape(operand).axis_mask(depth_axis));
        AccessPattern::of(f, analysis, load).is_some_and(|pattern| {
            pattern.element_bytes != 2 && pattern.vector > 1 && pattern.shape.axis_mask(pattern.axis) & along_depth == 0
        })
    };
    let load = f.producer(source).filter(|op| matches!(op.kind, OpKind::Load(_)));
    nesting.home(f, source) == nesting.block_of(dot) && load.is_none_or(is_across)
}

fn plan_dot(context: Context, op: Op, chained: bool, after: Vec<Op>) -> DotPlan {
    let Context { f, analysis, nesting, thread_bits, .. } = context;
    use Scalar::*;
    let (data, shape) = (&f[op], f.shape(f[op].results[0]));
    let [a, b, accumulator] = [0, 1, 2].map(|index| f.elem(data.operands[index]));
    let (rows, columns) = (shape.rank() - 2, shape.rank() - 1);
    let on_tensor_cores = match (a, accumulator) {
        (F16 | BF16, F32) | (I8, I32) | (F64, F64) => a == b,
        (F8E4M3 | F8E5M2, F32) => b.is_fp8(),
        (F32, F32) => a == b && data.kind != OpKind::Dot { precision: DotPrecision::Ieee },
        _ => false,
    };
    let depth = 32 / a.bytes();
    let shortfall = if on_tensor_cores {
        wgmma_shortfall(context, shape, f.shape(data.operands[0])[columns], a)
    } else {
        Some(Shortfall::Types)
    };
    let (instruction, layout) = match shortfall {
        Some(Shortfall::Types) => (Instruction::Fma, register_blocks(shape, thread_bits)),
        None => (Instruction::Wgmma, warpgroup_tiles(shape, a.bytes(), thread_bits)),
        Some(_) => (Instruction::Mma, warp_tiles(shape, if a == F64 { 8 } else { 16 }, chained, thread_bits)),
    };

    let fragment = |side: usize| {
        let (value, depth_axis) = (data.operands[side], columns - side);
        let (own, source) = (f.shape(value), View::of(f, value).source);
        let map = shape.map_to(own, |axis| (axis != depth_axis).then_some(axis));
        let (along_depth, per_word) = (|k: u32| own.position(depth_axis, k), (4 / a.bytes()).max(1));
        let outer = |step: u32| own.position(rows + side, step);
        let mut threads = layout.threads.then(&map).to_vec();
        let mut bits: Vec<u32> = bits_of(per_word - 1).map(along_depth).collect();
        if instruction != Instruction::Fma {
            let lanes = [along_depth(per_word), along_depth(2 * per_word), outer(1), outer(2), outer(4)];
            threads[..LANE_BITS].copy_from_slice(&lanes);
        }
        if a != F64 {
            bits.extend((side == 0).then(|| outer(8)).into_iter().chain([along_depth(4 * per_word)]));
        }
        let is_loaded = f.producer(source).is_some_and(|op| matches!(op.kind, OpKind::Load(_)));
        let in_registers = match instruction {
            Instruction::Mma => !is_loaded && nesting.home(f, source) == nesting.block_of(op),
            Instruction::Wgmma => side == 0 && passes_through_registers(f, analysis, nesting, op, value, depth_axis),
            Instruction::Fma => false,
        };
        let layout = Layout::new(threads.into_iter().collect(), own.position_bits());
        Fragment { value, shape: own, depth_axis, map, layout, bits, in_registers }
    };
    let operands = [0, 1].map(fragment);
    DotPlan { instruction, shortfall, types: MatrixTypes { a, b, accumulator }, layout, depth, operands, after }
}

/// The lanes of every matrix instruction's accumulator: four across pairs of columns, and eight down the rows.
fn accumulator(shape: Shape, warps: impl Iterator<Item = u32>, thread_bits: u32) -> Layout {
    let (row, column) = (|at| shape.position(shape.rank() - 2, at), |at| shape.position(shape.rank() - 1, at));
    let threads = [column(2), column(4), row(1), row(2), row(4)].into_iter().chain(warps).chain(std::iter::repeat(0));
    Layout::new(threads.take(thread_bits as usize).collect(), shape.position_bits())
}

/// The bits of `axis` that count whole blocks of `block` elements.
fn blocks(shape: Shape, axis: usize, block: u32) -> Vec<u32> {
    bits_of(shape.axis_mask(axis)).skip(block.ilog2() as usize).collect()
}

/// Warps take batches first, and then halve whichever side of their tile is longer.
fn warp_tiles(shape: Shape, instruction_rows: u32, chained: bool, thread_bits: u32) -> Layout {
    let batches = (0..shape.rank() - 2).rev().flat_map(|axis| bits_of(shape.axis_mask(axis)));
    let [mut rows, mut columns] =
        [blocks(shape, shape.rank() - 2, instruction_rows), blocks(shape, shape.rank() - 1, 8)].map(Vec::into_iter);
    let halve = move || match rows.len() > 0 && (chained || rows.len() + 1 >= columns.len()) {
        true => rows.next(),
        false => columns.next(),
    };
    accumulator(shape, batches.chain(std::iter::from_fn(halve)), thread_bits)
}

/// Warpgroups take rows first. Any that are left take contiguous parts of the columns.
fn warpgroup_tiles(shape: Shape, operand_bytes: u32, thread_bits: u32) -> Layout {
    let least_columns = if operand_bytes == 1 { 16 } else { 8 };
    let columns = blocks(shape, shape.rank() - 1, least_columns).into_iter().rev();
    accumulator(shape, blocks(shape, shape.rank() - 2, 16).into_iter().chain(columns), thread_bits)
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

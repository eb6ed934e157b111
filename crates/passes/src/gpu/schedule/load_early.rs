//! Makes a loop's loads one iteration early, and carries them in registers: small ones such as scales, and in a kernel
//! without dots larger ones too, while registers are plentiful and the loop waits for memory.
//!
//! Legal where: the load is directly in a counted loop's body and undisturbed there, and its operands come from the
//! loop's index through pure ops. The loop writes nothing, since two arguments may be one tensor, unless it has dots,
//! whose loads run ahead of such writes anyway. A load that leads to an address or to control flow stays, since other
//! loads that run ahead may need it.

use kernelc_ir::{BinaryOp, CompareOp, Effect, Function, Op, OpKind, Rewrite, Rewriter, Scalar, Value, Values};

use super::candidates::{self, SMALL_BYTES, is_undisturbed};
use super::copy_ahead::index_slice;
use super::{Context, Refusals};
use crate::dead_code::Liveness;
use crate::flow::is_loop;
use crate::gpu::access::AccessPattern;
use crate::gpu::pressure::{peak_registers, registers_for_tiles};

const MOST_LOADS: usize = 8;
/// For each thread, in a kernel without dots: of one load, and the registers of tiles beside which it is worth it.
const LARGE_BYTES: u64 = 64;
const FEW_REGISTERS: u32 = 48;
/// With more arithmetic than this for each byte loaded, a loop is better served by more warps.
const MOST_OPERATIONS: u64 = 6;

struct Early {
    load: Op,
    /// What its operands need of the body, in order.
    addressing: Vec<Op>,
    /// The op after which its registers are free.
    last_user: Op,
}

/// The function with such loads moved, if it has any.
pub(in crate::gpu) fn load_early(context: Context, stages: u32) -> Option<Function> {
    let Context { f, analysis, nesting, dots, thread_bits, .. } = context;
    let ops = f.ops_within(f.body);
    let is_worthwhile = |&op: &Op| {
        let OpKind::For(hints) = f[op].kind else { return false };
        let inner = f.ops_within(f[op].regions[0]);
        let writes = |&op: &Op| matches!(f[op].kind, OpKind::Store(_) | OpKind::Atomic { .. });
        !inner.iter().any(|&op| is_loop(&f[op].kind))
            && (!inner.iter().any(writes) || inner.iter().any(|op| dots.contains_key(op)))
            && hints.stages.unwrap_or(stages) > 1
            && !(0..2).contains(&analysis.range(f[op].operands[0]).high)
    };
    let loops = Some(ops.iter().copied().filter(is_worthwhile).collect::<Vec<_>>()).filter(|all| !all.is_empty())?;
    let has_room =
        dots.is_empty() && peak_registers(context) <= FEW_REGISTERS.min(registers_for_tiles(thread_bits) / 2);
    // Narrow loads would take a register for each element.
    let is_wide = |load: Op| AccessPattern::of(f, analysis, &f[load]).is_some_and(|it| !it.is_narrow());
    let takes_large: Vec<Op> =
        loops.iter().copied().filter(|&around| has_room && waits_for_memory(context, around)).collect();
    let most_bytes = |around: Op, load: Op| {
        (if takes_large.contains(&around) && is_wide(load) { LARGE_BYTES } else { SMALL_BYTES }) << thread_bits
    };
    let staged = candidates::find(context, stages, stages, &mut Refusals::default());
    let deciding = ops.iter().flat_map(|&op| match f[op].kind {
        OpKind::Load(_) => &f[op].operands[..2],
        OpKind::If | OpKind::For(_) => &f[op].operands[..1],
        _ => &[],
    });
    let deciding = Liveness::of(f, nesting, [], deciding.copied());

    let early = |around: Op, load: Op| {
        let OpKind::Load(access) = f[load].kind else { return None };
        let (body, fill, result) = (f[around].regions[0], f[load].operands[2], f[load].results[0]);
        let is_movable = !access.volatile
            && f.elem(f[load].operands[0]) == Scalar::PTR
            && f.ty(result).bytes() <= most_bytes(around, load)
            && !nesting.is_inside(f, fill, around)
            && !deciding.values.contains(result)
            && staged.iter().all(|candidate| candidate.load != load);
        let is_cheap = |op: Op| f[op].kind.effect() == Effect::Pure && !matches!(f[op].kind, OpKind::Dot { .. });
        let needed = (is_movable && is_undisturbed(context, body, f[load].operands[0]))
            .then(|| index_slice(context, around, load, is_cheap).ok())??;
        let [_, last_user] = candidates::users(f, body, result)?;
        Some(Early {
            load,
            addressing: f[body].ops.iter().copied().filter(|op| needed.contains(op)).collect(),
            last_user,
        })
    };
    let plan = |around: Op| {
        let loads = f[f[around].regions[0]].ops.iter();
        (around, loads.filter_map(|&load| early(around, load)).take(MOST_LOADS).collect::<Vec<_>>())
    };
    let plans: Vec<_> = loops.into_iter().map(plan).filter(|(_, loads)| !loads.is_empty()).collect();
    let mut pass = Mover { rewriter: Rewriter::new(f), plans: Some(&plans).filter(|plans| !plans.is_empty())? };
    pass.rewrite_body();
    Some(pass.rewriter.builder.finish())
}

fn waits_for_memory(Context { f, analysis, .. }: Context, around: Op) -> bool {
    let (mut operations, mut bytes) = (0, 0);
    for op in f.ops_within(f[around].regions[0]).into_iter().map(|op| &f[op]) {
        match op.results.first() {
            Some(&result) if matches!(op.kind, OpKind::Load(_)) => bytes += f.ty(result).bytes(),
            Some(&result) if op.kind.is_elementwise() && !analysis.recomputable(result) => {
                operations += f.shape(result).count()
            }
            _ => {}
        }
    }
    operations <= MOST_OPERATIONS * bytes
}

struct Mover<'f> {
    rewriter: Rewriter<'f>,
    plans: &'f [(Op, Vec<Early>)],
}

impl Mover<'_> {
    /// The load of iteration `index`, masked off if there is no such iteration.
    fn load_of(&mut self, around: Op, early: &Early, index: Value) -> Value {
        let f = self.rewriter.source;
        let own_index = f[f[around].regions[0]].params[0];
        let own = early.addressing.iter().flat_map(|&op| f[op].results.iter().copied()).chain([own_index]);
        let saved = self.rewriter.save(&own.collect::<Vec<_>>());
        self.rewriter.bind(&[own_index], &[index]);
        self.copy_ops(&early.addressing);
        let (load, count) = (&f[early.load], self.rewriter.get(f[around].operands[0]));
        let mut operands = self.rewriter.get_all(&load.operands);
        self.rewriter.restore(saved);

        let b = &mut self.rewriter.builder;
        b.set_loc(load.loc);
        let exists = b.compare(CompareOp::LtU, index, count);
        let exists = b.splat(exists, b.shape(operands[1]));
        operands[1] = b.and(operands[1], exists);
        b.emit(load.kind.clone(), &operands, &f.types(&load.results), &[])[0]
    }
}

impl<'f> Rewrite<'f> for Mover<'f> {
    fn rewriter(&mut self) -> &mut Rewriter<'f> {
        &mut self.rewriter
    }

    fn rewrite_op(&mut self, op: Op) -> Values {
        let Some((_, loads)) = self.plans.iter().find(|(around, _)| *around == op) else { return self.copy_op(op) };
        let f = self.rewriter.source;
        let (body, mut operands) = (&f[f[op].regions[0]], self.rewriter.get_all(&f[op].operands));
        let first = self.rewriter.builder.int(f.ty(body.params[0]), 0);
        operands.extend(loads.iter().map(|early| self.load_of(op, early, first)));
        let types = self.rewriter.builder.types(&operands);

        self.rewriter.builder.set_loc(f[op].loc);
        let params = self.rewriter.builder.open_region(&types, true);
        let (own, carried) = params.split_at(body.params.len());
        self.rewriter.bind(&body.params, own);
        let (next_index, mut next) = (self.rewriter.builder.binary_imm(BinaryOp::Add, own[0], 1), carried.to_vec());
        for &inner in &body.ops {
            match loads.iter().position(|early| early.load == inner) {
                Some(place) => self.rewriter.bind(&f[inner].results, &[carried[place]]),
                None => self.copy_ops(&[inner]),
            }
            for (early, next) in loads.iter().zip(&mut next).filter(|(early, _)| early.last_user == inner) {
                *next = self.load_of(op, early, next_index);
            }
        }
        let mut yields = self.rewriter.get_all(&body.yields);
        yields.extend(next);
        let region = self.rewriter.builder.close_region(&yields);
        let mut results = self.rewriter.builder.emit(f[op].kind.clone(), &operands, &types[1..], &[region]);
        results.truncate(body.yields.len());
        results
    }
}

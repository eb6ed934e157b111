//! Keeps loaded rows in shared memory where a whole block's registers cannot hold what is made of them. After each
//! reduction, what is still needed is computed again from there.
//!
//! The copy is private, and only elementwise ops and views are repeated. But a product may be fused into a sum in one
//! repetition and not in another, so it is legal only where nothing compares or rounds to an integer what may differ so.

use kernelc_ir::{Access, Block, Builder, Function, Op, OpKind, Rewrite, Rewriter, Scalar, Type, Value, Values};
use kernelc_ir::{BinaryOp, CastOp, UnaryOp};
use rustc_hash::{FxHashMap, FxHashSet};

use super::pressure::{peak_registers, registers_for_tiles};
use super::schedule::Context;
use super::views::View;
use crate::flow::operands_within;

/// A tile with this many elements in each thread is long.
const LONG_ELEMENTS: u64 = 16;
/// Left for the reductions' own buffers.
const SPARE_BYTES: u64 = 8 << 10;
/// Each one repeats more of the work.
const MOST_REDUCTIONS: usize = 4;

/// The function with its long rows in shared memory, if it would spill and they fit.
pub(super) fn park_long_rows(context: Context) -> Option<Function> {
    let Context { f, nesting, dots, thread_bits, target, .. } = context;
    (dots.is_empty() && peak_registers(context) > registers_for_tiles(thread_bits)).then_some(())?;
    let is_long = |value: Value| f.shape(value).count() >> thread_bits >= LONG_ELEMENTS;
    let reduces = |&op: &Op| matches!(f[op].kind, OpKind::Reduce { .. }) && is_long(f[op].operands[0]);
    let block = nesting.block_of(f.ops_within(f.body).into_iter().find(reduces)?);
    let reductions: Vec<Op> = f[block].ops.iter().copied().filter(reduces).collect();

    let earlier = f[block].ops.iter().copied().take_while(|op| Some(op) != reductions.last());
    let (mut loads, mut derived) = (Vec::new(), FxHashSet::default());
    for op in earlier.filter(|&op| f[op].results.len() == 1 && is_long(f[op].results[0])) {
        let (data, result) = (&f[op], f[op].results[0]);
        let is_cheap = data.kind.is_elementwise() || View::step(f, result).is_some();
        if matches!(data.kind, OpKind::Load(_)) && f.elem(data.operands[0]) == Scalar::PTR {
            loads.push(op);
            derived.insert(result);
        } else if is_cheap && data.operands.iter().any(|operand| derived.contains(operand)) {
            derived.insert(result);
        }
    }
    let bytes: u64 = loads.iter().map(|&load| f.ty(f[load].results[0]).bytes()).sum();
    let has_own_memory = f.ops_within(f.body).into_iter().any(|op| matches!(f[op].kind, OpKind::Alloc { .. }));
    let has_pipeline =
        f.ops_within(f.body).into_iter().any(|op| matches!(f[op].kind, OpKind::For(hints) if hints.stages > Some(1)));
    let fits = bytes + SPARE_BYTES <= target.shared_bytes.into() && !has_own_memory && !has_pipeline;
    (fits && !decides_on_last_bits(f, &derived) && !loads.is_empty() && reductions.len() <= MOST_REDUCTIONS)
        .then_some(())?;

    let (copies, stale) = Default::default();
    let mut pass = Parker { rewriter: Rewriter::new(f), block, reductions, loads, derived, copies, stale };
    pass.rewrite_body();
    Some(pass.rewriter.builder.finish())
}

/// Whether a last bit that fusing could change, in a tile that is repeated, reaches an op that jumps on it.
fn decides_on_last_bits(f: &Function, repeated: &FxHashSet<Value>) -> bool {
    use {BinaryOp::*, CastOp::*, UnaryOp::*};
    let (mut products, mut uncertain) = (FxHashSet::default(), FxHashSet::default());
    f.ops_within(f.body).into_iter().map(|op| &f[op]).any(|op| {
        let among = |set: &FxHashSet<Value>| op.operands.iter().any(|operand| set.contains(operand));
        let (takes_product, takes_uncertain) = (among(&products), among(&uncertain));
        match op.kind {
            OpKind::Compare(_) | OpKind::Cast(FloatToSigned | FloatToUnsigned | Bitcast) => return takes_uncertain,
            OpKind::Unary(Floor | Ceil | RoundZero | RoundEven) | OpKind::Binary(FRem) => return takes_uncertain,
            OpKind::Binary(FAdd | FSub) if takes_product && repeated.contains(&op.results[0]) => {
                uncertain.extend(&op.results)
            }
            OpKind::Binary(FMul | FDivApprox) => products.extend(&op.results),
            OpKind::Unary(FNeg) | OpKind::Reshape | OpKind::Broadcast if takes_product => products.extend(&op.results),
            _ => {}
        }
        uncertain.extend(op.results.iter().filter(|result| takes_uncertain && !f.ty(**result).is_scalar()));
        false
    })
}

struct Parker<'f> {
    rewriter: Rewriter<'f>,
    block: Block,
    reductions: Vec<Op>,
    loads: Vec<Op>,
    /// The loads' results, and the long tiles that are made of them.
    derived: FxHashSet<Value>,
    /// The operands that read each load's copy.
    copies: FxHashMap<Op, [Value; 3]>,
    /// Those of `derived` that were last computed before a reduction.
    stale: FxHashSet<Value>,
}

impl Parker<'_> {
    fn park(&mut self, load: Op) {
        let f = self.rewriter.source;
        let (tile, b) = (self.rewriter.get(f[load].results[0]), &mut self.rewriter.builder);
        let ty = b.ty(tile);
        let operands = [private_tile(b, ty), b.bits(ty.with_elem(Scalar::Bool), 1), b.bits(ty, 0)];
        b.effect(OpKind::Store(Access::default()), &[operands[0], tile, operands[1]]);
        self.copies.insert(load, operands);
    }

    /// Computes again the stale tiles among `needed`, from the ops that are `earlier` in the block.
    fn refresh(&mut self, needed: &[Value], earlier: &[Op]) {
        let f = self.rewriter.source;
        let mut wanted: FxHashSet<Value> = needed.iter().copied().filter(|value| self.stale.remove(value)).collect();
        let mut again = Vec::new();
        for &op in earlier.iter().rev().take(if wanted.is_empty() { 0 } else { earlier.len() }) {
            if f[op].results.iter().any(|result| wanted.contains(result)) {
                let operands = f[op].operands.iter().filter(|_| !self.loads.contains(&op));
                wanted.extend(operands.filter(|operand| self.stale.remove(operand)));
                again.push(op);
            }
        }
        for op in again.into_iter().rev() {
            let Some(operands) = self.copies.get(&op) else {
                self.copy_ops(&[op]);
                continue;
            };
            self.rewriter.builder.set_loc(f[op].loc);
            let tile =
                self.rewriter.builder.emit(OpKind::Load(Access::default()), operands, &f.types(&f[op].results), &[]);
            self.rewriter.bind(&f[op].results, &tile);
        }
    }
}

/// Pointers to new memory for a tile of `ty`, in row-major order.
fn private_tile(b: &mut Builder, ty: Type) -> Value {
    let base = b.op(OpKind::Alloc { bytes: ty.bytes() as u32 }, &[], Scalar::SHARED_PTR);
    let (mut pointers, mut stride) = (b.splat(base, ty.shape), ty.elem.bytes());
    for axis in (0..ty.shape.rank()).rev() {
        let along = b.iota_along(ty.shape, axis);
        let along = b.broadcast(along, ty.shape);
        pointers = b.ptr_add(pointers, along, stride);
        stride *= ty.shape[axis];
    }
    pointers
}

impl<'f> Rewrite<'f> for Parker<'f> {
    fn rewriter(&mut self) -> &mut Rewriter<'f> {
        &mut self.rewriter
    }

    fn inline(&mut self, block: Block, arguments: &[Value]) -> Values {
        let f = self.rewriter.source;
        self.rewriter.bind(&f[block].params, arguments);
        if block != self.block {
            self.copy_ops(&f[block].ops);
            return self.rewriter.get_all(&f[block].yields);
        }
        for (index, &op) in f[block].ops.iter().enumerate() {
            self.refresh(&operands_within(f, op), &f[block].ops[..index]);
            self.copy_ops(&[op]);
            if self.loads.contains(&op) {
                self.park(op);
            } else if self.reductions.contains(&op) {
                let made = f[block].ops[..index].iter().flat_map(|&earlier| &f[earlier].results);
                self.stale.extend(made.filter(|result| self.derived.contains(result)));
            }
        }
        self.refresh(&f[block].yields, &f[block].ops);
        self.rewriter.get_all(&f[block].yields)
    }
}
